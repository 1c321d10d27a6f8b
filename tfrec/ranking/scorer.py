"""One model's frozen tables, and the calls of its towers. Everything here is by index."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
import pandas as pd
import tensorflow as tf
from scipy import sparse

from tfrec.data.events import is_seen
from tfrec.ranking import history as histories
from tfrec.ranking.history import History, completed
from tfrec.ranking.interface import Encoded, Scoring, head_inputs
from tfrec.ranking.request import LATEST, Request
from tfrec.ranking.tables import Catalogue, Table, UserLists
from tfrec.ranking.top_k import RULED_OUT, add_to_cells, padded_width
from tfrec.tensors import array_view
from tfrec.tracing import Traced

MAX_SCORES = 2**25  # in one batch, so 128 MB
CHUNK = 8_192  # items scored at a time by a model whose score is no dot product
PAIR_COST = 1_024  # floats in memory for each of its scores


class Scorer:
    """Scores items with one model, for a `Pipeline`.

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
        # Whether `Request.at` can change a score. If not, `predict` encodes each user once.
        self.uses_time = Scorer.reads_times(self)
        self.newest_time = (
            float(self.data.events.columns["time"].max()) if self.reads_times() else 0.0
        )
        self.score_scale = model.score_scale
        # Added to the catalogue's scores, this rules out the unknown item and the padding.
        self.padding_mask = np.full(self.width, RULED_OUT, np.float32)
        self.padding_mask[1 : len(self.data.items)] = 0
        self.items = {name: table(values) for name, values in self._item_arrays().items()}
        self.users = {name: table(values) for name, values in self._user_arrays().items()}
        self.states = {name: Table(values) for name, values in self._state_arrays().items()}
        self.catalogue = self.make_catalogue()
        self._stored = self._seen = None
        if not anonymous:
            n_users, pairs = len(self.data.users), self.data.pairs
            events, signals = model.stored_history()
            if self.reads_times():
                signals["time"] = events.columns["time"]
            self._stored = UserLists(events.user, n_users, {"item": events.item} | signals)
            self._seen = UserLists(pairs.user, n_users, {"item": pairs.item})

    def reads_times(self) -> bool:
        """Whether histories need their ages."""
        wanted = "age" in self.model.user_tower.input or self.model.window is not None
        return wanted and "time" in self.data.events.columns

    def make_catalogue(self) -> Catalogue | None:
        if not self.model.dot_product:
            return None
        return Catalogue(self.items["vector"], self.padding_mask, scarce=self.anonymous)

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

    def history_lengths(self, users: np.ndarray) -> np.ndarray:
        assert self._stored is not None
        return self._stored.lengths[users]

    def user_rows(self, users: np.ndarray, features: sparse.csr_array) -> dict[str, np.ndarray]:
        """Rows of the user tables for these users, with other features than the stored ones."""
        return self.model.user_tables(users, features)

    def refresh(self) -> None:
        """Reads the model's weights again, and keeps the traced functions."""
        self.refresh_tables()
        if self.catalogue is not None:
            self.catalogue.refresh()
        if "inverse_lengths" in self.__dict__:
            self.inverse_lengths.assign(self._inverse_lengths())

    def refresh_tables(self) -> None:
        for tables, arrays in (
            (self.items, self._item_arrays()),
            (self.users, self._user_arrays()),
            (self.states, self._state_arrays()),
        ):
            for name, values in arrays.items():
                tables[name].assign(values)

    def _item_arrays(self) -> dict[str, np.ndarray]:
        return self.model.item_tables(padding=self.width - len(self.data.items))

    def _user_arrays(self) -> dict[str, np.ndarray]:
        users = np.arange(len(self.data.users) if self._users_differ else 1, dtype=np.int32)
        return self.model.user_tables(users)

    @property
    def _users_differ(self) -> bool:
        """Whether each user needs a row. Without ids or features to read, one serves them all."""
        tower = self.model.profile_tower
        has_own = tower is not None and ("user" in tower.input or len(self.data.users.fields) > 0)
        return has_own and not self.anonymous

    @property
    def similarity_table(self) -> Table:
        return self.items["similar" if "similar" in self.items else "vector"]

    def _inverse_lengths(self) -> np.ndarray:
        vectors = array_view(self.similarity_table.values())
        return np.maximum(np.einsum("nd,nd->n", vectors, vectors), 1e-24) ** -0.5

    def _state_arrays(self) -> dict[str, np.ndarray]:
        """Each of the model's stored states as two arrays: "name/rows", and "name/table"."""
        states = {} if self.anonymous else self.model.stored_states()
        return {
            f"{name}/{part}": x for name in states for part, x in states[name]._asdict().items()
        }

    @cached_property
    def inverse_lengths(self) -> Table:
        """One over the length of each row of `similarity_table`."""
        with tf.init_scope():
            return Table(self._inverse_lengths())

    def encode(self, request: Request) -> Encoded:
        encoded = self._traced("_encode", request)
        return encoded if self.catalogue is None else encoded | {"query": self.query(encoded)}

    def query(self, encoded: Encoded) -> tf.Tensor:
        """What the catalogue is multiplied by. It scores all but the `adjusted_items`."""
        return encoded["vector"]

    def adjusted_items(self, encoded: Encoded) -> list[tf.Tensor]:
        """Any [users, n] seen items whose scores have a further term, for being repeats."""
        return [encoded["inputs"]["history"]] if "repeats" in encoded else []

    @property
    def adjusts_items(self) -> bool:
        return "repeats" in self.model.user_tower.output

    def _encode(self, request: Request) -> Encoded:
        return self.through_user_tower(self.user_inputs(request))

    def user_inputs(self, request: Request) -> dict[str, tf.Tensor]:
        """All that a user tower may read."""
        history, tower = self._history(request), self.model.user_tower
        at = tf.fill(tf.shape(request.user), LATEST) if request.at is None else request.at
        inputs = history | histories.readings(history, self.data.scale)
        inputs |= {
            "history": history["item"],
            "timed": tf.cast(tf.expand_dims(at, 1) > histories.EARLIEST, tf.float32),
        }
        user_rows = request.user if self._users_differ else tf.zeros_like(request.user)
        inputs |= {name: table.rows(user_rows) for name, table in self.users.items()}
        inputs |= request.user_rows or {}
        for name in {key.partition("/")[0] for key in self.states}:
            rows = self.states[f"{name}/rows"].rows(request.user)
            inputs[name] = self.states[f"{name}/table"].rows(rows)
        for name, table in self.items.items():
            if f"history_{name}" in tower.input:
                inputs[f"history_{name}"] = table.rows(history["item"])
        return inputs | self._context(request, history)

    def through_user_tower(self, available: dict[str, tf.Tensor]) -> Encoded:
        inputs = self.model.user_tower.own_inputs(available)
        given = {name: values for name, values in inputs.items() if values is not None}
        return self.model.user_tower(inputs) | {"inputs": given | {"history": available["history"]}}

    def _history(self, request: Request) -> History:
        """The fresh events and then the stored ones."""
        parts = []
        if request.history is not None:
            given = {n: x for n, x in request.history.items() if n != "time" or self.reads_times()}
            fresh = completed({name: tf.reverse(x, [1]) for name, x in given.items()})
            if self.model.merges_repeats:
                seen = is_seen(fresh) & (fresh["item"] > 0)
                fresh = histories.latest(fresh, seen, histories.WINDOW)
            parts.append(fresh)
        if self._stored is not None:
            stored = completed(self._stored.gather(request.user))
            parts.append(
                stored | ({"held": tf.ones_like(stored["item"])} if self.model.window else {})
            )
        timed = histories.joined(parts)
        history = histories.with_ages(timed, request, self.newest_time)
        if self.model.window is not None:
            return histories.sequence(timed | history, request, self.data.scale, self.model.window)
        if self.model.merges_repeats and request.history is not None:
            if len(parts) > 1 and "time" in parts[0]:  # a fresh event may be the older one
                history = histories.by_falling(history, -history["age"])
            return histories.merge_repeats(history)
        return history

    def _context(self, request: Request, history: History) -> dict[str, tf.Tensor]:
        """The request's context as that of one impression, and each event's categories."""
        none = tf.expand_dims(tf.zeros_like(request.user), 1)
        context = request.context or {"values": none, "weights": tf.cast(none, tf.float32)}
        names = [
            f"context{n}" for n in range(max(1, len(self.data.schema.context.named("Category"))))
        ]
        no_category = tf.zeros_like(history["item"])
        return {
            "context_values": tf.expand_dims(context["values"], 1),
            "context_weights": tf.expand_dims(context["weights"], 1),
            "context_categories": tf.stack([context.get(name, none) for name in names], 2),
            "categories": tf.stack([history.get(name, no_category) for name in names], 2),
        }

    def seen(self, request: Request) -> tf.Tensor:
        """The [users, n] items that each user has seen, padded with 0."""
        lists = [] if self._seen is None else [self._seen.gather(request.user)["item"]]
        if request.history is not None:
            fresh = completed(request.history)
            lists.append(tf.where(is_seen(fresh), fresh["item"], 0))
        return tf.concat(lists, 1)

    def score_catalogue(self, encoded: Encoded) -> tf.Tensor:
        """The [users, width] scores with `padding_mask` added. The caller may write to them."""
        if self.catalogue is not None:
            return self.with_repeats(self.catalogue.scores(encoded["query"]), encoded)
        return self._score_in_chunks(encoded) + self.padding_mask

    def with_repeats(
        self, scores: tf.Tensor, encoded: Encoded, scale: tf.Tensor | float = 1.0
    ) -> tf.Tensor:
        """The catalogue's scores with the user tower's "repeats", if any, added to its history."""
        if "repeats" not in encoded:
            return scores
        terms = scale * encoded["repeats"]
        items = tf.where(tf.equal(terms, 0), 0, encoded["inputs"]["history"])
        return add_to_cells(scores, items, terms, in_place=not self.anonymous)

    def _score_in_chunks(self, encoded: Encoded) -> tf.Tensor:
        def score(candidates: tf.Tensor) -> tf.Tensor:
            return self.score(encoded, tf.expand_dims(candidates, 0))

        if self.width <= CHUNK or self.anonymous:  # TFLite can't run the loop
            return score(tf.range(self.width))
        n_chunks = -(-self.width // CHUNK)
        size = -(-self.width // n_chunks)
        chunks = tf.reshape(tf.range(n_chunks * size) % self.width, [n_chunks, size])
        scores = tf.map_fn(score, chunks, fn_output_signature=tf.float32, parallel_iterations=1)
        return tf.reshape(tf.transpose(scores, [1, 0, 2]), [-1, n_chunks * size])[:, : self.width]

    def score(self, encoded: Encoded, candidates: tf.Tensor) -> tf.Tensor:
        return self._traced("_score", encoded, candidates)

    def _score(self, encoded: Encoded, candidates: tf.Tensor) -> tf.Tensor:
        scores = self.model.head(head_inputs(encoded, self.item_rows(candidates)))["score"]
        if "repeats" not in encoded:
            return scores
        history = tf.expand_dims(encoded["inputs"]["history"], 1)
        is_repeat = tf.cast(tf.equal(tf.expand_dims(candidates, 2), history), tf.float32)
        return scores + tf.reduce_sum(is_repeat * tf.expand_dims(encoded["repeats"], 1), 2)

    def item_rows(self, candidates: tf.Tensor) -> dict[str, tf.Tensor]:
        return {name: table.rows(candidates) for name, table in self.items.items()}

    @cached_property
    def prediction_range(self) -> tuple[float, float]:
        if self.model.predicts != "rating":
            return -np.inf, np.inf
        ratings = self.data.events.columns["rating"]
        return float(np.nanmin(ratings)), float(np.nanmax(ratings))

    def predict(self, encoded: Encoded, candidates: tf.Tensor) -> tf.Tensor:
        """Predictions that are not yet clipped to `prediction_range`."""
        if "prediction" not in self.model.head.output:
            return self.score(encoded, candidates)
        return self.model.head(head_inputs(encoded, self.item_rows(candidates)))["prediction"]

    def split(self, encoded: Encoded, item: tf.Tensor) -> dict[str, tf.Tensor]:
        """The parts of each row's score for its item."""
        column = tf.expand_dims(item, 1)
        split = self.model.split_score(encoded, self.item_rows(column))
        if "repeats" in encoded:  # the item's own entry in the history gets that term
            is_repeat = tf.equal(encoded["inputs"]["history"], column)
            split["history_parts"] += tf.where(is_repeat, encoded["repeats"], 0.0)
        return split

    def part_names(self) -> list[str]:
        """The columns of a split's "parts"."""
        return self.model.part_names()

    def describe_parts(self, split: dict[str, np.ndarray], item: int) -> pd.DataFrame:
        return self.model.describe_parts(split, item)

    @cached_property
    def _traced(self) -> Traced:
        """Calls a method by name. An export's signatures share the traces of their large parts."""
        return Traced(lambda method, *arguments: getattr(self, method)(*arguments))
