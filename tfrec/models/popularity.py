"""The baseline that every model should beat."""

from typing import Any

import keras
import numpy as np
from keras import ops

from tfrec.layers import Lookup
from tfrec.models.arguments import Source
from tfrec.models.base import Recommender
from tfrec.models.towers import InnerProduct, Inputs, Tensors, Towers

SHRINKAGE = 10  # events of average outcome that each item's mean starts with


@keras.saving.register_keras_serializable(package="tfrec")
class Popularity(Recommender):
    """Recommends the items that the most users have a positive event with.

    `predict` gives an item's click rate in an impression log, its mean rating where there are
    ratings, and otherwise that count.

    Args:
        data: The training `Dataset`.
        seed: Unused; there so that all models can be built alike.
        **kwargs: Keras's own, such as `name`.
    """

    is_baseline = True
    score_scale = "linear"

    def __init__(self, data: Source, seed: int = 0, **kwargs: Any) -> None:
        schema = self.store_data(data)
        self.predicts = next((x for x in ("click", "rating") if x in schema.roles), "score")
        statistics = Lookup(schema.items.rows, 2, name="statistics")

        def item(x: Inputs) -> Tensors:
            return dict(
                zip(("vector", "mean"), ops.split(statistics(x["item"]), 2, 1), strict=True)
            )

        def user(x: Inputs) -> Tensors:
            return {"vector": ops.ones_like(ops.sum(x["seen"], 1, keepdims=True))}

        def head(x: Inputs) -> Tensors:
            product, tables = InnerProduct(), {"score": "item_vector", "prediction": "item_mean"}
            return {name: product(x["user_vector"], x[table]) for name, table in tables.items()}

        super().__init__(Towers.of(schema, item, user, head), **kwargs)
        self.statistics = statistics
        if hasattr(self, "data"):
            self.solve()
            self.state.fitted = True

    def solve(self) -> dict[str, float]:
        """Counts, and returns how unlikely the counts make the events."""
        data, n_items = self.data, self.schema.items.rows
        counts = means = np.bincount(data.pairs.item, data.positive(data.pairs), n_items)
        if self.predicts != "score":
            outcomes = data.events.signals()[self.predicts]
            items, outcomes = data.events.item[~np.isnan(outcomes)], outcomes[~np.isnan(outcomes)]
            totals = np.bincount(items, outcomes, n_items) + SHRINKAGE * outcomes.mean()
            means = totals / (np.bincount(items, minlength=n_items) + SHRINKAGE)
        self.statistics.table.assign(np.column_stack([self.list_scores(counts), means]))
        return {"choice": -np.log((counts + 1) / np.sum(counts + 1))[data.events.item].mean()}

    def list_scores(self, counts: np.ndarray) -> np.ndarray:
        return counts

    def after_extend(self, old: "Popularity") -> None:
        table = self.statistics.table.numpy()
        table[old.schema.items.rows :] = table[0]
        self.statistics.table.assign(table)
