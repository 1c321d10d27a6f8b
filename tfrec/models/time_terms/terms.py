"""`TimeTerms`: the weights that a model has for trends, recency and repeats."""

from dataclasses import astuple
from typing import Any

import keras
import numpy as np

from tfrec.data.encoded import EncodedData
from tfrec.data.timeline import PAIR_HALF_LIVES, Clock, Timeline
from tfrec.layers import Repeat, TasteFade, TasteScale, Trend

LASTING_FEATURES = [0, 2, 3]  # of `Trend`: an item's popularity, repeat rate and age
LEAST_SPREAD = 1e-5  # below it, users' scores differ only by rounding


class TimeTerms(keras.layers.Layer):
    """The layers, which are solved and not stepped. As built, they change no score.

    Args:
        n_items: The number of item indices, or 0 for data without times.
        dim: The length of the user tower's "vector", or 0 if the score is no dot product.

    Attributes:
        average_user: The mean of that vector over recent users.
        spread: The standard deviation of the personal scores that `scale` is meant for.
        half_lives: Those of the faded counts that `repeat` reads, in periods.
        timeless_scale: What multiplies the model's score in a list that takes no account of time.
        count_rule: In such a list, or where repeats could not be learned, an item that the user
            has had gains `slope * max(0, confidence - start)`. This is (slope, start).
    """

    def __init__(self, n_items: int, dim: int) -> None:
        super().__init__(name="time_terms", trainable=False)
        self.trend = Trend(name="time_trend", trainable=False)
        self.repeat = Repeat(len(LASTING_FEATURES) + 1, name="time_repeat", trainable=False)
        self.fade = TasteFade(name="time_fade", trainable=False)
        self.scale = TasteScale(name="time_scale", trainable=False)
        self.average_user = self._weight("average_user", np.zeros(max(dim, 1)))
        self.spread = self._weight("spread", np.zeros(()))
        self.half_lives = self._weight("half_lives", np.array(PAIR_HALF_LIVES))
        self.timeless_scale = self._weight("timeless_scale", np.ones(()))
        self.count_rule = self._weight("count_rule", np.zeros(2))
        # Each item's faded counts, and then its count, repeats, age and the log of its interval.
        self._counts = self._weight("counts", np.zeros((n_items, self.trend.n_counts + 4)))
        self._clock = self._weight("clock", np.zeros(4), "float64")
        self.built = True

    def _weight(self, name: str, start: np.ndarray, dtype: str = "float32") -> keras.Variable:
        initializer = keras.initializers.Constant(start) if start.any() else "zeros"
        return self.add_weight(
            name=name, shape=start.shape, initializer=initializer, dtype=dtype, trainable=False
        )

    def clock(self) -> Clock | None:
        """The time scale, or None if nothing has been learned from times."""
        now, period, span, per_user = self._clock.numpy().tolist()
        return Clock(now, period, span, bool(per_user)) if period else None

    def set_clock(self, clock: Clock | None) -> None:
        self._clock.assign(np.array(astuple(clock) if clock else [0] * 4, np.float64))

    def keep_scales_for(self, spread: float, timeless_too: bool) -> None:
        """Training spreads the scores out, which must not drown the trend."""
        if min(spread, before := float(self.spread.numpy())) < LEAST_SPREAD:
            return
        for scale in (self.scale.kernel, *[self.timeless_scale] * timeless_too):
            scale.assign(scale * (before / spread))
        self.spread.assign(spread)

    def knows_repeats(self) -> bool:
        return self.clock() is not None and bool(self.repeat.bias.numpy())

    def has_count_rule(self) -> bool:
        return bool(self.count_rule.numpy()[0])

    def layout(self) -> tuple[Any, ...] | None:
        """What a scorer is built around. It can read any other weight again as it changes.

        None if the terms change no score.
        """
        if self.clock() is None and not self.has_count_rule():
            return None
        half_lives = self.half_lives.numpy().tolist()
        return self.clock(), self.knows_repeats(), self.has_count_rule(), half_lives

    def item_counts(self) -> dict[str, np.ndarray]:
        """`Timeline.item_counts` as of the last fit, with the events that `extend` has added."""
        faded, others = np.split(self._counts.numpy(), [self.trend.n_counts], 1)
        count, repeats, age, log_interval = others.T
        interval = np.exp(log_interval)
        return {
            "faded": faded,
            "count": count,
            "repeats": repeats,
            "age": age,
            "interval": interval,
        }

    def count(self, timeline: Timeline, clock: Clock, items: Any = slice(None)) -> None:
        """Sets the clock, and counts these items' events by it."""
        self.set_clock(clock)
        table = np.array(self._counts.numpy())
        counts = timeline.item_counts(len(table), np.array([clock.now]), clock.period, True)
        columns = [counts[name][0] for name in ("faded", "count", "repeats", "age")]
        table[items] = np.column_stack([*columns, np.log(counts["interval"][0])])[items]
        self._counts.assign(table)

    def count_added(self, old: EncodedData, new: EncodedData) -> None:
        """Counts again the items whose events have changed. The others keep their trends."""
        if (clock := self.clock()) is not None:
            changed = np.any(_digest(old, len(new.items)) != _digest(new, len(new.items)), 0)
            if changed.any():
                self.count(Timeline.of(new, clock.per_user), clock, changed)

    def item_tables(self, counts: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """From `Timeline.item_counts`, each item's trend and what `repeat` reads of it.

        "popularity" is the part of the trend that is due to the item's all-time count.
        """
        features, trend = self.trend.features(counts).numpy(), self.trend(counts).numpy()
        return {
            "trend": trend,
            "log_count": features[..., 0],
            "popularity": features[..., 0] * self.trend.kernel.numpy()[0],
            "interval": counts["interval"],
            "item": np.concatenate([features[..., LASTING_FEATURES], trend[..., None]], -1),
        }

    def set_trend(self, kernel: np.ndarray) -> None:
        """Also sets the level, so that the average event's item is neither rising nor falling."""
        counts = self.item_counts()
        rising = self.trend.features(counts).numpy()[..., 1:] @ kernel[1:]
        self.trend.kernel.assign(kernel)
        self.trend.bias.assign(-np.sum(rising * counts["count"]) / max(1, counts["count"].sum()))


def _digest(data: EncodedData, n_items: int) -> np.ndarray:
    """The number of each item's positive events, and the sum of their times."""
    digest = np.zeros((2, n_items))
    for events in (data.events, data.guests):
        liked = data.positive(events)
        for row, values in enumerate((liked, liked * events.columns["time"])):
            digest[row] += np.bincount(events.item, values, n_items)
    return digest
