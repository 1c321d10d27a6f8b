"""Context features as inputs of an exported graph."""

import re
from typing import Any

import numpy as np
import tensorflow as tf

from tfrec.data.features import Category, Number, Vector
from tfrec.data.fields import Field, Fields
from tfrec.export.wire import with_nan


def input_names(fields: Fields) -> list[str]:
    """A name for each field's input that TensorFlow accepts: `context_` and the column's name."""
    names = ["context_" + re.sub(r"[^a-z0-9_]", "_", str(field.name).lower()) for field in fields]
    return [name if names.count(name) == 1 else f"{name}_{n}" for n, name in enumerate(names)]


def categories(fields: Fields) -> list[tuple[str, Field]]:
    named = zip(input_names(fields), fields, strict=True)
    return [(name, field) for name, field in named if isinstance(field.feature, Category)]


def specs(fields: Fields, category: tf.DType, number: tf.DType) -> dict[str, tuple[list, tf.DType]]:
    """The (shape, dtype) of each field's input, given the types of categories and numbers."""

    def spec(field: Field) -> tuple[list, tf.DType]:
        if isinstance(field.feature, Vector):
            return [None, len(field.columns)], tf.float32
        return [None], number if isinstance(field.feature, Number) else category

    return dict(zip(input_names(fields), map(spec, fields), strict=True))


def missing(fields: Fields, n_rows: tf.Tensor) -> dict[str, tf.Tensor]:
    """A SavedModel's inputs for rows that have no context."""
    return {
        name: tf.fill(
            [n_rows, *shape[1:]], tf.constant("" if dtype == tf.string else np.nan, dtype)
        )
        for name, (shape, dtype) in specs(fields, tf.string, tf.float64).items()
    }


def encode(fields: Fields, inputs: dict[str, tf.Tensor]) -> dict[str, tf.Tensor] | None:
    """`Request.context`. A `Category` comes as [rows, n] columns of the fields' matrix."""
    bags = []
    latest: dict[str, tf.Tensor] = {}
    for name, field in zip(input_names(fields), fields, strict=True):
        if isinstance(field.feature, Category):
            values = inputs[name]
            weights = _unit(tf.cast(values > 0, tf.float32))
            latest[f"context{len(latest)}"] = tf.reduce_max(values, 1, keepdims=True)
        else:
            to_weights = _shares if isinstance(field.feature, Number) else _direction
            weights = to_weights(with_nan(inputs[name]), field.fitted.statistics)
            values = tf.zeros_like(weights, tf.int32) + field.columns
        bags.append((values, weights))
    if not bags:
        return None
    values, weights = (tf.concat(part, 1) for part in zip(*bags, strict=True))
    return {"values": values, "weights": weights} | latest


def _unit(rows: tf.Tensor) -> tf.Tensor:
    return rows * tf.math.rsqrt(tf.maximum(tf.reduce_sum(rows * rows, 1, keepdims=True), 1e-24))


def _shares(numbers: tf.Tensor, knots: np.ndarray) -> tf.Tensor:
    """`Number.encode`."""
    numbers = tf.expand_dims(numbers, 1)
    passed = tf.zeros_like(numbers)
    if len(knots) > 1:
        passed = tf.clip_by_value((numbers - knots[:-1]) / np.diff(knots), 0, 1)
    position = tf.cast(tf.reduce_sum(passed, 1, keepdims=True), tf.float32)
    shares = tf.maximum(0.0, 1 - tf.abs(position - np.arange(len(knots), dtype=np.float32)))
    return tf.where(tf.equal(numbers, numbers), shares, 0.0)


def _direction(vectors: Any, mean: np.ndarray) -> tf.Tensor:
    """`Vector.encode`."""
    return _unit(tf.where(tf.equal(vectors, vectors), vectors - mean.astype(np.float32), 0.0))
