"""Arrays that are frozen for serving."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfrec.data.arrays import group_offsets
from tfrec.data.mapped import stored
from tfrec.layers.products import dots
from tfrec.tensors import array_view, shared_tensor

TRANSPOSED_FROM = 30_000  # rows
MOST_COPIED_BYTES = 10**9
COLUMNS_AT_ONCE = 8


class States(NamedTuple):
    """What a model has worked out from users' old events: each one's row of a table.

    Those who have none share row 0.
    """

    rows: np.ndarray
    table: np.ndarray


def _mapped(values: np.ndarray | tf.Tensor) -> tf.Tensor:
    """A large table takes memory only for the rows that are read."""
    return shared_tensor(stored(array_view(values) if tf.is_tensor(values) else values))


class Table:
    """A row for each item or user, which a model gathers from or multiplies by."""

    def __init__(self, values: np.ndarray | tf.Tensor) -> None:
        self._variable = tf.Variable(_mapped(values), trainable=False)
        self.shape = tuple(values.shape)
        self.n_bytes = 4 * math.prod(self.shape)

    def assign(self, values: np.ndarray | tf.Tensor) -> None:
        self._variable.assign(_mapped(values))

    def values(self) -> tf.Tensor:
        return tf.convert_to_tensor(self._variable)

    def rows(self, indices: tf.Tensor) -> tf.Tensor:
        # Gathering from the variable itself would make every later read of it a copy.
        return tf.gather(self.values(), indices)

    def dot(self, vectors: tf.Tensor) -> tf.Tensor:
        """The [vectors, rows] inner products."""
        return tf.matmul(vectors, self.values(), transpose_b=True)


class Catalogue:
    """Scores every row of a table, plus a fixed mask that rules some rows out.

    A large table gets a transposed copy with the mask as its last row, unless memory is `scarce`
    or the table is huge. The scores are then one plain product, which is up to twice as quick. So
    does a table with `biases`, which are further columns that are never quantised.
    """

    def __init__(
        self, table: Table, mask: np.ndarray, scarce: bool, biases: Table | None = None
    ) -> None:
        self._tables, self._mask = [table] if biases is None else [table, biases], mask
        self.dim = sum(x.shape[1] for x in self._tables)
        quicker = len(mask) >= TRANSPOSED_FROM or biases is not None
        has_room = not scarce and table.n_bytes <= MOST_COPIED_BYTES
        self._copy = Table(self._transposed()) if quicker and has_room else None

    def _transposed(self) -> tf.Tensor:
        """It is filled in place, since TensorFlow would keep the memory of a temporary copy."""
        copy, row = tf.tile(self._mask[None], [self.dim + 1, 1]), 0
        for table in self._tables:
            for start in range(0, table.shape[1], COLUMNS_AT_ONCE):
                part = tf.transpose(table.values()[:, start : start + COLUMNS_AT_ONCE])
                tf.raw_ops.InplaceUpdate(x=copy, i=tf.range(row, row + len(part)), v=part)
                row += len(part)
        return copy

    def refresh(self) -> None:
        if self._copy is not None:
            self._copy.assign(self._transposed())

    def scores(self, queries: tf.Tensor) -> tf.Tensor:
        """The [queries, rows] scores. A query ends in the scales of any biases."""
        if self._copy is None:
            return tf.add_n([table.dot(part) for table, part in self._parts(queries)]) + self._mask
        padded = tf.pad(queries, [[0, 0], [0, 1]], constant_values=1.0)
        return tf.matmul(padded, self._copy.values())

    def scores_of(self, queries: tf.Tensor, indices: tf.Tensor) -> tf.Tensor:
        """Each query's scores of its own rows, without the mask."""
        return tf.add_n([dots(part, table.rows(indices)) for table, part in self._parts(queries)])

    def rows(self, indices: tf.Tensor) -> tf.Tensor:
        """What the queries are multiplied by."""
        return tf.concat([table.rows(indices) for table in self._tables], -1)

    def _parts(self, queries: tf.Tensor) -> Iterable[tuple[Table, tf.Tensor]]:
        parts = tf.split(queries, [table.shape[1] for table in self._tables], 1)
        return zip(self._tables, parts, strict=True)


class UserLists:
    """Columns of events, stored end to end by user and gathered as padded rows, newest first.

    Args:
        users: The user of each event, in rising order. A user's events are oldest first.
        n_users: The number of user indices.
        columns: The arrays to store.
    """

    def __init__(self, users: np.ndarray, n_users: int, columns: dict[str, np.ndarray]) -> None:
        offsets = group_offsets(users, n_users).astype(np.int32)
        self.lengths = np.diff(offsets)
        self._offsets = Table(offsets)
        # Position 0 is padding.
        self._columns = {name: Table(np.pad(_narrowed(x), (1, 0))) for name, x in columns.items()}
        self._dtypes = {name: values.dtype for name, values in columns.items()}

    def gather(self, users: tf.Tensor) -> dict[str, tf.Tensor]:
        first, last = (tf.expand_dims(self._offsets.rows(x), 1) for x in (users, users + 1))
        positions = last - tf.range(tf.maximum(tf.reduce_max(last - first), 1))
        positions = tf.where(positions > first, positions, 0)
        return {n: tf.cast(x.rows(positions), self._dtypes[n]) for n, x in self._columns.items()}


def _narrowed(values: np.ndarray) -> np.ndarray:
    """Floats as smaller integers if that loses nothing, as with most ratings, flags and times."""
    for dtype in (np.int8, np.uint32) if values.dtype.kind == "f" else ():
        with np.errstate(invalid="ignore"):
            narrow = values.astype(dtype)
        if narrow.itemsize < values.itemsize and np.array_equal(narrow, values):
            return narrow
    return values
