"""What a model declares and defines, from which `Recommender` makes the verbs."""

import inspect
import warnings
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import keras
import numpy as np
import pandas as pd
import tensorflow as tf
from scipy import sparse

from tfrec.data.arrays import places
from tfrec.data.dataset import Dataset
from tfrec.data.encoded import EncodedData
from tfrec.data.events import Events
from tfrec.data.fields import Fields
from tfrec.data.schema import Schema
from tfrec.ranking import explanations
from tfrec.ranking.interface import Encoded, Items
from tfrec.ranking.query import WINDOW, Query
from tfrec.ranking.scorer import Scorer
from tfrec.training.batches import Batches
from tfrec.training.optimizers import RowAdam
from tfrec.training.trainer import Trainer

# Users pass a Dataset. `extend` passes encoded data, and loading passes the schema alone.
Source = Dataset | EncodedData | Schema
EVERY_KIND = ("Category", "Number", "Text", "Vector")


class Definition(Trainer):
    """A model's data and arguments, and the methods that it overrides, with their defaults."""

    #: The kinds of feature that the model can use, by where they are given.
    uses: ClassVar[Mapping[str, tuple[str, ...]]] = {}
    #: Whether a score is `encode_users()["vector"]` times the item table "vector".
    dot_product = True
    #: What a score is, for `boost`: "log" (a logit), "probability", or "linear" (anything else).
    score_scale = "linear"
    #: What `predict` gives: "score", "rating" or "click".
    predicts = "score"
    #: Whether `fit` works under a `tf.distribute` strategy with several replicas.
    distributes = True
    #: Whether `similar_items` has an answer.
    knows_similarity = True
    data: EncodedData

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        model = super().__new__(cls)
        if args or kwargs:
            bound = inspect.signature(cls.__init__).bind(model, *args, **kwargs)
            bound.apply_defaults()
            arguments = dict(list(bound.arguments.items())[2:])
            extra = arguments.pop("kwargs", {})
            object.__setattr__(model, "_state", _State(arguments | extra))
        return model

    def hold(self, data: Source) -> Schema:
        """Encodes and keeps the training data, and returns the sizes to build layers with."""
        if not self.distributes and tf.distribute.get_strategy().num_replicas_in_sync > 1:
            raise NotImplementedError(
                f"{type(self).__name__} trains on one device. Build it outside the strategy."
            )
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

    @classmethod
    def suits(cls, data: Dataset) -> bool:
        """Whether the data has what the model is for."""
        return True

    def can_use(self, where: str, name: str, kind: str) -> bool:
        return kind in self.uses.get(where, ())

    def _warn_of_unused(self, data: Dataset) -> None:
        given = {"item": data.item_features, "user": data.user_features, "context": data.context}
        unused = [
            f"the {where} feature {name!r} ({type(feature).__name__})"
            for where, features in given.items()
            for name, feature in features.items()
            if not self.can_use(where, name, type(feature).__name__)
        ]
        if data.graph is not None and "graph" not in self.uses:
            unused.append("the graph")
        if unused:
            warnings.warn(f"{type(self).__name__} can't use {', '.join(unused)}.", stacklevel=4)

    @property
    def arguments(self) -> dict[str, Any]:
        """The constructor's arguments, but for the data."""
        return dict(self._state.arguments)

    @property
    def seed(self) -> int:
        return self._state.arguments.get("seed") or 0

    # What a model defines for training

    def batches(
        self, data: EncodedData, chosen: np.ndarray, batch_size: int | None, training: bool
    ) -> Batches:
        """Batches for the `chosen` rows of `data.events`. In validation, the rest are history."""
        raise NotImplementedError(f"{type(self).__name__} must define batches.")

    def default_optimizer(self) -> keras.optimizers.Optimizer:
        return RowAdam(self.arguments.get("learning_rate", 0.01), head_start=3.0)

    def default_epochs(self, steps: int, updating: bool) -> int:
        return 3 if updating else 20

    def rows_to_update(self, chosen: np.ndarray) -> np.ndarray:
        """The rows that a trained model's default `fit` goes over."""
        return chosen

    def before_fit(self, updating: bool) -> None:
        """Sets the weights that come from the data and not from gradients."""

    def fit_callbacks(
        self, batches: Batches | None, updating: bool
    ) -> list[keras.callbacks.Callback]:
        return []

    def user_weights(self) -> list[keras.Variable]:
        """The weights with a row for each user, which `forget` must shorten."""
        return []

    def after_extend(self, old: Self) -> None:
        """Fills in the rows of new items, after the old model's weights have been copied."""

    # What a model defines for serving

    def context_fields(self) -> Fields:
        """The context features that requests to an export carry."""
        usable = (
            f
            for f in self.data.context
            if self.can_use("context", f.name, type(f.feature).__name__)
        )
        return Fields(tuple(usable))

    def item_tables(self) -> dict[str, np.ndarray]:
        """Arrays with a row per item. `similar_items` compares "similar", or else "vector"."""
        raise NotImplementedError(f"{type(self).__name__} must define item_tables.")

    def user_tables(self, users: np.ndarray, features: sparse.csr_array) -> dict[str, np.ndarray]:
        """Arrays with a row for each of these user indices, which become `query.user`."""
        return {}

    def held_history(self) -> tuple[Events, dict[str, np.ndarray]]:
        """The events (by user, oldest first) and their signals that become `query.stored`."""
        pairs = self.data.pairs
        counts = np.bincount(pairs.user)
        if counts.max(initial=0) > WINDOW:
            pairs = pairs.take(places(counts) >= counts[pairs.user] - WINDOW)
        signals = {role: x for role, x in pairs.signals().items() if role in pairs.columns}
        return pairs, signals | {"unfitted": (~pairs.trained).astype(np.float32)}

    def encode_users(self, query: Query, items: Items) -> Encoded:
        """Whatever the model needs to score items for these users."""
        raise NotImplementedError(f"{type(self).__name__} must define encode_users.")

    def score_items(self, encoded: Encoded, items: Items, candidates: tf.Tensor) -> tf.Tensor:
        """The [users, n] scores of `candidates`, which is [users, n] or [1, n]."""
        return tf.reduce_sum(
            items["vector"].rows(candidates) * tf.expand_dims(encoded["vector"], 1), 2
        )

    def predict_items(self, encoded: Encoded, items: Items, candidates: tf.Tensor) -> tf.Tensor:
        return self.score_items(encoded, items, candidates)

    def prediction_range(self) -> tuple[float, float]:
        return -np.inf, np.inf

    def part_names(self) -> list[str]:
        return [explanations.BASELINE]

    def split_score(self, encoded: Encoded, items: Items, item: tf.Tensor) -> dict[str, tf.Tensor]:
        """Gives "parts", [users, part names], and maybe "history_items" with "history_parts"."""
        return {"parts": self.score_items(encoded, items, tf.expand_dims(item, 1))}

    def describe_parts(self, split: dict[str, np.ndarray], item: int) -> pd.DataFrame:
        return explanations.parts_frame(split, self.part_names(), self.data.items.vocabulary)

    def phrase(self, parts: pd.DataFrame) -> str:
        """A sentence on the positive personal parts of an explanation, which come largest first."""
        if parts["part"].iloc[0] != explanations.HISTORY:
            return f"Mostly because of {parts['part'].iloc[0]}."
        values = parts["value"][parts["part"] == explanations.HISTORY]
        return f"Because you chose {' and '.join(map(str, values[:2]))}."


class _State:
    """What Keras must neither track nor save."""

    def __init__(self, arguments: dict[str, Any]) -> None:
        self.arguments = {name: _frozen(value) for name, value in arguments.items()}
        self.scorer: Scorer | None = None
        self.stale = False


def _frozen(value: Any) -> Any:
    """Lists as tuples, so that arguments are the same before and after a trip through JSON."""
    return tuple(map(_frozen, value)) if isinstance(value, list | tuple) else value


def require(value: Any, name: str, valid: bool | tuple, expected: str = "") -> None:
    """Checks a constructor's argument against a condition, or against a tuple of choices."""
    if isinstance(valid, tuple):
        expected = f"one of {list(valid)}"
        valid = value in valid
    if not valid:
        raise ValueError(f"{name} must be {expected}. Received: {name}={value!r}")
