"""The layers with which AFM predicts ratings, in standard deviations from the mean."""

from typing import Any

import keras
import tensorflow as tf
from keras import ops

from tfrec.layers import VariationalEmbedding
from tfrec.layers.products import dots, pool

# Log counts of ratings are centred and scaled by these. Fewer than five ratings count as five.
FEWEST_RATINGS, USUAL_LOG_COUNT, LOG_COUNT_SPREAD = 5.0, 4.0, 2.0
NOISE_SHARE = 0.7  # of the ratings' variance, which no model explains
BLEND_PACE = 4.0  # a logit is stored divided by this, so that it moves faster


@keras.saving.register_keras_serializable(package="tfrec")
class RaterEmbedding(VariationalEmbedding):
    """Gives each user's row, and beside it the logarithm of its prior's deviation."""

    def call(self, ids: Any, weights: Any = None, training: bool = False) -> Any:  # type: ignore[override]
        rows = super().call(ids, weights, training=training)
        return rows, ops.zeros_like(rows) + self.prior_log_std()

    def compute_output_shape(self, ids_shape: tuple) -> tuple:
        return (super().compute_output_shape(ids_shape),) * 2


@keras.saving.register_keras_serializable(package="tfrec")
class VariationalDense(VariationalEmbedding):
    """A dense layer whose kernel is the whole table. `kl_weight` is of shape (1,)."""

    def build(self, x_shape: tuple) -> None:
        super().build(x_shape)

    def call(self, x: Any, kl_weight: Any = None, training: bool = False) -> Any:  # type: ignore[override]
        weights = None if kl_weight is None else kl_weight[0] * ops.ones(self.input_dim)
        mean, std = self.posterior(self.embeddings, weights, None, training)
        if not training:
            return ops.matmul(x, mean)
        # Noise drawn for each output, and not once for the kernel, gives far steadier gradients.
        spread = ops.sqrt(ops.matmul(ops.square(x), ops.square(std)))
        return self.sample(ops.matmul(x, mean), spread)

    def compute_output_shape(self, x_shape: tuple) -> tuple:
        return (x_shape[0], self.output_dim)


@keras.saving.register_keras_serializable(package="tfrec")
class RaterHabits(keras.layers.Layer):
    """The direction of the audiences of what a user has seen, how much that is, and a 1."""

    def call(self, seen: Any, audiences: Any) -> Any:
        taste, count = pool(seen, audiences), ops.sum(seen, 1, keepdims=True)
        taste = taste * ops.rsqrt(ops.sum(ops.square(taste), 1, keepdims=True) + 1)
        activity = (
            ops.log(ops.maximum(count, FEWEST_RATINGS)) - USUAL_LOG_COUNT
        ) / LOG_COUNT_SPREAD
        return ops.concatenate([taste, activity, ops.ones_like(count)], 1)

    def compute_output_shape(self, seen_shape: tuple, audiences_shape: tuple) -> tuple:
        return (seen_shape[0], audiences_shape[-1] + 2)


@keras.saving.register_keras_serializable(package="tfrec")
class FoldIn(keras.layers.Layer):
    """A rater's p and bias, after one Newton step on the ratings that training has not seen.

    The user's `row` and the history's `factors` are both a vector and then a bias.
    """

    def build(self, row_shape: tuple) -> None:
        # Training sets this to 1. A model from a file of format 1 steps as if each gain were 1.
        self.reads_gain = self.add_weight(
            name="reads_gain", shape=(), initializer="zeros", trainable=False
        )

    def call(
        self,
        row: Any,
        log_prior: Any,
        gain: Any,
        seen: Any,
        factors: Any,
        deviation: Any = None,
        rated: Any = None,
        unfitted: Any = None,
    ) -> Any:
        dim = row.shape[1] - 1
        user, bias = tf.split(row, [dim, 1], 1)
        if deviation is None:  # in training, which sees them all
            return user, bias
        gain = 1 + self.reads_gain * (gain - 1)
        items, biases = tf.split(factors * ops.expand_dims(gain, 2), [dim, 1], 2)
        stiffness, bias_stiffness, _ = tf.split(
            NOISE_SHARE * ops.exp(-2 * log_prior), [dim, 1, -1], 1
        )
        errors, new = (
            deviation - ops.squeeze(biases, 2) - dots(user, items) - bias,
            rated * unfitted,
        )
        count = ops.sum(seen, 1, keepdims=True)
        shift = ops.sum(errors * new, 1, keepdims=True) / (count + bias_stiffness)
        step = pool((errors - shift) * new, items) / (pool(seen, ops.square(items)) + stiffness)
        return user + step, bias + shift

    def compute_output_shape(self, row_shape: tuple) -> tuple:
        return (row_shape[0], row_shape[1] - 1), (row_shape[0], 1)


@keras.saving.register_keras_serializable(package="tfrec")
class AttentionBlend(keras.layers.Layer):
    """Slot weights that lie between uniform ones and the given ones, by a learned amount."""

    def build(self, weights_shape: tuple) -> None:
        self.logit = self.add_weight(name="logit", shape=(), initializer="zeros")

    def call(self, weights: Any) -> Any:
        return 1 + (weights - 1) * ops.sigmoid(BLEND_PACE * self.logit)


@keras.saving.register_keras_serializable(package="tfrec")
class RatingScale(keras.layers.Layer):
    """Turns standard deviations from the mean into ratings."""

    def build(self, deviations_shape: tuple) -> None:
        self.mean, self.std = (
            self.add_weight(name=name, shape=(), initializer=start, trainable=False)
            for name, start in (("mean", "zeros"), ("std", "ones"))
        )

    def call(self, deviations: Any) -> Any:
        return self.mean + self.std * deviations
