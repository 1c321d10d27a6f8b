"""Large arrays in memory-mapped files, and passes over them in chunks.

A mapped array behaves as any other, but the system can take its memory back. The files hold users'
events, so they have no name: they are gone when the process ends, however it ends.
"""

import mmap
import tempfile
import threading
import weakref
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from itertools import pairwise
from typing import IO, Any

import numpy as np
import pyarrow as pa

MAPPED_BYTES = 2**24  # a smaller array stays in memory
CHUNK_ROWS = 2**19  # few enough that a chunk's own arrays do

_maps: "weakref.WeakSet[mmap.mmap]" = weakref.WeakSet()
_maps_lock = threading.Lock()  # columns are converted, and batches built, in other threads


class Spool:
    """A one-off array that is written in pieces of one type."""

    def __init__(self) -> None:
        self._pieces: list[np.ndarray] = []
        self._file: IO[bytes] | None = None
        self._n_rows = self._n_bytes = 0

    def add(self, piece: np.ndarray) -> None:
        self._pieces.append(piece)
        self._n_rows += len(piece)
        self._n_bytes += piece.nbytes
        if self._n_bytes < MAPPED_BYTES:
            return
        # A full disk is an error in `write`. In a write to mapped memory it would be a crash.
        try:
            self._file = self._file or tempfile.TemporaryFile()  # noqa: SIM115
            for waiting in self._pieces:
                self._file.write(np.ascontiguousarray(waiting).reshape(-1).view(np.uint8).data)
            self._file.flush()
        except OSError as error:
            raise OSError(
                f"Large data is kept in {tempfile.gettempdir()}, which failed: {error}. Set TMPDIR "
                "to a folder on a disk with more room."
            ) from error
        self._pieces = [piece[:0].copy()]

    def array(self) -> np.ndarray:
        first, *others = self._pieces
        if self._file is None:
            return np.concatenate(self._pieces) if others else first
        with closing(self._file), _maps_lock:
            _maps.add(pages := mmap.mmap(self._file.fileno(), 0))
        release()
        return np.ndarray((self._n_rows, *first.shape[1:]), first.dtype, pages)


def is_mapped(values: Any) -> bool:
    while isinstance(values, np.ndarray):
        values = values.base
    return isinstance(values, mmap.mmap)


def stored(values: np.ndarray) -> np.ndarray:
    """The array itself if it is small, mapped or of Python objects, and otherwise a mapped copy."""
    if values.nbytes < MAPPED_BYTES or is_mapped(values) or values.dtype.hasobject:
        return values
    spool = Spool()
    spool.add(values)
    return spool.array()


def joined(parts: Iterable[Mapping[str, np.ndarray]]) -> dict[str, np.ndarray]:
    """Each column's parts end to end, with only one part in memory at a time."""
    spools: dict[str, Spool] = defaultdict(Spool)
    for part in parts:
        for name, values in part.items():
            spools[name].add(values)
    return {name: spool.array() for name, spool in spools.items()}


def chunks(n_rows: int, width: int = 1) -> Iterator[slice]:
    """Slices that cover rows of `width` values each. There is one even for no rows."""
    return _slices([*range(0, max(1, n_rows), 1 + (CHUNK_ROWS - 1) // max(1, width)), n_rows])


def group_chunks(offsets: np.ndarray) -> Iterator[slice]:
    """Likewise, with no group cut in two. `offsets` are those of `arrays.group_offsets`."""
    inner = offsets[np.searchsorted(offsets, np.arange(CHUNK_ROWS, offsets[-1], CHUNK_ROWS))]
    return _slices([0, *np.unique(inner[inner < offsets[-1]]), offsets[-1]])


def _slices(bounds: list[int]) -> Iterator[slice]:
    yield from (slice(start, end) for start, end in pairwise(bounds))
    if len(bounds) > 2:
        release()


def release() -> None:
    """Hands freed memory, and the pages that have been read, back to the system."""
    for pool in (pa.default_memory_pool(), pa.system_memory_pool()):  # the latter is NumPy's too
        pool.release_unused()
    if hasattr(mmap, "MADV_DONTNEED"):  # Windows has no such call
        with _maps_lock:
            for pages in _maps:
                pages.madvise(mmap.MADV_DONTNEED)
