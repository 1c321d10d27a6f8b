"""Retrieve, then rank, as one model."""

from dataclasses import replace
from functools import lru_cache, partial
from typing import Any, Self

import keras
import numpy as np
import pandas as pd

from tfrec.data.dataset import Dataset
from tfrec.data.encoded import EncodedData
from tfrec.models.arguments import require
from tfrec.models.base import Recommender
from tfrec.models.saving import FORMAT_VERSION, check_format
from tfrec.models.towers import Inputs, Tower
from tfrec.ranking.api import Stages
from tfrec.ranking.interface import prefixed
from tfrec.training.trainer import Trainer, TrainingState


@keras.saving.register_keras_serializable(package="tfrec")
class TwoStage(Recommender):
    """A fast model picks a few hundred items from the catalogue, and a finer one ranks them.

    Scores, predictions and explanations are the ranker's, and similar items the retriever's. An
    item that either has seen with a user counts as seen.

    Args:
        retriever: A model whose score is a dot product, such as CDL, KTGAN or AFM.
        ranker: DUMN or AFM. It must know every item that the retriever does.
        candidates: How many items the retriever passes on, if k is not larger.
        **kwargs: Keras's own, such as `name`.

    Examples:
        >>> model = TwoStage(CDL(train), DUMN(train))
        >>> model.fit()
    """

    dot_product = False

    def __init__(
        self, retriever: Recommender, ranker: Recommender, candidates: int = 200, **kwargs: Any
    ) -> None:
        require(candidates, "candidates", candidates >= 1, "at least 1")
        if not retriever.dot_product:
            raise ValueError(
                f"The retriever's score must be a dot product, unlike {type(retriever).__name__}'s."
            )
        x = Inputs({})
        outputs: dict[str, Any] = {}
        kwargs.setdefault("name", "two_stage")
        for role, stage in (("retriever", retriever), ("ranker", ranker)):
            # The wrapper has the role's name, so that the stage keeps its own.
            specs = stage.input_specs()
            wrapper = Tower.of(role, partial(_called, stage), specs)
            outputs |= prefixed(role, wrapper({n: x.add(f"{role}_{n}", specs[n]) for n in specs}))
        self.state = TrainingState()
        Trainer.__init__(self, inputs=dict(x), outputs=outputs, **kwargs)
        self.retriever, self.ranker, self.candidates = retriever, ranker, candidates
        self.predicts, self.score_scale = ranker.predicts, ranker.score_scale
        self.item_tower, self.profile_tower = ranker.item_tower, ranker.profile_tower
        self.user_tower, self.head = ranker.user_tower, ranker.head
        # A stage may be fitted on its own, which replaces its data.
        self._data_of = lru_cache(1)(_joined)
        if hasattr(ranker, "data"):
            self._data_of(retriever.data, ranker.data)  # refuses stages that don't fit together

    @property
    def data(self) -> EncodedData:  # type: ignore[override]
        return self._data_of(self.retriever.data, self.ranker.data)

    @property
    def arguments(self) -> dict[str, Any]:
        return {n: x for n, x in super().arguments.items() if n not in self.members()}

    @property
    def fitted(self) -> bool:
        return self.retriever.fitted and self.ranker.fitted

    @property
    def knows_similarity(self) -> bool:  # type: ignore[override]
        return self.retriever.knows_similarity

    def members(self) -> dict[str, Any]:
        return {"retriever": self.retriever, "ranker": self.ranker}

    def fit(self, x: Any = None, **kwargs: Any) -> keras.callbacks.History:
        """Fits each stage in turn, with the same arguments, and returns the ranker's history."""
        for stage in dict.fromkeys((self.retriever, self.ranker)):
            history = stage.fit(x, **kwargs)
        return history

    def compile(self, optimizer: Any = None, loss: Any = None, **kwargs: Any) -> None:
        if optimizer is not None or loss is not None or kwargs:
            raise ValueError(
                "Each stage has its own optimizer: compile the retriever or the ranker."
            )
        super().compile()

    def compile_from_config(self, config: dict[str, Any]) -> None:
        """Each stage has compiled itself."""

    def evaluate(self, *args: Any, **kwargs: Any) -> Any:
        return self.ranker.evaluate(*args, **kwargs)

    def to_tf_dataset(self, data: Dataset, batch_size: int | None = None) -> Any:
        raise ValueError(
            "Each stage has its own batches: call to_tf_dataset on the retriever or the ranker."
        )

    def train_on_batch(self, x: Any, y: Any = None, **kwargs: Any) -> Any:
        raise ValueError("Each stage has its own batches: train the retriever or the ranker.")

    def predict(
        self, x: pd.DataFrame | Dataset, batch_size: Any = None, verbose: Any = 0
    ) -> np.ndarray:
        return self.ranker.predict(x)

    def extend(
        self, more_data: Dataset | pd.DataFrame | None = None, items: Any = None, retire: Any = None
    ) -> Self:
        retriever, ranker = (
            stage.extend(more_data, items, retire) for stage in (self.retriever, self.ranker)
        )
        return type(self)(retriever, ranker, **self.arguments)

    def forget(self, users: Any) -> Self:
        return type(self)(self.retriever.forget(users), self.ranker.forget(users), **self.arguments)

    def stages(self) -> Stages:
        return Stages(self.ranker.stages().ranker, self.retriever, self.candidates)

    def weights_changed(self) -> None:
        self.retriever.weights_changed()
        self.ranker.weights_changed()

    def get_config(self) -> dict[str, Any]:
        stages = {
            role: keras.saving.serialize_keras_object(x) for role, x in self.members().items()
        }
        return {"format_version": FORMAT_VERSION, **stages, **self.arguments}

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Self:
        arguments = dict(config)
        check_format(arguments.pop("format_version"))
        return cls(**{n: keras.saving.deserialize_keras_object(x) for n, x in arguments.items()})


def _called(stage: Recommender, x: Inputs) -> dict[str, Any]:
    return stage({name: x[name] for name in stage.input})


def _joined(retriever: EncodedData, ranker: EncodedData) -> EncodedData:
    """The ranker's data, with the users and the columns that only the retriever has."""
    ids = retriever.items.vocabulary.ids
    if len(unknown := ids[ranker.items.vocabulary.encode(ids) == 0]):
        raise ValueError(
            f"The ranker does not know {len(unknown):,} of the retriever's items, such as "
            f"{unknown.tolist()[0]!r}. Give both the same items table."
        )
    others = pd.DataFrame({ranker.columns.user: retriever.users.vocabulary.ids})
    columns = replace(retriever.columns, **ranker.columns.by_role())
    return replace(ranker, users=ranker.users.grow(others, None), columns=columns)
