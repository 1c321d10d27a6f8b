"""One kind of feedback, as each target item sees it."""

from typing import Any

import keras
from keras import ops

from tfrec.data.fields import SKETCH_SIZE
from tfrec.layers import InteractionAttention
from tfrec.layers.products import batch_matmul

LONGEST_SPAN, N_SPANS = 24.0, 3  # recent counts fade over 24, 6 and 1.5 impressions

Tensors = dict[str, Any]


class Summary(keras.layers.Layer):
    """One history as each target sees it: attention's summary, and log counts.

    The counts are of all entries, of recent ones, of those in the target's context, and of those
    that share its features. Everything is zero for an empty history.
    """

    def __init__(self, settings: dict[str, Any], has_situations: bool, seed: int) -> None:
        super().__init__()
        self.length, self.has_situations = settings["history"], has_situations
        self.attention = InteractionAttention(settings["heads"], settings["band"], seed)

    def build(self, history_shape: dict, rows_shape: dict) -> None:
        self.attention.build(history_shape["vector"], rows_shape["query"])

    def call(self, history: Tensors, rows: Tensors) -> tuple[Any, Any]:
        return self.summarise(self.encode(history), rows)

    def encode(self, history: Tensors) -> Tensors:
        real = ops.cast(history["item"] > 0, "float32")
        return history | {"real": real, "vector": self.attention.encode(history["vector"], real)}

    def summarise(self, history: Tensors, rows: Tensors) -> tuple[Any, Any]:
        """`rows` holds [users, targets, ...] tensors, or [users, 1, ...] for what targets share."""
        place = ops.arange(ops.shape(history["real"])[1], dtype="float32")
        first = ops.cast(rows["skip"], "float32")
        last = ops.minimum(first + self.length, ops.sum(history["real"], 1, keepdims=True)) - 1
        # Real entries come first, so a target sees those within a radius of some centre.
        centre, radius = (ops.expand_dims(x / 2, 2) for x in (last + first, last - first))
        visible = ops.cast(ops.abs(place - centre) <= radius, "float32")
        pooled = self.attention.pool(history["vector"], rows["query"], visible)
        counts = self._counts(history, rows, visible)

        shared = batch_matmul(visible, history["sketch"]) * rows["sketch"]
        grid, n_fields = ops.shape(shared)[:2], shared.shape[2] // SKETCH_SIZE
        shared = ops.relu(ops.sum(ops.reshape(shared, (*grid, n_fields, SKETCH_SIZE)), 3))
        for_each_target = ops.broadcast_to(ops.stack(counts, 2), (*grid, len(counts)))
        return pooled, ops.log(1 + ops.concatenate([for_each_target, shared], 2))

    def _counts(self, history: Tensors, rows: Tensors, visible: Any) -> list[Any]:
        now, then = (ops.cast(x, "float32") for x in (rows["now"], history["clock"]))
        age = ops.expand_dims(now, 2) - ops.expand_dims(then, 1)
        recency = visible * ops.exp(ops.clip(age, 0, self.length) / -LONGEST_SPAN)
        counts = [ops.cast(rows["count"], "float32")]
        for _ in range(N_SPANS):
            counts.append(ops.sum(recency, 2))
            recency = ops.square(ops.square(recency))
        if not self.has_situations:  # so every entry is in the same one
            return [*counts, ops.sum(visible, 2)]
        for field in range(history["situation"].shape[2]):
            own = ops.expand_dims(rows["situation"][:, :, field], 2)
            theirs = ops.expand_dims(history["situation"][:, :, field], 1)
            counts.append(ops.sum(visible * ops.cast(ops.equal(own, theirs), "float32"), 2))
        return counts

    def compute_output_shape(self, history_shape: dict, rows_shape: dict) -> tuple:
        n_fields = history_shape["sketch"][2] // SKETCH_SIZE
        n_counts = 1 + N_SPANS + history_shape["situation"][2] + n_fields
        return (None, None, history_shape["vector"][2]), (None, None, n_counts)
