"""SavedModel, TFLite, TensorFlow Recommenders, and the TF Serving client."""

from pathlib import Path
from typing import Any

from tfrec.export.client import Client
from tfrec.export.exported import load
from tfrec.export.lite import tflite
from tfrec.export.recommenders import tfrs_index, tfrs_metric
from tfrec.export.rest import rest_body
from tfrec.export.serving import saved_model, saved_model_at
from tfrec.models.base import Recommender

__all__ = [
    "Client",
    "export_as",
    "load",
    "rest_body",
    "saved_model",
    "tflite",
    "tfrs_index",
    "tfrs_metric",
]


def export_as(model: Recommender, path: str | Path, format: str, **options: Any) -> None:
    """What `model.export` does: writes one of Keras's formats at this very path."""
    if format == "tf_saved_model":
        saved_model_at(model, path, **options)
    elif format == "litert":
        tflite(model, path, **options)
    else:
        raise ValueError(f'format must be "tf_saved_model" or "litert". Received: {format!r}')
