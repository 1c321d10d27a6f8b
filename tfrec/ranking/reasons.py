"""Why each listed item was chosen: the part that adds most to its score, beside the baseline."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from tfrec.data.arrays import marked
from tfrec.data.encoded import EncodedData
from tfrec.data.features import Category, Text
from tfrec.ranking import wording
from tfrec.ranking.leading_values import MOST_VALUES, LeadingValues

BASELINE, HISTORY = "baseline", "history"  # names of parts
TRENDING, BOUGHT_BEFORE = "trending", "bought before"
SECONDS_PER_DAY = 86_400

_KIND_OF_PART = {
    BASELINE: "popular",
    HISTORY: "history",
    TRENDING: "trending",
    BOUGHT_BEFORE: "bought_before",
    "own tags": "own_tags",
} | dict.fromkeys(wording.FEEDBACK_VERBS, "feedback")


class Reasons:
    """Turns `Pipeline.evidence` into reasons, for many rows at once.

    Args:
        data: The model's data.
        part_names: Those of the split of its score.
        uses_graph: Whether it scores by what an item has in common with those of a history.
        value_vectors: See `LeadingValues`.
    """

    def __init__(
        self,
        data: EncodedData,
        part_names: list[Any],
        uses_graph: bool,
        value_vectors: Callable[[np.ndarray], np.ndarray] | None = None,
    ) -> None:
        self._data, self._uses_graph = data, uses_graph
        self._values = LeadingValues(data.items, value_vectors)
        self._parts = np.array([*part_names, HISTORY], object)
        kinds = _KIND_OF_PART | {data.columns.item: "similar_users"}
        kinds |= {
            field.name: "words" if isinstance(field.feature, Text) else "feature"
            for field in data.items.fields
            if field.name not in (BASELINE, HISTORY)
        }
        self._kinds = np.array([kinds.get(name, "other") for name in self._parts], object)
        positions = {field.name: n for n, field in enumerate(data.items.fields)}
        self._fields = np.array([positions.get(name, -1) for name in self._parts])

    def condensed(self, items: np.ndarray, evidence: dict[str, np.ndarray]) -> dict[str, Any]:
        """A batch's evidence with its "slopes", which are large, turned into leading "values"."""
        evidence = dict(evidence)
        slopes, (part, kind) = evidence.pop("slopes"), self._leading_part(evidence)
        rows = np.nonzero((kind == "feature") | (kind == "words"))
        values = np.zeros((*items.shape, MOST_VALUES), np.int32)
        values[rows] = self._values.of(items[rows], self._fields[part[rows]], slopes[rows])
        return evidence | {"values": values}

    def frame(
        self, items: np.ndarray, evidence: dict[str, np.ndarray], structured: bool
    ) -> pd.DataFrame:
        """The column `reason`, and if `structured` the columns that it is worded from.

        The evidence must be `condensed`.
        """
        facts = self._facts(items, evidence)
        first, second = (facts.pop(name).to_numpy() for name in ("item", "item_2"))
        columns = {
            "reason": wording.sentences(facts, *(self._shown.take(x) for x in (first, second)))
        }
        if structured:
            ids = self._data.items.vocabulary.ids.to_series().convert_dtypes().array
            columns |= {
                "reason_kind": facts["kind"].array,
                "reason_item": ids.take(first - 1, allow_fill=True),
                "reason_item_2": ids.take(second - 1, allow_fill=True),
            } | {f"reason_{name}": facts[name].array for name in ("feature", "value", "days")}
        return pd.DataFrame(columns)

    def _leading_part(self, evidence: dict[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """The position of the part that adds most, and the kind of reason that it gives."""
        totals = np.concatenate([evidence["parts"], evidence["history_total"][..., None]], -1)
        totals[..., self._kinds == "popular"] = 0
        # What a model expects of a stranger is no taste of theirs.
        of_taste = np.isin(self._kinds, ["feature", "words", "similar_users"])
        totals[~evidence["has_history"][..., None] & of_taste] = 0
        part = totals.argmax(-1)
        return part, np.where(totals.max(-1) > 0, self._kinds[part], "popular")

    def _facts(self, items: np.ndarray, evidence: dict[str, np.ndarray]) -> pd.DataFrame:
        evidence = evidence if len(items) else self._no_evidence()
        part, kind = self._leading_part(evidence)

        # A model may expect much of an item that has just arrived, but nobody has chosen it yet.
        kind[((kind == "trending") | (kind == "similar_users")) & ~self._chosen[items]] = "untried"

        first, second = np.where(kind == "history", evidence["history_items"].T, 0)
        again = first == items
        kind[again] = "bought_before"
        second = np.where(again | (second == items) | (second == first), 0, second)
        first = np.where(again, 0, first)

        feature, value = np.full((2, len(items)), None, object)
        named = np.isin(self._kinds, ["feature", "words", "feedback", "other"])[part] & (
            kind != "popular"
        )
        feature[named] = self._parts[part[named]]
        for place, columns in enumerate(evidence["values"].T):
            rows = np.flatnonzero(columns)
            labels = self._values.labels[columns[rows]]
            value[rows] = value[rows] + wording.VALUE_SEPARATOR + labels if place else labels
        if self._uses_graph:
            rows = np.flatnonzero(first)
            feature[rows], value[rows] = self._rarest_shared(items[rows], first[rows])
            second[pd.notna(value)] = 0
        days = evidence["repeat_interval"] / SECONDS_PER_DAY
        timed = (kind == "bought_before") & (days > 0) & bool(self._data.columns.dated)
        texts = {"kind": kind, "feature": feature, "value": value}
        return pd.DataFrame(
            {name: pd.array(column, "str") for name, column in texts.items()}
            | {"item": first, "item_2": second, "days": np.where(timed, days, np.nan)}
        )

    def _no_evidence(self) -> dict[str, np.ndarray]:
        """That of a call with no rows, which has run no batch."""
        none = np.zeros(0)
        evidence = {"parts": np.zeros((0, len(self._parts) - 1)), "has_history": none > 0}
        evidence |= {"history_items": np.zeros((0, 2), int), "history_total": none}
        return evidence | {"repeat_interval": none, "values": np.zeros((0, MOST_VALUES), int)}

    @cached_property
    def _chosen(self) -> np.ndarray:
        """Marks the items that a user or a guest has a positive event with."""
        data = self._data
        chosen = [events.item[data.positive(events)] for events in (data.events, data.guests)]
        return marked(np.concatenate(chosen), len(data.items))

    @cached_property
    def _shown(self) -> Any:
        """What a sentence calls each item index: its name, or else its id."""
        items = self._data.items
        shown = pd.Series([None, *items.vocabulary.ids.astype("str")], dtype="str")
        return wording.one_line(shown if items.names is None else items.names.fillna(shown)).array

    def _rarest_shared(self, items: np.ndarray, others: np.ndarray) -> np.ndarray:
        """The (feature, value) of the rarest trait that each pair has in common, or Nones."""
        holders, traits = self._traits
        shared = holders[items].multiply(holders[others]).tocsr()
        shared.sort_indices()
        any_shared = np.diff(shared.indptr) > 0
        found = np.full((len(items), 2), None, object)
        found[any_shared] = traits[shared.indices[shared.indptr[:-1][any_shared]]]
        return found.T

    @cached_property
    def _traits(self) -> tuple[sparse.csr_array, np.ndarray]:
        """Which items have each category and each edge of the graph, and its (feature, value).

        The rarest come first.
        """
        items, graph = self._data.items, self._data.graph
        edges = pd.DataFrame(
            np.vstack([graph.triples, graph.triples[:, ::-1]]),
            columns=["entity", "relation", "tail"],
        ).merge(pd.DataFrame(graph.links, columns=["item", "entity"]))
        relations = graph.relations.decode(edges["relation"].to_numpy())
        lists = [(edges["item"], relations, graph.entities.decode(edges["tail"].to_numpy()))]
        for field in items.fields:
            if isinstance(field.feature, Category):
                rows, places = items.features[:, field.columns].nonzero()
                lists.append((rows, field.name, field.fitted.values[places]))
        held = pd.concat(
            pd.DataFrame({"item": item, "feature": feature, "value": value})
            for item, feature, value in lists
        ).astype({"feature": "str", "value": "str"})
        codes, traits = pd.MultiIndex.from_frame(held[["feature", "value"]]).factorize()
        by_rarity = np.argsort(np.bincount(codes), kind="stable")
        cells = (held["item"].to_numpy(int), np.argsort(by_rarity)[codes])
        holders = sparse.csr_array((np.ones(len(held), bool), cells), (len(items), len(traits)))
        return holders, np.array(traits[by_rarity].tolist(), object).reshape(-1, 2)
