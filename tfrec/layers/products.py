"""Batched products that stay quick when shapes vary from call to call."""

from typing import Any

import tensorflow as tf
from keras import ops
from tensorflow.python.eager.record import could_possibly_record


def batch_matmul(left: Any, right: Any, transpose_right: bool = False) -> Any:
    """The product of each pair of matrices, of shapes (batch, m, k) and (batch, k, n).

    On a CPU, `matmul` goes to oneDNN, which spends about a millisecond compiling for each new
    shape. Histories have a new length in nearly every batch, and this version of the op is spared.
    """

    def product(x: Any, y: Any, flip_x: bool, flip_y: bool) -> Any:
        return tf.raw_ops.BatchMatMulV3(x=x, y=y, Tout=tf.float32, adj_x=flip_x, adj_y=flip_y)

    @tf.custom_gradient
    def with_gradient(x: Any, y: Any) -> Any:
        def gradient(upstream: Any) -> tuple[Any, Any]:
            for_y = (upstream, x) if transpose_right else (x, upstream)
            return product(upstream, y, False, not transpose_right), product(*for_y, True, False)

        return product(x, y, False, transpose_right), gradient

    left, right = ops.convert_to_tensor(left), ops.convert_to_tensor(right)
    if could_possibly_record():  # a custom gradient in an export makes its loader warn
        return with_gradient(left, right)
    return product(left, right, False, transpose_right)


def shared(values: Any, rank: int) -> Any:
    """Drops a first axis that is known to have length 1, if there are `rank` axes with it.

    In training a block of users shares one list of items. One plain product then serves them all.
    """
    return ops.squeeze(values, 0) if len(values.shape) == rank and values.shape[0] == 1 else values


def pool(weights: Any, vectors: Any) -> Any:
    """Each row's weighted sum of vectors, which are (n, dim) or (rows or 1, n, dim)."""
    vectors = shared(vectors, 3)
    if len(vectors.shape) == 2:
        return ops.matmul(weights, vectors)
    return ops.squeeze(batch_matmul(ops.expand_dims(weights, 1), vectors), 1)


def dots(vectors: Any, others: Any) -> Any:
    """Each row's inner products: (rows, dim) and (rows or 1, n, dim) give (rows, n)."""
    others = shared(others, 3)
    if len(others.shape) == 2:
        return tf.matmul(vectors, others, transpose_b=True)
    return ops.squeeze(batch_matmul(ops.expand_dims(vectors, 1), others, transpose_right=True), 1)


def inverse_lengths(vectors: Any) -> Any:
    """One over each vector's length, on a last axis of 1. It is finite for a vector of zeros."""
    return tf.math.rsqrt(tf.reduce_sum(vectors * vectors, -1, keepdims=True) + 1e-12)


def normalised(vectors: Any) -> Any:
    """The vectors at unit length. The gradient takes half the passes of the automatic one."""

    @tf.custom_gradient
    def with_gradient(x: Any) -> Any:
        scales = inverse_lengths(x)
        unit = x * scales

        def gradient(upstream: Any) -> Any:
            upstream = tf.convert_to_tensor(upstream)
            return (upstream - unit * tf.reduce_sum(upstream * unit, -1, keepdims=True)) * scales

        return unit, gradient

    return with_gradient(vectors) if could_possibly_record() else vectors * inverse_lengths(vectors)


def same_pairs(ids: Any) -> Any:
    """1 for each two places of a row that hold one id: (rows, n) gives (rows, n, n)."""
    return tf.cast(tf.equal(tf.expand_dims(ids, 1), tf.expand_dims(ids, 2)), tf.float32)
