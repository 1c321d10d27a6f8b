"""The baseline that lists what is selling now."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import keras
import numpy as np

from tfrec.data.dataset import Dataset
from tfrec.data.timeline import ITEM_HALF_LIVES, Clock, Timeline
from tfrec.models.arguments import Source
from tfrec.models.popularity import Popularity
from tfrec.models.time_terms.learning import timeline_in_order
from tfrec.models.time_terms.terms import TimeTerms
from tfrec.models.time_terms.trends import HORIZON, past_and_future, rising_kernel

JUDGED_ITEMS = 20  # at the top of a list, since users have had some of the first ten


@keras.saving.register_keras_serializable(package="tfrec")
class Trending(Popularity):
    """Recommends the items with the highest faded counts. An item's score is that count's log.

    The half-life is the longest whose lists at earlier cut-offs were as good as any. Without
    times, on a random split, and with `at="any"`, the counts are `Popularity`'s.

    Args:
        data: The training `Dataset`.
        seed: Seeds the sample of a large catalogue or audience that the half-life is chosen on.
        **kwargs: Keras's own, such as `name`.

    Examples:
        >>> Trending(train).recommend("visitor", k=5)
    """

    score_scale = "log"
    time_terms: TimeTerms

    def __init__(self, data: Source, seed: int = 0, **kwargs: Any) -> None:
        super().__init__(data, seed, learns_time=True, **kwargs)

    @classmethod
    def suits(cls, data: Dataset) -> bool:
        return data.columns.time is not None and not data.shuffled

    @property
    def half_life(self) -> float | None:
        """In seconds, or in the unit of times that are no dates. None if nothing fades."""
        clock, chosen = self.time_terms.clock(), self.time_terms.trend.kernel.numpy()[4:].argmax()
        return None if clock is None else clock.period * ITEM_HALF_LIVES[chosen]

    def list_scores(self, counts: np.ndarray) -> np.ndarray:
        return np.log1p(counts)

    def around_training(self, rehearse: Any) -> AbstractContextManager[None]:
        return nullcontext()  # `solve` sets the time terms

    def solve(self) -> dict[str, float]:
        found = timeline_in_order(self.data)
        self.time_terms.set_clock(None)
        if found:
            self.time_terms.count(*found)
            self.choose_half_lives(*found)
        return super().solve()

    def choose_half_lives(self, timeline: Timeline, clock: Clock) -> None:
        n_items = len(self.data.items)
        counts, chosen = past_and_future(timeline, clock, n_items, self.seed, with_repeats=True)
        lists = np.argsort(-counts["faded"][:, :, : len(ITEM_HALF_LIVES)], 1)[:, :JUDGED_ITEMS]
        hits = np.take_along_axis(chosen[:, :, None], lists, 1)
        gains = 1 / np.log2(np.arange(hits.shape[1]) + 2) @ hits  # [cuts, half-lives]
        # A few promotions can decide the mean, so take the longest that is within its error.
        behind = gains[:, [gains.mean(0).argmax()]] - gains
        close = behind.mean(0) <= behind.std(0) / np.sqrt(len(gains) / HORIZON)
        self.time_terms.set_trend(rising_kernel(int(np.flatnonzero(close)[-1])))
