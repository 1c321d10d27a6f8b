from typing import Any

import keras
from keras import ops


@keras.saving.register_keras_serializable(package="tfrec")
class Lookup(keras.layers.Layer):
    """A table that is set by a solver or from the data, and that gradients never change.

    Args:
        input_dim: The number of rows.
        output_dim: The length of a row.

    Call arguments:
        ids: Row indices of any shape.

    Returns:
        Their rows, on a new last axis. They are zeros until `table.assign` sets them.
    """

    def __init__(self, input_dim: int, output_dim: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.input_dim, self.output_dim = input_dim, output_dim
        shape = (input_dim, output_dim)
        self.table = self.add_weight(
            name="table", shape=shape, initializer="zeros", trainable=False
        )
        self.built = True

    def call(self, ids: Any) -> Any:
        return ops.take(self.table, ids, axis=0)

    def compute_output_shape(self, ids_shape: tuple) -> tuple:
        return (*ids_shape, self.output_dim)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"input_dim": self.input_dim, "output_dim": self.output_dim}
