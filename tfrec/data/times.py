"""Times in any usual form, as seconds since 1970."""

import numpy as np
import pandas as pd

from tfrec.data.columns import blank_cells, refuse_cells

# Times from 1973 on are dates. Smaller ones are positions, or a clock that starts near 0.
FIRST_DATE = 1e8
# 1e11 is the year 5138 in seconds and 1973 in milliseconds, so size tells an epoch's unit.
_UNIT_BOUNDS = (1e11, 1e14, 1e17)
LIKELY_SECONDS = (3e8, 4.1e9)  # 1979 to 2099
_SERIAL_DAYS = (29_221, 60_000)  # 1980 to 2064, in a spreadsheet's days
_SERIAL_1970 = 25_569
_COMPACT_YEARS = (1900, 2100)
_SAMPLE = 1_000  # cells that are enough to tell a column's form


def is_dated(column: pd.Series) -> bool:
    """Whether a time column holds calendar dates, as opposed to positions such as 0, 1, 2."""
    sample = column.iloc[:: 1 + len(column) // _SAMPLE]
    sample = _numeric_if_possible(sample[~blank_cells(sample)])
    if not len(sample):
        return False
    if sample.dtype.kind not in "iuf":
        return bool((np.abs(_datetime_seconds(sample)) >= FIRST_DATE).any())
    numbers = sample.to_numpy(np.float64)
    compact = ~np.isnan(_compact_seconds(numbers))
    dates = compact | _within(numbers, *_SERIAL_DAYS) | (np.abs(numbers) >= FIRST_DATE)
    return bool(dates.mean() > 0.99 or compact.mean() >= 0.5)


def to_seconds(column: pd.Series, dated: bool | None = False) -> np.ndarray:
    """Datetimes, ISO strings or numbers as float seconds, with NaN for blank cells.

    A time without a zone is taken as UTC.

    Args:
        column: The cells.
        dated: Whether the data's times are dates (see `is_dated`). Only then are numbers such as
            20240131 and 45322.5 read as compact dates and a spreadsheet's serial dates.
    """
    blank = blank_cells(column)
    cells = _numeric_if_possible(column[~blank] if blank.any() else column)
    if cells.dtype.kind in "iuf":
        known = _number_seconds(cells, bool(dated))
    else:
        known = _datetime_seconds(cells)
    seconds = known
    if blank.any():
        seconds = np.full(len(column), np.nan)
        seconds[~blank] = known
    problem = "must hold datetimes, ISO 8601 strings, epoch numbers or dates like 20240131"
    refuse_cells(column, ~np.isfinite(seconds) & ~blank, problem)
    return seconds


def _numeric_if_possible(cells: pd.Series) -> pd.Series:
    if cells.dtype.kind not in "OU":
        return cells
    try:
        return pd.to_numeric(cells.astype(object))
    except (ValueError, TypeError):
        return cells


def _datetime_seconds(cells: pd.Series) -> np.ndarray:
    if cells.dtype.kind != "M" or isinstance(cells.dtype, pd.ArrowDtype):
        cells = pd.to_datetime(cells.astype(object), utc=True, format="ISO8601", errors="coerce")
    ticks = cells.dt.as_unit("us").to_numpy("datetime64[us]")
    return np.where(np.isnat(ticks), np.nan, ticks.astype(np.int64) / 1e6)


def _number_seconds(cells: pd.Series, dated: bool) -> np.ndarray:
    numbers = cells.to_numpy(np.int64 if cells.dtype.kind == "i" else np.float64)
    if (
        not dated
        or _within(
            np.array([numbers.min(initial=2**62), numbers.max(initial=0)]), *LIKELY_SECONDS
        ).all()
    ):
        return _epoch_seconds(numbers)
    # Days past the usual range still count, so that a clock that has started in it runs on.
    serial = _within(numbers, _SERIAL_DAYS[0] / 2, 1e6)
    compact = _has_compact_form(numbers, 8)
    # The longer forms are also milliseconds in 1976 or 2611, so half of the column must agree.
    longer = _has_compact_form(numbers, 12) | _has_compact_form(numbers, 14)
    compact |= longer & (2 * np.count_nonzero(compact | longer) >= len(numbers))
    n_dates = np.count_nonzero(serial | compact)
    # A clock that starts near 0 passes through these ranges, and through those between them.
    if n_dates <= np.count_nonzero(_within(numbers, 1e6, LIKELY_SECONDS[0]) & ~compact):
        return _epoch_seconds(numbers)
    seconds = np.empty(len(numbers))
    seconds[serial] = np.round((numbers[serial] - _SERIAL_1970) * 86_400.0, 3)
    seconds[compact] = _compact_seconds(numbers[compact])
    seconds[~(serial | compact)] = _epoch_seconds(numbers[~(serial | compact)])
    return seconds


def _within(numbers: np.ndarray, low: float, high: float) -> np.ndarray:
    return (numbers >= low) & (numbers < high)


def _has_compact_form(numbers: np.ndarray, digits: int) -> np.ndarray:
    return _within(numbers, *(year * 10 ** (digits - 4) for year in _COMPACT_YEARS))


def _compact_seconds(numbers: np.ndarray) -> np.ndarray:
    """Numbers like 20240131, 202401311530 and 20240131153000 as seconds, and others as NaN."""
    seconds = np.full(len(numbers), np.nan)
    for digits, form in ((8, "%Y%m%d"), (12, "%Y%m%d%H%M"), (14, "%Y%m%d%H%M%S")):
        rows = _has_compact_form(numbers, digits) & (numbers == np.floor(numbers))
        codes, distinct = pd.factorize(numbers[rows].astype(np.int64))
        times = pd.to_datetime(pd.Series(distinct).astype("str"), format=form, errors="coerce")
        seconds[rows] = _datetime_seconds(times)[codes]
    return seconds


def _epoch_seconds(numbers: np.ndarray) -> np.ndarray:
    """Seconds or milli-, micro- or nanoseconds as seconds. One instant gives one float in each."""
    sizes = np.abs(numbers) if numbers.min(initial=0) < 0 else numbers
    lowest, highest = np.searchsorted(
        _UNIT_BOUNDS, [sizes.min(initial=2**62), sizes.max(initial=0)]
    )
    if lowest >= highest:
        return _in_seconds(numbers, highest)
    units = np.searchsorted(_UNIT_BOUNDS, sizes)
    likely = _within(numbers / 1000.0**units, *LIKELY_SECONDS)
    usual = np.bincount(units[likely], minlength=1).argmax()
    n_unlikely, n_other_unit = (
        np.count_nonzero(numbers[x]) for x in (~likely, likely & (units != usual))
    )
    if likely.mean() < 0.5 or (usual == highest and n_unlikely > n_other_unit):
        return _in_seconds(numbers, highest)  # a clock that starts near 0 has one unit
    seconds = np.full(len(numbers), np.nan)  # stays so where no unit makes a time of the number
    for unit in np.unique(units):
        rows = np.where(likely, units == unit, (units <= usual) & (usual == unit))
        seconds[rows] = _in_seconds(numbers[rows], unit)
    return seconds


def _in_seconds(numbers: np.ndarray, unit: int) -> np.ndarray:
    """`unit` is 0 for seconds, 1 for milliseconds, and so on."""
    if unit < 3:
        return numbers / 1000.0**unit
    # Nanoseconds are beyond a float's precision, so they become whole microseconds first.
    return (numbers // 1000 if numbers.dtype.kind == "i" else np.round(numbers / 1000)) / 1e6
