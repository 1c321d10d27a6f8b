"""What keeps forgotten users' old events out of later files, without keeping who they were."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from tfrec.data.columns import FEEDBACK
from tfrec.data.events import Events
from tfrec.data.ids import hash_spelling
from tfrec.data.matching import hash_rows
from tfrec.data.times import FIRST_DATE

# An id counts only through its bucket, which it shares with very many other ids, so no search can
# recover it. Without times there are more buckets, since only the item then tells events apart.
BUCKETS = 2**8
BUCKETS_WITHOUT_TIMES = 2**16


@dataclass(frozen=True, eq=False)
class Forgotten:
    """A fingerprint of each forgotten event: one hash of its item, its time and its user's bucket.

    Attributes:
        fingerprints: The hashes, sorted.
        n_established: The users whose indices are below this were known before anyone was
            forgotten, so none of them can be a forgotten user who has come back.
    """

    fingerprints: np.ndarray = field(default_factory=lambda: np.zeros(0, np.uint64))
    n_established: int = 1

    def __len__(self) -> int:
        return len(self.fingerprints)

    def adding(self, ids: pd.Index, events: Events, kept: np.ndarray) -> "Forgotten":
        """With these events, whose users have these ids. `kept` marks the users that remain."""
        prints = [self.fingerprints, _fingerprints(ids, events.item, events.columns.get("time"))]
        if "time" in events.columns:
            # A long log may start between an impression and its click.
            for times in (events.columns[role] for role in FEEDBACK if role in events.columns):
                came = ~np.isnan(times)
                prints.append(_fingerprints(ids[came], events.item[came], times[came]))
        established = kept[: self.n_established] if len(self) else kept
        return Forgotten(np.unique(np.concatenate(prints)), int(established.sum()))

    def matches(
        self, ids: pd.Index, users: np.ndarray, items: np.ndarray, columns: Mapping[str, np.ndarray]
    ) -> np.ndarray:
        """Marks the rows that are forgotten events. `users` is 0 for an id that is not known."""
        rows = np.flatnonzero((users == 0) | (users >= self.n_established))
        times = columns["time"][rows] if "time" in columns else None
        found = np.zeros(len(ids), bool)
        found[rows] = np.isin(_fingerprints(ids[rows], items[rows], times), self.fingerprints)
        return found


def _fingerprints(ids: pd.Index, items: np.ndarray, times: np.ndarray | None) -> np.ndarray:
    parts = {
        "bucket": hash_spelling(ids) % (BUCKETS_WITHOUT_TIMES if times is None else BUCKETS),
        "item": items.astype(np.int64),
    }
    if times is not None:  # to the second, since a later file may have another unit
        parts["time"] = np.where(times >= FIRST_DATE, np.floor(times), times)
    return hash_rows(pd.DataFrame(parts))
