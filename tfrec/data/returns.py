"""Returns: rows of negative weight, which cancel earlier purchases."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from tfrec.data.arrays import pair_keys
from tfrec.data.events import Events

ROUNDING = 1e-5  # of a purchase: what float32 sums leave of one that was returned in full


def returned_pairs(
    users: np.ndarray, items: np.ndarray, columns: Mapping[str, np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """The rows of the pairs that have a return, by pair and time, and the pair of each.

    Where times tie or there are none, returns come after purchases.
    """
    weights, pairs = columns["weight"], pair_keys(users, items)
    rows = np.flatnonzero(pd.Index(pairs).isin(pairs[weights < 0]))
    times = columns.get("time", np.zeros(len(weights)))
    rows = rows[np.lexsort((weights[rows] < 0, times[rows], pairs[rows]))]
    return rows, pairs[rows]


def net_weights(
    users: np.ndarray, items: np.ndarray, columns: Mapping[str, np.ndarray]
) -> np.ndarray:
    """What is left of each row's weight once returns have cancelled the latest purchases first."""
    weights = columns.get("weight", np.ones(len(users), np.float32))
    if not (weights < 0).any():
        return weights
    rows, pairs = returned_pairs(users, items, columns)
    amounts = weights[rows].astype(np.float64)
    balance = pd.Series(amounts).groupby(pairs).cumsum()
    # A purchase keeps the part of it that the pair's balance never again falls below.
    lowest_later = balance[::-1].groupby(pairs[::-1]).cummin()[::-1]
    left = amounts - (balance - lowest_later).to_numpy()
    net = weights.copy()
    net[rows] = np.where(left > ROUNDING * np.abs(amounts), left, 0)
    return net


def apply_returns(rows: Events, trained_weights: np.ndarray) -> tuple[Events, Events, np.ndarray]:
    """Nets rows that have their weights as given.

    Args:
        rows: Purchases and returns.
        trained_weights: The net weights that the first rows had when a model last saw them.

    Returns:
        The net events, the ledger, and a mask of the rows that are events. The ledger has each
        return and each purchase that one reduced, as given, with what is left in the column `net`.
    """
    net = net_weights(rows.user, rows.item, rows.columns)
    changed, left = net != rows.columns["weight"], net > 0
    trained = rows.trained.copy()
    trained[: len(trained_weights)] &= net[: len(trained_weights)] == trained_weights
    events = replace(rows, columns=rows.columns | {"weight": net}, trained=trained).take(left)
    return events, replace(rows, columns=rows.columns | {"net": net}).take(changed), left


def undo_returns(events: Events, ledger: Events) -> Events:
    """The rows as they were given: the events in their places, and then the other rows."""
    if not len(ledger):
        return events
    given = dict(ledger.columns)
    net = given.pop("net")
    reduced = replace(ledger, columns=given | {"weight": net}).take(net > 0)
    # Of equal events, it is the last that a return has reduced.
    candidates = np.flatnonzero(np.isin(events.user, reduced.user, kind="table"))[::-1]
    twins = events.take(candidates).twins(reduced)
    weights = events.columns["weight"].copy()
    weights[candidates[twins[twins >= 0]]] = given["weight"][net > 0][twins >= 0]
    restored = replace(events, columns=events.columns | {"weight": weights})
    return restored.append(replace(ledger, columns=given).take(net == 0))
