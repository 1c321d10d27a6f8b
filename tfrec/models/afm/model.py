"""The attention-driven factor model: its arguments, its loss and its own verbs."""

from functools import cached_property, partial
from typing import Any, ClassVar

import keras
import numpy as np
import pandas as pd
import tensorflow as tf

from tfrec.data.arrays import centred_logs
from tfrec.data.encoded import EncodedData
from tfrec.models.afm import audience, biases, explanations
from tfrec.models.afm.batches import AFMBatches
from tfrec.models.afm.network import Network
from tfrec.models.arguments import EVERY_KIND, Range, Source, require
from tfrec.models.base import Recommender
from tfrec.models.choices import choice_loss
from tfrec.ranking import verbs
from tfrec.ranking.arguments import RequestBatches
from tfrec.ranking.interface import Encoded
from tfrec.tensors import overwrite
from tfrec.tracing import Traced
from tfrec.training.batches import Batches


@keras.saving.register_keras_serializable(package="tfrec")
class AFM(Recommender):
    """The attention-driven factor model (Chen et al., SIGIR 2018).

    An item has a slot for its id and one for each feature field. A gate gives each user a
    distribution over the slots, and the user's vector meets their weighted sum.

    Args:
        data: The training `Dataset`.
        dim: The length of the vectors. By default 40 for choices and 16 for ratings.
        objective: "rating" learns ratings alone, as in the paper. "ranking" learns what users
            choose. "auto" learns both where the data has ratings, and otherwise choices.
        interaction: "dot" or "mlp".
        attention: "gate", or "uniform" to weigh all slots alike.
        learning_rate: The default optimizer's step size.
        seed: Seeds all that is random.
        **kwargs: Keras's own, such as `name`.

    Examples:
        >>> model = AFM(train)
        >>> model.fit(train)
        >>> model.explain(user=1, item=318)
    """

    uses = {"item": EVERY_KIND, "user": EVERY_KIND}  # noqa: RUF012
    search_space: ClassVar = {
        "dim": (16, 32, 64, 96),
        "attention": ("gate", "uniform"),
        "learning_rate": Range(0.005, 0.05),
    }

    def __init__(
        self,
        data: Source,
        dim: int | None = None,
        objective: str = "auto",
        interaction: str = "dot",
        attention: str = "gate",
        learning_rate: float = 0.02,
        seed: int = 0,
        **kwargs: Any,
    ) -> None:
        require(dim, "dim", dim is None or dim >= 1, "at least 1")
        require(objective, "objective", ("auto", "rating", "ranking"))
        require(interaction, "interaction", ("dot", "mlp"))
        require(attention, "attention", ("gate", "uniform"))
        schema = self.store_data(data)
        rated = "rating" in schema.roles
        possible = rated or objective != "rating"
        require(objective, "objective", possible, '"auto" or "ranking" without ratings')
        used = {"choice": objective != "rating", "rating": rated and objective != "ranking"}
        objectives = [name for name in used if used[name]]
        self.network = Network(schema, dim, objectives, interaction, attention, seed)
        self.dot_product = interaction == "dot"
        self.predicts = "rating" if used["rating"] else "score"
        self.score_scale = "log" if used["choice"] else "linear"
        if not used["choice"]:  # its lists are by predicted rating, as in the paper
            kwargs.setdefault("learns_time", False)
        super().__init__(self.network.towers(), learning_rate=learning_rate, seed=seed, **kwargs)

    @property
    def warm_up(self) -> keras.Variable:  # type: ignore[override]
        return self.network.opening.open

    # Training

    def fit(
        self, x: Any = None, *, callbacks: Any = None, **kwargs: Any
    ) -> keras.callbacks.History:
        """As any model's. The ratings' biases are then solved for, by least squares."""
        # The solver reads all the events, so it can't serve batches of the caller's own making.
        own_batches = isinstance(x, tf.data.Dataset) and not hasattr(x, "tfrec_source")
        if self.network.rating and self.loss != "mean_absolute_error" and not own_batches:
            validates = kwargs.get("validation_data") is not None
            callbacks = biases.solving(list(callbacks or []), validates)
        return super().fit(x, callbacks=callbacks, **kwargs)

    @cached_property
    def rating_parts(self) -> Traced:
        return Traced(partial(biases.parts_of_ratings, self))

    def before_fit(self, updating: bool) -> None:
        network, data = self.network, self.data
        network.popularity.table.assign(centred_logs(data.pairs.item, len(data.items))[:, None])
        if network.rating:
            previous = network.audience.table.numpy()
            overwrite(network.audience.table, audience.audiences(data, previous, self.seed))
            network.fold_in.reads_gain.assign(1.0)
        self.count_ratings()

    def count_ratings(self) -> None:
        """Sets the ratings' scale, and each item's total of those that have been trained on."""
        network, pairs, scale = self.network, self.data.pairs, self.data.scale
        if network.rating:
            network.rating_scale.mean.assign(scale.rating_mean)
            network.rating_scale.std.assign(scale.rating_std)
        if network.has_mood:
            deviations = (
                pairs.columns["rating"].astype(float) - scale.rating_mean
            ) / scale.rating_std
            used = pairs.trained & ~np.isnan(deviations)
            totals = network.mood.count(pairs.item[used], deviations[used], len(self.data.items))
            network.rating_totals.table.assign(totals)

    def batches(self, data: EncodedData, chosen: np.ndarray, batch_size: int | None) -> Batches:
        batches = AFMBatches(data, chosen, self.input, self.network)
        return batches.apart_from_trends(bool(self.time_terms), data).batches(batch_size)

    def loss_terms(self, targets: dict, outputs: dict) -> dict[str, tf.Tensor]:
        terms = {"choice": choice_loss(outputs["choice"], targets)} if self.network.choice else {}
        if self.network.rating:
            ratings = tf.gather_nd(outputs["rating"], targets["cells"])
            if self.network.has_mood:
                ratings += outputs["user_target_moods"][:, 0]
            error = ratings - targets["rating"]
            distance = 2 * tf.abs(error) if self.loss == "mean_absolute_error" else tf.square(error)
            # Each user's noise is learned, so an erratic rater counts for less.
            log_precision = tf.gather(outputs["user_log_precision"][:, 0], targets["cells"][:, 0])
            surprise = (tf.exp(log_precision) * distance - log_precision) / 2
            terms["rating"] = tf.reduce_sum(surprise * targets["rating_weight"]) / targets["count"]
            terms["prediction"] = self.network.rating_scale(ratings)
        return terms

    # Explanations

    def attention(self, users: Any, history: Any = None) -> pd.DataFrame:
        """Each user's distribution over the item's id and its fields, indexed by user."""
        shares = verbs.encoded_rows(RequestBatches(self.pipeline(), users, history), "attention")
        slots = [self.data.columns.item, *self.schema.items.names]
        return shares.reindex(columns=range(len(slots))).set_axis(slots, axis=1)

    def part_names(self) -> list[str]:
        return ["baseline", self.data.columns.item, *self.schema.items.names]

    def split_score(self, encoded: Encoded, item: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        return explanations.by_slot(self.network, self.head, encoded, item["vector"])

    def value_vectors(self, columns: np.ndarray) -> np.ndarray:
        """What reasons need in order to name the categories or words that add most."""
        return explanations.value_vectors(self.network, columns)

    def describe_parts(self, split: dict[str, np.ndarray], item: int) -> pd.DataFrame:
        return explanations.by_value(self.network, split, self.data.items, item)
