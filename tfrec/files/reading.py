"""Reading tables from files as people save them."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import groupby
from typing import Any
from zipfile import BadZipFile

import duckdb
import pandas as pd
from python_calamine import CalamineError

from tfrec.data.mapped_frames import joined_frames, stored_column
from tfrec.files.cells import Converter
from tfrec.files.formats import connection, tables_in
from tfrec.files.headers import Wanted, key, places
from tfrec.files.paths import Paths, split_member, table_files

_KINDS = ("id", "text", "number", "time", None)
_TOTALS = ("total", "totals", "total:", "grandtotal")


def read_table(
    path: Paths,
    columns: Mapping[Any, str | None] | None = None,
    *,
    optional: Sequence[str] = (),
    names: Sequence[str] | None = None,
    sep: str | None = None,
    encoding: str | None = None,
    dayfirst: bool | None = None,
    decimal: str | None = None,
    missing: Sequence[Any] | Mapping[str, Sequence[Any]] = (),
    filter: str | None = None,
    mapped: bool = False,
) -> pd.DataFrame:
    """Reads CSV with any usual separator, Parquet, JSON Lines, workbooks and .zip files.

    Blank rows and a title above the header are skipped. Ids such as 007, NA and long numbers stay
    as written. What is ambiguous is an error that names the value.

    Args:
        path: A file, a folder, a pattern such as `logs/*.csv`, or a list of these. Their tables
            are joined. `shop.xlsx/Orders` is one sheet, and `shop.zip/orders.csv` one member.
        columns: The columns to return, each with its kind: "id", "text", "number", "time", or None
            to infer it. Names match whatever their letter case and spaces. By default, all.
        optional: Those of `columns` that the file may lack.
        names: The columns' names, for a file with no header. Otherwise they are "1", "2", ...
        sep: The separator, if it should not be detected.
        encoding: Needed only for text that is not UTF-8, UTF-16 or Windows-1252.
        dayfirst: Whether 01/02/2024 is in February. Needed only if no date in the column tells.
        decimal: "," or ".". Needed only for a column of numbers that are all like 1,234.
        missing: Values that stand for an empty cell, in every column or as `{column: values}`.
        filter: A condition in SQL, such as `Country = 'France'`, for the rows to keep.
        mapped: Whether to keep large columns in memory-mapped temporary files. Only one of the
            files that are read is then in memory at a time, so their total may be far larger.
    """
    kinds, files = dict(columns or {}), table_files(path)
    if not set(kinds.values()) <= set(_KINDS):
        raise ValueError(f"Each column's kind must be one of {_KINDS}. Received: {kinds}")
    converter, n_filtered = Converter(dayfirst, decimal, missing), 0

    def tables() -> Iterator[pd.DataFrame]:
        nonlocal n_filtered
        wanted = Wanted(list(kinds), optional, names, filter or "")
        for file in files:
            advice = f" To read one table of several, name it: {split_member(file)[0]}/NAME"
            with _naming(file):
                for member, table in tables_in(file, wanted, sep, encoding):
                    with _naming(member, advice):
                        found = places(list(table.columns), wanted)
                    wanted = wanted._replace(columns=wanted.columns or list(found))
                    kept = _kept_rows(table, wanted.filter, converter)
                    n_filtered += len(table) - len(kept)
                    yield kept.iloc[:, list(found.values())].set_axis(list(found), axis=1)

    def converted(cells: pd.Series) -> pd.Series:
        column = converter(cells, kinds.get(cells.name))
        return stored_column(column) if mapped and column is not cells else column

    # pandas warns of each guess at a date's format that goes against `dayfirst`.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        alike = groupby(tables(), lambda table: table.dtypes.to_dict())
        parts = [joined_frames(run) for _, run in alike] if mapped else list(tables())
        frame = _joined(parts, mapped)
        with _naming(f"{files[0]}{' ...' * (len(files) > 1)}"), ThreadPoolExecutor() as pool:
            done = pool.map(converted, [frame[x] for x in frame])
            frame = pd.DataFrame(dict(zip(frame, done, strict=True)), copy=False)
    frame.attrs = {"filtered_rows": n_filtered, "dayfirst": converter.found_dayfirst}
    return frame


def _joined(parts: list[pd.DataFrame], mapped: bool) -> pd.DataFrame:
    """A column whose type differs among the parts is joined as text, so that no id is rounded."""
    parts = [part for part in parts if len(part)] or parts[:1]
    # Integers with a gap are Int64, and with none int64. Those join as they are.
    types = pd.DataFrame([part.dtypes.astype(str).replace("Int64", "int64") for part in parts])
    mixed = [name for name in types if types[name].nunique(dropna=False) > 1]
    parts = [part.astype({name: "str" for name in mixed if name in part}) for part in parts]
    frame = pd.concat(parts, ignore_index=True)
    return joined_frames([frame]) if mapped and len(parts) > 1 else frame


def _kept_rows(table: pd.DataFrame, condition: str, converter: Converter) -> pd.DataFrame:
    converter.comma_lists = table.attrs.pop("sep", None) == ","
    if condition:
        named = {x: converter(table[x], None) for x in table if key(x) in key(condition)}
        with connection().execute("SET enable_external_access = false") as database:
            rows = database.from_df(pd.DataFrame(named or table))
            with _naming("`filter` must be a condition in SQL"):
                table = table[rows.select(f"({condition}) IS TRUE").df().iloc[:, 0].to_numpy()]
    if table.size and key(table.iloc[-1, 0]) in _TOTALS:
        raise ValueError("its last row is a total. Delete it, or give a `filter`.")
    return table


@contextmanager
def _naming(source: object, advice: str = "") -> Iterator[None]:
    try:
        yield
    except UnicodeError as error:
        raise ValueError(f"{source}: {error}. Give the right `encoding`.") from error
    except (ValueError, OSError, LookupError, duckdb.Error, BadZipFile, CalamineError) as error:
        raise ValueError(f"{source}: {error}{advice}" if source else error) from error
