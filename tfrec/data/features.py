"""The four kinds of feature. Each turns a cell into a bag of named values with weights."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal
from itertools import chain
from typing import Any, Literal

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.feature_extraction.text import TfidfTransformer

from tfrec.data.columns import holds_dates, refuse_cells, to_numbers
from tfrec.data.ids import one_spelling, positions_in
from tfrec.data.limits import MAX_CELL_VALUES, MAX_TEXT_LENGTH, check_limit
from tfrec.data.text import tokenize
from tfrec.data.times import to_seconds

ACCENT_FORMS: tuple[Literal["NFC", "NFD"], ...] = ("NFC", "NFD")  # é as one character, or as two


@dataclass(frozen=True)
class Fitted:
    """What a feature learned from training data: its values, and one statistic for each.

    `spread` is the typical distance of a `Vector`'s rows from their centre, where that is known,
    and `scrubbed` says that `forget` has replaced that centre.
    """

    values: pd.Index
    statistics: np.ndarray
    spread: float | None = None
    scrubbed: bool = False

    @classmethod
    def empty(cls) -> "Fitted":
        return cls(pd.Index([], dtype="str"), np.zeros(0))


class Feature(ABC):
    """How the cells of one column become rows of a sparse matrix."""

    @abstractmethod
    def parse(self, cells: pd.Series) -> Any:
        """Checks the cells and reads them, with no use of training data."""

    @abstractmethod
    def fit(self, parsed: Any, known: Fitted) -> Fitted:
        """Adds new values after the `known` ones, whose statistics stay as they are."""

    @abstractmethod
    def encode(self, parsed: Any, fitted: Fitted) -> sparse.csr_array:
        """A row for each cell and a column for each fitted value. A missing cell has no entries."""


@dataclass(frozen=True)
class _Counts:
    values: pd.Index
    matrix: sparse.csr_array


class _Bag(Feature):
    """A feature whose cells hold values with counts."""

    @abstractmethod
    def split(self, text: str) -> list[str]: ...

    def parse(self, cells: pd.Series) -> _Counts:
        try:
            codes, distinct = pd.factorize(cells, use_na_sentinel=False)
        except (TypeError, NotImplementedError):  # lists and dicts have no hash
            codes = np.arange(len(cells))
            distinct = pd.Index(cells, tupleize_cols=False)
        bags = [self._count(cell, cells.name) for cell in distinct]
        labels = one_spelling(pd.Index(list(chain(*bags)), dtype="str"))
        columns, values = pd.factorize(labels, sort=True)
        counts = np.fromiter(chain(*(bag.values() for bag in bags)), np.float32)
        if not (np.isfinite(counts) & (counts >= 0)).all():
            raise ValueError(f"Column {cells.name!r} has a count that is negative or not finite.")
        offsets = np.cumsum([0, *map(len, bags)])
        matrix = sparse.csr_array((counts, columns, offsets), shape=(len(bags), len(values)))
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
        return _Counts(values, matrix[codes])

    def _count(self, cell: Any, name: Any) -> Mapping[str, float]:
        if isinstance(cell, str):
            check_limit(len(cell), MAX_TEXT_LENGTH, f"The length of a text in column {name!r}")
            return Counter(self.split(cell))
        values = cell if pd.api.types.is_list_like(cell) else [cell]
        check_limit(len(values), MAX_CELL_VALUES, f"The size of a cell in column {name!r}")
        bag: dict[str, float] = {}
        for value in values:
            if text := label(value):
                bag[text] = bag.get(text, 0) + (cell[value] if isinstance(cell, Mapping) else 1)
        return bag

    def positions(self, known: pd.Index, values: pd.Index) -> np.ndarray:
        return positions_in(known, values)

    def encode(self, parsed: _Counts, fitted: Fitted) -> sparse.csr_array:
        entries = parsed.matrix.tocoo()
        columns = self.positions(fitted.values, parsed.values)[entries.col]
        rows, counts, columns = (x[columns >= 0] for x in (entries.row, entries.data, columns))
        damped = np.where(counts > 1, 1 + np.log(counts), counts)
        weights = damped * fitted.statistics[columns]
        weights /= np.sqrt(np.bincount(rows, weights**2))[rows]
        shape = (entries.shape[0], len(fitted.values))
        return sparse.csr_array((weights.astype(np.float32), (rows, columns)), shape=shape)


def label(value: Any) -> str:
    """A value as text, so that 3, 3.0 and "3" are one category. Empty for a missing value."""
    if isinstance(value, str):
        return value.strip()
    if value is None or pd.isna(value) is True:
        return ""
    whole = isinstance(value, float | np.floating | Decimal) and float(value).is_integer()
    return str(int(value) if whole else value)


def cell_text(cell: Any, sep: str | None) -> str:
    """A `Category` cell as one string."""
    values = [label(value) for value in (cell if pd.api.types.is_list_like(cell) else [cell])]
    if len(values) > 1 and not sep:
        raise ValueError(f"To send several values, such as {cell!r}, the feature needs a sep.")
    return (sep or "").join(values)


@dataclass(frozen=True)
class Category(_Bag):
    """Labels. A cell holds one value, a list, `{value: count}`, or a string joined by `sep`."""

    sep: str | None = None

    def split(self, text: str) -> list[str]:
        parts = text.split(self.sep) if self.sep else [text]
        return [value for part in parts if (value := part.strip())]

    def positions(self, known: pd.Index, values: pd.Index) -> np.ndarray:
        """A value's own spelling comes first, as a stored model may know it in both forms."""
        found = positions_in(known, values)
        for form in ACCENT_FORMS:
            found[found < 0] = known.get_indexer(values[found < 0].str.normalize(form))
        return found

    def fit(self, parsed: _Counts, known: Fitted) -> Fitted:
        new = parsed.values[self.positions(known.values, parsed.values) < 0]
        values = known.values.append(new.str.normalize("NFC").unique())
        return Fitted(values, np.ones(len(values)))


