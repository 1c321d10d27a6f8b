"""The SavedModel's signatures: raw ids in, the pipeline's graph, and raw ids out.

TF Serving may merge requests and pad them. So every input and output leads with the batch axis, and
every list comes with its length. REST needs every input, so a signature never gains one.
"""

import json
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import tensorflow as tf

from tfrec.data.events import SIGNALS
from tfrec.data.limits import MAX_K
from tfrec.export import context
from tfrec.export.description import describe, separator
from tfrec.export.history import cleaned
from tfrec.export.retrieval import approximated, stored_queries
from tfrec.export.wire import (
    RULE_INPUTS,
    Numbering,
    RuleReader,
    id_table,
    widened,
    wire_ids,
    with_nan,
)
from tfrec.models.base import Recommender
from tfrec.ranking.request import ANY_TIME, LATEST, Request, Rules
from tfrec.ranking.tables import Table
from tfrec.ranking.top_k import RULED_OUT, Ranked

Tensors = dict[str, tf.Tensor]
Specs = dict[str, tuple[list, tf.DType]]
ROW: list = [None]
LIST: list = [None, None]


class Signatures:
    def __init__(self, model: Recommender, k: int, exclude: Any, recall: float | None) -> None:
        self.model, self.default_k = model, k
        pipeline, self.approximation = approximated(model.pipeline(), recall, k, exclude)
        self.pipeline, self.queries = pipeline, stored_queries(pipeline)
        self.data = data = pipeline.data
        self.users = Numbering(data.users.vocabulary.ids)
        self.items = Numbering(data.items.vocabulary.ids)
        self.item_ids = id_table(data.items.vocabulary)
        self.names = None
        if data.items.names is not None:
            self.names = Table(wire_ids(pd.Index(data.items.names.fillna("")), text=True))
        denied = None if exclude is None else data.items.vocabulary.encode(exclude)
        mask = pipeline.eligibility_mask(denied=denied)
        self.mask = None if mask is None else Table(mask)
        self.signals = [role for role in data.columns.by_role() if role in SIGNALS]
        self.fields = pipeline.context_fields
        self.categories = {
            name: (field, Numbering.of_categories(field.fitted.values.astype("str"), field.columns))
            for name, field in context.categories(self.fields)
        }
        has_attributes = len(data.items.attributes.columns) > 0
        self.rule_reader = RuleReader(pipeline.attribute_tables) if has_attributes else None

    def lookup_tables(self) -> list[tf.lookup.StaticHashTable]:
        numberings = [self.users, self.items, *(x for _, x in self.categories.values())]
        numberings += self.rule_reader.numberings if self.rule_reader else ()
        return [numbering.table for numbering in numberings]

    def endpoints(self) -> dict[str, tuple[Callable[[Tensors], Tensors], Specs]]:
        """Each signature's function and inputs. The first is the default."""

        def item_list(name: str) -> Specs:
            return {name: (LIST, self.items.dtype), f"{name}_length": (ROW, tf.int32)}

        user: Specs = {"user": (ROW, self.users.dtype)}
        item: Specs = {"item": (ROW, self.items.dtype)}
        in_context = user | context.specs(self.fields, tf.string, tf.float64)
        top: Specs = {"k": (ROW, tf.int32)} | item_list("exclude")
        listing = in_context | top | {"exclude_seen": (ROW, tf.bool)}
        candidates, history = item_list("candidates"), item_list("history")
        history |= {f"history_{role}": (LIST, tf.float32) for role in self.signals}
        history |= {f"history_{name}": (LIST, tf.string) for name in self.categories}
        times: Specs = {}
        if self.data.columns.time is not None:
            times = {"at": (ROW, tf.float64), "ignore_time": (ROW, tf.bool)}
            times["history_time"] = (LIST, tf.float64)
        rules: Specs = {}
        if self.rule_reader:
            rules = dict.fromkeys(RULE_INPUTS, (LIST, tf.string))
            rules |= {"rule_number": (LIST, tf.float64), "rule_length": (ROW, tf.int32)}

        endpoints: dict[str, Any] = {
            "serving_default": (self.recommend, user),
            "recommend": (self.recommend, listing),
            "recommend_from_history": (self.recommend, listing | history),
            "rank": (self.recommend, listing | candidates),
            "rank_from_history": (self.recommend, listing | candidates | history),
            "score": (self.score, in_context | candidates),
            "explain": (self.explain, in_context | item),
            "explain_full": (self.explain, in_context | item | history | times),
            "describe": (self.describe, {"rows": (ROW, tf.int32)}),
        }
        if times or rules:
            everything = listing | history | times | rules
            endpoints["recommend_full"] = (self.recommend, everything)
            endpoints["rank_full"] = (self.recommend, everything | candidates)
        if times:
            endpoints["score_full"] = (self.score, in_context | candidates | history | times)
        if rules:
            endpoints["recommend_with_rules"] = (self.recommend, listing | rules)
        if self.model.knows_similarity:
            endpoints["similar_items"] = (self.similar_items, item | top)
            if rules:
                endpoints["similar_items_with_rules"] = (self.similar_items, item | top | rules)
        return endpoints

    # Inputs. Those that a signature lacks get their defaults, so that signatures share traces.

    def _item_list(self, x: Tensors, name: str) -> tf.Tensor:
        """The list's indices, with 0 past its length."""
        real = tf.sequence_mask(x[f"{name}_length"], tf.shape(x[name])[1])
        return widened(tf.where(real, self.items(x[name]), 0))

    def _category(self, name: str, cells: tf.Tensor) -> tf.Tensor:
        field, numbering = self.categories[name]
        if sep := separator(field):
            values = tf.strings.split(cells, sep).to_tensor()
        else:
            values = tf.expand_dims(cells, 1)
        return widened(numbering(tf.strings.strip(values)))

    def _history(self, x: Tensors) -> Tensors:
        history = {"item": self._item_list(x, "history")}
        history |= {role: widened(x[f"history_{role}"]) for role in self.signals}
        history["time"] = _filled(history["item"], np.nan)
        if "history_time" in x:
            history["time"] = widened(with_nan(x["history_time"]))
        for n, name in enumerate(self.categories):
            cells = x[f"history_{name}"]
            last = tf.reduce_max(self._category(name, tf.reshape(cells, [-1])), 1)
            history[f"context{n}"] = widened(tf.reshape(last, tf.shape(cells)))
        return cleaned(history)

    def _request(self, x: Tensors) -> Request:
        at = _filled(x["user"], LATEST)
        if "at" in x:
            at = tf.where(x["ignore_time"], np.float64(ANY_TIME), with_nan(x["at"]))
        given = context.missing(self.fields, tf.shape(x["user"])[0]) | x
        given |= {name: self._category(name, given[name]) for name in self.categories}
        history = self._history(x) if "history" in x else None
        return Request(self.users(x["user"]), history, context.encode(self.fields, given), at=at)

    def _query_decides(self, x: Tensors) -> bool:
        """Whether a signature's lists need no more of a user than the stored query."""
        if x.keys() == {"user"}:  # it takes no context, and never lists a repeat
            return True
        reads_more = len(self.fields) or self.pipeline.stages[0].scorer.adjusts_items
        return not (reads_more or "history" in x or "candidates" in x)

    def _lists(self, x: Tensors, rank: Callable[[Rules], Ranked]) -> Tensors:
        """Ranks under the request's rules. The width is the largest k, or the catalogue's size."""
        k = x["k"] if "k" in x else tf.fill(tf.shape(x["user"]), self.default_k)
        conditions, outputs = None, {}
        if "rule" in x and self.rule_reader:
            conditions, outputs["error"] = self.rule_reader(x)
            k = tf.where(tf.equal(outputs["error"], ""), k, 0)
        rules = Rules(
            tf.clip_by_value(k, 0, MAX_K),
            self._item_list(x, "exclude") if "exclude" in x else tf.zeros_like(k)[:, None],
            x["exclude_seen"] if "exclude_seen" in x else tf.ones_like(k, tf.bool),
            self._item_list(x, "candidates") if "candidates" in x else None,
            None if self.mask is None else self.mask.values(),
            conditions,
        )
        items, scores = (values[:, : len(self.data.items) - 1] for values in rank(rules))
        return outputs | {"scores": scores} | self._named(items, "")

    def _named(self, items: tf.Tensor, prefix: str) -> Tensors:
        names = {} if self.names is None else {f"{prefix}names": self.names.rows(items)}
        return {f"{prefix}items": self.item_ids.rows(items)} | names

    # Signatures

    def recommend(self, x: Tensors) -> Tensors:
        request = self._request(x)
        if self.queries is not None and self._query_decides(x):
            request = request._replace(query=self.queries.rows(request.user))
        return self._lists(x, lambda rules: self.pipeline.recommend(request._replace(rules=rules)))

    def similar_items(self, x: Tensors) -> Tensors:
        return self._lists(x, lambda rules: self.pipeline.similar(self.items(x["item"]), rules))

    def score(self, x: Tensors) -> Tensors:
        scorer, candidates = self.pipeline.scorer, self._item_list(x, "candidates")
        encoded = self.pipeline.ranker.encode(self._request(x))
        real = tf.sequence_mask(x["candidates_length"], tf.shape(x["candidates"])[1])
        if self.mask is not None:
            real &= (self.mask.rows(candidates) == 0)[:, :-1]
        predictions = self.pipeline.ranker.predict(encoded, candidates)
        outputs = {
            "scores": scorer.score(encoded, candidates),
            "predictions": tf.clip_by_value(predictions, *scorer.prediction_range),
        }
        return {name: tf.where(real, x[:, :-1], RULED_OUT) for name, x in outputs.items()}

    def explain(self, x: Tensors) -> Tensors:
        item = self.items(x["item"])
        split = self.pipeline.explain(self._request(x), item)
        names = [str(name) for name in self.pipeline.scorer.part_names()]
        parts = tf.tile([names], [tf.shape(item)[0], 1])
        outputs = {"parts": parts, "contributions": split["parts"], "known": item > 0}
        if "history_items" in split:
            outputs |= self._named(split["history_items"], "history_")
            outputs["history_contributions"] = tf.where(
                split["history_items"] > 0, split["history_parts"], RULED_OUT
            )
        return outputs | ({"attention": split["attention"]} if "attention" in split else {})

    def describe(self, x: Tensors) -> Tensors:
        description = describe(self.pipeline) | {"approximation": self.approximation}
        return {"description": tf.fill(tf.shape(x["rows"]), json.dumps(description))}


def _filled(like: tf.Tensor, seconds: float) -> tf.Tensor:
    return tf.fill(tf.shape(like), np.float64(seconds))
