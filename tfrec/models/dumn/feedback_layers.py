"""One kind of feedback: picking it out of a history, and summarising it for each target item.

A user's entries of one kind travel from the user tower to the head as three tensors:

| Name | Shape | Holds |
|---|---|---|
| vectors | [users, entries, dim] | The items' vectors, after self-attention |
| facts | [users, entries, ...] | 1 if real, the clock, situation, sketch and plain vector |
| view | [users, impressions or 1, 3] | Entries too new to see, all the others, and the clock |

The clock counts impressions. A situation is the value of each `Category` context.
"""

from typing import Any

import keras
import tensorflow as tf
from keras import ops

from tfrec.data.fields import SKETCH_SIZE
from tfrec.layers import InteractionAttention
from tfrec.layers.products import batch_matmul

LONGEST_SPAN, N_SPANS = 24.0, 3  # recent counts fade over 24, 6 and 1.5 impressions
WIDTH_STEP = 8  # entries are padded to a multiple, since oneDNN compiles for each new shape
TRIPLET_EXAMPLES = 3


def is_of_kind(history: dict[str, Any], kind: str) -> Any:
    """1 for each real entry of this kind."""
    marks = tf.equal(history["click"], 0) if kind == "unclick" else history[kind] > 0
    return tf.cast(marks & (history["history"] > 0), tf.float32)