@dataclass(frozen=True)
class Text(_Bag):
    """Text in any language, weighted by TF-IDF. A cell holds a string or `{token: count}`.

    Args:
        max_words: Only this many of the commonest words are kept.
    """

    max_words: int = 50_000

    def split(self, text: str) -> list[str]:
        return tokenize(text)

    def fit(self, parsed: _Counts, known: Fitted) -> Fitted:
        if not len(parsed.values):
            return known
        idf = TfidfTransformer().fit(parsed.matrix).idf_
        new = np.flatnonzero(positions_in(known.values, parsed.values) < 0)
        room = max(0, self.max_words - len(known.values))
        new = np.sort(new[np.argsort(idf[new], kind="stable")[:room]])
        # A word that only a later batch of items has is as rare as any.
        weights = np.maximum(idf[new], known.statistics.max(initial=0))
        return Fitted(known.values.append(parsed.values[new]), np.append(known.statistics, weights))


@dataclass(frozen=True)
class Number(Feature):
    """A quantity or a date, which may be missing.

    It is shared between the two nearest of a few training quantiles. Units and outliers then
    don't matter, and a taste for middling values can be learned.
    """

    def parse(self, cells: pd.Series) -> np.ndarray:
        return to_seconds(cells) if holds_dates(cells) else to_numbers(cells)

    def fit(self, parsed: np.ndarray, known: Fitted) -> Fitted:
        if len(known.values) or np.isnan(parsed).all():
            return known
        knots = np.unique(np.nanquantile(parsed, np.linspace(0, 1, 6)))
        return Fitted(pd.Index([repr(knot) for knot in knots.tolist()], dtype="str"), knots)

    def encode(self, parsed: np.ndarray, fitted: Fitted) -> sparse.csr_array:
        steps = np.arange(len(fitted.values), dtype=np.float32)
        if not len(steps):
            return sparse.csr_array((len(parsed), 0), dtype=np.float32)
        position = np.interp(parsed, fitted.statistics, steps).astype(np.float32)
        weights = np.maximum(0, 1 - np.abs(position[:, None] - steps))
        return sparse.csr_array(np.where(np.isnan(parsed)[:, None], 0, weights))


@dataclass(frozen=True)
class Vector(Feature):
    """A ready-made embedding, such as an image's or a language model's, of one length."""

    def parse(self, cells: pd.Series) -> np.ndarray:
        present = cells.notna().to_numpy()
        sizes = np.array([len(cell) if np.ndim(cell) == 1 else 0 for cell in cells], dtype=int)
        width = sizes[present][0] if present.any() else 0
        bad = present & ((sizes != width) | (sizes == 0))
        refuse_cells(cells, bad, "must hold vectors of one length")
        vectors = np.full((len(cells), width), np.nan, np.float32)
        vectors[present] = np.array(cells[present].tolist(), np.float32).reshape(
            present.sum(), width
        )
        refuse_cells(cells, present & ~np.isfinite(vectors).all(1), "must hold finite vectors")
        return vectors

    def fit(self, parsed: np.ndarray, known: Fitted) -> Fitted:
        if len(known.values) or not parsed.size:
            return known
        values = pd.Index(np.arange(parsed.shape[1])).astype("str")
        centre = np.nanmean(parsed.astype(np.float64), axis=0)
        return Fitted(values, centre, float(np.nanmedian(np.linalg.norm(parsed - centre, axis=1))))

    def encode(self, parsed: np.ndarray, fitted: Fitted) -> sparse.csr_array:
        width = len(fitted.values)
        if not parsed.size or not width:
            return sparse.csr_array((len(parsed), width), dtype=np.float32)
        if parsed.shape[1] != width:
            raise ValueError(f"Vectors had {width} numbers in training, and now {parsed.shape[1]}.")
        # Embeddings share a large common part, which says nothing about any one item.
        centred = np.nan_to_num(parsed - fitted.statistics.astype(np.float32))
        norms = np.linalg.norm(centred, axis=1, keepdims=True)
        return sparse.csr_array(centred / np.maximum(norms, 1e-12))


KINDS: dict[str, type[Feature]] = {kind.__name__: kind for kind in (Category, Number, Text, Vector)}
