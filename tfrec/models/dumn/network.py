"""DUMN's layers. The same methods build the training graph and serve."""

from collections.abc import Iterator
from typing import Any

import keras
from keras import ops

from tfrec.data.fields import SKETCH_SIZE
from tfrec.data.schema import Schema
from tfrec.layers import (
    BagSum,
    InteractionAttention,
    OrthogonalMapping,
    PreferenceGate,
    UserMemoryNetwork,
    VariationalEmbedding,
)
from tfrec.layers.products import batch_matmul

OPPOSITE = {"click": "unclick", "unclick": "click", "like": "dislike", "dislike": "like"}
CLEANED_BY = {"click": "dislike", "unclick": "like"}
LONGEST_SPAN, N_SPANS = 24.0, 3  # recent counts fade over 24, 6 and 1.5 impressions
TRIPLET_EXAMPLES = 3
WRITE_RATE = 0.05

Tensors = dict[str, Any]


class Summary(keras.layers.Layer):
    """One history as each target sees it: attention's summary, and log counts.

    The counts are of all entries, of recent ones, of those in the target's context, and of those
    that share its features. Everything is zero for an empty history.
    """

    def __init__(self, length: int, heads: int, band: int | None, seed: int) -> None:
        super().__init__()
        self.length, self.attention = length, InteractionAttention(heads, band, seed)

    def build(self, history_shape: dict, rows_shape: dict) -> None:
        self.attention.build(history_shape["vector"], rows_shape["query"])

    def call(self, history: Tensors, rows: Tensors) -> tuple[Any, Any]:
        return self.summarise(self.encode(history), rows)

    def encode(self, history: Tensors) -> Tensors:
        real = ops.cast(history["item"] > 0, "float32")
        return history | {"real": real, "vector": self.attention.encode(history["vector"], real)}

    def summarise(self, history: Tensors, rows: Tensors) -> tuple[Any, Any]:
        """`rows` holds [users, targets, ...] tensors, or [users, 1, ...] for what targets share."""
        place = ops.arange(ops.shape(history["real"])[1], dtype="int32") - ops.expand_dims(
            rows["skip"], 2
        )
        visible = ops.cast(
            ops.logical_and(place >= 0, place < self.length), "float32"
        ) * ops.expand_dims(history["real"], 1)
        pooled = self.attention.pool(history["vector"], rows["query"], visible)

        age = ops.cast(
            ops.expand_dims(rows["now"], 2) - ops.expand_dims(history["clock"], 1), "float32"
        )
        recency = visible * ops.exp(ops.clip(age, 0, self.length) / -LONGEST_SPAN)
        counts = [ops.cast(rows["count"], "float32")]
        for _ in range(N_SPANS):
            counts.append(ops.sum(recency, 2))
            recency = ops.square(ops.square(recency))
        for field in range(history["situation"].shape[2]):
            same = ops.equal(
                ops.expand_dims(rows["situation"][:, :, field], 2),
                ops.expand_dims(history["situation"][:, :, field], 1),
            )
            counts.append(ops.sum(visible * ops.cast(same, "float32"), 2))
        shared = batch_matmul(visible, history["sketch"]) * rows["sketch"]
        shape = (
            ops.shape(shared)[0],
            ops.shape(shared)[1],
            shared.shape[2] // SKETCH_SIZE,
            SKETCH_SIZE,
        )
        shared = ops.relu(ops.sum(ops.reshape(shared, shape), 3))
        for_each_target = ops.broadcast_to(ops.stack(counts, 2), (*shape[:2], len(counts)))
        return pooled, ops.log(1 + ops.concatenate([for_each_target, shared], 2))

    def compute_output_shape(self, history_shape: dict, rows_shape: dict) -> tuple:
        n_counts = (
            1 + N_SPANS + history_shape["situation"][2] + history_shape["sketch"][2] // SKETCH_SIZE
        )
        return (None, None, history_shape["vector"][2]), (None, None, n_counts)


class Examples(keras.layers.Layer):
    """The latest few items that each row can see in a history, for the triplet loss."""

    def call(self, vectors: Any, items: Any, skip: Any, cell: Any) -> Any:
        padded = ops.pad(items, [(0, 0), (0, TRIPLET_EXAMPLES)])
        first = skip + ops.expand_dims(ops.arange(ops.shape(items)[0]) * ops.shape(padded)[1], 1)
        places = ops.expand_dims(ops.take(first, cell), 1) + ops.arange(TRIPLET_EXAMPLES)
        chosen = ops.take(padded, places)
        return ops.stop_gradient(
            ops.take(vectors, chosen, axis=0) * ops.expand_dims(ops.cast(chosen > 0, "float32"), 2)
        )

    def compute_output_shape(self, vectors_shape: tuple) -> tuple:
        return (None, TRIPLET_EXAMPLES, vectors_shape[1])


class Network:
    def __init__(
        self, schema: Schema, kinds: list[str], settings: dict[str, Any], seeds: Iterator[int]
    ) -> None:
        dim, self.kinds = settings["dim"], kinds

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
        self.bag_sum, self.mapping = (
            BagSum(),
            OrthogonalMapping(1e-2) if settings["orthogonal"] else None,
        )
        self.summaries = {
            kind: Summary(settings["history"], settings["heads"], settings["band"], next(seeds))
            for kind in kinds
        }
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
            vectors = self.values[side](
                x[f"{side}_values"], x.get(f"{side}_value_prior"), x[f"{side}_value_fields"]
            )
            parts.append(self.bag_sum(x[f"{side}_bags"], vectors))
        return sum(parts[1:], parts[0]) if parts else None

    def interests(self, pooled: Tensors) -> Tensors:
        """Implicit feedback without what lies along the opposite explicit feedback."""
        return {
            kind: self.mapping(x, pooled[CLEANED_BY[kind]])
            if self.mapping and CLEANED_BY.get(kind) in pooled
            else x
            for kind, x in pooled.items()
        }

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
