"""Item tables in one byte for each number."""

import numpy as np
import tensorflow as tf

from tfrec.ranking.tables import Table

NARROW = 8  # a table with fewer columns is not worth quantising


class Int8Table(Table):
    """A table in one byte per number, with a scale for each row and each column."""

    def __init__(self, values: np.ndarray) -> None:
        # Columns first: a bias is far larger than the numbers beside it.
        self.column_scales = np.maximum(np.sqrt(np.abs(values).max(0) * values.std(0)), 1e-12)
        self.row_scales = (
            np.maximum(np.abs(values / self.column_scales).max(1, keepdims=True), 1e-12) / 127
        )
        self.shape, self.n_bytes = values.shape, values.size + self.row_scales.nbytes
        self._bytes = tf.constant(
            np.round(values / self.column_scales / self.row_scales).astype(np.int8)
        )

    def rows(self, indices: tf.Tensor) -> tf.Tensor:
        whole = tf.cast(tf.gather(self._bytes, indices), tf.float32)
        return whole * tf.gather(self.row_scales, indices) * self.column_scales

    def dot(self, vectors: tf.Tensor) -> tf.Tensor:
        # Indices that depend on the input stop the converter from storing the table as floats.
        every = tf.range(self.shape[0]) + tf.minimum(tf.shape(vectors)[0], 0)
        whole = tf.cast(tf.gather(self._bytes, every), tf.float32)
        return (
            tf.matmul(vectors * self.column_scales, whole, transpose_b=True) * self.row_scales[:, 0]
        )


def quantized_table(values: np.ndarray) -> Table:
    wide = values.ndim == 2 and values.shape[1] >= NARROW and len(values) > 1
    return Int8Table(values) if wide else Table(values)
