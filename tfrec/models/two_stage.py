"""Retrieve, then rank, as one model."""

from dataclasses import replace
from functools import lru_cache
from typing import Any, Self

import keras
import numpy as np
import pandas as pd

from tfrec.data.dataset import Dataset
from tfrec.data.encoded import EncodedData
from tfrec.models.base import Recommender
from tfrec.models.definition import require
from tfrec.models.saving import FORMAT_VERSION, check_format
from tfrec.ranking.api import Stages


@keras.saving.register_keras_serializable(package="tfrec")
class TwoStage(Recommender):
    """A fast model picks a few hundred items from the catalogue, and a finer one ranks them.

    Scores, predictions and explanations are the ranker's, and similar items the retriever's. An
    item that either has seen with a user counts as seen.

    Args:
        retriever: A model whose score is a dot product: CDL, KTGAN or AFM.
        ranker: DUMN or AFM. It must know every item that the retriever does.
        candidates: How many items the retriever passes on, if k is not larger.

    Example:
        >>> model = TwoStage(CDL(train), DUMN(train))
        >>> model.fit()
    """

    dot_product = False

    def __init__(self, retriever: Recommender, ranker: Recommender, candidates: int = 200) -> None:
        require(candidates, "candidates", candidates >= 1, "at least 1")
        if not retriever.dot_product:
            raise ValueError(
                f"The retriever's score must be a dot product, unlike {type(retriever).__name__}'s."
            )
        stages = {"retriever": retriever, "ranker": ranker}
        inputs: dict[str, Any] = {}
        outputs = {}
        for name, stage in stages.items():
            own = {
                key: keras.Input(
                    batch_shape=x.shape, dtype=x.dtype, sparse=x.sparse, name=f"{name}_{key}"
                )
                for key, x in stage.input.items()
            }
            inputs |= {x.name: x for x in own.values()}
            outputs[name] = stage(own)
        if retriever is not ranker and retriever.name == ranker.name:
            retriever.name, ranker.name = stages  # layers of one graph need distinct names
        super().__init__(inputs=inputs, outputs=outputs, name="two_stage")
        self.retriever, self.ranker, self.candidates = retriever, ranker, candidates
        self.predicts, self.knows_similarity = ranker.predicts, retriever.knows_similarity
        self._state.arguments = {"candidates": candidates}
        # A stage may be fitted on its own, which replaces its data.
        self._data_of = lru_cache(1)(_joined)
        if hasattr(ranker, "data"):
            self._data_of(retriever.data, ranker.data)  # refuses stages that don't fit together

    @property
    def data(self) -> EncodedData:  # type: ignore[override]
        return self._data_of(self.retriever.data, self.ranker.data)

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
        self.build_optimizer()

    def evaluate(self, *args: Any, **kwargs: Any) -> Any:
        return self.ranker.evaluate(*args, **kwargs)

    def to_tf_dataset(self, data: Dataset, batch_size: int | None = None) -> Any:
        raise ValueError(
            "Each stage has its own batches: call to_tf_dataset on the retriever or the ranker."
        )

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
        return type(self)(retriever, ranker, self.candidates)

    def forget(self, users: Any) -> Self:
        return type(self)(self.retriever.forget(users), self.ranker.forget(users), self.candidates)

    def stages(self) -> Stages:
        return Stages(self.ranker.stages().ranker, self.retriever, self.candidates)

    def weights_changed(self) -> None:
        self.retriever.weights_changed()
        self.ranker.weights_changed()

    def build_optimizer(self) -> None:
        self.retriever.build_optimizer()
        self.ranker.build_optimizer()

    def get_config(self) -> dict[str, Any]:
        stages = {
            name: keras.saving.serialize_keras_object(getattr(self, name))
            for name in ("retriever", "ranker")
        }
        return {"format_version": FORMAT_VERSION, "candidates": self.candidates, **stages}

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Self:
        check_format(config["format_version"])
        retriever, ranker = (
            keras.saving.deserialize_keras_object(config[name]) for name in ("retriever", "ranker")
        )
        return cls(retriever, ranker, config["candidates"])

    def save_assets(self, dir_path: str) -> None:
        """Each stage saves its own data."""

    def load_assets(self, dir_path: str) -> None:
        """Each stage loads its own data."""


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
