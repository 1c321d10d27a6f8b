from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import ops

from tfrec.layers.products import batch_matmul


def _softmax_over(logits: Any, mask: Any) -> Any:
    return ops.softmax(logits + (mask - 1) * 1e9)


def _shifts(matrix: Any, count: int, axis: int) -> Any:
    """A stack of the matrix moved back by 0, 1, ... places, with zeros after its end."""
    step = np.eye(2, dtype=np.int32)[axis]
    padded = tf.pad(matrix, np.outer(step, [0, count - 1]))
    shape = tf.shape(matrix)
    return tf.stack([matrix, *(tf.slice(padded, n * step, shape) for n in range(1, count))])


@keras.saving.register_keras_serializable(package="tfrec")
class InteractionAttention(keras.layers.Layer):
    """Summarises a history for each target item (after Bian et al., RecSys 2021).

        O = E + MultiHeadSelfAttention(E)        f = sum_j softmax_j(<t W + w, O_j> / sqrt(dim)) O_j

    The paper scores [t, O_j] with one vector, which adds the same amount for every j and so
    ignores t. The product makes the summary depend on it. An empty history gives zeros.

    Args:
        num_heads: The number of self-attention heads. It must divide the events' width.
        band: An event attends to itself and the `band - 1` before it in time. Its encoding then
            doesn't depend on later events, so many targets can share it. None is all events.
        seed: Seeds the initial weights.

    Call arguments:
        history: E, of shape (batch, length, dim), newest first.
        targets: t, of shape (batch, n_targets, target_dim).
        event_mask: Which events are real, of shape (batch, length).
        target_mask: Which events each target may see, of shape (batch, n_targets or 1, length).

    Returns:
        f, of shape (batch, n_targets, dim).
    """

    def __init__(
        self, num_heads: int = 2, band: int | None = None, seed: int = 0, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.num_heads, self.band, self.seed = num_heads, band, seed

    def build(self, history_shape: tuple, targets_shape: tuple) -> None:
        dim = self.dim = history_shape[-1]
        if dim % self.num_heads:
            raise ValueError(
                f"num_heads must divide the width {dim}. Received: num_heads={self.num_heads}"
            )
        shapes = {
            "heads_kernel": (dim, 3 * dim),
            "output_kernel": (dim, dim),
            "target_kernel": (targets_shape[-1], dim),
        }
        self.heads_kernel, self.output_kernel, self.target_kernel = (
            self.add_weight(
                name=name, shape=shape, initializer=keras.initializers.GlorotUniform(self.seed + n)
            )
            for n, (name, shape) in enumerate(shapes.items())
        )
        self.salience = self.add_weight(name="salience", shape=(dim,), initializer="zeros")

    def call(
        self, history: Any, targets: Any, event_mask: Any = None, target_mask: Any = None
    ) -> Any:
        real = ops.ones_like(history[:, :, 0])
        if event_mask is not None:
            real = ops.cast(event_mask, "float32")
        visible = ops.expand_dims(real, 1)
        if target_mask is not None:
            visible *= ops.cast(target_mask, "float32")
        return self.pool(self.encode(history, real), targets, visible)

    def encode(self, history: Any, real: Any) -> Any:
        """O, which does not depend on the targets."""
        events = ops.reshape(history, (-1, self.dim))
        query, key, value = (ops.matmul(events, x) for x in ops.split(self.heads_kernel, 3, 1))
        attend = self._attend_to_all if self.band is None else self._attend_to_band
        mixed = ops.matmul(attend(query, key, value, real), self.output_kernel)
        return history + ops.reshape(mixed, ops.shape(history))

    def _attend_to_all(self, query: Any, key: Any, value: Any, real: Any) -> Any:
        batch, length = ops.shape(real)
        head_dim = self.dim // self.num_heads
        query, key, value = (
            ops.transpose(ops.reshape(x, (batch, length, self.num_heads, head_dim)), (0, 2, 1, 3))
            for x in (query * head_dim**-0.5, key, value)
        )
        logits = batch_matmul(query, key, transpose_right=True)
        weights = _softmax_over(logits, ops.reshape(real, (batch, 1, 1, length)))
        mixed = ops.transpose(batch_matmul(weights, value), (0, 2, 1, 3))
        return ops.reshape(mixed, (-1, self.dim))

    def _attend_to_band(self, query: Any, key: Any, value: Any, real: Any) -> Any:
        """Works on [band, all events, dim] arrays, so the cost is linear in the length."""
        band, head_dim = self.band or 1, self.dim // self.num_heads
        in_head = np.repeat(np.eye(self.num_heads, dtype=np.float32), head_dim, axis=0)
        products = ops.reshape(_shifts(key, band, axis=0) * query, (-1, self.dim))
        logits = ops.clip(ops.matmul(products, in_head * head_dim**-0.5), -30, 30)
        mask = ops.reshape(_shifts(real, band, axis=1), (band, -1, 1))
        weights = ops.exp(ops.reshape(logits, (band, -1, self.num_heads))) * mask
        weights = ops.reshape(weights / (ops.sum(weights, 0) + 1e-18), (-1, self.num_heads))
        by_dimension = ops.reshape(ops.matmul(weights, in_head.T), (band, -1, self.dim))
        return ops.sum(by_dimension * _shifts(value, band, axis=0), 0)

    def pool(self, encoded: Any, targets: Any, visible: Any) -> Any:
        flat = ops.reshape(targets, (-1, targets.shape[2]))
        queries = (ops.matmul(flat, self.target_kernel) + self.salience) * self.dim**-0.5
        queries = ops.reshape(queries, (ops.shape(targets)[0], -1, self.dim))
        weights = _softmax_over(batch_matmul(queries, encoded, transpose_right=True), visible)
        return batch_matmul(weights, encoded) * ops.max(visible, 2, keepdims=True)

    def compute_output_shape(self, history_shape: tuple, targets_shape: tuple) -> tuple:
        return (*targets_shape[:2], history_shape[-1])

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {
            "num_heads": self.num_heads,
            "band": self.band,
            "seed": self.seed,
        }
