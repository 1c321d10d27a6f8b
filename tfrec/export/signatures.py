"""The SavedModel's signatures: raw ids in, the pipeline's graph, and raw ids out.

TF Serving merges requests and pads them. So every input and output leads with the batch axis, and
every list comes with its length.
"""

import json
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd
import tensorflow as tf

from tfrec.data.events import SIGNALS
from tfrec.data.features import Category
from tfrec.data.fields import Field
from tfrec.data.ids import Vocabulary
from tfrec.data.limits import MAX_K
from tfrec.export import context
from tfrec.models.base import Recommender
from tfrec.ranking.request import Request, Rules
from tfrec.ranking.tables import Table
from tfrec.ranking.top_k import RULED_OUT, Ranked

Tensors = dict[str, tf.Tensor]
Specs = dict[str, tuple[list, tf.DType]]


def wire_ids(ids: pd.Index, text: bool) -> np.ndarray:
    """Ids as they travel: int64, or else UTF-8 strings."""
    return np.array([str(x).encode() for x in ids], object) if text else ids.to_numpy(np.int64)


def _hash_table(keys: np.ndarray, values: np.ndarray, dtype: tf.DType) -> tf.lookup.StaticHashTable:
    pairs = tf.lookup.KeyValueTensorInitializer(
        tf.constant(keys, dtype), tf.constant(values, tf.int64)
    )
    return tf.lookup.StaticHashTable(pairs, 0)


