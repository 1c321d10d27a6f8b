"""Histories packed end to end in rows, with a sample of other items to tell each event from."""

import math
from functools import cached_property

import numpy as np
import pandas as pd

from tfrec.data.arrays import group_offsets, ranges
from tfrec.data.encoded import EncodedData
from tfrec.data.mapped import stored
from tfrec.ranking.history import NO_GAP
from tfrec.training.batches import Batch, Batches
from tfrec.training.inputs import EntityInputs

SHORTEST_ROW = 16
BATCH_EVENTS = (256, 2_048)  # the fewest and the most
STEPS_PER_EPOCH = 128  # what the size of a batch aims for, between those
NEGATIVES_PER_ROOT = 5  # times the square root of the number of items
MOST_NEGATIVES = 2_048
POPULARITY_POWER = 0.3  # negatives are drawn by this power of their counts
REPEATS_FROM = 0.01  # the share of repeated events from which seen items stay candidates
LOOKBACK = 2_000  # the events before a row whose items are known to be seen
N_MASKS = 1_024  # drawing a dropout mask from so many is quicker than making one


def positive_rows(data: EncodedData) -> np.ndarray:
    """The positive events with known items, by user and oldest first."""
    events = data.events
    return events.order[(data.positive(events) & (events.item > 0))[events.order]]


