"""Request > retrieve > score > rules > top-k, for every model. Everything here is by index.

Python, the SavedModel and TFLite all trace these same methods.
"""

from functools import cached_property
from typing import Any

import numpy as np
import tensorflow as tf

from tfrec.data.encoded import EncodedData
from tfrec.data.fields import Fields
from tfrec.ranking.approximate import approximate_lists
from tfrec.ranking.attributes import attribute_kinds
from tfrec.ranking.clusters import ClusterIndex
from tfrec.ranking.evidence import evidence_for
from tfrec.ranking.interface import Encoded
from tfrec.ranking.reasons import Reasons
from tfrec.ranking.request import AT_MOST, Request, Rules
from tfrec.ranking.rules import AttributeTables
from tfrec.ranking.scorer import Scorer
from tfrec.ranking.selection import Selection
from tfrec.ranking.stage import Stage
from tfrec.ranking.top_k import (
    RULED_OUT,
    Ranked,
    take,
)
from tfrec.tracing import Traced

GATHER_COST = 200  # a listed item's dot product takes as long as this many of the catalogue's
MAX_LISTED = 2**15  # listed items that a model with no dot product scores at once for a user


class Pipeline:
    """Makes lists with one model's scores.

    Args:
        data: The users and items that requests refer to. The items are the ranker's.
        ranker: Gives the scores.
        retriever: Picks the candidates. Without one, the ranker scores the whole catalogue.
        n_candidates: How many the retriever picks, for a row whose k is not larger.
        index: Lets the first stage search its likeliest clusters, and not the whole catalogue.
    """

    def __init__(
        self,
        data: EncodedData,
        ranker: Scorer,
        retriever: Scorer | None = None,
        n_candidates: int = 0,
        index: ClusterIndex | None = None,
    ) -> None:
        self.data, self.scorer, self.width = data, ranker, ranker.width
        self.n_candidates, self.index = n_candidates, index
        self.ranker = Stage("ranker", ranker, data)
        self.retriever = None if retriever is None else Stage("retriever", retriever, data)
        self.stages = [stage for stage in (self.retriever, self.ranker) if stage is not None]
        self._traced = Traced(lambda method, *arguments: getattr(self, method)(*arguments))

    def with_index(self, index: ClusterIndex | None) -> "Pipeline":
        """A pipeline over the same scorers that searches this index."""
        retriever = None if self.retriever is None else self.retriever.scorer
        return Pipeline(self.data, self.scorer, retriever, self.n_candidates, index)

    # Planning a call

    @cached_property
    def attribute_kinds(self) -> dict[Any, str]:
        return attribute_kinds(self.data.items.attributes)

    @cached_property
    def attribute_tables(self) -> AttributeTables:
        with tf.init_scope():  # TFLite has no float64 arithmetic
            dtype = np.float32 if self.scorer.anonymous else np.float64
            return AttributeTables(self.data.items.attributes, dtype)

    @cached_property
    def reasons(self) -> Reasons:
        model = self.scorer.model
        uses_graph = "graph" in getattr(model, "uses", ())
        value_vectors = getattr(model, "value_vectors", None)
        return Reasons(self.data, self.scorer.part_names(), uses_graph, value_vectors)

    @cached_property
    def retired(self) -> np.ndarray:
        """The indices of the items that any stage has retired."""
        return np.unique(np.concatenate([stage.retired for stage in self.stages]))

    @property
    def users_at_once(self) -> int:
        """How many users' lists to make from the whole catalogue in one batch."""
        return self.stages[0].scorer.users_at_once

    @property
    def context_fields(self) -> Fields:
        """The context features that a stage reads."""
        return max((stage.scorer.model.context_fields() for stage in self.stages), key=len)

    @property
    def max_listed(self) -> int:
        """The most items that are quicker to score one by one than with the whole catalogue."""
        return self.width // GATHER_COST if self.scorer.model.dot_product else MAX_LISTED

    def ranks_list(self, length: int) -> bool:
        """Whether to score just the items of an allow list, which then replaces any retriever."""
        return self.retriever is not None or length <= self.max_listed

    def gathered_per_user(self, users: np.ndarray) -> np.ndarray:
        """How many item vectors each user's request gathers."""
        return np.sum([x.history_lengths(users) for x in self.stages], 0) + self.n_candidates

    def eligibility_mask(
        self, allowed: np.ndarray | None = None, denied: np.ndarray | None = None
    ) -> np.ndarray | None:
        """`Rules.eligibility_mask`, or None if every item is eligible. No retired one is."""
        if allowed is None and denied is None and not len(self.retired):
            return None
        mask = np.full(self.width, RULED_OUT, np.float32)
        mask[slice(None) if allowed is None else allowed] = 0
        if denied is not None:
            mask[denied] = RULED_OUT
        mask[self.retired] = RULED_OUT
        return mask

    def run(self, method: str, *arguments: Any) -> Any:
        """Calls one of the methods below on NumPy arrays, and gives arrays."""
        outputs = self._traced(method, *arguments)
        return tf.nest.map_structure(lambda tensor: tensor.numpy(), outputs)

    # The graph

    def recommend(self, request: Request) -> Ranked:
        encode = self.ranker.encode if self.retriever else self.ranker.encode_for_lists
        return self._recommend(request, encode(request))

    def recommend_with_evidence(self, request: Request) -> dict[str, tf.Tensor]:
        encoded = self.ranker.encode(request)
        ranked = self._recommend(request, encoded)
        return ranked._asdict() | evidence_for(self.ranker, request, encoded, ranked.items)

    def evidence(self, request: Request, items: tf.Tensor) -> dict[str, tf.Tensor]:
        return evidence_for(self.ranker, request, self.ranker.encode(request), items)

    def _recommend(self, request: Request, encoded: Encoded) -> Ranked:
        rules = self._without_seen(request)
        if rules.candidates is None and self.retriever is not None:
            rules = rules._replace(candidates=self._retrieve(self.retriever, request, rules))
        if rules.candidates is None:
            return self._search(self.ranker, encoded, rules)
        scores = self.scorer.score(encoded, rules.candidates)
        return self.top(scores, rules, self.scorer.score_scale)

    def _search(self, stage: Stage, encoded: Encoded, rules: Rules) -> Ranked:
        """A stage's lists from the whole catalogue."""

        def top(scores: tf.Tensor, rules: Rules) -> Ranked:
            return self.top(scores, rules, stage.scorer.score_scale)

        if self.index is None:
            return top(stage.score_catalogue(encoded), rules)
        boost = rules.conditions and self.attribute_tables.largest_log_factor(rules.conditions)
        return approximate_lists(self.index, stage, encoded, rules, top, boost)

    def first_stage(self, request: Request) -> Ranked:
        """The retriever's lists, or without one the ranker's."""
        stage = self.stages[0]
        return self._search(stage, stage.encode(request), self._without_seen(request))

    def query(self, request: Request) -> tf.Tensor:
        return self.stages[0].encode(request)["query"]

    def _without_seen(self, request: Request) -> Rules:
        assert request.rules is not None
        seen = tf.where(tf.expand_dims(request.rules.exclude_seen, 1), self.seen(request), 0)
        return request.rules._replace(exclude=tf.concat([request.rules.exclude, seen], 1))

    def top(self, scores: tf.Tensor, rules: Rules, scale: str) -> Ranked:
        """The lists that the rules make of the catalogue's scores, or of the candidates'."""
        return self._traced("_top", scores, rules, scale)

    def _top(self, scores: tf.Tensor, rules: Rules, scale: str) -> Ranked:
        tables = None if rules.conditions is None else self.attribute_tables
        return Selection(self.width, tables, not self.scorer.anonymous).top(scores, rules, scale)

    def similar(self, items: tf.Tensor, rules: Rules) -> Ranked:
        """The nearest other items by cosine. An unknown item has none."""
        cosines, known = self.stages[0].similarities(items)
        return self.top_others(items, cosines, rules._replace(k=tf.where(known, rules.k, 0)))

    def top_others(self, items: tf.Tensor, scores: tf.Tensor, rules: Rules) -> Ranked:
        """Each item's list of other items, from its scores for the catalogue."""
        if rules.candidates is not None:
            scores = take(scores, rules.candidates)
        exclude = tf.concat([rules.exclude, tf.expand_dims(items, 1)], 1)
        return self.top(scores, rules._replace(exclude=exclude), "linear")

    def catalogue_columns(self, request: Request, items: tf.Tensor) -> tf.Tensor:
        """These items' scores, from the whole catalogue's. Logits become log-probabilities."""
        scores = self.ranker.score_catalogue(self.ranker.encode(request))
        columns = tf.gather(scores, items, axis=1)
        if self.scorer.score_scale != "log":
            return columns
        return columns - tf.reduce_logsumexp(scores, 1, keepdims=True)

    def score(self, request: Request, candidates: tf.Tensor) -> tf.Tensor:
        return self.scorer.score(self.ranker.encode(request), candidates)

    def predict(self, request: Request, candidates: tf.Tensor) -> tf.Tensor:
        """Predictions that are not yet clipped to the scorer's `prediction_range`."""
        return self.ranker.predict(self.ranker.encode(request), candidates)

    def explain(self, request: Request, item: tf.Tensor) -> dict[str, tf.Tensor]:
        encoded = self.scorer.model.prepare_split(self.ranker.encode(request))
        return self.ranker.split(encoded, item)

    def catalogue(self, request: Request) -> tuple[tf.Tensor, tf.Tensor]:
        """The ranker's scores of all items, and the items that each user has seen."""
        return self.ranker.score_catalogue(self.ranker.encode(request)), self.ranker.seen(request)

    def encoded(self, request: Request, name: str) -> tf.Tensor:
        return self.ranker.encode(request)[name]

    def seen(self, request: Request) -> tf.Tensor:
        """The [rows, n] items that any stage has seen with each user, padded with 0."""
        return tf.concat([stage.seen(request) for stage in self.stages], 1)

    def _retrieve(self, retriever: Stage, request: Request, rules: Rules) -> tf.Tensor:
        """The retriever's best eligible items, so that no rule leaves the ranker short."""
        encoded, conditions = retriever.encode_for_lists(request), rules.conditions
        uncapped = rules._replace(k=tf.maximum(rules.k, self.n_candidates))
        if conditions is None:
            return self._search(retriever, encoded, uncapped).items
        is_cap = tf.equal(conditions.kind, AT_MOST)
        uncapped = uncapped._replace(conditions=conditions.only(~is_cap))
        candidates = self._search(retriever, encoded, uncapped).items
        # Those may all be of a few groups. The retriever's own capped list has the others' best.
        capped = rules._replace(k=tf.where(tf.reduce_any(is_cap, 1), rules.k, 0))
        return tf.cond(
            tf.reduce_any(is_cap),
            lambda: tf.concat([candidates, self._search(retriever, encoded, capped).items], 1),
            lambda: candidates,
        )
