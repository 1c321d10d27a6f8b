"""How a user's ratings around a moment differ from their usual ones."""

import numpy as np
import pandas as pd

from tfrec.data.encoded import EncodedData
from tfrec.data.events import Events

SPANS = (0.5, 30, 180, 1_800, 43_200, 2_592_000)  # seconds to either side
N_FEATURES = 2 * len(SPANS)


class Drift:
    """Features of (user, time), from the user's other ratings within each span of that time.

    For each span: how much higher they were than the user's others, given the items, and how much
    better the items were.
    """

    def __init__(self, rated: Events, n_items: int) -> None:
        ratings, items = rated.columns["rating"].astype(np.float64), rated.item
        deviations = (ratings - ratings.mean()) / (ratings.std() or 1) if len(rated) else ratings
        totals, counts = (np.bincount(items, x, n_items)[items] for x in (deviations, None))
        quality = (totals - deviations) / (counts + 5)
        self._values = np.column_stack([np.ones(len(rated)), deviations - quality, quality])
        self._sums = np.vstack([np.zeros(3), np.cumsum(self._values, axis=0)])
        # Complex numbers sort by their real part and then their imaginary part.
        self._keys = rated.user + 1j * rated.columns["time"]

    def at(self, users: np.ndarray, times: np.ndarray, own: np.ndarray | None = None) -> np.ndarray:
        """The features. `own` gives each row's position among the rated events, to leave it out."""

        def sums(span: float) -> np.ndarray:
            first, last = (
                np.searchsorted(self._keys, users + 1j * (times + x)) for x in (-span, span)
            )
            return self._sums[last] - self._sums[first] - (0 if own is None else self._values[own])

        everything = sums(1e15)
        usual = everything[:, 1:] / np.maximum(everything[:, :1], 1)
        features = [(x[:, 1:] - x[:, :1] * usual) / (x[:, :1] + 4) for x in map(sums, SPANS)]
        return np.hstack(features).astype(np.float32)


def drift_of(pairs: Events, known: np.ndarray, n_items: int) -> np.ndarray:
    """The features of each pair from the `known` rated pairs, its own rating left out."""
    known = known & ~np.isnan(pairs.columns["rating"])
    drift, times = Drift(pairs.take(known), n_items), pairs.columns["time"]
    features = np.zeros((len(pairs), N_FEATURES), np.float32)
    features[known] = drift.at(pairs.user[known], times[known], np.arange(known.sum()))
    features[~known] = drift.at(pairs.user[~known], times[~known])
    return features


def at_rows(data: EncodedData, rows: pd.DataFrame) -> np.ndarray:
    """The features of rows with a user and a time, from the ratings that the model holds."""
    asked, pairs = (
        data.encode(rows[[data.columns.user, data.columns.item, data.columns.time]]),
        data.pairs,
    )
    drift = Drift(pairs.take(~np.isnan(pairs.columns["rating"])), len(data.items))
    return drift.at(asked.user, asked.columns["time"])
