"""The denoising user-aware memory network: its arguments, its loss and its predictions."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar, Self

import keras
import numpy as np
import pandas as pd
import tensorflow as tf

from tfrec.data.arrays import distinct, group_offsets
from tfrec.data.dataset import Dataset
from tfrec.data.encoded import EncodedData
from tfrec.data.events import Events
from tfrec.data.features import Text
from tfrec.data.histories import KINDS, Stream, streams
from tfrec.data.mapped import stored
from tfrec.models.arguments import EVERY_KIND, Range, Source, require
from tfrec.models.base import Recommender
from tfrec.models.dumn import entries, explanations, memories
from tfrec.models.dumn.batches import Impressions
from tfrec.models.dumn.network import Network, Settings
from tfrec.models.dumn.records import item_records, running_records
from tfrec.models.dumn.starts import item_starts
from tfrec.progress import progress
from tfrec.ranking.interface import Encoded, head_inputs
from tfrec.ranking.tables import States
from tfrec.tracing import Traced
from tfrec.training.batches import Batches
from tfrec.training.inputs import as_inputs

# A first training takes about this many steps, in 2 to 12 epochs. A long log needs only one.
STEPS, EPOCHS, LONG_EPOCH = 550, (2, 12), 2_000
SMALL_LOG = 1_000_000  # rows; a larger one has steps enough to learn ids from zero
PREDICTED_ROWS = 4_096  # in a batch
MOST_STATE_FLOATS = 2**25  # of the memories that `predict` holds at a time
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
        memory: Whether each user has a memory, which all their events write. With "shared" there
            is only one for all users, which training writes.
        slots: The number of slots in a memory.
        triplet: The weight of the triplet loss, which trains the shared memory. Above 0, users read
            that one as well as their own.
        fusion: A layer that is called on (short-term, long-term) interest; by default
            `PreferenceGate`. Each kind gets a copy.
        heads: The number of self-attention heads.
        band: How many events each one attends to. None is all, as in the paper, and is much slower.
        units: The widths of the hidden layers that give the logit.
        learning_rate: The default optimizer's step size.
        seed: Seeds all that is random.
        **kwargs: Keras's own, such as `name`.

    Examples:
        >>> log = Dataset(rows, time="time", click="clicked", like="liked")
        >>> model = DUMN(log)
        >>> model.fit(log)
        >>> model.recommend(user, candidates=shortlist, history=last_minute)
    """

    uses = {  # noqa: RUF012
        "item": EVERY_KIND,
        "user": EVERY_KIND,
        "context": ("Category", "Number", "Vector"),
    }
    dot_product = False
    score_scale = "probability"
    predicts = "click"
    merges_repeats = False
    predicts_in_the_past = True
    search_space: ClassVar = {
        "dim": (8, 16, 32),
        "history": (20, 50, 100),
        "learning_rate": Range(0.001, 0.01),
    }

    def __init__(
        self,
        data: Source,
        dim: int = 16,
        history: int = 100,
        feedback: Sequence[str] = KINDS,
        orthogonal: bool = True,
        memory: bool | str = True,
        slots: int = 16,
        triplet: float = 0.0,
        fusion: keras.layers.Layer | None = None,
        heads: int = 2,
        band: int | None = 4,
        units: Sequence[int] = (128, 64),
        learning_rate: float = 0.004,
        seed: int = 0,
        **kwargs: Any,
    ) -> None:
        require(history, "history", 1 <= history <= 2_000, "from 1 to 2,000")
        require(band, "band", band is None or band >= 1, "at least 1, or None")
        require(feedback, "feedback", set(feedback) <= set(KINDS), f"a list of {list(KINDS)}")
        require(memory, "memory", (True, False, "shared"))
        schema = self.store_data(data)
        if not {"time", "click"} <= set(schema.roles):
            raise ValueError(
                "DUMN needs an impression log: give the Dataset both time= and click=."
            )
        if "Text" in schema.context.kinds:
            raise ValueError("DUMN can't use Text as context: an export could not tokenize it.")
        kinds = [kind for kind in KINDS if kind in feedback and kind in ("unclick", *schema.roles)]
        require(feedback, "feedback", bool(kinds), "a list with a kind that the data has")
        parts = (orthogonal, memory, slots, triplet, fusion, heads, band, list(units))
        self.network = self.make_network(Settings(dim, history, kinds, *parts, seed))
        options: dict[str, Any] = {"learning_rate": learning_rate, "seed": seed} | kwargs
        super().__init__(self.network.build_towers(), self.network.score_runs, **options)
        self._traced = Traced(lambda inputs: self(inputs)["score"])
        self._write = Traced(self.network.write)

    def make_network(self, settings: Settings) -> Network:
        return Network(self.schema, settings)

    @classmethod
    def suits(cls, data: Dataset) -> bool:
        has_text = any(isinstance(feature, Text) for feature in data.context.values())
        return bool(data.columns.click and data.columns.time) and not has_text

    # Training

    def default_epochs(self, steps: int, updating: bool) -> int:
        return 1 if updating or steps >= LONG_EPOCH else int(np.clip(round(STEPS / steps), *EPOCHS))

    def rows_to_update(self, chosen: np.ndarray) -> np.ndarray:
        """The new rows, and a sample of the old so that they aren't forgotten."""
        new = chosen & ~self.data.events.trained
        if not new.any():
            return chosen
        rng = np.random.default_rng([self.seed, len(chosen)])
        return new | (chosen & (rng.random(len(chosen)) < REPLAY * new.sum() / chosen.sum()))

    def before_fit(self, updating: bool) -> None:
        self.network.records.table.assign(item_records(self.data.events, len(self.data.items)))
        if not self.fitted and len(self.data.events) < SMALL_LOG:
            ids = self.network.ids["item"]
            starts = item_starts(self.data.events, ids.input_dim, ids.output_dim, self.seed)
            ids.start_from(starts.astype(np.float32))

    def after_extend(self, old: Self) -> None:
        """Until they are trained, new users have the profile that they had while unknown."""
        table = self.network.ids["user"].embeddings
        rows = table.numpy().copy()
        rows[old.schema.users.rows :] = rows[0]
        table.assign(rows)

    def batches(self, data: EncodedData, chosen: np.ndarray, batch_size: int | None) -> Batches:
        rows = data.events if chosen.all() else data.events.take(chosen)
        records = stored(running_records(data.events)[chosen])
        return Impressions(data, rows, records, self.network, training=True).batches(batch_size)

    def loss_terms(self, targets: dict, outputs: dict) -> dict[str, tf.Tensor]:
        losses = tf.nn.sigmoid_cross_entropy_with_logits(targets["label"], outputs["logit"][0])
        return {
            "log_loss": tf.reduce_mean(losses * targets["weight"]),
            "prediction": outputs["score"],
        }

    # Serving

    def predict(
        self, x: pd.DataFrame | Dataset, batch_size: Any = None, verbose: Any = 0
    ) -> np.ndarray:
        """The click probability of each row, given the user's events before the row's time.

        A `Dataset` is a log, so its earlier rows and those of its training split are history too.
        DataFrame rows are scored, and are not added to the history: they see the events that the
        model holds, all of them if there is no time column.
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
        return self._probabilities(data, rows, batch_size or PREDICTED_ROWS)

    def _probabilities(self, data: EncodedData, rows: Events, batch_size: int) -> np.ndarray:
        self.check_trained()
        found, rng = np.zeros(len(rows), np.float32), np.random.default_rng(0)
        if not len(rows):
            return found
        records = self.network.records(rows.item).numpy()
        impressions = Impressions(data, rows, records, self.network, training=False)
        with progress(len(rows), "Predicting", "rows") as advance:
            for span in impressions.spans(MOST_STATE_FLOATS // self.network.memory_size):
                states = self._memories(data, impressions.streams, *impressions.cuts(span))
                for runs in impressions.parts(span, batch_size):
                    memory = {n: x.table[x.rows[runs - span[0]]] for n, x in states.items()}
                    scores = self._traced(as_inputs(impressions(runs, rng)[0] | memory))[0]
                    found[impressions.rows_of(runs)] = scores
                    advance(len(scores))
        return found

    def stored_history(self) -> tuple[Events, dict[str, np.ndarray]]:
        return entries.stored_history(self.data, self.network.settings.kept)

    def stored_states(self) -> dict[str, States]:
        data, kept = self.data, self.network.settings.kept
        with_old_entries = np.flatnonzero(np.diff(group_offsets(data.events.user, 1)) > kept)
        if self.network.memory is None or not len(with_old_entries):
            return {}
        data = data.with_events(data.events.of_users(with_old_entries))
        by_kind = streams(data.events, len(data.users))
        cuts = {x: np.maximum(np.diff(by_kind[x].offsets) - kept, 0) for x in self.network.kinds}
        return self._memories(data, by_kind, np.arange(len(data.users)), cuts)

    def _memories(
        self, data: EncodedData, by_kind: dict[str, Stream], users: np.ndarray, cuts: memories.Cuts
    ) -> dict[str, States]:
        """What the entries before each cut have written."""
        if self.network.memory is None or not any(cut.any() for cut in cuts.values()):
            return {}

        def write(events: np.ndarray, marks: np.ndarray) -> np.ndarray:
            items, places = distinct(data.events.item[events].ravel(), len(data.items))
            vectors = self.item_tables(items)["vector"][places.reshape(events.shape)]
            return self._write(vectors, marks).numpy()

        return {"stored_memory": memories.written(by_kind, users, cuts, write)}

    def part_names(self) -> list[str]:
        return ["baseline", *self.network.kinds]

    def split_score(self, encoded: Encoded, item: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        rows = self.network.summary(head_inputs(encoded, item))
        return {"parts": explanations.shapley_values(self.network, rows)}

    def memory_use(self, users: Any = None) -> pd.DataFrame:
        """Each slot's share (a row) of what users have written of each kind (a column).

        For a memory that is only shared, it is the share of the reads, each for a random item.

        Args:
            users: Whom to count; by default, up to 1,000 users'.
        """
        require(False, "memory", bool(self.network.settings.memory), "True for memory_use")
        users = self.data.users.vocabulary.ids[:1_000] if users is None else users
        return explanations.memory_use(self.network, self.pipeline(), users)
