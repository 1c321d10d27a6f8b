"""Large arrays to TensorFlow and back without copies.

`tf.constant` copies an array twice, and TensorFlow never gives memory back once it has had it.
"""

import math
import mmap
from typing import Any

import numpy as np
import tensorflow as tf

SHARED_BYTES = 2**20  # a smaller array is simply copied
BLOCK_BYTES = 2**24  # that `overwrite` copies at a time
ALIGNMENT = 64  # that TensorFlow's kernels need


def aligned_zeros(shape: tuple[int, ...], dtype: Any = np.float32) -> np.ndarray:
    """An array that `shared_tensor` need not copy. Nor need it copy one from `mapped.stored`."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    return np.ndarray(shape, dtype, mmap.mmap(-1, max(1, size), access=mmap.ACCESS_COPY))


def shared_tensor(values: np.ndarray) -> tf.Tensor:
    """A tensor that may be the array's own memory, so the array must not change while it is used.

    A variable that is given such a tensor shares it too, until the variable is first changed.
    """
    if values.nbytes < SHARED_BYTES or values.dtype.kind not in "iuf":  # text can't be shared
        return tf.constant(values)
    if not values.flags.carray or values.ctypes.data % ALIGNMENT:
        values, given = aligned_zeros(values.shape, values.dtype), values
        values[...] = given
    return tf.experimental.dlpack.from_dlpack(values.__dlpack__())


def array_view(variable: Any) -> np.ndarray:
    """A variable's or a tensor's present values, read-only."""
    return np.asarray(memoryview(tf.convert_to_tensor(variable)))


def overwrite(variable: Any, values: Any) -> None:
    """A Keras variable's `assign`, from an array or a file, that reuses the variable's memory."""
    n_rows = 1 + BLOCK_BYTES * len(values) // values.nbytes if values.nbytes > BLOCK_BYTES else 0
    mirrored = isinstance(variable.value, tf.distribute.DistributedValues)
    if not n_rows or values.shape != variable.shape or mirrored:
        variable.assign(np.asarray(values))
        return
    for start in range(0, len(values), n_rows):
        block = np.asarray(values[start : start + n_rows], variable.dtype)
        bounds = {"begin": [start], "end": [start + len(block)], "strides": [1]}
        tf.raw_ops.ResourceStridedSliceAssign(
            ref=variable.handle, value=shared_tensor(block), **bounds
        )
    share_reads(variable)


def share_reads(variable: Any) -> None:
    """Call this after writing to part of a variable. Each read would otherwise copy all of it."""
    tf.raw_ops.DisableCopyOnRead(resource=variable.handle)
