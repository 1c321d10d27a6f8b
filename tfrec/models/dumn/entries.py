"""A log as the history that DUMN reads, in which each click, unclick, like and dislike is an entry.

"click" is -1 in an entry that is only a like or a dislike. "older" counts the entries of its kind
that were cut off behind it, so that lifetime counts survive the cut.
"""

import numpy as np

from tfrec.data.arrays import ranges, sort_order
from tfrec.data.columns import FEEDBACK
from tfrec.data.encoded import EncodedData
from tfrec.data.events import Events
from tfrec.data.histories import Stream, streams
from tfrec.data.mapped import chunks, joined

# The (click, like, dislike) of an entry of each kind.
SIGNALS_OF = {"click": (1, 0, 0), "unclick": (0, 0, 0), "like": (-1, 1, 0), "dislike": (-1, 0, 1)}

Spans = dict[str, tuple[np.ndarray, np.ndarray]]


def merged(
    by_kind: dict[str, Stream], users: np.ndarray, spans: Spans
) -> tuple[np.ndarray, np.ndarray, dict[str, np.ndarray]]:
    """Some entries of each of these users, oldest first: (position in `users`, event, columns).

    Args:
        by_kind: All the entries.
        users: The users, who may repeat.
        spans: For each kind, which of each user's entries to take: (first, one past the last).
    """
    parts = []
    for kind, (first, end) in spans.items():
        stream, lengths = by_kind[kind], end - first
        entries = ranges(stream.offsets[users] + first, lengths)
        columns = np.tile(np.array([*SIGNALS_OF[kind], 0], np.float32), (len(entries), 1))
        columns[(np.cumsum(lengths) - lengths)[lengths > 0], -1] = first[lengths > 0]
        owners = np.repeat(np.arange(len(users)), lengths)
        parts.append((owners, stream.place[entries], stream.event[entries], columns))
    owners, places, events, columns = map(np.concatenate, zip(*parts, strict=True))
    order = sort_order(owners, places)
    return (
        owners[order],
        events[order],
        dict(zip((*FEEDBACK, "older"), columns[order].T, strict=True)),
    )


def stored_history(data: EncodedData, kept: int) -> tuple[Events, dict[str, np.ndarray]]:
    """Each user's latest entries of each kind."""
    n_users = len(data.users)
    by_kind, users = streams(data.events, n_users), np.arange(n_users)
    counts = {kind: np.diff(stream.offsets) for kind, stream in by_kind.items()}

    def latest(part: slice) -> dict[str, np.ndarray]:
        spans = {kind: (np.maximum(x[part] - kept, 0), x[part]) for kind, x in counts.items()}
        _, rows, columns = merged(by_kind, users[part], spans)
        return columns | {"row": rows}

    columns = joined(map(latest, chunks(n_users, len(data.events) // n_users)))
    events = data.events.take(columns.pop("row"))
    return events, columns | data.context.category_columns(events.context)
