"""Finding a file's header, and its columns by name."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

MOST_TITLE_ROWS = 20
NUMBER = r"[-+]?[0-9][-0-9.,:/ TZ+]*"  # or a date; a header has none


def with_header(
    frame: pd.DataFrame, names: Sequence[str] | None, wanted: Mapping[str, Any]
) -> pd.DataFrame:
    """The rows below any title and header, under the header's names, or else under `names`."""
    if len(frame) and names is None:
        frame = frame.dropna(axis=1, how="all")
    top = frame.head(MOST_TITLE_ROWS)
    keys = {_key(name) for name in (*wanted, *(names or ())) if not name.isdigit()}
    numeric = top.apply(lambda column: column.str.fullmatch(NUMBER)).to_numpy(bool)
    named = [bool(keys & {_key(cell) for cell in row.dropna()}) for _, row in top.iterrows()]
    first = _after_title(top, numeric, named)
    if len(top):
        by_number = names is not None or any(map(str.isdigit, wanted))
        has_words_only = not numeric[first].any()
        if named[first] or (has_words_only and not by_number):
            header = top.iloc[first].fillna(pd.Series(frame.columns, frame.columns)).tolist()
            body = _without_repeats(frame.iloc[first + 1 :], header)
            return body.set_axis(header, axis=1).reset_index(drop=True)
        # Words above a column of numbers are a header, even where other names are to be used.
        if has_words_only and len(top) > first + 1 and numeric[first + 1 :].all(0).any():
            first += 1
    if names is not None and len(names) != frame.shape[1]:
        raise ValueError(
            f"the file has {frame.shape[1]} columns, but {len(names)} names were given."
        )
    return frame.iloc[first:].set_axis(list(names or frame.columns), axis=1).reset_index(drop=True)


def _after_title(top: pd.DataFrame, numeric: np.ndarray, named: list[bool]) -> int:
    """The first row that is mostly filled, or one just below it that has a wanted name."""
    filled = top.count(axis=1).to_numpy()
    rows = range(len(top))
    full = next((row for row in rows if 2 * filled[row] > top.shape[1] or numeric[row, 0]), 0)
    nearby = rows[full : full + 4]
    return next((row for row in nearby if named[row] and not numeric[:row, 0].any()), full)


def _without_repeats(body: pd.DataFrame, header: list[str]) -> pd.DataFrame:
    """Files that were joined repeat their header."""
    if not (body.iloc[:, 0] == header[0]).any():
        return body
    return body[(body != header).any(axis=1)]


def _key(name: Any) -> str:
    return re.sub(r"[\s_]", "", str(name)).casefold()


def chosen_columns(
    frame: pd.DataFrame, columns: Mapping[str, Any] | None, optional: Sequence[str]
) -> pd.DataFrame:
    """The wanted columns. A name matches whatever its case and spaces, if none matches exactly."""
    found, places = list(frame.columns), {}
    for name in found if columns is None else columns:
        exact = [n for n, other in enumerate(found) if other == name]
        matches = exact or [n for n, other in enumerate(found) if _key(other) == _key(name)]
        if len(matches) > 1:
            raise ValueError(f"more than one column is named {name!r}.")
        if matches:
            places[name] = matches[0]
        elif name not in optional:
            known = "Its columns are"
            if found == [str(n + 1) for n in range(len(found))]:
                known = "It has no header, so give its columns' names, or use their numbers"
            listed = ", ".join(map(repr, found[:30]))
            raise ValueError(f"there is no column {name!r}. {known}: {listed}")
    return frame.iloc[:, list(places.values())].set_axis(list(places), axis=1)
