"""Arrays that are frozen for serving."""

import math

import numpy as np
import tensorflow as tf

from tfrec.data.arrays import group_offsets

TRANSPOSED_FROM = 30_000  # rows


class Table:
    """A row for each item or user, which a model gathers from or multiplies by."""

    def __init__(self, values: np.ndarray | tf.Tensor) -> None:
        self._variable = tf.Variable(values, trainable=False)
        self.shape = tuple(values.shape)
        self.n_bytes = 4 * math.prod(self.shape)

    def assign(self, values: np.ndarray | tf.Tensor) -> None:
        self._variable.assign(values)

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

    A large table gets a transposed copy with the mask as its last row, unless memory is
    `scarce`. The scores are then one plain product, which is up to twice as quick. So
    does a table with `biases`, which are further columns that are never quantised.
    """

    def __init__(
        self, table: Table, mask: np.ndarray, scarce: bool, biases: Table | None = None
    ) -> None:
        self._table, self._mask, self._biases = table, mask, biases
        quicker = len(mask) >= TRANSPOSED_FROM or biases is not None
        self._copy = Table(self._transposed()) if quicker and not scarce else None

    def _transposed(self) -> tf.Tensor:
        tables = [x.values() for x in (self._table, self._biases) if x is not None]
        return tf.concat([*map(tf.transpose, tables), self._mask[None]], 0)

    def refresh(self) -> None:
        if self._copy is not None:
            self._copy.assign(self._transposed())

    def scores(self, vectors: tf.Tensor, bias_scales: tf.Tensor | None = None) -> tf.Tensor:
        if self._copy is None:
            scores = self._table.dot(vectors) + self._mask
            return scores if self._biases is None else scores + self._biases.dot(bias_scales)
        if self._biases is not None:
            vectors = tf.concat([vectors, bias_scales], 1)
        padded = tf.pad(vectors, [[0, 0], [0, 1]], constant_values=1.0)
        return tf.matmul(padded, self._copy.values())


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
        self._columns = {name: Table(np.pad(values, (1, 0))) for name, values in columns.items()}

    def gather(self, users: tf.Tensor) -> dict[str, tf.Tensor]:
        first, last = (tf.expand_dims(self._offsets.rows(x), 1) for x in (users, users + 1))
        positions = last - tf.range(tf.maximum(tf.reduce_max(last - first), 1))
        positions = tf.where(positions > first, positions, 0)
        return {name: column.rows(positions) for name, column in self._columns.items()}
