"""Weighing a model's scores against the trend and repeats, on events that it has not seen.

The weights are fitted in two steps, so that one model serves both kinds of list. The first is a
softmax over the items that are new to each user. The second keeps that fixed, and adds the user's
own items to the softmax.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from scipy.special import logsumexp, softmax

from tfrec.data.arrays import group_offsets, pad_rows, pair_keys
from tfrec.data.timeline import Timeline
from tfrec.layers.products import dots
from tfrec.models.time_terms.held_out import Moments, next_choices
from tfrec.models.time_terms.own_items import OwnItems
from tfrec.models.time_terms.scorer import FADED_INPUTS, TimedScorer
from tfrec.ranking.interface import Encoded
from tfrec.ranking.request import Request
from tfrec.training.softmax_regression import fit_softmax

FADE_RATES = (0.0, 0.25, 1.0, 4.0, 32.0)  # for each period
OTHER_ITEMS = 384  # about how many stand in for the catalogue in a batch
FLATTENING = 0.7  # they are drawn by this power of the trend's odds
MOST_TARGETS = 64  # of a row's new items
# A standard deviation of the scores is first taken to be worth this much in log-odds.
ASSUMED_SCALE = 0.7
LEAST_SCALE = 0.05  # so that even a model that has shown no skill breaks the trend's ties
SHORT_SHARE = 0.1  # of the histories: too few to say how far to trust still shorter ones
PRECISION = 2.0  # of the priors
FIXED = 1e6  # a precision that holds a weight at its prior
BIAS_PRECISION = 0.01  # repeats may be nearly all of a log, or nearly none
# The best of thousands of uncertain scores are too high, and those of a user's few own items are
# not. On held-out periods, lists were better with own items ahead by this much.
OWN_LEAD = 1.0
LEFT_OUT = -1e3
UNSOLD = 1  # the feature of `Trend` that marks an item with no events


@dataclass
class Block:
    """A batch of moments against some items. The columns are shared ones, and then its targets.

    Attributes:
        inputs: Gives what the user tower reads, which is too large to keep for many blocks.
        cut: [rows, 1], the cut-offs.
        items: [rows, columns].
        n_shared: How many columns are shared.
        offsets: The log of how many items each stands for, or `LEFT_OUT`.
        chosen: The weight of each target.
        n_new: [rows], how many new items the user chose.
        pairs: The user's own items, as `OwnItems` gives them.
        repeated: Which of those they chose.
    """

    inputs: Callable[[], dict[str, tf.Tensor]]
    cut: np.ndarray
    items: np.ndarray
    n_shared: int
    offsets: np.ndarray
    chosen: np.ndarray
    n_new: np.ndarray
    pairs: dict[str, np.ndarray]
    repeated: np.ndarray


class Fit(NamedTuple):
    """The first step's result at one of the fade rates."""

    rate: float
    weights: np.ndarray
    loss: float
    spread: float
    average_user: np.ndarray
    usual: np.ndarray
    users: list[Encoded]  # for each block, the user tower's outputs
    traits: list[np.ndarray]  # the features of `TasteScale`
    tastes: list[np.ndarray]  # and the model's scores


