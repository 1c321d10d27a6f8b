"""Columns of text, as ids, numbers or times."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.tseries.api import guess_datetime_format

from tfrec.data.columns import NOT_A_NUMBER, refuse_cells
from tfrec.data.ids import PLAIN_INTEGER, WHOLE_NUMBER
from tfrec.files.headers import key

_HEAD = 100  # cells that are tried first, as a cast or a pattern is slow to fail on a whole column
_ID_NAME = re.compile(r"(?i:(.*[ _])?(id|sku)|(user|item)(id)?)|.*[a-z]I[dD]")
_NO_NUMBER = f"(?i:{'|'.join(map(re.escape, NOT_A_NUMBER))})"
_NOTATIONS = {
    ".": r"[-+]?([0-9]*|[1-9][0-9]{0,2}([, \xa0\x{202f}][0-9]{3})+)(\.[0-9]*)?([eE][-+]?[0-9]+)?",
    ",": r"[-+]?([0-9]+|[1-9][0-9]{0,2}([. \xa0\x{202f}][0-9]{3})+)(,[0-9]+)?",
}
_DATE = r"(?i).*([0-9]{1,4}[-/.][0-9]{1,2}[-/.][0-9]{2,4}|[a-z]{3}.*[0-9]{4}).*"
_SHORT_YEARS = ("%d/%m/%y", "%m/%d/%y", "%d.%m.%y", "%d-%b-%y")  # pandas guesses none of these
_CLOCKS = ("", " %H:%M", " %H:%M:%S")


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
            whole = _all_match(cells, WHOLE_NUMBER)
            integers = _integers(cells.str.removesuffix(".0")) if whole else None
            return cells if integers is None else integers
        if (numbers := self._numbers(cells, kind)) is not None and (kind or not _are_codes(cells)):
            return numbers.to_pandas()
        if kind == "time" or (kind is None and _all_match(cells.dropna()[:_HEAD], _DATE)):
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

    def _numbers(self, cells: pd.Series, kind: str | None) -> pa.Array | None:
        if self.decimal != "," and (numbers := _cast(cells, pa.float64())) is not None:
            return numbers
        fit = [x for x in self.decimal or ".," if _all_match(cells, _NOTATIONS[x], _NO_NUMBER)]
        may_be_lists = self.comma_lists and not (kind or self.decimal)
        if not fit or (may_be_lists and cells.str.contains(",").any()):
            return None
        if len(fit) == 2:
            problem = "has a comma that may mark decimals or thousands; give `decimal`"
            refuse_cells(cells, cells.str.contains(",").to_numpy(bool), problem)
        given = cells.mask(cells.str.lower().isin(NOT_A_NUMBER))
        plain = given.str.replace(f"[^-+0-9eE{fit[0]}]", "", regex=True).str.replace(",", ".")
        return _cast(plain, pa.float64())

    def _times(self, cells: pd.Series, required: bool) -> pd.Series:
        if (times := _cast(cells, pa.timestamp("us"), pa.timestamp("us", "UTC"))) is not None:
            return times.cast(pa.timestamp("us", "UTC")).to_pandas()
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
            differ = readings[True].ne(readings[False]) & cells.notna()
            refuse_cells(cells, differ.to_numpy(), problem)
        elif readings:
            self.found_dayfirst = next(iter(readings))
        elif required:
            problem = "must hold times in one format, or values that `missing` lists"
            refuse_cells(cells, (best.isna() & cells.notna()).to_numpy(), problem)
        return best if readings else cells


def _layouts(cells: pd.Series) -> list[str]:
    """The date formats that a few of the cells may be in."""
    sample = cells.iloc[np.linspace(0, len(cells) - 1, 12).astype(int)]
    guesses = {guess_datetime_format(x, first) for x in sample for first in (True, False)}
    return sorted(filter(None, guesses)) or [x + clock for x in _SHORT_YEARS for clock in _CLOCKS]


def _all_match(cells: pd.Series | pa.Array, *patterns: str) -> bool:
    text, whole = pa.array(cells), f"^(?:{'|'.join(patterns)})$"
    matches = (pc.match_substring_regex(part, whole) for part in (text[:_HEAD], text))
    return all(pc.all(x, min_count=0).as_py() for x in matches)


def _cast(cells: pd.Series, *kinds: pa.DataType) -> pa.Array | None:
    for kind in kinds:
        with suppress(pa.ArrowInvalid):
            pa.array(cells)[:_HEAD].cast(kind)
            return pa.array(cells).cast(kind)
    return None


def _integers(cells: pd.Series) -> pd.Series | None:
    """The cells as 64-bit integers, if those would be written just as the cells are."""
    text, integers = pa.array(cells), _cast(cells, pa.int64())
    # Only cells that start with a sign or a zero sort before "1".
    if integers is None or not _all_match(text.filter(pc.less(text, "1")).unique(), PLAIN_INTEGER):
        return None
    nullable = {pa.int64(): pd.Int64Dtype()} if integers.null_count else {}
    return integers.to_pandas(types_mapper=nullable.get)


def _are_codes(cells: pd.Series) -> bool:
    """Whether numbers would lose something: 007, 1e5, NA among integers, or 1.10 beside 1.1."""
    text = pa.array(cells)
    zero_led = pc.and_(pc.greater_equal(text, "00"), pc.less(text, "0:"))  # ":" follows "9"
    if _all_match(cells, "[^.,]*") or pc.any(zero_led).as_py():
        return True
    padded = text.filter(pc.and_not(pc.ends_with(text, "0"), pc.ends_with(text, ".0"))).unique()
    padded = padded.filter(pc.match_substring_regex(padded, r"\.[0-9]*[1-9]0+$"))
    return bool(len(padded)) and pc.any(pc.is_in(text, pc.ascii_rtrim(padded, "0"))).as_py()
