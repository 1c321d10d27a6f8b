"""A raw log: which of its rows are events, guests' rows, returns, or nothing."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from tfrec.data.columns import Columns, blank_cells
from tfrec.data.events import parse_columns
from tfrec.data.ids import missing_ids, tidy_ids
from tfrec.data.mapped import stored
from tfrec.data.mapped_frames import rows_of, stored_column
from tfrec.data.returns import net_weights, returned_pairs
from tfrec.data.times import is_dated


class RowsSetAside(UserWarning):
    """Some rows of a log are not events of a known user."""


@dataclass(frozen=True)
class Report:
    """How many rows of a log went which way. The counts add up to its length."""

    events: int
    guests: int
    returns: int
    returned: int
    zero_weight: int

    @property
    def rows(self) -> int:
        return self.events + self.guests + self.returns + self.returned + self.zero_weight

    def __str__(self) -> str:
        others = {
            f"{self.guests:,} by guests (no user; they count towards trends)": self.guests,
            _counted(self.returns, "return"): self.returns,
            f"{self.returned:,} returned in full": self.returned,
            f"{self.zero_weight:,} of weight 0 (left out)": self.zero_weight,
        }
        counts = [_counted(self.events, "event"), *(text for text, n in others.items() if n)]
        return f"{_counted(self.rows, 'row')}: {', '.join(counts)}"


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


@dataclass(frozen=True, eq=False)
class Log:
    """Every row as it was given.

    Attributes:
        frame: The rows.
        columns: Which column plays which role.
        parsed: By role, the columns beside user and item.
        guest: Marks the rows with no user.
    """

    frame: pd.DataFrame
    columns: Columns
    parsed: dict[str, np.ndarray]
    guest: np.ndarray

    @classmethod
    def of(cls, frame: pd.DataFrame, columns: Columns) -> "Log":
        frame = frame.copy(deep=False)  # so that the caller's later edits don't reach the data
        guest = missing_ids(frame[columns.user])
        for name, missing in ((columns.user, guest), (columns.item, np.zeros(len(frame), bool))):
            given = frame[name]
            if (ids := tidy_ids(given, missing)) is not given:
                frame[name] = stored_column(ids)
        if columns.time is not None and columns.dated is None:
            columns = replace(columns, dated=is_dated(frame[columns.time]))
        return cls(frame, columns, parse_columns(frame, columns), guest)

    def __len__(self) -> int:
        return len(self.frame)

    def take(self, mask: np.ndarray) -> "Log":
        if mask.all():
            return self
        parsed = {role: stored(values[mask]) for role, values in self.parsed.items()}
        return Log(rows_of(self.frame, mask), self.columns, parsed, self.guest[mask])

    @property
    def weights(self) -> np.ndarray:
        return self.parsed.get("weight", np.broadcast_to(np.float32(1), len(self)))

    @property
    def times(self) -> np.ndarray:
        """Each row's time or, where there are none, its position."""
        return self.parsed["time"] if "time" in self.parsed else np.arange(float(len(self)))

    def codes(self, name: str) -> np.ndarray:
        """A number for each distinct id of a column."""
        return pd.factorize(self.frame[name], use_na_sentinel=False)[0]

    @cached_property
    def net_weights(self) -> np.ndarray:
        if not (self.weights < 0).any():
            return self.weights
        users, items = self.codes(self.columns.user), self.codes(self.columns.item)
        return stored(net_weights(users, items, self.parsed))

    @cached_property
    def is_event(self) -> np.ndarray:
        return ~self.guest & (self.net_weights > 0)

    def events(self) -> "Log":
        """Users' rows with what returns have left of their weights, where that is more than 0."""
        if not (self.weights < 0).any():
            return self.take(self.is_event)
        frame, name = self.frame.copy(deep=False), self.columns.weight
        frame[name] = pd.Series(self.net_weights, frame.index, copy=False)
        parsed = self.parsed | {"weight": self.net_weights}
        return Log(frame, self.columns, parsed, self.guest).take(self.is_event)

    def report(self) -> Report:
        bought = self.weights > 0
        masks = (
            self.is_event,
            self.guest & bought,
            self.weights < 0,
            bought & ~self.guest & ~self.is_event,
            self.weights == 0,
        )
        return Report(*(int(np.count_nonzero(mask)) for mask in masks))

    def latest_values(
        self, key: str, names: Iterable[str]
    ) -> Iterator[tuple[pd.DataFrame, np.ndarray]]:
        """For each named column, each id's latest cell that isn't blank, and its time."""
        ids, times = self.codes(key), self.times
        order = np.argsort(times, kind="stable")
        for name in names:
            rows = order[~blank_cells(self.frame[name])[order]]
            rows = rows[~pd.Index(ids[rows]).duplicated(keep="last")]
            yield self.frame[list(dict.fromkeys([key, name]))].iloc[rows], times[rows]

    def spread_mask(self, held_out: np.ndarray, last_training_time: float) -> np.ndarray:
        """Turns a mask of the test events into a mask of the test rows.

        Any other row is a test row if it is later than all training events, or if it is a return
        or a returned purchase that follows a test event of its pair.
        """
        mask = self.times > last_training_time
        mask[self.is_event] = held_out
        if (self.weights < 0).any():
            users, items = self.codes(self.columns.user), self.codes(self.columns.item)
            rows, pairs = returned_pairs(users, items, self.parsed)
            sides = pd.Series(np.where(self.is_event[rows], mask[rows], np.nan))
            mask[rows] |= sides.groupby(pairs).ffill().to_numpy() == 1
        return mask

    def is_interleaved(self, held_out: np.ndarray) -> bool:
        """Whether any user has a held-out row that is earlier than one of their other rows."""
        times = self.times
        if times[held_out].min(initial=np.inf) >= times[~held_out].max(initial=-np.inf):
            return False
        users = self.codes(self.columns.user)
        last_kept = np.full(users.max() + 1, -np.inf)
        np.maximum.at(last_kept, users[~held_out], times[~held_out])
        return bool((times[held_out] < last_kept[users[held_out]]).any())
