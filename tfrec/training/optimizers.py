"""An optimizer whose step costs the rows that a batch touched, not the size of the tables."""

from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from tfrec.tensors import share_reads


def sum_repeats(gradient: Any) -> Any:
    """Adds up the gradients of a repeated id, which Keras's optimizers would square one by one."""
    if not isinstance(gradient, tf.IndexedSlices):
        return gradient
    rows, place = tf.unique(gradient.indices)
    values = tf.cond(
        tf.size(rows) < tf.size(place),
        lambda: tf.math.unsorted_segment_sum(gradient.values, place, tf.size(rows)),
        lambda: gradient.values,
    )
    return tf.IndexedSlices(values, rows, gradient.dense_shape)


@keras.saving.register_keras_serializable(package="tfrec")
class RowAdam(keras.optimizers.Optimizer):
    """Adam for dense weights, and for embedding tables a lazy form that moves only touched rows.

    A row keeps its own count of steps. It has no momentum, which would be stale by its next use.
    A table is a weight that `build` is told of, or whose first gradient is sparse.

    Args:
        learning_rate: The step size.
        beta_1: The decay of a dense weight's momentum.
        beta_2: The decay of the mean squared gradient.
        head_start: A row's n-th step is `1 + head_start / n` times as long, so that an id that
            is seen only a few times still gets somewhere.
        epsilon: Guards the division.
    """

    def __init__(
        self,
        learning_rate: Any = 0.01,
        beta_1: float = 0.9,
        beta_2: float = 0.99,
        head_start: float = 0.0,
        epsilon: float = 1e-12,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate=learning_rate, **kwargs)
        self.beta_1 = beta_1
        self.beta_2 = beta_2
        self.head_start = head_start
        self.epsilon = epsilon
        # `fit` anneals this factor, and so leaves `learning_rate` to the user's callbacks.
        self.annealing = self.add_variable((), "ones", name="annealing")

    def build(self, variables: list[keras.Variable], tables: Sequence[keras.Variable] = ()) -> None:
        if self.built:
            return
        super().build(variables)
        self._is_table = [any(x is table for table in tables) for x in variables]
        self._squares = [self.add_variable_from_reference(x, "square") for x in variables]
        self._states = [
            self.add_variable((x.shape[0], 1), name="steps")
            if is_table
            else self.add_variable_from_reference(x, "momentum")
            for x, is_table in zip(variables, self._is_table, strict=True)
        ]

    def apply(self, grads: Any, trainable_variables: Any = None) -> None:
        if not self.built and trainable_variables is not None:
            pairs = zip(trainable_variables, grads, strict=True)
            self.build(
                trainable_variables, [x for x, g in pairs if isinstance(g, tf.IndexedSlices)]
            )
        super().apply(grads, trainable_variables)

    def update_step(self, gradient: Any, variable: Any, learning_rate: Any) -> None:
        index = self._get_variable_index(variable)
        square, state = self._squares[index].value, self._states[index].value
        rate = tf.cast(learning_rate, tf.float32) * self.annealing.value
        if self._is_table[index]:
            self._update_rows(gradient, variable, square, state, rate)
            return
        step = tf.cast(self.iterations + 1, tf.float32)
        tf.raw_ops.ResourceApplyAdam(
            var=variable.handle,
            m=state.handle,
            v=square.handle,
            beta1_power=self.beta_1**step,
            beta2_power=self.beta_2**step,
            lr=rate,
            beta1=self.beta_1,
            beta2=self.beta_2,
            epsilon=self.epsilon,
            grad=tf.convert_to_tensor(gradient),
        )

    def _update_rows(self, gradient: Any, table: Any, squares: Any, steps: Any, rate: Any) -> None:
        if not isinstance(gradient, tf.IndexedSlices):
            gradient = tf.IndexedSlices(gradient, tf.range(table.shape[0]))
        gradient = sum_repeats(gradient)
        rows, values = gradient.indices, gradient.values
        step = tf.gather(steps, rows) + 1
        square = self.beta_2 * tf.gather(squares, rows) + tf.square(values)
        weight = (1 - self.beta_2**step) / (1 - self.beta_2)
        length = rate * (1 + self.head_start / step) * tf.sqrt(weight)
        move = values * tf.math.rsqrt(square + self.epsilon**2) * length
        steps.scatter_update(tf.IndexedSlices(step, rows))
        squares.scatter_update(tf.IndexedSlices(square, rows))
        # The rows are known early. A gather while a layer still reads the table would copy it all.
        with tf.control_dependencies([values]):
            table.scatter_update(tf.IndexedSlices(tf.gather(table, rows) - move, rows))
        for variable in (table, squares):
            share_reads(variable)

    def get_config(self) -> dict[str, Any]:
        names = ("beta_1", "beta_2", "head_start", "epsilon")
        return super().get_config() | {name: getattr(self, name) for name in names}
