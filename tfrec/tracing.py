"""Functions that run as graphs, and are traced once for all sizes."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tfrec.runtime import refuse_forked

_TENSORS = tf.Tensor | tf.SparseTensor


class Traced:
    """Traces a function once for each nesting of its arguments.

    Arrays may then have any size. Within another graph, tensors keep the sizes that are known
    there, and all graphs that make the same call share one trace. None and strings are constants.
    """

    def __init__(self, function: Callable) -> None:
        self._function = function
        self._graphs: dict[str, Any] = {}

    def __call__(self, *arguments: Any) -> Any:
        refuse_forked()
        flat = [_as_tensor(x) for x in tf.nest.flatten(arguments)]
        tensors = [x for x in flat if isinstance(x, _TENSORS)]
        # Making and printing the specs would take as long as a small call.
        kinds = [_kind(x) if isinstance(x, _TENSORS) else x for x in flat]
        key = repr(tf.nest.pack_sequence_as(arguments, kinds))
        if key not in self._graphs:
            specs = [_spec(x) if isinstance(x, _TENSORS) else x for x in flat]
            self._graphs[key] = self._trace(tf.nest.pack_sequence_as(arguments, specs))
        return self._graphs[key](*tensors)

    def _trace(self, nest: tuple) -> Any:
        flat = tf.nest.flatten(nest)

        def call(*tensors: tf.Tensor) -> Any:
            given = iter(tensors)
            filled = [next(given) if isinstance(x, tf.TypeSpec) else x for x in flat]
            return self._function(*tf.nest.pack_sequence_as(nest, filled))

        specs = [x for x in flat if isinstance(x, tf.TypeSpec)]
        return tf.function(call, autograph=False).get_concrete_function(*specs)


def _as_tensor(value: Any) -> Any:
    if value is None or isinstance(value, str | _TENSORS):
        return value
    return tf.convert_to_tensor(np.asarray(value))


def _kind(tensor: Any) -> tuple:
    """Whether it is sparse, its type, and the sizes that its trace may rely on."""
    if isinstance(tensor, tf.SparseTensor):
        return True, tensor.dtype.name, [None] * tensor.shape.rank
    sizes = tensor.shape.as_list() if tf.is_symbolic_tensor(tensor) else [None] * tensor.ndim
    return False, tensor.dtype.name, sizes


def _spec(tensor: Any) -> tf.TypeSpec:
    is_sparse, dtype, sizes = _kind(tensor)
    return (tf.SparseTensorSpec if is_sparse else tf.TensorSpec)(sizes, dtype)
