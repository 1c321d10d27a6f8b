"""A model's inputs: as Keras symbols, as arrays, and as tensors."""

from collections.abc import Iterable
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from scipy import sparse

from tfrec.data.arrays import distinct
from tfrec.data.fields import Fields


def symbolic_inputs(shapes: dict[str, Any]) -> dict[str, Any]:
    """Keras inputs by name.

    A tuple is the shape of floats after the first axis, and one that starts with "int32" is that
    of indices. "int32" alone is a vector of indices, and "sparse" a sparse matrix.
    """

    def symbolic(name: str, shape: Any) -> Any:
        if shape == "sparse":
            return keras.Input((None,), sparse=True, name=name)
        shape = (shape,) if shape == "int32" else shape
        if "int32" in shape:
            return keras.Input(shape[1:], dtype="int32", name=name)
        return keras.Input(shape, name=name)

    return {name: symbolic(name, shape) for name, shape in shapes.items()}


def as_inputs(arrays: dict[str, Any]) -> dict[str, Any]:
    """Arrays and SciPy matrices as the tensors that layers take."""
    return from_arrays(map(tf.constant, to_arrays(arrays)), arrays)


def to_arrays(values: Any) -> list[np.ndarray]:
    """A nest of values as plain 32-bit arrays. A sparse matrix becomes three."""
    arrays: list[np.ndarray] = []
    for value in tf.nest.flatten(values):
        if sparse.issparse(value):
            entries = value.tocoo()
            indices = np.column_stack(entries.coords).astype(np.int64)
            arrays += [indices, entries.data.astype(np.float32), np.array(entries.shape, np.int64)]
        else:
            array = np.asarray(value)
            dtype = np.int32 if array.dtype.kind in "iu" else np.float32
            arrays.append(array.astype(dtype, copy=False))
    return arrays


def from_arrays(tensors: Iterable[tf.Tensor], like: Any) -> Any:
    """The tensors of `to_arrays`, nested like the values that they came from."""
    given = iter(tensors)
    parts = [
        tf.SparseTensor(next(given), next(given), tf.ensure_shape(next(given), [2]))
        if sparse.issparse(value)
        else next(given)
        for value in tf.nest.flatten(like)
    ]
    return tf.nest.pack_sequence_as(like, parts)


def bag_shapes(side: str) -> dict[str, Any]:
    """The shapes of `bag_inputs`, and of the weights of the values' priors."""
    shapes = {"values": "int32", "value_fields": "int32", "value_prior": (), "bags": "sparse"}
    return {f"{side}_{name}": shape for name, shape in shapes.items()}


def bag_inputs(side: str, fields: Fields, features: sparse.csr_array) -> dict[str, Any]:
    """Feature rows as inputs: the values in use, their fields, and each row's bag of those."""
    values, bags = compact(features)
    return {
        f"{side}_values": values,
        f"{side}_value_fields": fields.field_of_column[values],
        f"{side}_bags": bags,
    }


def embed_bags(embedding: Any, bag_sum: Any, x: dict[str, Any], side: str) -> Any:
    """The sum of a `VariationalEmbedding`'s vectors in each bag of one side's `bag_inputs`."""
    vectors = embedding(
        x[f"{side}_values"], x.get(f"{side}_value_prior"), x[f"{side}_value_fields"]
    )
    return bag_sum(x[f"{side}_bags"], vectors)


def compact(matrix: sparse.csr_array) -> tuple[np.ndarray, sparse.csr_array]:
    """The columns that are in use (column 0 always is), and the matrix with only those.

    Multiplying by a table's gathered rows, not by the table, keeps its gradient sparse.
    """
    columns, places = distinct(np.append(matrix.indices, 0), matrix.shape[1])
    shape = (matrix.shape[0], len(columns))
    return columns, sparse.csr_array((matrix.data, places[:-1], matrix.indptr), shape=shape)
