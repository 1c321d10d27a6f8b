"""The items that users have had: how often and how long ago, from stored and fresh events."""

import numpy as np
import tensorflow as tf

from tfrec.data.arrays import last_of_groups, sort_order
from tfrec.data.encoded import EncodedData
from tfrec.data.events import is_positive, is_seen
from tfrec.data.mapped import stored
from tfrec.data.timeline import Clock, Timeline
from tfrec.ranking import history as histories
from tfrec.ranking.history import WINDOW, History
from tfrec.ranking.request import Request
from tfrec.ranking.tables import UserLists
from tfrec.ranking.top_k import cells, starts_run, take


class OwnItems:
    """Gives each user's distinct items in falling order of index, as `layers.Repeat` reads them.

    Args:
        data: The model's data.
        clock: The time scale, or None for the weights alone.
        half_lives: Those of the faded counts, in periods.
        anonymous: Holds nothing of any user.
    """

    def __init__(
        self, data: EncodedData, clock: Clock | None, half_lives: np.ndarray, anonymous: bool
    ) -> None:
        self.scale, self.clock, self.half_lives = data.scale, clock, half_lives
        self._faded = [f"faded{n}" for n in range(len(half_lives))]
        self._stored = None
        if anonymous:
            return
        pairs = Timeline.of(data).pairs(clock.period if clock else 1.0, half_lives)
        pairs |= dict(zip(self._faded, pairs.pop("faded").T, strict=True))
        pairs = _newest(pairs)
        users = pairs.pop("user")
        if clock is None:
            pairs = {name: pairs[name] for name in ("item", "weight")}
        self._stored = UserLists(users, len(data.users), pairs)

    def of(self, request: Request, newest_held: float) -> History:
        """The [users, length] pairs. Padding comes last, and has the item 0."""
        wanted = tf.ones_like(request.user)
        if request.skips_seen is not None:
            wanted -= tf.cast(request.skips_seen, tf.int32)
        parts = [] if request.history is None else [self._fresh(request.history, wanted)]
        if self._stored is not None:
            parts.append(self._stored.gather(request.user * wanted))
        pairs = histories.joined(parts)
        if self.clock is None:
            return pairs if request.history is None else _sum_runs(_by_item(pairs), ["weight"])

        if request.history is not None:  # events with no time can't be told to be one occasion
            times = pairs.get("time", tf.fill(tf.shape(pairs["item"]), np.nan))
            pairs["timed"] = tf.cast(times > histories.EARLIEST, tf.float32)
        pairs = histories.with_ages(pairs, request, newest_held)
        pairs["age"] /= self.clock.period
        if request.history is not None:
            pairs = self._merged(pairs)
        # Nothing was learned of greater ages than the log had.
        age = tf.clip_by_value(pairs["age"], 0.0, self.clock.span / self.clock.period)
        faded = tf.stack([pairs.pop(name) for name in self._faded], 2)
        faded *= 0.5 ** (tf.expand_dims(age, 2) / self.half_lives)
        return pairs | {"age": age, "faded": faded}

    def _fresh(self, given: History, wanted: tf.Tensor) -> History:
        """Each of the newest seen events as a pair of its own."""
        events = histories.completed({name: tf.reverse(x, [1]) for name, x in given.items()})
        positive = tf.cast(is_positive(events, self.scale.min_rating), tf.float32)
        pairs = {"item": events["item"], "weight": positive * events["weight"]}
        pairs["weight"] /= self.scale.typical_weight
        if self.clock is not None and "time" in events:
            pairs["time"] = events["time"]
        seen = is_seen(events) & (events["item"] > 0)
        pairs = histories.latest(pairs, seen, 1 + (WINDOW - 1) * tf.reduce_max(wanted))
        if self.clock is None:
            return pairs
        ones = tf.cast(pairs["item"] > 0, tf.float32)
        return (
            pairs | dict.fromkeys(["count", *self._faded], ones) | {"duration": tf.zeros_like(ones)}
        )

    def _merged(self, pairs: History) -> History:
        """Sums up each item's entries. Only a stored one, of which there is one, has a duration."""
        pairs = _by_item(histories.by_falling(pairs, -pairs["age"]))
        starts, age = starts_run(pairs["item"]), pairs["age"]
        ends = tf.reverse(starts_run(tf.reverse(pairs["item"], [1])), [1])
        tied = ~(starts | starts_run(age) | starts_run(pairs["timed"]))
        same_occasion = tf.cast(tied, tf.float32) * pairs["timed"]
        stored_start = tf.where(pairs["duration"] > 0, age + pairs["duration"], 0.0)
        pairs |= {
            "count": pairs["count"] - same_occasion,
            "age": tf.where(starts, age, 0.0),
            "oldest": tf.where(ends, age, 0.0),
            "stored_start": stored_start,
        }
        run = tf.cumsum(tf.cast(starts, tf.int32), axis=1) - 1
        behind = age - take(tf.scatter_nd(cells(run), pairs["age"], tf.shape(run)), run)
        for name, half_life in zip(self._faded, self.half_lives, strict=True):
            pairs[name] = (pairs[name] - same_occasion) * 0.5 ** (behind / half_life)
        names = ["count", "weight", "age", "oldest", "stored_start", *self._faded]
        merged = _sum_runs(pairs, names)
        oldest, stored_start = merged.pop("oldest"), merged.pop("stored_start")
        # Under an early `at` ages are negative, so a 0 that stands for none must not be the most.
        first = tf.where(tf.equal(stored_start, 0.0), oldest, tf.maximum(oldest, stored_start))
        return merged | {"duration": first - merged["age"]}


def find(own: tf.Tensor, candidates: tf.Tensor, can_search: bool) -> tuple[tf.Tensor, tf.Tensor]:
    """Each candidate's place among the user's own items, and whether it is there."""
    candidates += tf.zeros_like(own[:, :1])
    if can_search:
        place = tf.searchsorted(-own, -candidates)
    else:  # TFLite lacks that op
        greater = tf.expand_dims(own, 1) > tf.expand_dims(candidates, 2)
        place = tf.reduce_sum(tf.cast(greater, tf.int32), 2)
    place = tf.minimum(place, tf.shape(own)[1] - 1)
    return place, tf.equal(take(own, place), candidates) & (candidates > 0)


def _newest(pairs: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Each user's `WINDOW` latest pairs, in the order that they had."""
    counts = np.bincount(users := pairs["user"])
    if counts.max(initial=0) <= WINDOW:
        return pairs
    rows = np.flatnonzero((counts > WINDOW)[users])
    order = sort_order(*(pairs[name][rows] for name in ("user", "time", "weight")))
    kept = np.ones(len(users), bool)
    kept[rows[order]] = last_of_groups(users[rows], WINDOW)
    return {name: stored(values[kept]) for name, values in pairs.items()}


def _by_item(pairs: History) -> History:
    return histories.by_falling(pairs, pairs["item"])


def _sum_runs(pairs: History, names: list[str]) -> History:
    """One entry for each run of equal items, with the sums of these columns."""
    item = pairs["item"]
    starts = tf.cast(starts_run(item), tf.int32)
    runs, real = cells(tf.cumsum(starts, axis=1) - 1), tf.cast(item > 0, tf.float32)
    columns = {name: pairs[name] * real for name in names} | {"item": item * starts}
    return {name: tf.scatter_nd(runs, values, tf.shape(item)) for name, values in columns.items()}
