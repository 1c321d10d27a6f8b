"""An optimizer that steps dense matrices along their orthogonalised momentum."""

from typing import Any

import keras
import tensorflow as tf

from tfrec.training.optimizers import RowAdam

# Each Newton-Schulz step with these moves all singular values towards 1 (Jordan et al., 2024).
POLYNOMIAL = (3.4445, -4.775, 2.0315)
N_STEPS = 3
THINNEST = 16  # a matrix with fewer rows or columns has few directions to even out


def orthogonalised(matrix: tf.Tensor) -> tf.Tensor:
    """A matrix with the same singular vectors, whose larger singular values are all about 1."""
    if matrix.shape[0] > matrix.shape[1]:
        return tf.transpose(orthogonalised(tf.transpose(matrix)))
    linear, cubic, quintic = POLYNOMIAL
    matrix /= tf.norm(matrix) + 1e-20
    for _ in range(N_STEPS):
        gram = tf.matmul(matrix, matrix, transpose_b=True)
        matrix = linear * matrix + (cubic * gram + quintic * (gram @ gram)) @ matrix
    return matrix


@keras.saving.register_keras_serializable(package="tfrec")
class OrthogonalAdam(RowAdam):
    """`RowAdam`, but for dense matrices, which take the step of the Muon optimizer.

    Adam spends a matrix's steps on the few directions that dominate its gradient. Giving all
    directions one pace lets a short training learn the rest too.

    Args:
        learning_rate: The step size.
        matrix_pace: A matrix's step size, as a multiple of that.
        **kwargs: The other arguments of `RowAdam`.
    """

    def __init__(self, learning_rate: Any = 0.01, matrix_pace: float = 2.5, **kwargs: Any) -> None:
        super().__init__(learning_rate, **kwargs)
        self.matrix_pace = matrix_pace

    def update_step(self, gradient: Any, variable: Any, learning_rate: Any) -> None:
        index = self._get_variable_index(variable)
        if self._is_table[index] or len(variable.shape) != 2 or min(variable.shape) < THINNEST:
            super().update_step(gradient, variable, learning_rate)
            return
        gradient, state = tf.convert_to_tensor(gradient), self._states[index].value
        momentum = self.beta_1 * state + gradient
        state.assign(momentum)
        rate = tf.cast(learning_rate, tf.float32) * self.annealing.value * self.matrix_pace
        variable.assign_sub(rate * orthogonalised(self.beta_1 * momentum + gradient))

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"matrix_pace": self.matrix_pace}
