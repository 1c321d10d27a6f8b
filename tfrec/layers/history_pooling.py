from typing import Any

import keras
from keras import ops

from tfrec.layers.products import pool

HALF_TRUSTED = 3  # a history of this many items has half the length of a long one with its mean


@keras.saving.register_keras_serializable(package="tfrec")
class HistoryPooling(keras.layers.Layer):
    """A user's vector from the items of their history.

        m = 4 / (3 + sum_j |w_j|) * sum_j w_j v_j        u = m (I + K / dim) + b

    A short history says less than a long one, and an empty one gives b. K lets an item call for
    others that are unlike it.

    Call arguments:
        weights: w, of shape (users, items), with 0 for what is not in the history.
        vectors: v, of shape (items, dim) or (users or 1, items, dim).

    Returns:
        u, of shape (users, dim).
    """

    def build(self, weights_shape: tuple, vectors_shape: tuple) -> None:
        self.dim = vectors_shape[-1]
        self.kernel = self.add_weight(
            name="kernel", shape=(self.dim, self.dim), initializer="zeros"
        )
        self.bias = self.add_weight(name="bias", shape=(self.dim,), initializer="zeros")

    def call(self, weights: Any, vectors: Any) -> Any:
        mean = pool(weights, vectors) * self._scale(weights)
        return mean + ops.matmul(mean, self.kernel) / self.dim + self.bias

    def compute_output_shape(self, weights_shape: tuple, vectors_shape: tuple) -> tuple:
        return (weights_shape[0], vectors_shape[-1])

    def shares(self, weights: Any, vectors: Any, targets: Any) -> Any:
        """Each history item's part of <u - b, target>, of shape (users, items)."""
        pulled = targets + ops.matmul(targets, ops.transpose(self.kernel)) / self.dim
        return ops.sum(vectors * ops.expand_dims(pulled, 1), 2) * weights * self._scale(weights)

    def _scale(self, weights: Any) -> Any:
        return (HALF_TRUSTED + 1) / (HALF_TRUSTED + ops.sum(ops.abs(weights), 1, keepdims=True))
