"""The narrow interface through which the rest of the package uses a model."""

from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np
import pandas as pd
import tensorflow as tf
from scipy import sparse

from tfrec.data.encoded import EncodedData
from tfrec.data.events import Events
from tfrec.data.fields import Fields
from tfrec.ranking.query import Query
from tfrec.ranking.tables import Table

Items = Mapping[str, Table]
Encoded = dict[str, Any]


class Scoring(Protocol):
    """See `tfrec.models.definition`, which documents each method and gives most a default."""

    data: EncodedData
    dot_product: bool
    score_scale: str

    def context_fields(self) -> Fields: ...

    def item_tables(self) -> dict[str, np.ndarray]: ...

    def user_tables(
        self, users: np.ndarray, features: sparse.csr_array
    ) -> dict[str, np.ndarray]: ...

    def held_history(self) -> tuple[Events, dict[str, np.ndarray]]: ...

    def encode_users(self, query: Query, items: Items) -> Encoded: ...

    def score_items(self, encoded: Encoded, items: Items, candidates: tf.Tensor) -> tf.Tensor: ...

    def predict_items(self, encoded: Encoded, items: Items, candidates: tf.Tensor) -> tf.Tensor: ...

    def prediction_range(self) -> tuple[float, float]: ...

    def split_score(
        self, encoded: Encoded, items: Items, item: tf.Tensor
    ) -> dict[str, tf.Tensor]: ...

    def part_names(self) -> list[str]: ...

    def describe_parts(self, split: dict[str, np.ndarray], item: int) -> pd.DataFrame: ...

    def phrase(self, parts: pd.DataFrame) -> str: ...
