"""Items' names and attributes, as typed columns that rules can compare."""

from typing import Any

import numpy as np
import pandas as pd

from tfrec.data.columns import blank_cells, holds_dates, refuse_cells, to_numbers
from tfrec.data.features import Category, Feature, Number, label
from tfrec.data.times import to_seconds

_WORDS = {"true": True, "false": False, "yes": True, "no": False}
_FLAGS = _WORDS | {"1": True, "0": False, "1.0": True, "0.0": False}
_DTYPES = {
    "flag": "boolean",
    "number": "float64",
    "date": "datetime64[us]",
    "category": "category",
    "list": "object",
}
_KINDS = {dtype: kind for kind, dtype in _DTYPES.items()}
_ISO_DATE = r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d.*)?"
_EXACT_FLOAT = 2**53  # larger integers are codes, which a float would confuse


def as_text(cells: pd.Series) -> pd.Series:
    """The cells as labels, with NaN for blank ones."""
    return pd.Series([label(cell) or None for cell in cells], dtype="str", name=cells.name)


def with_names(known: pd.Series, rows: np.ndarray, cells: pd.Series) -> pd.Series:
    names = known.copy()
    names.iloc[rows] = as_text(cells).to_numpy()
    return names


def with_attribute(
    known: pd.Series, rows: np.ndarray, cells: pd.Series, feature: Feature | None
) -> pd.Series:
    """The attribute with these rows replaced. The first values that it gets decide its type."""
    kind = _KINDS[str(known.dtype)] if known.notna().any() else _infer_kind(cells, feature)
    if kind == "category" and _has_lists(cells):
        kind = "list"
    if kind == "list" and known.dtype != object:
        known = _typed(known.astype(object), kind, feature)
    values = known.to_numpy(object, na_value=None).copy()
    values[rows] = _typed(cells, kind, feature).to_numpy(object, na_value=None)
    column = pd.Series(values, dtype=object)
    return (column.astype("str") if kind == "category" else column).astype(_DTYPES[kind])


def padded(attributes: pd.DataFrame, size: int) -> pd.DataFrame:
    """The table with blank rows added."""
    table = attributes.reindex(pd.RangeIndex(size))
    for name in table.columns[table.dtypes == "object"]:
        table[name] = pd.Series([x if isinstance(x, tuple) else () for x in table[name]])
    return table


def _has_lists(cells: pd.Series) -> bool:
    return cells.dtype.kind == "O" and any(map(pd.api.types.is_list_like, cells))


def _infer_kind(cells: pd.Series, feature: Feature | None) -> str:
    if _has_lists(cells) or (isinstance(feature, Category) and feature.sep):
        return "list"
    present = cells[~blank_cells(cells)].astype(object)
    texts = as_text(present)
    if not len(present):
        return "category"
    if texts.str.casefold().isin(_WORDS).all():
        return "flag"
    if holds_dates(present) or texts.str.fullmatch(_ISO_DATE).all():
        return "date"
    numeric = pd.api.types.infer_dtype(present) in (
        "integer",
        "floating",
        "mixed-integer-float",
        "decimal",
    )
    if isinstance(feature, Number) or (numeric and present.abs().max() < _EXACT_FLOAT):
        return "number"
    return "category"


def _typed(cells: pd.Series, kind: str, feature: Feature | None) -> pd.Series:
    if kind == "number":
        return pd.Series(to_numbers(cells))
    if kind == "date":
        return pd.Series(pd.to_datetime(np.round(to_seconds(cells) * 1e6), unit="us"))
    if kind == "list":
        splitter = feature if isinstance(feature, Category) else Category()
        return pd.Series([_labels(cell, splitter) for cell in cells], dtype=object)
    texts = as_text(cells)
    if kind == "category":
        return texts
    flags = texts.str.casefold().map(_FLAGS)
    refuse_cells(cells, (flags.isna() & texts.notna()).to_numpy(), "must hold true or false")
    return flags


def _labels(cell: Any, splitter: Category) -> tuple[str, ...]:
    if isinstance(cell, str):
        return tuple(splitter.split(cell))
    return tuple(filter(None, map(label, cell if pd.api.types.is_list_like(cell) else [cell])))
