"""`EncodedData` on disk: one JSON file and one of arrays. Nothing is pickled."""

import json
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields, is_dataclass, replace
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd
from scipy import sparse

from tfrec.data.columns import Columns
from tfrec.data.encoded import EncodedData, Scale
from tfrec.data.entities import Entities
from tfrec.data.events import Events
from tfrec.data.features import KINDS, Fitted
from tfrec.data.fields import Field, Fields
from tfrec.data.forgetting import Forgotten
from tfrec.data.graph import Graph
from tfrec.data.ids import Vocabulary, is_text
from tfrec.data.mapped import MAPPED_BYTES, release, stored
from tfrec.data.times import LIKELY_SECONDS

# These classes' names and fields are the file format: a new field needs a default, and any other
# change a migration.
_RECORDS = (
    Columns,
    EncodedData,
    Entities,
    Events,
    Field,
    Fields,
    Fitted,
    Forgotten,
    Graph,
    Scale,
    Vocabulary,
)
_CLASSES: dict[str, Any] = {record.__name__: record for record in _RECORDS} | KINDS


def save_data(data: EncodedData, folder: Path) -> None:
    arrays: dict[str, Any] = {}
    (folder / "data.json").write_text(json.dumps(_pack(data, arrays)), encoding="utf-8")
    np.savez(folder / "data.npz", **arrays)
    release()


@contextmanager
def unpacked(member: Path | zipfile.Path) -> Iterator[IO[bytes]]:
    """A zip file's member as a file that is quick to seek in. A large one is a nameless file."""
    with member.open("rb") as source, tempfile.SpooledTemporaryFile(MAPPED_BYTES) as copy:
        shutil.copyfileobj(source, copy)
        copy.seek(0)
        yield copy


def load_data(folder: Path | zipfile.Path) -> EncodedData:
    with unpacked(folder / "data.npz") as file, np.load(file, allow_pickle=False) as arrays:
        data = _unpack(json.loads((folder / "data.json").read_text(encoding="utf-8")), arrays)
    if data.columns.dated is None and data.columns.time is not None:
        # Format 1 held numeric dates as they were written, so later ones must be read that way too.
        dated = LIKELY_SECONDS[0] <= np.median(data.events.columns["time"]) < LIKELY_SECONDS[1]
        data = replace(data, columns=replace(data.columns, dated=bool(dated)))
    return data


def checksum(data: EncodedData) -> int:
    """The CRC of all that `save_data` would write."""
    arrays: dict[str, Any] = {}
    total = zlib.crc32(json.dumps(_pack(data, arrays)).encode())
    for values in arrays.values():
        total = zlib.crc32(np.ascontiguousarray(values).data, total)
    release()
    return total


def _pack(value: Any, arrays: dict[str, Any]) -> Any:
    def each(mapping: dict[str, Any]) -> dict[str, Any]:
        return {key: _pack(item, arrays) for key, item in mapping.items()}

    if is_dataclass(value):
        return [type(value).__name__, each({f.name: getattr(value, f.name) for f in fields(value)})]
    if isinstance(value, np.ndarray):
        arrays[name := str(len(arrays))] = value
        return ["array", name]
    if isinstance(value, pd.Index):
        return ["texts", value.tolist()] if is_text(value) else ["ids", _pack(value.values, arrays)]
    if isinstance(value, pd.DataFrame):
        return ["table", _pack(tuple(value[name] for name in value.columns), arrays)]
    if isinstance(value, pd.Series):
        return ["column", [_pack(value.name, arrays), str(value.dtype), _pack_cells(value, arrays)]]
    if isinstance(value, sparse.csr_array):
        shape = tuple(map(int, value.shape))
        if not value.nnz:  # its offsets would take four bytes for each event
            return ["zeros", shape]
        return ["sparse", _pack(((value.data, value.indices, value.indptr), shape), arrays)]
    if isinstance(value, tuple):
        return ["tuple", [_pack(item, arrays) for item in value]]
    return ["dict", each(value)] if isinstance(value, dict) else value


def _pack_cells(column: pd.Series, arrays: dict[str, Any]) -> Any:
    """Numbers and dates go in an array, and flags, text and tuples of text in the JSON."""
    if column.dtype.kind in "fM":
        return _pack(column.to_numpy(), arrays)
    return ["cells", column.to_numpy(object, na_value=None).tolist()]


def _unpack(packed: Any, arrays: Any) -> Any:
    if not isinstance(packed, list):
        return packed
    kind, content = packed
    if kind == "array":
        return stored(arrays[content])
    if kind == "texts":
        return pd.Index(content, dtype="str")
    if kind == "ids":
        return pd.Index(_unpack(content, arrays))
    if kind == "table":
        return pd.DataFrame({column.name: column for column in _unpack(content, arrays)})
    if kind == "column":
        name, dtype, cells = (_unpack(part, arrays) for part in content)
        return pd.Series(cells, name=name, dtype="str" if dtype == "category" else dtype).astype(
            dtype
        )
    if kind == "cells":
        return [tuple(cell) if isinstance(cell, list) else cell for cell in content]
    if kind == "zeros":
        return sparse.csr_array(tuple(content), dtype=np.float32)
    if kind == "sparse":
        return sparse.csr_array(*_unpack(content, arrays))
    if kind == "tuple":
        return tuple(_unpack(item, arrays) for item in content)
    mapping = {key: _unpack(item, arrays) for key, item in content.items()}
    return mapping if kind == "dict" else _CLASSES[kind](**mapping)
