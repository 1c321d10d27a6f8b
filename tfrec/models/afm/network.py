"""AFM's equations.

    a = softmax(A p + evidence)        q = (n + 1) sum_l a[l] z_l        y = <p, q> or MLP(p, q)

There is a p and a set of slots z for each objective, choice and rating, under one attention a.
"""

from collections.abc import Iterator
from itertools import count
from typing import Any

import keras
from keras import ops

from tfrec.data.schema import Schema
from tfrec.layers import (
    DotInteraction,
    FeatureEmbedding,
    GatedAttentionUnit,
    HistoryPooling,
    Lookup,
    MLPInteraction,
    VariationalEmbedding,
)
from tfrec.models.afm import audience, choice_layers, mood, rating_layers
from tfrec.models.towers import Inputs, Spec, Tensors, Towers, with_one

DIMS = {"choice": 40, "rating": 16}
GATE_PENALTY = 3e-4
FEATURE_LOG_PRIOR = -3.0  # features start weaker than ids, since an item has many of them
BIAS_PACE = 3.0  # a choice's bias is stored divided by this, so that it moves faster than a vector
POPULARITY_SPREAD = 3.0  # brings log counts to the size of the audience's numbers
RATING_IN_LISTS = 0.6  # what a standard deviation of predicted rating adds to a choice's log-odds
RATER_EXTRAS = 3  # after p in a rater's row: their bias, log scale and log precision


class Objective:
    """The layers that choices and ratings each have. An item's embeddings end in a bias."""

    def __init__(
        self, name: str, schema: Schema, dim: int, interaction: str, seeds: Iterator[int]
    ) -> None:
        def features(side: str, width: int) -> FeatureEmbedding | None:
            table = schema.items if side == "item" else schema.users
            if not table.names:
                return None
            settings = (table.width, width, len(table.names), FEATURE_LOG_PRIOR, next(seeds))
            # A chooser's p is made of the same slots that it is multiplied by.
            flipout = (name, side) == ("choice", "item")
            return FeatureEmbedding(
                *settings, side == "item", flipout, name=f"{name}_{side}_features"
            )

        self.name, self.dim, self.n_slots = name, dim, 1 + len(schema.items.names)
        self.interaction = DotInteraction(name=f"{name}_interaction")
        if interaction == "mlp":
            self.interaction = MLPInteraction(seed=next(seeds), name=f"{name}_interaction")
        self.item_id = VariationalEmbedding(
            schema.items.rows, dim + 1, seed=next(seeds), name=f"{name}_item_id"
        )
        self.item_features = features("item", dim + 1)
        self.user_features = features("user", dim + RATER_EXTRAS * (name == "rating"))

    def slots(self, x: Inputs, id_slot: Any) -> tuple[Any, Any]:
        """The items' slots z, [items, slots, dim], and their biases, [items, 1]."""
        slots = ops.expand_dims(id_slot, 1)
        if self.item_features:
            fields = self.item_features(x["item_features"], x["item_fields"], x["item_feature_kl"])
            slots = ops.concatenate([slots, fields], 1)
        slots, biases = ops.split(slots, [self.dim], axis=2)
        return slots, ops.sum(biases, 1)

    def user_part(self, x: Inputs) -> Any:
        assert self.user_features is not None
        return self.user_features(x["user_features"], x["user_fields"], x["user_feature_kl"])

    def match(self, x: Inputs, flat_slots: Any, bias: Any) -> Any:
        """y for each user and item."""
        slots = keras.layers.Reshape((-1, self.n_slots, self.dim), name=f"{self.name}_slots")
        user, weights = x[f"user_{self.name}"], x[f"user_{self.name}_weights"]
        return self.interaction(user, weights, slots(flat_slots)) + ops.squeeze(bias, 2)


