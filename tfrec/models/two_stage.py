"""Retrieve, then rank, as one model."""

from dataclasses import replace
from typing import Any, Self

import keras
import numpy as np
import pandas as pd

from tfrec.data.dataset import Dataset
from tfrec.data.encoded import EncodedData
from tfrec.data.fields import Fields
from tfrec.models.base import Recommender
from tfrec.models.definition import require
from tfrec.models.saving import FORMAT_VERSION, check_format
from tfrec.ranking.scorer import Scorer
from tfrec.ranking.two_stage import TwoStageScorer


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
        self.predicts, self.dot_product, self.knows_similarity = (
            ranker.predicts,
            False,
            retriever.knows_similarity,
        )
        self._state.arguments = {"candidates": candidates}
        self._state.stages = (None, None)
        if hasattr(ranker, "data"):
            self._joined_data()

    @property
    def data(self) -> EncodedData:  # type: ignore[override]
        return self._joined_data()

    def _joined_data(self) -> EncodedData:
        """The ranker's data, with the users and the columns that only the retriever has."""
        first, second = self.retriever.data, self.ranker.data
        if (
            self._state.joined is None
            or self._state.joined[0] is not first
            or self._state.joined[1] is not second
        ):
            ids = first.items.vocabulary.ids
            if len(unknown := ids[second.items.vocabulary.encode(ids) == 0]):
                raise ValueError(
                    f"The ranker does not know {len(unknown):,} of the retriever's items, such as "
                    f"{unknown.tolist()[0]!r}. Give both the same items table."
                )
            users = second.users.grow(
                pd.DataFrame({second.columns.user: first.users.vocabulary.ids}), None
            )
            columns = replace(first.columns, **second.columns.by_role())
            self._state.joined = (first, second, replace(second, users=users, columns=columns))
        return self._state.joined[2]

    def fit(self, x: Any = None, **kwargs: Any) -> keras.callbacks.History:
        """Fits each stage in turn, with the same arguments, and returns the ranker's history."""
        for stage in dict.fromkeys((self.retriever, self.ranker)):
            history = stage.fit(x, **kwargs)
        return history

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

    def extend(self, more_data: Dataset | pd.DataFrame) -> Self:
        return type(self)(
            self.retriever.extend(more_data), self.ranker.extend(more_data), self.candidates
        )

    def forget(self, users: Any) -> Self:
        return type(self)(self.retriever.forget(users), self.ranker.forget(users), self.candidates)

    def make_scorer(self, **options: Any) -> Scorer:
        stages = (stage.make_scorer(**options) for stage in (self.retriever, self.ranker))
        return TwoStageScorer(self, next(stages), next(stages), self.candidates)

    def scorer(self) -> Scorer:
        stages = (self.retriever.scorer(), self.ranker.scorer())
        if stages != self._state.stages:
            self._state.stages, self._state.scorer = (
                stages,
                TwoStageScorer(self, *stages, self.candidates),
            )
        assert self._state.scorer is not None
        return self._state.scorer

    def weights_changed(self) -> None:
        self.retriever.weights_changed()
        self.ranker.weights_changed()

    def build_optimizer(self) -> None:
        self.retriever.build_optimizer()
        self.ranker.build_optimizer()

    def context_fields(self) -> Fields:
        return self.ranker.context_fields()

    def user_tables(self, users: np.ndarray, features: Any) -> dict[str, np.ndarray]:
        return self.ranker.user_tables(users * (users < len(self.ranker.data.users)), features)

    def score_items(self, *args: Any) -> Any:
        return self.ranker.score_items(*args)

    def predict_items(self, *args: Any) -> Any:
        return self.ranker.predict_items(*args)

    def split_score(self, *args: Any) -> Any:
        return self.ranker.split_score(*args)

    def part_names(self) -> list[str]:
        return self.ranker.part_names()

    def describe_parts(self, split: dict[str, np.ndarray], item: int) -> pd.DataFrame:
        return self.ranker.describe_parts(split, item)

    def phrase(self, parts: pd.DataFrame) -> str:
        return self.ranker.phrase(parts)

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
