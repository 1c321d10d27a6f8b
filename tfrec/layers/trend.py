from typing import Any

import keras
from keras import ops

from tfrec.data.timeline import FIRST_TIME_HALF_LIVES, INSTANT, ITEM_HALF_LIVES

ASSUMED_COUNT = 0.5  # added to a count before its logarithm is taken
ASSUMED_REPEATS = (1.0, 5.0)  # an item's repeat rate starts as 1 event in 5


@keras.saving.register_keras_serializable(package="tfrec")
class Trend(keras.layers.Layer):
    """The log of an item's share of the next events, from its own counts.

        x = [log(n + .5), [n = 0], log((r + 1) / (n + 5)), log(age + 1/64),
             log((c_h + .5) / (n + .5)) for each half-life h]
        trend = x . kernel + bias

    Args:
        n_counts: The number of faded counts. The default suits `Timeline.item_counts`.

    Call arguments:
        items: A dict of tensors of one shape, such as (items,).
            "count" is n, the item's events.
            "repeats" is r, those that were not their user's first with the item.
            "age" is the time since its first event, in periods.
            "faded" is c, its faded counts, on a further axis.

    Returns:
        The trend, of that shape.
    """

    def __init__(
        self, n_counts: int = len(ITEM_HALF_LIVES + FIRST_TIME_HALF_LIVES), **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.n_counts = n_counts
        zeros = {"initializer": "zeros", "trainable": self.trainable}
        self.kernel = self.add_weight(name="kernel", shape=(4 + n_counts,), **zeros)
        self.bias = self.add_weight(name="bias", shape=(), **zeros)
        self.built = True

    def features(self, items: dict[str, Any]) -> Any:
        """x, on a further axis. Its first entry is the item's all-time popularity."""
        popularity = ops.log(items["count"] + ASSUMED_COUNT)
        repeats, events = ASSUMED_REPEATS
        lasting = [
            popularity,
            ops.cast(ops.equal(items["count"], 0), popularity.dtype),
            ops.log((items["repeats"] + repeats) / (items["count"] + events)),
            ops.log(items["age"] + INSTANT),
        ]
        recent = ops.log(items["faded"] + ASSUMED_COUNT) - ops.expand_dims(popularity, -1)
        return ops.concatenate([ops.stack(lasting, -1), recent], -1)

    def call(self, items: dict[str, Any]) -> Any:
        return ops.sum(self.features(items) * self.kernel, -1) + self.bias

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"n_counts": self.n_counts}
