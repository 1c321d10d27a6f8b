"""DUMN's batches. A run of a user's impressions shares one copy of each history."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from tfrec.data.arrays import (
    batches_by_length,
    cut_runs,
    distinct,
    group_offsets,
    pad_rows,
    places,
    ranges,
)
from tfrec.data.encoded import EncodedData
from tfrec.data.events import Events
from tfrec.data.histories import streams
from tfrec.data.mapped import stored
from tfrec.models.dumn import entries, memories
from tfrec.models.dumn.feedback_layers import WIDTH_STEP
from tfrec.models.dumn.network import Network
from tfrec.training.batches import Batch, Batches
from tfrec.training.inputs import EntityInputs

BATCH_ROWS = 512
RUN_LENGTH = 40  # impressions that share a copy of the histories
MOST_GATHERED = 20_000  # vectors in a part that is predicted
MOST_STEPS = 4_000  # in an epoch; a larger log gets larger batches
# In training this share is shown as unknown, which is how the model learns to serve newcomers.
HIDDEN_USERS, HIDDEN_CONTEXT = 0.8, 0.02
KL_WEIGHT = 0.5
SIZE_JITTER = 1.5  # runs whose log sizes are this near may share a batch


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
        self.kinds, self.kept = network.kinds, network.settings.kept
        self.remembers = network.memory is not None
        self.n_users = network.schema.users.rows
        wanted = [*network.towers.item.input, *network.towers.profile.input]  # type: ignore[union-attr]
        self.sides = {
            "item": EntityInputs("item", data.items, wanted),
            "user": EntityInputs("user", data.users, wanted),
        }
        longest = RUN_LENGTH if network.settings.band else 1
        self.order = rows.order
        self.rows, self.records = rows.take(self.order), stored(records[self.order])
        self.weights = stored(data.confidence(self.rows))
        self.streams = streams(data.events, len(data.users))
        users, times = self.rows.user, self.rows.columns["time"]
        self.counts = {
            kind: stream.count_before(users, times) for kind, stream in self.streams.items()
        }
        self.situations = data.context.category_values(data.events.context)

        # A run's rows must be near one another in the history too, or its copy would be long.
        era = sum(self.counts.values()) // (2 * longest)
        group = np.cumsum((np.diff(users, prepend=-1) != 0) | (np.diff(era, prepend=-1) != 0)) - 1
        _, self.starts, self.lengths = cut_runs(group_offsets(group, 0), longest)

    @cached_property
    def _uses(self) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        """How many of the rows use each item and user, and each of their feature values."""
        uses = {
            side: np.bincount(getattr(self.rows, side), minlength=len(inputs.entities))
            for side, inputs in self.sides.items()
        }
        return {side: (x, self.sides[side].value_uses(x)) for side, x in uses.items()}

    @cached_property
    def _context_uses(self) -> np.ndarray:
        return np.bincount(self.rows.context.indices, minlength=self.data.context.width)

    @cached_property
    def _sizes(self) -> np.ndarray:
        """About how many vectors each run gathers, for its histories and its impressions."""
        last = self.starts + self.lengths - 1
        return self.lengths + sum(self.counts[kind][last].clip(0, self.kept) for kind in self.kinds)

    def spans(self, most_runs: int) -> list[np.ndarray]:
        """All the runs, in order, so many at a time."""
        runs = np.arange(len(self.starts))
        return np.array_split(runs, -(-len(runs) // max(1, most_runs)))

    def parts(self, span: np.ndarray, most_rows: int) -> Iterator[np.ndarray]:
        """These runs in parts of like shape and bounded memory, for when order doesn't matter."""
        octave = np.ceil(np.log2(self.lengths[span])).astype(int)
        for power in np.unique(octave):
            runs = span[octave == power]
            most_runs = max(1, most_rows >> power)
            for part in batches_by_length(self._sizes[runs], most_runs, MOST_GATHERED):
                yield runs[part]

    def batches(self, batch_size: int | None) -> Batches:
        """Runs of like size go together, so that little is padding."""
        size = batch_size or max(BATCH_ROWS, len(self.rows) // MOST_STEPS)
        n_batches = int(np.clip(round(len(self.rows) / size), 1, len(self.starts)))

        runs = np.arange(len(self.starts))

        def plan(rng: np.random.Generator, examples: np.ndarray = runs) -> list[np.ndarray]:
            sizes = np.log(self._sizes[examples] + WIDTH_STEP)
            order = examples[np.argsort(sizes + rng.uniform(0, SIZE_JITTER, len(examples)))]
            parts = np.split(order, _even_cuts(self.lengths[order], min(n_batches, len(order))))
            return [parts[i] for i in rng.permutation(len(parts))]

        return Batches(n_batches, plan, self, examples=runs)

    def rows_of(self, runs: np.ndarray) -> np.ndarray:
        """Where the runs' impressions are among the rows that were given."""
        return self.order[ranges(self.starts[runs], self.lengths[runs])]

    def __call__(self, runs: np.ndarray, rng: np.random.Generator) -> Batch:
        starts, lengths = self.starts[runs], self.lengths[runs]
        rows, users = ranges(starts, lengths), self.rows.user[starts]
        # A short run repeats its last impression, and only the `cells` of the grid are real.
        grid = starts[:, None] + np.minimum(np.arange(lengths.max()), lengths[:, None] - 1)
        real = np.arange(grid.shape[1]) < lengths[:, None]
        x: dict[str, Any] = {
            "cells": np.flatnonzero(real),
            "target": self.rows.item[grid],
            "record": self.records[grid],
        }
        kl_weight = KL_WEIGHT / len(rows)
        x |= self._history(users, grid) | self._context(grid, real * kl_weight, rng)
        x |= self._old_entries(runs, rng) if self.remembers else {}
        x |= self._items(x, kl_weight) | self._users(users, lengths * kl_weight, rng)
        clicks = ~np.isnan(self.rows.columns["click"][rows])
        return x, {"label": clicks, "weight": self.weights[rows], "count": np.float32(len(rows))}

    def _history(self, users: np.ndarray, grid: np.ndarray) -> dict[str, np.ndarray]:
        """The entries that any impression of each run needs, newest first."""
        counts = {kind: before[grid] for kind, before in self.counts.items()}
        spans = {kind: (np.maximum(x[:, 0] - self.kept, 0), x[:, -1]) for kind, x in counts.items()}
        run, events, columns = entries.merged(self.streams, users, spans)
        columns |= {"history": self.data.events.item[events], "categories": self.situations[events]}
        lengths = np.bincount(run, minlength=len(users))
        width = -(-lengths.max(initial=1) // WIDTH_STEP) * WIDTH_STEP
        history: dict[str, Any] = {"newer": sum(x[:, -1:] - x for x in counts.values())}
        for name, values in columns.items():
            history[name] = np.zeros((len(users), width, *values.shape[1:]), values.dtype)
            history[name][run, lengths[run] - 1 - places(lengths)] = values
        return history

    def cuts(self, runs: np.ndarray) -> tuple[np.ndarray, memories.Cuts]:
        """Each run's user, and how many entries of each kind are too old for its history."""
        first = self.starts[runs]
        cuts = {kind: np.maximum(self.counts[kind][first] - self.kept, 0) for kind in self.kinds}
        return self.rows.user[first], cuts

    def _old_entries(self, runs: np.ndarray, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """A sample in training. Predictions are given the memory of them all instead."""
        users, cuts = self.cuts(runs)
        cuts = {kind: cut * self.training for kind, cut in cuts.items()}
        events, marks = memories.sampled(self.streams, users, cuts, rng)
        items = np.zeros(events.shape, np.int32)
        items[events >= 0] = self.data.events.item[events[events >= 0]]
        return {"old": items, "old_marks": marks}

    def _context(self, grid: np.ndarray, kl_weights: np.ndarray, rng: np.random.Generator) -> dict:
        fields = self.data.context
        if not len(fields):
            return {"context_categories": np.zeros((*grid.shape, 1), np.int32)}
        context = self.rows.context[grid.ravel()]
        if self.training:
            context.data *= np.repeat(
                rng.random(grid.size) > HIDDEN_CONTEXT, np.diff(context.indptr)
            )
            context.eliminate_zeros()
        values, weights = (
            pad_rows(x, context.indptr[:-1], np.diff(context.indptr)).reshape(*grid.shape, -1)
            for x in (context.indices, context.data)
        )
        inputs = {
            "context_categories": fields.category_values(context).reshape(*grid.shape, -1),
            "context_values": values,
            "context_weights": weights,
        }
        if self.training:
            inputs["context_fields"] = fields.field_of_column[values]
            inputs["context_kl"] = (
                kl_weights[:, :, None] * (values > 0) / self._context_uses[values].clip(1)
            )
        return inputs

    def _items(self, x: dict[str, Any], kl_weight: float) -> dict[str, Any]:
        """Each item once, and the batch's items as their places in that list."""
        given = {name: x[name] for name in ("target", "history", "old") if name in x}
        listed = np.concatenate([[0], *(values.ravel() for values in given.values())])
        items, place = distinct(listed, len(self.data.items))
        parts = np.split(place[1:], np.cumsum([values.size for values in given.values()])[:-1])
        places = {
            name: part.reshape(x[name].shape) for name, part in zip(given, parts, strict=True)
        }
        uses = np.bincount(places["target"].ravel()[x["cells"]], minlength=len(items))
        return places | self._entities("item", items, uses * kl_weight)

    def _users(self, users: np.ndarray, kl_weights: np.ndarray, rng: np.random.Generator) -> dict:
        inputs = self._entities("user", users, kl_weights)
        shown = (users < self.n_users) & (rng.random(len(users)) > HIDDEN_USERS * self.training)
        if self.training:
            inputs["user_kl"] *= shown / (1 - HIDDEN_USERS)
        return inputs | {"user": users * shown}

    def _entities(self, side: str, indices: np.ndarray, kl_weights: np.ndarray) -> dict[str, Any]:
        if not self.training:
            return self.sides[side].rows(indices)
        return self.sides[side].with_kl(indices, kl_weights, *self._uses[side])


def _even_cuts(lengths: np.ndarray, n_parts: int) -> np.ndarray:
    """Where to split runs into parts with about as many rows each. No part is empty."""
    filled, steps = np.cumsum(lengths), np.arange(1, n_parts)
    cuts = np.searchsorted(filled, steps * filled[-1] / n_parts)
    spare = np.maximum.accumulate(np.maximum(cuts - steps, 0))
    return np.minimum(spare, len(lengths) - n_parts) + steps
