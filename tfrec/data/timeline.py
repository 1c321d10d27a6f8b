"""A log in time: its time scale, and the faded counts of its items and (user, item) pairs."""

from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from functools import cached_property

import numpy as np

from tfrec.data.arrays import group_offsets, pair_keys
from tfrec.data.encoded import EncodedData
from tfrec.data.events import Events
from tfrec.data.mapped import chunks, group_chunks, joined, stored

# Ages and half-lives are counted in periods. A period is the time that the newest events cover:
# enough of them to learn from, but no more than this share of a small log, or less of a large one.
PERIOD_EVENTS = 100_000
PERIOD_SHARES = (0.02, 0.12)
ITEM_HALF_LIVES = (1 / 32, 1 / 8, 1 / 2, 2.0)
FIRST_TIME_HALF_LIVES = (1 / 8, 1 / 2)  # of the events that were their user's first with the item
PAIR_HALF_LIVES = (1 / 2, 4.0)
INSTANT = 1 / 64  # added to an age before its logarithm is taken
# An event from after the last fit counts for more than one at the time of that fit, so that no
# other item's count has to change. This bounds how much more.
NEWEST_WEIGHT = 2.0
ASSUMED_GAPS = 3  # of one period each, that an item's usual interval starts with
SAME_START = 0.8  # times are each user's own positions if this share of users start at one value


@dataclass(frozen=True)
class Clock:
    """The time scale of a log. It stays fixed until the next fit.

    Attributes:
        now: The time of the newest event.
        period: The unit of ages and half-lives.
        span: The age of the oldest event. Nothing is known of greater ages.
        per_user: Whether times are each user's own positions, so that no two users' compare.
    """

    now: float
    period: float
    span: float
    per_user: bool


