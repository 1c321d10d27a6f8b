from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfrec.layers.products import inverse_lengths, normalised

# The three blends start as all time scales alike, mostly the shortest, and all but the shortest.
SHORTEST_SHARES = (0.5, 1.0, 0.0)
OTHER_SHARES = (0.5, 0.2, 0.5)
SHARE_SPREAD = 0.1  # so that dimensions differ from the start
OUTPUT_SPREAD = 0.02  # small, so that the layer starts near the plain blend


@keras.saving.register_keras_serializable(package="tfrec")
class TimeScaleGate(keras.layers.Layer):
    """Turns a history's sums at several time scales into one direction.

        m_k = sqrt(dim) unit(sum_s c_ks * h_s)        k = 0, 1, 2
        q = unit(g * (m_0 + (silu(m_1 A + a) * (m_2 B + b)) C))

    Each dimension of each blend m_k weighs the time scales for itself. The product lets the latest
    events decide what the longer history stands for.

    Args:
        units: The width of the product.
        seed: Seeds the initial weights.

    Call arguments:
        sums: A list of h_s, shortest first, each of shape (..., dim).
        dropout_mask: Multiplies what is added to m_0, and has its shape.

    Returns:
        q, of shape (rows, dim), with the leading axes flattened.
    """

    def __init__(self, units: int = 128, seed: int = 0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.units, self.seed = units, seed

    def build(self, sums_shape: list[tuple]) -> None:
        rng, units = np.random.default_rng(self.seed), self.units
        dim = self.dim = sums_shape[0][-1]

        def weight(name: str, shape: tuple, mean: Any, spread: float = 0.0) -> keras.Variable:
            values = rng.normal(mean, spread, shape).astype(np.float32)
            return self.add_weight(name=name, shape=shape, initializer=lambda *_, **__: values)

        shares = np.column_stack([SHORTEST_SHARES, *[OTHER_SHARES] * (len(sums_shape) - 1)])
        self.blends = weight("blends", (*shares.shape, dim), shares[..., None], SHARE_SPREAD)
        self.gate_kernel = weight("gate_kernel", (dim, units), 0, dim**-0.5)
        self.gate_bias = weight("gate_bias", (units,), 0)
        self.value_kernel = weight("value_kernel", (dim, units), 0, dim**-0.5)
        self.value_bias = weight("value_bias", (units,), 1)
        self.output_kernel = weight("output_kernel", (units, dim), 0, OUTPUT_SPREAD)
        self.gain = weight("gain", (dim,), 1)

    def call(self, sums: list[Any], dropout_mask: Any = None) -> Any:
        return self._direction(sums, dropout_mask, normalised, lambda a, b: tf.sigmoid(a) * a * b)

    def relevance(self, sums: list[Any], target: Any) -> list[Any]:
        """Vectors r_s for which <q, target> is sum_s <r_s, h_s>, plus what the biases add.

        The lengths and the sigmoid are held at their values, and the product is shared equally
        between its factors. That leaves the layer linear, so r_s is a gradient.
        """
        held = tf.stop_gradient

        def scaled(x: Any) -> Any:
            return x * held(inverse_lengths(x))

        def product(a: Any, b: Any) -> Any:
            return held(tf.sigmoid(a)) * (a * held(b) + held(a) * b) / 2

        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(sums)
            direction = self._direction(sums, None, scaled, product)
        return tape.gradient(direction, sums, target)

    def _direction(self, sums: list[Any], dropout_mask: Any, unit: Any, product: Any) -> Any:
        sums, root = [tf.reshape(x, [-1, self.dim]) for x in sums], self.dim**0.5
        plain, recent, lasting = (
            unit(tf.add_n([x * c for x, c in zip(sums, tf.unstack(blend), strict=True)]))
            for blend in tf.unstack(self.blends)
        )
        # Scaling the kernels costs less than scaling the blends.
        gate = tf.nn.bias_add(tf.matmul(recent, self.gate_kernel * root), self.gate_bias)
        value = tf.nn.bias_add(tf.matmul(lasting, self.value_kernel * root), self.value_bias)
        added = tf.matmul(product(gate, value), self.output_kernel / root)
        if dropout_mask is not None:
            added *= dropout_mask
        return unit((plain + added) * self.gain)

    def compute_output_shape(self, sums_shape: list[tuple]) -> tuple:
        return (None, sums_shape[0][-1])

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"units": self.units, "seed": self.seed}
