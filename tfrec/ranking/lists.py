"""Lists of unequal length, one for each row of a call."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from tfrec.data.arrays import group_offsets, pad_rows
from tfrec.data.columns import as_frame, get_column
from tfrec.data.ids import Vocabulary, as_column


@dataclass(frozen=True)
class Lists:
    """A list of entries for each row that was asked about."""

    starts: np.ndarray
    lengths: np.ndarray
    columns: dict[str, np.ndarray]

    @classmethod
    def of(
        cls, asked: pd.Series, owners: pd.Series | None, columns: dict[str, np.ndarray]
    ) -> "Lists":
        """Gives each asked id the entries that it owns, in their order. Without owners, all."""
        if owners is None:
            return cls(
                np.zeros(len(asked), int), np.full(len(asked), len(columns["item"])), columns
            )
        vocabulary = Vocabulary.of(asked)
        owner, row = vocabulary.encode(owners), vocabulary.encode(asked)
        order = np.argsort(owner, kind="stable")
        offsets = group_offsets(owner, len(vocabulary))
        ordered = {name: values[order] for name, values in columns.items()}
        return cls(offsets[row], np.diff(offsets)[row], ordered)

    @staticmethod
    def split_given(
        given: Any, asked: pd.Series, column: str, item: str
    ) -> tuple[pd.Series, pd.Series | None]:
        """The items of an allow or deny list, and their owners if it is a DataFrame of pairs."""
        given = as_frame(given)
        if not isinstance(given, pd.DataFrame):
            return as_column(given, item), None
        if asked.name in given.columns and column in given.columns:
            return given[column], given[asked.name]
        return get_column(given, item, "list of items"), None

    def pad(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        starts, lengths = self.starts[rows], self.lengths[rows]
        return {name: pad_rows(x, starts, lengths) for name, x in self.columns.items()}
