"""`tflite`: a model for phones, with built-in operations only and nothing of any user."""

import json
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter

from tfrec.data.atomic import replacing
from tfrec.data.events import SIGNALS
from tfrec.data.ids import is_text
from tfrec.export import context
from tfrec.export.archive import write_archive
from tfrec.models.base import Recommender
from tfrec.ranking.query import Request
from tfrec.ranking.tables import Table

NARROW = 8  # a table with fewer columns is not worth quantising


class FloatTable(Table):
    """A table that is stored once, however it is used."""

    def dot(self, vectors: tf.Tensor) -> tf.Tensor:
        return tf.matmul(vectors, self.values(), transpose_b=True)


class Int8Table(Table):
    """A table in one byte per number, with a scale for each row and each column."""

    def __init__(self, values: np.ndarray) -> None:
        # Columns first: a bias is far larger than the numbers beside it.
        self.column_scales = np.maximum(np.sqrt(np.abs(values).max(0) * values.std(0)), 1e-12)
        self.row_scales = (
            np.maximum(np.abs(values / self.column_scales).max(1, keepdims=True), 1e-12) / 127
        )
        self.shape = values.shape
        self._bytes = tf.constant(
            np.round(values / self.column_scales / self.row_scales).astype(np.int8)
        )

    def rows(self, indices: tf.Tensor) -> tf.Tensor:
        return (
            tf.cast(tf.gather(self._bytes, indices), tf.float32)
            * tf.gather(self.row_scales, indices)
            * self.column_scales
        )

    def dot(self, vectors: tf.Tensor) -> tf.Tensor:
        # Indices that depend on the input stop the converter from storing the table as floats.
        every = tf.range(self.shape[0]) + tf.minimum(tf.shape(vectors)[0], 0)
        whole = tf.cast(tf.gather(self._bytes, every), tf.float32)
        return (
            tf.matmul(vectors * self.column_scales, whole, transpose_b=True) * self.row_scales[:, 0]
        )


def _quantised(values: np.ndarray) -> Table:
    wide = values.ndim == 2 and values.shape[1] >= NARROW and len(values) > 1
    return Int8Table(values) if wide else FloatTable(values)


def tflite(
    model: Recommender, path: str | Path, quantize: bool = False, exclude: Any = None
) -> Path:
    """Exports a model that recommends from a history that the app passes in.

    Items are numbers from 1, and 0 is padding. The file `path` + ".json" lists the ids in that
    order, with the numbers of the context's values.

    Args:
        model: A fitted model.
        path: The `.tflite` file.
        quantize: Stores the item tables in one byte per number.
        exclude: Items that the export must never return.

    Returns:
        The file's path.
    """
    scorer = model.make_scorer(table=_quantised if quantize else FloatTable, anonymous=True)
    vocabulary, fields = model.data.items.vocabulary, scorer.model.context_fields()
    penalties = scorer.penalties(denied=None if exclude is None else vocabulary.encode(exclude))
    signals = [role for role in model.data.columns.by_role() if role in SIGNALS]
    categories = dict(context.categories(fields))

    def recommend(x: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        def known(items: tf.Tensor) -> tf.Tensor:  # an app may hold numbers from a newer file
            return tf.where((items > 0) & (items < len(vocabulary)), items, 0)

        history = {"item": known(x["history"])} | {role: x[f"history_{role}"] for role in signals}
        history |= {f"situation{n}": x[f"history_{name}"] for n, name in enumerate(categories)}
        given = x | {name: tf.expand_dims(x[name], 1) for name in categories}
        request = Request(
            tf.zeros([tf.shape(x["history"])[0]], tf.int32), history, context.encode(fields, given)
        )
        k = tf.clip_by_value(tf.reduce_max(x["k"]), 1, len(vocabulary) - 1)
        items, scores = scorer.recommend(
            request, k, known(x["exclude"]), tf.constant(penalties), True
        )
        return {"items": items, "scores": scores}

    inputs: dict[str, Any] = {
        "history": ([None, None], tf.int32),
        "exclude": ([None, None], tf.int32),
        "k": ([1], tf.int32),
    }
    inputs |= {f"history_{role}": ([None, None], tf.float32) for role in signals}
    inputs |= {f"history_{name}": ([None, None], tf.int32) for name in categories}
    for name, field in zip(context.input_names(fields), fields, strict=True):
        inputs[name] = (
            ([None], tf.int32) if name in categories else context.numeric_spec(field, tf.float32)
        )
    with tempfile.TemporaryDirectory() as scratch:
        write_archive(Path(scratch), {"serving_default": (recommend, inputs)})
        converter = tf.lite.TFLiteConverter.from_saved_model(
            scratch, signature_keys=["serving_default"]
        )
        converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS]
        content = converter.convert()

    _check(model, content, exclude, tolerance=0.1 if quantize else 2e-3)
    values = {
        name: dict(zip(f.fitted.values, f.columns.tolist(), strict=True))
        for name, f in categories.items()
    }
    with replacing(path) as file, replacing(f"{path}.json") as map_file:
        file.write_bytes(content)
        map_file.write_text(
            json.dumps({"items": vocabulary.ids.tolist(), "context": values}), encoding="utf-8"
        )
    return Path(path)


def _check(model: Recommender, content: bytes, exclude: Any, tolerance: float) -> None:
    """The converter can write a file that is silently wrong, so it is run before it is kept."""
    runner = Interpreter(model_content=content).get_signature_runner()
    users, items = model.data.users.vocabulary.ids, model.data.items.vocabulary.ids[:3]
    stranger = (
        max(users, key=len) + "?"
        if is_text(users)
        else min(set(range(len(users) + 1)) - set(users))
    )
    expected = model.recommend([stranger], 5, history=items, exclude=exclude)["score"].to_numpy()
    for batch in (1, 2):
        inputs = {
            "history": np.tile(np.arange(1, len(items) + 1, dtype=np.int32), (batch, 1)),
            "k": np.array([5], np.int32),
        }
        for name, details in runner.get_input_details().items():
            listed = name == "exclude" or name.startswith("history")
            missing = SIGNALS.get(
                name.removeprefix("history_"), 0 if details["dtype"] == np.int32 else np.nan
            )
            shape = (batch, *([len(items)] if listed else details["shape"][1:]))
            inputs.setdefault(name, np.full(shape, missing, details["dtype"]))
        found = runner(**inputs)["scores"][-1, : len(expected)]
        if not np.allclose(found, expected, atol=tolerance * (1 + np.abs(expected).max(initial=0))):
            raise RuntimeError(
                "The TFLite file was not written, since its scores differ from the model's."
            )
