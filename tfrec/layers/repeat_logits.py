from typing import Any

import keras
import tensorflow as tf

from tfrec.layers.products import batch_matmul, same_pairs

BIAS_PACE = 5.0  # the bias is stored divided by this, since it has several units of logit to go


@keras.saving.register_keras_serializable(package="tfrec")
class RepeatLogits(keras.layers.Layer):
    """What to add to the score of an item that is in the history, from when and how often it is.

        v = q K + 5 b        r(i) = v_0 + sum_s v_s sum_{events j of item i} a_sj

    It needs only the order of a history. `Repeat` reads real times. It starts at zero.

    Call arguments:
        queries: q, of shape (batch * n_queries, dim).
        coefficients: A list of a_s from `FadingSums`, each of shape (batch, n_queries, length).
        items: Each event's item, of shape (batch, length).

    Returns:
        r of each event's item, of shape (batch, n_queries, length).
    """

    def build(self, queries_shape: tuple, coefficients_shape: list[tuple]) -> None:
        n_terms = 1 + len(coefficients_shape)
        shape = (queries_shape[1], n_terms)
        self.kernel = self.add_weight(name="kernel", shape=shape, initializer="zeros")
        self.bias = self.add_weight(name="bias", shape=(n_terms,), initializer="zeros")

    def call(self, queries: Any, coefficients: list[Any], items: Any) -> Any:
        n_terms = 1 + len(coefficients)
        terms = tf.matmul(queries, self.kernel) + BIAS_PACE * self.bias
        offset, *slopes = tf.split(tf.reshape(terms, [tf.shape(items)[0], -1, n_terms]), n_terms, 2)
        by_event = tf.add_n([v * a for v, a in zip(slopes, coefficients, strict=True)])
        return offset + batch_matmul(by_event, same_pairs(items))

    def compute_output_shape(self, queries_shape: tuple, coefficients_shape: list[tuple]) -> tuple:
        return coefficients_shape[0]
