"""Serving for models whose user vector is a weighted sum over the items of a history.

The table "vector" holds each item's vector and then its bias, so a user's ends in a 1.
"""

import tensorflow as tf

from tfrec.ranking.interface import Encoded, Items
from tfrec.ranking.query import Pairs


def vectors_and_biases(items: Items, indices: tf.Tensor) -> list[tf.Tensor]:
    table = items["vector"]
    return tf.split(table.rows(indices), [table.shape[1] - 1, 1], indices.shape.rank)


def encoded_users(
    users: tf.Tensor, pairs: Pairs, history: tf.Tensor, weights: tf.Tensor
) -> Encoded:
    """The users' vectors, with what `split_score` needs to share a score among their items."""
    return {
        "vector": tf.pad(users, [[0, 0], [0, 1]], constant_values=1.0),
        "history": history,
        "weights": weights,
        "liked": pairs.item * tf.cast(pairs.positive, tf.int32),
    }


def split(encoded: Encoded, parts: tf.Tensor, shares: tf.Tensor) -> dict[str, tf.Tensor]:
    return {"parts": parts, "history_items": encoded["liked"], "history_parts": shares}
