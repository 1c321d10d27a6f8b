"""The arguments that limit a list, from raw ids and values to the `Rules` of each batch."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from tfrec.ranking.arguments import checked_k, known_items
from tfrec.ranking.conditions import RowConditions
from tfrec.ranking.lists import Lists
from tfrec.ranking.pipeline import Pipeline
from tfrec.ranking.request import Conditions, Rules

# Rows with the same conditions share the work on them. That repays batches of their own if there
# are this many rows for each distinct set.
ROWS_TO_SHARE = 32


@dataclass(frozen=True)
class Filters:
    """What the caller said of the lists: see `recommend`."""

    k: int
    exclude_seen: bool = False
    candidates: Any = None
    exclude: Any = None
    where: Any = None
    at_most: Any = None
    boost: Any = None

    def conditions(self, kinds: dict[Any, str], asked: pd.Series) -> RowConditions | None:
        rules = {"where": self.where, "at_most": self.at_most, "boost": self.boost}
        return RowConditions.of(kinds, asked, **rules)


class RuleBatches:
    """A call's filters, by index.

    Args:
        pipeline: The pipeline that will apply them.
        filters: The caller's arguments.
        asked: The id in each row of the call.
        column: The name of the listed items in a DataFrame of pairs.

    Attributes:
        groups: A number for each row. A batch is quickest if its rows have the same one.
    """

    def __init__(self, pipeline: Pipeline, filters: Filters, asked: pd.Series, column: str) -> None:
        self._k, self._exclude_seen = checked_k(filters.k), bool(filters.exclude_seen)
        vocabulary = pipeline.data.items.vocabulary
        allowed = denied = self.candidates = None
        self.exclude = Lists.of(asked, None, {"item": np.zeros(0, np.int32)})
        if filters.candidates is not None:
            ids, owners = Lists.split_given(filters.candidates, asked, column, vocabulary.name)
            items = known_items(vocabulary, ids, "candidates")
            if owners is None and not pipeline.ranks_list(len(items)):
                allowed = items
            else:
                self.candidates = Lists.of(asked, owners, {"item": items})
        if filters.exclude is not None:
            ids, owners = Lists.split_given(filters.exclude, asked, column, vocabulary.name)
            if owners is None:
                denied = vocabulary.encode(ids)
            else:
                self.exclude = Lists.of(asked, owners, {"item": vocabulary.encode(ids)})
        self._mask = pipeline.eligibility_mask(allowed, denied)

        self._conditions = self._sets = self.groups = None
        self._slots = 1
        if found := filters.conditions(pipeline.attribute_kinds, asked):
            tables = pipeline.attribute_tables
            self._conditions, self._sets = found.numbered(tables.attributes), found.set_of_row
            if len(found.sets) * ROWS_TO_SHARE <= len(asked):
                self.groups = found.set_of_row
            named = {condition.attribute for condition in found.flat}
            if len(found.sets) > 1:
                self._slots = max(len(tables.attributes[name].codes) for name in named)

    def max_rows(self, without_rules: int) -> int:
        """How many rows of the catalogue's scores to make at once."""
        return max(1, without_rules // self._slots)

    @property
    def listed(self) -> np.ndarray:
        """How many items each row's own lists hold."""
        return self.exclude.lengths + (0 if self.candidates is None else self.candidates.lengths)

    def rules(self, rows: np.ndarray) -> Rules:
        conditions = None
        if self._conditions is not None and self._sets is not None:
            shared = (self._sets[rows] == self._sets[rows[0]]).all()
            conditions = Conditions(**self._conditions.pad(rows[:1] if shared else rows))
        return Rules(
            np.full(len(rows), self._k),
            self.exclude.pad(rows)["item"],
            np.full(len(rows), self._exclude_seen),
            None if self.candidates is None else self.candidates.pad(rows)["item"],
            self._mask,
            conditions,
        )
