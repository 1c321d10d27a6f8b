"""Batches that score a block of users against a block of items, in one matrix product."""

from dataclasses import dataclass

import numpy as np

from tfrec.data.arrays import cut_runs, distinct, group_offsets, ranges
from tfrec.data.encoded import EncodedData

WHOLE_CATALOGUE = 2_048  # a block holds every item if there are no more than this
EXTRA_ITEMS = 256  # else it holds its users' items, and about this many drawn at random
LONGEST_RUN = 1_000  # a user with more pairs fills several rows
BLOCK_USERS = 256
FEWEST_BATCHES = 4
SHOWN = 0.7  # the share of a history that a model is shown in training; it has to find the rest
NEWCOMERS = 0.15  # the share of users who are shown with little or no history


def block_epochs(steps: int, updating: bool) -> int:
    """Small data needs many epochs, and large data few: 100 at 4 steps each, 5 from 600 on."""
    epochs = int(np.clip(round(230 / steps**0.6), 5, 100))
    return max(1, epochs // 8) if updating else epochs


@dataclass(frozen=True)
class Block:
    """Rows of users, columns of items, and the pairs between them.

    Attributes:
        users: The user of each row.
        items: The item of each column.
        pairs: Positions in `Blocks.pairs`.
        row: Each pair's row.
        column: Each pair's column.
    """

    users: np.ndarray
    items: np.ndarray
    pairs: np.ndarray
    row: np.ndarray
    column: np.ndarray

    def matrix(self, values: np.ndarray) -> np.ndarray:
        """One value for each pair, as a dense matrix."""
        matrix = np.zeros((len(self.users), len(self.items)), np.float32)
        matrix[self.row, self.column] = values
        return matrix

    def masked(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Which pairs to show as history, and the weight of each of the others as a target."""
        draws = rng.random((2, len(self.users)))
        newcomer = draws[0] < NEWCOMERS
        shown = rng.random(len(self.pairs)) < np.where(newcomer, draws[1] ** 3 / 3, SHOWN)[self.row]
        return shown, np.where(newcomer, 1, 1 / (1 - SHOWN))[self.row]


class Blocks:
    """Cuts the seen pairs into blocks.

    Attributes:
        pairs: The pairs, by user.
        runs: The examples: runs of one user's pairs that hold a chosen pair.
        whole: Whether every block has all the items that have a pair.
    """

    def __init__(self, data: EncodedData, chosen: np.ndarray, only_positive: bool = False) -> None:
        if chosen.all():
            pairs, picked = data.pairs, np.ones(len(data.pairs), bool)
        else:
            pairs = data.events.with_trained(chosen).pairs()
            picked = pairs.trained
        usable = (pairs.item > 0) & (data.positive(pairs) if only_positive else True)
        if not usable.all():
            pairs, picked = pairs.take(usable), picked[usable]
        self.pairs = pairs
        offsets = group_offsets(self.pairs.user, len(data.users))
        self._users, self._starts, self._lengths = cut_runs(offsets, LONGEST_RUN)
        self.runs = np.flatnonzero(np.logical_or.reduceat(picked, self._starts))
        self._user_runs = np.bincount(self._users, minlength=len(data.users))
        self._item_counts = np.bincount(self.pairs.item, minlength=len(data.items))
        # An item with no event may never have been on offer, so it is no negative example.
        self._active = np.flatnonzero(self._item_counts)
        self.whole = len(self._active) <= WHOLE_CATALOGUE

    def count(self, batch_size: int | None) -> float:
        """How many blocks make an epoch."""
        if batch_size is not None:
            return self._lengths[self.runs].sum() / batch_size
        return max(len(self.runs) / BLOCK_USERS, FEWEST_BATCHES)

    def inclusion_probabilities(self, n_runs: int) -> dict[str, np.ndarray]:
        """How likely a block of so many runs is to have each "item", and each "user"."""
        share, counts = n_runs / len(self.runs), self._item_counts
        missed = (1 - share) ** counts * np.exp(-EXTRA_ITEMS / len(self._active)) * (not self.whole)
        return {"item": np.where(counts > 0, 1 - missed, 0), "user": self._user_runs * share}

    def block(self, runs: np.ndarray, rng: np.random.Generator) -> Block:
        lengths = self._lengths[runs]
        pairs = ranges(self._starts[runs], lengths)
        extra = self._active if self.whole else rng.choice(self._active, EXTRA_ITEMS)
        items, column = distinct(np.append(self.pairs.item[pairs], extra), len(self._item_counts))
        row = np.repeat(np.arange(len(runs)), lengths)
        return Block(self._users[runs], items, pairs, row, column[: len(pairs)])
