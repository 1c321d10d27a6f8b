"""DataFrames whose large columns are memory-mapped: see `mapped`."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from tfrec.data import mapped

_NULLABLE = (pd.arrays.IntegerArray, pd.arrays.FloatingArray, pd.arrays.BooleanArray)
_TEXT = pa.schema([("text", pa.large_string())])


class ColumnSpool:
    """A column that is written in pieces of one type. Lists and categories stay in memory."""

    def __init__(self, like: pd.Series) -> None:
        self._dtype, self._class = like.dtype, type(like.array)
        self._values, self._gaps = mapped.Spool(), mapped.Spool()
        self._text_sizes: list[int] = []
        self._others: list[pd.Series] = []

    def add(self, piece: pd.Series) -> None:
        if self._class is pd.arrays.ArrowStringArray:
            for rows in mapped.chunks(len(piece)):
                text = pa.chunked_array(piece.array[rows].__arrow_array__()).combine_chunks()
                message = pa.record_batch([text], _TEXT).serialize()
                self._values.add(np.frombuffer(message, np.uint8))
                self._text_sizes.append(message.size)
        elif self._class in _NULLABLE:
            self._values.add(piece.to_numpy(self._dtype.numpy_dtype, na_value=0))
            self._gaps.add(piece.isna().to_numpy())
        elif self._class is pd.arrays.DatetimeArray:
            self._values.add(piece.array.asi8)
        elif isinstance(self._dtype, np.dtype) and self._dtype.kind in "biuf":
            self._values.add(piece.to_numpy())
        else:
            self._others.append(piece)

    def column(self) -> pd.Series:
        if self._others:
            return pd.concat(self._others, ignore_index=True)
        values: Any = self._values.array()
        if self._text_sizes:
            messages = np.split(values, np.cumsum(self._text_sizes)[:-1])
            batches = (pa.ipc.read_record_batch(pa.py_buffer(x), _TEXT) for x in messages)
            values = pa.chunked_array([batch["text"] for batch in batches])
        elif self._class in _NULLABLE:
            values = self._class(values, self._gaps.array())
        return pd.Series(values, dtype=self._dtype, copy=False)


def joined_frames(parts: Iterable[pd.DataFrame]) -> pd.DataFrame:
    """Frames of the same columns and types end to end, with only one in memory at a time."""
    spools: list[ColumnSpool] = []
    for part in parts:
        names, columns = part.columns, [column for _, column in part.items()]
        spools = spools or [*map(ColumnSpool, columns)]
        for spool, column in zip(spools, columns, strict=True):
            spool.add(column)
    frame = pd.DataFrame({n: spool.column() for n, spool in enumerate(spools)}, copy=False)
    return frame.set_axis(names, axis=1)


def stored_column(column: pd.Series) -> pd.Series:
    """The column itself if it is small, and otherwise a mapped copy."""
    if column.nbytes < mapped.MAPPED_BYTES:
        return column
    spool = ColumnSpool(column)
    spool.add(column)
    return spool.column().set_axis(column.index).rename(column.name)


def rows_of(frame: pd.DataFrame, mask: np.ndarray) -> pd.DataFrame:
    """`frame[mask]`."""
    if len(frame) <= mapped.CHUNK_ROWS:
        return frame[mask]
    taken = joined_frames(frame.iloc[rows][mask[rows]] for rows in mapped.chunks(len(frame)))
    index = frame.index[mask]
    if index.dtype == np.int64 and not isinstance(index, pd.RangeIndex):
        index = pd.Index(mapped.stored(index.to_numpy()), name=index.name, copy=False)
    return taken.set_axis(index)
