"""The one signature of a TFLite file: numbers in, the pipeline's graph, and numbers out."""

from typing import Any

import numpy as np
import tensorflow as tf

from tfrec.data.events import SIGNALS
from tfrec.data.limits import MAX_K
from tfrec.export import context
from tfrec.export.history import cleaned
from tfrec.export.signatures import LIST, ROW, Specs, Tensors
from tfrec.export.wire import RULE_INPUTS
from tfrec.ranking.pipeline import Pipeline
from tfrec.ranking.request import ANY_TIME, CONDITION_KINDS, Conditions, Request, Rules
from tfrec.ranking.top_k import RULED_OUT


class LiteSignature:
    def __init__(
        self, pipeline: Pipeline, exclude: Any, rules: bool, times: bool, exclude_seen: bool
    ) -> None:
        self.exclude_seen = exclude_seen
        self.pipeline, self.items, self.times = pipeline, pipeline.data.items, times
        self.tables = pipeline.attribute_tables if rules else None
        denied = None if exclude is None else self.items.vocabulary.encode(exclude)
        self.mask = pipeline.eligibility_mask(denied=denied)
        self.signals = [role for role in pipeline.data.columns.by_role() if role in SIGNALS]
        self.categories = dict(context.categories(pipeline.context_fields))

    def inputs(self) -> Specs:
        specs: Specs = {"history": (LIST, tf.int32), "exclude": (LIST, tf.int32)}
        specs["k"] = (ROW, tf.int32)
        specs |= {f"history_{role}": (LIST, tf.float32) for role in self.signals}
        specs |= {f"history_{name}": (LIST, tf.int32) for name in self.categories}
        if self.times:
            specs |= {"at": (ROW, tf.int64), "ignore_time": (ROW, tf.bool)}
            specs["history_time"] = (LIST, tf.int64)
        if self.tables:
            specs |= dict.fromkeys(RULE_INPUTS, (LIST, tf.int32))
            specs["rule_number"] = (LIST, tf.float32)
        return specs | context.specs(self.pipeline.context_fields, tf.int32, tf.float32)

    def maps(self) -> dict[str, Any]:
        """What the numbers stand for."""
        maps: dict[str, Any] = {"items": self.items.vocabulary.ids.tolist()}
        maps["context"] = {
            name: dict(zip(field.fitted.values, field.columns.tolist(), strict=True))
            for name, field in self.categories.items()
        }
        if self.items.names is not None:
            maps["names"] = self.items.names.fillna("").tolist()[1:]
        if self.tables:
            maps["rules"] = _numbered(CONDITION_KINDS)
            maps["attributes"] = _numbered(self.tables.attributes)
            maps["values"] = {
                name: _numbered(x.labels) for name, x in self.tables.attributes.items()
            }
        return maps

    def recommend(self, x: Tensors) -> Tensors:
        # Android reads an output's shape again only when an input is resized, so k may also be
        # given as the length of its input.
        k = tf.minimum(tf.maximum(tf.reduce_max(x["k"]), tf.shape(x["k"])[0]), MAX_K)
        request = self._request(x)
        items, scores = self.pipeline.recommend(request._replace(rules=self._rules(x, request, k)))
        padding = [[0, 0], [0, k - tf.shape(items)[1]]]
        return {
            "items": tf.pad(items, padding),
            "scores": tf.pad(scores, padding, constant_values=RULED_OUT),
        }

    def _known(self, items: tf.Tensor) -> tf.Tensor:
        """An app may hold numbers from a newer file."""
        return tf.where((items > 0) & (items < len(self.items)), items, 0)

    def _request(self, x: Tensors) -> Request:
        history = {"item": self._known(x["history"])}
        history |= {role: x[f"history_{role}"] for role in self.signals}
        history |= {f"context{n}": x[f"history_{name}"] for n, name in enumerate(self.categories)}
        at = origin = None
        if self.times:
            # Seconds stay int64 until they count from the row's latest, and then fit a float32.
            times = tf.where(history["item"] > 0, x["history_time"], np.int64(-1))
            origin = tf.maximum(tf.reduce_max(times, 1), x["at"])
            history["time"] = _seconds_since(tf.expand_dims(origin, 1), times)
            at = tf.where(x["ignore_time"], ANY_TIME, _seconds_since(origin, x["at"]))
        given = x | {name: tf.expand_dims(x[name], 1) for name in self.categories}
        features = context.encode(self.pipeline.context_fields, given)
        users = tf.zeros([tf.shape(x["history"])[0]], tf.int32)
        return Request(users, cleaned(history), features, at=at, time_origin=origin)

    def _rules(self, x: Tensors, request: Request, k: tf.Tensor) -> Rules:
        k, conditions = tf.zeros_like(request.user) + k, None
        if self.tables:
            conditions = Conditions(*(x[name] for name in RULE_INPUTS))
            valid = self.tables.is_valid(conditions)
            k = tf.where(tf.reduce_all(valid | tf.equal(conditions.kind, 0), 1), k, 0)
            conditions = conditions.only(valid)
        exclude_seen = tf.fill(tf.shape(k), self.exclude_seen)
        return Rules(k, self._known(x["exclude"]), exclude_seen, None, self.mask, conditions)


def _seconds_since(origin: tf.Tensor, times: tf.Tensor) -> tf.Tensor:
    """A negative time is a missing one."""
    return tf.where(times >= 0, tf.cast(times - origin, tf.float32), np.nan)


def _numbered(names: Any) -> dict[Any, int]:
    return {name: number for number, name in enumerate(names, start=1)}