class Ids:
    """A vocabulary in the graph."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.dtype = tf.int64 if vocabulary.ids.dtype == np.int64 else tf.string
        self.keys = wire_ids(vocabulary.ids, self.dtype == tf.string)
        self.table = _hash_table(self.keys, np.arange(1, len(vocabulary)), self.dtype)

    def encode(self, ids: tf.Tensor) -> tf.Tensor:
        return tf.cast(self.table.lookup(ids), tf.int32)

    def decoder(self) -> Table:
        """Unused slots become the empty string, or -1 (less, if an id is that low)."""
        unused = (
            b"" if self.dtype == tf.string else max(min(-1, int(self.keys.min()) - 1), -(2**63))
        )
        return Table(np.concatenate([np.array([unused], self.keys.dtype), self.keys]))


class Signatures:
    def __init__(self, model: Recommender, k: int, exclude: Any) -> None:
        self.model = model
        self.data = model.data
        self.default_k = k
        self.pipeline = model.pipeline()
        self.users = Ids(self.data.users.vocabulary)
        self.items = Ids(self.data.items.vocabulary)
        self.item_ids = self.items.decoder()
        denied = None if exclude is None else self.data.items.vocabulary.encode(exclude)
        mask = self.pipeline.eligibility_mask(denied=denied)
        self.mask = None if mask is None else Table(mask)
        self.signals = [role for role in self.data.columns.by_role() if role in SIGNALS]
        self.fields = self.pipeline.context_fields
        self.categories = {
            name: (
                field,
                _hash_table(wire_ids(field.fitted.values, True), field.columns, tf.string),
            )
            for name, field in context.categories(self.fields)
        }

    def lookup_tables(self) -> list[tf.lookup.StaticHashTable]:
        return [
            self.users.table,
            self.items.table,
            *(table for _, table in self.categories.values()),
        ]

    def endpoints(self) -> dict[str, tuple[Callable[[Tensors], Tensors], Specs]]:
        """Each signature's function and inputs. The first is the default."""

        def item_list(name: str) -> Specs:
            return {name: ([None, None], self.items.dtype), f"{name}_length": ([None], tf.int32)}

        user: Specs = {"user": ([None], self.users.dtype)}
        item: Specs = {"item": ([None], self.items.dtype)}
        in_context = user | context.specs(self.fields, tf.string, tf.float64)
        top: Specs = {"k": ([None], tf.int32)} | item_list("exclude")
        listing = in_context | top | {"exclude_seen": ([None], tf.bool)}
        history = item_list("history") | {
            f"history_{role}": ([None, None], tf.float32) for role in self.signals
        }
        history |= {f"history_{name}": ([None, None], tf.string) for name in self.categories}
        endpoints: dict[str, Any] = {
            "serving_default": (self.recommend, user),
            "recommend": (self.recommend, listing),
            "recommend_from_history": (self.recommend, listing | history),
            "rank": (self.recommend, listing | item_list("candidates")),
            "rank_from_history": (self.recommend, listing | item_list("candidates") | history),
            "score": (self.score, in_context | item_list("candidates")),
            "explain": (self.explain, in_context | item),
            "describe": (self.describe, {"rows": ([None], tf.int32)}),
        }
        if self.model.knows_similarity:
            endpoints["similar_items"] = (self.similar_items, item | top)
        return endpoints

    def _item_list(self, x: Tensors, name: str) -> tf.Tensor:
        """The list's indices, with 0 past its length and in one more column, so never empty."""
        if name not in x:
            return tf.zeros([tf.shape(x["user"])[0], 1], tf.int32)
        real = tf.sequence_mask(x[f"{name}_length"], tf.shape(x[name])[1])
        return _widened(tf.where(real, self.items.encode(x[name]), 0))

    def _category(self, name: str, cells: tf.Tensor) -> tf.Tensor:
        field, table = self.categories[name]
        if sep := _separator(field):
            values = tf.strings.split(cells, sep).to_tensor()
        else:
            values = tf.expand_dims(cells, 1)
        return _widened(tf.cast(table.lookup(tf.strings.strip(values)), tf.int32))

    def _request(self, x: Tensors) -> Request:
        history = None
        if "history" in x:
            history = {"item": self._item_list(x, "history")} | {
                role: _widened(x[f"history_{role}"]) for role in self.signals
            }
            for n, name in enumerate(self.categories):
                cells = x[f"history_{name}"]
                last = tf.reduce_max(self._category(name, tf.reshape(cells, [-1])), 1)
                history[f"situation{n}"] = _widened(tf.reshape(last, tf.shape(cells)))
        given = x | {name: self._category(name, x[name]) for name in self.categories if name in x}
        return Request(self.users.encode(x["user"]), history, context.encode(self.fields, given))

    def _rules(self, x: Tensors) -> Rules:
        k = x["k"] if "k" in x else tf.fill(tf.shape(x["user"]), self.default_k)
        return Rules(
            tf.clip_by_value(k, 0, MAX_K),
            self._item_list(x, "exclude"),
            x["exclude_seen"] if "exclude_seen" in x else tf.ones_like(k, tf.bool),
            self._item_list(x, "candidates") if "candidates" in x else None,
            None if self.mask is None else self.mask.values(),
        )

    def _lists(self, ranked: Ranked) -> Tensors:
        """The width is the batch's largest k, or the catalogue's size."""
        items, scores = (values[:, : len(self.data.items) - 1] for values in ranked)
        return {"items": self.item_ids.rows(items), "scores": scores}

    def recommend(self, x: Tensors) -> Tensors:
        request = self._request(x)._replace(rules=self._rules(x))
        return self._lists(self.pipeline.recommend(request))

    def score(self, x: Tensors) -> Tensors:
        request, candidates = self._request(x), self._item_list(x, "candidates")
        real = tf.sequence_mask(x["candidates_length"], tf.shape(x["candidates"])[1])
        if self.mask is not None:
            real &= ((self.mask.rows(candidates) == 0) | (candidates == 0))[:, :-1]
        predictions = self.pipeline.predict(request, candidates)
        outputs = {
            "scores": self.pipeline.score(request, candidates),
            "predictions": tf.clip_by_value(predictions, *self.pipeline.scorer.prediction_range),
        }
        return {name: tf.where(real, values[:, :-1], RULED_OUT) for name, values in outputs.items()}

    def similar_items(self, x: Tensors) -> Tensors:
        return self._lists(self.pipeline.similar(self.items.encode(x["item"]), self._rules(x)))

    def explain(self, x: Tensors) -> Tensors:
        item = self.items.encode(x["item"])
        split = self.pipeline.explain(self._request(x), item)
        names = tf.tile([self.pipeline.scorer.model.part_names()], [tf.shape(item)[0], 1])
        outputs = {"parts": names, "contributions": split["parts"], "known": item > 0}
        if "history_items" in split:
            outputs["history_items"] = self.item_ids.rows(split["history_items"])
            outputs["history_contributions"] = tf.where(
                split["history_items"] > 0, split["history_parts"], RULED_OUT
            )
        return outputs | ({"attention": split["attention"]} if "attention" in split else {})

    def describe(self, x: Tensors) -> Tensors:
        return {"description": tf.fill(tf.shape(x["rows"]), json.dumps(self.description()))}

    def description(self) -> dict[str, Any]:
        """What a client needs to turn DataFrames into requests."""
        return {
            "columns": asdict(self.data.columns),
            "id_types": {
                "user": str(self.data.users.vocabulary.ids.dtype),
                "item": str(self.data.items.vocabulary.ids.dtype),
            },
            "context": [
                {
                    "input": name,
                    "column": f.name,
                    "kind": type(f.feature).__name__,
                    "sep": _separator(f),
                    "size": len(f.columns),
                }
                for name, f in zip(context.input_names(self.fields), self.fields, strict=True)
            ],
        }


def _separator(field: Field) -> str | None:
    return field.feature.sep if isinstance(field.feature, Category) else None


def _widened(rows: tf.Tensor) -> tf.Tensor:
    return tf.pad(rows, [[0, 0], [0, 1]])
