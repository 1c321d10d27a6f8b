"""Which events of a new file are already held, and which impression late feedback belongs to.

Events come as columns by role, with `pair` for the user and the item.
"""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from tfrec.data.times import FIRST_DATE

Table = Mapping[str, np.ndarray]


def find_twins(held: Table, given: Table) -> np.ndarray:
    """For each given event, the held row that is the same event, or -1. No row is used twice.

    The same event has the same pair, time and order. Without times, it has the same values.
    """
    twins = np.full(len(given["pair"]), -1)
    if not len(twins) or not len(held["pair"]):
        return twins
    old, new = pd.DataFrame(held, copy=False), pd.DataFrame(given, copy=False)
    passes = [list(old.columns)]
    if "time" in held:
        if given["time"].min() > held["time"].max():
            return twins
        old = old[(old["time"] > new["time"].min() - 1) & (old["time"] < new["time"].max() + 1)]
        if given["time"].min() >= FIRST_DATE:
            # A file in seconds and one in milliseconds can agree only on the second.
            tick = max(_resolution(_microseconds(rows)) for rows in (old, new))
            old, new = (rows.assign(time=_microseconds(rows) // tick) for rows in (old, new))
        key = [role for role in ("pair", "time", "order") if role in held]
        if "weight" in held:
            old, new = (rows.assign(is_return=rows["weight"] < 0) for rows in (old, new))
            key.append("is_return")
        # Of several events at one time, those with equal values are matched first.
        values = [role for role in ("rating", "weight") if role in held]
        passes = [key + values, key] if values else [key]
    for roles in passes:
        known, wanted = (hash_rows(rows[roles]) for rows in (old, new))
        candidates = np.flatnonzero(pd.Index(known).isin(wanted))
        found = _numbered(known[candidates]).get_indexer(_numbered(wanted))
        used = candidates[found[found >= 0]]
        twins[new.index[found >= 0]] = old.index[used]
        new = new[found < 0]
        if not len(new):
            break
        old = old.iloc[np.delete(np.arange(len(old)), used)]
    return twins


def find_latest_before(held: Table, given: Table) -> np.ndarray:
    """For each given event, the latest held row of its pair that is not after it, or -1."""

    def by_time(table: Table, rows: np.ndarray) -> pd.DataFrame:
        frame = pd.DataFrame(
            {"pair": table["pair"][rows], "time": table["time"][rows], "row": rows}
        )
        return frame.sort_values("time", kind="stable")

    old = by_time(held, np.flatnonzero(pd.Index(held["pair"]).isin(given["pair"])))
    new = by_time(given, np.arange(len(given["pair"])))
    joined = pd.merge_asof(new, old, on="time", by="pair", suffixes=("", "_held"))
    return joined.sort_values("row")["row_held"].fillna(-1).to_numpy(np.int64)


def hash_rows(rows: pd.DataFrame) -> np.ndarray:
    return pd.util.hash_pandas_object(rows, index=False).to_numpy()


def _microseconds(rows: pd.DataFrame) -> np.ndarray:
    return np.round(rows["time"].to_numpy() * 1e6).astype(np.int64)


def _resolution(microseconds: np.ndarray) -> int:
    """A second, a millisecond or a microsecond: the coarsest that all the times are whole in."""
    return next(tick for tick in (1_000_000, 1_000, 1) if not (microseconds % tick).any())


def _numbered(hashes: np.ndarray) -> pd.Index:
    """Hashes in which each repeat differs, so that the n-th of equal events matches the n-th."""
    repeats = pd.Series(hashes).groupby(hashes, sort=False).cumcount()
    return pd.Index(hashes + repeats.to_numpy(np.uint64))
