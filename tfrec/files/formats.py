"""The tables in one file, whatever its format."""

import csv
import glob
import io
import zipfile
from collections.abc import Iterator
from fnmatch import fnmatch
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import duckdb
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from tfrec.files.delimited import read_delimited, to_utf8
from tfrec.files.headers import Wanted, key
from tfrec.files.paths import is_data, split_member

PARQUET = (".parquet", ".pq")
JSON_LINES = (".jsonl", ".ndjson")
WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")


def suffix_of(path: str | Path) -> str:
    return Path(str(path).lower().removesuffix(".gz")).suffix


def tables_in(
    path: Path, wanted: Wanted, sep: str | None, encoding: str | None
) -> Iterator[tuple[str, pd.DataFrame]]:
    """Yields each table with its sheet's or member's name. Text is not yet converted."""
    file, member = split_member(path)

    def parsed(name: str, source: Any, sheets: str = "*") -> Iterator[tuple[str, pd.DataFrame]]:
        kind = suffix_of(name)
        if kind in WORKBOOKS:
            yield from _sheets(source, sheets, wanted)
        elif kind in PARQUET:
            yield "", _parquet(source, Path(name), wanted)
        elif kind in (*JSON_LINES, ".json"):
            yield "", _json(source)
        else:
            stream = pa.input_stream(source, "gzip" if name.lower().endswith(".gz") else "detect")
            yield "", read_delimited(to_utf8(stream.read(), encoding, name), sep, wanted)

    if file.suffix.lower() != ".zip":
        yield from parsed(str(file), file, member)
        return
    with zipfile.ZipFile(file) as archive:
        files = [x for x in sorted(archive.namelist()) if is_data(Path(x)) and x[-1] != "/"]
        for name in _matching(files, member):
            yield from ((name, x) for _, x in parsed(name, io.BytesIO(archive.read(name))))


def _matching(names: list[str], pattern: str) -> list[str]:
    found = [x for x in names if pattern in (x, Path(x).name) or fnmatch(x, pattern)]
    if not found:
        raise ValueError(f"it holds no such table. It holds: {', '.join(names[:30]) or 'nothing'}")
    return found


def _sheets(source: Any, pattern: str, wanted: Wanted) -> Iterator[tuple[str, pd.DataFrame]]:
    book = pd.read_excel(source, None, header=None, dtype="str", na_filter=False, engine="calamine")
    for name in _matching([name for name, cells in book.items() if cells.size], pattern):
        text = book[name].to_csv(sep=";", header=False, index=False, quoting=csv.QUOTE_ALL)
        yield name, read_delimited(text.encode(), ";", wanted)


def _parquet(source: Any, path: Path, wanted: Wanted) -> pd.DataFrame:
    file, keys = (
        pq.ParquetFile(source, arrow_extensions_enabled=True),
        set(map(key, wanted.columns)),
    )
    names = [x for x in file.schema_arrow.names if not x.startswith("__index_level_")]
    # All columns are read if one is lacking, so that the error can list them.
    chosen = [x for x in names if key(x) in keys or key(x) in key(wanted.filter)]
    enough = keys and chosen and set(map(key, [*chosen, *wanted.optional])) >= keys
    columns = {name: _plain(file.read([name])[name]) for name in (chosen if enough else names)}
    frame = pd.DataFrame(columns, copy=False)
    # A partitioned folder keeps columns in its folders' names, as in day=2024-01-31.
    folders = dict(unquote(part).split("=", 1) for part in path.parent.parts if "=" in part)
    values = {name: None if x == "__HIVE_DEFAULT_PARTITION__" else x for name, x in folders.items()}
    return frame.assign(**{name: x for name, x in values.items() if name not in frame})


def _plain(column: pa.ChunkedArray) -> pd.Series:
    """A column of a database's type, in one that pandas computes with."""
    if column.type == pa.uuid():
        return pd.Series(column.to_pylist(), dtype="str")
    if pa.types.is_decimal(column.type):
        text = column.cast(pa.string()).to_pandas()
        return text.str.replace(r"\.0+$|(\.[0-9]*[1-9])0+$|^(0)E-.*", r"\1\2", regex=True)
    if pa.types.is_integer(column.type) and column.null_count:
        return column.to_pandas(types_mapper=pd.ArrowDtype).convert_dtypes()
    return column.to_pandas(date_as_object=False, maps_as_pydicts="strict")


def _json(source: Any) -> pd.DataFrame:
    if not isinstance(source, Path):
        raise ValueError("JSON can't be read inside a .zip. Unpack it, or use .gz.")
    with connection() as database:
        path = glob.escape(str(source.resolve()))
        found = database.read_json(path, sample_size=-1, hive_partitioning=False)
        # Single values are read as they were written, like a CSV's.
        types = {
            name: str(kind) if kind.id in ("list", "struct", "map") else "VARCHAR"
            for name, kind in zip(found.columns, found.types, strict=True)
        }
        rows = database.read_json(path, columns=types, hive_partitioning=False)
        return rows.to_arrow_table().to_pandas(maps_as_pydicts="strict")


def connection() -> duckdb.DuckDBPyConnection:
    database = duckdb.connect(config={"autoinstall_known_extensions": False})
    return database.execute("SET enable_progress_bar = false; SET TimeZone = 'UTC'")
