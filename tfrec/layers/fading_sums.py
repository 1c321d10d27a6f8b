import math
from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from tfrec.layers.products import batch_matmul, normalised

SMALLEST_RATE = 1e-9  # stands for 0, which has no logarithm
FAR = 1e9  # beyond any position


@keras.saving.register_keras_serializable(package="tfrec")
class FadingSums(keras.layers.Layer):
    """Sums a history at several time scales, for each of any number of queries.

        a_sj = w_j rate_s^(p_j - p)        h_s = sum_j a_sj x_j / |a_s|

    p is the position of the newest event that the query sees. Dividing by |a_s| gives sums of
    unrelated vectors one length, however many they are. An empty history gives zeros.

    Args:
        rates: How much of its weight an event keeps with each step. 0 keeps only the newest.

    Call arguments:
        history: x, of shape (batch, length, dim).
        positions: p, each event's steps into the past, of shape (batch, length).
        weights: w, of shape (batch, n_queries, length). It is 0 for an event that is hidden.

    Returns:
        Two lists with an entry for each rate. "sums" has h_s, of shape (batch, n_queries, dim),
        and "coefficients" has a_s / |a_s|, in the shape of `weights`.
    """

    def __init__(self, rates: Sequence[float] = (0.0, 0.5, 0.85, 0.98), **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if not len(rates) or not all(0 <= rate <= 1 for rate in rates):
            raise ValueError(f"rates must be numbers from 0 to 1. Received: rates={rates!r}")
        self.rates = tuple(rates)

    def call(self, history: Any, positions: Any, weights: Any) -> dict[str, list[Any]]:
        positions = tf.expand_dims(positions, 1)
        newest = tf.reduce_min(positions + FAR * (1 - tf.sign(weights)), 2, keepdims=True)
        lags = tf.nn.relu(positions - newest)
        logs = (math.log(max(rate, SMALLEST_RATE)) for rate in self.rates)
        coefficients = [normalised(weights * tf.exp(lags * log)) for log in logs]
        sums = [batch_matmul(x, history) for x in coefficients]
        return {"sums": sums, "coefficients": coefficients}

    def compute_output_shape(self, history_shape: tuple, weights_shape: tuple) -> dict:
        sums_shape, n_rates = (*weights_shape[:2], history_shape[2]), len(self.rates)
        return {"sums": [sums_shape] * n_rates, "coefficients": [weights_shape] * n_rates}

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"rates": self.rates}
