"""The verbs that every model has, over its frozen tables."""

from typing import Any, NamedTuple

import pandas as pd

from tfrec.data.encoded import EncodedData
from tfrec.ranking import campaigns, explanations, together, verbs
from tfrec.ranking.arguments import RequestBatches, shard_of
from tfrec.ranking.filters import Filters
from tfrec.ranking.pipeline import Pipeline
from tfrec.ranking.scorer import Scorer


class Stages(NamedTuple):
    """The models of a pipeline: see `Pipeline`."""

    ranker: "Verbs"
    retriever: "Verbs | None" = None
    n_candidates: int = 0


class Verbs:
    data: EncodedData
    dot_product: bool
    knows_similarity: bool
    _pipeline: Pipeline | None = None

    def scorer(self) -> Scorer:
        raise NotImplementedError

    def make_scorer(self, **options: Any) -> Scorer:
        raise NotImplementedError

    def stages(self) -> Stages:
        return Stages(self)

    def pipeline(self) -> Pipeline:
        """The pipeline over the stages' current scorers. It is kept, with its traced graphs."""
        if self._pipeline is not None and self._pipeline.data is not self.data:
            self._pipeline = None  # frees the old tables before new ones are made
        ranker, retriever, n_candidates = self.stages()
        scorers = [model.scorer() for model in (retriever, ranker) if model is not None]
        if self._pipeline is None or [x.scorer for x in self._pipeline.stages] != scorers:
            first = None if retriever is None else scorers[0]
            self._pipeline = Pipeline(self.data, scorers[-1], first, n_candidates)
        return self._pipeline

    def make_pipeline(self, **options: Any) -> Pipeline:
        """A new pipeline, over scorers that are made with these options."""
        ranker, retriever, n_candidates = self.stages()
        first = None if retriever is None else retriever.make_scorer(**options)
        return Pipeline(self.data, ranker.make_scorer(**options), first, n_candidates)

    def recommend(
        self,
        users: Any = None,
        k: int = 10,
        exclude_seen: bool = True,
        candidates: Any = None,
        exclude: Any = None,
        history: Any = None,
        at: Any = None,
        where: Any = None,
        at_most: Any = None,
        boost: Any = None,
        reasons: bool | str = False,
        shard: tuple[int, int] | None = None,
    ) -> pd.DataFrame:
        """Each user's exact top `k`: the user and item columns, `score`, `rank` and any item name.

        `where`, `at_most` and `boost` refer to the Dataset's `item_attributes`. Each is a dict for
        everyone, or a DataFrame of the user column and a column of rules for each attribute.

        Args:
            users: Ids, or a DataFrame of the user column with any context or user features. By
                default, the users of `history`, or without one every known user. A history that
                names no user is one anonymous visitor's, whose list has no user column.
            k: The most items for each user.
            exclude_seen: Whether to leave out what the user has seen, in training or `history`.
            candidates: The only items to choose from: a list for everyone, or a DataFrame of pairs.
            exclude: Items to leave out, in the same forms.
            history: Events that the model has not seen, under the training column names, or a
                list of items that everyone asked about has just chosen.
            at: The moment that the list is for, or one for each user. By default it is just after
                the newest event held or given. "any" gives the list that ignores time.
            where: What an item must have: a value, one of a list, or an inclusive range, as in
                `{"in_stock": True, "brand": ["a", "b"], "price": {"max": 20}}`.
            at_most: How many items of a list may share a value, as in `{"brand": 2}`.
            boost: How many times as likely a value makes an item, as in `{"brand": {"a": 2.0}}`.
            reasons: True adds the column `reason`. "structured" also adds what it is worded from:
                `reason_kind`, `reason_item`, `reason_item_2`, `reason_feature`, `reason_value` and
                `reason_days`.
            shard: In place of `users` and `history`, `(2, 8)` is the second of eight equal parts of
                all known users, so that separate processes can share the work.
        """
        if shard is not None:
            if users is not None or history is not None:
                raise ValueError(
                    "shard is a part of all known users, so it takes neither users nor a history. "
                    "With those, give each process its own users."
                )
            users = shard_of(self.data.users.vocabulary.ids.sort_values(), shard)
        filters = Filters(k, exclude_seen, candidates, exclude, where, at_most, boost)
        return verbs.recommend(
            RequestBatches(self.pipeline(), users, history, at), filters, reasons
        )

    def recommend_users(
        self, items: Any, k: int = 10, exclude_seen: bool = True, users: Any = None, at: Any = None
    ) -> pd.DataFrame:
        """For each item, the `k` users likeliest to choose it: both columns, `score` and `rank`.

        `score` is `recommend`'s, unless that is a logit, which compares only one user's items. It
        is then the log of the item's probability times one more than the user's number of items.

        Args:
            items: The items of a campaign. A retired one gets no users.
            k: The most users for each item.
            exclude_seen: Whether to leave out the users who have seen the item.
            users: Those to choose from, as in `recommend`; by default, all known users.
            at: The moment that the scores are for, as in `recommend`.
        """
        asked = RequestBatches(self.pipeline(), users, at=at)
        return campaigns.recommend_users(asked, items, k, exclude_seen)

    def similar_items(
        self,
        items: Any,
        k: int = 10,
        candidates: Any = None,
        exclude: Any = None,
        where: Any = None,
        at_most: Any = None,
        boost: Any = None,
    ) -> pd.DataFrame:
        """Each item's nearest others by cosine: the item column, `similar`, `score` and `rank`.

        The filters and rules are `recommend`'s. A DataFrame of them has the item column in place of
        the user column, and for `candidates` and `exclude` the column `similar`.
        """
        if not self.knows_similarity:
            raise ValueError(f"{type(self).__name__} knows nothing of which items are alike.")
        filters = Filters(k, False, candidates, exclude, where, at_most, boost)
        return verbs.similar_items(self.pipeline(), items, filters)

    def bought_together(
        self,
        items: Any,
        k: int = 10,
        candidates: Any = None,
        exclude: Any = None,
        where: Any = None,
        at_most: Any = None,
        boost: Any = None,
    ) -> pd.DataFrame:
        """The items most often in the same order as each item, with `similar_items`'s columns.

        It counts the model's events. `score` is the share of the item's orders that also have the
        other, in which recent and small orders count for more. An order is what the Dataset's
        `order` column says, or else a user's events at one time, or without times all of them.
        """
        filters = Filters(k, False, candidates, exclude, where, at_most, boost)
        return together.bought_together(self.pipeline(), items, filters)

    def explain(self, user: Any, item: Any, history: Any = None, at: Any = None) -> pd.DataFrame:
        """The parts that add up to the pair's score, largest first: `part`, `contribution`, ..."""
        return explanations.explain(RequestBatches(self.pipeline(), user, history, at), item)

    def reason(self, user: Any, item: Any, history: Any = None, at: Any = None) -> str:
        """A sentence for the user, on the part of `explain` that adds most beside the baseline."""
        return explanations.reason(RequestBatches(self.pipeline(), user, history, at), item)

    def user_vectors(self, users: Any = None, history: Any = None, at: Any = None) -> pd.DataFrame:
        """Vectors by user (by default all). Their products with `item_vectors` are the scores.

        The products include trends, in two last columns, but not the term for an item that the
        user has had before.
        """
        self._need_vectors()
        return verbs.encoded_rows(RequestBatches(self.pipeline(), users, history, at), "query")

    def item_vectors(self) -> pd.DataFrame:
        """Vectors by item, but for retired ones, for any index that searches by inner product."""
        self._need_vectors()
        return verbs.item_vectors(self.pipeline())

    def _need_vectors(self) -> None:
        if not self.dot_product:
            raise ValueError(f"This {type(self).__name__}'s score is no inner product of vectors.")


class PipelineVerbs(Verbs):
    """The lists of one given pipeline, such as an export's, whose search may be approximate."""

    def __init__(self, pipeline: Pipeline) -> None:
        self.data, self._given = pipeline.data, pipeline

    def pipeline(self) -> Pipeline:
        return self._given