class Weighing:
    """Sets `scorer.terms`, which has its clock and a first trend.

    Args:
        scorer: An anonymous scorer of a model that was trained on events up to the first cut.
        timeline: All the events.
        cuts: The cut-offs.
        seed: Seeds the samples of items.
    """

    def __init__(
        self, scorer: TimedScorer, timeline: Timeline, cuts: np.ndarray, seed: int
    ) -> None:
        assert scorer.clock is not None
        self.scorer, self.terms, self.clock = scorer, scorer.terms, scorer.clock
        self.timeline, self.cuts, self.rng = timeline, cuts, np.random.default_rng(seed)
        self.n_items = len(scorer.data.items)
        self.counts = timeline.item_counts(self.n_items, cuts, self.clock.period)
        self.tables = self.terms.item_tables(self.counts)
        self.own_items = OwnItems(scorer.data, self.clock, self.terms.half_lives.numpy(), True)
        odds = softmax(FLATTENING * self.tables["trend"][:, 1:], 1).mean(0)
        self.inclusion = np.append(0, np.minimum(1, OTHER_ITEMS * odds))

    def _block(self, moments: Moments, request: Request) -> Block:
        pairs = tf.nest.map_structure(np.asarray, self.own_items.of(request, 0.0))
        n_rows, width = len(moments.users), np.count_nonzero(pairs["item"], 1).max()
        pairs = {name: values[:, :width] for name, values in pairs.items()}
        row, item, is_new = next_choices(self.timeline, moments.users, moments.at)
        rows = np.arange(n_rows)[:, None]
        repeated = np.isin(pair_keys(rows, pairs["item"]), pair_keys(row, item))

        row, item = row[is_new], item[is_new]
        item = item[np.lexsort((self.rng.random(len(row)), row))]
        n_new = np.bincount(row, minlength=n_rows)
        targets = pad_rows(item, group_offsets(row, n_rows)[:-1], n_new.clip(max=MOST_TARGETS))
        shared = np.flatnonzero(self.rng.random(self.n_items) < self.inclusion)
        taken = np.isin(
            pair_keys(rows, shared), pair_keys(rows, np.hstack([pairs["item"], targets]))
        )
        offsets = [
            np.where(taken, LEFT_OUT, -np.log(self.inclusion[shared])),
            np.where(targets > 0, 0.0, LEFT_OUT),
        ]
        weights = np.sqrt(n_new) / n_new.clip(1, MOST_TARGETS)  # in all, as `choice_weights`
        return Block(
            inputs=partial(self.scorer.user_inputs, request),
            cut=np.searchsorted(self.cuts, moments.at, "right")[:, None] - 1,
            items=np.hstack([np.tile(shared, (n_rows, 1)), targets]).astype(np.int32),
            n_shared=len(shared),
            offsets=np.hstack(offsets, dtype=np.float32),
            chosen=np.hstack([0.0 * taken, (targets > 0) * weights[:, None]], dtype=np.float32),
            n_new=n_new,
            pairs=pairs,
            repeated=repeated,
        )

    def best_fade_rate(self, batches: Iterable[tuple[Moments, Request]]) -> float:
        """The first rate that the next one doesn't improve on."""
        if not any(name in self.scorer.model.user_tower.input for name in FADED_INPUTS):
            return 0.0
        blocks = [self._block(*batch) for batch in batches]
        for block in blocks:
            block.inputs = cache(block.inputs)
        best = self._fit_new_items(blocks, FADE_RATES[0])
        for rate in FADE_RATES[1:]:
            tried = self._fit_new_items(blocks, rate, best)
            if tried.loss >= best.loss:
                break
            best = tried
        return best.rate

    def fit(self, batches: Iterable[tuple[Moments, Request]], rate: float) -> None:
        blocks = [self._block(*batch) for batch in batches]
        lengths = np.concatenate([np.count_nonzero(x.pairs["item"], 1) for x in blocks])
        self.terms.scale.shortest.assign(np.log1p(np.quantile(lengths, SHORT_SHARE)))
        terms, fit = self.terms, self._fit_new_items(blocks, rate)
        scales, (trend_weight, unsold) = np.split(fit.weights, [-2])
        kernel = scales.reshape(2, -1).T / fit.spread
        kernel[0, 0] = max(kernel[0, 0], LEAST_SCALE / fit.spread)
        terms.scale.kernel.assign(kernel)
        terms.average_user.assign(fit.average_user)
        if self.scorer.model.score_scale != "log":
            terms.timeless_scale.assign(kernel[0, 0])
        trend = terms.trend.kernel.numpy() * trend_weight
        trend[UNSOLD] += unsold
        terms.set_trend(trend)
        if not np.isnan(self.timeline.gap).all():
            self.tables = terms.item_tables(self.counts)
            self._fit_repeats(blocks, fit)

    def _taste(self, users: Encoded, items: np.ndarray) -> tf.Tensor:
        if self.scorer.model.dot_product:  # a call of the head would take several times as long
            return dots(users["vector"], self.scorer.items["vector"].rows(items))
        return self.scorer.taste(users, tf.constant(items))

    def _fit_new_items(self, blocks: list[Block], rate: float, earlier: Fit | None = None) -> Fit:
        scorer, users, traits, tastes = self.scorer, [], [], []
        self.terms.fade.rate.assign(rate)
        for block in blocks:
            inputs = block.inputs()
            users.append(scorer.model.user_tower(scorer.faded(inputs)))
            traits.append(self.terms.scale.features(inputs["seen"]).numpy())
            columns = (block.items[:1, : block.n_shared], block.items[:, block.n_shared :])
            tastes.append(np.hstack([self._taste(users[-1], x) for x in columns]))
        average_user = np.zeros(1, np.float32)
        if scorer.model.dot_product:
            average_user = np.vstack([encoded["vector"] for encoded in users]).mean(0)
        usual = scorer.usual_scores(average_user, self.tables["log_count"][0])
        spread = earlier.spread if earlier else _spread(blocks, tastes, usual)

        features = []
        for block, taste, of_users in zip(blocks, tastes, traits, strict=True):
            cells = (block.cut, block.items)
            parts = ((taste - usual[block.items]) / spread, usual[block.items] / spread)
            terms = [part * trait[:, None] for part in parts for trait in of_users.T]
            terms += [self.tables["trend"][cells], self.counts["count"][cells] == 0]
            features.append(np.stack(terms, 2, dtype=np.float32).reshape(-1, len(terms)))
        # A linear score of 0 means no evidence, and not that the user dislikes what is usual.
        linear = scorer.model.score_scale != "log"
        # A logit's usual part is popularity, which the trend knows better.
        usual_precision = PRECISION if linear or not scorer.model.dot_product else FIXED
        weights, loss = fit_softmax(
            np.vstack(features),
            np.concatenate([np.full(*block.items.shape) for block in blocks]),
            np.concatenate([block.chosen.ravel() for block in blocks]),
            np.concatenate([block.offsets.ravel() for block in blocks]),
            prior=np.array([ASSUMED_SCALE, 0, ASSUMED_SCALE * linear, 0, 1, 0]),
            precision=np.array([PRECISION] * 2 + [usual_precision] * 2 + [PRECISION] * 2),
            start=earlier.weights if earlier else None,
        )
        return Fit(rate, weights, loss, spread, average_user, usual, users, traits, tastes)

    def _fit_repeats(self, blocks: list[Block], fit: Fit) -> None:
        """Each row chooses among its own items, and one more alternative for all the new ones."""
        repeat, groups = self.terms.repeat, []
        for block, users, traits, taste in zip(blocks, *fit[-3:], strict=True):
            items = block.pairs["item"]
            both = np.hstack([items, block.items])
            taste = np.hstack([self._taste(users, items), taste])
            personal, usual = map(np.asarray, self.terms.scale.of_features(traits).values())
            scores = personal * (taste - fit.usual[both]) + usual * fit.usual[both]
            own, new = np.split(scores + self.tables["trend"][block.cut, both], [items.shape[1]], 1)
            offsets = np.column_stack([logsumexp(new + block.offsets, 1), own])

            of_items = {name: self.tables[name][block.cut, items] for name in ("item", "interval")}
            features = np.dstack([repeat.features(block.pairs | of_items), np.ones_like(own), own])
            features = np.pad(features, [(0, 0), (1, 0), (0, 0)])
            chosen = np.column_stack([block.n_new, block.repeated])
            chosen = chosen / np.sqrt(chosen.sum(1, keepdims=True).clip(1))
            real = np.pad(items > 0, [(0, 0), (1, 0)], constant_values=True)
            groups.append((features[real], real.sum(1), chosen[real], offsets[real]))
        features, sizes, chosen, offsets = map(np.concatenate, zip(*groups, strict=True))
        prior, precision = np.zeros(features.shape[1]), np.full(features.shape[1], PRECISION)
        prior[repeat.n_counts - 1] = 1  # in proportion to the slowest faded count
        precision[-2] = BIAS_PRECISION
        weights = fit_softmax(features, sizes, chosen, offsets, prior, precision)[0]
        repeat.set_weights([weights[:-2], weights[-2] + OWN_LEAD, weights[-1]])


def _spread(blocks: list[Block], tastes: list[np.ndarray], usual: np.ndarray) -> float:
    """The standard deviation of a user's scores, so that the priors suit scores of any size."""
    variances = [
        (taste - usual[block.items])[:, : block.n_shared].var(1)
        for block, taste in zip(blocks, tastes, strict=True)
    ]
    return max(float(np.sqrt(np.concatenate(variances).mean())), 1e-6)
