"""Lists from the likeliest blocks of a `ClusterIndex`, and not from the whole catalogue.

Rules and a large k reach further down the ranking, where more blocks are needed for the same
recall. So a row goes through the index's levels until its list is settled, and after the last one
it gets the exact list. Each row has its own level, so no answer depends on another row.
"""

from collections.abc import Callable

import numpy as np
import tensorflow as tf

from tfrec.ranking.clusters import ClusterIndex
from tfrec.ranking.interface import Encoded
from tfrec.ranking.request import Rules
from tfrec.ranking.rules import boosted
from tfrec.ranking.stage import Stage
from tfrec.ranking.top_k import (
    RULED_OUT,
    USED_ABOVE,
    Ranked,
    best_of_candidates,
    cut_rows,
    sizes_may_change,
    take,
)

TRUSTED = 0.75  # of a level's depth: further down, a shortlist has stand-ins for items it missed


def approximate_lists(
    index: ClusterIndex,
    stage: Stage,
    encoded: Encoded,
    rules: Rules,
    top: Callable[[tf.Tensor, Rules], Ranked],
    largest_boost: tf.Tensor | None,
) -> Ranked:
    """Each row's list, with the model's exact scores and under all of its rules.

    Args:
        index: Holds the stage's items.
        stage: Gives the scores.
        encoded: Its encoding of the users.
        rules: Their `exclude` includes the seen items.
        top: Makes lists of the catalogue's scores, or of the candidates'.
        largest_boost: The log of each row's largest factor, if there are conditions.
    """
    n_levels, block_scores = len(index.depths), index.block_scores(encoded["query"])
    adjusted = stage.adjusted_items(encoded)  # a repeat may be due, wherever its vector lies
    n_spare = tf.reduce_sum(tf.cast(tf.concat([rules.exclude, *adjusted], 1) > 0, tf.int32), 1)
    trusted = np.ceil(TRUSTED * index.depths).astype(np.int32)
    has_rules = rules.conditions is not None and tf.reduce_any(rules.conditions.kind > 0, 1, True)
    reach = tf.where(has_rules, trusted, index.depths)

    def search(_: tf.Tensor, level: tf.Tensor, *__: tf.Tensor) -> tuple[tf.Tensor, ...]:
        used = tf.minimum(level, n_levels - 1)
        length = tf.gather(index.depths, used) + n_spare
        probed = index.probed(block_scores, tf.gather(index.probes, used), 2 * length)
        items, scores = _shortlist(probed, stage.products(encoded, probed), length)
        bound: tf.Tensor | float = USED_ABOVE  # without rules, a full list is settled
        if largest_boost is not None:
            # An item that was not scored is taken to be no better than this, before its boost.
            bound = _score_at(Ranked(items, scores), rules.exclude, tf.gather(trusted, used))
            bound = boosted(bound, largest_boost, stage.scorer.score_scale)
            bound = tf.where(has_rules, bound, USED_ABOVE)
        if adjusted:
            items = tf.concat([items, *adjusted], 1)
            scores = stage.score(encoded, items)
        lists = top(scores, rules._replace(candidates=items))
        unsettled = tf.reduce_sum(tf.cast(lists.scores >= bound, tf.int32), 1) < rules.k
        level += tf.cast(unsettled, tf.int32)
        return tf.reduce_any(unsettled & (level < n_levels)), level, *lists

    level = tf.reduce_sum(tf.cast(reach < tf.expand_dims(rules.k, 1), tf.int32), 1)
    no_items = tf.expand_dims(tf.zeros_like(level), 1)
    state = (tf.reduce_any(level < n_levels), level, no_items, tf.cast(no_items, tf.float32))
    _, level, *found = tf.while_loop(lambda more, *_: more, search, state, sizes_may_change(state))
    beyond = tf.expand_dims(level >= n_levels, 1)

    def with_exact() -> Ranked:
        exact = top(stage.score_catalogue(encoded), rules)
        padding = [[0, 0], [0, tf.shape(exact.items)[1]]]
        items, scores = (tf.slice(tf.pad(x, padding), [0, 0], tf.shape(exact.items)) for x in found)
        merged = tf.where(beyond, exact.items, items), tf.where(beyond, exact.scores, scores)
        return cut_rows(Ranked(*merged), rules.k)

    return tf.cond(tf.reduce_any(beyond), with_exact, lambda: Ranked(*found))


def _score_at(shortlist: Ranked, exclude: tf.Tensor, rank: tf.Tensor) -> tf.Tensor:
    """The score at this rank among those not excluded, or one above all if there are fewer."""
    scores = best_of_candidates(*shortlist, tf.reduce_max(rank), exclude).scores
    place = tf.expand_dims(tf.minimum(rank - 1, tf.shape(scores)[1]), 1)
    found = take(tf.pad(scores, [[0, 0], [0, 1]], constant_values=RULED_OUT), place)
    return tf.where(found > USED_ABOVE, found, -RULED_OUT)


def _shortlist(items: tf.Tensor, scores: tf.Tensor, length: tf.Tensor) -> Ranked:
    longest = tf.minimum(tf.reduce_max(length), tf.shape(items)[1])
    best, places = tf.math.top_k(tf.where(items > 0, scores, RULED_OUT), longest)
    return cut_rows(Ranked(take(items, places), best), length)