class Sequences:
    """The positive events, by user and newest first.

    Each event of a row is a target, whose history is the same user's earlier events in that row.
    An epoch shuffles the users and cuts the rows anew, so no row but the last has padding.

    A batch's targets are:

    | Name | Holds |
    |---|---|
    | "events", "negatives" | Places among the batch's distinct items |
    | "log_multiplier" | The log of how many items each negative stands for |
    | "masked" | The (event, negative) pairs that don't count |
    | "rivals" | Where items repeat: each event's own earlier items, which are scored exactly |
    | "is_repeat" | And whether its item is one of those |
    | "weight" | Each event's weight in the loss, which is 0 if it has no history |

    Args:
        data: The events.
        chosen: The events to teach.
        window: The longest row.
        dim: The length of a dropout mask.
        dropout: The share of zeros in one.
        shuffled_share: The share of rows whose histories are put in a random order.
    """

    def __init__(
        self,
        data: EncodedData,
        chosen: np.ndarray,
        window: int,
        dim: int,
        dropout: float,
        shuffled_share: float = 0.0,
    ) -> None:
        events, rows = data.events, positive_rows(data)[::-1]
        self.chosen, self.shuffled_share = chosen[rows], shuffled_share
        if not self.chosen.any():
            raise ValueError("The data has no positive events with known items to learn from.")
        self.user, self.item = stored(events.user[rows]), stored(events.item[rows])
        self.confidence = stored(data.confidence(events)[rows])
        self.gap = np.full(len(rows), NO_GAP, np.float32)
        same_user = np.append(False, np.diff(self.user) == 0)
        if "time" in events.columns:
            self.gap[same_user] = -np.diff(events.columns["time"][rows])[same_user[1:]]
        lengths = np.bincount(self.user)
        self.user_end = (len(rows) - group_offsets(self.user, len(lengths))).astype(np.int32)
        # Most events then have all of their history in their row.
        typical = lengths @ lengths / len(rows)
        self.width = int(min(window, max(SHORTEST_ROW, 2 ** np.ceil(np.log2(2 * typical)))))
        self.repeats = len(data.pairs) < (1 - REPEATS_FROM) * (events.signals()["click"] > 0).sum()
        self.items = EntityInputs("item", data.items, ("item", "item_features"))
        keep = np.random.default_rng(0).random((N_MASKS, dim)) >= dropout
        self.dropout_masks = (keep / (1 - dropout)).astype(np.float32)

    def batches(self, batch_size: int | None) -> Batches:
        needed = stored(self._needed())
        batch_size = batch_size or int(np.clip(len(needed) / STEPS_PER_EPOCH, *BATCH_EVENTS))
        size = -(-math.ceil(len(needed) / self.width) // max(1, batch_size // self.width))

        def plan(rng: np.random.Generator, examples: np.ndarray = needed) -> list[np.ndarray]:
            lengths = np.bincount(self.user[examples])[::-1]
            lengths = lengths[lengths > 0]
            starts, n_rows = np.cumsum(lengths) - lengths, -(-len(examples) // self.width)
            users = rng.permutation(len(lengths))
            packed = np.full(n_rows * self.width, -1, np.int32)
            packed[: len(examples)] = examples[ranges(starts[users], lengths[users])]
            if n_rows > 1:
                packed = np.roll(packed, rng.integers(self.width))
            return np.array_split(rng.permutation(packed.reshape(n_rows, -1)), size)

        return Batches(size, plan, self, examples=needed)

    def _needed(self) -> np.ndarray:
        """The chosen events, and those within a row's width before one of the same user."""
        places = np.arange(len(self.user))
        latest = np.maximum.accumulate(np.where(self.chosen, places, -self.width))
        near = places - latest < self.width
        return np.flatnonzero(near & (self.user == self.user[np.maximum(latest, 0)]))

    def __call__(self, rows: np.ndarray, rng: np.random.Generator) -> Batch:
        starts_run = np.diff(rows, prepend=-9) != 1
        starts_run[:, 1:] |= (np.diff(self.user[rows]) != 0) | (rows[:, :-1] < 0)
        run, gaps = np.cumsum(starts_run, 1, np.int16), np.where(starts_run, NO_GAP, self.gap[rows])
        if self.shuffled_share:
            order = self._shuffled(run, gaps, rng)
            rows, gaps = (np.take_along_axis(x, order, 1) for x in (rows, gaps))
        items, confidence = self.item[rows], self.confidence[rows] * (rows >= 0)
        basket = np.cumsum(gaps != 0, 1, np.int16)
        earlier = (run[:, :, None] == run[:, None]) & (basket[:, :, None] < basket[:, None])

        negatives, multipliers = self._negatives(rng)
        places, distinct = pd.factorize(np.append(items, negatives))
        events = places[: rows.size].reshape(rows.shape)
        event_mask, gate_mask = self.dropout_masks[rng.integers(N_MASKS, size=(2, rows.size))]
        inputs = self.items.rows(distinct) | {
            "events": events,
            "gap": gaps,
            "visible": earlier * confidence[:, None],
            "event_mask": event_mask.reshape(*rows.shape, -1),
            "gate_mask": gate_mask,
        }
        masked = self._masked(rows, run, earlier, negatives)
        targets = {
            "events": events,
            "negatives": places[rows.size :],
            "log_multiplier": np.log(multipliers),
            "masked": masked,
            "weight": (earlier.any(2) * confidence * self.chosen[rows]).ravel(),
            "count": np.float32(rows.size),
        }
        if self.repeats:
            same = items[:, :, None] == items[:, None]
            rivals = (earlier & ~same).astype(np.float32)
            targets["rivals"] = rivals / np.maximum(rivals @ same.astype(np.float32), 1)
            targets["is_repeat"] = (earlier & same).any(2)
        return inputs, targets

    def _shuffled(self, run: np.ndarray, gaps: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """An order for each row. In some, each user's baskets change places."""
        keys = rng.random((len(run), self.width + 1))
        keys *= rng.random((len(run), 1)) < self.shuffled_share
        return np.argsort(run + np.take_along_axis(keys, np.cumsum(gaps != 0, 1), 1), 1, "stable")

    @cached_property
    def _proposal(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The items, and the draws that each can expect, also as a running total.

        An item with no event may never have been on offer, so it is no negative example.
        """
        counts = np.bincount(self.item)
        active = np.flatnonzero(counts)
        n_draws = min(MOST_NEGATIVES, max(256, int(NEGATIVES_PER_ROOT * len(active) ** 0.5)))
        expected = counts[active] ** POPULARITY_POWER
        expected *= n_draws / expected.sum()
        if len(active) <= n_draws:
            expected = np.ones(len(active))
        return active, expected, np.cumsum(expected)

    def _negatives(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """A stratified sample of items in rising order, and how many each stands for."""
        active, expected, totals = self._proposal
        n_draws = round(totals[-1])
        drawn = np.searchsorted(totals[:-1], np.arange(n_draws) + rng.random(n_draws), "right")
        drawn, times = np.unique(drawn, return_counts=True)
        return active[drawn], times / expected[drawn]

    def _masked(
        self, rows: np.ndarray, run: np.ndarray, earlier: np.ndarray, negatives: np.ndarray
    ) -> np.ndarray:
        """The (event, negative) pairs in which the negative is the event's item or an earlier one.

        Where items repeat, "rivals" stands in for the earlier items of the row. Where they don't,
        lists leave seen items out, so the model needn't spend itself on ranking them low.
        """
        events, column_of = rows.ravel(), np.full(negatives[-1] + 2, -1, np.int32)
        column_of[negatives] = np.arange(len(negatives))
        own = column_of.take(self.item[events], mode="clip")
        found = np.flatnonzero(own >= 0)
        row, place = np.divmod(found, self.width)
        source, later = np.nonzero(earlier[row, :, place])
        cells, columns = [found, row[source] * self.width + later], [own[found], own[found[source]]]
        if not self.repeats:
            starts = np.flatnonzero(np.diff(run, prepend=0))
            lengths, oldest = (
                np.diff(starts, append=len(events)),
                np.maximum.reduceat(events, starts),
            )
            spans = np.minimum(self.user_end[self.user[oldest]] - oldest - 1, LOOKBACK) * (
                oldest >= 0
            )
            seen = column_of.take(self.item[ranges(oldest + 1, spans)], mode="clip")
            owners = np.repeat(np.arange(len(starts)), spans)[seen >= 0]
            cells.append(ranges(starts[owners], lengths[owners]))
            columns.append(np.repeat(seen[seen >= 0], lengths[owners]))
        return np.column_stack([np.concatenate(cells), np.concatenate(columns)])
