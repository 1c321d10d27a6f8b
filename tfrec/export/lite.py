"""`tflite`: a model for phones, with built-in operations only and nothing of any user."""

import json
import tempfile
from pathlib import Path
from typing import Any

import tensorflow as tf

from tfrec.data.events import SIGNALS
from tfrec.data.limits import MAX_TFLITE_BYTES, check_limit
from tfrec.export import context
from tfrec.export.archive import write_archive
from tfrec.export.checks import check_tflite
from tfrec.export.quantized import quantized_table
from tfrec.files.atomic import replacing
from tfrec.models.base import Recommender
from tfrec.ranking.request import Request, Rules
from tfrec.ranking.tables import Table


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
    pipeline = model.make_pipeline(table=quantized_table if quantize else Table, anonymous=True)
    advice = "" if quantize else ", which quantize=True would cut to a quarter,"
    n_bytes = sum(stage.scorer.n_bytes for stage in pipeline.stages)
    check_limit(n_bytes, MAX_TFLITE_BYTES, f"The size of the item tables in bytes{advice}")
    vocabulary = model.data.items.vocabulary
    fields = pipeline.context_fields
    mask = pipeline.eligibility_mask(denied=None if exclude is None else vocabulary.encode(exclude))
    signals = [role for role in model.data.columns.by_role() if role in SIGNALS]
    categories = dict(context.categories(fields))

    def recommend(x: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        def known(items: tf.Tensor) -> tf.Tensor:  # an app may hold numbers from a newer file
            return tf.where((items > 0) & (items < len(vocabulary)), items, 0)

        history = {"item": known(x["history"])} | {role: x[f"history_{role}"] for role in signals}
        history |= {f"situation{n}": x[f"history_{name}"] for n, name in enumerate(categories)}
        given = x | {name: tf.expand_dims(x[name], 1) for name in categories}
        users = tf.zeros([tf.shape(x["history"])[0]], tf.int32)
        k = tf.clip_by_value(tf.reduce_max(x["k"]), 1, len(vocabulary) - 1)
        rules = Rules(users + k, known(x["exclude"]), tf.equal(users, 0), None, mask)
        request = Request(users, history, context.encode(fields, given), rules=rules)
        items, scores = pipeline.recommend(request)
        return {"items": items, "scores": scores}

    inputs: dict[str, Any] = {
        "history": ([None, None], tf.int32),
        "exclude": ([None, None], tf.int32),
        "k": ([1], tf.int32),
    }
    inputs |= {f"history_{role}": ([None, None], tf.float32) for role in signals}
    inputs |= {f"history_{name}": ([None, None], tf.int32) for name in categories}
    inputs |= context.specs(fields, tf.int32, tf.float32)
    with tempfile.TemporaryDirectory() as scratch:
        write_archive(Path(scratch), {"serving_default": (recommend, inputs)})
        converter = tf.lite.TFLiteConverter.from_saved_model(
            scratch, signature_keys=["serving_default"]
        )
        converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS]
        content = converter.convert()

    check_tflite(model, content, exclude, tolerance=0.1 if quantize else 2e-3)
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
