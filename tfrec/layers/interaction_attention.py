from typing import Any

import keras
from keras import ops


def _softmax_over(logits: Any, mask: Any) -> Any:
    return ops.softmax(logits + (mask - 1) * 1e9)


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
        real = (
            ops.ones_like(history[:, :, 0])
            if event_mask is None
            else ops.cast(event_mask, "float32")
        )
        visible = ops.expand_dims(real, 1) * (
            1.0 if target_mask is None else ops.cast(target_mask, "float32")
        )
        return self.pool(self.encode(history, real), targets, visible)

    def encode(self, history: Any, real: Any) -> Any:
        """O, which does not depend on the targets."""
        batch, length, width = (
            ops.shape(history)[0],
            ops.shape(history)[1],
            self.dim // self.num_heads,
        )
        heads = ops.reshape(
            _dense(history, self.heads_kernel), (batch, length, 3 * self.num_heads, width)
        )
        query, key, value = ops.split(ops.transpose(heads, (0, 2, 1, 3)), 3, axis=1)
        mask = ops.reshape(real, (batch, 1, 1, length))
        if self.band is not None:
            position = ops.arange(length, dtype="int32")
            older_by = ops.expand_dims(position, 0) - ops.expand_dims(position, 1)
            mask = mask * ops.cast(ops.logical_and(older_by >= 0, older_by < self.band), "float32")
        weights = _softmax_over(
            ops.matmul(query * width**-0.5, ops.transpose(key, (0, 1, 3, 2))), mask
        )
        mixed = ops.reshape(
            ops.transpose(ops.matmul(weights, value), (0, 2, 1, 3)), (batch, length, self.dim)
        )
        return history + _dense(mixed, self.output_kernel)

    def pool(self, encoded: Any, targets: Any, visible: Any) -> Any:
        queries = (_dense(targets, self.target_kernel) + self.salience) * self.dim**-0.5
        weights = _softmax_over(ops.matmul(queries, ops.transpose(encoded, (0, 2, 1))), visible)
        return ops.matmul(weights, encoded) * ops.max(visible, 2, keepdims=True)

    def compute_output_shape(self, history_shape: tuple, targets_shape: tuple) -> tuple:
        return (*targets_shape[:2], history_shape[-1])

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {
            "num_heads": self.num_heads,
            "band": self.band,
            "seed": self.seed,
        }


def _dense(x: Any, kernel: Any) -> Any:
    flat = ops.matmul(ops.reshape(x, (-1, kernel.shape[0])), kernel)
    return ops.reshape(flat, (ops.shape(x)[0], ops.shape(x)[1], kernel.shape[1]))
