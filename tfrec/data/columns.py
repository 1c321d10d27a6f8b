"""Which column plays which role."""

from dataclasses import dataclass, field
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

FEEDBACK = ("click", "like", "dislike")
ROLES = ("user", "item", "rating", "time", "weight", *FEEDBACK, "order")
# The column in which `from_long_log` marks feedback whose impression is not in the log.
LATE = "impression_missing"
NOT_A_NUMBER = ("", "-", "na", "n/a", "#n/a", "nan", "null", "none", "\\n")  # in lower case


@dataclass(frozen=True)
class Columns:
    """The user's name for each role, or None where the data has no such column.

    `dated` says whether the times are calendar dates or bare positions. It is decided once, from
    the first data, so that a number means the same time in every later file and request.
    """

    user: str = "user"
    item: str = "item"
    rating: str | None = None
    time: str | None = None
    weight: str | None = None
    click: str | None = None
    like: str | None = None
    dislike: str | None = None
    order: str | None = None
    dated: bool | None = field(default=None, compare=False)

    def __post_init__(self) -> None:
        if self.user == self.item:
            raise ValueError(f"The user and the item can't both be the column {self.user!r}.")

    def by_role(self) -> dict[str, Any]:
        return {role: name for role in ROLES if (name := getattr(self, role)) is not None}


def plain_name(name: Any) -> Any:
    """A column's name with a NumPy number as Python's, so that it can be saved."""
    return name.item() if isinstance(name, np.generic) else name


def as_frame(table: Any) -> Any:
    """A Polars or Arrow table as a DataFrame. Anything else is unchanged."""
    is_table = hasattr(table, "__arrow_c_stream__") and hasattr(table, "columns")
    if not is_table or isinstance(table, pd.DataFrame):
        return table
    # Polars's own method avoids string views, which pyarrow can't convert inside lists.
    arrow = pa.table(table.to_arrow() if hasattr(table, "to_arrow") else table)
    # Integers with gaps would otherwise become floats, which can't hold long ids.
    gapped = {column.type for column in arrow.columns if column.null_count}
    nullable = {pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype()}
    return arrow.to_pandas(
        types_mapper=lambda kind: nullable.get(kind) if kind in gapped else None,
        date_as_object=False,
        maps_as_pydicts="lossy",
    )


def get_column(frame: pd.DataFrame, name: str, table: str) -> pd.Series:
    """The column `name`, or an error that lists the columns that `table` does have."""
    if not isinstance(frame, pd.DataFrame):
        is_path = isinstance(frame, str | PathLike)
        advice = " Read files with tfrec.read_table(path, mapped=True)." if is_path else ""
        raise TypeError(
            f"The {table} must be a pandas, Polars or Arrow table.{advice} "
            f"Received: {type(frame).__name__}"
        )
    if name not in frame.columns:
        names = ", ".join(map(repr, frame.columns[:30]))
        raise ValueError(f"There is no column {name!r} in the {table}. Its columns are: {names}")
    column = frame[name]
    if isinstance(column, pd.DataFrame):
        raise ValueError(f"There is more than one column {name!r} in the {table}.")
    return column


def refuse_cells(column: pd.Series, bad: np.ndarray, problem: str) -> None:
    """Raises an error that shows the first cell marked as bad, if there is one."""
    if bad.any():
        row = int(bad.argmax())
        value = column.iloc[row : row + 1].tolist()[0]
        raise ValueError(
            f"Column {column.name!r} {problem}: {value!r:.80} in row {row + 1} "
            f"({bad.sum():,} of {len(bad):,} rows)."
        )


def blank_cells(column: pd.Series) -> np.ndarray:
    """Marks the cells that are missing or hold only white space."""
    blank = column.isna().to_numpy()
    if column.dtype.kind in "OU":
        blank = blank | (column.astype(str).str.strip() == "").to_numpy()
    return blank


def holds_dates(column: pd.Series) -> bool:
    return column.dtype.kind == "M" or pd.api.types.infer_dtype(column) in ("date", "datetime")


def to_numbers(column: pd.Series) -> np.ndarray:
    """The column as finite floats, with NaN for blank cells."""
    if column.dtype.kind == "M":
        raise ValueError(f"Column {column.name!r} holds dates where numbers are needed.")
    cells = column.astype(object) if column.dtype.kind in "OU" else column
    numbers = pd.to_numeric(cells, errors="coerce").to_numpy(np.float64, na_value=np.nan)
    if not np.isfinite(numbers).all():
        missing = column.isna() | column.astype(str).str.strip().str.casefold().isin(NOT_A_NUMBER)
        bad = ~np.isfinite(numbers) & ~missing.to_numpy()
        refuse_cells(column, bad, "must hold finite numbers")
    return numbers
