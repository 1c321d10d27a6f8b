"""How a user's ratings around a moment differ from their usual ones."""

import numpy as np

from tfrec.data.arrays import ranges, sort_order, user_time_keys
from tfrec.data.encoded import EncodedData
from tfrec.data.events import Events

SPANS = (0.5, 30, 180, 1_800, 43_200, 2_592_000)  # seconds to either side
N_FEATURES = 2 * len(SPANS)
CHUNK = 50_000  # rows at a time, so that the searches stay in the cache


class Drift:
    """Features of (user, time), from the user's other ratings within each span of that time.

    For each span: how much higher they were than the user's others, given the items, and how much
    better the items were.

    Args:
        pairs: Events by user and time.
        known: Which of them to use, if they have a rating.
        n_items: The number of item indices.
        basis: Which of those give the mean rating and the items' qualities.
    """

    def __init__(
        self, pairs: Events, known: np.ndarray | bool, n_items: int, basis: np.ndarray | bool = True
    ) -> None:
        self.pairs = pairs
        self.known = known & ~np.isnan(pairs.columns["rating"])
        self.basis = self.known & basis
        ratings, items = pairs.columns["rating"][self.basis].astype(float), pairs.item[self.basis]
        self.mean = float(ratings.mean()) if len(ratings) else 0.0
        self.std = (float(ratings.std()) if len(ratings) else 0.0) or 1.0
        self.totals = np.bincount(items, (ratings - self.mean) / self.std, n_items)
        self.counts = np.bincount(items, minlength=n_items)

    def at(self, users: np.ndarray, times: np.ndarray, are_pairs: bool = False) -> np.ndarray:
        """The features. If the rows are the pairs themselves, each leaves its own rating out."""
        features = np.empty((len(users), N_FEATURES), np.float32)
        for rows in np.split(sort_order(users), range(CHUNK, len(users), CHUNK)):
            own = self._values(rows) if are_pairs else 0.0
            features[rows] = self._features(users[rows], times[rows], own)
        return features

    def _values(self, rows: np.ndarray) -> np.ndarray:
        """For each of these pairs, (1, its surprise, its item's quality), or zeros if unknown."""
        items = self.pairs.item[rows]
        deviations = (self.pairs.columns["rating"][rows].astype(np.float64) - self.mean) / self.std
        quality = (self.totals[items] - deviations * self.basis[rows]) / (self.counts[items] + 5)
        values = np.stack([np.ones(len(rows)), deviations - quality, quality])
        return np.where(self.known[rows], values, 0)

    def _features(
        self, users: np.ndarray, times: np.ndarray, own: np.ndarray | float
    ) -> np.ndarray:
        asked = np.unique(users)
        starts, ends = (np.searchsorted(self.pairs.user, asked, side) for side in ("left", "right"))
        theirs = ranges(starts, ends - starts)
        keys = user_time_keys(self.pairs.user[theirs], self.pairs.columns["time"][theirs])
        running = np.pad(np.cumsum(self._values(theirs), axis=1), [(0, 0), (1, 0)])

        def sums(span: float) -> np.ndarray:
            first, last = (
                np.searchsorted(keys, user_time_keys(users, times + x)) for x in (-span, span)
            )
            return running.take(last, 1) - running.take(first, 1) - own

        everything = sums(1e15)
        usual = everything[1:] / np.maximum(everything[0], 1)
        return np.vstack([(x[1:] - x[0] * usual) / (x[0] + 4) for x in map(sums, SPANS)]).T


def drift_of(pairs: Events, known: np.ndarray, n_items: int) -> np.ndarray:
    """The features of each pair from the `known` rated pairs, its own rating left out."""
    return Drift(pairs, known, n_items).at(pairs.user, pairs.columns["time"], are_pairs=True)


def of_held(data: EncodedData) -> Drift:
    """From all that a model holds. Until the next fit, a new rating moves only its own user."""
    return Drift(data.pairs, True, len(data.items), basis=data.pairs.trained)
