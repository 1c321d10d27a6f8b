"""DUMN's equations. For each kind of feedback s, with the profile g and the target t:

O_s = self-attention over history s                  in the user tower
f_s = attention of [t, g] over O_s                   in the head's summary
h_s = f_s less its part along the opposite f         in the head's classifier, as are
z_s = fusion(h_s, r_s)        y = sigmoid(FFN([g, t, z_s ..., counts]))

r_s is what t reads from the user's own memory, which the user tower writes. A memory that all users
share adds what [h_s, g] reads from it.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from typing import Any

import keras
import tensorflow as tf
from keras import ops

from tfrec.data.schema import Schema
from tfrec.layers import (
    FeatureEmbedding,
    Lookup,
    OrthogonalMapping,
    PreferenceGate,
    UserMemory,
    UserMemoryNetwork,
    VariationalEmbedding,
)
from tfrec.models.dumn.feedback_layers import Feedback, LatestEntries, TripletExamples
from tfrec.models.dumn.grid_layers import ContextEmbedding, GridToRows, OnGrid, RowsToGrid
from tfrec.models.dumn.memory_layers import MemoryEntries, NewerEntries
from tfrec.models.dumn.records import N_RECORD
from tfrec.models.towers import Inputs, Spec, Tensors, Tower, Towers
from tfrec.ranking.interface import head_inputs

OPPOSITE = {"click": "unclick", "unclick": "click", "like": "dislike", "dislike": "like"}
CLEANED_BY = {"click": "dislike", "unclick": "like"}
WRITE_RATE = 0.05
ID_LOG_PRIOR, FEATURE_LOG_PRIOR = -2.5, -2.0
MAPPING_EPSILON = 1e-2
COUNT_SCALE = 0.5  # brings log counts to the size of the embeddings beside them
RECORD_SHARE = 0.5  # of an item's log odds of a click, which the logit starts from
MEMORY_SHARE = 0.5  # and of the user's own log odds, in the slots that the target reads
# In training: how many of a run's latest entries each of its impressions must not see.
NEWER = Spec((None,), "int32", optional=True)


@dataclass(frozen=True)
class Settings:
    """The arguments of `DUMN` that shape its network."""

    dim: int
    history: int
    kinds: list[str]
    orthogonal: bool
    memory: bool | str
    slots: int
    triplet: float
    fusion: keras.layers.Layer | None
    heads: int
    band: int | None
    units: list[int]
    seed: int

    @property
    def kept(self) -> int:
        """The entries of each kind that one impression needs, its oldest one's band included."""
        return self.history + (self.band or 1) - 1


