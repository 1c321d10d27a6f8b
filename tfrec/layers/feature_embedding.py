from typing import Any

import keras
import tensorflow as tf

from tfrec.layers.variational_embedding import VariationalEmbedding


@keras.saving.register_keras_serializable(package="tfrec")
class FeatureEmbedding(VariationalEmbedding):
    """Embeds rows of sparse features: the weighted sum of their values' embeddings.

        z = sum_v x_v e_v

    It is a `VariationalEmbedding` of the values, in which each field has a prior of its own. A step
    reads only the values that its rows have.

    Args:
        input_dim: The number of feature values.
        output_dim: The length of an embedding.
        n_groups: The number of fields.
        log_prior: The logarithm of the priors' deviation at the start.
        seed: Seeds the noise.
        by_field: Whether each field gets a sum of its own.
        flipout: Gives each sum's noise a sign of its own. Set it where rows are multiplied by one
            another. Two rows with one value would otherwise match through the noise that they
            share, which inference lacks, and the means would learn nothing.

    Call arguments:
        features: x, a sparse tensor of shape (rows, input_dim).
        fields: The field of each of its entries, of shape (entries,).
        kl_weights: What each entry adds to the weight of its value's KL, of shape (entries,).

    Returns:
        z, of shape (rows, output_dim), or by field (rows, n_groups, output_dim).
    """

    def __init__(
        self,
        input_dim: int,
        output_dim: int,
        n_groups: int = 1,
        log_prior: float = -2.0,
        seed: int = 0,
        by_field: bool = False,
        flipout: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(input_dim, output_dim, n_groups, log_prior, seed, **kwargs)
        self.by_field, self.flipout = by_field, flipout

    def build(self, features_shape: tuple) -> None:
        super().build(features_shape)

    def call(  # type: ignore[override]
        self, features: Any, fields: Any, kl_weights: Any = None, training: bool = False
    ) -> Any:
        bags, values = tf.unstack(features.indices, axis=1)
        vectors, places = self.embed_once(values, fields, kl_weights, training)
        n_bags = features.dense_shape[0]
        if self.by_field:
            bags, n_bags = bags * self.n_groups + tf.cast(fields, tf.int64), n_bags * self.n_groups
        shape = [n_bags, tf.shape(vectors, tf.int64)[0]]
        compact = tf.SparseTensor(tf.stack([bags, places], 1), features.values, shape)
        sums = tf.sparse.sparse_dense_matmul(compact, vectors)
        if training and self.flipout:
            means, noise = tf.split(sums, 2, 1)
            draws = keras.random.uniform((tf.shape(sums)[0], 1), -1, 1, seed=self.seed_generator)
            sums = means + noise * tf.sign(draws)
        return tf.reshape(sums, [-1, *self.compute_output_shape(features.shape)[1:]])

    def embed_once(self, values: Any, fields: Any, kl_weights: Any, training: bool) -> tuple:
        """The embeddings of the distinct values, and each entry's place among them."""
        distinct, places = tf.unique(tf.cast(values, tf.int32), tf.int64)
        if not training or kl_weights is None:
            return super().call(distinct, training=training), places
        weights = tf.math.unsorted_segment_sum(kl_weights, places, tf.size(distinct))
        groups = tf.math.unsorted_segment_max(fields, places, tf.size(distinct))
        return super().call(distinct, weights, groups, training), places

    def sample(self, mean: Any, std: Any) -> Any:
        """With flipout, the means and the noise side by side."""
        return tf.concat([mean, self.noise(std)], 1) if self.flipout else super().sample(mean, std)

    def compute_output_shape(self, features_shape: tuple) -> tuple:
        return (features_shape[0], *[self.n_groups] * self.by_field, self.output_dim)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"by_field": self.by_field, "flipout": self.flipout}
