"""A model's frozen tables and the graph functions over them. Everything here is by index."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import tensorflow as tf
from scipy import sparse

from tfrec.data.events import is_seen
from tfrec.ranking.interface import Encoded, Scoring
from tfrec.ranking.query import Query, Request, completed
from tfrec.ranking.tables import Catalogue, Table, UserLists
from tfrec.ranking.top_k import (
    RULED_OUT,
    best_of_candidates,
    best_of_catalogue,
    padded_width,
    rule_out,
)
from tfrec.tracing import Traced

MAX_SCORES = 2**25  # in one batch, so 128 MB
GATHER_COST = 200  # a listed item's score takes as long as this many of the catalogue's
CHUNK = 8_192  # items scored at a time by a model whose score is no dot product
PAIR_COST = 1_024  # floats in memory for each of its scores

Ranked = tuple[tf.Tensor, tf.Tensor]


class Scorer:
    """Serves a model. Python, the SavedModel and TFLite all trace these same methods.

    Args:
        model: The model.
        table: Makes an item table from an array.
        anonymous: Holds nothing of any user, so every request is a new user's.
    """

    def __init__(
        self, model: Scoring, table: Callable[[np.ndarray], Table] = Table, anonymous: bool = False
    ) -> None:
        self.model, self.data, self.anonymous = model, model.data, anonymous
        self.width = padded_width(len(self.data.items))
        self._make_table = table
        self.items = {name: table(values) for name, values in self._item_arrays().items()}
        self.users = {name: table(values) for name, values in self._user_arrays().items()}
        self._catalogue = None
        if model.dot_product:
            self._catalogue = Catalogue(self.items["vector"], self.penalties(), scarce=anonymous)
        self._stored = self._seen = None
        if not anonymous:
            n_users, pairs = len(self.data.users), self.data.pairs
            events, signals = model.held_history()
            self._stored = UserLists(events.user, n_users, {"item": events.item} | signals)
            self._seen = UserLists(pairs.user, n_users, {"item": pairs.item})

    @property
    def users_at_once(self) -> int:
        """How many users' lists to make from the whole catalogue in one batch."""
        if not self.model.dot_product:
            return max(1, MAX_SCORES // (self.width * PAIR_COST))
        # With fewer users than this, reading a large table would take longer than the product.
        return max(MAX_SCORES // self.width, self.items["vector"].shape[1] // 2, 1)

    @property
    def n_bytes(self) -> int:
        """The size of the item tables that `recommend` reads."""
        return sum(table.n_bytes for name, table in self.items.items() if name != "similar")

    def ranks_list(self, length: int) -> bool:
        """Whether to score just the items of an allow list, and not filter the catalogue by it."""
        return length <= (self.width // GATHER_COST if self.model.dot_product else 4 * CHUNK)

    def history_lengths(self, users: np.ndarray) -> np.ndarray:
        assert self._stored is not None
        return self._stored.lengths[users]

    def user_rows(self, users: np.ndarray, features: sparse.csr_array) -> dict[str, np.ndarray]:
        """Rows of the user tables for these users, with other features than the stored ones."""
        return self.model.user_tables(users, features)

    def refresh(self) -> None:
        """Reads the model's weights again, and keeps the traced functions."""
        for tables, arrays in (
            (self.items, self._item_arrays()),
            (self.users, self._user_arrays()),
        ):
            for name, values in arrays.items():
                tables[name].assign(values)
        if self._catalogue is not None:
            self._catalogue.refresh()
        if "directions" in self.__dict__:
            self.directions.assign(self._directions())

    def _item_arrays(self) -> dict[str, np.ndarray]:
        padding = self.width - len(self.data.items)
        return {
            name: np.pad(values, [(0, padding)] + [(0, 0)] * (values.ndim - 1))
            for name, values in self.model.item_tables().items()
        }

    def _user_arrays(self) -> dict[str, np.ndarray]:
        users = np.arange(1 if self.anonymous else len(self.data.users), dtype=np.int32)
        return self.model.user_tables(users, self.data.users.features[users])

    def _directions(self) -> np.ndarray:
        table = self.items["similar" if "similar" in self.items else "vector"]
        return tf.math.l2_normalize(table.values(), 1, epsilon=1e-24).numpy()

    @cached_property
    def directions(self) -> Table:
        """Item vectors of unit length."""
        with tf.init_scope():
            return self._make_table(self._directions())

    def penalties(
        self, allowed: np.ndarray | None = None, denied: np.ndarray | None = None
    ) -> np.ndarray:
        """What to add to every user's scores: 0 for an eligible item, else `RULED_OUT`."""
        penalties = np.full(self.width, RULED_OUT, np.float32)
        penalties[slice(len(self.data.items)) if allowed is None else allowed] = 0
        penalties[0] = RULED_OUT
        if denied is not None:
            penalties[denied] = RULED_OUT
        return penalties

    def encode(self, request: Request) -> Encoded:
        return self._traced("_encode", request)

    def _encode(self, request: Request) -> Encoded:
        rows = {name: table.rows(request.user) for name, table in self.users.items()}
        for name, given in (request.user_rows or {}).items():
            rows[name] = tf.ensure_shape(given, rows[name].shape)
        stored = fresh = None
        if self._stored is not None:
            stored = completed(self._stored.gather(request.user))
        if request.history is not None:
            fresh = completed({name: tf.reverse(x, [1]) for name, x in request.history.items()})
        none = tf.expand_dims(tf.zeros_like(request.user), 1)
        context = request.context or {"values": none, "weights": tf.cast(none, tf.float32)}
        query = Query(rows, stored, fresh, context, self.data.scale)
        return self.model.encode_users(query, self.items)

    def encoded(self, request: Request, name: str) -> tf.Tensor:
        return self.encode(request)[name]

    def seen(self, request: Request) -> tf.Tensor:
        """The [users, n] items that each user has seen, padded with 0."""
        lists = [] if self._seen is None else [self._seen.gather(request.user)["item"]]
        if request.history is not None:
            fresh = completed(request.history)
            lists.append(tf.where(is_seen(fresh), fresh["item"], 0))
        return tf.concat(lists, 1)

    def _denied(self, request: Request, denied: tf.Tensor, exclude_seen: tf.Tensor) -> tf.Tensor:
        if exclude_seen is False:
            return denied
        return tf.concat([denied, tf.where(exclude_seen, self.seen(request), 0)], 1)

    def recommend(
        self,
        request: Request,
        k: tf.Tensor,
        denied: tf.Tensor,
        penalties: tf.Tensor | None,
        exclude_seen: Any,
    ) -> Ranked:
        """The top (items, scores) of the catalogue. Unused slots hold 0 and `RULED_OUT`."""
        encoded = self.encode(request)
        if self._catalogue is not None:
            scores = self._catalogue.scores(encoded["vector"])
        else:
            scores = self._score_in_chunks(encoded) + self.penalties()
        if penalties is not None:
            scores += penalties
        scores = rule_out(scores, self._denied(request, denied, exclude_seen), not self.anonymous)
        return best_of_catalogue(scores, k, self.width)

    def _score_in_chunks(self, encoded: Encoded) -> tf.Tensor:
        def score(candidates: tf.Tensor) -> tf.Tensor:
            return self._traced("_score", encoded, tf.expand_dims(candidates, 0))

        if self.width <= CHUNK or self.anonymous:  # TFLite can't run the loop
            return score(tf.range(self.width))
        n_chunks = -(-self.width // CHUNK)
        size = -(-self.width // n_chunks)
        chunks = tf.reshape(tf.range(n_chunks * size) % self.width, [n_chunks, size])
        scores = tf.map_fn(score, chunks, fn_output_signature=tf.float32, parallel_iterations=1)
        return tf.reshape(tf.transpose(scores, [1, 0, 2]), [-1, n_chunks * size])[:, : self.width]

    def rank(
        self,
        request: Request,
        candidates: tf.Tensor,
        k: tf.Tensor,
        denied: tf.Tensor,
        penalties: tf.Tensor | None,
        exclude_seen: Any,
    ) -> Ranked:
        """As `recommend`, among each user's candidates."""
        scores = self.score(request, candidates)
        if penalties is not None:
            scores += tf.gather(penalties, candidates)
        denied = self._denied(request, denied, exclude_seen)
        return best_of_candidates(candidates, scores, k, denied)

    def score(self, request: Request, candidates: tf.Tensor) -> tf.Tensor:
        return self._traced("_score", self.encode(request), candidates)

    def _score(self, encoded: Encoded, candidates: tf.Tensor) -> tf.Tensor:
        return self.model.score_items(encoded, self.items, candidates)

    @cached_property
    def prediction_range(self) -> tuple[float, float]:
        return self.model.prediction_range()

    def predict(self, request: Request, candidates: tf.Tensor) -> tf.Tensor:
        """Predictions that are not yet clipped to `prediction_range`."""
        return self.model.predict_items(self.encode(request), self.items, candidates)

    def explain(self, request: Request, item: tf.Tensor) -> dict[str, tf.Tensor]:
        return self.model.split_score(self.encode(request), self.items, item)

    def similar(
        self, items: tf.Tensor, k: tf.Tensor, denied: tf.Tensor, penalties: tf.Tensor
    ) -> Ranked:
        """The nearest other items by cosine. An unknown item has none."""
        scores = tf.nn.bias_add(self.directions.dot(self.directions.rows(items)), penalties)
        column = tf.expand_dims(items, 1)
        scores += tf.where(column > 0, 0.0, RULED_OUT)
        scores = rule_out(scores, tf.concat([denied, column], 1), in_place=True)
        return best_of_catalogue(scores, k, self.width)

    def run(self, method: str, *arguments: Any) -> Any:
        """Calls a method on NumPy arrays, and gives arrays."""
        outputs = self._traced(method, *arguments)
        return tf.nest.map_structure(lambda tensor: tensor.numpy(), outputs)

    @cached_property
    def _traced(self) -> Traced:
        """Calls a method by name. An export's signatures share the traces of their large parts."""
        return Traced(lambda method, *arguments: getattr(self, method)(*arguments))
