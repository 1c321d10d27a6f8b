"""Between a grid of users by targets, and the rows that DUMN's classifier reads."""

from typing import Any

import keras
import tensorflow as tf

from tfrec.layers import FeatureEmbedding


@keras.saving.register_keras_serializable(package="tfrec")
class OnGrid(keras.layers.Layer):
    """Repeats [users or 1, targets or 1, width] tensors until they all have the whole grid."""

    def call(self, parts: dict[str, Any]) -> dict[str, Any]:
        zeros = sum(tf.zeros_like(tf.split(x, [1, -1], 2)[0]) for x in parts.values())
        return {name: values + zeros for name, values in parts.items()}

    def compute_output_shape(self, parts_shape: dict) -> dict:
        return {name: (None, None, shape[2]) for name, shape in parts_shape.items()}


@keras.saving.register_keras_serializable(package="tfrec")
class GridToRows(keras.layers.Layer):
    """A row for each place of the grid. In training only its `cells` are real, and kept."""

    def call(self, grids: dict[str, Any], cells: Any = None) -> dict[str, Any]:
        rows = {name: tf.reshape(x, [-1, x.shape[2]]) for name, x in grids.items()}
        return rows if cells is None else {name: tf.gather(x, cells) for name, x in rows.items()}

    def compute_output_shape(self, grids_shape: dict) -> dict:
        return {name: (None, shape[2]) for name, shape in grids_shape.items()}


@keras.saving.register_keras_serializable(package="tfrec")
class RowsToGrid(keras.layers.Layer):
    """Each row's number in its place among the targets, or for training's `cells` in one line."""

    def call(self, rows: Any, targets: Any, cells: Any = None) -> Any:
        return tf.reshape(rows, [-1, tf.shape(targets)[1]] if cells is None else [1, -1])

    def compute_output_shape(self, rows_shape: tuple) -> tuple:
        return (None, None)


@keras.saving.register_keras_serializable(package="tfrec")
class ContextEmbedding(FeatureEmbedding):
    """A `FeatureEmbedding` of values that are padded, [users, impressions, n], and not sparse."""

    def build(self, values_shape: tuple) -> None:
        super().build(values_shape)

    def call(  # type: ignore[override]
        self,
        values: Any,
        weights: Any,
        fields: Any = None,
        kl_weights: Any = None,
        training: bool = False,
    ) -> Any:
        if training:
            ids, groups, kl = (
                x if x is None else tf.reshape(x, [-1]) for x in (values, fields, kl_weights)
            )
            vectors = tf.gather(*self.embed_once(ids, groups, kl, training))
        else:
            vectors = self.means(tf.reshape(values, [-1]))
        vectors = tf.reshape(vectors, tf.concat([tf.shape(values), [self.output_dim]], 0))
        sums = tf.reduce_sum(vectors * tf.expand_dims(weights, 3), 2)
        return tf.ensure_shape(sums, [None, None, self.output_dim])

    def compute_output_shape(self, values_shape: tuple) -> tuple:
        return (*values_shape[:2], self.output_dim)
