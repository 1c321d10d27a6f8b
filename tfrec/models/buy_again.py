"""The baseline that lists what each user has had before."""

from itertools import product

import keras
import numpy as np

from tfrec.data.arrays import pair_keys, places
from tfrec.data.dataset import Dataset
from tfrec.data.timeline import Clock, Timeline
from tfrec.layers.repeat import ASSUMED_WEIGHT
from tfrec.models.time_terms.held_out import MOST_ROWS, next_choices
from tfrec.models.trending import Trending

HALF_LIVES = (16.0, 4.0, 2.0, 1.0, 1 / 2, 1 / 8)  # in periods
TREND_WEIGHTS = (0.001, 0.1, 0.3)  # among a user's own items. The least only breaks ties.
LEAD = 50.0  # in log counts: more than any trend, so a user's own items come first
COUNT_SLOPE = 1_000.0  # without times: so steep that popularity only breaks ties
K = 10
REPEAT_SHARE = 0.01  # of the events, from which on the baseline is worth comparing with


@keras.saving.register_keras_serializable(package="tfrec")
class BuyAgain(Trending):
    """Recommends a user's own items by their faded counts, and then what is trending.

    Ask for its lists with `exclude_seen=False`: without the user's own items they are `Trending`'s.
    The half-life, and how much the trend counts among own items, are chosen on the last period.
    Without times, own items come by their total weight.

    Args:
        data: The training `Dataset`.
        seed: Seeds the sample of a large catalogue or audience that the half-life is chosen on.
        **kwargs: Keras's own, such as `name`.

    Examples:
        >>> BuyAgain(train).recommend([1, 2], exclude_seen=False)
    """

    @classmethod
    def suits(cls, data: Dataset) -> bool:
        pairs = data.interactions[[data.columns.user, data.columns.item]]
        return bool(pairs.duplicated().mean() >= REPEAT_SHARE)

    def solve(self) -> dict[str, float]:
        self.time_terms.count_rule.assign([COUNT_SLOPE, 0])
        return super().solve()

    def choose_half_lives(self, timeline: Timeline, clock: Clock) -> None:
        super().choose_half_lives(timeline, clock)
        terms, cut = self.time_terms, clock.now - clock.period
        active = np.unique(timeline.user[(timeline.time > cut) & (timeline.user > 0)])
        users = np.random.default_rng(self.seed).permutation(active)[:MOST_ROWS]
        row, item, _ = next_choices(timeline, users, np.full(len(users), cut))
        earlier = timeline.take(np.isin(timeline.user, users) & (timeline.time <= cut))
        pairs = earlier.pairs(clock.period, np.array(HALF_LIVES))
        hits = np.isin(pair_keys(pairs["user"], pairs["item"]), pair_keys(users[row], item))
        gains = (
            hits
            / np.sqrt(np.bincount(users[row], minlength=len(self.data.users)).clip(1))[
                pairs["user"]
            ]
        )
        ranks = places(np.bincount(pairs["user"]))
        discounts = (ranks < K) / np.log2(ranks + 2)
        ages = (cut - pairs["time"]) / clock.period
        faded = pairs["faded"] * 0.5 ** (ages[:, None] / HALF_LIVES)
        counts = timeline.item_counts(len(self.data.items), np.array([cut]), clock.period)
        trend = terms.item_tables(counts)["trend"][0, pairs["item"]]

        def quality(setting: tuple[int, float]) -> float:
            scores = np.log(faded[:, setting[0]] + ASSUMED_WEIGHT) + setting[1] * trend
            return discounts @ gains[np.lexsort((-scores, pairs["user"]))]

        best, trend_weight = max(product(range(len(HALF_LIVES)), TREND_WEIGHTS), key=quality)
        terms.half_lives.assign(np.full(terms.half_lives.shape, HALF_LIVES[best]))
        only_first = np.arange(terms.repeat.kernel.shape[0]) == 0
        terms.repeat.set_weights([only_first, np.float32(LEAD), np.float32(trend_weight - 1)])
