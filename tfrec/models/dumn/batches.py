"""DUMN's batches. A run of a user's impressions shares one copy of each history."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from tfrec.data.arrays import batches_by_length, cut_runs, distinct, group_offsets, ranges
from tfrec.data.encoded import EncodedData
from tfrec.data.events import Events
from tfrec.data.fields import Fields
from tfrec.data.histories import Stream, streams
from tfrec.models.dumn.network import Network
from tfrec.training.batches import Batch, Batches
from tfrec.training.inputs import bag_inputs

BATCH_ROWS = 512
RUN_LENGTH = 40  # impressions that share a copy of the histories
WIDTH_STEP = 8  # histories are padded to a multiple, since oneDNN compiles for each new shape
MOST_GATHERED = 20_000  # vectors in a part that is predicted
MOST_STEPS = 4_000  # in an epoch; a larger log gets larger batches
# In training this share is shown as unknown, which is how the model learns to serve newcomers.
HIDDEN_USERS, HIDDEN_CONTEXT = 0.8, 0.02
PRIOR_WEIGHT = 0.5  # of the KL term


class Impressions:
    """Builds batches for some rows, with histories from a log.

    Args:
        data: Holds the log.
        rows: The impressions to score, which may be in the log. Their times decide what they see.
        records: The record of each row's item.
        network: Says which kinds of feedback to give, and how much of each.
        training: Whether to hide ids at random and to weigh the embeddings' priors.
    """

    def __init__(
        self,
        data: EncodedData,
        rows: Events,
        records: np.ndarray,
        network: Network,
        training: bool,
    ) -> None:
        self.data, self.training = data, training
        self.kinds, self.kept = network.kinds, network.kept
        self.n_users = network.ids["user"].input_dim
        longest = RUN_LENGTH if network.banded else 1
        self.order = rows.order
        self.rows, self.records = rows.take(self.order), records[self.order]
        self.weights = data.confidence(self.rows)
        self.streams = streams(data.events, len(data.users))
        users, times = self.rows.user, self.rows.columns["time"]
        self.counts = {
            kind: stream.count_before(users, times) for kind, stream in self.streams.items()
        }
        self.situations = data.context.situations(data.events.context)

        # A run's rows must be near one another in the history too, or its copy would be long.
        era = sum(self.counts.values()) // (2 * longest)
        group = np.cumsum((np.diff(users, prepend=-1) != 0) | (np.diff(era, prepend=-1) != 0)) - 1
        _, self.starts, self.lengths = cut_runs(group_offsets(group, 0), longest)

    @cached_property
    def _totals(self) -> dict[str, np.ndarray]:
        """How many of the rows use each embedding."""
        data, rows = self.data, self.rows
        totals = {
            "item": np.bincount(rows.item, minlength=len(data.items)),
            "user": np.bincount(rows.user, minlength=len(data.users)),
            "context_value": np.bincount(rows.context.indices, minlength=data.context.width),
        }
        for side, entities in (("item", data.items), ("user", data.users)):
            totals[f"{side}_value"] = (entities.features != 0).T @ totals[side]
        return totals

    @cached_property
    def _sizes(self) -> np.ndarray:
        """About how many vectors each run gathers, for its histories and its impressions."""
        last = self.starts + self.lengths - 1
        return self.lengths + sum(self.counts[kind][last].clip(0, self.kept) for kind in self.kinds)

    def parts(self, most_rows: int) -> Iterator[np.ndarray]:
        """The runs in parts of like shape and bounded memory, for when order doesn't matter."""
        octave = np.ceil(np.log2(self.lengths)).astype(int)
        for power in np.unique(octave):
            runs = np.flatnonzero(octave == power)
            most_runs = max(1, most_rows >> power)
            for part in batches_by_length(self._sizes[runs], most_runs, MOST_GATHERED):
                yield runs[part]

    def batches(self, batch_size: int | None) -> Batches:
        """Runs of like size go together, so that little is padding."""
        size = batch_size or max(BATCH_ROWS, len(self.rows) // MOST_STEPS)
        n_batches = int(np.clip(round(len(self.rows) / size), 1, len(self.starts)))

        def plan(rng: np.random.Generator) -> list[np.ndarray]:
            order = np.argsort(np.log(self._sizes + 8) + rng.uniform(0, 1.5, len(self.starts)))
            parts = np.split(order, _even_cuts(self.lengths[order], n_batches))
            return [parts[i] for i in rng.permutation(n_batches)]

        return Batches(n_batches, plan, self)

    def rows_of(self, runs: np.ndarray) -> np.ndarray:
        """Where the runs' impressions are among the rows that were given."""
        return self.order[ranges(self.starts[runs], self.lengths[runs])]

    def __call__(self, runs: np.ndarray, rng: np.random.Generator) -> Batch:
        starts, lengths = self.starts[runs], self.lengths[runs]
        rows = ranges(starts, lengths)
        grid = starts[:, None] + np.minimum(np.arange(lengths.max()), lengths[:, None] - 1)
        users, events = self.rows.user[starts], self.data.events
        x: dict[str, Any] = {
            "cell": np.flatnonzero(np.arange(grid.shape[1]) < lengths[:, None]),
            "target": self.rows.item[grid],
            "now": self.counts["click"][grid] + self.counts["unclick"][grid],
            "record": self.records[rows],
        }
        for kind in self.kinds:
            stream, counts = self.streams[kind], self.counts[kind][grid]
            entry, real = self._window(stream, users, counts)
            event = _at(stream.event, entry)
            x[f"{kind}_item"] = _at(events.item, event) * real
            x[f"{kind}_situation"] = _at(self.situations, event)
            x[f"{kind}_clock"] = _at(stream.clock, entry)
            x[f"{kind}_count"], x[f"{kind}_skip"] = counts, counts[:, -1:] - counts
        self._add_context(x, rows, grid, lengths, rng)
        self._add_items(x)
        self._add_users(x, users, lengths, rng)
        clicks = ~np.isnan(self.rows.columns["click"][rows])
        return x, {"click": clicks, "weight": self.weights[rows], "count": np.float32(len(rows))}

    def _window(
        self, stream: Stream, users: np.ndarray, counts: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The entries that any row of each run needs, newest first, and which of them are real."""
        newest = counts[:, -1:]
        oldest = np.maximum(counts[:, :1] - self.kept, 0)
        width = -(-(newest - oldest).max(initial=1) // WIDTH_STEP) * WIDTH_STEP
        place = newest - 1 - np.arange(width)
        real = place >= oldest
        return np.where(real, stream.offsets[users][:, None] + place, 0), real

    def _prior(self, x: dict, name: str, ids: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """Each use of an embedding pays its share of that embedding's KL."""
        if not self.training:
            return np.zeros(len(ids))
        return PRIOR_WEIGHT * counts / np.maximum(self._totals[name][ids], 1) / len(x["cell"])

    def _add_context(
        self,
        x: dict,
        rows: np.ndarray,
        grid: np.ndarray,
        lengths: np.ndarray,
        rng: np.random.Generator,
    ) -> None:
        if not len(self.data.context):
            x["situation"] = np.zeros((*grid.shape, 1), np.int32)
            return
        context = self.rows.context[rows]
        if self.training:
            shown = rng.random(len(rows)) > HIDDEN_CONTEXT
            context.data *= np.repeat(shown, np.diff(context.indptr))
            context.eliminate_zeros()
        in_batch = grid - grid[:, :1] + (np.cumsum(lengths) - lengths)[:, None]
        x["situation"] = self.data.context.situations(context)[in_batch]
        self._add_bags(x, "context", self.data.context, context, np.ones(len(rows)))

    def _add_bags(
        self, x: dict, side: str, fields: Fields, features: sparse.csr_array, uses: np.ndarray
    ) -> None:
        x |= bag_inputs(side, fields, features)
        values, bags = x[f"{side}_values"], x[f"{side}_bags"]
        counts = np.bincount(bags.indices, np.repeat(uses, np.diff(bags.indptr)), len(values))
        x[f"{side}_value_prior"] = self._prior(x, f"{side}_value", values, counts)

    def _add_items(self, x: dict) -> None:
        """Lists each item once, and replaces the batch's items by their places in that list."""
        names = ["target", *(f"{kind}_item" for kind in self.kinds)]
        listed = np.concatenate([[0], *(x[name].ravel() for name in names)])
        items, places = distinct(listed, len(self.data.items))
        ends = np.cumsum([x[name].size for name in names])
        for name, part in zip(names, np.split(places[1:], ends[:-1]), strict=True):
            x[name] = part.reshape(x[name].shape)
        uses = np.bincount(x["target"].ravel()[x["cell"]], minlength=len(items))
        x |= {
            "item": items,
            "item_prior": self._prior(x, "item", items, uses),
            "sketch": self.data.items.sketches[items],
        }
        if len(fields := self.data.items.fields):
            self._add_bags(x, "item", fields, self.data.items.features[items], uses)

    def _add_users(
        self, x: dict, users: np.ndarray, lengths: np.ndarray, rng: np.random.Generator
    ) -> None:
        shown = (users < self.n_users) & (rng.random(len(users)) > HIDDEN_USERS * self.training)
        x |= {
            "user": users * shown,
            "user_prior": self._prior(x, "user", users, lengths * shown / (1 - HIDDEN_USERS)),
        }
        if len(fields := self.data.users.fields):
            self._add_bags(x, "user", fields, self.data.users.features[users], lengths)


def _even_cuts(lengths: np.ndarray, n_parts: int) -> np.ndarray:
    """Where to split runs into parts with about as many rows each. No part is empty."""
    filled, steps = np.cumsum(lengths), np.arange(1, n_parts)
    cuts = np.searchsorted(filled, steps * filled[-1] / n_parts)
    spare = np.maximum.accumulate(np.maximum(cuts - steps, 0))
    return np.minimum(spare, len(lengths) - n_parts) + steps


def _at(values: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """The values at these positions, or zeros where there are none, as for a log of new users."""
    if len(values):
        return values[positions]
    return np.zeros((*positions.shape, *values.shape[1:]), values.dtype)
