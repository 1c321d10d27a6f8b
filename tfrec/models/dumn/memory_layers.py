"""Between a history and the user's memory.

In training, impressions at several moments share a history. What they all see is written to the
memory in the user tower. The newer entries go to the head, where each impression reads its own.
"""

from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from tfrec.models.dumn.feedback_layers import WIDTH_STEP, is_of_kind


def _marks(history: dict[str, Any], kinds: list[str], newer: Any) -> tuple[Any, Any]:
    """Each entry's kind, and 1 for the entries that some impression must not see."""
    marks = tf.stack([is_of_kind(history, kind) for kind in kinds], 2)
    if newer is None:
        return marks, 0.0
    is_newer = tf.range(tf.shape(marks)[1]) < tf.reduce_max(newer, 1, keepdims=True)
    return marks, tf.expand_dims(tf.cast(is_newer, tf.float32), 2)


@keras.saving.register_keras_serializable(package="tfrec")
class MemoryEntries(keras.layers.Layer):
    """The marks of the entries that all impressions see. Outside training, those are all."""

    def __init__(self, kinds: Sequence[str], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.kinds = list(kinds)

    def call(self, history: dict[str, Any], newer: Any = None) -> Any:
        marks, is_newer = _marks(history, self.kinds, newer)
        return marks * (1 - is_newer)

    def compute_output_spec(self, history: dict[str, Any], newer: Any = None) -> Any:
        return keras.KerasTensor((None, None, len(self.kinds)))


@keras.saving.register_keras_serializable(package="tfrec")
class NewerEntries(MemoryEntries):
    """The vectors and the marks of the others."""

    def call(self, history: dict[str, Any], newer: Any = None) -> Any:
        marks, is_newer = _marks(history, self.kinds, newer)
        width = (tf.reduce_max(newer) // WIDTH_STEP + 1) * WIDTH_STEP
        return history["history_vector"][:, :width], (marks * is_newer)[:, :width]

    def compute_output_spec(self, history: dict[str, Any], newer: Any = None) -> Any:
        vectors = keras.KerasTensor(history["history_vector"].shape)
        return vectors, super().compute_output_spec(history)