@dataclass(frozen=True)
class Timeline:
    """The seen events, by (user, item) pair and then by time. Guests come first, as user 0.

    A user's events with one item at one time are one occasion, and have one row here.

    Attributes:
        user: Each occasion's user.
        item: Its item.
        time: Its time, or 0 where the data has none.
        weight: The weight of its positive events, in typical weights.
        gap: The time since the pair's previous occasion, or NaN.
    """

    user: np.ndarray
    item: np.ndarray
    time: np.ndarray
    weight: np.ndarray
    gap: np.ndarray

    @classmethod
    def of(cls, data: EncodedData, per_user: bool = False) -> "Timeline":
        """With `per_user`, times count from each user's newest trained event."""
        newest = newest_positions(data) if per_user else None

        def occasions(events: Events) -> dict[str, np.ndarray]:
            events = events if events.item.all() else events.take(events.item > 0)
            user, item = events.user, events.item
            time = events.columns.get("time", np.zeros(len(events)))
            time = time if newest is None else time - newest[user]
            repeated = (np.diff(pair_keys(user, item), prepend=-1) == 0) & (user > 0)
            gap = np.where(repeated, np.diff(time, prepend=0), np.nan)
            starts = np.flatnonzero(gap != 0)
            weight = np.add.reduceat(events.signals()["weight"] * data.positive(events), starts)
            columns = {"user": user, "item": item, "time": time, "gap": gap}
            found = {name: values[starts] for name, values in columns.items()}
            return found | {"weight": weight / np.float32(data.scale.typical_weight)}

        sources = [data.events] if per_user else [data.guests, data.events]
        return cls(**joined(occasions(x) for rows in sources for _, x in rows.seen_by_pair()))

    def __len__(self) -> int:
        return len(self.user)

    def take(self, rows: np.ndarray | slice) -> "Timeline":
        return Timeline(*(stored(getattr(self, field.name)[rows]) for field in fields(self)))

    def parts(self) -> Iterator["Timeline"]:
        """The occasions in chunks, so that a pass over them takes little memory."""
        return map(self.take, chunks(len(self)))

    @property
    def known(self) -> "Timeline":
        """The occasions that are not guests'."""
        return self.take(slice(self.user_starts(np.ones(1))[0], None))

    def user_starts(self, users: np.ndarray) -> np.ndarray:
        """Where each of these users' occasions start."""
        return np.searchsorted(self.user, users.astype(self.user.dtype))

    def of_items(self, items: np.ndarray) -> "Timeline":
        """The occasions of these items, which are sorted, with each item's place as its index."""
        chosen = self.take(np.isin(self.item, items, kind="table"))
        return replace(chosen, item=np.searchsorted(items, chosen.item))

    @cached_property
    def _sorted_times(self) -> np.ndarray:
        return stored(np.sort(self.known.time))

    def cuts(self, periods: np.ndarray) -> np.ndarray:
        """The distinct times at which the log ended, so many periods' worth of events ago.

        They come oldest first. Each is the time of an event, and has events after it.
        """
        times = self._sorted_times
        if not len(times) or times[0] == times[-1]:
            return times[:0]
        n_events = np.clip(PERIOD_EVENTS, *np.multiply(PERIOD_SHARES, len(times)))
        last = np.searchsorted(times, times[-1]) - 1
        rows = np.minimum(len(times) - 1 - np.ceil(periods * n_events).astype(int), last)
        return np.unique(times[rows[rows >= 0]])

    def clock(self, per_user: bool) -> Clock | None:
        """The time scale, or None if all the events have one time."""
        start = self.cuts(np.ones(1))
        if not len(start):
            return None
        oldest, now = self._sorted_times[[0, -1]]
        return Clock(float(now), float(now - start[0]), float(now - oldest), per_user)

    def item_counts(
        self, n_items: int, cuts: np.ndarray, period: float, with_later: bool = False
    ) -> dict[str, np.ndarray]:
        """The inputs of `layers.Trend` at each of these rising times, as [cuts, items, ...].

        An item's numbers depend on its own positive events alone.

        Args:
            n_items: The number of item indices.
            cuts: The times.
            period: The unit of ages.
            with_later: Whether the last cut also counts the events after it.
        """
        half_lives = [*ITEM_HALF_LIVES, *FIRST_TIME_HALF_LIVES, np.inf, np.inf, np.inf]
        sums = np.zeros((len(half_lives), (len(cuts) + 1) * n_items))
        first = np.full(n_items, np.inf)
        for part in self.parts():
            liked = part if part.weight.all() else part.take(part.weight > 0)
            step = np.searchsorted(cuts[:-1] if with_later else cuts, liked.time)
            ages = (np.append(cuts, cuts[-1])[step] - liked.time) / period
            cells, repeated = step * n_items + liked.item, ~np.isnan(liked.gap)
            terms = [_faded(ages, h) for h in ITEM_HALF_LIVES]
            terms += [_faded(ages, h) * ~repeated for h in FIRST_TIME_HALF_LIVES]
            log_gap = np.where(repeated, np.log(liked.gap / period + INSTANT), 0)
            terms += [np.ones(len(liked)), repeated.astype(float), log_gap]
            for totals, values in zip(sums, terms, strict=True):
                np.add.at(totals, cells, values)
            np.minimum.at(first, liked.item, liked.time)

        def running(totals: np.ndarray, half_life: float) -> np.ndarray:
            totals = totals.reshape(-1, n_items)[:-1].astype(np.float32)
            for k, kept in enumerate(_faded(np.diff(cuts) / period, half_life)):
                totals[k + 1] += kept * totals[k]
            return totals

        *faded, count, repeats, log_gaps = map(running, sums, half_lives)
        return {
            "faded": np.stack(faded, 2),
            "count": count,
            "repeats": repeats,
            "age": np.maximum((cuts[:, None] - first) / period, 0).astype(np.float32),
            "interval": np.exp(log_gaps / (repeats + ASSUMED_GAPS)),
        }

    def pairs(self, period: float, half_lives: np.ndarray) -> dict[str, np.ndarray]:
        """Each known user's pairs, as they stood at their last occasion.

        Returns:
            user, item: The pair.
            time: The time of its last occasion.
            duration: The periods from its first occasion to its last.
            count: The number of its occasions.
            weight: Their total weight.
            faded: Their count at each half-life, [pairs, half-lives].
        """
        known = self.known
        parts = group_chunks(group_offsets(known.user, 1))
        return joined(known.take(rows)._pairs(period, half_lives) for rows in parts)

    def _pairs(self, period: float, half_lives: np.ndarray) -> dict[str, np.ndarray]:
        starts = np.flatnonzero(np.isnan(self.gap))
        count = np.diff(starts, append=len(self))
        time = self.time[starts + count - 1]
        ages = ((np.repeat(time, count) - self.time) / period).astype(np.float32)
        faded = [np.add.reduceat(_faded(ages, float(h)), starts) for h in half_lives]
        return {
            "user": self.user[starts],
            "item": self.item[starts],
            "time": time,
            "duration": ages[starts],
            "count": count.astype(np.float32),
            "weight": np.add.reduceat(self.weight, starts),
            "faded": np.stack(faded, 1),
        }


def _faded(ages: np.ndarray, half_life: float) -> np.ndarray:
    return np.exp2(np.minimum(-ages / half_life, float(np.log2(NEWEST_WEIGHT))))


def has_own_positions(data: EncodedData) -> bool:
    """Whether the times number each user's events, or count from each user's first."""
    if data.columns.dated:
        return False
    first = np.full(len(data.users), np.inf)
    np.minimum.at(first, data.events.user, data.events.columns["time"])
    counts = np.unique(first[np.isfinite(first)], return_counts=True)[1]
    return bool(counts.max() >= SAME_START * counts.sum())


def newest_positions(data: EncodedData) -> np.ndarray:
    """Each user's newest time among the trained events, or else among all."""
    events, newest = data.events, np.full((2, len(data.users)), -np.inf)
    np.maximum.at(newest, (events.trained.astype(int), events.user), events.columns["time"])
    return np.where(np.isfinite(newest[1]), newest[1], newest[0])
