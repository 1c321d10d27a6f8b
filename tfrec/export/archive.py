"""Writing graph functions as a SavedModel, and running them from it."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from tensorflow.core.protobuf.config_pb2 import CallableOptions
from tensorflow.python.saved_model.loader_impl import SavedModelLoader

Arrays = dict[str, np.ndarray]
INIT_OP = "__saved_model_init_op"  # listed among the signatures, and run by the loader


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
        archive.add_endpoint(name, _plain(function), input_signature=[specs])
    archive.write_out(
        str(path), tf.saved_model.SaveOptions(experimental_custom_gradients=False), verbose=False
    )


def _plain(function: Callable) -> Callable:
    return lambda inputs: function(inputs)


@contextmanager
def session(folder: str | Path, optimize: bool = True) -> Iterator[Callable[[str, Arrays], Arrays]]:
    """Loads an export as TF Serving does, and gives a function that runs its signatures.

    To `optimize` a signature's graph takes far longer than one small call.
    """
    # Handing a request's many small operations to other threads takes longer than running them.
    config = tf.compat.v1.ConfigProto(inter_op_parallelism_threads=-1)
    config.graph_options.rewrite_options.disable_meta_optimizer = not optimize
    if not optimize:
        config.graph_options.optimizer_options.opt_level = tf.compat.v1.OptimizerOptions.L0
        # A function that is left as a call would still be optimized, once for each signature.
        config.graph_options.optimizer_options.do_function_inlining = True
    with closing(tf.compat.v1.Session(graph=tf.Graph(), config=config)) as loaded:
        with loaded.graph.as_default():
            signatures = SavedModelLoader(str(folder)).load(loaded, ["serve"]).signature_def
        signatures.pop(INIT_OP, None)

        @cache
        def prepared(name: str, keys: tuple[str, ...]) -> tuple[Callable, list, list[str]]:
            """Spares each call the look-ups in Python that `Session.run` makes."""
            feeds = [signatures[name].inputs[key] for key in keys]
            fetches = {key: x.name for key, x in signatures[name].outputs.items()}
            options = CallableOptions(feed=[x.name for x in feeds], fetch=fetches.values())
            dtypes = [tf.as_dtype(x.dtype).as_numpy_dtype for x in feeds]
            return loaded._make_callable_from_options(options), dtypes, list(fetches)

        def run(name: str, inputs: Arrays) -> Arrays:
            if name not in signatures:
                raise KeyError(
                    f"The export has no signature {name!r}. It has: {sorted(signatures)}"
                )
            call, dtypes, outputs = prepared(name, tuple(inputs))
            return dict(zip(outputs, call(*map(np.asarray, inputs.values(), dtypes)), strict=True))

        yield run
