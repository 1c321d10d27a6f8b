"""The categories or words of an item that add most to a feature's part of its score."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

from tfrec.data.arrays import places, ranges
from tfrec.data.entities import Entities
from tfrec.data.features import Category, Text

MOST_VALUES = 2  # in one reason
ROWS_AT_ONCE = 1_024  # each gathers two vectors for every word of its item
# A word has a letter. In ASCII, one of two characters is a unit or a particle.
_WORD = r"[^\x00-\x7f]|[a-z]\w\w|\w[a-z]\w|\w\w[a-z]"


class LeadingValues:
    """Picks the values that a reason names.

    Args:
        items: The items, with their features.
        value_vectors: Gives the embeddings of columns of the feature matrix. A value adds its
            weight times its embedding times the field's slope. Without this, weights alone decide.
    """

    def __init__(
        self, items: Entities, value_vectors: Callable[[np.ndarray], np.ndarray] | None
    ) -> None:
        self._items, self._value_vectors = items, value_vectors
        self.labels = items.fields.labels()

    def of(self, items: np.ndarray, fields: np.ndarray, slopes: np.ndarray) -> np.ndarray:
        """For each item, the columns of its leading values in that row's field, padded with 0."""
        found = np.zeros((len(items), MOST_VALUES), np.int32)
        features = self._items.features
        for start in range(0, len(items), ROWS_AT_ONCE):
            rows = np.arange(start, min(start + ROWS_AT_ONCE, len(items)))
            lengths = features.indptr[items[rows] + 1] - features.indptr[items[rows]]
            entries, rows = ranges(features.indptr[items[rows]], lengths), rows.repeat(lengths)
            usable = self._field_if_shown[features.indices[entries]] == fields[rows]
            entries, rows = entries[usable], rows[usable]
            columns, shares = features.indices[entries], features.data[entries]
            if self._value_vectors is not None and len(columns):
                shares = shares * np.einsum("nd,nd->n", self._value_vectors(columns), slopes[rows])
            order = np.lexsort((-shares, rows))
            rows, columns = (x[order[shares[order] > 0]] for x in (rows, columns))
            place = places(np.bincount(rows - start))
            leading = place < MOST_VALUES
            found[rows[leading], place[leading]] = columns[leading]
        return found

    @cached_property
    def _field_if_shown(self) -> np.ndarray:
        """The field of each column whose value would mean something to a customer, or else -1."""
        fields = np.full(self._items.fields.width, -1)
        for position, field in enumerate(self._items.fields):
            values = field.fitted.values
            if isinstance(field.feature, Category):
                fields[field.columns] = position
            elif isinstance(field.feature, Text):
                words = values.str.contains(_WORD, case=False) & ~values.isin(ENGLISH_STOP_WORDS)
                fields[field.columns[words]] = position
        return fields
