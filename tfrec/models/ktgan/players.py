"""The generator and the discriminator, and the losses of their game."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import ops

from tfrec.layers import HistoryPooling, VariationalEmbedding
from tfrec.training.inputs import symbolic_inputs

BIAS_PACE = 3.0  # a bias is stored divided by this, so that it moves faster than a vector
N_RICHNESS = 2


class Trust(keras.layers.Layer):
    """Learned scales for the two halves of a starting vector, knowledge and tags."""

    def build(self, start_shape: tuple) -> None:
        self.scales = self.add_weight(
            name="scales", shape=(2, 1), initializer=keras.initializers.Constant(0.5)
        )
        self.details = self.add_weight(
            name="details", shape=(2, start_shape[-1] // 2), initializer="ones"
        )

    def call(self, start: Any) -> Any:
        return start * ops.reshape(2 * self.scales * (3 + self.details) / 4, (-1,))


class Player:
    """s(u, m) = e_u . e_m + b_m, where e_m is the item's starting vector plus a learned offset.

    `model` is the functional model that scores a block of users against a block of items.
    """

    def __init__(self, name: str, n_items: int, dim: int, seed: int) -> None:
        self.offsets = VariationalEmbedding(n_items, 2 * dim + 1, seed=seed)
        self.item_trust = Trust()
        self.user_trust = Trust()
        self.pooling = HistoryPooling()
        self.richness = keras.layers.Dense(1, use_bias=False, kernel_initializer="zeros")
        shapes = {"item": "int32", "item_prior": (), "start": (2 * dim + N_RICHNESS,)}
        x = symbolic_inputs(shapes | {"shown": (None,), "user_start": (2 * dim,)})
        vectors, biases = self.items(x["item"], x["start"], x["item_prior"])
        users = self.users(x["shown"], vectors, x["user_start"])
        self.model = keras.Model(x, ops.matmul(users, ops.transpose(vectors)) + biases, name=name)

    def items(self, items: Any, start: Any, prior: Any = None) -> tuple[Any, Any]:
        offsets, own_biases = ops.split(
            self.offsets(items, prior), [start.shape[1] - N_RICHNESS], 1
        )
        start, richness = ops.split(start, [offsets.shape[1]], 1)
        biases = BIAS_PACE * ops.reshape(own_biases + self.richness(richness), (-1,))
        return self.item_trust(start) + offsets, biases

    def set_biases(self, biases: np.ndarray) -> None:
        table = self.offsets.embeddings.numpy()
        table[:, self.offsets.output_dim - 1] = biases / BIAS_PACE
        self.offsets.embeddings.assign(table)

    def users(self, weights: Any, vectors: Any, user_start: Any) -> Any:
        return self.pooling(weights, vectors) + self.user_trust(user_start)


def game_losses(
    log_policy: tf.Tensor, discriminator: tf.Tensor, liked: tf.Tensor
) -> dict[str, tf.Tensor]:
    """Both players' losses, summed over a block, from [users, items] log chances and logits.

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
