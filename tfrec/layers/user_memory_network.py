from typing import Any

import keras
import tensorflow as tf
from keras import ops


def _squares(x: Any) -> Any:
    return ops.sum(ops.square(x), -1)


def _unit(x: Any) -> Any:
    return x * ops.expand_dims(ops.rsqrt(_squares(x) + 1e-6), -1)


def _is_real(examples: Any) -> Any:
    return ops.cast(_squares(examples) > 0, "float32")


@keras.saving.register_keras_serializable(package="tfrec")
class UserMemoryNetwork(keras.layers.Layer):
    """A memory that all users share, read and written by address (after Bian et al., RecSys 2021).

        w = softmax_j(strength * cos(c K, address_j))        read = sum_j w_j M_j
        M = M * (1 - outer(w, sigmoid(c E))) + outer(w, tanh(c A))        in training only

    Each slot has an address apart from its content. So a write doesn't move the slot away from
    the key that wrote it, and slots with like content don't merge. A batch's writes are averaged,
    so the order of its rows doesn't matter. No gradient passes through a write: the triplet loss
    is what trains it.

    Args:
        n_slots: The number of slots.
        slot_dim: The length of a slot.
        write_rate: The share of a batch's write that is applied.
        margin: The triplet loss's margin, in cosine.
        triplet_weight: The weight of that loss, which is added to the layer's losses.
        seed: Seeds the initial weights.

    Call arguments:
        controller: c, of shape (batch, dim).
        positives: Vectors that the write should be near, of shape (batch, n, slot_dim). The
            furthest counts. A vector of zeros is padding, and a row with no others isn't written.
        negatives: Vectors that it should be far from, in the same form. The nearest counts.

    Returns:
        What was read before the write, of shape (batch, slot_dim).
    """

    def __init__(
        self,
        n_slots: int = 64,
        slot_dim: int = 32,
        write_rate: float = 1.0,
        margin: float = 0.3,
        triplet_weight: float = 1.0,
        seed: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.n_slots, self.slot_dim, self.write_rate = n_slots, slot_dim, write_rate
        self.margin, self.triplet_weight, self.seed = margin, triplet_weight, seed

    def build(self, controller_shape: tuple) -> None:
        def kernel(name: str, rows: int, offset: int, trainable: bool = True) -> keras.Variable:
            initializer = keras.initializers.GlorotNormal(self.seed + offset)
            return self.add_weight(
                name=name, shape=(rows, self.slot_dim), initializer=initializer, trainable=trainable
            )

        width = controller_shape[-1]
        self.key_kernel = kernel("key_kernel", width, 0)
        self.addresses = kernel("addresses", self.n_slots, 1)
        self.add_kernel = kernel("add_kernel", width, 2, trainable=self.triplet_weight > 0)
        self.erase_kernel = kernel("erase_kernel", width, 3, trainable=self.triplet_weight > 0)
        self.log_strength = self.add_weight(
            name="log_strength", shape=(), initializer=keras.initializers.Constant(3.0)
        )
        shape = (self.n_slots, self.slot_dim)
        # Replicas average what they write, and so keep one memory.
        self.memory = self.add_weight(
            name="memory", shape=shape, initializer="zeros", trainable=False, aggregation="mean"
        )

    def address(self, controller: Any) -> Any:
        """w, of shape (batch, n_slots)."""
        keys = _unit(ops.matmul(controller, self.key_kernel)) * ops.exp(self.log_strength)
        return ops.softmax(tf.matmul(keys, _unit(self.addresses), transpose_b=True))

    def call(
        self, controller: Any, positives: Any = None, negatives: Any = None, training: bool = False
    ) -> Any:
        weights = self.address(controller)
        read = ops.matmul(weights, self.memory)
        if training:
            erase = ops.sigmoid(ops.matmul(controller, self.erase_kernel))
            add = ops.tanh(ops.matmul(controller, self.add_kernel))
            if positives is not None:
                weights *= ops.max(_is_real(positives), 1, keepdims=True)
            self._write(weights, erase, add)
            if self.triplet_weight:
                written = ops.stop_gradient(read) * (1 - erase) + add
                self.add_loss(
                    self.triplet_weight * self.triplet_loss(written, positives, negatives)
                )
        return read

    def _write(self, weights: Any, erase: Any, add: Any) -> None:
        rates = ops.expand_dims(self.write_rate / ops.maximum(ops.sum(weights, 0), 1.0), 1)
        erased, added = (rates * tf.matmul(weights, x, transpose_a=True) for x in (erase, add))
        self.memory.assign(ops.stop_gradient(self.memory * (1 - erased) + added))

    def triplet_loss(self, written: Any, positives: Any, negatives: Any) -> Any:
        """The mean of relu(margin + cos(nearest negative) - cos(furthest positive))."""
        if positives is None:
            return 0 * ops.sum(written)

        direction = ops.expand_dims(_unit(written), 1)

        def hardest(examples: Any, sign: float) -> Any:
            cosines = ops.sum(examples * direction, 2) * sign * ops.rsqrt(_squares(examples) + 1e-6)
            real = _is_real(examples)
            return ops.max(cosines + 2 * (real - 1), 1) * ops.max(real, 1)

        gap = self.margin + hardest(positives, -1.0)
        if negatives is not None:
            gap += hardest(negatives, 1.0)
        return ops.mean(ops.relu(gap) * ops.max(_is_real(positives), 1))

    def compute_output_shape(self, controller_shape: tuple) -> tuple:
        return (controller_shape[0], self.slot_dim)

    def get_config(self) -> dict[str, Any]:
        names = ("n_slots", "slot_dim", "write_rate", "margin", "triplet_weight", "seed")
        return super().get_config() | {name: getattr(self, name) for name in names}