@keras.saving.register_keras_serializable(package="tfrec")
class LatestEntries(keras.layers.Layer):
    """The latest `kept` entries of one kind, as (plain vectors, facts, view).

    In training, impressions at several moments share a history. `newer` then says how many of its
    entries each impression must not see.
    """

    def __init__(self, kind: str, kept: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.kind, self.kept = kind, kept

    def call(self, history: dict[str, Any], newer: Any = None) -> Any:
        marks = is_of_kind(history, self.kind)
        impressions = tf.cast((history["history"] > 0) & (history["click"] >= 0), tf.float32)
        most = tf.cast(tf.reduce_max(tf.reduce_sum(marks, 1)), tf.int32)
        width = tf.minimum(
            tf.shape(marks)[1], (tf.maximum(most, 1) - 1) // WIDTH_STEP * WIDTH_STEP + WIDTH_STEP
        )
        chosen, places = tf.math.top_k(
            marks, tf.minimum(width, self.kept) if newer is None else width
        )
        places += tf.expand_dims(tf.range(tf.shape(marks)[0]) * tf.shape(marks)[1], 1)

        def entries(values: Any) -> Any:
            return tf.gather(tf.reshape(values, [-1, values.shape[2]]), places)

        clock = tf.cumsum(impressions, axis=1, exclusive=True)
        vectors = entries(history["history_vector"])
        facts = [
            tf.expand_dims(chosen, 2),
            entries(tf.expand_dims(clock, 2)),
            tf.cast(entries(history["categories"]), tf.float32),
            entries(history["history_sketch"]),
            vectors,
        ]
        total = tf.reduce_sum(marks * (1 + history["older"]), 1, keepdims=True)
        skipped = now = tf.zeros_like(total)
        if newer is not None:
            before = (tf.pad(tf.cumsum(x, axis=1), [(0, 0), (1, 0)]) for x in (marks, impressions))
            skipped, now = (tf.gather(x, newer, batch_dims=1) for x in before)
        view = tf.stack([skipped, total - skipped, now], 2)
        return vectors, tf.stop_gradient(tf.concat(facts, 2)), view

    def compute_output_shape(self, history_shape: dict) -> tuple:
        parts = ("categories", "history_sketch", "history_vector")
        n_facts = 2 + sum(history_shape[name][2] for name in parts)
        return history_shape["history_vector"], (None, None, n_facts), (None, None, 3)


@keras.saving.register_keras_serializable(package="tfrec")
class Feedback(keras.layers.Layer):
    """Attention over one kind's entries, in two steps that share its weights.

    In the user tower it gets (vectors, facts) and gives them after self-attention. In the
    head it also gets the view and the targets, and gives each target's summary and log counts. The
    counts are of all entries, of recent ones, of those in the target's situation, and of those that
    share its features. Both are zero for an empty history.
    """

    def __init__(
        self,
        length: int,
        heads: int,
        band: int | None,
        has_situations: bool,
        seed: int,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.length, self.has_situations = length, has_situations
        self.attention = InteractionAttention(heads, band, seed, name="attention")

    def build(self, vectors_shape: tuple) -> None:
        self.dim = vectors_shape[2]
        self.attention.build(vectors_shape, (None, None, 2 * self.dim))

    def call(self, vectors: Any, facts: Any, view: Any = None, targets: Any = None) -> Any:
        if targets is None:
            return self.attention.encode(
                vectors, tf.squeeze(tf.split(facts, [1, -1], 2)[0], 2)
            ), facts
        sizes = [1, 1, targets["situation"].shape[2], targets["sketch"].shape[2], self.dim]
        real, clock, situations, sketches, _ = tf.split(facts, sizes, 2)
        skipped, total, now = tf.split(view, 3, 2)
        place = ops.arange(ops.shape(real)[1], dtype="float32")
        last = ops.minimum(skipped + self.length, ops.sum(real, 1, keepdims=True)) - 1
        # Real entries come first, so a target sees those within a radius of some centre.
        visible = ops.cast(ops.abs(place - (last + skipped) / 2) <= (last - skipped) / 2, "float32")
        pooled = self.attention.pool(vectors, targets["query"], visible)

        age = ops.clip(ops.transpose(clock, (0, 2, 1)) - now, 0, self.length)
        counts = [
            ops.squeeze(total, 2),
            *self._counts(visible, age, situations, targets["situation"]),
        ]
        shared = batch_matmul(visible, sketches) * targets["sketch"]
        grid, n_fields = ops.shape(shared)[:2], shared.shape[2] // SKETCH_SIZE
        shared = ops.relu(ops.sum(ops.reshape(shared, (*grid, n_fields, SKETCH_SIZE)), 3))
        for_each_target = ops.broadcast_to(ops.stack(counts, 2), (*grid, len(counts)))
        return pooled, ops.log(1 + ops.concatenate([for_each_target, shared], 2))

    def _counts(self, visible: Any, age: Any, situations: Any, own: Any) -> list[Any]:
        recency, counts = visible * ops.exp(age / -LONGEST_SPAN), []
        for _ in range(N_SPANS):
            counts.append(ops.sum(recency, 2))
            recency = ops.square(ops.square(recency))
        if not self.has_situations:  # so every entry is in the same one
            return [*counts, ops.sum(visible, 2)]
        for theirs, ours in zip(
            tf.unstack(situations, axis=2), tf.unstack(own, axis=2), strict=True
        ):
            same = ops.equal(
                ops.expand_dims(ops.cast(ours, "float32"), 2), ops.expand_dims(theirs, 1)
            )
            counts.append(ops.sum(visible * ops.cast(same, "float32"), 2))
        return counts

    def compute_output_spec(
        self, vectors: Any, facts: Any, view: Any = None, targets: Any = None
    ) -> Any:
        summary = keras.KerasTensor((None, None, self.dim))
        if targets is None:
            return summary, keras.KerasTensor(facts.shape)
        n_fields = targets["sketch"].shape[2] // SKETCH_SIZE
        n_counts = 1 + N_SPANS + targets["situation"].shape[2] + n_fields
        return summary, keras.KerasTensor((None, None, n_counts))


@keras.saving.register_keras_serializable(package="tfrec")
class TripletExamples(keras.layers.Layer):
    """The plain vectors of the latest few entries that each of training's `cells` can see."""

    def __init__(self, dim: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.dim = dim

    def call(self, facts: Any, view: Any, cells: Any = None) -> Any:
        if cells is None:
            return tf.zeros([1, TRIPLET_EXAMPLES, self.dim])
        real, _, vectors = tf.split(facts, [1, -1, self.dim], 2)
        padded = tf.pad(vectors * real, [(0, 0), (0, TRIPLET_EXAMPLES), (0, 0)])
        starts = tf.expand_dims(tf.range(tf.shape(padded)[0]) * tf.shape(padded)[1], 1)
        first = tf.gather(tf.reshape(starts + tf.cast(view[:, :, 0], tf.int32), [-1]), cells)
        places = tf.expand_dims(first, 1) + tf.range(TRIPLET_EXAMPLES)
        return tf.stop_gradient(tf.gather(tf.reshape(padded, [-1, self.dim]), places))

    def compute_output_shape(self, facts_shape: tuple) -> tuple:
        return (None, TRIPLET_EXAMPLES, self.dim)
