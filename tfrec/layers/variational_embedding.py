from typing import Any

import keras
import numpy as np
from keras import ops

from tfrec.tensors import overwrite

# Log standard deviations are stored divided by this, so that they move faster than the means.
_PACE = 3.0
_FIRST_SPREAD = -0.5  # a row's log standard deviation at the start, relative to its prior's


@keras.saving.register_keras_serializable(package="tfrec")
class VariationalEmbedding(keras.layers.Layer):
    """An embedding that learns how strongly to regularise itself (mean-field variational Bayes).

    Each entry has a mean m and a deviation s, and each group of rows has a prior deviation p for
    each dimension. Training sees m + s * noise and adds to the layer's losses

        sum_rows weight * KL(N(m, s^2) || N(0, p^2))

    So a rare id stays near 0, and a dimension or group that explains nothing is switched off.
    Inference sees m.

    Args:
        input_dim: The number of rows.
        output_dim: The length of a row.
        n_groups: The number of groups with priors of their own.
        log_prior: The logarithm of p at the start.
        seed: Seeds the noise.

    Call arguments:
        ids: Distinct rows, of shape (n,).
        weights: The weight of each row's KL, of shape (n,). For a loss that is a mean over N
            events, use 1 / (N * the chance that a batch has the row).
        groups: The group of each row, of shape (n,).

    Returns:
        The rows, of shape (n, output_dim).
    """

    def __init__(
        self,
        input_dim: int,
        output_dim: int,
        n_groups: int = 1,
        log_prior: float = -2.0,
        seed: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.input_dim, self.output_dim, self.n_groups = input_dim, output_dim, n_groups
        self.log_prior, self.seed = log_prior, seed
        self.seed_generator = keras.random.SeedGenerator(seed)

    def build(self, ids_shape: tuple) -> None:
        # Means and deviations share a table, so a step gathers and updates it once.
        shape = (self.input_dim, 2 * self.output_dim)
        self.embeddings = self.add_weight(name="embeddings", shape=shape, initializer="zeros")
        self.prior = self.add_weight(
            name="prior", shape=(self.n_groups, self.output_dim), initializer="zeros"
        )

    @property
    def tables(self) -> list[keras.Variable]:
        """The weights of which a step touches only some rows, for `RowAdam`."""
        return [self.embeddings]

    def call(
        self, ids: Any, weights: Any = None, groups: Any = None, training: bool = False
    ) -> Any:
        mean, std = self.posterior(
            ops.take(self.embeddings, ids, axis=0), weights, groups, training
        )
        return self.sample(mean, std) if training else mean

    def means(self, ids: Any) -> Any:
        """The rows as inference sees them."""
        return ops.take(self.embeddings, ids, axis=0)[:, : self.output_dim]

    def start_from(self, means: Any) -> None:
        """Sets all the means, and widens the priors where they would not cover them."""
        self.embeddings.assign(ops.concatenate([means, self.embeddings[:, self.output_dim :]], 1))
        variances = ops.mean(ops.square(means), 0) + ops.exp(2 * self.log_prior)
        log_std = ops.broadcast_to(ops.log(variances) / 2, self.prior.shape)
        self.prior.assign((log_std - self.log_prior) / _PACE)

    def set_column(self, column: int, mean: Any, variance: Any, prior_variance: Any) -> None:
        """Sets one dimension's posterior in every row, and its prior in every group."""
        table, prior = self.embeddings.numpy(), self.prior.numpy()
        table[:, column] = mean
        log_std = np.log(variance) / 2 - self.log_prior - _FIRST_SPREAD
        table[:, self.output_dim + column] = log_std / _PACE
        prior[:, column] = (np.log(prior_variance) / 2 - self.log_prior) / _PACE
        overwrite(self.embeddings, table)
        self.prior.assign(prior)

    def sample(self, mean: Any, std: Any) -> Any:
        return mean + self.noise(std)

    def noise(self, std: Any) -> Any:
        # Uniform noise of unit variance trains as well as normal noise, and is quicker.
        bound = 3**0.5
        return std * keras.random.uniform(ops.shape(std), -bound, bound, seed=self.seed_generator)

    def posterior(self, rows: Any, weights: Any, groups: Any, training: bool) -> tuple[Any, Any]:
        """The means and deviations of rows of the table. In training their KL becomes a loss."""
        mean, spread = ops.split(rows, 2, axis=1)
        log_std = spread * _PACE + (self.log_prior + _FIRST_SPREAD)
        std = ops.exp(log_std)
        if training and weights is not None:
            # Sum over each group's rows first: the prior then meets only [groups, dim] numbers.
            shares = ops.expand_dims(weights, 0)
            if groups is not None:
                shares = shares * ops.one_hot(groups, self.n_groups, axis=0)
            squares = ops.matmul(shares, ops.square(mean) + ops.square(std))
            log_prior = self.prior_log_std()
            divergence = ops.sum(shares, 1, keepdims=True) * (log_prior - 0.5) - ops.matmul(
                shares, log_std
            )
            self.add_loss(ops.sum(divergence + 0.5 * squares * ops.exp(-2 * log_prior)))
        return mean, std

    def prior_log_std(self) -> Any:
        return self.prior * _PACE + self.log_prior

    def compute_output_shape(self, ids_shape: tuple) -> tuple:
        return (ids_shape[0], self.output_dim)

    def get_config(self) -> dict[str, Any]:
        names = ("input_dim", "output_dim", "n_groups", "log_prior", "seed")
        return super().get_config() | {name: getattr(self, name) for name in names}
