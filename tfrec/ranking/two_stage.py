"""A scorer in which one model picks candidates and another ranks them."""

from typing import Any

import numpy as np
import tensorflow as tf
from scipy import sparse

from tfrec.data.encoded import EncodedData
from tfrec.ranking.interface import Encoded
from tfrec.ranking.query import Request
from tfrec.ranking.scorer import Ranked, Scorer
from tfrec.ranking.tables import Table


class TwoStageScorer(Scorer):
    """Items have the ranker's indices. Users have those too, and then the retriever's others."""

    def __init__(
        self, data: EncodedData, retriever: Scorer, ranker: Scorer, n_candidates: int
    ) -> None:
        self.data = data
        self.model, self.width, self.items = ranker.model, ranker.width, ranker.items
        self.retriever, self.ranker, self.n_candidates = retriever, ranker, n_candidates

        def indices(source: Any, target: Any, size: int) -> np.ndarray:
            found = target.vocabulary.encode(source.vocabulary.ids)
            return np.pad(found, (1, size - len(found) - 1))

        users = indices(self.data.users, retriever.data.users, len(self.data.users))
        self._retriever_users = users[:1] if ranker.anonymous else users
        self._users = Table(self._retriever_users)
        self._to_retriever = Table(indices(self.data.items, retriever.data.items, self.width))
        self._to_ranker = Table(indices(retriever.data.items, self.data.items, retriever.width))

    @property
    def users_at_once(self) -> int:
        return self.retriever.users_at_once

    @property
    def n_bytes(self) -> int:
        return self.retriever.n_bytes + self.ranker.n_bytes

    def ranks_list(self, length: int) -> bool:
        """The caller's candidates take the place of the retriever's."""
        return True

    def _ranker_users(self, users: np.ndarray) -> np.ndarray:
        return users * (users < len(self.ranker.data.users))

    def history_lengths(self, users: np.ndarray) -> np.ndarray:
        first = self.retriever.history_lengths(self._retriever_users[users])
        return first + self.ranker.history_lengths(self._ranker_users(users)) + self.n_candidates

    def user_rows(self, users: np.ndarray, features: sparse.csr_array) -> dict[str, np.ndarray]:
        return self.ranker.user_rows(self._ranker_users(users), features)

    def _for_retriever(self, request: Request) -> Request:
        history = request.history and request.history | {
            "item": self._to_retriever.rows(request.history["item"])
        }
        return Request(self._users.rows(request.user), history)

    def _for_ranker(self, request: Request) -> Request:
        if self.ranker.anonymous:
            return request
        return request._replace(
            user=tf.where(request.user < len(self.ranker.data.users), request.user, 0)
        )

    def _retriever_penalties(self, penalties: tf.Tensor) -> tf.Tensor:
        return tf.gather(penalties, self._to_ranker.values())

    def encode(self, request: Request) -> Encoded:
        return self.ranker.encode(self._for_ranker(request))

    def seen(self, request: Request) -> tf.Tensor:
        by_retriever = self._to_ranker.rows(self.retriever.seen(self._for_retriever(request)))
        return tf.concat([by_retriever, self.ranker.seen(self._for_ranker(request))], 1)

    def recommend(
        self,
        request: Request,
        k: tf.Tensor,
        denied: tf.Tensor,
        penalties: tf.Tensor | None,
        exclude_seen: Any,
    ) -> Ranked:
        ruled_out = self._to_retriever.rows(self._denied(request, denied, exclude_seen))
        found, _ = self.retriever.recommend(
            self._for_retriever(request),
            tf.maximum(k, self.n_candidates),
            ruled_out,
            None if penalties is None else self._retriever_penalties(penalties),
            False,
        )
        return self.rank(request, self._to_ranker.rows(found), k, denied, penalties, False)

    def similar(
        self, items: tf.Tensor, k: tf.Tensor, denied: tf.Tensor, penalties: tf.Tensor
    ) -> Ranked:
        items = self._to_retriever.rows(items)
        denied = self._to_retriever.rows(denied)
        penalties = self._retriever_penalties(penalties)
        found, scores = self.retriever.similar(items, k, denied, penalties)
        return self._to_ranker.rows(found), scores
