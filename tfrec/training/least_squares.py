"""Confidence-weighted least squares (Hu, Koren and Volinsky, ICDM 2008), for training and serving.

A row's vector u minimises  sum_j c_j (y_j - u.v_j)^2 + penalty |u - prior|^2,  where y is 1 for its
own items and 0 for the rest, and the rest have the confidence b. With the items whitened by
(b V'V + penalty I)^(-1/2), the answer is the prior's part plus a weighted sum of the row's items.
"""

from typing import Any

import numpy as np
import tensorflow as tf
from scipy import sparse

from tfrec.data.arrays import batches_by_length, pad_rows
from tfrec.layers.products import dots, pool
from tfrec.tracing import Traced

STEPS = 6  # of conjugate gradients; whitening leaves few distinct eigenvalues
BATCH_FLOATS = 2**21


def whitener(vectors: Any, unobserved: float, penalty: float) -> tf.Tensor:
    """The symmetric (b V'V + penalty I)^(-1/2)."""
    gram = tf.cast(tf.matmul(vectors, vectors, transpose_a=True), tf.float64)
    if not np.isfinite(gram).all():
        raise FloatingPointError(
            "Training has diverged. Train a new model with a lower learning rate."
        )
    values, basis = tf.linalg.eigh(gram)
    scaled = basis * tf.math.rsqrt(unobserved * tf.maximum(values, 0) + penalty)
    return tf.cast(tf.matmul(scaled, basis, transpose_b=True), tf.float32)


def item_weights(
    items: tf.Tensor, confidence: tf.Tensor, unobserved: Any, start: Any = 0.0
) -> tf.Tensor:
    """The weight of each of a row's items in its solution.

    Args:
        items: The whitened vectors, [rows, n, dim].
        confidence: [rows, n]: 1 for an ordinary interaction and 0 for padding.
        unobserved: b.
        start: The items' scores under the prior's part alone.
    """
    extra = confidence * (1 - unobserved)
    root = tf.sqrt(extra)
    residual = (
        tf.where(extra > 0, (extra + unobserved) / tf.maximum(root, 1e-3), 0.0) - root * start
    )
    solution, direction = tf.zeros_like(residual), residual
    size = tf.reduce_sum(residual * residual, 1, keepdims=True)
    for _ in range(STEPS):
        image = direction + root * dots(pool(root * direction, items), items)
        step = size / (tf.reduce_sum(direction * image, 1, keepdims=True) + 1e-20)
        solution, residual = solution + step * direction, residual - step * image
        size, previous = tf.reduce_sum(residual * residual, 1, keepdims=True), size
        direction = residual + size / (previous + 1e-20) * direction
    return root * solution


@Traced
def _own_part(
    table: tf.Tensor, columns: tf.Tensor, confidence: tf.Tensor, unobserved: Any, start: tf.Tensor
) -> tf.Tensor:
    """What each row's own items add to the prior's part, which is `start`."""
    items = tf.gather(table, columns)
    return pool(item_weights(items, confidence, unobserved, dots(start, items)), items)


def solve_rows(
    confidence: sparse.csr_array, others: Any, unobserved: float, penalty: float, prior: Any = None
) -> tuple[np.ndarray, tf.Tensor]:
    """Every row's vector given the other side's, and the whitener that was used."""
    whiten = whitener(others, unobserved, penalty)
    table, dim = tf.matmul(others, whiten), whiten.shape[0]
    solved = np.zeros((confidence.shape[0], dim), np.float32)
    if prior is not None:
        solved += tf.matmul(prior, penalty * whiten).numpy()
    lengths = np.diff(confidence.indptr)
    active = np.flatnonzero(lengths)
    for batch in batches_by_length(lengths[active], 4096, BATCH_FLOATS // dim):
        rows = active[batch]
        columns, weights = (
            pad_rows(x, confidence.indptr[rows], lengths[rows])
            for x in (confidence.indices, confidence.data)
        )
        start = solved[rows]
        own = _own_part(table, columns.astype(np.int32), weights, np.float32(unobserved), start)
        solved[rows] = start + own.numpy()
    return tf.matmul(solved, whiten).numpy(), whiten


def error(
    confidence: sparse.csr_array, users: np.ndarray, items: np.ndarray, unobserved: float
) -> float:
    """sum_ij c_ij (y_ij - u_i.v_j)^2. The pairs' part is estimated if there are many."""
    grams = [tf.matmul(x, x, transpose_a=True) for x in (users, items)]
    entries, stride = confidence.tocoo(), 1 + confidence.nnz // 20_000
    predicted = np.einsum("ij,ij->i", users[entries.row[::stride]], items[entries.col[::stride]])
    weights = unobserved + entries.data[::stride] * (1 - unobserved)
    sampled = np.sum(weights * (1 - predicted) ** 2 - unobserved * predicted**2)
    own = sampled * confidence.nnz / max(1, len(weights))
    return float(unobserved * tf.reduce_sum(grams[0] * grams[1]) + own)
