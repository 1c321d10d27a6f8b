"""CSV that is safe to open in a spreadsheet."""

import re
from typing import Any

import pandas as pd


def to_csv(frame: pd.DataFrame) -> str:
    """The frame as CSV. Text that a spreadsheet would run as a formula gets a leading quote."""

    def as_text(cell: Any) -> Any:
        return "'" + cell if isinstance(cell, str) and re.match(r"[\t\r]|\s*[-+=@]", cell) else cell

    safe = frame.apply(lambda column: column.map(as_text) if column.dtype.kind == "O" else column)
    # With both characters as the line ending, a cell that holds either is quoted.
    return safe.rename(columns=as_text).to_csv(index=False, lineterminator="\r\n")
