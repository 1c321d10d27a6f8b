"""What `where` and `boost` do to scores, in operations that TF Serving and TFLite both have.

Each works out an effect for every value of an attribute, and then looks up the items' values. A
loop goes over just the attributes that a request names, so the others cost nothing.
"""

from collections.abc import Callable

import numpy as np
import pandas as pd
import tensorflow as tf

from tfrec.ranking.attributes import ORDERED, numbered_attributes
from tfrec.ranking.request import AT_MOST, BOOST, IS, MAX, MIN, Conditions
from tfrec.ranking.tables import Table
from tfrec.ranking.top_k import RULED_OUT, cells, padded_width, sizes_may_change

# The largest factor, also of several boosts together. A ruled-out score divided by it is still
# far below any real one.
MAX_BOOST = 1e6


class AttributeTables:
    """The items' attributes in the graph. They are numbered from 1, and so are their values.

    Methods take the [rows, n] `items` to apply to, or None for the catalogue. Their results
    broadcast against those items' scores.

    Args:
        table: The attributes, with a row for each item index.
        dtype: That of `Conditions.number`.
    """

    def __init__(self, table: pd.DataFrame, dtype: type = np.float64) -> None:
        self.attributes = numbered_attributes(table)
        each = self.attributes.values()
        codes = np.vstack([x.codes for x in each])
        self.codes = Table(np.pad(codes, [(0, 0), (0, padded_width(len(table)) - len(table))]))
        self._numbers = Table(np.concatenate([x.numbers for x in each]).astype(dtype))
        n_slots = [0, *(len(x.codes) for x in each)]
        self.n_codes = np.array([0, *(len(x.values) + 1 for x in each)], np.int32)
        self.attribute_of_slot = np.repeat(np.arange(len(n_slots), dtype=np.int32), n_slots)
        self._n_slots = np.array(n_slots, np.float32)
        self._slot_ends = np.cumsum(n_slots, dtype=np.int32)
        self._number_ends = np.cumsum(self.n_codes, dtype=np.int32)
        self._ordered = np.array([0, *(x.kind in ORDERED for x in each)], np.int32)

    def is_valid(self, conditions: Conditions) -> tf.Tensor:
        """Marks the conditions that can be applied, for requests that Python has not checked."""
        kind, attribute, value, number = conditions
        known = (attribute > 0) & (attribute < len(self.n_codes))
        attribute = tf.where(known, attribute, 0)
        has_value = (value >= 0) & (value < tf.gather(self.n_codes, attribute))
        is_bound = tf.equal(kind, MIN) | tf.equal(kind, MAX)
        in_range = (number >= 1 / MAX_BOOST) & (number <= MAX_BOOST)
        return known & (
            (tf.equal(kind, IS) & has_value)
            | (is_bound & (tf.gather(self._ordered, attribute) > 0) & tf.equal(number, number))
            | (tf.equal(kind, AT_MOST) & (number >= 1))
            | (tf.equal(kind, BOOST) & has_value & (value > 0) & in_range)
        )

    def mask(self, conditions: Conditions, items: tf.Tensor | None = None) -> tf.Tensor:
        """0 for an item that has an allowed value of each attribute in `where`, else ruled out."""

        def add(total: tf.Tensor, attribute: tf.Tensor, own: Conditions) -> tf.Tensor:
            def given(kind: int) -> tf.Tensor:
                return tf.equal(own.kind, kind)

            def any_of(marks: tf.Tensor) -> tf.Tensor:
                return tf.reduce_any(marks, 1, keepdims=True)

            numbers = _section(self._numbers, self._number_ends, attribute)
            named = tf.cast(given(IS) & (own.value > 0), tf.float32)
            listed = self._by_value(attribute, own, named) > 0
            lowest = tf.reduce_max(tf.where(given(MIN), own.number, -np.inf), 1, keepdims=True)
            highest = tf.reduce_min(tf.where(given(MAX), own.number, np.inf), 1, keepdims=True)
            within = (numbers >= lowest) & (numbers <= highest)
            allowed = (listed | ~any_of(given(IS))) & (within | ~any_of(given(MIN) | given(MAX)))
            masks = self._of_items(tf.where(allowed, 0.0, RULED_OUT), attribute, items)
            return total + tf.reduce_max(masks, 0)

        return _over_attributes(conditions, conditions.kind <= MAX, add)

    def log_factors(self, conditions: Conditions, items: tf.Tensor | None = None) -> tf.Tensor:
        """The log of the product of the boosts of each item's values."""

        def add(total: tf.Tensor, attribute: tf.Tensor, own: Conditions) -> tf.Tensor:
            given = tf.cast(tf.equal(own.kind, BOOST), tf.float32)
            counts = self._by_value(attribute, own, given)
            sums = self._by_value(attribute, own, tf.cast(own.number, tf.float32))
            logs = tf.math.log(tf.where(counts > 0, sums / tf.maximum(counts, 1.0), 1.0))
            return total + tf.reduce_sum(self._of_items(logs, attribute, items), 0)

        total = _over_attributes(conditions, tf.equal(conditions.kind, BOOST), add)
        return tf.clip_by_value(total, -np.log(MAX_BOOST), np.log(MAX_BOOST))

    def largest_log_factor(self, conditions: Conditions) -> tf.Tensor:
        """[rows, 1], at least 0, and no less than any item's `log_factors`."""
        factors = tf.where(tf.equal(conditions.kind, BOOST), conditions.number, 1.0)
        logs = tf.math.log(tf.maximum(tf.cast(factors, tf.float32), 1.0))
        attributes = np.arange(len(self._n_slots), dtype=np.int32)
        own = tf.equal(tf.expand_dims(conditions.attribute, 2), attributes)
        logs = tf.where(own, tf.expand_dims(logs, 2), 0.0)
        most = tf.minimum(tf.reduce_sum(logs, 1), tf.reduce_max(logs, 1) * self._n_slots)
        return tf.minimum(tf.reduce_sum(most, 1, keepdims=True), np.log(MAX_BOOST))

    def _by_value(self, attribute: tf.Tensor, own: Conditions, amounts: tf.Tensor) -> tf.Tensor:
        """The conditions' amounts, added up by row and value."""
        shape = [tf.shape(amounts)[0], tf.gather(self.n_codes, attribute)]
        return tf.scatter_nd(cells(own.value), amounts, shape)

    def _of_items(
        self, effects: tf.Tensor, attribute: tf.Tensor, items: tf.Tensor | None
    ) -> tf.Tensor:
        """Effects by row and value, as effects by slot, row and item."""
        codes = _section(self.codes, self._slot_ends, attribute)
        codes = tf.expand_dims(codes, 1) if items is None else tf.gather(codes, items, axis=1)
        row_starts = tf.range(tf.shape(effects)[0]) * tf.shape(effects)[1]
        places = tf.expand_dims(codes + tf.expand_dims(row_starts, 1), 3)
        return tf.gather_nd(tf.reshape(effects, [-1]), places)  # four times as quick as gather


