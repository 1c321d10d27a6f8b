"""The denoising user-aware memory network: its graph, its loss and its predictions."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import count
from typing import Any, ClassVar

import keras
import numpy as np
import pandas as pd
import tensorflow as tf
from keras import ops
from scipy import sparse, special

from tfrec.data.dataset import Dataset
from tfrec.data.encoded import EncodedData
from tfrec.data.events import Events
from tfrec.data.features import Text
from tfrec.data.fields import SKETCH_SIZE
from tfrec.data.histories import KINDS, streams
from tfrec.layers import Lookup
from tfrec.models.base import Recommender
from tfrec.models.definition import EVERY_KIND, Source, require
from tfrec.models.dumn import serving
from tfrec.models.dumn.batches import N_RECORD, Impressions, item_records
from tfrec.models.dumn.network import Examples, Network
from tfrec.progress import progress
from tfrec.ranking.interface import Encoded, Items
from tfrec.ranking.query import Query
from tfrec.training.batches import Batches, as_inputs, bag_inputs, symbolic_inputs

RUN_LENGTH = 40  # impressions that share a copy of the histories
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
        self.kept = history + (band or 1) - 1
        self.n_situations = max(1, schema.context.kinds.count("Category"))
        self.records = Lookup(schema.items.rows, N_RECORD)
        inputs = self._inputs()
        super().__init__(inputs=inputs, outputs=self._outputs(inputs), name="dumn")

    def make_network(self, kinds: list[str]) -> Network:
        return Network(self.schema, kinds, self.arguments, count(1000 * self.seed, 10))

    def _inputs(self) -> dict[str, Any]:
        grid, situation = ("int32", None), ("int32", None, self.n_situations)
        shapes: dict[str, Any] = {
            "cell": "int32",
            "target": grid,
            "now": grid,
            "situation": situation,
        }
        shapes |= {
            "record": (N_RECORD,),
            "sketch": (max(1, len(self.schema.items.names)) * SKETCH_SIZE,),
        }
        shapes |= {"item": "int32", "item_prior": (), "user": "int32", "user_prior": ()}
        for side in self.network.values:
            shapes |= {
                f"{side}_values": "int32",
                f"{side}_value_fields": "int32",
                f"{side}_value_prior": (),
                f"{side}_bags": "sparse",
            }
        for kind in self.network.kinds:
            shapes |= {f"{kind}_{name}": grid for name in ("item", "clock", "count", "skip")}
            shapes[f"{kind}_situation"] = situation
        return symbolic_inputs(shapes)

    def _outputs(self, x: dict[str, Any]) -> Any:
        """The logit of each real cell of the [runs, impressions] grid."""
        network = self.network
        items, profiles = network.embed(x, "item"), network.embed(x, "user")
        targets = ops.take(items, x["target"], axis=0)
        profiles = ops.expand_dims(profiles, 1) + 0 * targets
        grid = {
            "query": ops.concatenate([targets, profiles], 2),
            "sketch": ops.take(x["sketch"], x["target"], axis=0),
        }
        grid |= {"now": x["now"], "situation": x["situation"]}

        def real_rows(values: Any) -> Any:
            return ops.take(ops.reshape(values, (-1, values.shape[2])), x["cell"], axis=0)

        pooled, counts, examples = {}, {}, {}
        for kind in network.kinds:
            history = {name: x[f"{kind}_{name}"] for name in ("item", "clock", "situation")}
            history |= {
                "vector": ops.take(items, history["item"], axis=0),
                "sketch": ops.take(x["sketch"], history["item"], axis=0),
            }
            own = {"skip": x[f"{kind}_skip"], "count": x[f"{kind}_count"]}
            pooled[kind], counts[kind] = map(
                real_rows, network.summaries[kind](history, grid | own)
            )
            examples[kind] = Examples()(items, history["item"], own["skip"], x["cell"])
        rows = {
            "target": real_rows(targets),
            "profile": real_rows(profiles),
            "record": x["record"],
            "context": network.embed(x, "context"),
        }
        return network.head(pooled, counts, rows, examples)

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
        self.records.table.assign(
            item_records(self.data.events, len(self.data.items), running=False)
        )

    def _impressions(
        self, data: EncodedData, rows: Events, records: np.ndarray | None
    ) -> Impressions:
        """For training, `records` gives what was known of each row's item at the time."""
        shape = (
            self.network.kinds,
            self.kept,
            RUN_LENGTH if self.arguments["band"] else 1,
            self.schema.users.rows,
        )
        known = self.records.table.numpy()[rows.item] if records is None else records
        return Impressions(data, rows, known, shape, training=records is not None)

    def batches(
        self, data: EncodedData, chosen: np.ndarray, batch_size: int | None, training: bool
    ) -> Batches:
        records = (
            item_records(data.events, len(data.items), running=True)[chosen] if training else None
        )
        return self._impressions(data, data.events.take(chosen), records).batches(batch_size)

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
            data, positions = self.data.with_test(x)
            rows = data.events.take(positions)
        elif isinstance(x, pd.DataFrame) and self.data.columns.time in x.columns:
            data, rows = self.data, self.data.encode(x)
            rows = replace(
                rows, columns={"time": rows.columns["time"], "click": np.full(len(rows), np.nan)}
            )
        else:
            return super().predict(x)
        chances = np.zeros(len(rows), np.float32)
        if len(rows):
            impressions = self._impressions(data, rows, None)
            batches, rng = impressions.batches(batch_size or 4_096), np.random.default_rng(0)
            with progress(len(rows), "Predicting", "rows") as advance:
                for runs in batches.plan(rng):
                    logits = self.forward(as_inputs(impressions(runs, rng)[0]))
                    chances[impressions.order[impressions.rows_of(runs)]] = special.expit(logits)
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
            "sketch": items.fields.sketch(items.features),
            "record": self.records.table.numpy(),
        }

    def user_tables(self, users: np.ndarray, features: sparse.csr_array) -> dict[str, np.ndarray]:
        x = as_inputs({"user": users} | bag_inputs("user", self.data.users.fields, features))
        return {"profile": self.network.embed(x, "user").numpy()}

    def held_history(self) -> tuple[Events, dict[str, np.ndarray]]:
        return serving.held_history(
            self.data, streams(self.data.events, len(self.data.users)), self.kept
        )

    def encode_users(self, query: Query, items: Items) -> Encoded:
        return serving.encode_users(self.network, query, items, self.kept, self.n_situations)

    def score_items(self, encoded: Encoded, items: Items, candidates: tf.Tensor) -> tf.Tensor:
        logits = self.network.head(*serving.head_inputs(self.network, encoded, items, candidates))
        return tf.sigmoid(tf.reshape(logits, [-1, tf.shape(candidates)[1]]))

    def part_names(self) -> list[str]:
        return ["baseline", *self.network.kinds]

    def split_score(self, encoded: Encoded, items: Items, item: tf.Tensor) -> dict[str, tf.Tensor]:
        inputs = serving.head_inputs(self.network, encoded, items, tf.expand_dims(item, 1))
        return {"parts": serving.shapley_values(self.network, *inputs)}

    def phrase(self, parts: pd.DataFrame) -> str:
        did = {"click": "clicked", "unclick": "passed over", "like": "liked", "dislike": "disliked"}
        return f"Mostly because of what you {did[parts['part'].iloc[0]]} before."

    def memory_use(self, users: Any = None) -> pd.DataFrame:
        """The share of the reads that each slot (row) of each memory (column) gets.

        Args:
            users: Whose reads to count, each for a random item; by default, up to 1,000 users'.
        """
        require(False, "memory", bool(self.network.memories), "True for memory_use")
        return serving.memory_use(
            self.network,
            self.scorer(),
            self.data.users.vocabulary.ids[:1_000] if users is None else users,
        )
