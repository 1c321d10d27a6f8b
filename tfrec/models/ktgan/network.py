"""KTGAN's equations: two players of one form, and the losses of their game.

s(u, m) = e_u . e_m + b_m        e_m = start(m) + offset(m)        e_u = pool(e_m) + start(u)
"""

from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import ops

from tfrec.data.schema import Schema
from tfrec.layers import HistoryPooling, Lookup, VariationalEmbedding
from tfrec.layers.products import dots, pool
from tfrec.models.towers import Inputs, Tensors, Tower, Towers, history_split, with_one
from tfrec.ranking.interface import Encoded
from tfrec.tensors import overwrite

BIAS_PACE = 3.0  # a bias is stored divided by this, so that it moves faster than a vector
DETAIL_SHARE = 0.25  # how much of a half's scale each dimension sets for itself
N_RICHNESS = 2
SHARED_PRECISION = 15.0  # of the prior on the shared weights, which few events would overfit


@keras.saving.register_keras_serializable(package="tfrec")
class PretrainedScale(keras.layers.Layer):
    """Learned scales for the two halves of a starting vector, knowledge and tags."""

    def build(self, start_shape: tuple) -> None:
        half = keras.initializers.Constant(0.5)
        self.scales = self.add_weight(name="scales", shape=(2, 1), initializer=half)
        self.details = self.add_weight(
            name="details", shape=(2, start_shape[-1] // 2), initializer="ones"
        )

    def call(self, start: Any) -> Any:
        details = 1 + DETAIL_SHARE * (self.details - 1)
        return start * ops.reshape(2 * self.scales * details, (-1,))


@keras.saving.register_keras_serializable(package="tfrec")
class UserStart(keras.layers.Layer):
    """The direction of a user's tags, in the feature `field`. A user has no knowledge half."""

    def __init__(self, n_values: int, dim: int, field: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.n_values, self.dim, self.field = n_values, dim, field

    def build(self, features_shape: tuple) -> None:
        shape = (self.n_values, self.dim)
        self.table = self.add_weight(
            name="table", shape=shape, initializer="zeros", trainable=False
        )

    def call(self, features: Any, fields: Any) -> Any:
        tags = features.with_values(tf.where(tf.equal(fields, self.field), features.values, 0.0))
        sums = tf.sparse.sparse_dense_matmul(tags, tf.convert_to_tensor(self.table))
        return tf.pad(tf.math.l2_normalize(sums, 1, 1e-24), [(0, 0), (self.dim, 0)])

    def compute_output_shape(self, features_shape: tuple) -> tuple:
        return (features_shape[0], 2 * self.dim)


@keras.saving.register_keras_serializable(package="tfrec")
class MeanDirection(keras.layers.Layer):
    """The mean of a history plus the user's own vector, at unit length, and what scaled each."""

    def call(self, weights: Any, vectors: Any, own: Any) -> Any:
        weights /= ops.maximum(ops.sum(weights, 1, keepdims=True), 1e-9)
        total = pool(weights, vectors) + own
        scale = ops.rsqrt(ops.sum(ops.square(total), 1, keepdims=True) + 1e-12)
        return total * scale, weights * scale, own * scale

    def compute_output_shape(self, weights_shape: tuple, own_shape: tuple) -> tuple:
        return own_shape, weights_shape, own_shape


class Starts:
    """Phase 1's vectors, as both players read them."""

    def __init__(self, schema: Schema, dim: int, user_tags: str | None) -> None:
        self.schema, self.width = schema, 2 * dim
        self.items = Lookup(schema.items.rows, 2 * dim + N_RICHNESS, name="starts")
        field = schema.users.names.index(user_tags) if user_tags in schema.users.names else -1
        self.users = UserStart(schema.users.width, dim, field, name="user_tags")

    def profile(self, x: Inputs) -> Tensors:
        return {"start": self.users(x["user_features"], x["user_fields"])}


class Cosine:
    """Ranks by the cosine of the starting vectors, with nothing to train."""

    def __init__(self, starts: Starts) -> None:
        self.starts, self.width = starts, starts.width

    def towers(self) -> Towers:
        return Towers.of(self.starts.schema, self.item, self.user, profile=self.starts.profile)

    def item(self, x: Inputs) -> Tensors:
        vectors = keras.layers.UnitNormalization()(self.starts.items(x["item"])[:, : self.width])
        return {"vector": ops.pad(vectors, [(0, 0), (0, 1)]), "similar": vectors}

    def user(self, x: Inputs) -> Tensors:
        users, weights, own = MeanDirection()(x["liked"], _vectors(x["history_vector"]), x["start"])
        return {"vector": with_one(users), "weights": weights, "own": own}

    def split_score(self, encoded: Encoded, item: Tensors) -> Tensors:
        vector, bias = tf.split(item["vector"][:, 0], [self.width, 1], 1)
        shares, baseline = self._shares(encoded, vector)
        own = tf.reduce_sum(vector * encoded["own"], 1, keepdims=True)
        return history_split(encoded, tf.concat([bias + baseline, own], 1), shares)

    def _shares(self, encoded: Encoded, vector: Any) -> tuple[Any, Any]:
        """Each history item's part of the score, and the part that an empty history has too."""
        return encoded["weights"] * dots(vector, _vectors(encoded["inputs"]["history_vector"])), 0.0


def _vectors(rows: Any) -> Any:
    """Items' rows without the bias that ends them."""
    return rows[:, :, :-1]


class Player(Cosine):
    """The generator or the discriminator, which learn what to add to the starting vectors."""

    def __init__(self, name: str, starts: Starts, seed: int) -> None:
        super().__init__(starts)
        self.name = name
        self.offsets = VariationalEmbedding(
            starts.schema.items.rows, self.width + 1, seed=seed, name=f"{name}_offsets"
        )
        self.item_scale = PretrainedScale(name=f"{name}_item_scale")
        self.pooling = HistoryPooling(name=f"{name}_pooling")

    def item(self, x: Inputs) -> Tensors:
        start, richness = ops.split(self.starts.items(x["item"]), [self.width], 1)
        offset, bias = ops.split(self.offsets(x["item"], x["item_kl"]), [self.width], 1)
        bias += keras.layers.Dense(
            1, use_bias=False, kernel_initializer="zeros", name=f"{self.name}_richness"
        )(richness)
        vectors = self.item_scale(start) + offset
        return {"vector": ops.concatenate([vectors, BIAS_PACE * bias], 1), "similar": vectors}

    def user(self, x: Inputs) -> Tensors:
        own = PretrainedScale(name=f"{self.name}_user_scale")(x["start"])
        users = self.pooling(x["liked"], _vectors(x["history_vector"])) + own
        return {"vector": with_one(users), "own": own}

    def _shares(self, encoded: Encoded, vector: Any) -> tuple[Any, Any]:
        inputs = encoded["inputs"]
        shares = self.pooling.shares(inputs["liked"], _vectors(inputs["history_vector"]), vector)
        return shares, tf.reduce_sum(vector * self.pooling.bias, 1, keepdims=True)

    def penalty(self) -> Any:
        """Minus the log prior of the weights that all items share."""
        shared = (self.pooling.kernel, self.pooling.bias, self.item_scale.details - 1)
        return SHARED_PRECISION / 2 * sum(ops.sum(ops.square(x)) for x in shared)

    def set_biases(self, biases: np.ndarray) -> None:
        table = self.offsets.embeddings.numpy()
        table[:, self.width] = biases / BIAS_PACE
        overwrite(self.offsets.embeddings, table)


def block_scorer(name: str, towers: Towers) -> Tower:
    """A player's towers as one functional model, which scores a block of users and items."""
    return Tower.of(name, lambda x: {"score": towers.score_block(x)["score"]}, {})


def game_losses(
    log_policy: tf.Tensor, discriminator: tf.Tensor, liked: tf.Tensor
) -> dict[str, tf.Tensor]:
    """Both players' losses, summed over a block, from [users, items] log probabilities and logits.

    The expectations over the generator's choices are taken exactly over the block's items. So the
    discriminator's negatives are fresh at every step, and the policy gradient has no sampling
    noise.
    """
    drawn = tf.reduce_sum(liked, 1, keepdims=True) * tf.exp(log_policy)
    real = tf.stop_gradient(tf.sigmoid(discriminator))
    fake = tf.stop_gradient(drawn)
    surprise = (liked + fake) * tf.nn.softplus(-discriminator) + fake * discriminator
    return {
        "generator": -tf.reduce_sum(drawn * (2 * real - 1)),
        "discriminator": tf.reduce_sum(surprise),
    }
