"""AFM's layers, and the graph that trains them."""

from itertools import count
from typing import Any

import keras
from keras import ops

from tfrec.data.fields import SKETCH_SIZE
from tfrec.data.schema import Schema
from tfrec.layers import GatedAttentionUnit, Lookup
from tfrec.models.afm import audience, drift, evidence
from tfrec.models.afm.towers import Cells, ChoiceTower, RatingTower, Reliance
from tfrec.training.inputs import bag_shapes, symbolic_inputs

DIMS = {"choice": 40, "rating": 16}
GATE_PENALTY = 3e-4


class Network:
    def __init__(self, schema: Schema, settings: dict[str, Any]) -> None:
        self.schema, self.n_slots = schema, 1 + len(schema.items.names)
        self.uniform = settings["attention"] == "uniform"
        self.dot_product = settings["interaction"] == "dot"
        dim = settings["dim"]
        objective = settings["objective"]
        seeds = count(100 * settings["seed"])
        self.choice = self.rating = self.drift = None
        if objective != "rating":
            self.choice = ChoiceTower(schema, dim or DIMS["choice"], settings["interaction"], seeds)
        if objective != "ranking" and "rating" in schema.roles:
            self.rating = RatingTower(schema, dim or DIMS["rating"], settings["interaction"], seeds)
        towers = {"choice": self.choice, "rating": self.rating}
        self.towers: dict[str, Any] = {name: tower for name, tower in towers.items() if tower}
        self.popularity = Lookup(schema.items.rows, 1)
        self.audience = Lookup(schema.items.rows, audience.RANK) if self.rating else None
        self.gate = GatedAttentionUnit(self.n_slots, GATE_PENALTY)
        # Choices shape the attention. Ratings follow it only as far as that helps them.
        self.reliance = Reliance() if self.choice and self.rating else None
        self.evidence = evidence.Evidence() if self.choice and schema.items.names else None
        if self.rating and "time" in schema.roles:
            self.drift = keras.layers.Dense(1, use_bias=False, kernel_initializer="zeros")

    def inputs(self) -> dict[str, Any]:
        shapes: dict[str, Any] = {"user": "int32", "item": "int32", "item_prior": ()}
        for side, table in (("item", self.schema.items), ("user", self.schema.users)):
            if table.names:
                shapes |= bag_shapes(side)
        if self.choice:
            shapes |= {"shown": (None,), "shown_liking": (None,)}
        if self.evidence:
            shapes["sketches"] = ((self.n_slots - 1) * SKETCH_SIZE,)
        if self.rating:
            shapes |= {
                "user_prior": (),
                "shared_prior": (),
                "taste": (audience.RANK,),
                "n_seen": (1,),
            }
            shapes |= {"rater": "int32", "rated": "int32"}
        else:
            del shapes["user"]
        return symbolic_inputs(shapes | ({"drift": (drift.N_FEATURES,)} if self.drift else {}))

    def outputs(self, x: dict[str, Any]) -> dict[str, Any]:
        """Scores a block of users against a block of items."""
        known = self.known(x["item"])
        items = {name: tower.items(x, *known) for name, tower in self.towers.items()}
        users, outputs = {}, {}
        if self.choice:
            users["choice"] = self.choice.history(x["shown"], x["shown_liking"], items["choice"][0])
            if (own := self.choice.own_rows(x)) is not None:
                users["choice"] += own
        if self.rating:
            own = self.rating.own_rows(x)
            users["rating"], bias, log_scale, log_precision = self.rating.users(
                own, x["taste"], x["n_seen"], x["shared_prior"]
            )
        logits = self.evidence(x["shown"], x["sketches"]) if self.evidence else None
        weights = self.slot_weights(self.attention(users, logits))
        scores = {
            name: tower.interaction(users[name], weights[name], items[name][0]) + items[name][1]
            for name, tower in self.towers.items()
        }
        if self.choice:
            outputs["choice"] = scores["choice"]
        if self.rating:
            scale, bias, outputs["log_precision"] = (
                ops.take(values, x["rater"]) for values in (ops.exp(log_scale), bias, log_precision)
            )
            outputs["rating"] = Cells()(scores["rating"], x["rater"], x["rated"]) * scale + bias
            if self.drift:
                outputs["rating"] += self.drift(x["drift"])[:, 0]
        return outputs

    def known(self, items: Any) -> tuple[Any, Any]:
        return self.popularity(items), self.audience(items) if self.audience else None

    def attention(self, users: dict[str, Any], logits: Any) -> Any:
        attention = self.gate(ops.concatenate(list(users.values()), 1), evidence=logits)
        if self.uniform:
            return ops.clip(attention, 1 / self.n_slots, 1 / self.n_slots)
        return attention

    def slot_weights(self, attention: Any) -> dict[str, Any]:
        """Each tower's weights for the slots, which average 1."""
        weights = attention * self.n_slots
        return {"choice": weights, "rating": self.reliance(weights) if self.reliance else weights}
