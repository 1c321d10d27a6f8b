"""Events as arrays, and the one rule for what is positive and what is seen."""

import copy
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from tfrec.data.arrays import group_offsets, pair_keys, sort_order
from tfrec.data.columns import FEEDBACK, LATE, Columns, get_column, refuse_cells, to_numbers
from tfrec.data.feedback import feedback_times
from tfrec.data.fields import resized
from tfrec.data.ids import clean_ids, hash_spelling, missing_ids
from tfrec.data.mapped import group_chunks, joined, stored
from tfrec.data.matching import find_latest_before, find_twins
from tfrec.data.times import to_seconds

# What an event says about its item, and the default where the data has no such column.
SIGNALS = {"rating": np.nan, "weight": 1.0, "click": 1.0, "like": 0.0, "dislike": 0.0}


def is_seen(signals: Mapping[str, Any]) -> Any:
    """Any event but an unclicked impression. Takes arrays or tensors."""
    return signals["click"] > 0


def is_positive(signals: Mapping[str, Any], min_rating: float) -> Any:
    """Any event that is not rated low, left unclicked or disliked. Takes arrays or tensors."""
    rating = signals["rating"]
    # Not `~(rating < min_rating)`: TensorFlow rewrites that as `>=`, which is false for no rating.
    good_enough = (rating >= min_rating) | (rating != rating)
    return is_seen(signals) & good_enough & (signals["dislike"] <= 0)


def parse_columns(frame: pd.DataFrame, columns: Columns) -> dict[str, np.ndarray]:
    """Reads and checks those of the columns beside user and item that the frame has, by role."""
    given = {
        role: get_column(frame, name, "events")
        for role, name in columns.by_role().items()
        if name in frame.columns
    }
    parsed = {}
    if "time" in given:
        parsed["time"] = stored(to_seconds(given["time"], columns.dated))
        refuse_cells(given["time"], np.isnan(parsed["time"]), "has a missing time")
    for role in ("rating", "weight"):
        if role in given:
            numbers = to_numbers(given[role])
            refuse_cells(given[role], np.abs(numbers) > 1e18, "has a number that is too large")
            parsed[role] = stored(numbers.astype(np.float32))
    if "weight" in given:
        refuse_cells(given["weight"], np.isnan(parsed["weight"]), "has a missing weight")
    for role in FEEDBACK:
        if role in given:
            parsed[role] = stored(feedback_times(given[role], parsed.get("time"), columns.dated))
    if "order" in given:
        parsed["order"] = stored(_order_codes(given["order"]))
    if LATE in frame.columns and "time" in parsed and not parsed.keys().isdisjoint(FEEDBACK):
        parsed[LATE] = ~np.isnan(feedback_times(frame[LATE], None, False))
    return parsed


def _order_codes(column: pd.Series) -> np.ndarray:
    """A float for each order's id, which is the same in every file, or NaN where it has none."""
    present = ~missing_ids(column)
    codes = np.full(len(column), np.nan)
    codes[present] = hash_spelling(clean_ids(column[present])) >> 11  # a float holds 53 bits
    return codes


def signals_of(columns: Mapping[str, np.ndarray], n_rows: int) -> dict[str, np.ndarray]:
    """Every one of `SIGNALS` as floats, with feedback as 0 or 1."""
    signals = {}
    for role, default in SIGNALS.items():
        values = columns.get(role)
        if values is None:
            values = np.broadcast_to(np.float32(default), n_rows)
        elif role in FEEDBACK:
            values = (~np.isnan(values)).astype(np.float32)
        signals[role] = values
    return signals


