"""A model's training batches, built in NumPy and handed to `tf.data`."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import count
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from scipy import sparse

from tfrec.data.fields import Fields

Batch = tuple[dict[str, Any], dict[str, Any]]


@dataclass(frozen=True)
class Batches:
    """How to make an epoch.

    Attributes:
        size: The number of batches in an epoch.
        plan: Deals the examples (any indices that `build` understands) into that many parts.
        build: Makes (inputs, targets) from a part: dicts of arrays or SciPy sparse matrices.
    """

    size: int
    plan: Callable[[np.random.Generator], list[np.ndarray]]
    build: Callable[[np.ndarray, np.random.Generator], Batch]

    @classmethod
    def shuffled(
        cls,
        examples: np.ndarray,
        size: float,
        build: Callable[[np.ndarray, np.random.Generator], Batch],
    ) -> "Batches":
        """Deals the examples at random into about `size` equal batches."""
        if not len(examples):
            raise ValueError("The data has no positive events with known items to learn from.")
        n_batches = int(np.clip(np.ceil(size), 1, len(examples)))
        return cls(
            n_batches, lambda rng: np.array_split(rng.permutation(examples), n_batches), build
        )

    def epoch(
        self, seed: list[int], shards: Iterable[int] = (0,), n_shards: int = 1
    ) -> Iterator[Batch]:
        """Yields an epoch's batches, or the given replicas' shares of each."""
        for step, part in enumerate(self.plan(np.random.default_rng(seed))):
            for shard in shards:
                # A replica with nothing to do would give NaN, so it repeats another's work.
                share = part[shard % len(part) :: n_shards]
                yield self.build(share, np.random.default_rng([*seed, step, shard]))

    def as_dataset(self, seed: int) -> tf.data.Dataset:
        """One epoch, dealt anew each time that it is read."""
        epochs = count()
        dataset = self.from_generator(lambda: self.epoch([seed, next(epochs)]))
        return dataset.apply(tf.data.experimental.assert_cardinality(self.size))

    def from_generator(self, generator: Callable[[], Iterator[Batch]]) -> tf.data.Dataset:
        example = next(self.epoch([0]))
        flat = tf.nest.flatten(example)
        specs = tuple(tf.TensorSpec([None] * x.ndim, x.dtype) for x in _arrays(example))

        def assemble(*tensors: tf.Tensor) -> Batch:
            given = iter(tensors)
            parts = [
                tf.SparseTensor(next(given), next(given), tf.ensure_shape(next(given), [2]))
                if sparse.issparse(x)
                else next(given)
                for x in flat
            ]
            return tf.nest.pack_sequence_as(example, parts)

        dataset = tf.data.Dataset.from_generator(
            lambda: map(_arrays, generator()), output_signature=specs
        )
        return dataset.map(tf.autograph.experimental.do_not_convert(assemble)).prefetch(2)


def _arrays(batch: Batch) -> tuple[np.ndarray, ...]:
    """The batch as plain arrays, which cross into TensorFlow much faster than sparse tensors."""
    arrays: list[np.ndarray] = []
    for value in tf.nest.flatten(batch):
        if sparse.issparse(value):
            entries = value.tocoo()
            indices = np.column_stack(entries.coords).astype(np.int64)
            arrays += [indices, entries.data.astype(np.float32), np.array(entries.shape, np.int64)]
        else:
            array = np.asarray(value)
            arrays.append(
                array.astype(np.int32 if array.dtype.kind in "iu" else np.float32, copy=False)
            )
    return tuple(arrays)


def symbolic_inputs(shapes: dict[str, Any]) -> dict[str, Any]:
    """Keras inputs by name.

    A tuple is the shape of floats after the first axis, and one that starts with "int32" is that
    of indices. "int32" alone is a vector of indices, and "sparse" a sparse matrix.
    """

    def symbolic(name: str, shape: Any) -> Any:
        if shape == "sparse":
            return keras.Input((None,), sparse=True, name=name)
        shape = (shape,) if shape == "int32" else shape
        return (
            keras.Input(shape[1:], dtype="int32", name=name)
            if "int32" in shape
            else keras.Input(shape, name=name)
        )

    return {name: symbolic(name, shape) for name, shape in shapes.items()}


def as_inputs(arrays: dict[str, Any]) -> dict[str, Any]:
    """Arrays and SciPy matrices as the tensors that layers take."""
    return {
        name: tf.SparseTensor(*parts)
        if len(parts := _arrays(({name: x}, {}))) == 3
        else tf.constant(parts[0])
        for name, x in arrays.items()
    }


def bag_inputs(side: str, fields: Fields, features: sparse.csr_array) -> dict[str, Any]:
    """Feature rows as inputs: the values in use, their fields, and each row's bag of those."""
    values, bags = compact(features)
    return {
        f"{side}_values": values,
        f"{side}_value_fields": fields.field_of_column()[values],
        f"{side}_bags": bags,
    }


def compact(matrix: sparse.csr_array) -> tuple[np.ndarray, sparse.csr_array]:
    """The columns that are in use (column 0 always is), and the matrix with only those.

    Multiplying by a table's gathered rows, not by the table, keeps its gradient sparse.
    """
    columns, places = distinct(np.append(matrix.indices, 0), matrix.shape[1])
    shape = (matrix.shape[0], len(columns))
    return columns, sparse.csr_array((matrix.data, places[:-1], matrix.indptr), shape=shape)


def distinct(values: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """`np.unique` with its inverse, for values below `size`, without a sort where it can."""
    if size > 16 * len(values):
        return np.unique(values, return_inverse=True)
    used = np.zeros(size, bool)
    used[values] = True
    return np.flatnonzero(used), (np.cumsum(used, dtype=np.int32) - 1)[values]
