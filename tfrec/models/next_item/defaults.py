"""The settings that follow from the statistics of the training events."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tfrec.data.arrays import pair_keys

# Each runs between these values, which were chosen on validation data of these sizes.
DROPOUT_BY_EVENTS = {1e4: 0.65, 1.5e5: 0.4, 1e6: 0.1}
DROPOUT_BY_EVENTS_PER_ITEM = {12: 0.5, 20: 0.25, 300: 0.1}
EPOCHS_BY_EVENTS = {300: 12, 1.5e3: 40, 1e4: 18, 1.5e5: 9, 1e6: 5, 1e7: 2}
FEATURE_SCALE_BY_EVENTS_PER_ITEM = {15: 2.5, 100: 1}
SHARPNESS_BY_EVENTS = {300: 2, 1.5e3: 4, 5e3: 4, 1e5: 16}
SHUFFLING_BY_EVENTS = {2e4: 1, 1e5: 0}
SHUFFLING_BY_ORDER = {1.15: 1, 1.6: 0}
ASSUMED_PATTERNS = 50  # added to each count of patterns, so that a few say nothing


def _at(values: Mapping[Any, float], size: float) -> float:
    return float(np.interp(np.log(max(size, 1)), np.log(list(values)), list(values.values())))


def _events_per_item(items: np.ndarray) -> float:
    return len(items) / max(1, int(np.count_nonzero(np.bincount(items))))


def feature_scale(items: np.ndarray) -> float:
    """Where items have few events each, their features must say more than their ids."""
    return _at(FEATURE_SCALE_BY_EVENTS_PER_ITEM, _events_per_item(items))


def epochs(n_events: int) -> int:
    return round(_at(EPOCHS_BY_EVENTS, n_events))


def sharpness(n_events: int) -> float:
    """Little data can't place items well enough for small angles to mean much."""
    return _at(SHARPNESS_BY_EVENTS, n_events)


def dropout(items: np.ndarray) -> float:
    """High for a small log and for a sparse one, either of which the model would memorise."""
    per_item = _events_per_item(items)
    return max(_at(DROPOUT_BY_EVENTS, len(items)), _at(DROPOUT_BY_EVENTS_PER_ITEM, per_item))


def shuffled_share(users: np.ndarray, items: np.ndarray) -> float:
    """How often to shuffle histories: a small log whose order says little then teaches far more.

    Order matters as far as shuffling changes how often a pair of items follows each other again,
    or how often an item comes straight back. The events come by user and in order.
    """
    if not (by_size := _at(SHUFFLING_BY_EVENTS, len(items))):
        return 0.0
    shuffled = items[np.lexsort((np.random.default_rng(0).random(len(items)), users))]

    def patterns(ordered: np.ndarray) -> np.ndarray:
        steps = pair_keys(ordered[:-1], ordered[1:])[np.diff(users) == 0]
        counts, pairs = np.unique(steps, return_counts=True)[1], pair_keys(users, ordered)
        returns = [np.sum(pairs[lag:] == pairs[:-lag]) for lag in (1, 2)]
        return ASSUMED_PATTERNS + np.array([counts @ (counts - 1), *returns])

    ratios = patterns(items) / patterns(shuffled)
    return by_size * _at(SHUFFLING_BY_ORDER, max(*ratios, *1 / ratios))
