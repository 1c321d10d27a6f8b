"""AFM at request time."""

from typing import Any

import numpy as np
import pandas as pd
import tensorflow as tf
from scipy import sparse
from sklearn.preprocessing import normalize

from tfrec.layers.products import pool
from tfrec.models.afm import explanations
from tfrec.models.afm.batches import bags
from tfrec.models.afm.network import Network
from tfrec.models.base import Recommender
from tfrec.ranking.interface import Encoded, Items
from tfrec.ranking.query import Pairs, Query
from tfrec.training.inputs import as_inputs

RATING_IN_LISTS = 0.6  # what a standard deviation of predicted rating adds to a choice's log-odds


class Serving(Recommender):
    """The methods of `AFM` that the verbs call."""

    network: Network

    def item_tables(self) -> dict[str, np.ndarray]:
        """The table "vector" holds each tower's slots and bias in turn, and then a 1."""
        items, blocks = self.data.items, []
        for rows in np.array_split(np.arange(len(items)), -(-len(items) // 50_000)):
            x = as_inputs({"item": rows} | bags(items, items.features[rows], "item"))
            parts = [
                tower.items(x, *self.network.known(x["item"]))
                for tower in self.network.towers.values()
            ]
            flat = [np.reshape(part, (len(rows), -1)) for pair in parts for part in pair]
            blocks.append(
                (np.hstack([*flat, np.ones((len(rows), 1), np.float32)]), np.sum(parts[0][0], 1))
            )
        vectors, similar = map(np.concatenate, zip(*blocks, strict=True))
        tables = {"vector": vectors, "similar": similar}
        if self.network.rating and self.network.audience:
            tables["audience"] = normalize(self.network.audience.table.numpy())
        if self.network.evidence:
            tables["sketches"] = items.sketches
        return tables

    def user_tables(self, users: np.ndarray, features: sparse.csr_array) -> dict[str, np.ndarray]:
        x = as_inputs({"user": users} | bags(self.data.users, features, "user"))
        rows = {name: tower.own_rows(x) for name, tower in self.network.towers.items()}
        return {name: values.numpy() for name, values in rows.items() if values is not None}

    def _unpack(self, vectors: tf.Tensor) -> dict[str, tuple[tf.Tensor, tf.Tensor]]:
        """Rows of "vector", [users, n, width], as each tower's slots and biases."""
        sizes = [
            size
            for tower in self.network.towers.values()
            for size in (self.network.n_slots * tower.dim, 1)
        ]
        parts, unpacked = iter(tf.split(vectors, [*sizes, 1], axis=2)), {}
        for name, tower in self.network.towers.items():
            slots = tf.reshape(
                next(parts), [tf.shape(vectors)[0], -1, self.network.n_slots, tower.dim]
            )
            unpacked[name] = (slots, tf.squeeze(next(parts), 2))
        return unpacked

    def encode_users(self, query: Query, items: Items) -> Encoded:
        """For each tower p, a gain and an offset: its score is gain * (match + bias) + offset."""
        pairs = query.pairs()
        history = self._unpack(items["vector"].rows(pairs.item))
        seen = tf.cast(pairs.item > 0, tf.float32)
        users = {}
        encoded: Encoded = {}
        if self.network.choice:
            liking = pairs.rating + pairs.positive - seen
            user = self.network.choice.history(pairs.confidence, liking, history["choice"][0])
            users["choice"] = user + query.user.get("choice", 0.0)
            encoded["choice"] = (
                users["choice"],
                tf.ones_like(seen[:, 0]),
                tf.zeros_like(seen[:, 0]),
            )
        if self.network.rating:
            taste = pool(seen, items["audience"].rows(pairs.item))
            count = tf.reduce_sum(seen, 1, keepdims=True)
            user, bias, log_scale, _ = self.network.rating.users(query.user["rating"], taste, count)
            users["rating"], bias = self._fold_in(user, bias, pairs, *history["rating"])
            encoded["rating"] = (users["rating"], tf.exp(log_scale), bias)
        logits = None
        if self.network.evidence:
            logits = self.network.evidence(pairs.confidence, items["sketches"].rows(pairs.item))
        encoded["attention"] = self.network.attention(users, logits)
        if self.network.dot_product:
            encoded["vector"] = self._query_vector(encoded)
        return encoded

    def _fold_in(
        self, user: Any, bias: Any, pairs: Pairs, slots: Any, biases: Any
    ) -> tuple[Any, Any]:
        """One Newton step on the ratings that training has not seen."""
        assert self.network.rating is not None
        items = tf.reduce_sum(slots, 2)
        seen = tf.cast(pairs.item > 0, tf.float32)
        # A rating's noise has about two thirds of the ratings' variance.
        stiffness = 0.7 * tf.exp(-2 * self.network.rating.user_ids.prior_log_std())[0]
        matches = tf.reduce_sum(items * tf.expand_dims(user, 1), 2)
        errors = pairs.rating - biases - matches - tf.expand_dims(bias, 1)
        shift = tf.reduce_sum(errors * pairs.unfitted_rating, 1) / (
            tf.reduce_sum(seen, 1) + stiffness[self.network.rating.dim]
        )
        errors = (errors - tf.expand_dims(shift, 1)) * pairs.unfitted_rating
        step = pool(errors, items) / (
            pool(seen, tf.square(items)) + stiffness[: self.network.rating.dim]
        )
        return user + step, bias + shift

    def _weighted(self, encoded: Encoded) -> dict[str, tuple[Any, Any, Any]]:
        """Each tower's (p, gain, offset) as it counts in a list's score."""
        towers = {name: encoded[name] for name in self.network.towers}
        if self.network.rating:
            user, gain, offset = towers["rating"]
            if self.network.choice:
                towers["rating"] = (user, gain * RATING_IN_LISTS, offset * RATING_IN_LISTS)
            else:
                towers["rating"] = (
                    user,
                    gain * self.data.scale.rating_std,
                    self.data.scale.stars(offset),
                )
        return towers

    def _query_vector(self, encoded: Encoded) -> tf.Tensor:
        parts = []
        offsets = []
        weights = self.network.slot_weights(encoded["attention"])
        for name, (user, gain, offset) in self._weighted(encoded).items():
            gain = tf.expand_dims(gain, 1)
            query = self.network.towers[name].interaction.query(user, weights[name])
            parts += [gain * query, gain]
            offsets.append(tf.expand_dims(offset, 1))
        return tf.concat([*parts, offsets[-1]], 1)  # only ratings have an offset

    def _scores(
        self, towers: dict[str, Any], attention: tf.Tensor, vectors: tf.Tensor
    ) -> tf.Tensor:
        items = self._unpack(vectors)
        scores = 0.0
        weights = self.network.slot_weights(attention)
        for name, (user, gain, offset) in towers.items():
            match = self.network.towers[name].interaction(user, weights[name], items[name][0])
            scores += tf.expand_dims(gain, 1) * (match + items[name][1]) + tf.expand_dims(offset, 1)
        return scores

    def score_items(self, encoded: Encoded, items: Items, candidates: tf.Tensor) -> tf.Tensor:
        return self._scores(
            self._weighted(encoded), encoded["attention"], items["vector"].rows(candidates)
        )

    def predict_items(self, encoded: Encoded, items: Items, candidates: tf.Tensor) -> tf.Tensor:
        if not self.network.rating:
            return self.score_items(encoded, items, candidates)
        vectors = items["vector"].rows(candidates)
        deviations = self._scores({"rating": encoded["rating"]}, encoded["attention"], vectors)
        return self.data.scale.stars(deviations)

    def prediction_range(self) -> tuple[float, float]:
        if not self.network.rating:
            return super().prediction_range()
        ratings = self.data.events.columns["rating"]
        return float(np.nanmin(ratings)), float(np.nanmax(ratings))

    def split_score(self, encoded: Encoded, items: Items, item: tf.Tensor) -> dict[str, tf.Tensor]:
        """Also gives "attention", and as "slopes" what each tower's slots are multiplied by."""
        unpacked = self._unpack(items["vector"].rows(tf.expand_dims(item, 1)))
        weights = self.network.slot_weights(encoded["attention"])
        baseline, shares, slopes = 0.0, 0.0, []
        for name, (user, gain, offset) in self._weighted(encoded).items():
            slots, bias = (tf.squeeze(x, 1) for x in unpacked[name])
            attention = tf.expand_dims(weights[name], 2)
            base, slope = self.network.towers[name].interaction.linearise(
                user, tf.reduce_sum(attention * slots, 1)
            )
            slopes.append(attention * tf.expand_dims(slope * tf.expand_dims(gain, 1), 1))
            shares += tf.reduce_sum(slopes[-1] * slots, 2)
            baseline += gain * (base + bias) + offset
        parts = tf.concat([tf.expand_dims(baseline, 1), shares], 1)
        return {"parts": parts, "attention": encoded["attention"], "slopes": tf.concat(slopes, 2)}

    def part_names(self) -> list[str]:
        return ["baseline", self.data.columns.item, *self.schema.items.names]

    def describe_parts(self, split: dict[str, np.ndarray], item: int) -> pd.DataFrame:
        def embed(values: np.ndarray) -> np.ndarray:
            return np.hstack(
                [tower.values["item"](values)[:, :-1] for tower in self.network.towers.values()]
            )

        return explanations.by_value(split, self.data.items, item, embed)

    def phrase(self, parts: pd.DataFrame) -> str:
        return explanations.phrase(parts, self.data.columns.item)
