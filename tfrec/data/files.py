"""Reading tables from files as people save them, and writing CSV that is safe to open."""

import glob
import re
from collections.abc import Mapping, Sequence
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
        return table.astype(
            {name: "str" for name, dtype in table.dtypes.items() if dtype == "string"}
        ), None
    if kind in (".xlsx", ".xls", ".zip"):
        raise ValueError(f"{kind} files can't be read. Save the table as CSV or Parquet.")
    source = glob.escape(str(path.resolve()))
    with duckdb.connect(
        config={"enable_progress_bar": False, "autoinstall_known_extensions": False}
    ) as database:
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
        return _delimited(database, source, sep, encoding)


def _delimited(
    database: Any, source: str, sep: str | None, encoding: str
) -> tuple[pd.DataFrame, str]:
    options = {
        "quote": '"',
        "escape": '"',
        "comment": "",
        "header": False,
        "encoding": encoding,
        "max_line_size": 8 * MAX_TEXT_LENGTH,
    }

    def query(function: str, **more: Any) -> Any:
        given = options | more
        return database.execute(
            f"FROM {function}(?, {', '.join(f'{key} = ?' for key in given)})",
            [source, *given.values()],
        )

    def first_lines(count: int) -> list[str]:
        lines = query(
            "read_csv",
            delim="\0",
            quote="",
            escape="",
            auto_detect=False,
            columns={"line": "VARCHAR"},
            strict_mode=False,
        )
        return [line or "" for (line,) in lines.fetchmany(count)]

    lines = first_lines(MOST_TITLE_ROWS + 30)
    filled = [line for line in lines if line.strip()]
    if not filled:
        raise ValueError("the file is empty.")
    if sep is None and sum("::" in line for line in filled) >= max(1, len(filled) - 2):
        sep = "::"  # MovieLens's, which the sniffer doesn't try
    # Rows of the wrong length must not sway the choice. The strict read below reports them.
    found = (
        query("sniff_csv", all_varchar=True, ignore_errors=True, **({"delim": sep} if sep else {}))
        .df()
        .iloc[0]
    )
    if (
        len(found["Columns"]) == 1
        and sep is None
        and len({len(line.split(" ")) for line in filled}) == 1
    ):
        found = query("sniff_csv", all_varchar=True, delim=" ").df().iloc[0]
    sep = str(found["Delimiter"])
    widths = [len(re.sub(r'"[^"]*"', "", line).split(sep)) if line.strip() else 0 for line in lines]
    width = (
        int(pd.Series([n for n in widths if n]).mode().max())
        if len(found["Columns"]) == 1
        else len(found["Columns"])
    )
    titles = next((row for row, n in enumerate(widths[:MOST_TITLE_ROWS]) if n == width), 0)
    if any(
        re.fullmatch(_NUMBER, cell) and sep in line
        for line in lines[:titles]
        for cell in line.split(sep)[:1]
    ):
        titles = 0  # those lines are data with cells missing
    cells = {str(n + 1): "VARCHAR" for n in range(width)}
    table = (
        query(
            "read_csv",
            delim=sep,
            skip=titles,
            auto_detect=False,
            columns=cells,
            hive_partitioning=False,
        )
        .to_arrow_table()
        .to_pandas()
    )
    table = table.astype("str").apply(lambda column: column.str.strip()).replace("", None)
    return table.dropna(how="all"), sep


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
