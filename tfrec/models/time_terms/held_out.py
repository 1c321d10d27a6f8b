"""Requests as they would have been made at earlier cut-offs, with what the users chose next."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from tfrec.data.arrays import batches_by_length, group_offsets, pad_rows, ranges
from tfrec.data.encoded import EncodedData
from tfrec.data.events import is_seen
from tfrec.data.timeline import Clock, Timeline, newest_positions
from tfrec.ranking.history import WINDOW
from tfrec.ranking.interface import Scoring
from tfrec.ranking.request import Request

# Enough to fix a few dozen weights, and little beside the training of a log that has more.
MOST_ROWS = 4_096
EVENT_SHARE, EVENT_BOUNDS = 0.6, (100_000, 1_000_000)  # in all the rows' histories
BATCH_ROWS, BATCH_EVENTS = 1_024, 50_000


def event_times(data: EncodedData, per_user: bool) -> np.ndarray:
    """The events' times as `Timeline.of` has them."""
    times = data.events.columns["time"]
    return times - newest_positions(data)[data.events.user] if per_user else times


@dataclass(frozen=True)
class Moments:
    """Some users, each at one cut-off.

    Attributes:
        users: Each row's user.
        cut: The place of its cut-off among those that were given.
        request: The rows as new users, whose histories are their events up to the cut-off.
    """

    users: np.ndarray
    cut: np.ndarray
    request: Request


def sample_moments(
    model: Scoring,
    data: EncodedData,
    clock: Clock,
    cuts: np.ndarray,
    active: list[np.ndarray],
    seed: int,
    share: float = 1.0,
) -> Iterator[Moments]:
    """Batches of those `active` users of each cut who had seen something by then.

    `share` makes the largest sample smaller.
    """
    events, times = data.events, event_times(data, clock.per_user)
    rows = events.order[is_seen(events.signals())[events.order]]
    owners = events.user[rows]
    counts = [np.bincount(owners, times[rows] <= cut, len(data.users)) for cut in cuts]
    users = np.concatenate(active)
    cut = np.repeat(np.arange(len(cuts)), [len(x) for x in active])
    earlier = np.array(counts, int)[cut, users]
    lengths = np.minimum(earlier, WINDOW)
    starts = group_offsets(owners, len(data.users))[users] + earlier - lengths
    sample = np.random.default_rng(seed).permutation(np.flatnonzero(earlier))[
        : int(share * MOST_ROWS)
    ]
    most_events = share * np.clip(EVENT_SHARE * len(events), *EVENT_BOUNDS)
    sample = sample[np.cumsum(lengths[sample]) <= most_events]

    signals = {role: x for role, x in events.signals().items() if role in events.columns}
    columns = signals | {"item": events.item, "time": times}
    for batch in batches_by_length(lengths[sample], BATCH_ROWS, BATCH_EVENTS):
        batch = sample[batch]
        places = pad_rows(rows, starts[batch], lengths[batch])
        history = {name: values[places] for name, values in columns.items()}
        history["item"] *= np.arange(places.shape[1]) < lengths[batch, None]
        history["unfitted"] = np.float32(history["time"] > cuts[0])
        given = (history, model.user_tables(users[batch]), cuts[cut[batch]])
        history, user_rows, at = tf.nest.map_structure(tf.constant, given)
        request = Request(tf.zeros(len(batch), tf.int32), history, user_rows=user_rows, at=at)
        yield Moments(users[batch], cut[batch], request)


def next_choices(
    timeline: Timeline, users: np.ndarray, after: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The distinct items that each row's user liked after its time, as (row, item, is new)."""
    starts, ends = (np.searchsorted(timeline.user, users, side) for side in ("left", "right"))
    places, row = ranges(starts, ends - starts), np.repeat(np.arange(len(users)), ends - starts)
    is_new = np.isnan(timeline.gap[places])
    first = (timeline.time[places] > after[row]) & (
        is_new | (timeline.time[places - 1] <= after[row])
    )
    chosen = first & (timeline.weight[places] > 0)
    return row[chosen], timeline.item[places[chosen]], is_new[chosen]
