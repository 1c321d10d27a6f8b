"""The attention-driven factor model: its arguments, its loss and its own verbs."""

from functools import lru_cache
from typing import Any, ClassVar

import keras
import numpy as np
import pandas as pd
import tensorflow as tf

from tfrec.data.arrays import centred_logs
from tfrec.data.dataset import Dataset
from tfrec.data.encoded import EncodedData
from tfrec.models.afm import audience, drift
from tfrec.models.afm.batches import AFMBatches
from tfrec.models.afm.network import Network
from tfrec.models.afm.serving import Serving
from tfrec.models.definition import EVERY_KIND, Source, require
from tfrec.ranking import verbs
from tfrec.ranking.arguments import RequestBatches
from tfrec.training.batches import Batches
from tfrec.training.blocks import block_epochs, log_chances


@keras.saving.register_keras_serializable(package="tfrec")
class AFM(Serving):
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

    Example:
        >>> model = AFM(train)
        >>> model.fit(train)
        >>> model.explain(user=1, item=318)
    """

    uses: ClassVar = {"item": EVERY_KIND, "user": EVERY_KIND}

    def __init__(
        self,
        data: Source,
        dim: int | None = None,
        objective: str = "auto",
        interaction: str = "dot",
        attention: str = "gate",
        learning_rate: float = 0.02,
        seed: int = 0,
    ) -> None:
        require(dim, "dim", dim is None or dim >= 1, "at least 1")
        require(objective, "objective", ("auto", "rating", "ranking"))
        require(interaction, "interaction", ("dot", "mlp"))
        require(attention, "attention", ("gate", "uniform"))
        schema = self.hold(data)
        rated = "rating" in schema.roles
        possible = rated or objective != "rating"
        require(objective, "objective", possible, '"auto" or "ranking" without ratings')
        self.network = Network(schema, self.arguments)
        self.dot_product = interaction == "dot"
        self.score_scale = "log" if self.network.choice else "linear"
        self.logged_terms = (*self.network.towers, "penalty")
        if self.network.rating:
            self.predicts = "rating"
            self.accepted_losses = ("mean_squared_error", "mean_absolute_error")
        self._drift_of = lru_cache(1)(drift.of_held)
        inputs = self.network.inputs()
        super().__init__(inputs=inputs, outputs=self.network.outputs(inputs), name="afm")

    # Training

    def default_epochs(self, steps: int, updating: bool) -> int:
        return block_epochs(steps, updating)

    def before_fit(self, updating: bool) -> None:
        network, data = self.network, self.data
        network.popularity.table.assign(centred_logs(data.pairs.item, len(data.items))[:, None])
        if network.audience:
            previous = network.audience.table.numpy()
            network.audience.table.assign(audience.audiences(data, previous, self.seed))

    def batches(
        self, data: EncodedData, chosen: np.ndarray, batch_size: int | None, training: bool
    ) -> Batches:
        build = AFMBatches(data, chosen, training, self.network)
        return Batches.shuffled(build.blocks.runs, build.blocks.count(batch_size), build)

    def loss_terms(self, inputs: dict, targets: dict, outputs: Any) -> dict[str, tf.Tensor]:
        sums = {}
        if self.network.choice:
            sums["choice"] = -tf.reduce_sum(
                targets["chosen"] * log_chances(outputs["choice"], inputs, targets)
            )
        if self.network.rating:
            error, log_precision = outputs["rating"] - targets["rating"], outputs["log_precision"]
            distance = 2 * tf.abs(error) if self.loss == "mean_absolute_error" else tf.square(error)
            # Each user's noise is learned, so an erratic rater counts for less.
            surprise = tf.exp(log_precision) * distance - log_precision
            sums["rating"] = tf.reduce_sum(surprise * targets["rating_weight"]) / 2
        return {name: total / targets["count"] for name, total in sums.items()}

    def labels_and_predictions(self, targets: dict, outputs: Any) -> tuple[Any, Any] | None:
        if not self.network.rating:
            return None
        return self.data.scale.stars(targets["rating"]), self.data.scale.stars(outputs["rating"])

    def user_weights(self) -> list[keras.Variable]:
        return [self.network.rating.user_ids.embeddings] if self.network.rating else []

    # Verbs

    def predict(
        self, x: pd.DataFrame | Dataset, batch_size: Any = None, verbose: Any = 0
    ) -> np.ndarray:
        """A rating within the training scale for each row, or without ratings the list's score."""
        frame, data, shift = self.frame_of(x), self.data, 0.0
        if self.network.drift and data.columns.time in getattr(frame, "columns", ()):
            rows = data.encode(
                frame.filter([data.columns.user, data.columns.item, data.columns.time])
            )
            features = self._drift_of(data).at(rows.user, rows.columns["time"])
            shift = data.scale.rating_std * features @ self.network.drift.kernel.numpy()[:, 0]
        return verbs.predict(self.pipeline(), frame, shift)

    def attention(self, users: Any, history: Any = None) -> pd.DataFrame:
        """Each user's distribution over the item's id and its fields, indexed by user."""
        shares = verbs.encoded_rows(RequestBatches(self.pipeline(), users, history), "attention")
        return shares.reindex(columns=range(self.network.n_slots)).set_axis(
            self.part_names()[1:], axis=1
        )
