"""Finding a table's header, and its columns by name."""

import re
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

TOP_ROWS = 30  # enough to hold a title, the header and some rows
_SPACES = " \t\xa0\ufeff"  # around a cell; joined files have byte-order marks within
_NUMBER = re.compile(r"\s*[-+]?[0-9][-0-9.,:/ TZ+]*")  # or a date


class Wanted(NamedTuple):
    columns: Collection[Any]  # if empty, all
    optional: Collection[Any]
    names: Sequence[str] | None
    filter: str  # the columns that it mentions are needed too


def find_header(rows: list[list[str]], width: int, wanted: Wanted) -> int | None:
    """The header's place among the top rows. Only rows above a header are ever skipped."""
    keys = set(map(key, wanted.names or set(wanted.columns) - set(wanted.optional)))
    by_place = bool(wanted.names) or any(map(str.isdigit, keys))
    keys = {name for name in keys if not name.isdigit()}
    filled = [any(row) + sum(map(bool, row[1:])) for row in rows]  # an index column has no name
    full = [n for n, row in enumerate(rows) if len(row) == width < 2 * filled[n]]
    data = [n for n in full if any(map(_NUMBER.fullmatch, rows[n]))]
    for n, row in enumerate(rows):
        if 2 * len(keys & set(map(key, row))) > len(keys) and len(row) + 1 >= width:
            return n
        if n in data[1:] or (n in data and _NUMBER.fullmatch(row[0])):  # no title any more
            break
    if not full or full[0] in data:
        return None
    # Words alone may be a first row of ids, but hardly above two columns of numbers.
    below = zip(rows[full[0]], *(rows[n] for n in full[1:]), strict=True)
    numeric = sum(bool(top and rest) and all(map(_NUMBER.fullmatch, rest)) for top, *rest in below)
    return full[0] if numeric > 1 or not by_place else None


def under_header(body: pa.Table, header: list[str] | None, wanted: Wanted) -> pd.DataFrame:
    """The cells, trimmed and named, without blank rows or the repeated headers of joined files."""
    frame = pd.DataFrame(dict(enumerate(map(_trimmed, body.columns))), copy=False)
    labels = [cell.strip() for cell in header or [""] * frame.shape[1]]
    if (suspect := frame[0].isna() | (frame[0] == labels[0])).any():
        rows = frame[suspect].fillna("")
        skipped = (rows == "").all(axis=1) | (rows == labels).all(axis=1)
        frame = frame.drop(rows.index[skipped]).reset_index(drop=True)
    names = wanted.names or ()
    if len(names) != len(labels):  # a margin, or a separator at each line's end, is no column
        frame = frame[[n for n, label in enumerate(labels) if label or frame[n].count()]]
    if names and not set(map(key, names)) <= set(map(key, labels)):
        if len(names) != frame.shape[1]:
            raise ValueError(f"it has {frame.shape[1]} columns, but `names` has {len(names)}.")
        return frame.set_axis(list(names), axis=1)
    return frame.rename(columns=lambda n: labels[n] or str(n + 1))


def _trimmed(column: pa.ChunkedArray) -> pd.Series:
    # As signed numbers, the bytes of all kinds of space are at most 32. Most columns have none.
    if all(np.frombuffer(x.buffers()[2], np.int8).min(initial=127) > 32 for x in column.chunks):
        return column.to_pandas()
    return column.to_pandas().str.strip(_SPACES).mask(lambda cells: cells == "")


def key(name: Any) -> str:
    return re.sub(r"[\s_]", "", str(name)).casefold()


def places(found: Sequence[str], wanted: Wanted) -> dict[Any, int]:
    """Where each wanted column is. Case and spaces matter only where they tell names apart."""
    chosen = {}
    for name in wanted.columns or found:
        matches = [n for n, other in enumerate(found) if other == name]
        matches = matches or [n for n, other in enumerate(found) if key(other) == key(name)]
        if len(matches) > 1:
            raise ValueError(f"more than one column is named {name!r}. Rename one of them.")
        if matches:
            chosen[name] = matches[0]
        elif name not in wanted.optional:
            raise ValueError(
                f"there is no column {name!r}. Its columns are {', '.join(map(repr, found[:30]))}. "
                "If it has no header, give `names`, or use the columns' numbers."
            )
    return chosen
