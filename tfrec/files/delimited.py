"""Delimited text as a table of strings."""

import glob
import gzip
import re
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import duckdb
import pandas as pd

from tfrec.data.limits import MAX_TEXT_LENGTH
from tfrec.files.headers import MOST_TITLE_ROWS, NUMBER


def read_delimited(
    database: Any, path: Path, sep: str | None, encoding: str
) -> tuple[pd.DataFrame, str]:
    """The cells from the header down, in the columns "1", "2", ..., and the separator."""
    try:
        return _File(database, path, encoding).cells(sep)
    except duckdb.InvalidInputException as error:
        if "encod" in str(error).split("Possible")[0]:
            raise
    # DuckDB's strict reading also refuses mixed line ends and lines of spaces.
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder) / "table.csv"
        with (
            opener(path, "rt", encoding=encoding) as lines,
            copy.open("w", encoding="utf-8") as tidy,
        ):
            tidy.writelines(line if line.strip() else "\n" for line in lines)
        return _File(database, copy, "utf-8").cells(sep)


@dataclass(frozen=True)
class _File:
    database: Any
    path: Path
    encoding: str

    def cells(self, sep: str | None) -> tuple[pd.DataFrame, str]:
        lines = self._first_lines()
        sep = sep or self._separator([line for line in lines if line.strip()])
        titles, width = _shape(lines, sep)
        columns = {str(n + 1): "VARCHAR" for n in range(width)}
        rows = self._query("read_csv", delim=sep, skip=titles, auto_detect=False, columns=columns)
        table = rows.to_arrow_table().to_pandas().astype("str").apply(_stripped)
        blank = table.isna().all(axis=1)
        return (table[~blank] if blank.any() else table), sep

    def _query(self, function: str, **more: Any) -> Any:
        options = {"quote": '"', "escape": '"', "comment": "", "header": False}
        options |= {"encoding": self.encoding, "max_line_size": 8 * MAX_TEXT_LENGTH}
        options |= {"hive_partitioning": False, **more}
        named = ", ".join(f"{key} = ?" for key in options)
        values = [glob.escape(str(self.path.resolve())), *options.values()]
        return self.database.sql(f"FROM {function}(?, {named})", params=values)

    def _first_lines(self) -> list[str]:
        whole = {"delim": "\0", "quote": "", "escape": "", "columns": {"line": "VARCHAR"}}
        rows = self._query("read_csv", auto_detect=False, strict_mode=False, **whole)
        lines = [line or "" for (line,) in rows.limit(100).fetchall()]
        if not any(map(str.strip, lines)):
            raise ValueError("the file is empty.")
        return lines

    def _separator(self, lines: list[str]) -> str:
        # The sniffer doesn't try MovieLens's separator or the space, and a ragged row defeats it.
        if sum("::" in line for line in lines) >= max(1, len(lines) - 2):
            return "::"
        for lenient in (False, True):
            with suppress(duckdb.InvalidInputException):
                found = self._query("sniff_csv", all_varchar=True, ignore_errors=lenient).df()
                if len(found["Columns"][0]) > 1:
                    return str(found["Delimiter"][0])
        evenly_spaced = len({line.count(" ") for line in lines}) == 1 and len(lines) > 2
        return " " if evenly_spaced else ","


def _stripped(cells: pd.Series) -> pd.Series:
    cells = cells.str.strip()
    return cells.mask(cells == "")


def _shape(lines: list[str], sep: str) -> tuple[int, int]:
    """How many lines are a title, and the number of columns.

    The sniffer would skip any number of rows above a ragged one, and so lose data.
    """
    blanked = re.sub(r'"[^"]*"', "quoted", "\n".join(lines))
    rows = [line.split(sep) if line.strip() else [] for line in blanked.split("\n")]
    width = int(pd.Series([len(row) for row in rows if row]).mode().max())
    titles = next(n for n, row in enumerate(rows) if len(row) == width)
    is_data = any(len(row) > 1 and re.fullmatch(NUMBER, row[0]) for row in rows[:titles])
    return (0 if is_data or titles > MOST_TITLE_ROWS else titles), width
