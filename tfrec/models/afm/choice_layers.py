"""The layers with which AFM reads a history, to predict what a user will choose."""

from typing import Any

import keras
from keras import ops

from tfrec.data.fields import SKETCH_SIZE
from tfrec.layers.products import pool

FEW_PAIRS = 8.0  # added to a history's pairs, so that a short one is weak evidence
EVIDENCE_STRENGTH = 4.0  # at the start, a field on which all of a history agrees gets this logit


@keras.saving.register_keras_serializable(package="tfrec")
class SlotMixture(keras.layers.Layer):
    """What an item says of whoever chose it: a learned mixture of its slots."""

    def build(self, slots_shape: tuple) -> None:
        shape = (slots_shape[-2], 1)
        self.shares = self.add_weight(name="shares", shape=shape, initializer="ones")

    def call(self, slots: Any) -> Any:
        return ops.sum(slots * self.shares, -2)


@keras.saving.register_keras_serializable(package="tfrec")
class LikingWeights(keras.layers.Layer):
    """The weights of a history's items. What the user rated high can count for more."""

    def build(self, confidence_shape: tuple) -> None:
        self.strength = self.add_weight(name="strength", shape=(), initializer="zeros")

    def call(self, confidence: Any, liking: Any) -> Any:
        return confidence * (1 + liking * self.strength)

    def compute_output_shape(self, confidence_shape: tuple) -> tuple:
        return confidence_shape


@keras.saving.register_keras_serializable(package="tfrec")
class Evidence(keras.layers.Layer):
    """Logits for the gate, from how often two items of a history agree in each field.

    A user's vector alone can't show this. Fans of one director and fans of another point in
    different directions, yet both choose by director. The id's slot gets 0.
    """

    def build(self, weights_shape: tuple, sketches_shape: tuple) -> None:
        self.n_fields = sketches_shape[-1] // SKETCH_SIZE
        self.scales = self.add_weight(name="scales", shape=(self.n_fields,), initializer="ones")
        self.biases = self.add_weight(name="biases", shape=(self.n_fields,), initializer="zeros")

    def call(self, weights: Any, sketches: Any) -> Any:
        crossed = ops.square(pool(weights, sketches)) - pool(
            ops.square(weights), ops.square(sketches)
        )
        agreeing = ops.sum(ops.reshape(crossed, (-1, self.n_fields, SKETCH_SIZE)), 2)
        agreement = agreeing / (ops.square(ops.sum(weights, 1, keepdims=True)) + FEW_PAIRS)
        logits = EVIDENCE_STRENGTH * agreement * self.scales + self.biases
        return ops.pad(logits, [(0, 0), (1, 0)])

    def compute_output_shape(self, weights_shape: tuple, sketches_shape: tuple) -> tuple:
        return (weights_shape[0], self.n_fields + 1)


@keras.saving.register_keras_serializable(package="tfrec")
class GateOpening(keras.layers.Layer):
    """Attention that lies between uniform and the gate's, by how far the gate is `open`.

    A first training opens it slowly. Otherwise the field that is quickest to learn would take all
    the attention, and the other slots would get no gradient with which to win it back.
    """

    def build(self, attention_shape: tuple) -> None:
        self.open = self.add_weight(name="open", shape=(), initializer="ones", trainable=False)

    def call(self, attention: Any) -> Any:
        return self.open * attention + (1 - self.open) / attention.shape[1]