def boosted(scores: tf.Tensor, log_factors: tf.Tensor, scale: str) -> tf.Tensor:
    """Scores made so many times as good. A negative one that is no logit is divided."""
    if scale == "log":
        return scores + log_factors
    if scale == "probability":
        return scores * tf.exp(log_factors)
    return scores * tf.exp(tf.sign(scores) * log_factors)  # `where` branches, and is far slower


def _section(table: Table, ends: np.ndarray, attribute: tf.Tensor) -> tf.Tensor:
    return table.values()[tf.gather(ends, attribute - 1) : tf.gather(ends, attribute)]


def _over_attributes(
    conditions: Conditions, chosen: tf.Tensor, step: Callable[..., tf.Tensor]
) -> tf.Tensor:
    """Folds `step(total, attribute, its conditions)` over the chosen conditions' attributes."""

    def take_one(pending: tf.Tensor, total: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        attribute = tf.reduce_max(pending)
        own = tf.equal(pending, attribute)
        return tf.where(own, 0, pending), step(total, attribute, conditions.only(own))

    state = (tf.where(chosen, conditions.attribute, 0), tf.zeros([1, 1]))
    return tf.while_loop(
        lambda pending, _: tf.reduce_max(pending) > 0, take_one, state, sizes_may_change(state)
    )[1]
