"""`Recommender`: from a model's towers to every verb."""

import warnings
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, ClassVar, Self

import keras
import numpy as np
import pandas as pd
import tensorflow as tf
from scipy import sparse

from tfrec.data.arrays import last_of_groups
from tfrec.data.dataset import Dataset
from tfrec.data.encoded import EncodedData
from tfrec.data.events import Events
from tfrec.data.fields import Fields
from tfrec.data.ids import id_column
from tfrec.data.schema import Schema
from tfrec.models import validation
from tfrec.models.arguments import ConstructorCall, Source, remembering
from tfrec.models.choices import KL_WEIGHT, ChoiceBatches, choice_loss
from tfrec.models.saving import Saving
from tfrec.models.time_terms.learning import learning_time_terms
from tfrec.models.time_terms.scorer import TimedScorer
from tfrec.models.time_terms.terms import TimeTerms
from tfrec.models.towers import Equations, Inputs, PicksInputs, Towers
from tfrec.ranking import explanations, verbs
from tfrec.ranking.api import Verbs
from tfrec.ranking.arguments import RequestBatches
from tfrec.ranking.history import WINDOW
from tfrec.ranking.interface import Encoded, head_inputs
from tfrec.ranking.scorer import Scorer
from tfrec.ranking.tables import States
from tfrec.runtime import refuse_forked, refuse_other_precision
from tfrec.training import fitting, settings
from tfrec.training.batches import Batches
from tfrec.training.callbacks import check_finite
from tfrec.training.inputs import EntityInputs, as_inputs
from tfrec.training.roles import copy_weights
from tfrec.training.trainer import Trainer, TrainingState


