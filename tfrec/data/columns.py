"""Which column plays which role."""

from dataclasses import asdict, dataclass

import numpy as np
import pandas as pd

FEEDBACK = ("click", "like", "dislike")
NOT_A_NUMBER = ("", "-", "na", "n/a", "#n/a", "nan", "null", "none", "\\n")  # in lower case


@dataclass(frozen=True)
class Columns:
    """The user's name for each role, or None where the data has no such column."""

    user: str = "user"
    item: str = "item"
    rating: str | None = None
    time: str | None = None
    weight: str | None = None
    click: str | None = None
    like: str | None = None
    dislike: str | None = None

    def __post_init__(self) -> None:
        if self.user == self.item:
            raise ValueError(f"The user and the item can't both be the column {self.user!r}.")

    def by_role(self) -> dict[str, str]:
        return {role: name for role, name in asdict(self).items() if name is not None}


def get_column(frame: pd.DataFrame, name: str, table: str) -> pd.Series:
    """The column `name`, or an error that lists the columns that `table` does have."""
    if not isinstance(frame, pd.DataFrame):
        raise TypeError(f"The {table} must be a DataFrame. Received: {type(frame).__name__}")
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
    if column.dtype.kind == "O":
        blank = blank | (column.astype(str).str.strip() == "").to_numpy()
    return blank


def to_numbers(column: pd.Series) -> np.ndarray:
    """The column as finite floats, with NaN for blank cells."""
    if column.dtype.kind == "M":
        raise ValueError(f"Column {column.name!r} holds dates where numbers are needed.")
    cells = column.astype(object) if column.dtype.kind == "O" else column
    numbers = pd.to_numeric(cells, errors="coerce").to_numpy(np.float64, na_value=np.nan)
    if not np.isfinite(numbers).all():
        missing = column.isna() | column.astype(str).str.strip().str.casefold().isin(NOT_A_NUMBER)
        bad = ~np.isfinite(numbers) & ~missing.to_numpy()
        refuse_cells(column, bad, "must hold finite numbers")
    return numbers
