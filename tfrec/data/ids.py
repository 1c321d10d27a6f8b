"""Raw ids and their indices."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from tfrec.data.columns import refuse_cells

PLAIN_INTEGER = r"0|-?[1-9][0-9]*"


def clean_ids(column: pd.Series) -> pd.Index:
    """The column's ids as integers or as strings, exactly as they were given."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = column.astype(object)
    refuse_cells(column, column.isna().to_numpy(), "has a missing id")
    kind = pd.api.types.infer_dtype(column) if len(column) else "integer"
    if kind == "string":
        refuse_cells(column, (column == "").to_numpy(bool), "has a missing id")
        return pd.Index(column, dtype="str").rename(None)
    if kind in ("floating", "mixed-integer-float"):
        # A merge turns integers into floats, which are exact only up to their precision.
        numbers = np.asarray(column.infer_objects())
        exact = 2.0 ** (np.finfo(numbers.dtype).nmant + 1)
        bad = (numbers != np.round(numbers)) | (np.abs(numbers) >= exact)
        refuse_cells(column, bad, "has float ids that are not exact integers")
    elif kind != "integer":
        raise TypeError(
            f"Column {column.name!r} must hold only integers or only strings as ids, but its "
            f"values are {kind}. Convert it with .astype(str)."
        )
    lowest, highest = (int(column.min()), int(column.max())) if len(column) else (0, 0)
    dtype = np.int64 if highest < 2**63 else np.uint64
    if lowest < np.iinfo(dtype).min or highest >= 2**64:
        raise ValueError(f"Column {column.name!r} has ids beyond 64 bits. Pass them as strings.")
    return pd.Index(column.to_numpy(dtype))


def as_column(values: Any, name: str) -> pd.Series:
    """One id or any collection of ids, as a column."""
    if isinstance(values, pd.Series | pd.Index | np.ndarray) and values.ndim == 1:
        return pd.Series(values, name=name)
    many = pd.api.types.is_list_like(values)
    return pd.Series(list(values) if many else [values], name=name, dtype=object)


def hash_ids(ids: pd.Index) -> np.ndarray:
    return pd.util.hash_array(ids.to_numpy(), categorize=False)


def is_text(ids: pd.Index) -> bool:
    return ids.dtype.kind == "O"


@dataclass(frozen=True)
class Vocabulary:
    """Maps the raw ids of one column to the indices 1, 2, ..., and unknown ids to 0."""

    name: str
    ids: pd.Index

    def __len__(self) -> int:
        """The number of rows that a table needs, the unknown row included."""
        return len(self.ids) + 1

    def grow(self, column: pd.Series) -> "Vocabulary":
        """A vocabulary in which the column's new ids follow the known ones."""
        ids = self.comparable(clean_ids(column)).unique()
        new = ids[self.ids.get_indexer(ids) < 0] if len(self.ids) else ids
        # Top-k breaks ties by index. Ordering by hash keeps that blind to popularity and row order.
        new = new[np.argsort(hash_ids(new), kind="stable")]
        if not len(self.ids):
            return Vocabulary(self.name, new)
        if new.dtype != self.ids.dtype:  # int64 and uint64 would meet in float64
            return Vocabulary(self.name, clean_ids(as_column([*self.ids, *new], self.name)))
        return Vocabulary(self.name, self.ids.append(new))

    def encode(self, values: Any) -> np.ndarray:
        codes, ids = pd.factorize(clean_ids(as_column(values, self.name)))
        return (self.ids.get_indexer(self.comparable(ids)) + 1).astype(np.int32)[codes]

    def decode(self, indices: np.ndarray) -> pd.Index:
        return self.ids.take(indices - 1)

    def frame(self, rows: np.ndarray) -> pd.DataFrame:
        """A row for each index, as a DataFrame by id and without the unknown row."""
        return pd.DataFrame(rows[1 : len(self)], self.ids.rename(self.name)).sort_index()

    def comparable(self, ids: pd.Index) -> pd.Index:
        """The ids, or an error if only one of them and the known ones are strings."""
        if not len(ids):
            return self.ids[:0]
        if len(self.ids) and is_text(ids) != is_text(self.ids):
            kinds = ("strings", "a number") if is_text(self.ids) else ("integers", "a string")
            raise TypeError(
                f"The ids of {self.name!r} are {kinds[0]}, "
                f"but {ids[:1].tolist()[0]!r} is {kinds[1]}."
            )
        return ids


def match_id_types(
    events: pd.DataFrame, table: pd.DataFrame, name: str
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Reads integer ids as text where the other frame has ids that can only be text.

    A file whose ids are all like 7 is read as integers, and one that also has 007 as strings.
    """
    frames = [events, table]
    numeric = [frame[name].dtype.kind in "iu" for frame in frames]
    if sum(numeric) == 1:
        side = numeric.index(True)
        other = clean_ids(frames[1 - side][name])
        if is_text(other) and not np.all(other.str.fullmatch(PLAIN_INTEGER)):
            frames[side] = frames[side].astype({name: "str"})
    return frames[0], frames[1]