class Recommender(Verbs, Saving, PicksInputs, Trainer):
    """The base of all models: a functional Keras model that holds its training events.

    A subclass calls `self.store_data(data)`, and passes its towers to this constructor. By default
    it then learns what users choose. Its constructor's arguments after `data` are saved for it.

    Args:
        towers: The network, from `Towers.of`.
        graph: The equations of a training batch; by default `towers.score_block`.
        learns_time: Whether lists get trends, recency and repeats (see docs/time.md). By default
            they do, except for a baseline and for a model that predicts clicks.
        **kwargs: `learning_rate`, `seed`, and Keras's own, such as `name`.

    Attributes:
        item_tower: From `item_inputs` to the items' tables.
        profile_tower: From a user's index and features to their rows, or None.
        user_tower: From a history to what is needed to score items.
        head: From the outputs of both towers to scores.
        time_terms: The layers of trends, recency and repeats, or None.
    """

    #: By where they are given, the features that the model can use: their kinds or their names.
    uses: Mapping[str, tuple[str, ...]] = {}
    #: Whether a score is the user tower's "vector" times the item tower's.
    dot_product = True
    #: What a score is, for `boost`: "log" (a logit), "linear" or "probability".
    score_scale = "log"
    #: Whether the user tower gets one entry for each item, and not one for each event.
    merges_repeats = True
    #: Whether its own `predict` hides the events after a row's time, which a request can't do.
    predicts_in_the_past = False
    #: If set, it gets only so many of the latest positive events, in order and with their "gap".
    window: int | None = None
    #: Whether `compare` measures the others against this one. It has no use for features.
    is_baseline: ClassVar = False
    #: What `tfrec.tune` tries for each argument: a tuple of choices, or a `Range`.
    search_space: ClassVar[Mapping[str, Any]] = {}
    constructor_call: ConstructorCall
    _scorer: Scorer | None = None

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "__init__" in vars(cls):
            cls.__init__ = remembering(cls.__init__)  # type: ignore[method-assign]

    def __init__(
        self,
        towers: Towers,
        graph: Equations | None = None,
        learns_time: bool | None = None,
        **kwargs: Any,
    ) -> None:
        x = Inputs({})
        outputs = (graph or towers.score_block)(x)
        defaults: dict[str, Any] = {
            "name": type(self).__name__.lower(),
            "seed": self.arguments.get("seed") or 0,
        }
        super().__init__(inputs=dict(x), outputs=outputs, **(defaults | kwargs))
        self.item_tower, self.profile_tower, self.user_tower, self.head = towers
        if learns_time is None:
            learns_time = not self.is_baseline and self.predicts != "click"
        elif learns_time and self.predicts == "click" and not self.is_baseline:
            raise ValueError("learns_time is for lists, and this model's score is a probability.")
        dim = self.user_tower.output["vector"].shape[1] if self.dot_product else 0
        n_timed = self.schema.items.rows if "time" in self.schema.roles else 0
        self.time_terms = TimeTerms(n_timed, dim) if learns_time else None

    def store_data(self, data: Source) -> Schema:
        """Encodes and keeps the training data, and returns the sizes to build layers with."""
        refuse_forked()
        refuse_other_precision()
        self.state = getattr(self, "state", None) or TrainingState()
        self.state.provisional = isinstance(data, Dataset)
        if isinstance(data, Dataset):
            self._warn_of_unused(data)
            data = EncodedData.of(data)
        if isinstance(data, EncodedData):
            self.data, data = data, data.schema
        if not isinstance(data, Schema):
            raise TypeError(
                f"{type(self).__name__} takes a tfrec.Dataset. Received: {type(data).__name__}"
            )
        self.schema = data
        return data

    def __repr__(self) -> str:
        arguments = ", ".join(f"{name}={value!r}" for name, value in self.arguments.items())
        sizes = (len(self.data.users) - 1, len(self.data.items) - 1, len(self.data.events))
        return "{}({})\n  {:,} users, {:,} items, {:,} events, {}".format(
            type(self).__name__, arguments, *sizes, "fitted" if self.fitted else "not fitted"
        )

    __str__ = __repr__

    @property
    def arguments(self) -> dict[str, Any]:
        """The constructor's arguments, but for the data."""
        return dict(self.constructor_call.arguments)

    @property
    def fitted(self) -> bool:
        """Whether the model has been trained, or given weights. Only then does it recommend."""
        return self.state.fitted

    @property
    def knows_similarity(self) -> bool:  # type: ignore[override]
        return "similar" in self.item_tower.output or not self.is_baseline

    # What a model may define, beside the methods of `Trainer`

    @classmethod
    def suits(cls, data: Dataset) -> bool:
        """Whether the data has what the model is for."""
        return True

    def batches(self, data: EncodedData, chosen: np.ndarray, batch_size: int | None) -> Batches:
        batches = ChoiceBatches(data, chosen, self.input, KL_WEIGHT, True)
        return batches.apart_from_trends(bool(self.time_terms), data).batches(batch_size)

    def loss_terms(self, targets: dict, outputs: dict) -> dict[str, tf.Tensor]:
        return {"choice": choice_loss(outputs["score"], targets)}

    def after_extend(self, old: Self) -> None:
        """Fills in the rows of new items, after the old model's weights have been copied."""

    def stored_history(self) -> tuple[Events, dict[str, np.ndarray]]:
        """The events that requests see (by user, oldest first), and their columns of a history."""
        pairs = self.data.pairs
        if not (latest := last_of_groups(pairs.user, WINDOW)).all():
            pairs = pairs.take(latest)
        signals = {role: x for role, x in pairs.signals().items() if role in pairs.columns}
        return pairs, signals | {"unfitted": (~pairs.trained).astype(np.float32)}

    def stored_states(self) -> dict[str, States]:
        """Inputs of the user tower that stand for the events that `stored_history` leaves out."""
        return {}

    def part_names(self) -> list[str]:
        return [explanations.BASELINE]

    def prepare_split(self, encoded: Encoded) -> Encoded:
        """Adds what `split_score` needs for any item, so that a list's reasons compute it once."""
        return encoded

    def split_score(self, encoded: Encoded, item: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        """Gives "parts", [users, part names], and maybe "history_items" with "history_parts".

        Args:
            encoded: The user tower's outputs, and as "inputs" what it was given.
            item: The rows of each user's item, [users, 1, ...].
        """
        return {"parts": self.head(head_inputs(encoded, item))["score"]}

    def describe_parts(self, split: dict[str, np.ndarray], item: int) -> pd.DataFrame:
        return explanations.parts_frame(split, self.part_names(), self.data.items.vocabulary)

    # Training

    def fit(
        self,
        x: Dataset | tf.data.Dataset | None = None,
        *,
        epochs: int | None = None,
        batch_size: int | None = None,
        callbacks: list[keras.callbacks.Callback] | None = None,
        validation_data: Dataset | tf.data.Dataset | None = None,
        checkpoint: str | Path | None = None,
        **kwargs: Any,
    ) -> keras.callbacks.History:
        """Trains with Keras's `fit`.

        Args:
            x: The events to train on; by default, all that the model holds.
            epochs: By default, a number that suits the size of the data. It is smaller for a
                model that was trained before.
            batch_size: About how many events go in a batch.
            callbacks: Keras callbacks.
            validation_data: Events to measure after each epoch, as `evaluate` does.
            checkpoint: A folder for a backup after each epoch. An interrupted run resumes from it.
            **kwargs: Further arguments of Keras's `fit`, such as `verbose`.
        """
        if isinstance(x, Dataset) and not hasattr(self, "data"):  # it was built from a config
            if EncodedData.of(x).schema != self.schema:
                raise ValueError("The model was made for other data. Build a new one from this.")
            self.store_data(x)
        validation_data = validation.source_of(validation_data)
        batched = (isinstance(given, tf.data.Dataset) for given in (x, validation_data))
        options, callbacks = settings.fit_options(kwargs, *batched), list(callbacks or [])
        if isinstance(validation_data, tf.data.Dataset):
            options["validation_data"] = validation_data
        elif validation_data is not None:
            callbacks.insert(0, validation.Validate(validation_data, callbacks[:], options))
        return fitting.fit(self, x, epochs, batch_size, callbacks, checkpoint, options)

    def around_training(
        self, rehearse: Callable[[], object] | None
    ) -> AbstractContextManager[None]:
        if self.time_terms is None:
            return super().around_training(rehearse)
        return learning_time_terms(self, self.time_terms, rehearse)

    def evaluate(self, x: Any = None, batch_size: int | None = None, **kwargs: Any) -> Any:
        """Keras's `evaluate`: a loss on held-out events, and metrics. See also `tfrec.evaluate`."""
        if isinstance(x := validation.source_of(x), tf.data.Dataset):
            return super().evaluate(x, **kwargs)
        return validation.evaluate(self, x, **settings.validation_options(kwargs))

    def train_on_batch(self, x: Any, y: Any = None, **kwargs: Any) -> Any:
        """One step on the inputs and targets of a batch of `to_tf_dataset`."""
        fitting.before_batch(self)
        return super().train_on_batch(x, y, **settings.validation_options(kwargs))

    def to_tf_dataset(self, data: Dataset, batch_size: int | None = None) -> tf.data.Dataset:
        """One epoch of the batches that `fit` consumes."""
        return fitting.as_tf_dataset(self, data, batch_size)

    # New models from this one

    def extend(
        self, more_data: Dataset | pd.DataFrame | None = None, items: Any = None, retire: Any = None
    ) -> Self:
        """A new model that also knows these events, users and items. Follow it with `fit()`.

        Args:
            more_data: A `Dataset`, or raw rows under the training column names.
            items: A table of items. A row for a known item replaces the features, the name and
                the attributes that it has columns for.
            retire: Items that are never to be listed again.
        """
        extended = self._rebuilt(self.data.extend(more_data, items, retire))
        if extended.time_terms is not None:
            extended.time_terms.count_added(self.data, extended.data)
        return extended

    def forget(self, users: Any) -> Self:
        """A new model without these users' ids, vectors and events."""
        users = id_column(users, self.data.columns.user)
        found, n_asked = self.data.known_users(users)
        if len(found) < n_asked:
            warnings.warn(f"Found {len(found):,} of the {n_asked:,} users to forget.", stacklevel=2)
        return self._rebuilt(*self.data.without_users(users))

    def _rebuilt(self, data: EncodedData, kept_users: np.ndarray | None = None) -> Self:
        rebuilt = type(self)(data, **self.arguments)  # type: ignore[arg-type]
        rebuilt.compile_from_config(self.get_compile_config())
        copy_weights(self, rebuilt, kept_users)
        rebuilt.state.fitted = self.fitted
        rebuilt.after_extend(self)
        return rebuilt

    # Serving

    def predict(
        self, x: pd.DataFrame | Dataset, batch_size: Any = None, verbose: Any = 0
    ) -> np.ndarray:
        """A rating, a click probability or a score for each (user, item) row, in row order."""
        return verbs.predict(self.pipeline(), self.frame_of(x))

    def frame_of(self, x: pd.DataFrame | Dataset) -> pd.DataFrame:
        """The rows under the model's own column names."""
        if not isinstance(x, Dataset):
            return x
        names = self.data.columns.by_role()
        given = {names[r]: x.interactions[c] for r, c in x.columns.by_role().items() if r in names}
        return x.interactions.assign(**{n: c for n, c in given.items() if n != c.name})

    def export(
        self,
        filepath: str | Path,
        format: str = "tf_saved_model",
        verbose: Any = None,
        **options: Any,
    ) -> None:
        """Keras's `export`: a SavedModel in this very folder, or a "litert" file.

        The options are those of `tfrec.export.saved_model` or `tfrec.export.tflite`.
        """
        import tfrec.export  # which imports this module

        tfrec.export.export_as(self, filepath, format, **options)

    def item_inputs(self, items: Any) -> dict[str, Any]:
        """What `item_tower` takes for these item ids."""
        inputs = EntityInputs("item", self.data.items, self.item_tower.input)
        return as_inputs(inputs.rows(self.data.items.vocabulary.encode(items)))

    def user_inputs(self, users: Any, history: Any = None, at: Any = None) -> dict[str, Any]:
        """What `user_tower` takes for these users, with `recommend`'s `history` and `at`."""
        batches = RequestBatches(self.pipeline(), users, history, at)
        inputs = self.pipeline().run("encoded", batches.request(np.arange(len(batches))), "inputs")
        return {name: values for name, values in inputs.items() if name in self.user_tower.input}

    def item_tables(self, items: Any = None, padding: int = 0) -> dict[str, np.ndarray]:
        inputs = EntityInputs("item", self.data.items, self.item_tower.input)
        items = np.arange(len(self.data.items)) if items is None else items
        return self.item_tower.tables(inputs, items, padding=padding)

    def user_tables(
        self, users: np.ndarray, features: sparse.csr_array | None = None
    ) -> dict[str, np.ndarray]:
        if self.profile_tower is None:
            return {}
        inputs = EntityInputs("user", self.data.users, self.profile_tower.input)
        return self.profile_tower.tables(inputs, users, features)

    def context_fields(self) -> Fields:
        """The context features that requests to an export carry."""
        return Fields(
            tuple(f for f in self.data.context if self._uses("context", f.name, f.feature))
        )

    def make_scorer(self, **options: Any) -> Scorer:
        self._prepare_to_serve()
        return (TimedScorer if self._time_layout() else Scorer)(self, **options)

    def _time_layout(self) -> Any:
        return self.time_terms and self.time_terms.layout()

    def scorer(self) -> Scorer:
        """The frozen tables that the verbs use, brought up to date."""
        refuse_forked()
        if self.state.stale and getattr(self._scorer, "layout", None) != self._time_layout():
            self._scorer = None
        if self._scorer is None or self._scorer.data is not self.data:
            self._scorer = None  # frees the old tables first
            self._scorer = self.make_scorer()
        elif self.state.stale:
            self._prepare_to_serve()
            self._scorer.refresh()
        self.state.stale = False
        return self._scorer

    def drop_tables(self) -> None:
        """Frees the tables that the verbs use, until the next call makes them again."""
        self._scorer = self._pipeline = None
        for member in self.members().values():
            member.drop_tables()

    def weights_changed(self) -> None:
        """Call this after assigning to a weight directly, so that the verbs read it again."""
        self.state.stale = True

    def check_trained(self) -> None:
        if not self.fitted:
            raise RuntimeError(f"This {type(self).__name__} has not been trained. Call fit first.")

    def _prepare_to_serve(self) -> None:
        self.check_trained()
        check_finite(self)
        if self.state.unsolved:
            self.solve()
            self.state.unsolved = False

    def _uses(self, where: str, name: str, feature: Any) -> bool:
        return not {name, type(feature).__name__}.isdisjoint(self.uses.get(where, ()))

    def _warn_of_unused(self, data: Dataset) -> None:
        given = {"item": data.item_features, "user": data.user_features, "context": data.context}
        unused = [
            f"the {where} feature {name!r} ({type(feature).__name__})"
            for where, features in given.items()
            for name, feature in features.items()
            if not self._uses(where, name, feature)
        ]
        if data.graph is not None and "graph" not in self.uses:
            unused.append("the graph")
        if unused and not self.is_baseline:
            warnings.warn(f"{type(self).__name__} can't use {', '.join(unused)}.", stacklevel=5)
