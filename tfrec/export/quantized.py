"""Item tables and dense layers in one byte for each number."""

from typing import Any

import numpy as np
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.tools import flatbuffer_utils

from tfrec.data.mapped import chunks
from tfrec.ranking.tables import Table

NARROW = 8  # a table with fewer columns is not worth quantising
SMALL_KERNEL = 1_024  # nor is a dense layer with fewer weights
_PER_CHANNEL_DEQUANTIZE = 5  # the first version of that operator with a scale for each row


class Int8Table(Table):
    """A table in one byte per number, with a scale for each row and each column."""

    def __init__(self, values: np.ndarray) -> None:
        parts = [values[rows] for rows in chunks(*values.shape)]
        mean, largest = values.mean(0, np.float64), np.maximum(values.max(0), -values.min(0))
        spread = np.sqrt(sum(np.square(x - mean).sum(0) for x in parts) / len(values))
        # Columns first: a bias is far larger than the numbers beside it.
        self.column_scales = np.sqrt(largest * spread).clip(1e-12).astype(np.float32)
        whole, self.row_scales = map(
            np.concatenate, zip(*(_int8_rows(x / self.column_scales) for x in parts), strict=True)
        )
        self.shape, self.n_bytes = values.shape, whole.nbytes + self.row_scales.nbytes
        self._bytes = tf.constant(whole)

    def rows(self, indices: tf.Tensor) -> tf.Tensor:
        whole = tf.cast(tf.gather(self._bytes, indices), tf.float32)
        return whole * tf.gather(self.row_scales, indices) * self.column_scales

    def dot(self, vectors: tf.Tensor) -> tf.Tensor:
        # Indices that depend on the input stop the converter from storing the table as floats.
        every = tf.range(self.shape[0]) + tf.minimum(tf.shape(vectors)[0], 0)
        whole = tf.cast(tf.gather(self._bytes, every), tf.float32)
        return (
            tf.matmul(vectors * self.column_scales, whole, transpose_b=True) * self.row_scales[:, 0]
        )


def _int8_rows(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Whole numbers, and a column of the rows' scales."""
    scales = np.maximum(np.abs(rows).max(1, keepdims=True), 1e-12) / 127
    return np.round(rows / scales).astype(np.int8), scales


def quantized_table(values: np.ndarray) -> Table:
    wide = values.ndim == 2 and values.shape[1] >= NARROW and len(values) > 1
    return Int8Table(values) if wide else Table(values)


def quantized_kernels(content: bytes) -> bytes:
    """The TFLite file with its large dense layers stored in int8, and widened when they are used.

    The converter's own option would also round the layers' inputs, the biases of items and the
    attributes that rules compare, each table to one scale.
    """
    # The schema types every list as optional, and a converted model has them all.
    model: Any = flatbuffer_utils.read_model_from_bytearray(bytearray(content))
    dense = (schema.BuiltinOperator.FULLY_CONNECTED, schema.BuiltinOperator.BATCH_MATMUL)
    is_dense = [code.builtinCode in dense for code in model.operatorCodes]
    dequantize = schema.OperatorCodeT()
    dequantize.builtinCode = dequantize.deprecatedBuiltinCode = schema.BuiltinOperator.DEQUANTIZE
    dequantize.version = _PER_CHANNEL_DEQUANTIZE
    model.operatorCodes.append(dequantize)
    for graph in model.subgraphs:
        for index in sorted({op.inputs[1] for op in graph.operators if is_dense[op.opcodeIndex]}):
            kernel = graph.tensors[index]
            data = model.buffers[kernel.buffer].data
            if data is None or len(data) < 4 * SMALL_KERNEL:
                continue
            values = np.frombuffer(bytes(data), np.float32).reshape(kernel.shape)
            widen = schema.OperatorT()
            widen.opcodeIndex = len(model.operatorCodes) - 1
            widen.inputs, widen.outputs = [len(graph.tensors)], [index]
            graph.operators.insert(0, widen)
            graph.tensors.append(_int8_tensor(model, values))
            kernel.buffer = 0  # the empty buffer, of every tensor that is computed
    used = {tensor.buffer for graph in model.subgraphs for tensor in graph.tensors}
    used |= {entry.buffer for entry in model.metadata or ()}
    model.buffers = [x if n in used else schema.BufferT() for n, x in enumerate(model.buffers)]
    return bytes(flatbuffer_utils.convert_object_to_bytearray(model))


def _int8_tensor(model: Any, values: np.ndarray) -> schema.TensorT:
    """Adds the values to the model's buffers, with a scale for each row."""
    rows, scales = _int8_rows(values.reshape(len(values), -1))
    buffer: Any = schema.BufferT()
    buffer.data = rows.ravel().view(np.uint8)
    model.buffers.append(buffer)
    tensor = schema.TensorT()
    tensor.shape, tensor.type = list(values.shape), schema.TensorType.INT8
    tensor.name, tensor.buffer = "int8_kernel", len(model.buffers) - 1
    tensor.quantization = schema.QuantizationParametersT()
    tensor.quantization.scale = scales.ravel().tolist()
    tensor.quantization.zeroPoint = [0] * len(rows)
    return tensor
