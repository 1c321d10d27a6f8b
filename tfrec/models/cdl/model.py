"""Collaborative deep learning: its arguments, and the two halves of its training."""

from collections.abc import Sequence
from typing import Any, ClassVar

import keras
import numpy as np
import tensorflow as tf

from tfrec.data.dataset import Dataset
from tfrec.data.encoded import EncodedData
from tfrec.data.features import Text, Vector
from tfrec.layers import StackedDenoisingAutoencoder
from tfrec.models.arguments import EVERY_KIND, Range, Source, require
from tfrec.models.base import Recommender
from tfrec.models.cdl import network
from tfrec.models.cdl.batches import text_batches
from tfrec.models.factors import Factors, default_penalty
from tfrec.ranking.interface import Encoded
from tfrec.runtime import refuse_replicas
from tfrec.training.batches import Batches
from tfrec.training.inputs import as_inputs

EPOCHS = 10
LEAST_PENALTY = 8.0  # with few events, this keeps items near their codes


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
        user_penalty: The paper's lambda_u. By default it rises with the numbers of events that
            users and items have, as that of `ALS` does.
        item_penalty: lambda_v, which ties an item's vector to its code.
        reconstruction: lambda_n, the weight of reconstructing the words.
        contrast: The weight of matching a document's masked and unmasked halves within a batch.
        popularity: Whether to add popularity where histories are too short to teach it.
        learning_rate: The default optimizer's step size.
        seed: Seeds all that is random.
        **kwargs: Keras's own, such as `name`.

    Examples:
        >>> model = CDL(train)
        >>> model.fit(train)
        >>> model.recommend("new reader", history=[17, 42])
    """

    uses = {"item": EVERY_KIND}  # noqa: RUF012
    score_scale = "linear"
    search_space: ClassVar = {
        "dim": (64, 128, 256),
        "user_penalty": Range(1.0, 64.0),
        "item_penalty": Range(0.25, 16.0),
        "unobserved": Range(0.005, 0.5),
    }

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
        user_penalty: float | None = None,
        item_penalty: float = 1.0,
        reconstruction: float = 0.01,
        contrast: float = 0.1,
        popularity: bool = True,
        learning_rate: float = 0.02,
        seed: int = 0,
        **kwargs: Any,
    ) -> None:
        require(
            unobserved, "unobserved", unobserved is None or 0 < unobserved < 1, "between 0 and 1"
        )
        require(user_penalty, "user_penalty", user_penalty is None or user_penalty > 0, "above 0")
        require(item_penalty, "item_penalty", item_penalty > 0, "above 0")
        schema = self.store_data(data)
        if not schema.items.names:
            raise ValueError(
                'CDL needs item features, such as item_features={"plot": tfrec.Text()}.'
            )
        refuse_replicas(self)
        autoencoder = StackedDenoisingAutoencoder(
            [*hidden, dim],
            noise=noise,
            tied=tied,
            activation=activation,
            unit_code=activation != "sigmoid",
            dropout=dropout,
            input_dim=schema.items.width,
            seed=seed,
            name="autoencoder",
        )
        weights = {"coupling": item_penalty, "reconstruction": reconstruction, "contrast": contrast}
        factors = Factors(schema, dim, unobserved, LEAST_PENALTY, item_penalty, popularity, seed)
        self.network = network.Network(schema, autoencoder, factors, weights)
        options: dict[str, Any] = {"learning_rate": learning_rate, "seed": seed} | kwargs
        super().__init__(factors.towers, self.network.read_texts, **options)
        self.autoencoder, self.factors, self.user_penalty = autoencoder, factors, user_penalty

    @classmethod
    def suits(cls, data: Dataset) -> bool:
        return any(isinstance(x, Text | Vector) for x in data.item_features.values())

    def default_epochs(self, steps: int, updating: bool) -> int:
        return 1 if updating else EPOCHS

    def batches(self, data: EncodedData, chosen: np.ndarray, batch_size: int | None) -> Batches:
        return text_batches(data, batch_size)

    def loss_terms(self, targets: dict, outputs: dict) -> dict[str, tf.Tensor]:
        return self.network.loss_terms(targets, outputs)

    def solve(self) -> dict[str, float]:
        """Solves for users and then for items. Returns those terms of the loss, for each item."""
        # It is the product of the two penalties that says which factors are kept.
        suited = default_penalty(self.data.likes) ** 2 / self.factors.item_penalty
        self.factors.user_penalty = self.user_penalty or max(LEAST_PENALTY, suited)
        return self.factors.sweep(self.data.likes, self.codes())

    def codes(self) -> np.ndarray:
        """The autoencoder's code for every item index."""
        words = as_inputs({"words": self.data.items.features})["words"]
        return self.autoencoder.encode(words).numpy()

    def after_extend(self, old: "CDL") -> None:
        """An item's vector is linear in its code, so new and changed texts need no solver."""
        change, before = self.codes(), old.codes()
        change[: len(before)] -= before
        self.factors.vectors.table.assign_add(tf.matmul(change, self.factors.whitening.shrinkage))

    def split_score(self, encoded: Encoded, item: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        return self.factors.split_score(encoded, item)
