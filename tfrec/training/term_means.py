"""The epoch's mean of each term of a loss."""

from typing import Any

import keras
import tensorflow as tf

MOST_TERMS = 16


class TermMeans(keras.metrics.Metric):
    """Means by name, in one variable.

    The names are known only while a step is traced, and making a variable then would have
    TensorFlow trace the step again.
    """

    def __init__(self) -> None:
        super().__init__(name="terms")
        self.totals = self.add_variable((MOST_TERMS,), "zeros", name="totals")
        self.count = self.add_variable((), "zeros", name="count")
        self.names: tuple[str, ...] = ()

    def update_state(self, terms: dict[str, Any], count: Any) -> None:
        self.names = tuple(terms)
        values = tf.pad(tf.stack(list(terms.values())), [(0, MOST_TERMS - len(terms))])
        self.totals.assign_add(values * count)
        self.count.assign_add(count)

    def result(self) -> dict[str, Any]:
        means = tf.math.divide_no_nan(self.totals.value, self.count.value)
        return dict(zip(self.names, tf.unstack(means), strict=False))
