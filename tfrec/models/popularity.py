"""The baseline that every model should beat."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfrec.data.encoded import EncodedData
from tfrec.layers import Lookup
from tfrec.models.base import Recommender
from tfrec.models.definition import Source
from tfrec.ranking.interface import Encoded, Items
from tfrec.ranking.query import Query
from tfrec.training.batches import Batches
from tfrec.training.inputs import symbolic_inputs

SHRINKAGE = 10  # events of average outcome that each item's mean starts with


@keras.saving.register_keras_serializable(package="tfrec")
class Popularity(Recommender):
    """Recommends the items that the most users have a positive event with.

    `predict` gives an item's click rate in an impression log, its mean rating where there are
    ratings, and otherwise that count.

    Args:
        data: The training `Dataset`.
        seed: Unused; there so that all models can be built alike.
    """

    knows_similarity = False

    def __init__(self, data: Source, seed: int = 0) -> None:
        schema = self.hold(data)
        self.predicts = next(
            (role for role in ("click", "rating") if role in schema.roles), "score"
        )
        self.statistics = Lookup(schema.items.rows, 2)
        inputs = symbolic_inputs({"item": "int32"})
        super().__init__(inputs=inputs, outputs=self.statistics(inputs["item"]), name="popularity")
        if hasattr(self, "data"):
            self.before_fit(updating=False)

    def _warn_of_unused(self, data: Any) -> None:
        """A baseline is meant to ignore features."""

    def before_fit(self, updating: bool) -> None:
        data, n_items = self.data, self.schema.items.rows
        counts = means = np.bincount(data.pairs.item, data.positive(data.pairs), n_items)
        if self.predicts != "score":
            outcomes = data.events.signals()[self.predicts]
            items = data.events.item[~np.isnan(outcomes)]
            outcomes = outcomes[~np.isnan(outcomes)]
            totals = np.bincount(items, outcomes, n_items) + SHRINKAGE * outcomes.mean()
            means = totals / (np.bincount(items, minlength=n_items) + SHRINKAGE)
        self.statistics.table.assign(np.column_stack([counts, means]))

    def after_extend(self, old: "Popularity") -> None:
        table = self.statistics.table.numpy()
        table[old.schema.items.rows :] = table[0]
        self.statistics.table.assign(table)

    def default_epochs(self, steps: int, updating: bool) -> int:
        return 1

    def batches(
        self, data: EncodedData, chosen: np.ndarray, batch_size: int | None, training: bool
    ) -> Batches:
        return Batches.shuffled(data.events.item[chosen], 1, lambda items, _: ({"item": items}, {}))

    def loss_terms(self, inputs: dict, targets: dict, outputs: Any) -> dict[str, tf.Tensor]:
        """The negative log-likelihood of the events' items, with one added to every count."""
        total = tf.reduce_sum(self.statistics.table[:, 0] + 1)
        return {"choice": -tf.reduce_mean(tf.math.log((outputs[:, 0] + 1) / total))}

    def item_tables(self) -> dict[str, np.ndarray]:
        table = self.statistics.table.numpy()
        return {"vector": table[:, :1], "prediction": table[:, 1]}

    def encode_users(self, query: Query, items: Items) -> Encoded:
        return {"vector": tf.ones([tf.shape(query.history()["item"])[0], 1])}

    def predict_items(self, encoded: Encoded, items: Items, candidates: tf.Tensor) -> tf.Tensor:
        return items["prediction"].rows(candidates) * encoded["vector"]
