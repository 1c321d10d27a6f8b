"""Times in any usual form, as seconds since 1970."""

import numpy as np
import pandas as pd

from tfrec.data.columns import blank_cells, refuse_cells


def to_seconds(column: pd.Series) -> np.ndarray:
    """Datetimes, ISO strings or epoch numbers as float seconds, with NaN for blank cells.

    A time without a zone is taken as UTC.
    """
    blank = blank_cells(column)
    if column.dtype.kind == "O":
        cells = column.astype(object).mask(blank)
        numbers = pd.to_numeric(cells, errors="coerce")
        if (numbers.notna().to_numpy() | blank).all():
            column = numbers
    if column.dtype.kind in "iuf":
        epochs = column.to_numpy(np.float64, na_value=np.nan)
        refuse_cells(column, np.isinf(epochs), "must hold times")
        return epochs / _ticks_per_second(np.abs(epochs[~blank]).max(initial=0))
    times = column
    if column.dtype.kind != "M":
        cells = column.astype(object).mask(blank)
        times = pd.to_datetime(cells, utc=True, format="ISO8601", errors="coerce")
        bad = times.isna().to_numpy() & ~blank
        refuse_cells(column, bad, "must hold datetimes, ISO 8601 strings or epoch numbers")
    ticks = times.dt.as_unit("us").to_numpy("datetime64[us]").astype(np.int64)
    return np.where(blank, np.nan, ticks / 1e6)


def _ticks_per_second(largest: float) -> float:
    # 1e11 is the year 5138 in seconds and 1973 in milliseconds, so size tells the unit.
    return 1000.0 ** int(np.searchsorted([1e11, 1e14, 1e17], largest))
