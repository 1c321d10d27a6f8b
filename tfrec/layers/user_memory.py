from typing import Any

import keras
import tensorflow as tf
from keras import ops

from tfrec.layers.products import batch_matmul

FIRST_LOG_STRENGTH = 2.0  # with plain cosines every slot would get about the same weight
SHORTEST_KEY = 0.1  # a much shorter vector has no direction yet, and is spread over all slots


@keras.saving.register_keras_serializable(package="tfrec")
class UserMemory(keras.layers.Layer):
    """A memory for each user, which their own events write (after Bian et al., RecSys 2021).

        w(x) = softmax_k(strength * cos(x, address_k))
        write   M[k, s] += w_k(x) [x, 1]                 for an event x of kind s
        read    [sum, n] = sum_k w_k(t) M[k, s]          r_s = sum / (n + 1), for a target t

    A slot holds the running mean of what was written to it, and n is how much that was. This is the
    paper's erase and add at the rate 1 / n, so an old taste lasts for as long as nothing like it is
    written. Writes add up in any order: a stored state and the events since give the same memory as
    all the events do. The kinds share their addresses, so their reads can be compared.

    Args:
        n_slots: The number of slots.
        seed: Seeds the addresses.

    Call arguments:
        events: x, of shape (batch, length, dim), newest first. It may be None for a read.
        marks: How much each event counts for each kind, of shape (batch, length, kinds).
        state: M before these events, or None for an empty memory.
        targets: t, of shape (batch, n_targets, dim).
        newer: How many of the first events each target must not see, of shape (batch, n_targets).

    Returns:
        Without targets, the new state, of shape (batch, n_slots, kinds * (dim + 1)). With them, r
        and then log(1 + n), for each kind in turn, of shape (batch, n_targets, kinds * (dim + 1)).

    Examples:
        >>> memory = UserMemory(16)
        >>> state = memory(last_year, was_clicked)
        >>> reads = memory(today, is_clicked, state, candidates)
    """

    def __init__(self, n_slots: int = 16, seed: int = 0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.n_slots, self.seed = n_slots, seed

    def build(self, events_shape: tuple) -> None:
        self.dim = events_shape[-1]
        self.addresses = self.add_weight(
            name="addresses",
            shape=(self.n_slots, self.dim),
            initializer=keras.initializers.GlorotNormal(self.seed),
        )
        self.log_strength = self.add_weight(
            name="log_strength",
            shape=(),
            initializer=keras.initializers.Constant(FIRST_LOG_STRENGTH),
        )

    def address(self, vectors: Any) -> Any:
        """w, with the slots in place of the last axis."""
        keys = tf.reshape(vectors, [1, -1, self.dim])
        keys *= tf.math.rsqrt(tf.reduce_sum(keys * keys, 2, keepdims=True) + SHORTEST_KEY**2)
        addresses = tf.math.l2_normalize(self.addresses, 1) * tf.exp(self.log_strength)
        weights = tf.nn.softmax(batch_matmul(keys, tf.expand_dims(addresses, 0), True))
        return tf.reshape(weights, tf.concat([tf.shape(vectors)[:-1], [self.n_slots]], 0))

    def call(
        self,
        events: Any,
        marks: Any = None,
        state: Any = None,
        targets: Any = None,
        newer: Any = None,
    ) -> Any:
        if events is not None and newer is None:
            written = self._write(events, marks)
            state = written if state is None else state + written
        if targets is None:
            return state
        keys = self.address(targets)
        sums = 0.0 if state is None else batch_matmul(keys, state)
        if newer is not None:  # the same sums as with a state for each target, and far quicker
            overlap = batch_matmul(keys, self.address(events), transpose_right=True)
            visible = tf.range(tf.shape(events)[1]) >= tf.expand_dims(newer, 2)
            values = _values(events, marks)
            sums += batch_matmul(overlap * tf.cast(visible, tf.float32), values)
        sums, counts = tf.split(tf.reshape(sums, [-1, self.dim + 1]), [self.dim, 1], 1)
        reads = tf.concat([sums / (counts + 1), tf.math.log(counts + 1)], 1)
        return tf.reshape(reads, [-1, tf.shape(targets)[1], self._width(marks, state)])

    def _width(self, marks: Any, state: Any) -> int:
        return marks.shape[2] * (self.dim + 1) if state is None else state.shape[2]

    def _write(self, events: Any, marks: Any) -> Any:
        values = _values(events, marks)
        written = batch_matmul(ops.transpose(self.address(events), (0, 2, 1)), values)
        return tf.ensure_shape(written, [None, self.n_slots, values.shape[2]])

    def compute_output_spec(
        self,
        events: Any,
        marks: Any = None,
        state: Any = None,
        targets: Any = None,
        newer: Any = None,
    ) -> Any:
        rows = self.n_slots if targets is None else targets.shape[1]
        return keras.KerasTensor((None, rows, self._width(marks, state)))

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"n_slots": self.n_slots, "seed": self.seed}


def _values(events: Any, marks: Any) -> Any:
    """[x, 1] in the columns of each kind that the event has."""
    with_one = tf.pad(events, [(0, 0), (0, 0), (0, 1)], constant_values=1.0)
    return tf.concat([with_one * mark for mark in tf.split(marks, marks.shape[2], 2)], 2)
