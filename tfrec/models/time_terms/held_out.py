"""Requests as they would have been made at earlier cut-offs, with what the users chose next."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfrec.data.arrays import batches_by_length, marked, pad_rows, ranges, user_time_keys
from tfrec.data.encoded import EncodedData
from tfrec.data.events import is_seen
from tfrec.data.timeline import Clock, Timeline, newest_positions
from tfrec.ranking.history import WINDOW
from tfrec.ranking.interface import Scoring
from tfrec.ranking.request import Request

# Enough to fix a few dozen weights, and little beside the training of a log that has more.
MOST_ROWS = 4_096
EVENT_SHARE, EVENT_BOUNDS = 0.6, (100_000, 1_000_000)  # in all the rows' histories
FEWEST_RETURNING = 50
BATCH_ROWS, BATCH_EVENTS = 1_024, 50_000


def event_times(data: EncodedData, per_user: bool) -> np.ndarray:
    """The events' times as `Timeline.of` has them."""
    times = data.events.columns["time"]
    return times - newest_positions(data)[data.events.user] if per_user else times


class Moments(NamedTuple):
    """Some users, each at one time."""

    users: np.ndarray
    at: np.ndarray


def active_at(timeline: Timeline, cuts: np.ndarray) -> Moments:
    """At each cut, the users who had an event before it and have one after it."""
    known = timeline.known
    users = [
        np.flatnonzero(
            np.logical_and(*(marked(known.user[x], known.user.max() + 1) for x in sides))
        )
        for sides in ((known.time <= cut, known.time > cut) for cut in cuts)
    ]
    return Moments(np.concatenate(users), np.repeat(cuts, [len(x) for x in users]))


def visits_after(timeline: Timeline, cut: float) -> Moments:
    """Each user at each time after the cut at which they had an event."""
    later = (timeline.time > cut) & (timeline.user > 0)
    visits = np.unique(user_time_keys(timeline.user[later], timeline.time[later]))
    return Moments(visits.real.astype(np.int32), visits.imag)


def held_out_moments(timeline: Timeline, cuts: np.ndarray) -> Moments:
    """In a log of sessions nobody comes back, and what follows within a visit has to do."""
    moments = active_at(timeline, cuts)
    if len(moments.users) >= FEWEST_RETURNING:
        return moments
    return Moments(*map(np.append, moments, visits_after(timeline, cuts[0])))


def sample_requests(
    model: Scoring,
    clock: Clock,
    moments: Moments,
    trained_until: float,
    seed: int,
    share: float = 1,
) -> Iterator[tuple[Moments, Request]]:
    """Batches of moments, as new users whose histories are the events up to then.

    `share` makes the largest sample smaller.
    """
    events, times = model.data.events, event_times(model.data, clock.per_user)
    rng, (users, at) = np.random.default_rng(seed), moments
    sample = rng.permutation(len(users))[: int(share * MOST_ROWS)]
    users, at = users[sample], at[sample]
    usable = is_seen(events.signals()) & np.isin(events.user, users, kind="table")
    rows = events.order[usable[events.order]]
    keys = user_time_keys(events.user[rows], times[rows])
    ends = np.searchsorted(keys, user_time_keys(users, at), "right")
    lengths = np.minimum(ends - np.searchsorted(events.user[rows], users), WINDOW)
    most_events = share * np.clip(EVENT_SHARE * len(events), *EVENT_BOUNDS)

    signals = {role: x for role, x in events.signals().items() if role in events.columns}
    columns = signals | {"item": events.item, "time": times}
    affordable = lengths[np.cumsum(lengths) <= most_events]
    for batch in batches_by_length(affordable, BATCH_ROWS, BATCH_EVENTS):
        places = pad_rows(rows, (ends - lengths)[batch], lengths[batch])
        history = {name: values[places] for name, values in columns.items()}
        history["item"] *= np.arange(places.shape[1]) < lengths[batch, None]
        history["unfitted"] = (history["time"] > trained_until).astype(np.float32)
        given = (history, model.user_tables(users[batch]), at[batch])
        history, user_rows, now = tf.nest.map_structure(tf.constant, given)
        request = Request(tf.zeros(len(batch), tf.int32), history, user_rows=user_rows, at=now)
        yield Moments(users[batch], at[batch]), request


def next_choices(
    timeline: Timeline, users: np.ndarray, after: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The distinct items that each row's user liked after its time, as (row, item, is new)."""
    starts, ends = timeline.user_starts(users), timeline.user_starts(users + 1)
    places, row = ranges(starts, ends - starts), np.repeat(np.arange(len(users)), ends - starts)
    is_new = np.isnan(timeline.gap[places])
    first = (timeline.time[places] > after[row]) & (
        is_new | (timeline.time[places - 1] <= after[row])
    )
    chosen = first & (timeline.weight[places] > 0)
    return row[chosen], timeline.item[places[chosen]], is_new[chosen]
