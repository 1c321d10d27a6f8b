"""AFM's two towers. Each gives users a vector p and items a slot z for their id and each field.

The same methods build the training graph from symbolic tensors and serve from real ones.
"""

from collections.abc import Iterator
from typing import Any

import keras
import tensorflow as tf
from keras import ops

from tfrec.data.schema import Schema
from tfrec.layers import (
    BagSum,
    DotInteraction,
    HistoryPooling,
    MLPInteraction,
    VariationalEmbedding,
)
from tfrec.models.afm.audience import RANK
from tfrec.training.inputs import embed_bags

Inputs = dict[str, Any]


class Tower:
    """What both towers have. The last number of an embedding is a bias."""

    user_extras = 0  # numbers that follow p in a user's row

    def __init__(self, schema: Schema, dim: int, interaction: str, seeds: Iterator[int]) -> None:
        self.dim = dim
        self.n_fields = len(schema.items.names)
        self.interaction = (
            DotInteraction() if interaction == "dot" else MLPInteraction(seed=next(seeds))
        )
        self.item_ids = VariationalEmbedding(schema.items.rows, dim + 1, seed=next(seeds))
        self.values = {
            side: VariationalEmbedding(table.width, width, len(table.names), -3.0, next(seeds))
            for side, table, width in (
                ("item", schema.items, dim + 1),
                ("user", schema.users, dim + self.user_extras),
            )
            if table.names
        }
        self.bag_sum = BagSum()

    def features(self, x: Inputs, side: str) -> Any:
        """The sum of the embeddings in each bag of one side's features."""
        return embed_bags(self.values[side], self.bag_sum, x, side)

    def slots(self, x: Inputs, id_slot: Any) -> tuple[Any, Any]:
        """The items' slots, [items, 1 + fields, dim], and their biases, [items]."""
        slots = ops.expand_dims(id_slot, 1)
        if self.n_fields:
            fields = ops.reshape(self.features(x, "item"), (-1, self.n_fields, self.dim + 1))
            slots = ops.concatenate([slots, fields], 1)
        slots, biases = ops.split(slots, [self.dim], axis=2)
        return slots, ops.sum(biases, (1, 2))


class RatingTower(Tower):
    """Predicts how much a user will like an item, in standard deviations from the mean rating."""

    user_extras = 3  # the user's bias, the log of their scale, and the log of their precision

    def __init__(self, schema: Schema, dim: int, interaction: str, seeds: Iterator[int]) -> None:
        super().__init__(schema, dim, interaction, seeds)
        self.user_ids = VariationalEmbedding(
            schema.users.rows, dim + self.user_extras, seed=next(seeds)
        )
        self.item_projection = Projection(RANK + 2, dim + 1, next(seeds))
        self.user_projection = Projection(RANK + 2, dim + self.user_extras, next(seeds))

    def items(self, x: Inputs, popularity: Any, audience: Any) -> tuple[Any, Any]:
        # The ones come from `audience` to keep its table before popularity's in saved files.
        known = ops.concatenate([audience, popularity / 3, ops.ones_like(audience[:, :1])], 1)
        own = self.item_ids(x["item"], x.get("item_prior"))
        return self.slots(x, own + self.item_projection(known, x.get("shared_prior")))

    def own_rows(self, x: Inputs) -> Any:
        rows = self.user_ids(x["user"], x.get("user_prior"))
        return rows + self.features(x, "user") if "user" in self.values else rows

    def users(self, own_rows: Any, taste: Any, count: Any, prior: Any = None) -> tuple[Any, ...]:
        """(p, bias, log scale, log precision), from the user's own row and what they have seen."""
        taste = taste * ops.rsqrt(ops.sum(ops.square(taste), 1, keepdims=True) + 1)
        activity = (ops.log(ops.maximum(count, 5.0)) - 4) / 2
        rows = own_rows + self.user_projection(
            ops.concatenate([taste, activity, ops.ones_like(count)], 1), prior
        )
        user, extras = ops.split(rows, [self.dim], axis=1)
        bias, log_scale, log_precision = ops.unstack(extras, axis=1)
        return user, bias, log_scale / 2, log_precision


class ChoiceTower(Tower):
    """Predicts what a user will pick. It has no vector per user: p comes from their history."""

    def __init__(self, schema: Schema, dim: int, interaction: str, seeds: Iterator[int]) -> None:
        super().__init__(schema, dim, interaction, seeds)
        self.history = HistoryEncoder()

    def items(self, x: Inputs, popularity: Any, audience: Any) -> tuple[Any, Any]:
        slots, biases = self.slots(x, self.item_ids(x["item"], x.get("item_prior")))
        return slots, 3 * biases + popularity[:, 0]

    def own_rows(self, x: Inputs) -> Any:
        return self.features(x, "user") if "user" in self.values else None


class Projection(VariationalEmbedding):
    """A variational dense layer: its kernel is the whole table."""

    def __init__(self, input_dim: int, output_dim: int, seed: int) -> None:
        super().__init__(input_dim, output_dim, seed=seed)

    def build(self, x_shape: tuple) -> None:
        super().build(x_shape)

    def call(self, x: Any, prior: Any = None, training: bool = False) -> Any:  # type: ignore[override]
        weights = None if prior is None else prior[0] * ops.ones(self.input_dim)
        mean, std = self.posterior(self.embeddings, weights, None, training)
        if not training:
            return ops.matmul(x, mean)
        # Noise drawn for each output, and not once for the kernel, gives far steadier gradients.
        return self.sample(
            ops.matmul(x, mean), ops.sqrt(ops.matmul(ops.square(x), ops.square(std)))
        )

    def compute_output_shape(self, x_shape: tuple) -> tuple:
        return (x_shape[0], self.output_dim)


class Cells(keras.layers.Layer):
    """The entries of a matrix at some (row, column) pairs."""

    def call(self, matrix: Any, rows: Any, columns: Any) -> Any:
        # Its gradient is several times quicker than `take`'s.
        return tf.gather_nd(matrix, tf.stack([rows, columns], 1))


class Reliance(keras.layers.Layer):
    """Slot weights that lie between uniform ones and the given ones, by a learned amount."""

    def build(self, weights_shape: tuple) -> None:
        self.logit = self.add_weight(name="logit", shape=(), initializer="zeros")

    def call(self, weights: Any) -> Any:
        return 1 + (weights - 1) * ops.sigmoid(4 * self.logit)


class HistoryEncoder(keras.layers.Layer):
    """Turns a history into p. What the user rated high can count for more."""

    def build(self, weights_shape: tuple, liking_shape: tuple, slots_shape: tuple) -> None:
        self.slot_weights = self.add_weight(
            name="slot_weights", shape=(slots_shape[-2], 1), initializer="ones"
        )
        self.liking_weight = self.add_weight(name="liking_weight", shape=(), initializer="zeros")
        self.pooling = HistoryPooling()
        self.pooling.build(weights_shape, slots_shape)

    def call(self, weights: Any, liking: Any, slots: Any) -> Any:
        return self.pooling(
            weights * (1 + liking * self.liking_weight), ops.sum(slots * self.slot_weights, -2)
        )
