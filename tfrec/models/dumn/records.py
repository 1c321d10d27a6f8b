"""What an item's past impressions say of it."""

import numpy as np

from tfrec.data.arrays import sort_order
from tfrec.data.events import Events
from tfrec.data.histories import earlier_totals
from tfrec.data.mapped import chunks

N_RECORD = 3
SHRINKAGE = 8  # impressions of average outcome that each item starts with
ROLES = ("time", "click", "like", "dislike")


def item_records(events: Events, n_items: int) -> np.ndarray:
    """Each item's record, from all of its events."""
    totals = {
        role: np.bincount(events.item, ~np.isnan(known_at), n_items)
        for role, known_at in events.columns.items()
        if role in ROLES
    }
    return _records(totals, _click_rate(events))


def running_records(events: Events) -> np.ndarray:
    """The record of each event's item, from that item's strictly earlier events."""
    order = sort_order(events.item, events.columns["time"])
    items, times = events.item[order], events.columns["time"][order]
    totals = {
        role: earlier_totals(items, times, known_at[order])
        for role, known_at in events.columns.items()
        if role in ROLES
    }
    records = np.empty((len(events), N_RECORD), np.float32)
    rate = _click_rate(events)
    for rows in chunks(len(events)):
        records[order[rows]] = _records({role: x[rows] for role, x in totals.items()}, rate)
    return records


def _click_rate(events: Events) -> float:
    return (int(np.count_nonzero(~np.isnan(events.columns["click"]))) + 1) / (len(events) + 2)


def _records(totals: dict[str, np.ndarray], rate: float) -> np.ndarray:
    """(log odds of a click against the usual, net likes, log impressions): zeros for none."""
    shown, clicked = totals["time"], totals["click"]
    passed = np.maximum(shown - clicked, 0)
    odds = (clicked + SHRINKAGE * rate) / (passed + SHRINKAGE * (1 - rate)) * (1 - rate) / rate
    opinion = 3 * (totals.get("like", 0) - totals.get("dislike", 0)) / (shown + SHRINKAGE)
    return np.column_stack([np.log(odds), opinion, np.log1p(shown) / 4]).astype(np.float32)
