"""The users or the items that a model knows: their ids, features, names and attributes."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from tfrec.data.arrays import marked
from tfrec.data.attributes import padded, with_attribute, with_names
from tfrec.data.columns import refuse_cells
from tfrec.data.features import Feature
from tfrec.data.fields import Fields, resized, scale_columns
from tfrec.data.ids import Vocabulary, id_column


@dataclass(frozen=True, eq=False)
class Entities:
    """Tables with a row for each index of the vocabulary. Row 0, for the unknown, is empty.

    Attributes:
        vocabulary: The ids.
        fields: The fitted features.
        features: Their values.
        names: Text to show beside an id, under its column's name.
        attributes: Columns for rules: "boolean", float64, datetime64[us], "category", or objects
            that are tuples of labels.
        retired_indices: Those that may never be listed again.
        logged: The columns whose values come from the events, and not from a table.
    """

    vocabulary: Vocabulary
    fields: Fields
    features: sparse.csr_array
    names: pd.Series | None = None
    attributes: pd.DataFrame = field(default_factory=pd.DataFrame)
    retired_indices: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int32))
    logged: tuple[str, ...] = ()

    @classmethod
    def empty(cls, name: str, features: Mapping[str, Feature]) -> "Entities":
        matrix = sparse.csr_array((1, 1), dtype=np.float32)
        return cls(Vocabulary(name, pd.Index([])), Fields.unfitted(features), matrix)

    def __len__(self) -> int:
        return len(self.vocabulary)

    @cached_property
    def sketches(self) -> np.ndarray:
        return self.fields.sketch(self.features)

    @cached_property
    def retired(self) -> np.ndarray:
        """Marks the retired indices."""
        return marked(self.retired_indices, len(self))

    @property
    def described(self) -> list[str]:
        """The columns that hold features, names or attributes."""
        name = [] if self.names is None else [self.names.name]
        return list(dict.fromkeys([*self.fields.features, *name, *self.attributes.columns]))

    def expecting(
        self, name: str | None, attributes: Iterable[str], logged: Iterable[str]
    ) -> "Entities":
        """These entities with blank columns for a name and for attributes that they lack."""
        names, table = self.names, padded(self.attributes, len(self))
        if name is not None:
            names = pd.Series(index=table.index, dtype="str") if names is None else names
            names = names.rename(name)
        for column in attributes:
            if column not in table.columns:
                table[column] = pd.Series(index=table.index, dtype="str").astype("category")
        logged = tuple(dict.fromkeys([*self.logged, *logged]))
        return replace(self, names=names, attributes=table, logged=logged)

    def grow(self, events: pd.DataFrame | None, table: pd.DataFrame | None) -> "Entities":
        """Adds the ids of both frames. A table's row replaces the values that it has."""
        vocabulary = self.vocabulary
        for frame in (table, events):
            if frame is not None:
                vocabulary = vocabulary.grow(frame[vocabulary.name])
        size = len(vocabulary)
        grown = replace(
            self,
            vocabulary=vocabulary,
            features=resized(self.features, size, self.fields.width),
            names=None if self.names is None else self.names.reindex(pd.RangeIndex(size)),
            attributes=padded(self.attributes, size),
        )
        return grown if table is None else grown._described_by(table)

    def _described_by(self, table: pd.DataFrame) -> "Entities":
        rows = self.vocabulary.encode(table[self.vocabulary.name])
        names, attributes = self.names, self.attributes.copy(deep=False)
        if names is not None and names.name in table.columns:
            names = with_names(names, rows, table[names.name])
        for name in attributes.columns.intersection(table.columns):
            feature = self.fields.features.get(name)
            attributes[name] = with_attribute(attributes[name], rows, table[name], feature)

        fields, features = self.fields, self.features
        if given := [name for name in fields.features if name in table.columns]:
            fields, new = fields.grow(table, f"table of {self.vocabulary.name!r}", only=given)
            known = resized(features, len(self), fields.width)
            new = new + scale_columns(known[rows], ~fields.columns_of(given))
            source = np.arange(len(self))
            source[rows] = len(self) + np.arange(len(table))
            features = sparse.vstack([known, new], format="csr")[source]
        return replace(self, fields=fields, features=features, names=names, attributes=attributes)

    def retiring(self, ids: Any) -> "Entities":
        column = id_column(ids, self.vocabulary.name)
        indices = self.vocabulary.encode(column)
        refuse_cells(column, indices == 0, "has an item to retire that the model does not know")
        return replace(self, retired_indices=np.union1d(self.retired_indices, indices))

    def features_for(self, indices: np.ndarray, frame: pd.DataFrame) -> sparse.csr_array:
        """The stored features of these indices, but for the feature columns that the frame has."""
        replaced = self.fields.columns_of(list(frame.columns))
        return scale_columns(self.features[indices], ~replaced) + self.fields.encode(frame)

    def keep(self, kept: np.ndarray) -> "Entities":
        """Only the users marked as kept, renumbered in order, with no feature value of the rest."""
        vocabulary = Vocabulary(self.vocabulary.name, self.vocabulary.ids[kept[1:]])
        features, dropped = (self.features[np.flatnonzero(rows)] for rows in (kept, ~kept))
        fields = self.fields.forgetting(features, dropped)
        return Entities(vocabulary, fields, features, logged=self.logged)
