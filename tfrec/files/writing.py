"""Writing a table a part at a time, in the format that its name asks for."""

import gzip
import itertools
import json
from collections.abc import Iterable
from pathlib import Path
from typing import IO, Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from tfrec.files.atomic import replacing
from tfrec.files.formats import JSON_LINES, PARQUET, WORKBOOKS, suffix_of

_NOT_WRITTEN = (*WORKBOOKS, ".json", ".zip", ".bz2", ".xz", ".zst", ".keras", ".tflite")
_FORMULA = r"^([\t\r]|\s*[-+=@])"


def check_table_name(path: str | Path) -> None:
    if suffix_of(path) in _NOT_WRITTEN or str(path).lower().endswith(".parquet.gz"):
        raise ValueError(f"{path}: a table's name must end in .csv, .tsv, .parquet or .jsonl.")


def write_table(parts: Iterable[pd.DataFrame], path: str | Path) -> None:
    """Writes Parquet, JSON Lines, TSV or, for any other name, CSV. Text may be gzipped."""
    check_table_name(path)
    opener: Any = gzip.open if str(path).lower().endswith(".gz") else open
    suffix = suffix_of(path)
    with replacing(path) as draft, opener(draft, "wb") as file:
        if suffix in PARQUET:
            _write_parquet(parts, file)
        elif suffix in JSON_LINES:
            for part in filter(len, parts):
                file.write(part.to_json(orient="records", lines=True, date_format="iso").encode())
        else:
            write_csv(parts, file, "\t" if suffix == ".tsv" else ",")


def write_csv(parts: Iterable[pd.DataFrame], file: IO[bytes], sep: str = ",") -> None:
    """Text that a spreadsheet would run as a formula gets a leading quote."""
    for n, part in enumerate(parts):
        safe = pd.DataFrame({place: _as_text(part[name]) for place, name in enumerate(part)})
        header = n == 0 and _as_text(pd.Series(map(str, part))).tolist()
        # With both characters as the line ending, a cell that holds either is quoted.
        file.write(safe.to_csv(sep=sep, header=header, index=False, lineterminator="\r\n").encode())


def _as_text(cells: pd.Series) -> pd.Series:
    if cells.dtype.kind != "O":
        return cells
    if cells.dtype == object:
        cells = cells.map(lambda x: json.dumps(x) if isinstance(x, list | tuple | dict) else x)
    return cells.astype("str").str.replace(_FORMULA, r"'\1", regex=True)


def _write_parquet(parts: Iterable[pd.DataFrame], file: IO[bytes]) -> None:
    tables = (pa.Table.from_pandas(part, preserve_index=False) for part in parts)
    first = next(tables)
    while not len(first) and (later := next(tables, None)) is not None:
        first = later  # the types of an empty part may be any
    with pq.ParquetWriter(file, first.schema) as writer:
        for table in itertools.chain([first], tables):
            writer.write_table(table.cast(first.schema))