@dataclass(frozen=True)
class Events:
    """Events by index. Large columns are memory-mapped.

    Attributes:
        user: The user's index in each event.
        item: The item's index.
        columns: By role, the other columns that the data has. Feedback is its time, or NaN. An
            order is a hash of its id, or NaN.
        context: The event's own features.
        trained: Whether a model has been fitted to the event.
    """

    user: np.ndarray
    item: np.ndarray
    columns: dict[str, np.ndarray]
    context: sparse.csr_array
    trained: np.ndarray

    def __post_init__(self) -> None:
        for name in ("user", "item"):
            object.__setattr__(self, name, stored(getattr(self, name)))
        object.__setattr__(self, "columns", {role: stored(x) for role, x in self.columns.items()})
        for name in ("data", "indices", "indptr") if self.context.nnz else ():
            setattr(self.context, name, stored(getattr(self.context, name)))

    @classmethod
    def empty(cls) -> "Events":
        none = np.zeros(0, np.int32)
        return cls(none, none, {}, sparse.csr_array((0, 1), dtype=np.float32), none > 0)

    def __len__(self) -> int:
        return len(self.user)

    def take(self, rows: np.ndarray | slice) -> "Events":
        if isinstance(rows, np.ndarray) and rows.dtype == bool:
            rows = np.flatnonzero(rows)
        user, item = stored(self.user[rows]), stored(self.item[rows])
        columns = {role: stored(values[rows]) for role, values in self.columns.items()}
        return Events(user, item, columns, self._context_of(rows, len(user)), self.trained[rows])

    def _context_of(self, rows: np.ndarray | slice, n_rows: int) -> sparse.csr_array:
        if self.context.nnz:
            return self.context[rows]
        return sparse.csr_array((n_rows, self.context.shape[1]), dtype=np.float32)

    def of_users(self, users: np.ndarray) -> "Events":
        return self.take(np.isin(self.user, users, kind="table"))

    def signals(self) -> dict[str, np.ndarray]:
        return signals_of(self.columns, len(self))

    def marked_trained(self, chosen: np.ndarray) -> "Events":
        return self.with_trained(self.trained | chosen)

    def with_trained(self, trained: np.ndarray) -> "Events":
        """Unlike `replace`, this keeps the order and the pairs that have been found."""
        events = copy.copy(self)
        object.__setattr__(events, "trained", trained)
        return events

    @cached_property
    def _user_offsets(self) -> np.ndarray:
        return group_offsets(self.user, 1)

    @cached_property
    def order(self) -> np.ndarray:
        """The rows by user and then time. Ties go by item, so that row order changes nothing."""
        order = sort_order(self.user).astype(np.int32)
        for part in group_chunks(self._user_offsets) if "time" in self.columns else ():
            rows = order[part]
            keys = (self.user[rows], self.columns["time"][rows], self.item[rows])
            order[part] = rows[sort_order(*keys)]
        return stored(order)

    def seen_by_pair(self) -> Iterator[tuple[np.ndarray, "Events"]]:
        """The seen events by user, item and time, in chunks of whole users.

        Each chunk comes with its events' places in `order`.
        """
        for part in group_chunks(self._user_offsets):
            events = self.take(self.order[part])
            seen = np.flatnonzero(is_seen(events.signals()))
            by_pair = seen[sort_order(events.user[seen], events.item[seen])]
            yield part.start + by_pair, events.take(by_pair)

    def pairs(self) -> "Events":
        """The latest event of each seen (user, item) pair, with the pair's total weight.

        They come by user, oldest first.
        """
        rows, pairs = self._pairs
        return pairs.with_trained(self.trained[rows])

    @cached_property
    def _pairs(self) -> tuple[np.ndarray, "Events"]:
        def latest(places: np.ndarray, events: Events) -> dict[str, np.ndarray]:
            ends = np.diff(pair_keys(events.user, events.item), append=-1) != 0
            totals = np.bincount(np.cumsum(ends) - ends, events.signals()["weight"])
            by_time = sort_order(places[ends])
            last = np.flatnonzero(ends)[by_time]
            columns = {"user": events.user, "item": events.item} | events.columns
            return {name: values[last] for name, values in columns.items()} | {
                "row": self.order[places[last]],
                "weight": totals[by_time].astype(np.float32),
            }

        found = joined(latest(*chunk) for chunk in self.seen_by_pair())
        rows, user, item = (found.pop(name) for name in ("row", "user", "item"))
        context = self._context_of(rows, len(rows))
        return rows, Events(user, item, found, context, np.zeros(len(rows), bool))

    def append(self, more: "Events") -> "Events":
        if not len(self):
            return more
        width = max(self.context.shape[1], more.context.shape[1])
        return Events(
            stored(np.concatenate([self.user, more.user])),
            stored(np.concatenate([self.item, more.item])),
            {n: stored(np.concatenate([x, more.columns[n]])) for n, x in self.columns.items()},
            sparse.vstack([resized(x.context, len(x), width) for x in (self, more)], format="csr"),
            np.concatenate([self.trained, more.trained]),
        )

    def twins(self, more: "Events") -> np.ndarray:
        """For each row of `more`, the row here that is the same event, or -1."""
        return find_twins(self._table(), more._table())

    def merge(self, more: "Events") -> tuple["Events", np.ndarray]:
        """These events, in their places, and more, and where each row of `more` ended up.

        An event that is already here counts once: it takes the new values, and keeps its feedback.
        Feedback whose impression was in an earlier file joins that impression.
        """
        if LATE not in more.columns:
            return self._merge_twins(more)
        columns = dict(more.columns)
        late, more = columns.pop(LATE), replace(more, columns=columns)
        position = np.zeros(len(more), np.int64)
        events, position[~late] = self._merge_twins(more.take(~late))
        events, position[late] = events._join_feedback(more.take(late))
        return events, position

    def _merge_twins(self, more: "Events") -> tuple["Events", np.ndarray]:
        if not len(self):
            return more, np.arange(len(more))
        twins = self.twins(more)
        held = twins >= 0
        position = np.where(held, twins, len(self) + np.cumsum(~held) - 1)
        if not held.any():
            return self.append(more), position
        both = self.append(more)  # a copy, in which the rows that were sent again are edited
        old, new = twins[held], len(self) + np.flatnonzero(held)
        both.trained[new] = both.trained[old]
        for role, values in both.columns.items():
            if role == "time":
                values[new] = values[old]
            elif role in FEEDBACK:
                # A file in a coarser unit may put the feedback just before the held time.
                shown = both.columns["time"][old] if "time" in both.columns else 0
                given = np.maximum(values[new], shown)
                values[new] = np.where(np.isnan(values[old]), given, values[old])
            both.trained[new] &= _equal(values[old], values[new])
        source = np.arange(len(self) + (~held).sum())
        source[position] = len(self) + np.arange(len(more))
        return both.take(source), position

    def _join_feedback(self, late: "Events") -> tuple["Events", np.ndarray]:
        impressions = find_latest_before(self._table(), late._table())
        found = impressions >= 0
        columns, trained = dict(self.columns), self.trained.copy()
        for role in columns.keys() & FEEDBACK:
            columns[role] = columns[role].copy()
            np.fmin.at(columns[role], impressions[found], late.columns[role][found])
            trained &= _equal(columns[role], self.columns[role])
        events = replace(self, columns=columns, trained=trained).append(late.take(~found))
        return events, np.where(found, impressions, len(self) + np.cumsum(~found) - 1)

    def _table(self) -> dict[str, np.ndarray]:
        return {"pair": pair_keys(self.user, self.item)} | self.columns


def _equal(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    return (one == other) | (np.isnan(one) & np.isnan(other))
