"""Columns of text from a file, as ids, numbers or times."""

import warnings

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.tseries.api import guess_datetime_format

from tfrec.data.columns import NOT_A_NUMBER, refuse_cells
from tfrec.data.ids import PLAIN_INTEGER

_DECIMAL = r"[-+]?((0|[1-9][0-9]*)(\.[0-9]*)?|\.[0-9]+)([eE][-+][0-9]+)?"
_DECIMAL_COMMA = r"[-+]?([0-9]+|[1-9][0-9]{0,2}(\.[0-9]{3})+)(,[0-9]+)?"
_GROUPED = r"[-+]?([0-9]+|[1-9][0-9]{0,2}(,[0-9]{3})+)(\.[0-9]+)?"
_LOOKS_LIKE_DATE = r"(?i).*([0-9]{1,4}[-/.][0-9]{1,2}[-/.][0-9]{2,4}|[a-z]{3}.*[0-9]{4}).*"


def convert(
    cells: pd.Series, kind: str | None, dayfirst: bool | None, decimal: str | None
) -> pd.Series:
    """The column as `kind`: "id", "text", "number" or "time". None infers it."""
    if kind == "text":
        return cells
    if (integers := _plain_integers(cells)) is not None:
        return integers.astype(float) if kind == "number" and cells.hasnans else integers
    if kind == "number":  # 1 250 has a space, or one that doesn't break, between its thousands
        cells = cells.str.replace("([0-9])[ \u00a0\u202f]([0-9]{3})", r"\1\2", regex=True)
    values = pd.Series(cells.dropna().unique(), name=cells.name)
    if kind == "id":
        # A table with a gap in it turns the ids 1, 2 into 1.0, 2.0 when it is saved.
        whole = values.str.fullmatch(rf"({PLAIN_INTEGER})\.0").all()
        integers = _plain_integers(cells.str.removesuffix(".0")) if whole else None
        return cells if integers is None else integers
    numbers = values[~values.str.casefold().isin(NOT_A_NUMBER)]
    # NA among integers may be an id, and so may an integer beyond 64 bits.
    if kind is None and numbers.str.fullmatch(PLAIN_INTEGER).all():
        return cells
    if (plain := _plain_numbers(cells, numbers, kind, decimal)) is not None:
        return pd.to_numeric(plain.mask(plain.str.casefold().isin(NOT_A_NUMBER)))
    if kind == "time" or (kind is None and values.str.fullmatch(_LOOKS_LIKE_DATE).all()):
        return _times(cells, dayfirst, required=kind == "time")
    return cells


def has_comma_number(cells: pd.Series) -> bool:
    with_comma = cells[cells.str.contains(",", regex=False)]
    return bool(with_comma.str.fullmatch(r"[-+0-9.]*,[0-9,.]*").any())


def _plain_integers(cells: pd.Series) -> pd.Series | None:
    """The cells as 64-bit integers, if those would be written just as the cells are."""
    text = pa.array(cells)
    try:
        integers = text.cast(pa.int64())
    except pa.ArrowInvalid:
        return None
    if not integers.cast(text.type).equals(text):
        return None
    column = pd.Series(pd.arrays.ArrowExtensionArray(integers), cells.index, name=cells.name)
    return column.astype("Int64" if cells.hasnans else "int64")


def _plain_numbers(
    cells: pd.Series, values: pd.Series, kind: str | None, decimal: str | None
) -> pd.Series | None:
    """The cells with a decimal point and no grouping, or None if they are not all numbers."""
    pointed = values.str.fullmatch(
        _DECIMAL if kind is None else r"[-+]?[0-9]*\.?[0-9]*([eE][-+]?[0-9]+)?"
    ).all()
    if pointed and decimal != ",":
        return cells
    if not values.str.contains(",").any() and decimal is None:
        return None
    with_comma = decimal != "." and values.str.fullmatch(_DECIMAL_COMMA).all()
    grouped = decimal != "," and values.str.fullmatch(_GROUPED).all()
    if with_comma and grouped:
        refuse_cells(
            cells,
            cells.str.contains(",").to_numpy(bool),
            "has a comma that may mark decimals or thousands; give decimal as ',' or '.'",
        )
    if with_comma:
        return cells.str.replace(".", "").str.replace(",", ".")
    return cells.str.replace(",", "") if grouped else cells if pointed else None


def _times(cells: pd.Series, dayfirst: bool | None, required: bool) -> pd.Series:
    given = cells.notna().to_numpy()
    best = pd.to_datetime(cells, utc=True, format="ISO8601", errors="coerce")
    if best.count() == given.sum():
        return best
    readings = {}
    for layout in _layouts(cells[given]):
        day_first = 0 <= layout.find("%d") < layout.find("%m")
        month_first = layout.startswith("%m")
        # Dates with dots are day first wherever they are used.
        wanted = True if dayfirst is None and layout[2:3] == "." else dayfirst
        if (day_first and (wanted is False or layout.startswith("%Y"))) or (month_first and wanted):
            continue
        times = pd.to_datetime(cells, utc=True, format=layout, errors="coerce")
        best = max(best, times, key=pd.Series.count)
        if times.count() == given.sum():
            readings[day_first] = times
    if len(readings) == 2:
        differ = (readings[True] != readings[False]).to_numpy() & given
        refuse_cells(cells, differ, "has dates that may be day first or month first; set dayfirst")
    if not readings and required:
        refuse_cells(cells, best.isna().to_numpy() & given, "must hold times in one format")
    return best if readings else cells


def _layouts(cells: pd.Series) -> list[str]:
    """The date formats that a few of the cells may be in."""
    sample = cells.iloc[np.linspace(0, len(cells) - 1, 12).astype(int)]
    # pandas warns when a guess goes against dayfirst.
    with warnings.catch_warnings(action="ignore"):
        guesses = {
            guess_datetime_format(cell, dayfirst=first)
            for cell in sample
            for first in (True, False)
        }
    short_years = [
        f"{order}%y{clock}"
        for order in ("%d/%m/", "%m/%d/", "%d.%m.", "%d-%b-")
        for clock in ("", " %H:%M", " %H:%M:%S")
    ]
    return sorted(guess for guess in guesses if guess) or short_years
