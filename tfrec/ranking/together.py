"""`bought_together`: the items that share orders with an item."""

from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
from scipy import sparse, stats

from tfrec.data.encoded import EncodedData
from tfrec.data.events import Events
from tfrec.ranking.filters import Filters
from tfrec.ranking.pipeline import Pipeline
from tfrec.ranking.request import Rules
from tfrec.ranking.top_k import RULED_OUT, Ranked
from tfrec.ranking.verbs import item_lists

# An order counts half once this share of all orders has come after it. The value, and dividing by
# the root of an order's size, did best on the validation periods of Online Retail.
HALF_LIFE = 0.25

_counted: WeakKeyDictionary[Pipeline, tuple[sparse.csr_array, sparse.csr_array]] = (
    WeakKeyDictionary()
)


def bought_together(pipeline: Pipeline, items: Any, filters: Filters) -> pd.DataFrame:
    if pipeline not in _counted:
        _counted[pipeline] = _orders(pipeline.data, pipeline.width)
    orders, shares = _counted[pipeline]

    def rank(indices: np.ndarray, rules: Rules) -> Ranked:
        scores = (shares[indices] @ orders).toarray()
        scores[scores == 0] = RULED_OUT
        return pipeline.run("top_others", indices, scores, rules)

    return item_lists(pipeline, items, filters, rank)


def _orders(data: EncodedData, width: int) -> tuple[sparse.csr_array, sparse.csr_array]:
    """Which items each order has, and each order's share of an item's orders, by item."""
    guests = data.guests.take(~np.isnan(_column(data.guests, "order")))
    parts = [events.take(data.positive(events)) for events in (data.events, guests)]
    lines = pd.concat(
        pd.DataFrame(
            {"user": x.user, "item": x.item} | {r: _column(x, r) for r in ("order", "time")}
        )
        for x in parts
    )
    # A line with no order id is in an order with the user's other lines of that moment.
    keys = lines[["user", "order"]].assign(time=lines["time"].where(lines["order"].isna()))
    order_of_line = keys.groupby(list(keys), dropna=False, sort=False).ngroup().to_numpy()
    shape = (order_of_line.max(initial=0) + 1, width)
    orders = sparse.csr_array(
        (np.ones(len(lines), np.float32), (order_of_line, lines["item"])), shape
    )
    orders.data[:] = 1

    times = np.zeros(shape[0])
    times[order_of_line] = lines["time"].fillna(0)
    newer = stats.rankdata(-times, "min") / len(times)
    weights = 0.5 ** (newer / HALF_LIFE) / np.sqrt(np.maximum(orders.sum(1), 1))
    totals = np.maximum(weights @ orders, np.finfo(np.float32).tiny)
    shares = sparse.diags_array(1 / totals) @ orders.T @ sparse.diags_array(weights)
    return orders, shares.tocsr().astype(np.float32)


def _column(events: Events, role: str) -> np.ndarray:
    return events.columns.get(role, np.full(len(events), np.nan))
