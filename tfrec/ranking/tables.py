"""Arrays that are frozen for serving."""

import numpy as np
import tensorflow as tf

from tfrec.data.arrays import group_offsets

# A table with this many rows keeps a transposed copy to multiply by, which is twice as quick.
TRANSPOSED_FROM = 30_000


class Table:
    """A row for each item or user, which a model gathers from or multiplies by."""

    def __init__(self, values: np.ndarray) -> None:
        self.shape = values.shape
        self._variable = tf.Variable(values, trainable=False)
        self._transposed: tf.Variable | None = None

    def assign(self, values: np.ndarray) -> None:
        self._variable.assign(values)
        if self._transposed is not None:
            self._transposed.assign(values.T)

    def values(self) -> tf.Tensor:
        return tf.convert_to_tensor(self._variable)

    def rows(self, indices: tf.Tensor) -> tf.Tensor:
        # Gathering from the variable itself would make every later read of it a copy.
        return tf.gather(self.values(), indices)

    def dot(self, vectors: tf.Tensor) -> tf.Tensor:
        """The [vectors, rows] inner products."""
        if self.shape[0] < TRANSPOSED_FROM:
            return tf.matmul(vectors, self.values(), transpose_b=True)
        if self._transposed is None:
            with tf.init_scope():
                self._transposed = tf.Variable(self._variable.numpy().T, trainable=False)
        return tf.matmul(vectors, self._transposed)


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
