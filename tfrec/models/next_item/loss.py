"""The cross-entropy of each event, with the sum over the catalogue estimated from a sample."""

import tensorflow as tf

from tfrec.layers.products import batch_matmul
from tfrec.models.towers import Tensors


def next_item_loss(outputs: Tensors, targets: Tensors) -> tf.Tensor:
    """See `Sequences` for the targets. Cosines are bounded, so no exponential can overflow."""
    queries, table = outputs["user_vector"], outputs["item_vector"]
    events, negatives = (tf.gather(table, targets[name]) for name in ("events", "negatives"))
    scores = tf.reduce_sum(queries * tf.reshape(events, tf.shape(queries)), 1)
    total = _sampled_total(queries, negatives, targets)
    if "rivals" in targets:
        # A sample mostly misses an event's few close competitors, but never its rivals. Without
        # this handicap in training, the repeat term would come out too low by about as much.
        repeats = outputs["user_repeats"] - tf.reduce_mean(targets["log_multiplier"])
        by_row = tf.reshape(queries, tf.shape(events))
        own = tf.exp(batch_matmul(by_row, events, transpose_right=True) + repeats)
        total += tf.reshape(tf.reduce_sum(own * targets["rivals"], 2), [-1])
        scores += tf.reshape(tf.linalg.diag_part(repeats) * targets["is_repeat"], [-1])
    total += tf.exp(scores)
    return tf.reduce_sum(targets["weight"] * (tf.math.log(total) - scores)) / targets["count"]


def _sampled_total(queries: tf.Tensor, negatives: tf.Tensor, targets: Tensors) -> tf.Tensor:
    """Each query's sum of exp(score) over the items that the negatives stand for.

    The scores are the step's largest array. This gradient reads them twice and writes no other.
    """

    @tf.custom_gradient
    def total(queries: tf.Tensor, negatives: tf.Tensor) -> tuple:
        logits = tf.matmul(queries, negatives, transpose_b=True)
        odds = tf.exp(tf.nn.bias_add(logits, targets["log_multiplier"]))
        odds = tf.tensor_scatter_nd_update(
            odds, targets["masked"], tf.zeros(tf.shape(targets["masked"])[:1])
        )

        def gradient(upstream: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            column = tf.expand_dims(upstream, 1)
            return column * (odds @ negatives), tf.matmul(odds, column * queries, transpose_a=True)

        return tf.reduce_sum(odds, 1), gradient

    return total(queries, negatives)
