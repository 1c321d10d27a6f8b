"""The four histories of an impression log, for any user at any time."""

from dataclasses import dataclass

import numpy as np

from tfrec.data.arrays import group_offsets, sort_order, user_time_keys
from tfrec.data.events import Events
from tfrec.data.mapped import chunks, group_chunks, joined, stored

KINDS = ("click", "unclick", "like", "dislike")


@dataclass(frozen=True)
class Stream:
    """The entries of one kind, by user and then by the time at which they became known.

    Attributes:
        keys: Their `user_time_keys`.
        offsets: Where each user's entries start.
        event: The event that each came from.
        place: Puts one user's entries of all kinds in order.
    """

    keys: np.ndarray
    offsets: np.ndarray
    event: np.ndarray
    place: np.ndarray

    def count_before(self, users: np.ndarray, times: np.ndarray) -> np.ndarray:
        """How many of each user's entries are strictly earlier than the time."""
        return _count_before(self.keys, self.offsets, users, times)


def streams(events: Events, n_users: int) -> dict[str, Stream]:
    """A stream for each of `KINDS`. Events with unknown items are left out.

    Feedback enters at its own time. An impression is an unclick if it had no click before the
    user's next impression, which is all that could be known then.
    """
    parts = group_chunks(group_offsets(events.user, n_users))
    found = joined(_entries(events, events.order[part]) for part in parts)

    def stream(kind: str) -> Stream:
        keys, event, place = (found[f"{kind}/{name}"] for name in ("keys", "event", "place"))
        return Stream(keys, group_offsets(events.user[event], n_users), event, place)

    return {kind: stream(kind) for kind in KINDS}


def _entries(events: Events, rows: np.ndarray) -> dict[str, np.ndarray]:
    """The streams' columns for these rows, which are all of some users', by user and time."""
    users, items, shown = events.user[rows], events.item[rows], events.columns["time"][rows]
    keys = user_time_keys(users, shown)
    following = np.append(keys, -1)[np.searchsorted(keys, keys, side="right")]
    next_shown = np.where(following.real == keys.real, following.imag, np.inf)
    known_at = np.full((len(KINDS), len(rows)), np.nan)
    for times, kind in zip(known_at, KINDS, strict=True):
        if kind == "unclick":
            times[:] = np.where(known_at[KINDS.index("click")] < next_shown, np.nan, shown)
        elif kind in events.columns:
            times[:] = events.columns[kind][rows]

    kinds, source = np.nonzero(~np.isnan(known_at) & (items > 0))
    times = known_at[kinds, source]
    merged = sort_order(users[source], times, items[source])
    kinds, source, times = kinds[merged], source[merged], times[merged]
    columns = {}
    for number, kind in enumerate(KINDS):
        place = np.flatnonzero(kinds == number).astype(np.int32)
        columns[f"{kind}/keys"] = user_time_keys(users[source[place]], times[place])
        columns[f"{kind}/event"], columns[f"{kind}/place"] = rows[source[place]], place
    return columns


def earlier_totals(groups: np.ndarray, times: np.ndarray, known_at: np.ndarray) -> np.ndarray:
    """For each row, how many rows of its group have a `known_at` strictly before its time.

    It is many times quicker on rows that come by group and time.
    """
    happened = ~np.isnan(known_at)
    keys = np.sort(user_time_keys(groups[happened], known_at[happened]), kind="stable")
    starts = group_offsets(groups[happened], groups.max() + 1)
    return _count_before(keys, starts, groups, times)


def _count_before(
    keys: np.ndarray, offsets: np.ndarray, groups: np.ndarray, times: np.ndarray
) -> np.ndarray:
    counts = np.empty(len(groups), np.int32)
    for rows in chunks(len(groups)):
        ends = np.searchsorted(keys, user_time_keys(groups[rows], times[rows]))
        counts[rows] = ends - offsets[groups[rows]]
    return stored(counts)
