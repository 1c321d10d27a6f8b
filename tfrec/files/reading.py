"""Reading tables from files as people save them."""

import glob
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import duckdb
import pandas as pd

from tfrec.files.cells import convert, has_comma_number
from tfrec.files.delimited import read_delimited
from tfrec.files.headers import chosen_columns, with_header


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
            frame = with_header(frame, names, columns or {})
        frame = chosen_columns(frame, columns, optional)

        def converted(name: str) -> pd.Series:
            kind, cells = (columns or {}).get(name), frame[name]
            # Where commas separate columns, an unannounced "3,5" is more likely a list.
            if kind is None and sep == "," and decimal is None and has_comma_number(cells):
                return cells
            return convert(cells, kind, dayfirst, decimal)

        texts = [name for name, dtype in frame.dtypes.items() if dtype == "str"]
        for name in texts:
            frame[name] = converted(name)
    except (duckdb.Error, ValueError) as error:
        raise ValueError(f"{path}: {_summary(error)}") from error
    return frame


def _read(path: Path, sep: str | None, encoding: str) -> tuple[pd.DataFrame, str | None]:
    """The cells, and the separator if the file is delimited text."""
    kind = Path(path.name.lower().removesuffix(".gz")).suffix
    if kind in (".parquet", ".pq"):
        return _parquet(path), None
    if kind in (".xlsx", ".xls", ".zip"):
        raise ValueError(f"{kind} files can't be read. Save the table as CSV or Parquet.")
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as database:
        database.execute("SET enable_progress_bar = false")
        if kind in (".jsonl", ".ndjson", ".json"):
            return _json(database, path), None
        return read_delimited(database, path, sep, encoding)


def _parquet(path: Path) -> pd.DataFrame:
    table = pd.read_parquet(path, dtype_backend="numpy_nullable")
    table = table.reset_index(drop=not any(table.index.names))
    plain = {"Float64": "float", "string": "str"}
    return table.astype({n: plain[str(t)] for n, t in table.dtypes.items() if str(t) in plain})


def _json(database: Any, path: Path) -> pd.DataFrame:
    source = glob.escape(str(path.resolve()))
    found = database.read_json(source, sample_size=-1, hive_partitioning=False)
    # Single values are read as they were written, like a CSV's.
    types = {
        name: str(kind) if kind.id in ("list", "struct", "map") else "VARCHAR"
        for name, kind in zip(found.columns, found.types, strict=True)
    }
    rows = database.read_json(source, columns=types, hive_partitioning=False)
    return rows.to_arrow_table().to_pandas(maps_as_pydicts="strict")


def _summary(error: Exception) -> str:
    """DuckDB's report without its list of options."""
    text = " ".join(str(error).split("Possible")[0].removeprefix("Invalid Input Error: ").split())
    advice = " Save it as UTF-8, or give its encoding." if "utf-8 encoded" in text else ""
    return text[:400] + advice
