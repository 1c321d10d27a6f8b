from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import keras
import tensorflow as tf
from keras import ops


@keras.saving.register_keras_serializable(package="tfrec")
class StackedDenoisingAutoencoder(keras.layers.Layer):
    """Encodes a masked copy of its input, and reconstructs the whole (Vincent et al., JMLR 2010).

        code = f(... f(mask(x) W_1 + b_1) ... W_n + b_n)        reconstruction = the same, mirrored

    Masking and dropout apply in training only. A sparse input is never made dense.

    Args:
        units: The widths of the encoder's layers. The last is the code's.
        noise: The share of the input that is masked.
        tied: Whether the decoder uses the encoder's kernels, transposed.
        activation: f. The reconstruction has none, so it holds logits or real values.
        unit_code: Scales the code to length 1, in place of its bias and activation.
        dropout: The dropout rate of the hidden layers.
        input_dim: The width of the whole input. Needed only with `columns`.
        seed: Seeds the weights and the noise.

    Call arguments:
        x: Word counts or vectors, sparse or dense, of shape (batch, input_dim).
        columns: If x holds only some columns of the input, their indices. Only those are read and
            reconstructed, so a step costs a batch's words and not the vocabulary.

    Returns:
        A dict of "code", "reconstruction", and "masked_code", the code of what the mask removed.

    Examples:
        >>> words = keras.Input((20_000,), sparse=True)
        >>> code = StackedDenoisingAutoencoder([200, 50])(words)["code"]
    """

    def __init__(
        self,
        units: Sequence[int],
        noise: float = 0.3,
        tied: bool = True,
        activation: str = "sigmoid",
        unit_code: bool = False,
        dropout: float = 0.0,
        input_dim: int | None = None,
        seed: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if not len(units) or min(units) < 1:
            raise ValueError(
                f"units must list at least one positive width. Received: units={units}"
            )
        if not 0 <= noise < 1:
            raise ValueError(f"noise must be at least 0 and below 1. Received: noise={noise}")
        self.units = tuple(units)
        self.noise = noise
        self.tied = tied
        self.activation = activation
        self.unit_code = unit_code
        self.dropout = dropout
        self.input_dim = input_dim
        self.seed = seed
        self.seed_generator = keras.random.SeedGenerator(seed)

    def build(self, x_shape: tuple) -> None:
        def kernels(half: str, seed: int) -> list[keras.Variable]:
            # An input has about unit length however wide it is, so its kernel ignores the fan-in.
            first = keras.initializers.RandomNormal(stddev=0.05, seed=seed)
            return [
                self.add_weight(
                    name=f"{half}_kernel{depth}",
                    shape=shape,
                    initializer=keras.initializers.Orthogonal(seed=seed + depth)
                    if depth
                    else first,
                )
                for depth, shape in enumerate(pairwise(widths))
            ]

        def biases(half: str, sizes: Sequence[int]) -> list[keras.Variable]:
            return [
                self.add_weight(name=f"{half}_bias{depth}", shape=(size,), initializer="zeros")
                for depth, size in enumerate(sizes)
            ]

        widths = (self.input_dim or x_shape[-1], *self.units)
        self.encoder_kernels = kernels("encoder", self.seed)
        self.decoder_kernels = [] if self.tied else kernels("decoder", self.seed + len(widths))
        self.encoder_biases = biases("encoder", self.units[:-1] if self.unit_code else self.units)
        self.decoder_biases = biases("decoder", self.units[:-1])
        self.output_bias = self.add_weight(
            name="output_bias", shape=(widths[0], 1), initializer="zeros"
        )

    @property
    def tables(self) -> list[keras.Variable]:
        """The weights with a row for each word, for `RowAdam`."""
        return [self.encoder_kernels[0], *self.decoder_kernels[:1], self.output_bias]

    def call(self, x: Any, columns: Any = None, training: bool = False) -> dict[str, Any]:
        first = _rows(self.encoder_kernels[0], columns)
        is_sparse = isinstance(x, tf.SparseTensor)
        values = x.values if is_sparse else x
        kept = values
        if training and self.noise:
            kept = keras.random.dropout(values, self.noise, seed=self.seed_generator)
        masked = ops.where(kept == 0, values, 0.0)
        code, masked_code = (
            self._encode(x.with_values(v) if is_sparse else v, first, training)
            for v in (kept, masked)
        )

        kernels, hidden = self.decoder_kernels or self.encoder_kernels, code
        for kernel, bias in zip(kernels[:0:-1], self.decoder_biases[::-1], strict=True):
            hidden = self._hidden(ops.matmul(hidden, ops.transpose(kernel)) + bias, training)
        last = first if self.tied else _rows(kernels[0], columns)
        reconstruction = (
            ops.matmul(hidden, ops.transpose(last)) + _rows(self.output_bias, columns)[:, 0]
        )
        return {"code": code, "masked_code": masked_code, "reconstruction": reconstruction}

    def encode(self, x: Any) -> Any:
        """The code of a whole, unmasked input, without the cost of reconstructing it."""
        return self._encode(x, self.encoder_kernels[0], training=False)

    def squared_kernels(self, columns: Any = None) -> Any:
        """Half the sum of the kernels' squares, for weight decay. `columns` is as in a call."""
        halves = [x for x in (self.encoder_kernels, self.decoder_kernels) if x]
        kernels = [kernel for x in halves for kernel in (_rows(x[0], columns), *x[1:])]
        return sum(tf.nn.l2_loss(kernel) for kernel in kernels)

    def _encode(self, x: Any, first: Any, training: bool) -> Any:
        multiply = tf.sparse.sparse_dense_matmul if isinstance(x, tf.SparseTensor) else ops.matmul
        hidden = multiply(x, first)
        for kernel, bias in zip(self.encoder_kernels[1:], self.encoder_biases, strict=False):
            hidden = ops.matmul(self._hidden(hidden + bias, training), kernel)
        if self.unit_code:
            return hidden * ops.rsqrt(ops.sum(ops.square(hidden), -1, keepdims=True) + 1e-6)
        return keras.activations.get(self.activation)(hidden + self.encoder_biases[-1])

    def _hidden(self, x: Any, training: bool) -> Any:
        x = keras.activations.get(self.activation)(x)
        if training and self.dropout:
            return keras.random.dropout(x, self.dropout, seed=self.seed_generator)
        return x

    def compute_output_shape(self, x_shape: tuple) -> dict[str, tuple]:
        code = (x_shape[0], self.units[-1])
        return {"code": code, "masked_code": code, "reconstruction": x_shape}

    def compute_output_spec(
        self, x: Any, columns: Any = None, training: bool = False
    ) -> dict[str, Any]:
        return {
            name: keras.KerasTensor(shape)
            for name, shape in self.compute_output_shape(x.shape).items()
        }

    def get_config(self) -> dict[str, Any]:
        names = (
            "units",
            "noise",
            "tied",
            "activation",
            "unit_code",
            "dropout",
            "input_dim",
            "seed",
        )
        return super().get_config() | {name: getattr(self, name) for name in names}


def _rows(table: Any, rows: Any) -> Any:
    return table if rows is None else ops.take(table, rows, axis=0)
