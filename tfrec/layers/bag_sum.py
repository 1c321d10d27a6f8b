from typing import Any

import keras
import tensorflow as tf


@keras.saving.register_keras_serializable(package="tfrec")
class BagSum(keras.layers.Layer):
    """Weighted sums of vectors: a sparse matrix times a dense one.

    `keras.ops.matmul` would first copy a vector for every entry of the sparse matrix.

    Call arguments:
        bags: A sparse tensor of shape (bags, values).
        vectors: The values' vectors, of shape (values, dim).

    Returns:
        The sums, of shape (bags, dim).
    """

    def call(self, bags: Any, vectors: Any) -> Any:
        sums = tf.sparse.sparse_dense_matmul(bags, vectors)
        return tf.ensure_shape(sums, [None, vectors.shape[1]])

    def compute_output_shape(self, bags_shape: tuple, vectors_shape: tuple) -> tuple:
        return (bags_shape[0], vectors_shape[1])
