"""The entries that have left a history's window, which only the user's memory still holds.

Predictions write them all, once. Training writes a sample, so that a step's cost is bounded and its
gradient still reaches the whole past.
"""

from collections.abc import Callable

import numpy as np

from tfrec.data.arrays import batches_by_length, group_offsets, pad_rows, places, ranges
from tfrec.data.histories import Stream
from tfrec.ranking.tables import States

SAMPLED = 48  # entries of each kind, for a run of impressions in training
MOST_USERS, MOST_ENTRIES = 4_096, 200_000  # that are written at a time

#: For each kind, how many of each user's first entries are meant.
Cuts = dict[str, np.ndarray]


def sampled(
    streams: dict[str, Stream], users: np.ndarray, cuts: Cuts, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Evenly spaced old entries: their events (-1 for padding), and how many each stands for."""
    lengths = sum(np.minimum(cut, SAMPLED) for cut in cuts.values())
    events = np.full((len(users), np.max(lengths, initial=1)), -1)
    marks = np.zeros((*events.shape, len(cuts)), np.float32)
    filled = np.zeros(len(users), int)
    for column, (kind, cut) in enumerate(cuts.items()):
        counts = np.minimum(cut, SAMPLED)
        owner, place = np.repeat(np.arange(len(users)), counts), places(counts)
        stride = cut[owner] / counts[owner]
        entry = ((place + rng.random(len(users))[owner]) * stride).astype(int)
        stream, cell = streams[kind], (owner, filled[owner] + place)
        events[cell] = stream.event[stream.offsets[users[owner]] + entry]
        marks[(*cell, column)] = stride
        filled += counts
    return events, marks


def written(
    streams: dict[str, Stream],
    users: np.ndarray,
    cuts: Cuts,
    write: Callable[[np.ndarray, np.ndarray], np.ndarray],
) -> States:
    """The memory at each cut. A user's cuts come together and rise, so each entry is written once.

    Args:
        streams: All the entries.
        users: The user of each cut.
        cuts: The cuts.
        write: Gives states from padded events and their marks.
    """
    has_old = sum(cuts.values()) > 0
    users, is_first = users[has_old], np.diff(users[has_old], prepend=-1) != 0
    owners, events, kinds = [], [], []
    for number, (kind, cut) in enumerate(cuts.items()):
        end, stream = cut[has_old], streams[kind]
        start = np.where(is_first, 0, np.roll(end, 1))
        owners.append(np.repeat(np.arange(len(users), dtype=np.int32), end - start))
        events.append(stream.event[ranges(stream.offsets[users] + start, end - start)])
        kinds.append(np.full(len(events[-1]), number + 1, np.int8))
    order = np.argsort(owner := np.concatenate(owners), kind="stable")
    event, kind_of = np.concatenate(events)[order], np.concatenate(kinds)[order]
    offsets = group_offsets(owner, len(users))
    starts, lengths = offsets[:-1], np.diff(offsets)
    marks_of = np.eye(len(cuts) + 1, dtype=np.float32)[:, 1:]  # kind 0 is padding

    empty = write(np.zeros((1, 1), int), np.zeros((1, 1, len(cuts)), np.float32))
    table = np.zeros((len(users) + 1, *empty.shape[1:]), np.float32)
    for rows in batches_by_length(lengths, MOST_USERS, MOST_ENTRIES):
        row_events, row_kinds = (pad_rows(x, starts[rows], lengths[rows]) for x in (event, kind_of))
        table[rows + 1] = write(row_events, marks_of[row_kinds])
    for row in np.flatnonzero(~is_first) + 1:
        table[row] += table[row - 1]
    return States((np.cumsum(has_old) * has_old).astype(np.int32), table)
