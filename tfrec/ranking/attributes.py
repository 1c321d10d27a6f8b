"""The items' attributes with their values numbered, which is how rules refer to them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from tfrec.data.arrays import pad_rows
from tfrec.data.features import label

_KINDS = {"b": "flag", "f": "number", "M": "date"}  # by the column's dtype; any other is "text"
ORDERED = ("number", "date")  # the kinds that take a range


def attribute_kinds(table: pd.DataFrame) -> dict[Any, str]:
    """Each attribute's kind: "flag", "number", "date" or "text"."""
    return {name: _KINDS.get(dtype.kind, "text") for name, dtype in table.dtypes.items()}


@dataclass(frozen=True, eq=False)
class Attribute:
    """One attribute of the items.

    Attributes:
        kind: See `attribute_kinds`.
        values: The distinct values, which are numbered from 1. Dates are seconds.
        codes: [slots, items], the numbers of each item's values, padded with 0. Only an attribute
            whose cells are lists has more than one slot.
    """

    kind: str
    values: pd.Index
    codes: np.ndarray

    @classmethod
    def of(cls, column: pd.Series, kind: str) -> "Attribute":
        if kind == "flag":  # both values are known, whatever the items have just now
            codes = column.astype("Int32").fillna(-1).to_numpy(np.int32) + 1
            return cls(kind, pd.Index(["false", "true"]), codes[None])
        if kind == "date":
            column = (column - pd.Timestamp(0)).dt.total_seconds()
        lengths = np.ones(len(column), int)
        if column.dtype == object:
            column = column.map(lambda values: list(dict.fromkeys(values)))
            lengths = column.map(len).to_numpy().clip(min=1)  # an empty list explodes to one NaN
        codes, values = pd.factorize(column.explode() if column.dtype == object else column)
        padded = pad_rows(codes.astype(np.int32) + 1, np.cumsum(lengths) - lengths, lengths)
        return cls(kind, pd.Index(values, np.float64 if kind in ORDERED else "str"), padded.T)

    @cached_property
    def labels(self) -> pd.Index:
        """The values as text."""
        return pd.Index(list(map(label, self.values)), "str")

    @property
    def numbers(self) -> np.ndarray:
        """What a range is compared with, for each code."""
        known = self.values if self.kind in ORDERED else np.full(len(self.values), np.nan)
        return np.concatenate([[np.nan], known])


def numbered_attributes(table: pd.DataFrame) -> dict[Any, Attribute]:
    return {name: Attribute.of(table[name], kind) for name, kind in attribute_kinds(table).items()}
