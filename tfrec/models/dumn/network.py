"""DUMN's layers. The same methods build the training graph and serve."""

from collections.abc import Iterator
from typing import Any

import keras
from keras import ops

from tfrec.data.schema import Schema
from tfrec.layers import (
    BagSum,
    OrthogonalMapping,
    PreferenceGate,
    UserMemoryNetwork,
    VariationalEmbedding,
)
from tfrec.models.dumn.summary import Summary, Tensors
from tfrec.training.inputs import embed_bags

OPPOSITE = {"click": "unclick", "unclick": "click", "like": "dislike", "dislike": "like"}
CLEANED_BY = {"click": "dislike", "unclick": "like"}
WRITE_RATE = 0.05


class Network:
    def __init__(
        self, schema: Schema, kinds: list[str], settings: dict[str, Any], seeds: Iterator[int]
    ) -> None:
        dim, self.kinds = settings["dim"], kinds
        # The entries of each kind that one impression needs, its oldest one's band included.
        self.kept = settings["history"] + (settings["band"] or 1) - 1
        self.banded = settings["band"] is not None
        situations = schema.context.named("Category")
        self.n_situations = max(1, len(situations))

        def dense(units: int, activation: str | None = None) -> keras.layers.Dense:
            return keras.layers.Dense(
                units, activation, kernel_initializer=keras.initializers.GlorotUniform(next(seeds))
            )

        tables = {"item": schema.items, "user": schema.users, "context": schema.context}
        self.ids = {
            side: VariationalEmbedding(tables[side].rows, dim, 1, -2.5, next(seeds))
            for side in ("item", "user")
        }
        self.values = {
            side: VariationalEmbedding(table.width, dim, len(table.names), -2.0, next(seeds))
            for side, table in tables.items()
            if table.names
        }
        self.bag_sum = BagSum()
        self.mapping = OrthogonalMapping(1e-2) if settings["orthogonal"] else None
        self.summaries = {kind: Summary(settings, bool(situations), next(seeds)) for kind in kinds}
        self.memories: dict[str, Any] = {}
        self.fusions: dict[str, Any] = {}
        for kind in kinds if settings["memory"] else []:
            self.memories[kind] = UserMemoryNetwork(
                settings["slots"],
                dim,
                WRITE_RATE,
                triplet_weight=settings["triplet"],
                seed=next(seeds),
            )
            fusion = settings["fusion"] or PreferenceGate()
            self.fusions[kind] = type(fusion).from_config(fusion.get_config() | {"name": None})
        self.hidden = [dense(units, "relu") for units in settings["units"]]
        self.logit = keras.layers.Dense(1, kernel_initializer="zeros")

    def embed(self, x: Tensors, side: str) -> Any:
        """The sum of the id's embedding and the features', for items, users or contexts."""
        parts = [self.ids[side](x[side], x.get(f"{side}_prior"))] if side in self.ids else []
        if side in self.values:
            parts.append(embed_bags(self.values[side], self.bag_sum, x, side))
        return sum(parts[1:], parts[0]) if parts else None

    def interests(self, pooled: Tensors) -> Tensors:
        """Implicit feedback without what lies along the opposite explicit feedback."""
        interests = dict(pooled)
        for kind, opposite in CLEANED_BY.items():
            if self.mapping and kind in pooled and opposite in pooled:
                interests[kind] = self.mapping(pooled[kind], pooled[opposite])
        return interests

    def controller(self, interest: Any, rows: Tensors) -> Any:
        return ops.concatenate([interest, rows["profile"]], 1)

    def head(
        self, pooled: Tensors, counts: Tensors, rows: Tensors, examples: Tensors | None = None
    ) -> Any:
        """The logit of each row. Every tensor is [rows, width]."""
        numbers = ops.concatenate([*counts.values(), rows["record"]], 1)
        features = [
            numbers / 2,
            rows["profile"],
            rows["target"],
            *([rows["context"]] if "context" in self.values else []),
        ]
        for kind, interest in self.interests(pooled).items():
            features.append(interest * rows["target"])
            if kind in self.memories:
                triplet = (examples[kind], examples.get(OPPOSITE[kind])) if examples else ()
                interest = self.fusions[kind](
                    interest, self.memories[kind](self.controller(interest, rows), *triplet)
                )
            features.append(interest)
        hidden = ops.concatenate(features, 1)
        for layer in self.hidden:
            hidden = layer(hidden)
        return self.logit(ops.concatenate([hidden, numbers], 1))[:, 0] + rows["record"][:, 0] / 2
