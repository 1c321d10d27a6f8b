"""Collaborative deep learning: its arguments, and the two halves of its training."""

from collections.abc import Sequence
from functools import partial
from typing import Any, ClassVar

import keras
import numpy as np
import tensorflow as tf

from tfrec.data.dataset import Dataset
from tfrec.data.encoded import EncodedData
from tfrec.data.features import Text, Vector
from tfrec.data.mapped import chunks, joined
from tfrec.layers import StackedDenoisingAutoencoder
from tfrec.models.arguments import EVERY_KIND, Range, Source, require
from tfrec.models.base import Recommender
from tfrec.models.cdl import network
from tfrec.models.cdl.batches import text_batches
from tfrec.models.cdl.forms import FORMS
from tfrec.models.cdl.pretraining import outside_strategy, pretrain
from tfrec.models.factors import Factors, default_penalty
from tfrec.ranking.interface import Encoded
from tfrec.training.batches import Batches
from tfrec.training.inputs import as_inputs

LEAST_PENALTY = 8.0  # with few events, this keeps items near their codes
CODE_COST = 32  # an item takes the memory of so many events while it is encoded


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
        form: Where the settings that are None come from. "default" is the more accurate and
            quicker. "paper" is the paper's network at depth 2, with pre-training and weight decay.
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
        dim: int | None = None,
        hidden: Sequence[int] | None = None,
        activation: str | None = None,
        noise: float | None = None,
        dropout: float | None = None,
        tied: bool = True,
        unobserved: float | None = None,
        user_penalty: float | None = None,
        item_penalty: float | None = None,
        reconstruction: float | None = None,
        contrast: float | None = None,
        popularity: bool | None = None,
        learning_rate: float | None = None,
        seed: int = 0,
        form: str = "default",
        **kwargs: Any,
    ) -> None:
        require(form, "form", tuple(FORMS))
        require(
            unobserved, "unobserved", unobserved is None or 0 < unobserved < 1, "between 0 and 1"
        )
        for name, penalty in (("user_penalty", user_penalty), ("item_penalty", item_penalty)):
            require(penalty, name, penalty is None or penalty > 0, "above 0")
        settings = FORMS[form].with_given(
            dim=dim,
            hidden=hidden,
            activation=activation,
            noise=noise,
            dropout=dropout,
            unobserved=unobserved,
            user_penalty=user_penalty,
            item_penalty=item_penalty,
            reconstruction=reconstruction,
            contrast=contrast,
            popularity=popularity,
            learning_rate=learning_rate,
        )
        # A stored model must not depend on a later release's defaults.
        kept = self.constructor_call.arguments
        kept |= {n: x for n, x in settings._asdict().items() if kept.get(n, x) is None}
        schema = self.store_data(data)
        if not schema.items.names:
            raise ValueError(
                'CDL needs item features, such as item_features={"plot": tfrec.Text()}.'
            )
        if settings.pretrained:
            require(settings.activation, "activation", ("sigmoid",))
            if {"Number", "Vector"} & set(schema.items.kinds):
                raise ValueError("The paper's form reads words: give it only Text and Category.")
        autoencoder = StackedDenoisingAutoencoder(
            [*settings.hidden, settings.dim],
            noise=settings.noise,
            tied=tied,
            activation=settings.activation,
            unit_code=settings.activation != "sigmoid",
            dropout=settings.dropout,
            input_dim=schema.items.width,
            seed=seed,
            name="autoencoder",
        )
        weights = {
            "coupling": settings.item_penalty,
            "reconstruction": settings.reconstruction,
            "contrast": settings.contrast,
            "weight_decay": settings.weight_decay * settings.reconstruction,
        }
        penalties = (LEAST_PENALTY, settings.item_penalty)
        factors = Factors(
            schema, settings.dim, settings.unobserved, *penalties, settings.popularity, seed
        )
        self.network = network.Network(schema, autoencoder, factors, weights, settings)
        options: dict[str, Any] = {"learning_rate": settings.learning_rate, "seed": seed} | kwargs
        super().__init__(factors.towers, self.network.read_texts, **options)
        self.autoencoder, self.factors = autoencoder, factors

    @classmethod
    def suits(cls, data: Dataset) -> bool:
        return any(isinstance(x, Text | Vector) for x in data.item_features.values())

    def default_epochs(self, steps: int, updating: bool) -> int:
        return 1 if updating else self.network.form.epochs

    def batches(self, data: EncodedData, chosen: np.ndarray, batch_size: int | None) -> Batches:
        return text_batches(data, self.network.texts(data), batch_size)

    def before_fit(self, updating: bool) -> None:
        """A rehearsal is undone, so its pre-training is kept aside for the real training."""
        if self.fitted or not self.network.form.pretrained:
            return
        if not self.network.pretrained_weights:
            texts, decay = self.network.texts(self.data), self.network.form.weight_decay
            outside_strategy(partial(pretrain, self.autoencoder, texts, decay, self.seed))
            self.network.pretrained_weights = self.autoencoder.get_weights()
        self.autoencoder.set_weights(self.network.pretrained_weights)

    def loss_terms(self, targets: dict, outputs: dict) -> dict[str, tf.Tensor]:
        return self.network.loss_terms(targets, outputs)

    def solve(self) -> dict[str, float]:
        """Solves for users and then for items. Returns those terms of the loss, for each item."""
        # It is the product of the two penalties that says which factors are kept.
        suited = default_penalty(self.data.likes) ** 2 / self.factors.item_penalty
        self.factors.user_penalty = self.network.form.user_penalty or max(LEAST_PENALTY, suited)
        return self.factors.sweep(self.data.likes, self.codes())

    def codes(self) -> np.ndarray:
        """The autoencoder's code for every item index."""
        texts = self.network.texts(self.data)
        parts = (as_inputs({"words": texts[rows]}) for rows in chunks(texts.shape[0], CODE_COST))
        return joined({"code": self.autoencoder.encode(x["words"]).numpy()} for x in parts)["code"]

    def after_extend(self, old: "CDL") -> None:
        """An item's vector is linear in its code, so new and changed texts need no solver."""
        change, before = self.codes(), old.codes()
        change[: len(before)] -= before
        self.factors.vectors.table.assign_add(tf.matmul(change, self.factors.whitening.shrinkage))

    def split_score(self, encoded: Encoded, item: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        return self.factors.split_score(encoded, item)
