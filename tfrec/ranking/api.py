"""The verbs that every model has, over its frozen tables."""

from typing import Any

import pandas as pd

from tfrec.ranking import explanations, verbs
from tfrec.ranking.scorer import Scorer


class Verbs:
    dot_product: bool
    knows_similarity: bool

    def scorer(self) -> Scorer:
        raise NotImplementedError

    def recommend(
        self,
        users: Any,
        k: int = 10,
        exclude_seen: bool = True,
        candidates: Any = None,
        exclude: Any = None,
        history: Any = None,
    ) -> pd.DataFrame:
        """Each user's exact top `k`: the user column, the item column, `score` and `rank`.

        Args:
            users: Ids, or a DataFrame of the user column with any context or user features.
            k: The most items for each user.
            exclude_seen: Whether to leave out what the user has seen, in training or `history`.
            candidates: The only items to choose from: a list for everyone, or a DataFrame of pairs.
            exclude: Items to leave out, in the same forms.
            history: Events that the model has not seen, under the training column names, or a
                list of items that everyone asked about has just chosen.
        """
        return verbs.recommend(self.scorer(), users, k, exclude_seen, candidates, exclude, history)

    def similar_items(
        self, items: Any, k: int = 10, candidates: Any = None, exclude: Any = None
    ) -> pd.DataFrame:
        """Each item's nearest others by cosine: the item column, `similar`, `score` and `rank`.

        `candidates` and `exclude` are lists, or DataFrames of the item column and `similar`.
        """
        if not self.knows_similarity:
            raise ValueError(f"{type(self).__name__} knows nothing of which items are alike.")
        return verbs.similar_items(self.scorer(), items, k, candidates, exclude)

    def explain(self, user: Any, item: Any, history: Any = None) -> pd.DataFrame:
        """The parts that add up to the pair's score, largest first: `part`, `contribution`, ..."""
        return explanations.explain(self.scorer(), user, item, history)

    def reason(self, user: Any, item: Any, history: Any = None) -> str:
        """One readable line on why the item suits the user."""
        return explanations.reason(self.scorer(), user, item, history)

    def user_vectors(self, users: Any = None, history: Any = None) -> pd.DataFrame:
        """Vectors by user (by default all). Their products with `item_vectors` are the scores."""
        self._need_vectors()
        return verbs.user_vectors(self.scorer(), users, history)

    def item_vectors(self) -> pd.DataFrame:
        """Vectors by item, for any index that searches by inner product."""
        self._need_vectors()
        return verbs.item_vectors(self.scorer())

    def _need_vectors(self) -> None:
        if not self.dot_product:
            raise ValueError(f"This {type(self).__name__}'s score is no inner product of vectors.")
