from typing import Any

import keras
from keras import ops


@keras.saving.register_keras_serializable(package="tfrec")
class PreferenceGate(keras.layers.Layer):
    """Fuses short-term and long-term interest, each through a gate (Bian et al., RecSys 2021).

        z = [h * sigmoid(h W1), r * sigmoid(r W2)]

    Call arguments:
        short_term: h, of shape (..., dim).
        long_term: r, of shape (..., other_dim).

    Returns:
        z, of shape (..., dim + other_dim).
    """

    def build(self, short_term_shape: tuple, long_term_shape: tuple) -> None:
        self.short_kernel, self.long_kernel = (
            self.add_weight(name=name, shape=(shape[-1], shape[-1]), initializer="zeros")
            for name, shape in (
                ("short_kernel", short_term_shape),
                ("long_kernel", long_term_shape),
            )
        )

    def call(self, short_term: Any, long_term: Any) -> Any:
        pairs = ((short_term, self.short_kernel), (long_term, self.long_kernel))
        return ops.concatenate([x * ops.sigmoid(ops.matmul(x, kernel)) for x, kernel in pairs], -1)
