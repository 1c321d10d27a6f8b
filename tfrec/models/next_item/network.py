"""NextItem's equations.

e_i = unit(id embedding + features' embeddings)        h_s = FadingSums(e of the history)
q = TimeScaleGate(h)                                    score(i) = sharpness <q, e_i> + b_i

An item of the history also gets a repeat term. With an empty history, an item's score is
the log of its count.
"""

from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf
from keras import ops

from tfrec.data.schema import Schema
from tfrec.layers import FadingSums, Lookup, RepeatLogits, TimeScaleGate
from tfrec.layers.products import dots, normalised, same_pairs
from tfrec.models.towers import Inputs, Spec, Tensors, Towers, history_split
from tfrec.ranking.interface import Encoded, prefixed

START_SPREAD = 0.05  # of each number of an embedding
HOUR = 3_600.0


@keras.saving.register_keras_serializable(package="tfrec")
class ItemDirection(keras.layers.Layer):
    """An item's direction and bias, from the sum of its id's and its features' embeddings."""

    def __init__(self, n_items: int, n_values: int, dim: int, seed: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.n_items, self.n_values, self.dim, self.seed = n_items, n_values, dim, seed
        self.ids, self.values = self.tables = [
            self.add_weight(
                name=name,
                shape=(rows, dim + 1),
                initializer=keras.initializers.RandomNormal(0, START_SPREAD, seed + offset),
            )
            for offset, (name, rows) in enumerate({"ids": n_items, "values": n_values}.items())
        ]
        self.feature_scale = self.add_weight(
            name="feature_scale", shape=(), initializer="ones", trainable=False
        )
        self.built = True

    def call(self, items: Any, features: Any) -> Any:
        bags, values = tf.unstack(features.indices, axis=1)
        # A step moves only these values' rows. Padding is always one, since an empty gradient
        # crashes TensorFlow on several devices.
        distinct, places = tf.unique(tf.pad(values, [[1, 0]]), tf.int64)
        shape = [features.dense_shape[0], tf.size(distinct, tf.int64)]
        compact = tf.SparseTensor(
            tf.stack([bags, places[1:]], 1), features.values * self.feature_scale, shape
        )
        described = tf.sparse.sparse_dense_matmul(compact, tf.gather(self.values.value, distinct))
        vectors, biases = tf.split(tf.gather(self.ids.value, items) + described, [self.dim, 1], 1)
        return normalised(vectors), biases

    def compute_output_shape(self, items_shape: tuple) -> tuple:
        return (items_shape[0], self.dim), (items_shape[0], 1)

    def get_config(self) -> dict[str, Any]:
        names = ("n_items", "n_values", "dim", "seed")
        return super().get_config() | {name: getattr(self, name) for name in names}


@keras.saving.register_keras_serializable(package="tfrec")
class StepsBack(keras.layers.Layer):
    """Each event's position in a history, from the column "gap".

    Events of one time share a position. Any other is a step further back than the one after it,
    and `pause` more steps for each unit of log(1 + hours between them).
    """

    def __init__(self, pause: float, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.pause = pause

    def call(self, gaps: Any) -> Any:
        steps = tf.abs(tf.sign(gaps))
        if self.pause:
            steps += self.pause * tf.math.log(1 + tf.nn.relu(gaps) / HOUR)
        return tf.cumsum(steps, axis=1)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"pause": self.pause}


@keras.saving.register_keras_serializable(package="tfrec")
class UserVector(keras.layers.Layer):
    """What meets an item's direction, bias and popularity. Only an empty history reads the last."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        # It turns cosines into logits. It is set from the data, since a learned one overfits.
        self.sharpness = self.add_weight(
            name="sharpness", shape=(), initializer="ones", trainable=False
        )

    def call(self, directions: Any, weights: Any) -> Any:
        known = tf.reshape(tf.sign(tf.reduce_max(weights, 2)), [-1, 1])
        return tf.concat([known * self.sharpness * directions, known, 1 - known], 1)

    def compute_output_shape(self, directions_shape: tuple) -> tuple:
        return (directions_shape[0], directions_shape[1] + 2)


class Network:
    """The layers, as the towers join them for one request and as training does for every event."""

    def __init__(
        self, schema: Schema, dim: int, rates: Sequence[float], pause: float, seed: int
    ) -> None:
        self.dim = dim
        self.items = ItemDirection(schema.items.rows, schema.items.width, dim, seed, name="items")
        self.popularity = Lookup(schema.items.rows, 1, name="popularity")
        self.steps = StepsBack(pause, name="steps")
        self.fading = FadingSums(rates, name="fading")
        self.gate = TimeScaleGate(dim, seed, name="gate")
        self.vector = UserVector(name="user_vector")
        self.repeats = RepeatLogits(name="repeats")
        self.firsts = FirstOfItem(name="firsts")
        self.towers = Towers.of(schema, self.item, self.user)

    def item(self, x: Inputs) -> Tensors:
        directions, biases = self.items(x["item"], x["item_features"])
        vectors = ops.concatenate([directions, biases, self.popularity(x["item"])], 1)
        return {"vector": vectors, "similar": directions}

    def user(self, x: Inputs) -> Tensors:
        found = self._queries(x["history"], *self._history(x))
        return found | {"repeats": ops.squeeze(found["repeats"], 1) * self.firsts(x["history"])}

    def _history(self, x: Tensors) -> tuple[Any, Any, Any]:
        directions = ops.split(x["history_vector"], [self.dim], 2)[0]
        return directions, self.steps(x["gap"]), ops.expand_dims(x["liked"], 1)

    def _queries(
        self, items: Any, history: Any, positions: Any, weights: Any, dropout_mask: Any = None
    ) -> Tensors:
        faded = self.fading(history, positions, weights)
        direction = self.gate(faded["sums"], dropout_mask=dropout_mask)
        return {
            "vector": self.vector(direction, weights),
            "repeats": self.repeats(direction, faded["coefficients"], items),
        }

    def every_event(self, x: Inputs) -> Tensors:
        """The training graph: for each event of the rows, the user's outputs just before it."""
        tables = self.towers.item.joined_to(x)
        events = x.add("events", Spec((None,), "int32"))
        history = Rows()(tables["similar"], events) * x.add("event_mask", Spec((None, self.dim)))
        queries = self._queries(
            events,
            history,
            self.steps(x.add("gap", Spec((None,)))),
            x.add("visible", Spec((None, None))),
            x.add("gate_mask", Spec((self.dim,))),
        )
        return prefixed("user", queries) | {"item_vector": tables["vector"]}

    def prepare_split(self, encoded: Encoded) -> Encoded:
        items, history = encoded["inputs"]["history"], self._history(encoded["inputs"])
        repeats = same_pairs(items), self.firsts.call(items)
        return encoded | {"prepared": (history[0], self.fading.call(*history), *repeats)}

    def split_score(self, encoded: Encoded, item: Tensors) -> Tensors:
        history, faded, same, is_newest = encoded["prepared"]
        target = item["vector"][:, 0, : self.dim]
        sums, coefficients = [x[:, 0] for x in faded["sums"]], faded["coefficients"]
        relevance = self.gate.relevance(sums, self.vector.sharpness * target)
        shares = tf.add_n(
            [a[:, 0] * dots(r, history) for a, r in zip(coefficients, relevance, strict=True)]
        )
        baseline = dots(encoded["vector"], item["vector"]) - tf.reduce_sum(shares, 1, keepdims=True)
        # An item that came up several times gets one share, at its newest event.
        split = history_split(encoded, baseline, dots(shares, same) * is_newest)
        return split | {"history_items": split["history_items"] * tf.cast(is_newest, tf.int32)}


@keras.saving.register_keras_serializable(package="tfrec")
class Rows(keras.layers.Layer):
    """A table's rows at indices of any shape."""

    def call(self, table: Any, indices: Any) -> Any:
        return tf.gather(table, indices)

    def compute_output_shape(self, table_shape: tuple, indices_shape: tuple) -> tuple:
        return (*indices_shape, table_shape[1])


@keras.saving.register_keras_serializable(package="tfrec")
class FirstOfItem(keras.layers.Layer):
    """1 for each event that is the first in its row to have its item, and 0 for padding."""

    def call(self, items: Any) -> Any:
        first = tf.argmax(same_pairs(items), 2, tf.int32)
        return tf.cast(tf.equal(first, tf.range(tf.shape(items)[1])) & (items > 0), tf.float32)

    def compute_output_shape(self, items_shape: tuple) -> tuple:
        return items_shape
