"""The fitted features of one table, side by side in one sparse matrix."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse

from tfrec.data.columns import get_column
from tfrec.data.features import Category, Feature, Fitted
from tfrec.data.scrubbing import scrub

SKETCH_SIZE = 32


@dataclass(frozen=True)
class Field:
    """One feature column. `columns` says where its values stand in the table's matrix."""

    name: str
    feature: Feature
    fitted: Fitted
    columns: np.ndarray


@dataclass(frozen=True)
class Fields:
    """Every field of a table.

    Column 0 of the matrix is padding. New values go to the end, whatever their field, so that an
    embedding table grows by appending rows.
    """

    fields: tuple[Field, ...] = ()

    @classmethod
    def unfitted(cls, features: Mapping[str, Feature]) -> "Fields":
        none = np.zeros(0, np.int32)
        return cls(
            tuple(Field(name, kind, Fitted.empty(), none) for name, kind in features.items())
        )

    def __iter__(self) -> Iterator[Field]:
        return iter(self.fields)

    def __len__(self) -> int:
        return len(self.fields)

    @property
    def features(self) -> dict[str, Feature]:
        return {field.name: field.feature for field in self}

    @property
    def width(self) -> int:
        return 1 + sum(len(field.columns) for field in self)

    @cached_property
    def field_of_column(self) -> np.ndarray:
        """The position of the field that owns each column of the matrix."""
        owners = np.zeros(self.width, np.int32)
        for position, field in enumerate(self):
            owners[field.columns] = position
        return owners

    def labels(self) -> np.ndarray:
        """The value that each column of the matrix stands for."""
        labels = np.full(self.width, "", object)
        for field in self:
            labels[field.columns] = field.fitted.values
        return labels

    def grow(
        self, frame: pd.DataFrame, table: str, only: list[str] | None = None
    ) -> tuple["Fields", sparse.csr_array]:
        """Fields that also know the frame's values, and the frame encoded by them.

        The frame must have a column for each field, or for each that `only` names.
        """
        grown, blocks, width = [], [], self.width
        for field in self:
            if only is not None and field.name not in only:
                grown.append(field)
                continue
            parsed = field.feature.parse(get_column(frame, field.name, table))
            fitted = field.feature.fit(parsed, field.fitted)
            added = np.arange(width, width + len(fitted.values) - len(field.columns))
            width += len(added)
            columns = np.append(field.columns, added).astype(np.int32)
            grown.append(Field(field.name, field.feature, fitted, columns))
            blocks.append((columns, field.feature.encode(parsed, fitted)))
        return Fields(tuple(grown)), _join(blocks, (len(frame), width))

    def encode(self, frame: pd.DataFrame) -> sparse.csr_array:
        """The frame's rows. Unknown values and absent columns count as missing."""
        blocks = []
        for field in self:
            if field.name in frame.columns:
                parsed = field.feature.parse(frame[field.name])
                blocks.append((field.columns, field.feature.encode(parsed, field.fitted)))
        return _join(blocks, (len(frame), self.width))

    def forgetting(self, kept: sparse.csr_array, dropped: sparse.csr_array) -> "Fields":
        """Fields that hold no value but the kept rows'. Those rows stay encoded as they are."""

        def scrubbed(field: Field) -> Field:
            rows = (matrix[:, field.columns] for matrix in (kept, dropped))
            return replace(field, fitted=scrub(field.feature, field.fitted, *rows))

        return Fields(tuple(map(scrubbed, self)))

    def columns_of(self, names: list[str]) -> np.ndarray:
        """Marks the columns of the matrix that belong to the named fields."""
        marked = np.zeros(self.width, bool)
        for field in self:
            marked[field.columns] = field.name in names
        return marked

    def sketch(self, matrix: sparse.csr_array) -> np.ndarray:
        """Each field of each row in `SKETCH_SIZE` numbers, whose products count shared values.

        That is exact for a field with no more values than numbers, and right on average otherwise.
        """
        buckets = np.zeros(self.width, int)
        signs = np.zeros(self.width, np.float32)
        for position, field in enumerate(self):
            values = np.arange(len(field.columns))
            buckets[field.columns] = position * SKETCH_SIZE + values % SKETCH_SIZE
            signs[field.columns] = np.where(pd.util.hash_array(values) % 2, 1, -1)
        shape = (self.width, max(1, len(self)) * SKETCH_SIZE)
        return (
            matrix @ sparse.csr_array((signs, (np.arange(self.width), buckets)), shape)
        ).toarray()

    def category_values(self, matrix: sparse.csr_array) -> np.ndarray:
        """Each row's value (the last, or 0) in each `Category` field. At least one column."""
        categories = [n for n, field in enumerate(self) if isinstance(field.feature, Category)]
        values = np.zeros((matrix.shape[0], max(1, len(self))), np.int32)
        rows = np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))
        np.maximum.at(values, (rows, self.field_of_column[matrix.indices]), matrix.indices)
        return values[:, categories] if categories else 0 * values[:, :1]

    def category_columns(self, matrix: sparse.csr_array) -> dict[str, np.ndarray]:
        """`category_values`, under the names that they have in histories and requests."""
        return {f"context{n}": column for n, column in enumerate(self.category_values(matrix).T)}


def _join(
    blocks: list[tuple[np.ndarray, sparse.csr_array]], shape: tuple[int, int]
) -> sparse.csr_array:
    joined = sparse.csr_array(shape, dtype=np.float32)
    for columns, block in blocks:
        joined += sparse.csr_array((block.data, columns[block.indices], block.indptr), shape=shape)
    joined.sort_indices()
    return joined


def resized(matrix: sparse.csr_array, rows: int, width: int) -> sparse.csr_array:
    """The matrix with empty rows and columns added."""
    offsets = np.pad(matrix.indptr, (0, rows - matrix.shape[0]), mode="edge")
    return sparse.csr_array((matrix.data, matrix.indices, offsets), shape=(rows, width))


def scale_columns(matrix: sparse.csr_array, scales: np.ndarray) -> sparse.csr_array:
    """The matrix with each column scaled. A scale of 0 removes the column's entries."""
    scaled = matrix.copy()
    scaled.data *= scales[scaled.indices].astype(np.float32)
    scaled.eliminate_zeros()
    return scaled
