"""Columns of text, as ids, numbers or times."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.tseries.api import guess_datetime_format

from tfrec.data.columns import NOT_A_NUMBER, refuse_cells
from tfrec.data.ids import PLAIN_INTEGER
from tfrec.files.headers import key

_ID_NAME = re.compile(r"(?i:(.*[ _])?(id|sku)|(user|item)(id)?)|.*[a-z]I[dD]")
_NOTATIONS = {
    ".": r"[-+]?([0-9]*|[1-9][0-9]{0,2}([, \xa0\x{202f}][0-9]{3})+)(\.[0-9]*)?([eE][-+]?[0-9]+)?",
    ",": r"[-+]?([0-9]+|[1-9][0-9]{0,2}([. \xa0\x{202f}][0-9]{3})+)(,[0-9]+)?",
}
_DATE = r"(?i).*([0-9]{1,4}[-/.][0-9]{1,2}[-/.][0-9]{2,4}|[a-z]{3}.*[0-9]{4}).*"
_SHORT_YEARS = [
    f"{order}%y{clock}"
    for order in ("%d/%m/", "%m/%d/", "%d.%m.", "%d-%b-")
    for clock in ("", " %H:%M", " %H:%M:%S")
]


@dataclass
class Converter:
    """Converts columns by the user's settings, and notes the date order that it finds."""

    dayfirst: bool | None
    decimal: str | None
    missing: Sequence[Any] | Mapping[str, Sequence[Any]]
    comma_lists: bool = False  # where commas separate columns, "3,5" is more likely a list
    found_dayfirst: bool | None = None

    def __call__(self, cells: pd.Series, kind: str | None) -> pd.Series:
        """The column as `kind`: "id", "text", "number" or "time". None infers it."""
        cells = self._without_missing(cells)
        kind = kind or ("id" if _ID_NAME.fullmatch(str(cells.name)) else None)
        if kind == "text" or cells.dtype != "str":
            return cells
        if (integers := _integers(cells)) is not None:
            return integers.astype(float) if kind == "number" and integers.hasnans else integers
        if kind == "id":  # a table with a gap in it is saved with 1.0 and 2.0 for the ids 1 and 2
            return cells if (whole := _integers(cells.str.removesuffix(".0"))) is None else whole
        if (numbers := self._numbers(cells, kind)) is not None:
            return numbers
        if kind == "time" or (kind is None and _all_match(cells.dropna().head(100), _DATE)):
            return self._times(cells, required=kind == "time")
        return cells

    def _without_missing(self, cells: pd.Series) -> pd.Series:
        listed = self.missing
        if isinstance(listed, Mapping):
            listed = next((x for name, x in listed.items() if key(name) == key(cells.name)), ())
        texts = [str(x).removesuffix(".0") for x in np.atleast_1d(np.array(listed, object))]
        if texts and cells.dtype != object:
            cells = cells.convert_dtypes() if cells.dtype.kind in "iu" else cells
            cells = cells.mask(cells.astype("str").str.removesuffix(".0").isin(texts))
        return cells

    def _numbers(self, cells: pd.Series, kind: str | None) -> pd.Series | None:
        numbers = None if self.decimal == "," else _cast(cells, pa.float64())
        if numbers is None and _all_match(_given(cells.head(100)), "|".join(_NOTATIONS.values())):
            given = _given(cells)
            marks = [x for x in self.decimal or ".," if _all_match(given, _NOTATIONS[x])]
            if kind is None and self.decimal is None and self.comma_lists:
                marks = [] if given.str.contains(",").any() else marks
            if len(marks) == 2:
                problem = "has a comma that may mark decimals or thousands; give `decimal`"
                refuse_cells(cells, given.str.contains(",").to_numpy(bool), problem)
            if marks:
                plain = given.str.replace(f"[^-+0-9eE{marks[0]}]", "", regex=True)
                numbers = _cast(plain.str.replace(",", "."), pa.float64())
        if numbers is None or (kind is None and _are_codes(cells)):
            return None
        return pd.Series(numbers.to_numpy(zero_copy_only=False), cells.index)

    def _times(self, cells: pd.Series, required: bool) -> pd.Series:
        if (times := _cast(cells, pa.timestamp("us"))) is not None:
            return times.to_pandas().set_axis(cells.index).dt.tz_localize("UTC")
        best = pd.to_datetime(cells, utc=True, format="ISO8601", errors="coerce")
        if best.count() == cells.count():
            return best
        readings: dict[bool | None, pd.Series] = {}  # by whether the day is first
        for layout in _layouts(cells.dropna()):
            order = {"%d%m": True, "%m%d": False}.get(layout[:2] + layout[3:5])
            # Dates with dots are day first wherever they are used, and no one writes year-day.
            wanted = True if self.dayfirst is None and layout[2:3] == "." else self.dayfirst
            if {order, wanted} != {True, False} and not re.match("%Y.?%d", layout):
                times = pd.to_datetime(cells, utc=True, format=layout, errors="coerce")
                best = max(best, times, key=pd.Series.count)
                readings |= {order: times} if times.count() == cells.count() else {}
        if True in readings and False in readings:
            problem = "may be day first or month first; give `dayfirst=True` or `dayfirst=False`"
            refuse_cells(
                cells, (readings[True].ne(readings[False]) & cells.notna()).to_numpy(), problem
            )
        elif readings:
            self.found_dayfirst = next(iter(readings))
        elif required:
            problem = "must hold times in one format, or values that `missing` lists"
            refuse_cells(cells, (best.isna() & cells.notna()).to_numpy(), problem)
        return best if readings else cells


