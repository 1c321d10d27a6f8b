"""The attention-driven factor model: its graph, its loss and how it serves."""

from itertools import count
from typing import Any, ClassVar

import keras
import numpy as np
import pandas as pd
import tensorflow as tf
from keras import ops
from scipy import sparse

from tfrec.data.dataset import Dataset
from tfrec.data.encoded import EncodedData
from tfrec.data.fields import SKETCH_SIZE
from tfrec.layers import GatedAttentionUnit, Lookup
from tfrec.layers.products import pool
from tfrec.models.afm import audience, drift, evidence, explanations
from tfrec.models.afm.batches import AFMBatches, bags
from tfrec.models.afm.towers import Cells, ChoiceTower, RatingTower, Reliance
from tfrec.models.base import EVERY_KIND, Recommender, Source, require
from tfrec.ranking.interface import Encoded, Items
from tfrec.ranking.query import Pairs, Query
from tfrec.ranking.requests import Asked
from tfrec.ranking.verbs import encoded_rows
from tfrec.training.batches import Batches, as_inputs, symbolic_inputs
from tfrec.training.blocks import block_epochs, log_chances
from tfrec.training.optimizers import RowAdam

DIMS = {"choice": 40, "rating": 16}
RATING_IN_LISTS = 0.6  # what a standard deviation of predicted rating adds to a choice's log-odds
GATE_PENALTY = 3e-4


