"""The four histories of an impression log, for any user at any time."""

from dataclasses import dataclass

import numpy as np

from tfrec.data.arrays import group_offsets, sort_order, user_time_keys
from tfrec.data.events import Events

KINDS = ("click", "unclick", "like", "dislike")


@dataclass(frozen=True)
class Stream:
    """The entries of one kind, by user and then by the time at which they became known.

    Attributes:
        keys: Their `user_time_keys`.
        offsets: Where each user's entries start.
        event: The event that each came from.
        place: Its place among the entries of all kinds.
    """

    keys: np.ndarray
    offsets: np.ndarray
    event: np.ndarray
    place: np.ndarray

    def count_before(self, users: np.ndarray, times: np.ndarray) -> np.ndarray:
        """How many of each user's entries are strictly earlier than the time."""
        return (
            np.searchsorted(self.keys, user_time_keys(users, times)) - self.offsets[users]
        ).astype(np.int32)


def streams(events: Events, n_users: int) -> dict[str, Stream]:
    """A stream for each of `KINDS`. Events with unknown items are left out.

    Feedback enters at its own time. An impression is an unclick if it had no click before the
    user's next impression, which is all that could be known then.
    """
    shown, never = events.columns["time"], np.full(len(events), np.nan)
    order = events.order
    keys = user_time_keys(events.user[order], shown[order])
    following = np.append(keys, -1)[np.searchsorted(keys, keys, side="right")]
    next_shown = np.empty(len(events))
    next_shown[order] = np.where(following.real == keys.real, following.imag, np.inf)
    known_at = {kind: events.columns.get(kind, never) for kind in KINDS}
    known_at["unclick"] = np.where(known_at["click"] < next_shown, np.nan, shown)

    rows = [order[~np.isnan(known_at[kind][order]) & (events.item[order] > 0)] for kind in KINDS]
    event = np.concatenate(rows).astype(np.int32)
    kinds = np.repeat(np.arange(4, dtype=np.int8), [len(x) for x in rows])
    times = np.concatenate([known_at[kind][x] for kind, x in zip(KINDS, rows, strict=True)])
    merged = sort_order(events.user[event], times, events.item[event])
    event, kinds, times = event[merged], kinds[merged], times[merged]
    users = events.user[event]

    def stream(place: np.ndarray) -> Stream:
        return Stream(
            user_time_keys(users[place], times[place]),
            group_offsets(users[place], n_users),
            event[place],
            place,
        )

    return {kind: stream(np.flatnonzero(kinds == number)) for number, kind in enumerate(KINDS)}


def earlier_totals(groups: np.ndarray, times: np.ndarray, known_at: np.ndarray) -> np.ndarray:
    """For each row, how many rows of its group have a `known_at` strictly before its time.

    It is many times quicker on rows that come by group and time.
    """
    happened = ~np.isnan(known_at)
    keys = np.sort(user_time_keys(groups[happened], known_at[happened]), kind="stable")
    starts = group_offsets(groups[happened], groups.max() + 1)
    return (np.searchsorted(keys, user_time_keys(groups, times)) - starts[groups]).astype(np.int32)
