"""The terms of CDL's loss that gradients train, and its measure in validation."""

import tensorflow as tf

from tfrec.layers import Lookup
from tfrec.layers.products import dots, pool
from tfrec.models.cdl.solution import Solution
from tfrec.training import least_squares

TEMPERATURE = 0.11  # of the contrast between a document's two halves


def coupling(codes: tf.Tensor, vectors: tf.Tensor, coupled: tf.Tensor) -> tf.Tensor:
    """The squared distance from code to vector. No item has a vector before the first sweep."""
    solved = tf.cast(tf.reduce_any(vectors != 0, 1), tf.float32)
    return tf.reduce_mean(tf.reduce_sum(tf.square(vectors - codes), 1) * coupled * solved)


def contrast(codes: tf.Tensor, masked_codes: tf.Tensor) -> tf.Tensor:
    """How hard it is to pick each document's other half from those of the batch."""
    matches = tf.matmul(codes, masked_codes, transpose_b=True) / TEMPERATURE
    own = tf.reduce_sum(codes * masked_codes, 1) / TEMPERATURE
    return tf.reduce_mean(tf.reduce_logsumexp(matches, 1) - own)


def word_by_word(words: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
    present = tf.math.divide_no_nan(words, tf.reduce_max(words, 1, keepdims=True))
    return tf.reduce_sum(tf.nn.sigmoid_cross_entropy_with_logits(present, logits), 1)


def competing_words(words: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
    shares = tf.math.divide_no_nan(words, tf.reduce_sum(words, 1, keepdims=True))
    return tf.nn.softmax_cross_entropy_with_logits(shares, logits)


def held_out_error(
    targets: dict, vectors: Lookup, solution: Solution, user_penalty: float
) -> tf.Tensor:
    """The least-squares error on held-out pairs, of users who are solved from their histories."""
    whitener, unobserved = solution.whitener, solution.unobserved
    history, held_out = (tf.matmul(vectors(targets[x]), whitener) for x in ("history", "held_out"))
    weights = least_squares.item_weights(history, targets["history_confidence"], unobserved)
    users = pool(weights, history)
    scores = dots(users, held_out)
    confidence = targets["held_out_confidence"]
    # b times the squared scores of all items (by the whitener's definition) but the history's.
    penalised = user_penalty * tf.square(tf.matmul(users, whitener))
    own = unobserved * tf.square(dots(users, history)) * tf.sign(targets["history_confidence"])
    squares = tf.reduce_sum(tf.square(users) - penalised, 1) - tf.reduce_sum(own, 1)
    squares += tf.reduce_sum(confidence * tf.square(scores), 1)
    # Fewer pairs are held out than trained on, so each user's scores get their best scale.
    explained = tf.square(tf.nn.relu(tf.reduce_sum(confidence * scores, 1))) / (squares + 1e-9)
    return (tf.reduce_sum(confidence) - tf.reduce_sum(explained)) / targets["count"]
