"""Evidence for the gate: how often the items of a user's history agree in each field.

A user's vector alone can't show this. Fans of one director and fans of another point in different
directions, yet both choose by director.
"""

from typing import Any

import keras
from keras import ops

from tfrec.data.fields import SKETCH_SIZE
from tfrec.layers.products import pool


class Evidence(keras.layers.Layer):
    """Logits for the id's slot and each field's, from the mean overlap of the history's pairs."""

    def build(self, weights_shape: tuple, sketches_shape: tuple) -> None:
        self.n_fields = sketches_shape[-1] // SKETCH_SIZE
        self.scales = self.add_weight(name="scales", shape=(self.n_fields,), initializer="ones")
        self.biases = self.add_weight(name="biases", shape=(self.n_fields,), initializer="zeros")

    def call(self, weights: Any, sketches: Any) -> Any:
        own = pool(ops.square(weights), ops.square(sketches))
        crossed = ops.reshape(
            ops.square(pool(weights, sketches)) - own, (-1, self.n_fields, SKETCH_SIZE)
        )
        overlap = ops.sum(crossed, 2) / (ops.square(ops.sum(weights, 1, keepdims=True)) + 8)
        return ops.pad(4 * overlap * self.scales + self.biases, [(0, 0), (1, 0)])
