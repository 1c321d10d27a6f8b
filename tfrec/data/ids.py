"""Raw ids and their indices."""

from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from functools import cached_property
from typing import Any
from uuid import UUID

import numpy as np
import pandas as pd
import pyarrow as pa

from tfrec.data.columns import as_frame, get_column, refuse_cells

PLAIN_INTEGER = r"0|-?[1-9][0-9]*"
WHOLE_NUMBER = rf"(?:{PLAIN_INTEGER})(?:\.0)?"  # a column with a gap is often written as floats


def missing_ids(column: pd.Series) -> np.ndarray:
    missing = column.isna().to_numpy()
    if column.dtype.kind in "OU":
        missing = missing | (column == "").to_numpy(bool, na_value=False)
    return missing


def clean_ids(column: pd.Series) -> pd.Index:
    """The column's ids as integers or as strings, with the values that they were given."""
    boxed = column.dtype == object and pd.api.types.infer_dtype(column, skipna=False) == "integer"
    plain = column.infer_objects() if boxed else column
    if plain.dtype == np.int64:  # none can be missing, and a small request is spared the checks
        return pd.Index(plain.to_numpy())
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = column.astype(object)
    refuse_cells(column, missing_ids(column), "has a missing id")
    kind = pd.api.types.infer_dtype(column) if len(column) else "integer"
    if kind == "string":
        return pd.Index(column, dtype="str").rename(None)
    if kind in ("floating", "mixed-integer-float"):
        # A merge turns integers into floats, which are exact only up to their precision.
        numbers = np.asarray(column.infer_objects())
        exact = 2.0 ** (np.finfo(numbers.dtype).nmant + 1)
        bad = (numbers != np.round(numbers)) | (np.abs(numbers) >= exact)
        refuse_cells(column, bad, "has float ids that are not exact integers")
    elif kind != "integer":
        return _converted_ids(column, kind)
    lowest, highest = (int(column.min()), int(column.max())) if len(column) else (0, 0)
    dtype = np.int64 if highest < 2**63 else np.uint64
    if lowest < np.iinfo(dtype).min or highest >= 2**64:
        raise ValueError(f"Column {column.name!r} has ids beyond 64 bits. Pass them as strings.")
    return pd.Index(column.to_numpy(dtype), copy=False)


def _converted_ids(column: pd.Series, kind: str) -> pd.Index:
    """Ids of a database's types, or a spreadsheet's mix of numbers and codes like 85123A."""
    error = TypeError(
        f"Column {column.name!r} must hold only integers or only strings as ids, but its "
        f"values are {kind}. Convert it with .astype(str)."
    )
    try:
        codes, distinct = pd.factorize(column.astype(object))
        ids = [_plain_id(value) for value in distinct]
    except TypeError:
        raise error from None
    texts = pd.Index([value for value in ids if isinstance(value, str)], dtype="str")
    if len(texts) and np.all(texts.str.fullmatch(PLAIN_INTEGER)):
        raise error  # 7 beside "7" may be one id or two
    plain = pd.Series([*map(str, ids)] if len(texts) else ids, name=column.name, dtype=object)
    return clean_ids(plain).take(codes)


def _plain_id(value: Any) -> int | str:
    if isinstance(value, bytes) and len(value) == 16:  # how Arrow and Parquet hold a UUID
        value = UUID(bytes=value)
    if isinstance(value, str | UUID) or type(value) is date:
        return str(value)
    if isinstance(value, Decimal):
        return int(value) if value == value.to_integral_value() else str(value)
    if isinstance(value, int | np.integer) and not isinstance(value, bool):
        return int(value)
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        return int(value)
    raise TypeError


def tidy_ids(column: pd.Series, missing: np.ndarray) -> pd.Series:
    """The column with ids as models hold them, one spelling for each, and blanks where missing."""
    given = clean_ids(column[~missing] if missing.any() else column)
    ids = one_spelling(given)
    values = column.cat.categories if isinstance(column.dtype, pd.CategoricalDtype) else column
    plain = pd.api.types.infer_dtype(values) in ("integer", "string")
    if not missing.any():
        return column if plain and ids is given else pd.Series(ids, column.index)
    positions = np.where(missing, -1, np.cumsum(~missing) - 1)
    return pd.Series(
        pd.Series(ids).convert_dtypes().array.take(positions, allow_fill=True), column.index
    )


def plain_spelling(texts: pd.Index) -> pd.Index:
    """The texts with "22.0" as "22". Others, such as "1.10" and "007.0", stay as written."""
    return texts.where(~texts.str.fullmatch(WHOLE_NUMBER), texts.str.removesuffix(".0"))


def other_spelling(texts: pd.Index) -> pd.Index:
    """The texts with "22.0" as "22", and "22" as "22.0"."""
    return plain_spelling(texts).where(~texts.str.fullmatch(PLAIN_INTEGER), texts + ".0")


def one_spelling(values: pd.Index) -> pd.Index:
    """The values with "22.0" as "22" where they also have "22"; the same object if none does."""
    if not is_text(values) or not np.any(values.str.endswith(".0")):
        return values
    codes, distinct = pd.factorize(values)
    plain = plain_spelling(distinct)
    doubled = (plain != distinct) & plain.isin(distinct)
    return distinct.where(~doubled, plain).take(codes) if doubled.any() else values