class Network:
    def __init__(self, schema: Schema, settings: Settings) -> None:
        self.schema, self.settings, self.kinds = schema, settings, settings.kinds
        dim, seeds = settings.dim, count(1000 * settings.seed, 10)
        tables = {"item": schema.items, "user": schema.users, "context": schema.context}
        self.ids = {
            side: VariationalEmbedding(
                tables[side].rows, dim, 1, ID_LOG_PRIOR, next(seeds), name=f"{side}_id"
            )
            for side in ("item", "user")
        }
        self.features = {
            side: (ContextEmbedding if side == "context" else FeatureEmbedding)(
                table.width,
                dim,
                len(table.names),
                FEATURE_LOG_PRIOR,
                next(seeds),
                name=f"{side}_feature_values",
            )
            for side, table in tables.items()
            if table.names
        }
        self.records = Lookup(schema.items.rows, N_RECORD, name="records")
        attention = (
            settings.history,
            settings.heads,
            settings.band,
            bool(schema.context.named("Category")),
        )
        self.feedback = {
            kind: Feedback(*attention, next(seeds), name=f"{kind}s") for kind in self.kinds
        }
        self.mapping = OrthogonalMapping(MAPPING_EPSILON, name="orthogonal_mapping")
        shares = settings.memory == "shared" or (settings.memory and settings.triplet)
        self.shared = {kind: self._shared(kind, seeds) for kind in self.kinds if shares}
        self.memory = None
        if settings.memory and settings.memory != "shared":
            self.memory = UserMemory(settings.slots, next(seeds), name="memory")
        fusion = settings.fusion or PreferenceGate()
        self.fusions = {
            kind: type(fusion).from_config(fusion.get_config() | {"name": f"{kind}_fusion"})
            for kind in self.kinds
            if settings.memory
        }
        self.hidden = [
            keras.layers.Dense(
                units,
                "relu",
                True,
                keras.initializers.GlorotUniform(next(seeds)),
                name=f"hidden{depth}",
            )
            for depth, units in enumerate(settings.units)
        ]

    def _shared(self, kind: str, seeds: Iterator[int]) -> UserMemoryNetwork:
        sizes = (self.settings.slots, self.settings.dim, WRITE_RATE)
        options: dict[str, Any] = {"triplet_weight": self.settings.triplet, "seed": next(seeds)}
        return UserMemoryNetwork(*sizes, **options, name=f"{kind}_memory")

    def build_towers(self) -> Towers:
        self.towers = Towers.of(self.schema, self.item, self.user, self.head, self.profile)
        return self.towers

    def _embedding(self, x: Inputs, side: str) -> Any:
        vectors = self.ids[side](x[side], x[f"{side}_kl"])
        if side not in self.features:
            return vectors
        features = (x[f"{side}_{name}"] for name in ("features", "fields", "feature_kl"))
        return vectors + self.features[side](*features)

    def item(self, x: Inputs) -> Tensors:
        sketch = keras.layers.Identity(name="sketch")(x["item_sketch"])
        return {
            "vector": self._embedding(x, "item"),
            "sketch": sketch,
            "record": self.records(x["item"]),
        }

    def profile(self, x: Inputs) -> Tensors:
        return {"profile": self._embedding(x, "user")}

    @property
    def _history_names(self) -> list[str]:
        names = ["history", "click", "older", "categories", "history_vector", "history_sketch"]
        return names + sorted({"like", "dislike"} & set(self.kinds))

    def user(self, x: Inputs) -> Tensors:
        """All that doesn't depend on the target, once for all candidates."""
        history, newer = {name: x[name] for name in self._history_names}, x.add("newer", NEWER)
        users = {
            "profile": ops.expand_dims(x["profile"], 1),
            "situation": keras.layers.Identity(name="situation")(x["context_categories"]),
        }
        for kind in self.kinds:
            latest = LatestEntries(kind, self.settings.kept, name=f"latest_{kind}s")
            vectors, facts, users[f"{kind}_view"] = latest(history, newer)
            users[kind], users[f"{kind}_facts"] = self.feedback[kind](vectors, facts)
        if self.memory is not None:
            marks = MemoryEntries(self.kinds, name="memory_entries")(history, newer)
            stored = x.add("stored_memory", self._memory_spec())
            users["memory"] = self.memory(x["history_vector"], marks, stored)
        if "context" in self.features:
            fields = x.add("context_fields", Spec((None, None), "int32", optional=True))
            kl = x.add("context_kl", Spec((None, None), optional=True))
            users["context"] = self.features["context"](
                x["context_values"], x["context_weights"], fields, kl
            )
        return users

    def write(self, vectors: Any, marks: Any) -> Any:
        """The memory that these entries leave, from an empty one."""
        assert self.memory is not None
        widths = ((vectors, self.settings.dim), (marks, len(self.kinds)))
        return self.memory(*(tf.ensure_shape(x, (None, None, width)) for x, width in widths))

    @property
    def memory_size(self) -> int:
        """How many numbers one user's memory has."""
        return math.prod(self._memory_spec().shape)

    def _memory_spec(self) -> Spec:
        return Spec((self.settings.slots, len(self.kinds) * (self.settings.dim + 1)), optional=True)

    def head(self, x: Inputs) -> Tensors:
        self.summary = Tower.of("summary", self.summarise, x.specs)
        rows = self.summary.joined_to(x)
        self.classifier = Tower.of("classifier", self.classify, self.summary.output_specs())
        logits = RowsToGrid(name="logits")(
            self.classifier(rows)["logit"], x["item_vector"], x["cells"]
        )
        return {
            "logit": logits,
            "score": keras.layers.Activation("sigmoid", name="probability")(logits),
        }

    def summarise(self, x: Inputs) -> Tensors:
        """A row for each user and target, with each kind's summary f and its counts."""
        parts = {
            "target": x["item_vector"],
            "record": x["item_record"],
            "profile": x["user_profile"],
        }
        parts |= {"context": x["user_context"]} if "context" in self.features else {}
        grid = dict(OnGrid(name="on_grid")(parts))
        targets = {
            "query": ops.concatenate([grid["target"], grid["profile"]], 2),
            "sketch": x["item_sketch"],
            "situation": x["user_situation"],
        }
        cells, examples = x.add("cells", Spec(dtype="int32", optional=True)), {}
        for kind in self.kinds:
            vectors, facts, view = (x[f"user_{kind}{part}"] for part in ("", "_facts", "_view"))
            grid[kind], grid[f"{kind}_counts"] = self.feedback[kind](vectors, facts, view, targets)
            if self.shared:
                latest = TripletExamples(self.settings.dim, name=f"{kind}_examples")
                examples[latest.name] = latest(facts, view, cells)
        if self.memory is not None:
            widths = {"newer_vectors": self.settings.dim, "newer_marks": len(self.kinds)}
            entries = (x.add(name, Spec((None, n), optional=True)) for name, n in widths.items())
            newer = x.add("newer", NEWER)
            grid["reads"] = self.memory(*entries, x["user_memory"], grid["target"], newer)
        rows = dict(GridToRows(name="rows")(grid, cells))
        if self.memory is not None:
            reads = ops.split(rows.pop("reads"), len(self.kinds), 1)
            rows |= {f"{kind}_read": read for kind, read in zip(self.kinds, reads, strict=True)}
        return rows | examples

    def interests(self, rows: Tensors) -> Tensors:
        """h: implicit feedback without what lies along the opposite explicit feedback."""
        interests = {kind: rows[kind] for kind in self.kinds}
        for kind, opposite in CLEANED_BY.items():
            if self.settings.orthogonal and {kind, opposite} <= set(self.kinds):
                interests[kind] = self.mapping(rows[kind], rows[opposite])
        return interests

    def controller(self, interest: Any, rows: Tensors) -> Any:
        return ops.concatenate([interest, rows["profile"]], 1)

    def counts(self, rows: Tensors) -> list[Any]:
        return [rows[f"{kind}_counts"] for kind in self.kinds]

    def reads(self, rows: Tensors) -> tuple[Tensors, Tensors]:
        """r of each kind, and the log of how much the user has written where the target reads."""
        means, amounts = {}, {}
        for kind in self.kinds:
            means[kind], amounts[kind] = ops.split(rows[f"{kind}_read"], [self.settings.dim], 1)
        return means, amounts

    def classify(self, rows: Inputs) -> Tensors:
        reads, written = self.reads(rows) if self.memory is not None else ({}, {})
        numbers = ops.concatenate([*self.counts(rows), *written.values(), rows["record"]], 1)
        features = [numbers * COUNT_SCALE, rows["profile"], rows["target"]]
        features += [rows["context"]] if "context" in self.features else []
        for kind, interest in self.interests(rows).items():
            features.append(interest * rows["target"])
            if kind in reads:
                features.append(reads[kind] * rows["target"])
            if kind in self.shared:
                examples = (
                    rows[f"{x}_examples"] for x in (kind, OPPOSITE[kind]) if x in self.kinds
                )
                read = self.shared[kind](self.controller(interest, rows), *examples)
                reads[kind] = read + reads[kind] if kind in reads else read
            features.append(self.fusions[kind](interest, reads[kind]) if reads else interest)
        hidden = ops.concatenate(features, 1)
        for layer in self.hidden:
            hidden = layer(hidden)
        logit = keras.layers.Dense(1, kernel_initializer="zeros", name="logit")
        start = RECORD_SHARE * rows["record"][:, :1]
        if {"click", "unclick"} <= written.keys():
            start += MEMORY_SHARE * (written["click"] - written["unclick"])
        return {"logit": logit(ops.concatenate([hidden, numbers], 1)) + start}

    def score_runs(self, x: Inputs) -> Tensors:
        """The training graph: runs of one user's impressions. Items are places in "item"."""
        item, profile, user, head = self.towers
        assert profile is not None
        tables, read = item.joined_to(x), ("vector", "sketch")
        places = {name: x.add(name, Spec((None,), "int32")) for name in ("history", "target")}
        # Histories get noise of their own. They would match the targets through a shared draw.
        others = item({name: x[name] for name in item.input if not name.endswith("_kl")})
        history = {f"history_{name}": ops.take(others[name], places["history"], 0) for name in read}
        targets = {name: ops.take(tables[name], places["target"], 0) for name in read}
        # A row may know only what was known of its item at the time.
        targets["record"] = x.add("record", Spec((None, N_RECORD)))
        if self.memory is not None:
            old = ops.take(others["vector"], x.add("old", Spec((None,), "int32")), 0)
            marks = x.add("old_marks", Spec((None, len(self.kinds))))
            history["stored_memory"] = self.memory(
                old, marks, x.add("stored_memory", self._memory_spec())
            )
        users = user.joined_to(x, profile.joined_to(x) | history)
        given = head_inputs(users, targets)
        if self.memory is not None:
            entries = {name: (x | history)[name] for name in self._history_names}
            newer = NewerEntries(self.kinds, name="newer_entries")(entries, x["newer"])
            given["newer_vectors"], given["newer_marks"] = newer
        return head.joined_to(x, given)
