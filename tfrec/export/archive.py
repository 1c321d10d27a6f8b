"""Writing graph functions as a SavedModel."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf


def write_archive(
    path: Path, endpoints: dict[str, tuple[Callable, dict]], lookup_tables: Iterable[Any] = ()
) -> None:
    """Saves functions of a dict of tensors, with only the variables that they read.

    `tf.saved_model.save` on Keras 3 layers writes files that the C++ loader can't open.
    """
    archive = keras.export.ExportArchive()
    for table in lookup_tables:
        archive.track(table)
    for name, (function, inputs) in endpoints.items():
        specs = {
            key: tf.TensorSpec(shape, dtype, name=key) for key, (shape, dtype) in inputs.items()
        }
        traced = tf.function(_plain(function), autograph=False)
        traced.get_concrete_function(specs)
        archive.add_endpoint(name, traced)
    archive.write_out(
        str(path), tf.saved_model.SaveOptions(experimental_custom_gradients=False), verbose=False
    )


def _plain(function: Callable) -> Callable:
    return lambda inputs: function(inputs)