def positions_in(known: pd.Index, values: pd.Index) -> np.ndarray:
    """Where each value is among the known ones, in either spelling, or -1."""
    positions = known.get_indexer(values)
    if is_text(values) and len(known) and (absent := positions < 0).any():
        positions[absent] = known.get_indexer(other_spelling(values[absent]))
    return positions


def id_column(ids: Any, name: str) -> pd.Series:
    """One id, any collection of ids, or a table that has the column `name`, as a column."""
    ids = as_frame(ids)
    return get_column(ids, name, "table") if isinstance(ids, pd.DataFrame) else as_column(ids, name)


def as_column(values: Any, name: str) -> pd.Series:
    """One id or any collection of ids, as a column."""
    if isinstance(values, pd.Series | pd.Index | np.ndarray) and values.ndim == 1:
        return pd.Series(values, name=name)
    if isinstance(values, pa.Array | pa.ChunkedArray):
        values = values.to_pylist()
    many = pd.api.types.is_list_like(values)
    cells = list(values) if many else [values]
    if cells and all(type(x) in (int, np.int64) and -(2**63) <= x < 2**63 for x in cells):
        return pd.Series(np.array(cells, np.int64), name=name, copy=False)
    return pd.Series(cells, name=name, dtype=object)


def hash_ids(ids: pd.Index) -> np.ndarray:
    return pd.util.hash_array(ids.to_numpy(), categorize=False)


def hash_spelling(ids: pd.Index) -> np.ndarray:
    """Hashes that are the same for 22, "22" and "22.0"."""
    codes, distinct = pd.factorize(ids)
    return hash_ids(plain_spelling(distinct.astype("str")))[codes]


def is_text(ids: pd.Index) -> bool:
    return ids.dtype.kind == "O"


@dataclass(frozen=True)
class Vocabulary:
    """Maps the raw ids of one column to the indices 1, 2, ..., and unknown ids to 0."""

    name: str
    ids: pd.Index

    @classmethod
    def of(cls, column: pd.Series) -> "Vocabulary":
        """The column's ids, in the order in which they come."""
        return cls(column.name, one_spelling(clean_ids(column).unique()).unique())

    def __len__(self) -> int:
        """The number of rows that a table needs, the unknown row included."""
        return len(self.ids) + 1

    def grow(self, column: pd.Series) -> "Vocabulary":
        """A vocabulary in which the column's new ids follow the known ones."""
        ids = self.comparable(Vocabulary.of(column).ids).unique()
        new = ids[positions_in(self.ids, ids) < 0] if len(self.ids) else ids
        # Top-k breaks ties by index. Ordering by hash keeps that blind to popularity and row order.
        new = new[np.argsort(hash_ids(new), kind="stable")]
        if not len(self.ids):
            return Vocabulary(self.name, new)
        if new.dtype != self.ids.dtype:  # int64 and uint64 would meet in float64
            return Vocabulary(self.name, clean_ids(as_column([*self.ids, *new], self.name)))
        return Vocabulary(self.name, self.ids.append(new))

    def encode(self, values: Any) -> np.ndarray:
        codes, ids = pd.factorize(clean_ids(as_column(values, self.name)))
        return (positions_in(self.ids, self.comparable(ids)) + 1).astype(np.int32)[codes]

    def decode(self, indices: np.ndarray) -> pd.Index:
        return self.ids.take(indices - 1)

    def frame(self, rows: np.ndarray) -> pd.DataFrame:
        """A row for each index, as a DataFrame by id and without the unknown row."""
        return pd.DataFrame(rows[1 : len(self)], self.ids.rename(self.name)).sort_index()

    def comparable(self, ids: pd.Index) -> pd.Index:
        """The ids in the type of the known ones, or an error if that may not be what was meant.

        A column of codes like 22 and 85123A is read as numbers from a file that has only the first
        kind, and a column of integers is text in a file that writes 22.0.
        """
        if not len(ids):
            return self.ids[:0]
        if not len(self.ids) or is_text(ids) == is_text(self.ids):
            return ids
        if is_text(ids):
            if np.all(ids.str.fullmatch(WHOLE_NUMBER)) and np.any(ids.str.endswith(".0")):
                return clean_ids(as_column([*map(int, plain_spelling(ids))], self.name))
            example = ids[np.argmin(ids.str.fullmatch(PLAIN_INTEGER))]
            raise TypeError(
                f"The ids of {self.name!r} are integers, but {example!r} is a string. Pass "
                "integers, or build the model with this column as strings."
            )
        if self._takes_numbers:
            return ids.astype("str")
        raise TypeError(
            f"The ids of {self.name!r} are strings, but {ids[:1].tolist()[0]!r} is a number. "
            "Read this column as strings."
        )

    @cached_property
    def _takes_numbers(self) -> bool:
        """Whether the ids mix whole numbers with other text, and none has leading zeros to lose."""
        matches = self.ids.str.fullmatch
        mixed = np.any(matches(WHOLE_NUMBER)) and not np.all(matches(PLAIN_INTEGER))
        return bool(mixed and not np.any(matches(r"0[0-9]+")))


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
        other = clean_ids(frames[1 - side][name].dropna().drop_duplicates())
        if is_text(other) and not np.all(other.str.fullmatch(WHOLE_NUMBER)):
            frames[side] = frames[side].astype({name: "str"})
    return frames[0], frames[1]
