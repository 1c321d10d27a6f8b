"""From scores to lists: the rules and then the top k, for the catalogue or for candidates."""

import tensorflow as tf

from tfrec.ranking.caps import Caps
from tfrec.ranking.request import AT_MOST, BOOST, MAX, Rules
from tfrec.ranking.rules import AttributeTables, boosted
from tfrec.ranking.top_k import (
    BLOCK,
    Ranked,
    best_of_candidates,
    best_of_catalogue,
    cut_rows,
    rule_out,
)

# From so many items on, a rule's pass over the catalogue costs more than the means to avoid it.
LARGE_CATALOGUE = 30_000
FILTERED_SHORTLIST = 10  # times k items, which fills the lists of a `where` that a fifth pass


class Selection:
    """Makes exact lists.

    Args:
        width: The length of a row of the catalogue's scores.
        tables: The items' attributes, if the rules have conditions.
        in_place: Whether scores may be written to, which TFLite can't do.
    """

    def __init__(self, width: int, tables: AttributeTables | None, in_place: bool) -> None:
        self._width, self._tables, self._in_place = width, tables, in_place

    def top(self, scores: tf.Tensor, rules: Rules, scale: str) -> Ranked:
        items, conditions, tables = rules.candidates, rules.conditions, self._tables
        is_large = items is None and self._in_place and self._width >= LARGE_CATALOGUE
        if conditions is not None and tables is not None:

            def with_boosts(plain: tf.Tensor = scores) -> tf.Tensor:
                if is_large:
                    return tables.boost_in_place(plain, conditions, scale)
                return boosted(plain, tables.log_factors(conditions, items), scale)

            scores = tf.cond(conditions.any(BOOST), with_boosts, lambda plain=scores: plain)
        if (mask := rules.eligibility_mask) is not None:
            scores += mask if items is None else tf.gather(mask, items)
        if items is None:
            scores = rule_out(scores, rules.exclude, self._in_place)
        if conditions is None:
            return self._best(scores, rules)
        return (self._shortlist_first if is_large else self._filtered)(scores, rules)

    def _shortlist_first(self, scores: tf.Tensor, rules: Rules) -> Ranked:
        """Filters just the best items, and the whole catalogue only if that leaves a list short."""
        assert rules.conditions is not None
        kinds, length = rules.conditions.kind, FILTERED_SHORTLIST * _longest(rules)
        # Rows that share their conditions also share the pass, which then costs little.
        unshared = tf.equal(tf.shape(kinds)[0], tf.shape(scores)[0])
        worth_trying = unshared & _filters(kinds) & (length < self._width // BLOCK)
        no_items = tf.expand_dims(tf.zeros_like(rules.k), 1)

        def attempt() -> Ranked:
            items, best = best_of_catalogue(scores, length, self._width)
            return self._filtered(best, rules._replace(candidates=items, exclude=no_items))

        nothing = Ranked(no_items, tf.cast(no_items, tf.float32))
        lists = tf.cond(worth_trying, attempt, lambda: nothing)
        full = tf.reduce_sum(tf.minimum(lists.items, 1), 1) >= rules.k
        done = worth_trying & tf.reduce_all(full)
        return tf.cond(done, lambda: lists, lambda: self._filtered(scores, rules))

    def _filtered(self, scores: tf.Tensor, rules: Rules) -> Ranked:
        conditions, tables = rules.conditions, self._tables
        assert conditions is not None and tables is not None
        masked = tf.cond(
            _filters(conditions.kind),
            lambda: scores + tables.mask(conditions, rules.candidates),
            lambda: scores,
        )

        def within_caps() -> Ranked:
            caps, items = Caps(tables, conditions, tf.shape(masked)[0]), rules.candidates
            if items is None:
                return caps.best_of_catalogue(masked, rules.k, self._width, self._in_place)
            ranked = best_of_candidates(items, masked, tf.shape(masked)[1], rules.exclude)
            return caps.best_of_ranked(ranked, rules.k)

        return tf.cond(conditions.any(AT_MOST), within_caps, lambda: self._best(masked, rules))

    def _best(self, scores: tf.Tensor, rules: Rules) -> Ranked:
        if rules.candidates is None:
            ranked = best_of_catalogue(scores, _longest(rules), self._width)
        else:
            ranked = best_of_candidates(rules.candidates, scores, _longest(rules), rules.exclude)
        return cut_rows(ranked, rules.k)


def _longest(rules: Rules) -> tf.Tensor:
    return tf.maximum(tf.reduce_max(rules.k), 1)


def _filters(kinds: tf.Tensor) -> tf.Tensor:
    """Whether any condition is a `where`."""
    return tf.reduce_any((kinds > 0) & (kinds <= MAX))
