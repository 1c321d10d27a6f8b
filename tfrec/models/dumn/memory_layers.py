"""Between a history and the user's memory.

In training, impressions at several moments share a history. What they all see is written to the
memory in the user tower. The newer entries go to the head, where each impression reads its own.
"""

from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from tfrec.models.dumn.feedback_layers import WIDTH_STEP, is_of_kind


@keras.saving.register_keras_serializable(package="tfrec")
class MemoryEntries(keras.layers.Layer):
    """Gives "marks" for the entries that all impressions see, and the "newer" ones apart.

    Outside training there is one moment, so one empty entry stands for the newer ones.
    """

    def __init__(self, kinds: Sequence[str], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.kinds = list(kinds)

    def call(self, history: dict[str, Any], newer: Any = None) -> dict[str, Any]:
        marks = tf.stack([is_of_kind(history, kind) for kind in self.kinds], 2)
        if newer is None:
            none = tf.zeros([1, 1, 1])
            return {
                "marks": marks,
                "newer_vectors": tf.tile(none, [1, 1, history["history_vector"].shape[2]]),
                "newer_marks": tf.tile(none, [1, 1, len(self.kinds)]),
                "newer": tf.zeros([1, 1], tf.int32),
            }
        most = tf.reduce_max(newer, 1, keepdims=True)
        is_newer = tf.expand_dims(tf.cast(tf.range(tf.shape(marks)[1]) < most, tf.float32), 2)
        width = (tf.reduce_max(most) // WIDTH_STEP + 1) * WIDTH_STEP
        return {
            "marks": marks * (1 - is_newer),
            "newer_vectors": history["history_vector"][:, :width],
            "newer_marks": (marks * is_newer)[:, :width],
            "newer": newer,
        }

    def compute_output_spec(self, history: dict[str, Any], newer: Any = None) -> dict[str, Any]:
        widths = {
            "marks": len(self.kinds),
            "newer_vectors": history["history_vector"].shape[2],
            "newer_marks": len(self.kinds),
        }
        specs = {name: keras.KerasTensor((None, None, width)) for name, width in widths.items()}
        return specs | {"newer": keras.KerasTensor((None, None), "int32")}
