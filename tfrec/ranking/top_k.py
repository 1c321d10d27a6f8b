"""Exact top-k with filters, in operations that TF Serving and TFLite both have."""

from typing import NamedTuple

import tensorflow as tf

# Added to the score of an item that is ruled out, and given to unused slots. Unlike infinity, it
# is valid JSON and can be added twice.
RULED_OUT = -1e30
USED_ABOVE = -1e20  # lower scores are ruled out, even after a boost
BLOCK = 64


class Ranked(NamedTuple):
    """[rows, k] items and their scores, best first. Unused slots hold 0 and `RULED_OUT`."""

    items: tf.Tensor
    scores: tf.Tensor


def padded_width(n_items: int) -> int:
    return -(-n_items // BLOCK) * BLOCK


def sizes_may_change(state: tuple[tf.Tensor, ...]) -> tuple[tf.TensorShape, ...]:
    """The shape invariants of a loop whose tensors keep only their rank."""
    return tuple(tf.TensorShape([None] * x.shape.rank) for x in state)


def cells(columns: tf.Tensor) -> tf.Tensor:
    """The (row, column) index of each entry of `columns`, which is [rows, n]."""
    rows = tf.expand_dims(tf.range(tf.shape(columns)[0]), 1) + tf.zeros_like(columns)
    return tf.stack([rows, columns], axis=2)


def rule_out(scores: tf.Tensor, denied: tf.Tensor, in_place: bool) -> tf.Tensor:
    """Rules out the columns that each row of `denied` lists. They may repeat.

    A scatter copies all the scores first, which takes as long as computing them. Writing
    `in_place` does not, but TFLite lacks that op.
    """
    ruled_out = tf.fill(tf.shape(denied), RULED_OUT)
    if not in_place:
        return tf.tensor_scatter_nd_add(scores, cells(denied), ruled_out)
    return write_cells(scores, denied, ruled_out)


def add_to_cells(
    scores: tf.Tensor, columns: tf.Tensor, terms: tf.Tensor, in_place: bool
) -> tf.Tensor:
    """Adds a term to each of a row's columns. Only a column whose term is 0 may repeat."""
    if not in_place:
        return tf.tensor_scatter_nd_add(scores, cells(columns), terms)
    return write_cells(scores, columns, take(scores, columns) + terms)


def write_cells(scores: tf.Tensor, columns: tf.Tensor, new: tf.Tensor) -> tf.Tensor:
    """Writes to each row's columns in place. A column that repeats must get one value."""
    places = columns + tf.expand_dims(tf.range(tf.shape(columns)[0]), 1) * tf.shape(scores)[1]
    x, i, v = (tf.reshape(values, [-1]) for values in (scores, places, new))
    return tf.reshape(tf.raw_ops.InplaceUpdate(x=x, i=i, v=v), tf.shape(scores))


def best_of_catalogue(scores: tf.Tensor, k: tf.Tensor, width: int) -> Ranked:
    """The top (items, scores) of each row of [rows, width] scores. Ties go to the lower index.

    The k best items lie in the k blocks with the highest maxima, so only those are sorted.
    """
    blocks = tf.reshape(scores, [-1, width // BLOCK, BLOCK])
    n_chosen = tf.minimum(k, width // BLOCK)
    chosen = _ascending(tf.math.top_k(tf.reduce_max(blocks, axis=2), n_chosen).indices)
    within = tf.reshape(take(blocks, chosen), [-1, n_chosen * BLOCK])
    best, place = tf.math.top_k(within, tf.minimum(k, width))
    return _mark_unused(take(chosen, place // BLOCK) * BLOCK + place % BLOCK, best)


def take(values: tf.Tensor, columns: tf.Tensor) -> tf.Tensor:
    return tf.gather(values, columns, batch_dims=1)


def best_of_candidates(
    candidates: tf.Tensor, scores: tf.Tensor, k: tf.Tensor, denied: tf.Tensor
) -> Ranked:
    """As `best_of_catalogue`, for each row's own candidates. One that repeats counts once."""
    k = tf.minimum(k, tf.shape(candidates)[1])
    # Only an item's first entry counts, and after a stable sort that is a denied one if it has any.
    items = tf.concat([denied, candidates], 1)
    scores = tf.concat([tf.fill(tf.shape(denied), RULED_OUT), scores], 1)
    negated, order = tf.math.top_k(-items, tf.shape(items)[1])
    items, scores = -negated, take(scores, order)
    best, place = tf.math.top_k(tf.where(starts_run(items) & (items > 0), scores, RULED_OUT), k)
    return _mark_unused(take(items, place), best)


def cut_rows(ranked: Ranked, k: tf.Tensor) -> Ranked:
    """Marks the slots past each row's own k as unused."""
    items, scores = ranked
    wanted = tf.range(tf.shape(items)[1]) < tf.expand_dims(k, 1)
    return Ranked(tf.where(wanted, items, 0), tf.where(wanted, scores, RULED_OUT))


def starts_run(ordered: tf.Tensor) -> tf.Tensor:
    """Marks the entries that differ from the one to their left."""
    shifted = tf.pad(ordered, [[0, 0], [1, 0]], constant_values=-1)
    return tf.not_equal(ordered, tf.slice(shifted, [0, 0], tf.shape(ordered)))


def _ascending(values: tf.Tensor) -> tf.Tensor:
    return -tf.math.top_k(-values, tf.shape(values)[1]).values


def _mark_unused(items: tf.Tensor, scores: tf.Tensor) -> Ranked:
    used = scores > USED_ABOVE
    return Ranked(tf.where(used, items, 0), tf.where(used, scores, RULED_OUT))