class Network:
    """The item table "vector" holds each objective's slots and bias in turn, and then a 1."""

    def __init__(
        self,
        schema: Schema,
        dim: int | None,
        objectives: list[str],
        interaction: str,
        attention: str,
        seed: int,
    ) -> None:
        self.schema, self.n_slots = schema, 1 + len(schema.items.names)
        self.uniform, self.dot_product = attention == "uniform", interaction == "dot"
        seeds, rows = count(100 * seed), schema.items.rows
        self.objectives = {
            name: Objective(name, schema, dim or DIMS[name], interaction, seeds)
            for name in objectives
        }
        self.choice, self.rating = self.objectives.get("choice"), self.objectives.get("rating")
        self.has_evidence = bool(self.choice and schema.items.names)
        self.has_mood = bool(self.rating and "time" in schema.roles)
        self.opening = choice_layers.GateOpening(name="gate_opening")
        self.popularity = Lookup(rows, 1, name="popularity")
        if self.rating:
            item_width, user_width = self.rating.dim + 1, self.rating.dim + RATER_EXTRAS
            self.rater = rating_layers.RaterEmbedding(
                schema.users.rows, user_width, seed=next(seeds), name="rating_user_id"
            )
            self.item_projection, self.user_projection = (
                rating_layers.VariationalDense(
                    audience.RANK + 2, width, seed=next(seeds), name=name
                )
                for name, width in (
                    ("item_projection", item_width),
                    ("user_projection", user_width),
                )
            )
            self.audience = Lookup(rows, audience.RANK, name="audience")
            self.fold_in = rating_layers.FoldIn(name="fold_in")
            self.rating_scale = rating_layers.RatingScale(name="rating_scale")
        if self.has_mood:
            self.rating_totals, self.mood = (
                Lookup(rows, 2, name="rating_totals"),
                mood.Mood(name="mood"),
            )

    def towers(self) -> Towers:
        has_profile = self.rating or self.schema.users.names
        profile = self.profile if has_profile else None
        return Towers.of(self.schema, self.item, self.user, self.head, profile)

    def item(self, x: Inputs) -> Tensors:
        popularity, tables, parts = self.popularity(x["item"]), {}, []
        if self.choice:
            slots, bias = self.choice.slots(x, self.choice.item_id(x["item"], x["item_kl"]))
            parts += [(slots, BIAS_PACE * bias + popularity)]
            tables["taste"] = choice_layers.SlotMixture(name="slot_mixture")(slots)
        if self.rating:
            raters = self.audience(x["item"])
            known = with_one(ops.concatenate([raters, popularity / POPULARITY_SPREAD], 1))
            id_slot = self.rating.item_id(x["item"], x["item_kl"])
            slots, bias = self.rating.slots(
                x, id_slot + self.item_projection(known, x["shared_kl"])
            )
            parts += [(slots, bias)]
            tables["audience"] = keras.layers.UnitNormalization(name="audience_direction")(raters)
            tables["rating_factors"] = ops.concatenate([ops.sum(slots, 1), bias], 1)
        if self.has_evidence:
            tables["sketch"] = keras.layers.Identity(name="sketch")(x["item_sketch"])
        if self.has_mood:
            tables["rating_totals"] = self.rating_totals(x["item"])
        flat = [
            y for z, bias in parts for y in (ops.reshape(z, (-1, z.shape[1] * z.shape[2])), bias)
        ]
        return tables | {
            "vector": with_one(ops.concatenate(flat, 1)),
            "similar": ops.sum(parts[0][0], 1),
        }

    def profile(self, x: Inputs) -> Tensors:
        """A chooser has no vector of their own, since p comes from their history. A rater has."""
        rows = {}
        if self.choice and self.choice.user_features:
            rows["chooser"] = self.choice.user_part(x)
        if self.rating:
            rows["rater"], rows["rater_prior"] = self.rater(x["user"], x["user_kl"])
            if self.rating.user_features:
                rows["rater"] += self.rating.user_part(x)
        return rows

    def user(self, x: Inputs) -> Tensors:
        users = {}
        if self.choice:
            weights = choice_layers.LikingWeights(name="liking_weights")(
                x["confidence"], x["liking"]
            )
            users["choice"] = HistoryPooling(name="pooling")(weights, x["history_taste"])
            if self.choice.user_features:
                users["choice"] += x["chooser"]
        if self.rating:
            users |= self._rater(x)
        users["attention"] = self._attention(x, [users[name] for name in self.objectives])
        weights = users["attention"] * self.n_slots
        if self.choice:
            users["choice_weights"] = weights
        if self.rating:
            # Choices shape the attention. Ratings follow it only as far as that helps them.
            blend = rating_layers.AttentionBlend(name="attention_blend")
            users["rating_weights"] = blend(weights) if self.choice else weights
        return users | ({"vector": self._query(users)} if self.dot_product else {})

    def _rater(self, x: Inputs) -> Tensors:
        assert self.rating is not None
        habits = rating_layers.RaterHabits(name="rater_habits")(x["seen"], x["history_audience"])
        row = x["rater"] + self.user_projection(habits, x["shared_kl"])
        row, log_scale, log_precision = ops.split(
            row, [self.rating.dim + 1, self.rating.dim + 2], 1
        )
        ratings = [x.optional(name) for name in ("deviation", "rated", "unfitted")]
        gain, factors = ops.exp(log_scale / 2), x["history_rating_factors"]
        user, bias = self.fold_in(row, x["rater_prior"], gain, x["seen"], factors, *ratings)
        rater = {"rating": user, "bias": bias, "gain": gain}
        if self.has_mood:
            moment = (x["history_rating_totals"], x.optional("age"), x.optional("timed"))
            known = x.add("mood_features", Spec((mood.N_FEATURES,), optional=True))
            rater["mood"], rater["target_moods"] = self.mood(row, *moment, *ratings, known)
        return rater | {"log_precision": log_precision}

    def _attention(self, x: Inputs, users: list[Any]) -> Any:
        evidence = None
        if self.has_evidence:
            evidence = choice_layers.Evidence(name="evidence")(x["confidence"], x["history_sketch"])
        gate = GatedAttentionUnit(self.n_slots, GATE_PENALTY, name="gate")
        attention = self.opening(gate(ops.concatenate(users, 1), evidence=evidence))
        return (
            ops.clip(attention, 1 / self.n_slots, 1 / self.n_slots) if self.uniform else attention
        )

    def head(self, x: Inputs) -> Tensors:
        """Gives the list's "score", and the loss's "choice" logit and standardised "rating"."""
        parts, y = iter(ops.split(x["item_vector"], self.part_ends(), 2)), {}
        for name, objective in self.objectives.items():
            y[name] = objective.match(x, next(parts), next(parts))
        if not self.rating:
            return y | {"score": y["choice"]}
        y["rating"] = y["rating"] * x["user_gain"] + x["user_bias"]
        in_lists = self._in_lists(y["rating"])
        return y | {
            "score": y["choice"] + in_lists if self.choice else in_lists,
            "prediction": self.rating_scale(
                y["rating"] + x["user_mood"] if self.has_mood else y["rating"]
            ),
        }

    def _in_lists(self, rating: Any) -> Any:
        """What a standardised rating is in a list's score."""
        return RATING_IN_LISTS * rating if self.choice else self.rating_scale(rating)

    def gain_in_lists(self, users: Tensors) -> Any:
        return self._in_lists(users["gain"] + users["bias"]) - self._in_lists(users["bias"])

    def _query(self, users: Tensors) -> Any:
        """The vector whose product with an item's is the head's score, for top-k."""
        parts = []
        for name, objective in self.objectives.items():
            query = with_one(objective.interaction.query(users[name], users[f"{name}_weights"]))
            parts.append(query * self.gain_in_lists(users) if name == "rating" else query)
        if not self.rating:
            return ops.pad(parts[0], [(0, 0), (0, 1)])
        return ops.concatenate([*parts, self._in_lists(users["bias"])], 1)

    def part_ends(self) -> list[int]:
        """Where each objective's slots and bias end in the item table "vector"."""
        sizes = [size for x in self.objectives.values() for size in (self.n_slots * x.dim, 1)]
        return [sum(sizes[: n + 1]) for n in range(len(sizes))]
