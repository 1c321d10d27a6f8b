"""Request > retrieve > score > rules > top-k, for every model. Everything here is by index.

Python, the SavedModel and TFLite all trace these same methods.
"""

from typing import Any

import numpy as np
import tensorflow as tf

from tfrec.data.encoded import EncodedData
from tfrec.data.fields import Fields
from tfrec.ranking.request import Request, Rules
from tfrec.ranking.scorer import Scorer
from tfrec.ranking.stage import Stage
from tfrec.ranking.top_k import (
    RULED_OUT,
    Ranked,
    best_of_candidates,
    best_of_catalogue,
    cut_rows,
    rule_out,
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
    """

    def __init__(
        self,
        data: EncodedData,
        ranker: Scorer,
        retriever: Scorer | None = None,
        n_candidates: int = 0,
    ) -> None:
        self.data, self.scorer, self.width = data, ranker, ranker.width
        self.n_candidates = n_candidates
        self.ranker = Stage("ranker", ranker, data)
        self.retriever = None if retriever is None else Stage("retriever", retriever, data)
        self.stages = [stage for stage in (self.retriever, self.ranker) if stage is not None]
        self._traced = Traced(lambda method, *arguments: getattr(self, method)(*arguments))

    # Planning a call

    @property
    def users_at_once(self) -> int:
        """How many users' lists to make from the whole catalogue in one batch."""
        return self.stages[0].scorer.users_at_once

    @property
    def context_fields(self) -> Fields:
        """The context features that a stage reads."""
        return max((stage.scorer.model.context_fields() for stage in self.stages), key=len)

    def ranks_list(self, length: int) -> bool:
        """Whether to score just the items of an allow list, and not filter the catalogue by it."""
        if self.retriever is not None:  # the caller's candidates take the place of its own
            return True
        dot_product = self.scorer.model.dot_product
        return length <= (self.width // GATHER_COST if dot_product else MAX_LISTED)

    def gathered_per_user(self, users: np.ndarray) -> np.ndarray:
        """How many item vectors each user's request gathers."""
        return np.sum([x.history_lengths(users) for x in self.stages], 0) + self.n_candidates

    def eligibility_mask(
        self, allowed: np.ndarray | None = None, denied: np.ndarray | None = None
    ) -> np.ndarray | None:
        """`Rules.eligibility_mask`, or None if every item is eligible."""
        if allowed is None and denied is None:
            return None
        mask = np.full(self.width, RULED_OUT, np.float32)
        mask[slice(None) if allowed is None else allowed] = 0
        if denied is not None:
            mask[denied] = RULED_OUT
        return mask

    def run(self, method: str, *arguments: Any) -> Any:
        """Calls one of the methods below on NumPy arrays, and gives arrays."""
        outputs = self._traced(method, *arguments)
        return tf.nest.map_structure(lambda tensor: tensor.numpy(), outputs)

    # The graph

    def recommend(self, request: Request) -> Ranked:
        """Each row's top (items, scores). Unused slots hold 0 and `RULED_OUT`."""
        assert request.rules is not None
        rules = self._without_seen(request, request.rules)
        if rules.candidates is None and self.retriever is not None:
            scores = self.retriever.score_catalogue(self.retriever.encode(request))
            shortlist = rules._replace(k=tf.maximum(rules.k, self.n_candidates))
            rules = rules._replace(candidates=self._top_of_catalogue(scores, shortlist)[0])
        encoded = self.ranker.encode(request)
        if rules.candidates is None:
            return self._top_of_catalogue(self.ranker.score_catalogue(encoded), rules)
        return self._top_of_candidates(self.scorer.score(encoded, rules.candidates), rules)

    def similar(self, items: tf.Tensor, rules: Rules) -> Ranked:
        """The nearest other items by cosine. An unknown item has none."""
        cosines, known = self.stages[0].similarities(items)
        exclude = tf.concat([rules.exclude, tf.expand_dims(items, 1)], 1)
        rules = rules._replace(k=tf.where(known, rules.k, 0), exclude=exclude)
        return self._top_of_catalogue(cosines, rules)

    def score(self, request: Request, candidates: tf.Tensor) -> tf.Tensor:
        return self.scorer.score(self.ranker.encode(request), candidates)

    def predict(self, request: Request, candidates: tf.Tensor) -> tf.Tensor:
        """Predictions that are not yet clipped to the scorer's `prediction_range`."""
        return self.scorer.predict(self.ranker.encode(request), candidates)

    def explain(self, request: Request, item: tf.Tensor) -> dict[str, tf.Tensor]:
        return self.scorer.split(self.ranker.encode(request), item)

    def encoded(self, request: Request, name: str) -> tf.Tensor:
        return self.ranker.encode(request)[name]

    def _without_seen(self, request: Request, rules: Rules) -> Rules:
        """The rules with the items that any stage has seen among those to exclude."""
        wanted = tf.expand_dims(rules.exclude_seen, 1)
        seen = [tf.where(wanted, stage.seen(request), 0) for stage in self.stages]
        return rules._replace(exclude=tf.concat([rules.exclude, *seen], 1))

    def _top_of_catalogue(self, scores: tf.Tensor, rules: Rules) -> Ranked:
        if rules.eligibility_mask is not None:
            scores += rules.eligibility_mask
        scores = rule_out(scores, rules.exclude, in_place=not self.scorer.anonymous)
        return cut_rows(best_of_catalogue(scores, _longest(rules), self.width), rules.k)

    def _top_of_candidates(self, scores: tf.Tensor, rules: Rules) -> Ranked:
        if rules.eligibility_mask is not None:
            scores += tf.gather(rules.eligibility_mask, rules.candidates)
        ranked = best_of_candidates(rules.candidates, scores, _longest(rules), rules.exclude)
        return cut_rows(ranked, rules.k)


def _longest(rules: Rules) -> tf.Tensor:
    return tf.maximum(tf.reduce_max(rules.k), 1)
