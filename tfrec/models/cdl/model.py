"""Collaborative deep learning: its graph, its two alternating updates, and how it serves."""

from collections.abc import Sequence
from typing import Any, ClassVar

import keras
import numpy as np
import tensorflow as tf

from tfrec.data.dataset import Dataset
from tfrec.data.encoded import EncodedData
from tfrec.data.features import Text, Vector
from tfrec.layers import Lookup, StackedDenoisingAutoencoder
from tfrec.layers.products import dots, pool
from tfrec.models.base import Recommender
from tfrec.models.cdl.batches import training_batches, validation_batches
from tfrec.models.definition import EVERY_KIND, Source, require
from tfrec.ranking.interface import Encoded, Items
from tfrec.ranking.query import Query
from tfrec.training import least_squares
from tfrec.training.batches import Batches
from tfrec.training.inputs import as_inputs, symbolic_inputs

TEMPERATURE = 0.11  # of the contrast between a document's two halves
POPULARITY = 0.15  # of a lone history item's own score, for each unit of log popularity


@keras.saving.register_keras_serializable(package="tfrec")
class CDL(Recommender):
    """Collaborative deep learning (Wang, Wang and Yeung, KDD 2015).

    An item's vector is the autoencoder's code for its text, moved by who chose the item. Each
    epoch trains the autoencoder towards those vectors, and then solves for users and items.

    Args:
        data: The training `Dataset`, with at least one item feature.
        dim: The length of the code and the vectors.
        hidden: The widths of the encoder's layers before the code.
        activation: "sigmoid" is the paper's network, with a sigmoid code and cross-entropy for each
            word. With any other, the code has unit length and words compete in a softmax.
        noise: The share of words that is masked.
        dropout: The dropout rate of the hidden layers.
        tied: Whether the decoder shares the encoder's weights.
        unobserved: b, the confidence in a pair with no interaction, against 1 for one with. By
            default it rises with the density of the data.
        user_penalty: The paper's lambda_u.
        item_penalty: lambda_v, which ties an item's vector to its code.
        reconstruction: lambda_n, the weight of reconstructing the words.
        contrast: The weight of matching a document's masked and unmasked halves within a batch.
        popularity: Whether to add popularity where histories are too short to teach it.
        learning_rate: The default optimizer's step size.
        seed: Seeds all that is random.

    Example:
        >>> model = CDL(train)
        >>> model.fit(train)
        >>> model.recommend("new reader", history=[17, 42])
    """

    uses: ClassVar = {"item": EVERY_KIND}
    distributes = False
    logged_terms = ("reconstruction", "contrast", "coupling")

    def __init__(
        self,
        data: Source,
        dim: int = 256,
        hidden: Sequence[int] = (),
        activation: str = "tanh",
        noise: float = 0.5,
        dropout: float = 0.0,
        tied: bool = True,
        unobserved: float | None = None,
        user_penalty: float = 8.0,
        item_penalty: float = 1.0,
        reconstruction: float = 0.01,
        contrast: float = 0.1,
        popularity: bool = True,
        learning_rate: float = 0.02,
        seed: int = 0,
    ) -> None:
        require(
            unobserved, "unobserved", unobserved is None or 0 < unobserved < 1, "between 0 and 1"
        )
        require(user_penalty, "user_penalty", user_penalty > 0, "above 0")
        require(item_penalty, "item_penalty", item_penalty > 0, "above 0")
        schema = self.hold(data)
        if not schema.items.names:
            raise ValueError(
                'CDL needs item features, such as item_features={"plot": tfrec.Text()}.'
            )
        self.autoencoder = StackedDenoisingAutoencoder(
            [*hidden, dim],
            noise,
            tied,
            activation,
            activation != "sigmoid",
            dropout,
            schema.items.width,
            seed,
        )
        self.vectors = Lookup(schema.items.rows, dim)
        self.solution = Solution(schema.items.rows, dim)
        x = symbolic_inputs({"item": "int32", "columns": "int32", "words": "sparse"})
        outputs = self.autoencoder(x["words"], x["columns"]) | {"vector": self.vectors(x["item"])}
        super().__init__(inputs=x, outputs=outputs, name="cdl")

    @classmethod
    def suits(cls, data: Dataset) -> bool:
        return any(isinstance(x, Text | Vector) for x in data.item_features.values())

    # Training

    def default_epochs(self, steps: int, updating: bool) -> int:
        return 1 if updating else 10

    def batches(
        self, data: EncodedData, chosen: np.ndarray, batch_size: int | None, training: bool
    ) -> Batches:
        return training_batches(data, batch_size) if training else validation_batches(data, chosen)

    def loss_terms(self, inputs: dict, targets: dict, outputs: Any) -> dict[str, tf.Tensor]:
        """The network's terms, for each item. In validation, the error on held-out pairs alone."""
        if "held_out" in targets:
            return {"interactions": self._held_out_error(targets)}
        settings, code, vector = self.arguments, outputs["code"], outputs["vector"]
        solved = tf.cast(
            tf.reduce_any(vector != 0, 1), tf.float32
        )  # none is before the first sweep
        distance = tf.reduce_sum(tf.square(vector - code), 1) * targets["coupled"] * solved
        terms = {
            "coupling": settings["item_penalty"] * tf.reduce_mean(distance),
            "reconstruction": settings["reconstruction"]
            * self._reconstruction(inputs["words"], outputs["reconstruction"]),
        }
        if settings["contrast"]:
            matches = tf.matmul(code, outputs["masked_code"], transpose_b=True) / TEMPERATURE
            surprise = (
                tf.reduce_logsumexp(matches, 1)
                - tf.reduce_sum(code * outputs["masked_code"], 1) / TEMPERATURE
            )
            terms["contrast"] = settings["contrast"] * tf.reduce_mean(surprise)
        return terms

    def _reconstruction(self, words: tf.SparseTensor, logits: tf.Tensor) -> tf.Tensor:
        """Over the words of the batch, which stand in for the vocabulary."""
        target = tf.scatter_nd(words.indices, words.values, words.dense_shape)
        if "Vector" in self.schema.items.kinds:  # real values, not counts
            return tf.reduce_mean(tf.reduce_sum(tf.square(logits - target), 1))
        if self.arguments["activation"] == "sigmoid":
            target = tf.math.divide_no_nan(target, tf.reduce_max(target, 1, keepdims=True))
            return tf.reduce_mean(
                tf.reduce_sum(tf.nn.sigmoid_cross_entropy_with_logits(target, logits), 1)
            )
        target = tf.math.divide_no_nan(target, tf.reduce_sum(target, 1, keepdims=True))
        return tf.reduce_mean(tf.nn.softmax_cross_entropy_with_logits(target, logits))

    def _held_out_error(self, targets: dict) -> tf.Tensor:
        whitener, unobserved = self.solution.whitener, self.solution.unobserved
        history, held_out = (
            tf.matmul(self.vectors(targets[name]), whitener) for name in ("history", "held_out")
        )
        weights = least_squares.item_weights(history, targets["history_confidence"], unobserved)
        users = pool(weights, history)
        scores, confidence = dots(users, held_out), targets["held_out_confidence"]
        # b times the squared scores of all items (by the whitener's definition) but the history's.
        penalised = self.arguments["user_penalty"] * tf.square(tf.matmul(users, whitener))
        own = unobserved * tf.square(dots(users, history)) * tf.sign(targets["history_confidence"])
        squares = tf.reduce_sum(tf.square(users) - penalised, 1) - tf.reduce_sum(own, 1)
        squares += tf.reduce_sum(confidence * tf.square(scores), 1)
        # Fewer pairs are held out than trained on, so each user's scores get their best scale.
        explained = tf.square(tf.nn.relu(tf.reduce_sum(confidence * scores, 1))) / (squares + 1e-9)
        return (tf.reduce_sum(confidence) - tf.reduce_sum(explained)) / targets["count"]

    def fit_callbacks(
        self, batches: Batches | None, updating: bool
    ) -> list[keras.callbacks.Callback]:
        return [Alternate()]

    def codes(self) -> np.ndarray:
        """The autoencoder's code for every item index."""
        return self.autoencoder.encode(
            as_inputs({"words": self.data.items.features})["words"]
        ).numpy()

    def sweep(self) -> dict[str, float]:
        """Solves for users and then for items. Returns those terms of the loss, for each item."""
        settings, likes, codes = self.arguments, self.data.likes, self.codes()
        by_item = likes.T.tocsr()
        n_users, n_items = (int(np.count_nonzero(np.diff(x.indptr))) or 1 for x in (likes, by_item))
        density = likes.nnz / n_users / likes.shape[1]
        b = settings["unobserved"] or float(np.clip(20 * density, 0.01, 0.3))
        vectors = self.vectors.table.numpy()
        if not vectors.any():  # zeros would stay zeros, so an item with no text starts at random
            noise = np.random.default_rng(self.seed).standard_normal(codes.shape, np.float32)
            vectors = np.where(codes.any(1, keepdims=True), codes, noise / codes.shape[1] ** 0.5)
        users, _ = least_squares.solve_rows(likes, vectors, b, settings["user_penalty"])
        vectors, whitener = least_squares.solve_rows(
            by_item, users, b, settings["item_penalty"], codes
        )
        self.vectors.table.assign(vectors)
        self.solution.unobserved.assign(b)
        self.solution.shrinkage.assign(settings["item_penalty"] * tf.matmul(whitener, whitener))
        self.solution.whitener.assign(least_squares.whitener(vectors, b, settings["user_penalty"]))
        # Even without it in the score, a trace of popularity orders the list of an empty history.
        weight = POPULARITY * settings["popularity"] * (n_users / max(likes.nnz, 1)) ** 2 + 1e-5
        counts = np.diff(by_item.indptr)
        typical = (
            tf.reduce_sum(tf.square(tf.matmul(vectors[counts > 0], self.solution.whitener)))
            / n_items
        )
        self.solution.popularity.assign(weight * typical / (1 + typical) * np.log1p(counts))
        terms = {"interactions": least_squares.error(likes, users, vectors, b)}
        terms["user_penalty"] = settings["user_penalty"] * float(np.square(users).sum())
        return {name: total / len(vectors) for name, total in terms.items()}

    def after_extend(self, old: "CDL") -> None:
        """An item's vector is linear in its code, so new and changed texts need no solver."""
        change, before = self.codes(), old.codes()
        change[: len(before)] -= before
        self.vectors.table.assign_add(tf.matmul(change, self.solution.shrinkage))

    # Serving

    def item_tables(self) -> dict[str, np.ndarray]:
        """The table "vector" is the whitened vector, and then the popularity term."""
        vectors = self.vectors.table.numpy()
        whitened = tf.matmul(vectors, self.solution.whitener).numpy()
        return {
            "vector": np.column_stack([whitened, self.solution.popularity.numpy()]),
            "similar": vectors,
        }

    def encode_users(self, query: Query, items: Items) -> Encoded:
        pairs, dim = query.pairs(), self.arguments["dim"]
        history = tf.split(items["vector"].rows(pairs.item), [dim, 1], 2)[0]
        weights = least_squares.item_weights(
            history, pairs.confidence * pairs.positive, self.solution.unobserved
        )
        vector = tf.pad(pool(weights, history), [[0, 0], [0, 1]], constant_values=1.0)
        liked = pairs.item * tf.cast(pairs.positive, tf.int32)
        return {"vector": vector, "history": history, "weights": weights, "liked": liked}

    def split_score(self, encoded: Encoded, items: Items, item: tf.Tensor) -> dict[str, tf.Tensor]:
        vector, popularity = tf.split(items["vector"].rows(item), [self.arguments["dim"], 1], 1)
        shares = encoded["weights"] * dots(vector, encoded["history"])
        return {"parts": popularity, "history_items": encoded["liked"], "history_parts": shares}


class Solution(keras.layers.Layer):
    """What the last sweep leaves for serving. It stays fixed as the model is extended."""

    def __init__(self, n_items: int, dim: int) -> None:
        super().__init__()
        shapes = {
            "whitener": (dim, dim),
            "shrinkage": (dim, dim),
            "unobserved": (),
            "popularity": (n_items,),
        }
        self.whitener, self.shrinkage, self.unobserved, self.popularity = (
            self.add_weight(name=name, shape=shape, initializer="zeros", trainable=False)
            for name, shape in shapes.items()
        )
        self.built = True


class Alternate(keras.callbacks.Callback):
    """Runs the least-squares sweep after an epoch's last batch, and logs its terms."""

    terms: dict[str, float]

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        if batch + 1 == self.params["steps"] or self.model.stop_training:
            self.terms = self.model.sweep()

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self.terms = {}

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        terms = self.terms or self.model.sweep()
        logs.update(terms, loss=logs["loss"] + sum(terms.values()))
