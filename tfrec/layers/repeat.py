import math
from typing import Any

import keras
from keras import ops

from tfrec.data.timeline import INSTANT, PAIR_HALF_LIVES
from tfrec.layers.taste_fade import least_age

ASSUMED_WEIGHT = 0.1  # added to a faded count or a weight before its logarithm is taken
BENDS = (0.5, 1.0, 2.0)  # of the usual interval: where the effect of being due can change slope


@keras.saving.register_keras_serializable(package="tfrec")
class Repeat(keras.layers.Layer):
    """What having had an item before adds to a user's log-odds of choosing it now.

        repeat = x . kernel + bias + score_weight * score

    x holds logarithms of the pair's counts and ages, of the user's totals over all their pairs,
    and of how far the item is overdue by the user's own usual interval and by the item's. It
    also holds the products of the pair's count with two of those totals.
    The last term can take back a score that is high only because the item is in the history.

    Args:
        n_item_features: The length of "item".
        n_counts: The length of "faded".

    Call arguments:
        pairs: A dict of (users, length) tensors, with an entry for each item that a user has had.
            "count" is the number of occasions, and 0 for padding.
            "weight" is their total weight.
            "age" is the time since the last, in periods.
            "duration" is the time from the first to the last.
            "faded" holds their faded counts, on a further axis.
            "interval" is the item's usual interval among all users.
            "item" holds any other features of the item, on a further axis.
        scores: The (users, length) scores of those items without this term. 0 by default.

    Returns:
        The term, of shape (users, length), with 0 for padding.
    """

    def __init__(
        self, n_item_features: int = 0, n_counts: int = len(PAIR_HALF_LIVES), **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.n_item_features, self.n_counts = n_item_features, n_counts
        size = n_counts + 15 + len(BENDS) + n_item_features
        zeros = {"initializer": "zeros", "trainable": self.trainable}
        self.kernel = self.add_weight(name="kernel", shape=(size,), **zeros)
        self.bias = self.add_weight(name="bias", shape=(), **zeros)
        self.score_weight = self.add_weight(name="score_weight", shape=(), **zeros)
        self.built = True

    def features(self, pairs: dict[str, Any]) -> Any:
        """x, on a further axis. It starts with the faded counts, and ends with "item"."""
        real = ops.cast(pairs["count"] > 0, "float32")
        count = ops.maximum(pairs["count"], 1.0)
        first_age = pairs["age"] + pairs["duration"]
        log_age = ops.log(pairs["age"] + INSTANT)
        again = ops.cast(count > 1, "float32")
        overdue = log_age - ops.log(pairs["duration"] / ops.maximum(count - 1, 1.0) + INSTANT)
        of_pair = [
            ops.log(count),
            again,
            ops.log(pairs["weight"] / count + ASSUMED_WEIGHT),
            log_age,
            ops.log(first_age + INSTANT),
            again * overdue,
            *(again * ops.abs(overdue - math.log(bend)) for bend in BENDS),
            ops.log(pairs["interval"]),
            ops.abs(log_age - ops.log(pairs["interval"])),
        ]

        def total(values: Any) -> Any:
            return 1 + ops.sum(real * values, 1, keepdims=True)

        oldest = ops.max(real * first_age, 1, keepdims=True)
        newest = least_age(pairs["age"], real)
        recent = total(pairs["faded"][:, :, 0])
        of_user = [
            total(1.0),
            total(count) / total(1.0),
            recent,
            newest + INSTANT,
            oldest + INSTANT,
        ]
        of_user = [ops.log(x) * real for x in of_user]
        # What a count says depends on how many items the user has, and how often they repeat.
        columns = ops.stack(of_pair + of_user + [of_pair[0] * x for x in of_user[:2]], 2)
        return ops.concatenate(
            [ops.log(pairs["faded"] + ASSUMED_WEIGHT), columns, pairs["item"]], 2
        )

    def call(self, pairs: dict[str, Any], scores: Any = None) -> Any:
        term = ops.sum(self.features(pairs) * self.kernel, 2) + self.bias
        if scores is not None:
            term += self.score_weight * scores
        return ops.where(pairs["count"] > 0, term, 0.0)

    def get_config(self) -> dict[str, Any]:
        sizes = {"n_item_features": self.n_item_features, "n_counts": self.n_counts}
        return super().get_config() | sizes
