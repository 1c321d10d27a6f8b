"""One model of a pipeline, addressed by the pipeline's indices."""

import numpy as np
import pandas as pd
import tensorflow as tf
from scipy import sparse

from tfrec.data.encoded import EncodedData
from tfrec.data.ids import Vocabulary
from tfrec.ranking.interface import Encoded
from tfrec.ranking.request import Request
from tfrec.ranking.scorer import Scorer
from tfrec.ranking.tables import Table
from tfrec.ranking.top_k import padded_width
from tfrec.tracing import Traced


class _Renumbering:
    """Turns the indices of one vocabulary into another's, with 0 for an id that it lacks."""

    def __init__(self, source: Vocabulary, target: Vocabulary) -> None:
        self._indices = self.table = None
        if source is not target and not source.ids.equals(target.ids):
            padding = padded_width(len(source)) - len(source)
            self._indices = np.pad(target.encode(source.ids), (1, padding))
            self.table = Table(self._indices)

    def of_array(self, indices: np.ndarray) -> np.ndarray:
        return indices if self._indices is None else self._indices[indices]

    def __call__(self, indices: tf.Tensor) -> tf.Tensor:
        return indices if self.table is None else self.table.rows(indices)


class Stage:
    """A scorer behind the users and items of `data`, which may be more than its model knows.

    Args:
        name: The stage's role, which prefixes its entries in `Request.user_rows`.
        scorer: The model's scorer.
        data: The pipeline's data.
    """

    def __init__(self, name: str, scorer: Scorer, data: EncodedData) -> None:
        self.scorer, self._prefix = scorer, f"{name}/"
        # The signatures of an export share these traces.
        self._traced = Traced(lambda method, *arguments: getattr(scorer, method)(*arguments))
        own = scorer.data
        users = own.users if scorer.anonymous else data.users  # an anonymous request has only 0s
        self._own_users = _Renumbering(users.vocabulary, own.users.vocabulary)
        self._own_items = _Renumbering(data.items.vocabulary, own.items.vocabulary)
        self._pipeline_items = _Renumbering(own.items.vocabulary, data.items.vocabulary)
        self.retired = self._pipeline_items.of_array(own.items.retired_indices)
        self._reads_context = len(scorer.model.context_fields()) > 0
        if self._reads_context and not np.array_equal(own.context.labels(), data.context.labels()):
            raise ValueError(
                f"The {name} uses context features, so both stages need the same ones. Build them "
                "from the same Dataset."
            )

    def history_lengths(self, users: np.ndarray) -> np.ndarray:
        return self.scorer.history_lengths(self._own_users.of_array(users))

    def user_features(self, users: np.ndarray, frame: pd.DataFrame) -> sparse.csr_array | None:
        """The users' features with the frame's in place of the stored ones, if it has any."""
        known = self.scorer.data.users
        if not any(field.name in frame.columns for field in known.fields):
            return None
        return known.features_for(self._own_users.of_array(users), frame)

    def user_rows(self, users: np.ndarray, features: sparse.csr_array) -> dict[str, np.ndarray]:
        """This stage's entries of `Request.user_rows`."""
        rows = self.scorer.user_rows(self._own_users.of_array(users), features)
        return {self._prefix + name: values for name, values in rows.items()}

    def _own_request(self, request: Request) -> Request:
        history = request.history
        if history is not None:
            history = history | {"item": self._own_items(history["item"])}
        user_rows = {
            name.removeprefix(self._prefix): values
            for name, values in (request.user_rows or {}).items()
            if name.startswith(self._prefix)
        }
        rules, never = request.rules, tf.zeros_like(request.user, tf.bool)
        return request._replace(
            user=self._own_users(request.user),
            history=history,
            context=request.context if self._reads_context else None,
            user_rows=user_rows or None,
            rules=None,
            query=None,
            skips_seen=never if rules is None else rules.exclude_seen,
        )

    def encode(self, request: Request) -> Encoded:
        return self.scorer.encode(self._own_request(request))

    def encode_for_lists(self, request: Request) -> Encoded:
        """As much of `encode` as a list from the whole catalogue needs."""
        return self.encode(request) if request.query is None else {"query": request.query}

    def score(self, encoded: Encoded, candidates: tf.Tensor) -> tf.Tensor:
        return self.scorer.score(encoded, self._own_items(candidates))

    def products(self, encoded: Encoded, candidates: tf.Tensor) -> tf.Tensor:
        """The query's inner products, which are the scores of all but the `adjusted_items`."""
        assert self.scorer.catalogue is not None
        return self.scorer.catalogue.scores_of(encoded["query"], self._own_items(candidates))

    def vectors(self, items: np.ndarray) -> np.ndarray:
        """What a query is multiplied by."""
        assert self.scorer.catalogue is not None
        return self.scorer.catalogue.rows(self._own_items.of_array(items)).numpy()

    def knows(self, items: np.ndarray) -> np.ndarray:
        return self._own_items.of_array(items) > 0

    def adjusted_items(self, encoded: Encoded) -> list[tf.Tensor]:
        return [self._pipeline_items(items) for items in self.scorer.adjusted_items(encoded)]

    def predict(self, encoded: Encoded, candidates: tf.Tensor) -> tf.Tensor:
        return self._traced("predict", encoded, candidates)

    def split(self, encoded: Encoded, item: tf.Tensor) -> dict[str, tf.Tensor]:
        return self._traced("split", encoded, item)

    def seen(self, request: Request) -> tf.Tensor:
        return self._pipeline_items(self._traced("seen", self._own_request(request)))

    def score_catalogue(self, encoded: Encoded) -> tf.Tensor:
        return self._pipeline_columns(self._traced("score_catalogue", encoded))

    def similarities(self, items: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The cosines of these items with the catalogue, and whether the model knows each."""
        items, table = self._own_items(items), self.scorer.similarity_table
        scales = self.scorer.inverse_lengths
        products = table.dot(table.rows(items) * tf.expand_dims(scales.rows(items), 1))
        cosines = tf.nn.bias_add(products * scales.values(), self.scorer.padding_mask)
        return self._pipeline_columns(cosines), items > 0

    def _pipeline_columns(self, scores: tf.Tensor) -> tf.Tensor:
        """An item that the model lacks gets the score of its index 0, which is ruled out."""
        table = self._own_items.table
        return scores if table is None else tf.gather(scores, table.values(), axis=1)
