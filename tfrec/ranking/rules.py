"""What `where` and `boost` do to scores, in operations that TF Serving and TFLite both have.

Each works out an effect for every value of an attribute, and then looks up the items' values. A
loop goes over just the attributes that a request names, so the others cost nothing. What rules do
cost is their passes over the catalogue, so a pass that would change nothing is skipped.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np
import pandas as pd
import tensorflow as tf

from tfrec.ranking.attributes import ORDERED, numbered_attributes
from tfrec.ranking.request import AT_MOST, BOOST, IS, MAX, MIN, Conditions
from tfrec.ranking.tables import Table, UserLists
from tfrec.ranking.top_k import RULED_OUT, cells, padded_width, sizes_may_change, take, write_cells
from tfrec.tensors import array_view

# The largest factor, also of several boosts together. A ruled-out score divided by it is still
# far below any real one.
MAX_BOOST = 1e6
FEW = 128  # under one in so many items are quicker to boost one by one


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

        def of_attribute(attribute: tf.Tensor, own: Conditions) -> tf.Tensor:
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
            return tf.reduce_max(masks, 0)

        return _over_attributes(conditions, conditions.kind <= MAX, of_attribute)

    def log_factors(self, conditions: Conditions, items: tf.Tensor | None = None) -> tf.Tensor:
        """The log of the product of the boosts of each item's values."""

        def of_attribute(attribute: tf.Tensor, own: Conditions) -> tf.Tensor:
            given = tf.cast(tf.equal(own.kind, BOOST), tf.float32)
            counts = self._by_value(attribute, own, given)
            sums = self._by_value(attribute, own, tf.cast(own.number, tf.float32))
            logs = tf.math.log(tf.where(counts > 0, sums / tf.maximum(counts, 1.0), 1.0))
            return tf.reduce_sum(self._of_items(logs, attribute, items), 0)

        is_boost, limit = tf.equal(conditions.kind, BOOST), np.log(MAX_BOOST)
        total = _over_attributes(conditions, is_boost, of_attribute)
        several = tf.reduce_sum(tf.cast(is_boost, tf.int32)) > 1
        return tf.cond(several, lambda: tf.clip_by_value(total, -limit, limit), lambda: total)

    def largest_log_factor(self, conditions: Conditions) -> tf.Tensor:
        """[rows, 1], at least 0, and no less than any item's `log_factors`."""
        factors = tf.where(tf.equal(conditions.kind, BOOST), conditions.number, 1.0)
        logs = tf.math.log(tf.maximum(tf.cast(factors, tf.float32), 1.0))
        attributes = np.arange(len(self._n_slots), dtype=np.int32)
        own = tf.equal(tf.expand_dims(conditions.attribute, 2), attributes)
        logs = tf.where(own, tf.expand_dims(logs, 2), 0.0)
        most = tf.minimum(tf.reduce_sum(logs, 1), tf.reduce_max(logs, 1) * self._n_slots)
        return tf.minimum(tf.reduce_sum(most, 1, keepdims=True), np.log(MAX_BOOST))

    def boost_in_place(self, scores: tf.Tensor, conditions: Conditions, scale: str) -> tf.Tensor:
        """The catalogue's scores with the boosts. If few items have any, only those are read."""
        holders, lengths = self._holders
        is_boost = tf.equal(conditions.kind, BOOST)
        values = (
            tf.gather(self._number_ends - self.n_codes, conditions.attribute) + conditions.value
        )
        columns = tf.reshape(tf.where(tf.reduce_any(is_boost, 0)), [-1])
        values = tf.gather(tf.where(is_boost, values, 0), columns, axis=1)

        def few() -> tf.Tensor:
            items = holders.gather(tf.reshape(values, [-1]))["item"]
            items = tf.reshape(items, [tf.shape(values)[0], -1])
            logs = self.log_factors(conditions, items)
            items += tf.zeros([tf.shape(scores)[0], 1], tf.int32)
            return write_cells(scores, items, boosted(take(scores, items), logs, scale))

        n_read = tf.reduce_max(lengths.rows(values))
        return tf.cond(
            n_read < self.codes.shape[1] // FEW // tf.shape(values)[1],
            few,
            lambda: boosted(scores, self.log_factors(conditions), scale),
        )

    @cached_property
    def _holders(self) -> tuple[UserLists, Table]:
        """The items that have each value of each attribute in turn, and how many they are."""
        with tf.init_scope():
            codes = array_view(self.codes.values())
            slots, items = np.nonzero(codes)
            firsts = (self._number_ends - self.n_codes)[self.attribute_of_slot]
            values = firsts[slots] + codes[slots, items]
            order = np.argsort(values, kind="stable")
            columns = {"item": items[order].astype(np.int32)}
            holders = UserLists(values[order], self._number_ends[-1], columns)
            return holders, Table(holders.lengths)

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
        places = _added(codes, tf.expand_dims(row_starts, 1))
        # This is up to four times as quick as `gather`.
        return tf.gather_nd(tf.reshape(effects, [-1]), tf.expand_dims(places, 3))


def boosted(scores: tf.Tensor, log_factors: tf.Tensor, scale: str) -> tf.Tensor:
    """Scores made so many times as good. A negative one that is no logit is divided."""
    if scale == "log":
        return scores + log_factors
    if scale == "probability":
        return scores * tf.exp(log_factors)
    return scores * tf.exp(tf.sign(scores) * log_factors)  # `where` branches, and is far slower


def _section(table: Table, ends: np.ndarray, attribute: tf.Tensor) -> tf.Tensor:
    return table.values()[tf.gather(ends, attribute - 1) : tf.gather(ends, attribute)]


def _added(values: tf.Tensor, more: tf.Tensor) -> tf.Tensor:
    """The sum, without a pass over the values if `more` is a single 0."""
    is_nothing = tf.equal(tf.size(more), 1) & tf.equal(tf.reshape(more, [-1])[0], 0)
    return tf.cond(is_nothing, lambda: values, lambda: values + more)


def _over_attributes(
    conditions: Conditions, chosen: tf.Tensor, term: Callable[..., tf.Tensor]
) -> tf.Tensor:
    """The sum of `term(attribute, its conditions)` over the chosen conditions' attributes."""

    def take_one(pending: tf.Tensor, total: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        attribute = tf.reduce_max(pending)
        own = tf.equal(pending, attribute)
        return tf.where(own, 0, pending), _added(term(attribute, conditions.only(own)), total)

    state = (tf.where(chosen, conditions.attribute, 0), tf.zeros([1, 1]))
    return tf.while_loop(
        lambda pending, _: tf.reduce_max(pending) > 0, take_one, state, sizes_may_change(state)
    )[1]
