"""Reading tables from files as people save them, and writing CSV that is safe to open."""

import glob
import gzip
import re
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import duckdb
import pandas as pd

from tfrec.data.cells import convert
from tfrec.data.limits import MAX_TEXT_LENGTH

MOST_TITLE_ROWS = 20
_NUMBER = r"[-+]?[0-9][-0-9.,:/ TZ+]*"  # or a date; a header has none


def read_table(
    path: str | Path,
    columns: Mapping[str, str | None] | None = None,
    *,
    optional: Sequence[str] = (),
    names: Sequence[str] | None = None,
    sep: str | None = None,
    encoding: str = "utf-8",
    dayfirst: bool | None = None,
    decimal: str | None = None,
) -> pd.DataFrame:
    """Reads CSV with any usual separator (gzipped or not), Parquet or JSON Lines.

    Blank rows and a title above the header are skipped. Ids such as 007, NA and long numbers stay
    as written. What is ambiguous is an error that names the value.

    Args:
        path: The file.
        columns: The columns to return, each with its kind: "id", "text", "number", "time", or None
            to infer it. Names match whatever their letter case and spaces. By default, all.
        optional: Those of `columns` that the file may lack.
        names: The columns' names, for a file with no header. Otherwise they are "1", "2", ...
        sep: The separator, if it should not be detected.
        encoding: "utf-8", "utf-16" or "latin-1".
        dayfirst: Whether 01/02/2024 is in February. Needed only if no date in the column tells.
        decimal: "," or ".". Needed only for a column of numbers that are all like 1,234.
    """
    path = Path(path)
    if not path.is_file():
        raise FileNotFoundError(f"{path}: there is no such file.")
    try:
        frame, sep = _read(path, sep, encoding)
        if sep is not None:
            frame = _with_header(frame, names, columns or {})
        frame = _chosen(frame, columns, optional)
        for name in frame.columns[[dtype == "str" for dtype in frame.dtypes]]:
            kind = (columns or {}).get(name)
            # Where commas separate columns, an unannounced "3,5" is more likely a list.
            if (
                kind is None
                and sep == ","
                and decimal is None
                and frame[name].str.contains(r"^[-+0-9.]*,[0-9,.]*$").any()
            ):
                continue
            frame[name] = convert(frame[name], kind, dayfirst, decimal)
    except (duckdb.Error, ValueError) as error:
        raise ValueError(f"{path}: {_summary(error)}") from error
    return frame


def _read(path: Path, sep: str | None, encoding: str) -> tuple[pd.DataFrame, str | None]:
    """The cells, and the separator if the file is delimited text."""
    kind = Path(path.name.lower().removesuffix(".gz")).suffix
    if kind in (".parquet", ".pq"):
        table = pd.read_parquet(path, dtype_backend="numpy_nullable")
        table = table.reset_index(drop=not any(table.index.names))
        table = table.astype(dict.fromkeys(table.select_dtypes("Float64"), float))
        return table.astype(
            {name: "str" for name, dtype in table.dtypes.items() if dtype == "string"}
        ), None
    if kind in (".xlsx", ".xls", ".zip"):
        raise ValueError(f"{kind} files can't be read. Save the table as CSV or Parquet.")
    source = glob.escape(str(path.resolve()))
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as database:
        database.execute("SET enable_progress_bar = false")
        if kind in (".jsonl", ".ndjson", ".json"):
            found = database.read_json(source, sample_size=-1, hive_partitioning=False)
            # Single values are read as they were written, like a CSV's.
            types = {
                n: str(t) if t.id in ("list", "struct", "map") else "VARCHAR"
                for n, t in zip(found.columns, found.types, strict=True)
            }
            return database.read_json(
                source, columns=types, hive_partitioning=False
            ).to_arrow_table().to_pandas(maps_as_pydicts="strict"), None
        try:
            return _delimited(database, source, sep, encoding)
        except duckdb.InvalidInputException as error:
            if "encod" in _summary(error):
                raise
            # DuckDB's strict reading also refuses mixed line ends and lines of spaces.
            with tempfile.TemporaryDirectory() as folder:
                return _delimited(database, _tidied(path, encoding, folder), sep, "utf-8")


def _tidied(path: Path, encoding: str, folder: str) -> str:
    """A copy with one kind of line end and nothing in its blank lines."""
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    copy = Path(folder) / "table.csv"
    with opener(path, "rt", encoding=encoding) as lines, copy.open("w", encoding="utf-8") as tidy:
        tidy.writelines(line if line.strip() else "\n" for line in lines)
    return glob.escape(str(copy))


def _delimited(
    database: Any, source: str, sep: str | None, encoding: str
) -> tuple[pd.DataFrame, str]:
    options = {"quote": '"', "escape": '"', "comment": "", "header": False, "encoding": encoding}
    options |= {"max_line_size": 8 * MAX_TEXT_LENGTH, "hive_partitioning": False}

    def query(function: str, **more: Any) -> Any:
        given = options | more
        named = ", ".join(f"{key} = ?" for key in given)
        return database.sql(f"FROM {function}(?, {named})", params=[source, *given.values()])

    whole_lines = {"delim": "\0", "quote": "", "escape": "", "columns": {"line": "VARCHAR"}}
    top = (
        query("read_csv", auto_detect=False, strict_mode=False, **whole_lines).limit(100).fetchall()
    )
    lines = [line or "" for (line,) in top]
    filled = [line for line in lines if line.strip()]
    if not filled:
        raise ValueError("the file is empty.")
    # The sniffer doesn't try MovieLens's separator or the space, and a ragged row defeats it.
    if sep is None and sum("::" in line for line in filled) >= max(1, len(filled) - 2):
        sep = "::"
    for lenient in (False, True) if sep is None else ():
        with suppress(duckdb.InvalidInputException):
            found = query("sniff_csv", all_varchar=True, ignore_errors=lenient).df().iloc[0]
            if len(found["Columns"]) > 1:
                sep = str(found["Delimiter"])
                break
    sep = sep or (
        " " if len({line.count(" ") for line in filled}) == 1 and len(filled) > 2 else ","
    )
    titles, width = _shape(lines, sep)
    cells = {str(n + 1): "VARCHAR" for n in range(width)}
    rows = query("read_csv", delim=sep, skip=titles, auto_detect=False, columns=cells)
    table = rows.to_arrow_table().to_pandas().astype("str").apply(lambda column: column.str.strip())
    return table.mask(table == "").dropna(how="all"), sep


