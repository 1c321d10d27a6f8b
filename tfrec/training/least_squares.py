"""Confidence-weighted least squares (Hu, Koren and Volinsky, ICDM 2008), for training and serving.

A row's vector u minimises  sum_j c_j (y_j - u.v_j)^2 + penalty |u - prior|^2,  where y is 1 for its
own items and 0 for the rest, and the rest have the confidence b. With the items whitened by
(b V'V + penalty I)^(-1/2), the answer is the prior's part plus a weighted sum of the row's items.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from typing import Any

import numpy as np
import tensorflow as tf
from scipy import sparse

from tfrec.data.arrays import batches_by_length, pad_rows
from tfrec.data.mapped import release
from tfrec.layers.products import dots, pool
from tfrec.tensors import aligned_zeros, shared_tensor
from tfrec.tracing import Traced

STEPS = 6  # of conjugate gradients; whitening leaves few distinct eigenvalues
BATCH_ROWS, BATCH_FLOATS = 8192, 2**21
BATCHES_AT_ONCE = 3  # so that the cores don't wait while Python pads a batch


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
    items: tf.Tensor,
    confidence: tf.Tensor,
    unobserved: Any,
    start: Any = 0.0,
    steps: int = STEPS,
    fade: Any = 1.0,
) -> tf.Tensor:
    """The weight of each of a row's items in its solution.

    Args:
        items: The whitened vectors, [rows, n, dim].
        confidence: [rows, n]: 1 for an ordinary interaction and 0 for padding.
        unobserved: b.
        start: The items' scores under the prior's part alone.
        steps: Of conjugate gradients. The answer is exact for a row with no more items than this.
        fade: What the confidence has been multiplied by. At 0 an item is as one never chosen.
    """
    extra = confidence * (1 - unobserved)
    root = tf.sqrt(extra)
    residual = (
        tf.where(extra > 0, (extra + unobserved * fade) / tf.maximum(root, 1e-3), 0.0)
        - root * start
    )
    solution, direction = tf.zeros_like(residual), residual
    size, earlier = _inner(residual, residual), []
    for _ in range(steps):
        image = direction + root * dots(pool(root * direction, items), items)
        step = size / (_inner(direction, image) + 1e-20)
        earlier.append(residual * tf.math.rsqrt(size + 1e-20))
        solution, residual = solution + step * direction, residual - step * image
        # Residuals are orthogonal but for rounding, which a popular item amplifies at each step.
        for unit in earlier:
            residual -= _inner(residual, unit) * unit
        size, previous = _inner(residual, residual), size
        direction = residual + size / (previous + 1e-20) * direction
    return root * solution


def _inner(left: tf.Tensor, right: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(left * right, 1, keepdims=True)


def _vectors(
    steps: int,
    table: tf.Tensor,
    whiten: tf.Tensor,
    columns: tf.Tensor,
    confidence: tf.Tensor,
    unobserved: tf.Tensor,
    start: tf.Tensor | None,
) -> tf.Tensor:
    """The rows' solutions. `start` is the prior's part of each, whitened."""
    items = tf.gather(table, columns)
    scores = 0.0 if start is None else dots(start, items)
    weights = item_weights(items, confidence, unobserved, scores, steps)
    return tf.matmul(pool(weights, items) + (0.0 if start is None else start), whiten)


@cache
def _traced_vectors(steps: int) -> Traced:
    return Traced(partial(_vectors, steps))


def solve_rows(
    confidence: sparse.csr_array,
    others: np.ndarray,
    unobserved: float,
    penalty: float,
    prior: np.ndarray | None = None,
    steps: int = STEPS,
    in_place: bool = False,
) -> tuple[np.ndarray, tf.Tensor]:
    """Every row's vector given the other side's, and the whitener that was used.

    `in_place` saves a copy of `others`, and spoils them. In a strategy's scope, each replica solves
    its own rows.
    """
    whiten = whitener(shared_tensor(others), unobserved, penalty)
    table = shared_tensor(_product(others, whiten, others if in_place else None))
    solve, strategy = (
        partial(_solve, table, whiten, unobserved, penalty, steps),
        tf.distribute.get_strategy(),
    )
    if strategy.num_replicas_in_sync == 1:
        return solve(confidence, prior), whiten
    shares = np.arange(1, strategy.num_replicas_in_sync) / strategy.num_replicas_in_sync
    bounds = [0, *np.searchsorted(confidence.indptr, shares * confidence.nnz), confidence.shape[0]]

    def own_rows(context: tf.distribute.experimental.ValueContext) -> tf.Tensor:
        rows = slice(*bounds[context.replica_id_in_sync_group :][:2])
        return shared_tensor(solve(confidence[rows], None if prior is None else prior[rows]))

    parts = strategy.experimental_distribute_values_from_function(own_rows)
    return strategy.gather(parts, 0).numpy(), whiten


def _solve(
    table: tf.Tensor,
    whiten: tf.Tensor,
    unobserved: float,
    penalty: float,
    steps: int,
    confidence: sparse.csr_array,
    prior: np.ndarray | None,
) -> np.ndarray:
    dim = whiten.shape[0]
    solved = aligned_zeros((confidence.shape[0], dim))
    if prior is not None:  # until its turn comes, a row holds the prior's part, whitened
        _product(prior, penalty * whiten, solved)
        release()
    lengths = np.diff(confidence.indptr)
    active = np.flatnonzero(lengths)

    def solve_batch(batch: np.ndarray) -> None:
        rows = active[batch]
        columns = pad_rows(confidence.indices, confidence.indptr[rows], lengths[rows])
        weights = pad_rows(confidence.data, confidence.indptr[rows], lengths[rows])
        start = None if prior is None else solved[rows]
        given = (columns.astype(np.int32), weights, np.float32(unobserved), start)
        solved[rows] = _traced_vectors(steps)(table, whiten, *given).numpy()

    batches = list(batches_by_length(lengths[active], BATCH_ROWS, BATCH_FLOATS // dim))
    if batches:
        solve_batch(batches.pop())  # alone, so that only one thread traces
    with ThreadPoolExecutor(BATCHES_AT_ONCE) as threads:
        list(threads.map(solve_batch, batches))
    if prior is not None:
        solved[lengths == 0] = _product(solved[lengths == 0], whiten)
    return solved


def _product(vectors: np.ndarray, matrix: tf.Tensor, out: np.ndarray | None = None) -> np.ndarray:
    """`vectors @ matrix`, a block at a time."""
    out = aligned_zeros(vectors.shape) if out is None else out
    for start in range(0, len(vectors), BATCH_ROWS):
        rows = slice(start, start + BATCH_ROWS)
        out[rows] = tf.matmul(shared_tensor(vectors[rows]), matrix)
    return out


def gram(vectors: np.ndarray) -> np.ndarray:
    tensor = shared_tensor(vectors)
    return tf.matmul(tensor, tensor, transpose_a=True).numpy()


def error(
    confidence: sparse.csr_array, users: np.ndarray, unobserved: float
) -> Callable[[np.ndarray], float]:
    """sum_ij c_ij (y_ij - u_i.v_j)^2 as a function of the items, which no longer needs `users`.

    The pairs' part is estimated if there are many.
    """
    sample = np.arange(0, confidence.nnz, 1 + confidence.nnz // 20_000)
    sampled_users = users[np.searchsorted(confidence.indptr, sample, side="right") - 1]
    weights, users_gram = unobserved + confidence.data[sample] * (1 - unobserved), gram(users)

    def of_items(items: np.ndarray) -> float:
        predicted = np.sum(sampled_users * items[confidence.indices[sample]], 1)
        sampled = np.sum(weights * (1 - predicted) ** 2 - unobserved * predicted**2)
        own = float(sampled) * confidence.nnz / max(1, len(sample))
        return unobserved * float(np.sum(users_gram * gram(items))) + own

    return of_items
