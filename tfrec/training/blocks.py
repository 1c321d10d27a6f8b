"""Batches that score a block of users against a block of items, in one matrix product."""

from dataclasses import dataclass, replace

import numpy as np
import tensorflow as tf
from scipy import sparse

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


def log_chances(scores: tf.Tensor, inputs: dict, targets: dict) -> tf.Tensor:
    """The log softmax over a block's items, less those "shown", corrected by their "log_chance"."""
    return tf.nn.log_softmax(scores - (targets["log_chance"] + 30 * tf.sign(inputs["shown"])))


@dataclass(frozen=True)
class Block:
    """Rows of users, columns of items, and the pairs between them.

    Attributes:
        users: The user of each row.
        items: The item of each column.
        pairs: Positions in `Blocks.pairs`.
        row: Each pair's row.
        column: Each pair's column.
        user_chance: The chance that a block has each of these users.
        item_chance: The same for the items. Scores less its logarithm give an unbiased softmax.
    """

    users: np.ndarray
    items: np.ndarray
    pairs: np.ndarray
    row: np.ndarray
    column: np.ndarray
    user_chance: np.ndarray
    item_chance: np.ndarray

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
        is_target: In training all of them. Otherwise the chosen ones, and the rest are history.
        runs: The examples: runs of one user's pairs that hold a chosen pair.
        whole: Whether every block has all the items that have a pair.
    """

    def __init__(
        self, data: EncodedData, chosen: np.ndarray, training: bool, only_positive: bool = False
    ) -> None:
        if chosen.all():
            pairs, picked = data.pairs, np.ones(len(data.pairs), bool)
        else:
            pairs = replace(data.events, trained=chosen).pairs()
            picked = pairs.trained
        usable = (pairs.item > 0) & (data.positive(pairs) if only_positive else True)
        if not usable.all():
            pairs, picked = pairs.take(usable), picked[usable]
        self.pairs = pairs
        self.is_target = picked | training
        offsets = group_offsets(self.pairs.user, len(data.users))
        self._users, self._starts, self._lengths = cut_runs(offsets, LONGEST_RUN)
        self.runs = np.flatnonzero(np.logical_or.reduceat(picked, self._starts))
        self._user_runs = np.bincount(self._users)
        self.item_counts = np.bincount(self.pairs.item, minlength=len(data.items))
        # An item with no event may never have been on offer, so it is no negative example.
        self._active = np.flatnonzero(self.item_counts)
        self.whole = len(self._active) <= WHOLE_CATALOGUE

    def count(self, batch_size: int | None) -> float:
        """How many blocks make an epoch."""
        if batch_size is not None:
            return self._lengths[self.runs].sum() / batch_size
        return max(len(self.runs) / BLOCK_USERS, FEWEST_BATCHES)

    def by_run(self, values: np.ndarray) -> sparse.csr_array:
        """One value for each pair, as a matrix of runs by items."""
        entries = (values.astype(np.float32), self.pairs.item, np.append(self._starts, len(values)))
        return sparse.csr_array(entries, shape=(len(self._starts), len(self.item_counts)))

    def item_chances(self, n_runs: int, counts: np.ndarray) -> np.ndarray:
        """The chance that a block of so many runs has items with these counts of pairs."""
        if self.whole:
            return (counts > 0).astype(np.float32)
        missed = (1 - n_runs / len(self.runs)) ** counts * np.exp(-EXTRA_ITEMS / len(self._active))
        return np.where(counts > 0, 1 - missed, 0).astype(np.float32)

    def block(self, runs: np.ndarray, rng: np.random.Generator) -> Block:
        users, lengths = self._users[runs], self._lengths[runs]
        pairs = ranges(self._starts[runs], lengths)
        extra = self._active if self.whole else rng.choice(self._active, EXTRA_ITEMS)
        items, column = distinct(np.append(self.pairs.item[pairs], extra), len(self.item_counts))
        return Block(
            users,
            items,
            pairs,
            np.repeat(np.arange(len(runs)), lengths),
            column[: len(pairs)],
            self._user_runs[users] * (len(runs) / len(self.runs)),
            self.item_chances(len(runs), self.item_counts[items]),
        )
