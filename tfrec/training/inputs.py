"""A batch's inputs, as arrays and as tensors."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import tensorflow as tf
from scipy import sparse

from tfrec.data.entities import Entities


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


@dataclass
class EntityInputs:
    """Items or users as the inputs of their tower.

    Attributes:
        side: "item" or "user", with which the inputs' names start.
        entities: All of them.
        wanted: The names of the tower's inputs. No others are made.
        features: Rows to use in place of `entities.features`.
    """

    side: str
    entities: Entities
    wanted: Collection[str]
    features: sparse.csr_array = field(default=None)

    def __post_init__(self) -> None:
        self.features = self.entities.features if self.features is None else self.features

    def rows(self, indices: np.ndarray, features: sparse.csr_array | None = None) -> dict[str, Any]:
        """The inputs for these indices, with the stored features or the given ones."""
        side = self.side
        inputs: dict[str, Any] = {side: indices} if side in self.wanted else {}
        if f"{side}_features" in self.wanted:
            features = self.features[indices] if features is None else features
            inputs[f"{side}_features"] = features
            inputs[f"{side}_fields"] = self.entities.fields.field_of_column[features.indices]
        if f"{side}_sketch" in self.wanted:
            inputs[f"{side}_sketch"] = self.entities.sketches[indices]
        return inputs

    def value_uses(self, uses: np.ndarray) -> np.ndarray:
        """How often each feature value is used, if each entity is used so often."""
        return (self.features != 0).T @ uses

    def with_kl(
        self, indices: np.ndarray, weights: np.ndarray, uses: np.ndarray, value_uses: np.ndarray
    ) -> dict[str, Any]:
        """`rows` for training, where each use of an embedding pays its share of that one's KL.

        Args:
            indices: The rows.
            weights: What each row pays, before it is shared among the uses.
            uses: How often each entity is used, in all.
            value_uses: The same for each feature value.
        """
        inputs = self.rows(indices)
        inputs[f"{self.side}_kl"] = weights / np.where(uses[indices] > 0, uses[indices], np.inf)
        if (features := inputs.get(f"{self.side}_features")) is not None:
            shares = np.where(
                value_uses[features.indices] > 0, value_uses[features.indices], np.inf
            )
            inputs[f"{self.side}_feature_kl"] = (
                np.repeat(weights, np.diff(features.indptr)) / shares
            )
        return inputs
