from typing import Any

import keras
from keras import ops

from tfrec.layers.products import batch_matmul, shared


@keras.saving.register_keras_serializable(package="tfrec")
class MLPInteraction(keras.layers.Layer):
    """Scores users against the attention-weighted slots of items, through one sigmoid layer.

        q = sum_l a[l] z_l        y = w . sigmoid(W [p, q, p * q] + b)

    The product p * q is there because a small network is slow to learn to multiply.

    Args:
        units: The width of the hidden layer.
        seed: Seeds the initial weights.

    Call arguments:
        user: p, of shape (users, dim).
        attention: a, of shape (users, n_slots).
        slots: z, of shape (items, n_slots, dim), or (users or 1, items, n_slots, dim).

    Returns:
        The scores, of shape (users, items).
    """

    def __init__(self, units: int = 16, seed: int = 0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.units, self.seed = units, seed

    def build(self, user_shape: tuple) -> None:
        def weight(name: str, shape: tuple, mean: float, std: float, offset: int) -> keras.Variable:
            initializer = keras.initializers.RandomNormal(mean, std, seed=self.seed + offset)
            return self.add_weight(name=name, shape=shape, initializer=initializer)

        shape = (user_shape[-1], self.units)
        self.user_kernel = weight("user_kernel", shape, 0.0, 0.1, 0)
        self.item_kernel = weight("item_kernel", shape, 0.0, 0.1, 1)
        # These two start as an inner product: a sigmoid's slope is 1/4, and 0.25 * 16 / 4 = 1.
        self.product_kernel = weight("product_kernel", shape, 0.25, 0.1, 2)
        self.output_kernel = weight("output_kernel", (self.units,), 16 / self.units, 0.01, 3)
        self.bias = self.add_weight(name="bias", shape=(self.units,), initializer="zeros")

    def call(self, user: Any, attention: Any, slots: Any) -> Any:
        slots = shared(slots, 4)
        if len(slots.shape) == 3:
            by_slot = ops.reshape(ops.transpose(slots, (1, 0, 2)), (slots.shape[1], -1))
            items = ops.reshape(
                ops.matmul(attention, by_slot), (ops.shape(user)[0], -1, slots.shape[2])
            )
        else:
            items = ops.sum(slots * ops.reshape(attention, (-1, 1, slots.shape[2], 1)), 2)
        start, kernel = self._hidden_layer(user)
        return self._output(ops.expand_dims(start, 1) + batch_matmul(items, kernel))

    def compute_output_shape(self, user_shape: tuple, attention_shape: tuple) -> tuple:
        return (user_shape[0], None)

    def linearise(self, user: Any, item: Any) -> tuple[Any, Any]:
        """(base, slope) such that the score of p against the mixture q is base + <slope, q>.

        The slope is the integrated gradient from 0 to q, which one hidden layer has in closed form.
        """
        start, kernel = self._hidden_layer(user)
        change = ops.sum(ops.expand_dims(item, 2) * kernel, 1)
        tiny = ops.abs(change) < 1e-2
        middle = ops.sigmoid(start + change / 2)
        secant = (ops.sigmoid(start + change) - ops.sigmoid(start)) / ops.where(tiny, 1.0, change)
        steepness = ops.where(tiny, middle * (1 - middle), secant) * self.output_kernel
        return self._output(start), ops.sum(kernel * ops.expand_dims(steepness, 1), 2)

    def _hidden_layer(self, user: Any) -> tuple[Any, Any]:
        """Each user's hidden input at q = 0, and their kernel for q."""
        kernel = self.item_kernel + ops.expand_dims(user, 2) * self.product_kernel
        return ops.matmul(user, self.user_kernel) + self.bias, kernel

    def _output(self, hidden: Any) -> Any:
        return ops.sum((ops.sigmoid(hidden) - 0.5) * self.output_kernel, -1)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"units": self.units, "seed": self.seed}
