"""`at_most`: going down the ranking, an item is skipped if one of its groups is full.

A group is one value of a capped attribute. An item with no value is in no group.
"""

import numpy as np
import tensorflow as tf

from tfrec.ranking.request import AT_MOST, Conditions
from tfrec.ranking.rules import AttributeTables
from tfrec.ranking.top_k import (
    RULED_OUT,
    Ranked,
    best_of_catalogue,
    cells,
    cut_rows,
    rule_out,
    sizes_may_change,
    starts_run,
    take,
)

NO_CAP = 2**30
SHORTLIST = 4  # times k items are looked at first, which fills most lists without a second pass


class Caps:
    """The caps of a batch of `n_rows`, at least one of which has a cap."""

    def __init__(self, tables: AttributeTables, conditions: Conditions, n_rows: tf.Tensor) -> None:
        counts = tf.where(tf.equal(conditions.kind, AT_MOST), conditions.number, NO_CAP)
        counts = tf.cast(tf.minimum(tf.cast(counts, tf.float32), NO_CAP), tf.int32)
        attributes = np.arange(len(tables.n_codes), dtype=np.int32)
        own = tf.equal(tf.expand_dims(conditions.attribute, 2), attributes)
        by_attribute = tf.reduce_min(tf.where(own, tf.expand_dims(counts, 2), NO_CAP), 1)
        capped = tf.reduce_min(by_attribute, 0) < NO_CAP
        slots = tf.reshape(tf.where(tf.gather(capped, tables.attribute_of_slot)), [-1])
        of_slot = tf.gather(tables.attribute_of_slot, slots)
        sizes = tf.where(capped, tables.n_codes, 0)

        self._all_codes, self._slots = tables.codes.values(), tf.cast(slots, tf.int32)
        self._first_group = tf.gather(tf.cumsum(sizes, exclusive=True), of_slot)
        self._n_groups = tf.reduce_sum(sizes)
        self._limits = tf.gather(by_attribute, of_slot, axis=1) + tf.zeros([n_rows, 1], tf.int32)

    def best_of_ranked(self, ranked: Ranked, k: tf.Tensor) -> Ranked:
        """Each row's first k items that fit, from a whole ranking."""
        return self._capped(ranked, k, self._limits)

    def best_of_catalogue(
        self, scores: tf.Tensor, k: tf.Tensor, width: int, in_place: bool
    ) -> Ranked:
        """The same from [rows, width] scores, without sorting them all.

        A row whose shortlist leaves its list short gets another, from the items whose groups
        still have room. Each such pass adds at least one item.
        """
        length = SHORTLIST * tf.maximum(tf.reduce_max(k), 1)

        def is_short(items: tf.Tensor, wanted: tf.Tensor, shortlist: Ranked) -> tf.Tensor:
            more_to_come = tf.reduce_min(shortlist.items, 1) > 0
            return more_to_come & (tf.reduce_sum(tf.cast(items > 0, tf.int32), 1) < wanted)

        def refill(short: tf.Tensor, *lists: tf.Tensor) -> tuple[tf.Tensor, ...]:
            rows = tf.reshape(tf.where(short), [-1])
            items, best, wanted, limits, rest = (
                tf.gather(x, rows) for x in (*lists, k, self._limits, scores)
            )
            rest = rule_out(rest + self._full_groups_mask(items, limits), items, in_place)
            more = best_of_catalogue(rest, length, width)
            joined = Ranked(tf.concat([items, more.items], 1), tf.concat([best, more.scores], 1))
            found = self._capped(joined, wanted, limits, tf.shape(items)[1])
            # Each row comes from the old lists or, after them, from the new ones.
            n_rows, marks = tf.shape(short)[0], tf.cast(short, tf.int32)
            source = tf.where(short, n_rows + tf.cumsum(marks, exclusive=True), tf.range(n_rows))
            still_short = tf.cast(is_short(found.items, wanted, more), tf.int32)
            marks, *merged = (
                tf.gather(tf.concat(pair, 0), source)
                for pair in zip((marks, *lists), (still_short, *found), strict=True)
            )
            return marks > 0, *merged

        shortlist = best_of_catalogue(scores, length, width)
        items, best = self.best_of_ranked(shortlist, k)
        state = (is_short(items, k, shortlist), items, best)
        _, items, best = tf.while_loop(
            lambda short, *_: tf.reduce_any(short), refill, state, sizes_may_change(state)
        )
        return Ranked(items, best)

    def _groups(self, codes: tf.Tensor) -> tf.Tensor:
        """Codes, whose last axis is the slots, as numbers that differ between attributes too."""
        return tf.where(codes > 0, codes + self._first_group, 0)

    def _memberships(self, items: tf.Tensor, limits: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The groups of each row's items in turn, as [rows, n * slots], and each one's limit."""
        codes = tf.gather(tf.gather(self._all_codes, items, axis=1), self._slots)
        groups = self._groups(tf.transpose(codes, [1, 2, 0]))
        limits = tf.where(groups > 0, tf.expand_dims(limits, 1), NO_CAP)
        flat = [tf.shape(items)[0], -1]
        return tf.reshape(groups, flat), tf.reshape(limits, flat)

    def _full_groups_mask(self, items: tf.Tensor, limits: tf.Tensor) -> tf.Tensor:
        """Rules out, in the catalogue, the items of the groups that each row's list has filled."""
        groups, limits = self._memberships(items, limits)
        shape = [tf.shape(items)[0], self._n_groups]
        counts = tf.scatter_nd(cells(groups), tf.ones_like(groups), shape)
        full = tf.where(take(counts, groups) >= limits, RULED_OUT, 0.0)
        # With the rows last, an item's lookup copies one run of memory.
        by_group = tf.transpose(tf.scatter_nd(cells(groups), full, shape))
        codes = tf.gather(self._all_codes, self._slots)
        by_item = tf.gather(by_group, self._groups(tf.transpose(codes)))
        return tf.transpose(tf.reduce_min(by_item, 1))

    def _capped(
        self, ranked: Ranked, k: tf.Tensor, limits: tf.Tensor, width: tf.Tensor | None = None
    ) -> Ranked:
        items, scores = ranked
        if width is None:
            width = tf.minimum(tf.maximum(tf.reduce_max(k), 1), tf.shape(items)[1])
        kept, places = tf.math.top_k(self._fitting(items, limits), width)
        scores = tf.where(kept > 0, take(scores, places), RULED_OUT)
        return cut_rows(Ranked(take(items, places) * kept, scores), k)

    def _fitting(self, items: tf.Tensor, limits: tf.Tensor) -> tf.Tensor:
        """1 for each item that is kept: none of its groups has its limit of kept items before it.

        That defines the answer by itself, so it is applied to all items at once until nothing
        changes. One attribute with one value per item is settled by the first round.
        """
        groups, limits = self._memberships(items, limits)
        negated, order = tf.math.top_k(-groups, tf.shape(groups)[1])  # stable, so still by rank
        limits, owners = take(limits, order), order // tf.size(self._slots)
        starts = tf.cast(starts_run(-negated), tf.int32)
        runs = tf.cumsum(starts, axis=1) - 1
        real = tf.cast(items > 0, tf.int32)

        def settle(_: tf.Tensor, kept: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            before = tf.cumsum(take(kept, owners), axis=1, exclusive=True)
            before -= take(tf.scatter_nd(cells(runs), before * starts, tf.shape(runs)), runs)
            over = tf.scatter_nd(
                cells(owners), tf.cast(before >= limits, tf.int32), tf.shape(items)
            )
            fits = tf.where(over > 0, 0, real)
            return tf.reduce_any(tf.not_equal(fits, kept)), fits

        state = (tf.constant(True), real)
        return tf.while_loop(lambda changed, _: changed, settle, state, sizes_may_change(state))[1]
