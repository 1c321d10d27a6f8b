"""The narrow interface through which the rest of the package uses a model."""

from typing import Any, Protocol

import numpy as np
import pandas as pd
import tensorflow as tf

from tfrec.data.encoded import EncodedData
from tfrec.data.events import Events
from tfrec.data.fields import Fields
from tfrec.ranking.tables import States

#: The user tower's outputs, and as "inputs" what it was given.
Encoded = dict[str, Any]


def prefixed(prefix: str, tensors: dict[str, Any]) -> dict[str, Any]:
    return {f"{prefix}_{name}": values for name, values in tensors.items()}


def head_inputs(users: Encoded, items: dict[str, Any]) -> dict[str, Any]:
    """The outputs of both towers, under the names that a head knows them by."""
    return prefixed("user", users) | prefixed("item", items)


class Scoring(Protocol):
    """See `tfrec.models.Recommender`, which documents each of these."""

    data: EncodedData
    dot_product: bool
    score_scale: str
    predicts: str
    merges_repeats: bool
    predicts_in_the_past: bool
    window: int | None
    profile_tower: Any
    user_tower: Any
    head: Any

    def context_fields(self) -> Fields: ...

    def item_tables(self, items: Any = None, padding: int = 0) -> dict[str, np.ndarray]: ...

    def user_tables(self, users: np.ndarray, features: Any = None) -> dict[str, np.ndarray]: ...

    def stored_history(self) -> tuple[Events, dict[str, np.ndarray]]: ...

    def stored_states(self) -> dict[str, States]: ...

    def prepare_split(self, encoded: Encoded) -> Encoded: ...

    def split_score(self, encoded: Encoded, item: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]: ...

    def part_names(self) -> list[str]: ...

    def describe_parts(self, split: dict[str, np.ndarray], item: int) -> pd.DataFrame: ...