def _shape(lines: list[str], sep: str) -> tuple[int, int]:
    """How many lines are a title, and the number of columns.

    The sniffer would skip any number of rows above a ragged one, and so lose data.
    """
    blanked = re.sub(r'"[^"]*"', "quoted", "\n".join(lines))
    rows = [line.split(sep) if line.strip() else [] for line in blanked.split("\n")]
    width = int(pd.Series([len(row) for row in rows if row]).mode().max())
    titles = next(n for n, row in enumerate(rows) if len(row) == width)
    is_data = any(len(row) > 1 and re.fullmatch(_NUMBER, row[0]) for row in rows[:titles])
    return (0 if is_data or titles > MOST_TITLE_ROWS else titles), width


def _with_header(
    frame: pd.DataFrame, names: Sequence[str] | None, wanted: Mapping[str, Any]
) -> pd.DataFrame:
    """Finds the header among the first rows. Rows above it that are mostly empty are a title."""
    frame = frame.dropna(axis=1, how="all") if len(frame) and names is None else frame
    top, keys = (
        frame.head(MOST_TITLE_ROWS),
        {_key(name) for name in (*wanted, *(names or ())) if not name.isdigit()},
    )
    numeric = top.apply(lambda column: column.str.fullmatch(_NUMBER)).to_numpy(bool)
    filled = top.count(axis=1).to_numpy()
    named = [bool(keys & {_key(cell) for cell in row.dropna()}) for _, row in top.iterrows()]
    full = next(
        (row for row, n in enumerate(filled) if 2 * n > frame.shape[1] or numeric[row, 0]), 0
    )
    first = next(
        (
            row
            for row in range(full, len(top))
            if named[row] and row <= full + 3 and not numeric[:row, 0].any()
        ),
        full,
    )
    has_header = len(top) > 0 and (
        named[first]
        or (names is None and not numeric[first].any() and not any(map(str.isdigit, wanted)))
    )
    if has_header:
        header = top.iloc[first].fillna(pd.Series(frame.columns, frame.columns)).tolist()
        body = frame.iloc[first + 1 :]
        return (
            body[(body != header).any(axis=1)].set_axis(header, axis=1).reset_index(drop=True)
        )  # joined files repeat it
    if names is not None and len(names) != frame.shape[1]:
        raise ValueError(
            f"the file has {frame.shape[1]} columns, but {len(names)} names were given."
        )
    skip = (
        first
        + int(
            not numeric[first].any() and numeric[first + 1 :].all(0).any() and len(top) > first + 1
        )
        if len(top)
        else 0
    )
    return frame.iloc[skip:].set_axis(list(names or frame.columns), axis=1).reset_index(drop=True)


def _key(name: Any) -> str:
    return re.sub(r"[\s_]", "", str(name)).casefold()


def _chosen(
    frame: pd.DataFrame, columns: Mapping[str, Any] | None, optional: Sequence[str]
) -> pd.DataFrame:
    found = list(frame.columns)
    places = {}
    for name in found if columns is None else columns:
        matches = [n for n, x in enumerate(found) if x == name] or [
            n for n, x in enumerate(found) if _key(x) == _key(name)
        ]
        if len(matches) > 1:
            raise ValueError(f"more than one column is named {name!r}.")
        if matches:
            places[name] = matches[0]
        elif name not in optional:
            unnamed = found == [str(n + 1) for n in range(len(found))]
            known = (
                "It has no header, so give its columns' names, or use their numbers"
                if unnamed
                else "Its columns are"
            )
            raise ValueError(
                f"there is no column {name!r}. {known}: {', '.join(map(repr, found[:30]))}"
            )
    return frame.iloc[:, list(places.values())].set_axis(list(places), axis=1)


def _summary(error: Exception) -> str:
    """DuckDB's report without its list of options."""
    text = " ".join(str(error).split("Possible")[0].removeprefix("Invalid Input Error: ").split())
    return text[:400] + (
        " Save it as UTF-8, or give its encoding." if "utf-8 encoded" in text else ""
    )


def to_csv(frame: pd.DataFrame) -> str:
    """The frame as CSV. Text that a spreadsheet would run as a formula gets a leading quote."""

    def as_text(cell: Any) -> Any:
        return "'" + cell if isinstance(cell, str) and re.match(r"[\t\r]|\s*[-+=@]", cell) else cell

    safe = frame.apply(lambda column: column.map(as_text) if column.dtype.kind == "O" else column)
    # With both characters as the line ending, a cell that holds either is quoted.
    return safe.rename(columns=as_text).to_csv(index=False, lineterminator="\r\n")
