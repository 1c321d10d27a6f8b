"""The denoising user-aware memory network: its graph, its loss and its predictions."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import count
from typing import Any, ClassVar

import keras
import numpy as np
import pandas as pd
import tensorflow as tf
from scipy import sparse, special

from tfrec.data.dataset import Dataset
from tfrec.data.encoded import EncodedData
from tfrec.data.events import Events
from tfrec.data.features import Text
from tfrec.data.histories import KINDS
from tfrec.layers import Lookup
from tfrec.models.base import Recommender
from tfrec.models.definition import EVERY_KIND, Source, require
from tfrec.models.dumn import explanations, graph, serving
from tfrec.models.dumn.batches import Impressions
from tfrec.models.dumn.network import Network
from tfrec.models.dumn.records import N_RECORD, item_records, running_records
from tfrec.progress import progress
from tfrec.ranking.interface import Encoded, Items
from tfrec.ranking.query import Query
from tfrec.training.batches import Batches
from tfrec.training.inputs import as_inputs, bag_inputs

PREDICTED_ROWS = 4_096  # in a batch
REPLAY = 1.0  # old rows that an update goes over for each new one


@keras.saving.register_keras_serializable(package="tfrec")
class DUMN(Recommender):
    """The denoising user-aware memory network (Bian et al., RecSys 2021). It predicts clicks.

    Each impression sees the user's strictly earlier clicks, unclicked impressions, likes and
    dislikes. `predict` and `recommend` give probabilities, and `explain` splits their logit.

    Args:
        data: The training `Dataset`, with `time` and `click` columns.
        dim: The length of the embeddings.
        history: The most events of each kind that an impression sees.
        feedback: The kinds to use, of "click", "unclick", "like" and "dislike". Those that the
            data lacks are left out.
        orthogonal: Whether to clean clicks with dislikes, and unclicks with likes.
        memory: Whether each kind has a memory.
        slots: The number of slots in a memory.
        triplet: The weight of the triplet loss that trains the writes.
        fusion: A layer that is called on (short-term, long-term) interest; by default
            `PreferenceGate`. Each kind gets a copy.
        heads: The number of self-attention heads.
        band: How many events each one attends to. None is all, as in the paper, and is much slower.
        units: The widths of the hidden layers that give the logit.
        learning_rate: The default optimizer's step size.
        seed: Seeds all that is random.

    Example:
        >>> log = Dataset(rows, time="time", click="clicked", like="liked")
        >>> model = DUMN(log)
        >>> model.fit(log)
        >>> model.recommend(user, candidates=shortlist, history=last_minute)
    """

    uses: ClassVar = {
        "item": EVERY_KIND,
        "user": EVERY_KIND,
        "context": ("Category", "Number", "Vector"),
    }
    dot_product = False
    score_scale = "probability"
    predicts = "click"
    accepted_losses = ("binary_crossentropy",)
    logged_terms = ("log_loss", "penalty")

    def __init__(
        self,
        data: Source,
        dim: int = 16,
        history: int = 100,
        feedback: Sequence[str] = KINDS,
        orthogonal: bool = True,
        memory: bool = True,
        slots: int = 64,
        triplet: float = 0.02,
        fusion: keras.layers.Layer | None = None,
        heads: int = 2,
        band: int | None = 4,
        units: Sequence[int] = (128, 64),
        learning_rate: float = 0.004,
        seed: int = 0,
    ) -> None:
        require(history, "history", 1 <= history <= 2_000, "from 1 to 2,000")
        require(band, "band", band is None or band >= 1, "at least 1, or None")
        require(feedback, "feedback", set(feedback) <= set(KINDS), f"a list of {list(KINDS)}")
        schema = self.hold(data)
        if not {"time", "click"} <= set(schema.roles):
            raise ValueError(
                "DUMN needs an impression log: give the Dataset both time= and click=."
            )
        if "Text" in schema.context.kinds:
            raise ValueError("DUMN can't use Text as context: an export could not tokenize it.")
        kinds = [kind for kind in KINDS if kind in feedback and kind in ("unclick", *schema.roles)]
        require(feedback, "feedback", bool(kinds), "a list with a kind that the data has")
        self.network = self.make_network(kinds)
        self.records = Lookup(schema.items.rows, N_RECORD)
        inputs = graph.inputs(self.network, schema)
        super().__init__(inputs=inputs, outputs=graph.logits(self.network, inputs), name="dumn")

    def make_network(self, kinds: list[str]) -> Network:
        return Network(self.schema, kinds, self.arguments, count(1000 * self.seed, 10))

    @classmethod
    def suits(cls, data: Dataset) -> bool:
        has_text = any(isinstance(feature, Text) for feature in data.context.values())
        return bool(data.columns.click and data.columns.time) and not has_text

    # Training

    def default_epochs(self, steps: int, updating: bool) -> int:
        return 1 if updating or steps >= 2_000 else int(np.clip(round(550 / steps), 2, 12))

    def rows_to_update(self, chosen: np.ndarray) -> np.ndarray:
        """The new rows, and a sample of the old so that they aren't forgotten."""
        new = chosen & ~self.data.events.trained
        if not new.any():
            return chosen
        rng = np.random.default_rng([self.seed, len(chosen)])
        return new | (chosen & (rng.random(len(chosen)) < REPLAY * new.sum() / chosen.sum()))

    def before_fit(self, updating: bool) -> None:
        self.records.table.assign(item_records(self.data.events, len(self.data.items)))

    def batches(
        self, data: EncodedData, chosen: np.ndarray, batch_size: int | None, training: bool
    ) -> Batches:
        rows = data.events if chosen.all() else data.events.take(chosen)
        # In training, a row may know only what was known of its item at the time.
        records = running_records(data.events)[chosen] if training else self._records_of(rows)
        return Impressions(data, rows, records, self.network, training).batches(batch_size)

    def _records_of(self, rows: Events) -> np.ndarray:
        return self.records(rows.item).numpy()

    def loss_terms(self, inputs: dict, targets: dict, outputs: Any) -> dict[str, tf.Tensor]:
        losses = tf.nn.sigmoid_cross_entropy_with_logits(targets["click"], outputs)
        return {"log_loss": tf.reduce_mean(losses * targets["weight"])}

    def labels_and_predictions(self, targets: dict, outputs: Any) -> tuple[Any, Any]:
        return targets["click"], tf.sigmoid(outputs)

    def user_weights(self) -> list[keras.Variable]:
        return [self.network.ids["user"].embeddings]

    def predict(
        self, x: pd.DataFrame | Dataset, batch_size: Any = None, verbose: Any = 0
    ) -> np.ndarray:
        """The chance of a click on each row, given the user's events before the row's time.

        A `Dataset` is a log, so its earlier rows and those of its training split are history too.
        A DataFrame only asks: its history is what the model holds, all of it if there is no time.
        """
        if isinstance(x, Dataset):
            data, positions = self.data.with_test(x, others=False)
            rows = data.events.take(positions)
        elif isinstance(x, pd.DataFrame) and self.data.columns.time in x.columns:
            rows = self.data.encode(x)
            unanswered = {"time": rows.columns["time"], "click": np.full(len(rows), np.nan)}
            rows = replace(rows, columns=unanswered)
            data = self.data.with_events(self.data.events.of_users(rows.user))
        else:
            return super().predict(x)
        return self._chances(data, rows, batch_size or PREDICTED_ROWS)

    def _chances(self, data: EncodedData, rows: Events, batch_size: int) -> np.ndarray:
        chances, rng = np.zeros(len(rows), np.float32), np.random.default_rng(0)
        if not len(rows):
            return chances
        impressions = Impressions(data, rows, self._records_of(rows), self.network, training=False)
        with progress(len(rows), "Predicting", "rows") as advance:
            for runs in impressions.parts(batch_size):
                logits = self.forward(as_inputs(impressions(runs, rng)[0]))
                chances[impressions.rows_of(runs)] = special.expit(logits)
                advance(len(logits))
        return chances

    # Serving

    def item_tables(self) -> dict[str, np.ndarray]:
        items = self.data.items
        x = as_inputs(
            {"item": np.arange(len(items))} | bag_inputs("item", items.fields, items.features)
        )
        return {
            "vector": self.network.embed(x, "item").numpy(),
            "sketch": items.sketches,
            "record": self.records.table.numpy(),
        }

    def user_tables(self, users: np.ndarray, features: sparse.csr_array) -> dict[str, np.ndarray]:
        x = as_inputs({"user": users} | bag_inputs("user", self.data.users.fields, features))
        return {"profile": self.network.embed(x, "user").numpy()}

    def held_history(self) -> tuple[Events, dict[str, np.ndarray]]:
        return serving.held_history(self.data, self.network.kept)

    def encode_users(self, query: Query, items: Items) -> Encoded:
        return serving.encode_users(self.network, query, items)

    def score_items(self, encoded: Encoded, items: Items, candidates: tf.Tensor) -> tf.Tensor:
        logits = self.network.head(*serving.head_inputs(self.network, encoded, items, candidates))
        return tf.sigmoid(tf.reshape(logits, [-1, tf.shape(candidates)[1]]))

    def part_names(self) -> list[str]:
        return ["baseline", *self.network.kinds]

    def split_score(self, encoded: Encoded, items: Items, item: tf.Tensor) -> dict[str, tf.Tensor]:
        inputs = serving.head_inputs(self.network, encoded, items, tf.expand_dims(item, 1))
        return {"parts": explanations.shapley_values(self.network, *inputs)}

    def phrase(self, parts: pd.DataFrame) -> str:
        did = {"click": "clicked", "unclick": "passed over", "like": "liked", "dislike": "disliked"}
        return f"Mostly because of what you {did[parts['part'].iloc[0]]} before."

    def memory_use(self, users: Any = None) -> pd.DataFrame:
        """The share of the reads that each slot (row) of each memory (column) gets.

        Args:
            users: Whose reads to count, each for a random item; by default, up to 1,000 users'.
        """
        require(False, "memory", bool(self.network.memories), "True for memory_use")
        users = self.data.users.vocabulary.ids[:1_000] if users is None else users
        return explanations.memory_use(self.network, self.pipeline(), users)