@keras.saving.register_keras_serializable(package="tfrec")
class AFM(Recommender):
    """The attention-driven factor model (Chen et al., SIGIR 2018).

    An item has a slot for its id and one for each feature field. A gate gives each user a
    distribution over the slots, and the user's vector meets their weighted sum.

    Args:
        data: The training `Dataset`.
        dim: The length of the vectors. By default 40 for choices and 16 for ratings.
        objective: "rating" learns ratings alone, as in the paper. "ranking" learns what users
            choose. "auto" learns both where the data has ratings, and otherwise choices.
        interaction: "dot" or "mlp".
        attention: "gate", or "uniform" to weigh all slots alike.
        learning_rate: The default optimizer's step size.
        seed: Seeds all that is random.

    Example:
        >>> model = AFM(train)
        >>> model.fit(train)
        >>> model.explain(user=1, item=318)
    """

    uses: ClassVar = {"item": EVERY_KIND, "user": EVERY_KIND}

    def __init__(
        self,
        data: Source,
        dim: int | None = None,
        objective: str = "auto",
        interaction: str = "dot",
        attention: str = "gate",
        learning_rate: float = 0.02,
        seed: int = 0,
    ) -> None:
        require(dim, "dim", dim is None or dim >= 1, "at least 1")
        require(objective, "objective", ("auto", "rating", "ranking"))
        require(interaction, "interaction", ("dot", "mlp"))
        require(attention, "attention", ("gate", "uniform"))
        schema = self.hold(data)
        rated = "rating" in schema.roles
        require(
            objective,
            "objective",
            rated or objective != "rating",
            '"auto" or "ranking" without ratings',
        )
        seeds = count(seed * 100)
        self.choice = self.rating = None
        if objective != "rating":
            self.choice = ChoiceTower(schema, dim or DIMS["choice"], interaction, seeds)
        if rated and objective != "ranking":
            self.rating = RatingTower(schema, dim or DIMS["rating"], interaction, seeds)
            self.predicts, self.accepted_losses = (
                "rating",
                ("mean_squared_error", "mean_absolute_error"),
            )
        self.dot_product, self.n_slots = interaction == "dot", 1 + len(schema.items.names)
        self.logged_terms = (*self._towers(), "penalty")
        self.popularity = Lookup(schema.items.rows, 1)
        self.audience = Lookup(schema.items.rows, audience.RANK) if self.rating else None
        self.gate = GatedAttentionUnit(self.n_slots, GATE_PENALTY)
        # Choices shape the attention. Ratings follow it only as far as that helps them.
        self.reliance = Reliance() if self.choice and self.rating else None
        self.evidence = evidence.Evidence() if self.choice and schema.items.names else None
        self.drift = None
        if self.rating and "time" in schema.roles:
            self.drift = keras.layers.Dense(1, use_bias=False, kernel_initializer="zeros")
        inputs = self._inputs()
        super().__init__(inputs=inputs, outputs=self._outputs(inputs), name="afm")

    def _towers(self) -> dict[str, Any]:
        return {name: x for name, x in (("choice", self.choice), ("rating", self.rating)) if x}

    def _inputs(self) -> dict[str, Any]:
        shapes: dict[str, Any] = {"user": "int32", "item": "int32", "item_prior": ()}
        for side, table in (("item", self.schema.items), ("user", self.schema.users)):
            if table.names:
                shapes |= {f"{side}_values": "int32", f"{side}_value_fields": "int32"}
                shapes |= {f"{side}_value_prior": (), f"{side}_bags": "sparse"}
        if self.choice:
            shapes |= {"shown": (None,), "shown_liking": (None,)}
        if self.evidence:
            shapes["sketches"] = ((self.n_slots - 1) * SKETCH_SIZE,)
        if self.rating:
            shapes |= {"user_prior": (), "shared_prior": (), "seen": (None,)}
            shapes |= {"pairs": ("int32", 2)}
        else:
            del shapes["user"]
        return symbolic_inputs(shapes | ({"drift": (drift.N_FEATURES,)} if self.drift else {}))

    def _outputs(self, x: dict[str, Any]) -> dict[str, Any]:
        """Scores a block of users against a block of items."""
        known = self._known(x["item"])
        items = {name: tower.items(x, *known) for name, tower in self._towers().items()}
        users, outputs = {}, {}
        if self.choice:
            users["choice"] = self.choice.history(x["shown"], x["shown_liking"], items["choice"][0])
            if (own := self.choice.own_rows(x)) is not None:
                users["choice"] += own
        if self.rating:
            own = self.rating.own_rows(x)
            users["rating"], bias, log_scale, log_precision = self.rating.users(
                own, x["seen"], known[1], x["shared_prior"]
            )
        logits = self.evidence(x["shown"], x["sketches"]) if self.evidence else None
        weights = self._slot_weights(self._attention(users, logits))
        scores = {
            name: tower.interaction(users[name], weights[name], items[name][0]) + items[name][1]
            for name, tower in self._towers().items()
        }
        if self.choice:
            outputs["choice"] = scores["choice"]
        if self.rating:
            raters = ops.take(
                ops.stack([ops.exp(log_scale), bias, log_precision], 1), x["pairs"][:, 0], axis=0
            )
            outputs["rating"] = Cells()(scores["rating"], x["pairs"]) * raters[:, 0] + raters[:, 1]
            outputs["log_precision"] = raters[:, 2]
            if self.drift:
                outputs["rating"] += self.drift(x["drift"])[:, 0]
        return outputs

    def _known(self, items: Any) -> tuple[Any, Any]:
        return self.popularity(items), self.audience(items) if self.audience else None

    def _attention(self, users: dict[str, Any], logits: Any) -> Any:
        attention = self.gate(ops.concatenate(list(users.values()), 1), evidence=logits)
        if self.arguments["attention"] == "uniform":
            return ops.clip(attention, 1 / self.n_slots, 1 / self.n_slots)
        return attention

    def _slot_weights(self, attention: Any) -> dict[str, Any]:
        """Each tower's weights for the slots, which average 1."""
        weights = attention * self.n_slots
        return {"choice": weights, "rating": self.reliance(weights) if self.reliance else weights}

    # Training

    def default_optimizer(self) -> keras.optimizers.Optimizer:
        return RowAdam(self.arguments["learning_rate"], head_start=3.0)

    def default_epochs(self, steps: int, updating: bool) -> int:
        return block_epochs(steps, updating)

    def before_fit(self, updating: bool) -> None:
        self.popularity.table.assign(audience.popularity(self.data))
        if self.audience:
            self.audience.table.assign(
                audience.audiences(self.data, self.audience.table.numpy(), self.seed)
            )

    def batches(
        self, data: EncodedData, chosen: np.ndarray, batch_size: int | None, training: bool
    ) -> Batches:
        build = AFMBatches(data, chosen, training, list(self._towers()), self.schema.users.rows)
        return Batches.shuffled(build.blocks.runs, build.blocks.count(batch_size), build)

    def loss_terms(self, inputs: dict, targets: dict, outputs: Any) -> dict[str, tf.Tensor]:
        sums = {}
        if self.choice:
            sums["choice"] = -tf.reduce_sum(
                targets["chosen"] * log_chances(outputs["choice"], inputs, targets)
            )
        if self.rating:
            error, log_precision = outputs["rating"] - targets["rating"], outputs["log_precision"]
            distance = 2 * tf.abs(error) if self.loss == "mean_absolute_error" else tf.square(error)
            # Each user's noise is learned, so an erratic rater counts for less.
            surprise = tf.exp(log_precision) * distance - log_precision
            sums["rating"] = tf.reduce_sum(surprise * targets["rating_weight"]) / 2
        return {name: total / targets["count"] for name, total in sums.items()}

    def labels_and_predictions(self, targets: dict, outputs: Any) -> tuple[Any, Any] | None:
        return (
            (self._stars(targets["rating"]), self._stars(outputs["rating"]))
            if self.rating
            else None
        )

    def _stars(self, deviations: Any) -> Any:
        return self.data.scale.rating_mean + self.data.scale.rating_std * deviations

    def user_weights(self) -> list[keras.Variable]:
        return [self.rating.user_ids.embeddings] if self.rating else []

    # Serving

    def item_tables(self) -> dict[str, np.ndarray]:
        """ "vector" holds each tower's slots and bias in turn, and then a 1."""
        items, blocks = self.data.items, []
        for rows in np.array_split(np.arange(len(items)), -(-len(items) // 50_000)):
            x = as_inputs({"item": rows} | bags(items, items.features[rows], "item"))
            parts = [tower.items(x, *self._known(x["item"])) for tower in self._towers().values()]
            flat = [np.reshape(part, (len(rows), -1)) for pair in parts for part in pair]
            blocks.append(
                (np.hstack([*flat, np.ones((len(rows), 1), np.float32)]), np.sum(parts[0][0], 1))
            )
        vectors, similar = map(np.concatenate, zip(*blocks, strict=True))
        tables = {"vector": vectors, "similar": similar}
        if self.rating and self.audience:
            tables["audience"] = self.audience.table.numpy()
        if self.evidence:
            tables["sketches"] = items.fields.sketch(items.features)
        return tables

    def user_tables(self, users: np.ndarray, features: sparse.csr_array) -> dict[str, np.ndarray]:
        x = as_inputs({"user": users} | bags(self.data.users, features, "user"))
        rows = {name: tower.own_rows(x) for name, tower in self._towers().items()}
        return {name: values.numpy() for name, values in rows.items() if values is not None}

    def _unpack(self, vectors: tf.Tensor) -> dict[str, tuple[tf.Tensor, tf.Tensor]]:
        """Rows of "vector", [users, n, width], as each tower's slots and biases."""
        sizes = [
            size for tower in self._towers().values() for size in (self.n_slots * tower.dim, 1)
        ]
        parts, unpacked = iter(tf.split(vectors, [*sizes, 1], axis=2)), {}
        for name, tower in self._towers().items():
            slots = tf.reshape(next(parts), [tf.shape(vectors)[0], -1, self.n_slots, tower.dim])
            unpacked[name] = (slots, tf.squeeze(next(parts), 2))
        return unpacked

    def encode_users(self, query: Query, items: Items) -> Encoded:
        """For each tower p, a gain and an offset: its score is gain * (match + bias) + offset."""
        pairs = query.pairs()
        history, seen = (
            self._unpack(items["vector"].rows(pairs.item)),
            tf.cast(pairs.item > 0, tf.float32),
        )
        users = {}
        encoded: Encoded = {}
        if self.choice:
            liking = pairs.rating + pairs.positive - seen
            user = self.choice.history(pairs.confidence, liking, history["choice"][0])
            users["choice"] = user + query.user.get("choice", 0.0)
            encoded["choice"] = (
                users["choice"],
                tf.ones_like(seen[:, 0]),
                tf.zeros_like(seen[:, 0]),
            )
        if self.rating:
            audiences = items["audience"].rows(pairs.item)
            user, bias, log_scale, _ = self.rating.users(query.user["rating"], seen, audiences)
            users["rating"], bias = self._fold_in(user, bias, pairs, *history["rating"])
            encoded["rating"] = (users["rating"], tf.exp(log_scale), bias)
        logits = (
            self.evidence(pairs.confidence, items["sketches"].rows(pairs.item))
            if self.evidence
            else None
        )
        encoded["attention"] = self._attention(users, logits)
        if self.dot_product:
            encoded["vector"] = self._query_vector(encoded)
        return encoded

    def _fold_in(
        self, user: Any, bias: Any, pairs: Pairs, slots: Any, biases: Any
    ) -> tuple[Any, Any]:
        """One Newton step on the ratings that training has not seen."""
        assert self.rating is not None
        items, seen = tf.reduce_sum(slots, 2), tf.cast(pairs.item > 0, tf.float32)
        # A rating's noise has about two thirds of the ratings' variance.
        stiffness = 0.7 * tf.exp(-2 * self.rating.user_ids.prior_log_std())[0]
        errors = (
            pairs.rating
            - biases
            - tf.reduce_sum(items * tf.expand_dims(user, 1), 2)
            - tf.expand_dims(bias, 1)
        )
        shift = tf.reduce_sum(errors * pairs.unfitted_rating, 1) / (
            tf.reduce_sum(seen, 1) + stiffness[self.rating.dim]
        )
        errors = (errors - tf.expand_dims(shift, 1)) * pairs.unfitted_rating
        step = pool(errors, items) / (pool(seen, tf.square(items)) + stiffness[: self.rating.dim])
        return user + step, bias + shift

    def _weighted(self, encoded: Encoded) -> dict[str, tuple[Any, Any, Any]]:
        """Each tower's (p, gain, offset) as it counts in a list's score."""
        towers = {name: encoded[name] for name in self._towers()}
        if self.rating:
            user, gain, offset = towers["rating"]
            if self.choice:
                towers["rating"] = (user, gain * RATING_IN_LISTS, offset * RATING_IN_LISTS)
            else:
                towers["rating"] = (user, gain * self.data.scale.rating_std, self._stars(offset))
        return towers

    def _query_vector(self, encoded: Encoded) -> tf.Tensor:
        parts, offsets, weights = [], [], self._slot_weights(encoded["attention"])
        for name, (user, gain, offset) in self._weighted(encoded).items():
            gain = tf.expand_dims(gain, 1)
            query = self._towers()[name].interaction.query(user, weights[name])
            parts += [gain * query, gain]
            offsets.append(tf.expand_dims(offset, 1))
        return tf.concat([*parts, offsets[-1]], 1)  # only ratings have an offset

    def _scores(
        self, towers: dict[str, Any], attention: tf.Tensor, vectors: tf.Tensor
    ) -> tf.Tensor:
        items, scores, weights = self._unpack(vectors), 0.0, self._slot_weights(attention)
        for name, (user, gain, offset) in towers.items():
            match = self._towers()[name].interaction(user, weights[name], items[name][0])
            scores += tf.expand_dims(gain, 1) * (match + items[name][1]) + tf.expand_dims(offset, 1)
        return scores

    def score_items(self, encoded: Encoded, items: Items, candidates: tf.Tensor) -> tf.Tensor:
        return self._scores(
            self._weighted(encoded), encoded["attention"], items["vector"].rows(candidates)
        )

    def predict_items(self, encoded: Encoded, items: Items, candidates: tf.Tensor) -> tf.Tensor:
        if not self.rating:
            return self.score_items(encoded, items, candidates)
        vectors = items["vector"].rows(candidates)
        deviations = self._scores({"rating": encoded["rating"]}, encoded["attention"], vectors)
        return tf.clip_by_value(self._stars(deviations), *self._rating_range())

    def _rating_range(self) -> tuple[float, float]:
        ratings = self.data.events.columns["rating"]
        return float(np.nanmin(ratings)), float(np.nanmax(ratings))

    def predict(
        self, x: pd.DataFrame | Dataset, batch_size: Any = None, verbose: Any = 0
    ) -> np.ndarray:
        """A rating within the training scale for each row, or without ratings the list's score."""
        predictions, frame = super().predict(x), self.frame_of(x)
        if not self.drift or self.data.columns.time not in frame.columns:
            return predictions
        shift = drift.at_rows(self.data, frame) @ self.drift.kernel.numpy()[:, 0]
        return (predictions + self.data.scale.rating_std * shift).clip(*self._rating_range())

    def attention(self, users: Any, history: Any = None) -> pd.DataFrame:
        """Each user's distribution over the item's id and its fields, indexed by user."""
        shares = encoded_rows(Asked(self.scorer(), users, history), "attention")
        return shares.reindex(columns=range(self.n_slots)).set_axis(self.part_names()[1:], axis=1)

    # Explanations

    def part_names(self) -> list[str]:
        return ["baseline", self.data.columns.item, *self.schema.items.names]

    def split_score(self, encoded: Encoded, items: Items, item: tf.Tensor) -> dict[str, tf.Tensor]:
        """Also gives "attention", and as "slopes" what each tower's slots are multiplied by."""
        unpacked = self._unpack(items["vector"].rows(tf.expand_dims(item, 1)))
        weights = self._slot_weights(encoded["attention"])
        baseline, shares, slopes = 0.0, 0.0, []
        for name, (user, gain, offset) in self._weighted(encoded).items():
            slots, bias = (tf.squeeze(x, 1) for x in unpacked[name])
            attention = tf.expand_dims(weights[name], 2)
            base, slope = self._towers()[name].interaction.linearise(
                user, tf.reduce_sum(attention * slots, 1)
            )
            slopes.append(attention * tf.expand_dims(slope * tf.expand_dims(gain, 1), 1))
            shares += tf.reduce_sum(slopes[-1] * slots, 2)
            baseline += gain * (base + bias) + offset
        parts = tf.concat([tf.expand_dims(baseline, 1), shares], 1)
        return {"parts": parts, "attention": encoded["attention"], "slopes": tf.concat(slopes, 2)}

    def describe_parts(self, split: dict[str, np.ndarray], item: int) -> pd.DataFrame:
        def embed(values: np.ndarray) -> np.ndarray:
            return np.hstack(
                [tower.values["item"](values)[:, :-1] for tower in self._towers().values()]
            )

        return explanations.by_value(split, self.data.items, item, embed)

    def phrase(self, parts: pd.DataFrame) -> str:
        return explanations.phrase(parts, self.data.columns.item)