def _given(cells: pd.Series) -> pd.Series:
    return cells.mask(cells.str.lower().isin(NOT_A_NUMBER))


def _all_match(cells: pd.Series, pattern: str) -> bool:
    parts = (cells.head(100), cells)  # the first is quick to fail
    return all(part.dropna().str.fullmatch(f"(?:{pattern})").all() for part in parts)


def _are_codes(cells: pd.Series) -> bool:
    """Whether numbers would lose something: 007, 1e5, NA among integers, or 1.10 beside 1.1."""
    text = cells.str
    zero_led = cells[text.startswith("0") & ~text.startswith("0.")]
    if _all_match(cells, "[^.,]*") or zero_led.str.match("0[0-9]").any():
        return True
    padded = cells[text.endswith("0") & ~text.endswith(".0")]
    shorter = padded[padded.str.contains(r"\.[0-9]*[1-9]0+$")].str.rstrip("0")
    return bool(len(shorter) and cells.isin(shorter.unique()).any())


def _cast(cells: pd.Series, kind: pa.DataType) -> pa.Array | None:
    with suppress(pa.ArrowInvalid):
        pa.array(cells.head(100)).cast(kind)  # a cast is slow to fail on many cells
        return pa.array(cells).cast(kind)
    return None


def _integers(cells: pd.Series) -> pd.Series | None:
    """The cells as 64-bit integers, if those would be written just as the cells are."""
    integers = _cast(cells, pa.int64())
    # Only cells that start with a sign or a zero sort before "1".
    if integers is None or not _all_match(pd.Series(cells[cells < "1"].unique()), PLAIN_INTEGER):
        return None
    nullable = {pa.int64(): pd.Int64Dtype()} if integers.null_count else {}
    return integers.to_pandas(types_mapper=nullable.get).set_axis(cells.index)


def _layouts(cells: pd.Series) -> list[str]:
    """The date formats that a few of the cells may be in."""
    sample = cells.iloc[np.linspace(0, len(cells) - 1, 12).astype(int)]
    guesses = {guess_datetime_format(x, first) for x in sample for first in (True, False)}
    return sorted(guess for guess in guesses if guess) or _SHORT_YEARS
