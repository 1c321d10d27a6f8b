"""Collaborative deep learning: its arguments, its graph, and how it serves."""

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
from tfrec.models import pooled
from tfrec.models.base import Recommender
from tfrec.models.cdl import losses
from tfrec.models.cdl.batches import training_batches, validation_batches
from tfrec.models.cdl.solution import Alternate, Solution
from tfrec.models.definition import EVERY_KIND, Source, require
from tfrec.ranking.interface import Encoded, Items
from tfrec.ranking.query import Query
from tfrec.training import least_squares
from tfrec.training.batches import Batches
from tfrec.training.inputs import as_inputs, symbolic_inputs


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
            noise=noise,
            tied=tied,
            activation=activation,
            unit_code=activation != "sigmoid",
            dropout=dropout,
            input_dim=schema.items.width,
            seed=seed,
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
        settings = self.arguments
        if "held_out" in targets:
            error = losses.held_out_error(
                targets, self.vectors, self.solution, settings["user_penalty"]
            )
            return {"interactions": error}
        coupling = losses.coupling(outputs["code"], outputs["vector"], targets["coupled"])
        reconstruction = self._reconstruction_loss(inputs["words"], outputs["reconstruction"])
        terms = {
            "coupling": settings["item_penalty"] * coupling,
            "reconstruction": settings["reconstruction"] * tf.reduce_mean(reconstruction),
        }
        if settings["contrast"]:
            contrast = losses.contrast(outputs["code"], outputs["masked_code"])
            terms["contrast"] = settings["contrast"] * contrast
        return terms

    def _reconstruction_loss(self, words: tf.SparseTensor, logits: tf.Tensor) -> tf.Tensor:
        """Each item's, over the words of the batch, which stand in for the vocabulary."""
        target = tf.scatter_nd(words.indices, words.values, words.dense_shape)
        if "Vector" in self.schema.items.kinds:  # real values, not counts
            return tf.reduce_sum(tf.square(logits - target), 1)
        if self.arguments["activation"] == "sigmoid":
            return losses.word_by_word(target, logits)
        return losses.competing_words(target, logits)

    def fit_callbacks(
        self, batches: Batches | None, updating: bool
    ) -> list[keras.callbacks.Callback]:
        return [Alternate(self.sweep)]

    def codes(self) -> np.ndarray:
        """The autoencoder's code for every item index."""
        words = as_inputs({"words": self.data.items.features})["words"]
        return self.autoencoder.encode(words).numpy()

    def sweep(self) -> dict[str, float]:
        """Solves for users and then for items. Returns those terms of the loss, for each item."""
        return self.solution.sweep(
            self.data.likes, self.codes(), self.vectors.table, self.arguments
        )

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
        pairs = query.pairs()
        history, _ = pooled.vectors_and_biases(items, pairs.item)
        confidence = pairs.confidence * pairs.positive
        weights = least_squares.item_weights(history, confidence, self.solution.unobserved)
        return pooled.encoded_users(pool(weights, history), pairs, history, weights)

    def split_score(self, encoded: Encoded, items: Items, item: tf.Tensor) -> dict[str, tf.Tensor]:
        vector, popularity = pooled.vectors_and_biases(items, item)
        shares = encoded["weights"] * dots(vector, encoded["history"])
        return pooled.split(encoded, popularity, shares)
