"""The little that a reason needs of a score's split, for every item of a batch of lists."""

import tensorflow as tf

from tfrec.ranking.interface import Encoded
from tfrec.ranking.request import Request
from tfrec.ranking.stage import Stage
from tfrec.ranking.top_k import take


def evidence_for(
    stage: Stage, request: Request, encoded: Encoded, items: tf.Tensor
) -> dict[str, tf.Tensor]:
    """Splits the scores of [rows, k] items one place at a time, so that no history is copied.

    Returns:
        Each as [rows, k, ...]: the "parts", the two "history_items" that add most (or 0), the
        "history_total" of those that add anything, the "repeat_interval", "has_history", and the
        "slopes" of the largest part that has any.
    """
    encoded = stage.scorer.model.prepare_split(encoded)

    def of_place(item: tf.Tensor) -> tuple[tf.Tensor, ...]:
        split, none = stage.split(encoded, item), tf.zeros_like(item, tf.float32)
        leaders, total = tf.zeros([tf.shape(item)[0], 2], tf.int32), none
        if "history_items" in split:
            history = tf.pad(split["history_items"], [[0, 0], [0, 1]])
            shares = tf.nn.relu(tf.pad(split["history_parts"], [[0, 0], [0, 1]]))
            shares *= tf.cast(history > 0, tf.float32)
            best, places = tf.math.top_k(shares, 2)
            leaders, total = tf.where(best > 0, take(history, places), 0), tf.reduce_sum(shares, 1)
        slopes = none[:, None]
        if "slopes" in split:  # they are those of the parts right after the baseline
            largest = tf.argmax(split["parts"][:, 1 : 1 + tf.shape(split["slopes"])[1]], 1)
            slopes = tf.gather(split["slopes"], largest, batch_dims=1)
        return (
            split["parts"],
            leaders,
            total,
            tf.cast(split.get("repeat_interval", none), tf.float32),
            slopes,
        )

    dtypes = (tf.float32, tf.int32, tf.float32, tf.float32, tf.float32)
    by_place = tf.map_fn(of_place, tf.transpose(items), fn_output_signature=dtypes)
    names = ("parts", "history_items", "history_total", "repeat_interval", "slopes")
    evidence = {
        name: tf.transpose(values, [1, 0, *range(2, values.shape.rank)])
        for name, values in zip(names, by_place, strict=True)
    }
    has_history = tf.reduce_any(stage.seen(request) > 0, 1, keepdims=True)
    return evidence | {"has_history": tf.broadcast_to(has_history, tf.shape(items))}
