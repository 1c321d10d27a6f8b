"""`tflite`: a model for phones, with built-in operations only and nothing of any user."""

import json
import tempfile
from pathlib import Path
from typing import Any

import tensorflow as tf

from tfrec.data.limits import MAX_TFLITE_BYTES, check_limit
from tfrec.export.archive import write_archive
from tfrec.export.checks import check_tflite
from tfrec.export.lite_signature import LiteSignature
from tfrec.export.quantized import quantized_kernels, quantized_table
from tfrec.export.retrieval import approximated
from tfrec.files.atomic import replacing
from tfrec.files.paths import local_path
from tfrec.models.base import Recommender
from tfrec.ranking.tables import Table

RECALL_AT = 10


def tflite(
    model: Recommender,
    path: str | Path,
    quantize: bool = False,
    exclude: Any = None,
    rules: bool = False,
    times: bool = False,
    exclude_seen: bool = True,
    recall: float | None = None,
) -> Path:
    """Exports a model that recommends from a history that the app passes in.

    Items are numbers from 1, and 0 is padding. The file `path` + ".json" lists the ids in that
    order, with their names and the numbers of context values and attributes. An app must feed every
    input, so the file has those for rules and times only if asked.

    Args:
        model: A fitted model.
        path: The `.tflite` file.
        quantize: Stores the item tables and the large dense layers in one byte per number.
        exclude: Items that the export must never return.
        rules: Adds the inputs for `where`, `at_most` and `boost`.
        times: Adds the inputs for `at` and the times of the history.
        exclude_seen: Whether lists leave out the history's items. False allows repeats.
        recall: Makes lists by an approximate search, which is tuned to find this share of the
            exact top 10, such as 0.95. The export measures what it finds, and prints that.

    Returns:
        The file's path.
    """
    path = local_path(path)
    data = model.pipeline().data  # refuses a model that is not fit to serve
    if rules and not len(data.items.attributes.columns):
        raise ValueError("rules=True needs a model whose Dataset had item_attributes.")
    if times and data.columns.time is None:
        raise ValueError("times=True needs a model whose Dataset had a time column.")
    reference, approximation = approximated(model.pipeline(), recall, RECALL_AT, exclude)
    pipeline = model.make_pipeline(table=quantized_table if quantize else Table, anonymous=True)
    pipeline.index = reference.index
    advice = "" if quantize else ", which quantize=True would cut to a quarter,"
    n_bytes = sum(stage.scorer.n_bytes for stage in pipeline.stages)
    check_limit(n_bytes, MAX_TFLITE_BYTES, f"The size of the item tables in bytes{advice}")

    signature = LiteSignature(pipeline, exclude, rules, times, exclude_seen)
    with tempfile.TemporaryDirectory() as scratch:
        write_archive(Path(scratch), {"serving_default": (signature.recommend, signature.inputs())})
        converter = tf.lite.TFLiteConverter.from_saved_model(
            scratch, signature_keys=["serving_default"]
        )
        converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS]
        content = converter.convert()
    if quantize:
        content = quantized_kernels(content)

    check_tflite(
        reference, content, 0.1 if quantize else 2e-3, exclude=exclude, exclude_seen=exclude_seen
    )
    with replacing(path) as file, replacing(f"{path}.json") as map_file:
        file.write_bytes(content)
        maps = signature.maps() | ({"approximation": approximation} if approximation else {})
        map_file.write_text(json.dumps(maps), encoding="utf-8")
    return path
