"""The users or the items that a model knows: their ids and their features."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse

from tfrec.data.features import Feature
from tfrec.data.fields import Fields, resized, scale_columns
from tfrec.data.ids import Vocabulary


@dataclass(frozen=True)
class Entities:
    """`features` has a row for each index of the vocabulary. Row 0, for the unknown, is empty."""

    vocabulary: Vocabulary
    fields: Fields
    features: sparse.csr_array

    @classmethod
    def empty(cls, name: str, features: Mapping[str, Feature]) -> "Entities":
        matrix = sparse.csr_array((1, 1), dtype=np.float32)
        return cls(Vocabulary(name, pd.Index([])), Fields.unfitted(features), matrix)

    def __len__(self) -> int:
        return len(self.vocabulary)

    @cached_property
    def sketches(self) -> np.ndarray:
        return self.fields.sketch(self.features)

    def grow(self, events: pd.DataFrame, table: pd.DataFrame | None) -> "Entities":
        """Adds the ids of both frames. A table's row for a known id replaces its features."""
        name, vocabulary, fields = self.vocabulary.name, self.vocabulary, self.fields
        if table is not None:
            vocabulary = vocabulary.grow(table[name])
        vocabulary = vocabulary.grow(events[name])
        if table is None or not any(field.name in table.columns for field in fields):
            return Entities(
                vocabulary, fields, resized(self.features, len(vocabulary), fields.width)
            )
        fields, rows = fields.grow(table, f"table of {name!r}")
        known = resized(self.features, len(vocabulary), fields.width)
        source = np.arange(len(vocabulary))
        source[vocabulary.encode(table[name])] = len(vocabulary) + np.arange(len(table))
        return Entities(vocabulary, fields, sparse.vstack([known, rows], format="csr")[source])

    def features_for(self, indices: np.ndarray, frame: pd.DataFrame) -> sparse.csr_array:
        """The stored features of these indices, but for the feature columns that the frame has."""
        replaced = self.fields.columns_of(list(frame.columns))
        return scale_columns(self.features[indices], ~replaced) + self.fields.encode(frame)

    def keep(self, kept: np.ndarray) -> "Entities":
        """Only the indices marked as kept, renumbered in order."""
        vocabulary = Vocabulary(self.vocabulary.name, self.vocabulary.ids[kept[1:]])
        fields = self.fields.without_labels(self.features, kept)
        return Entities(vocabulary, fields, self.features[np.flatnonzero(kept)])
