"""New models from old: with more data, or with fewer users."""

import warnings
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from tfrec.data.dataset import Dataset
from tfrec.data.encoded import EncodedData
from tfrec.data.ids import id_column

if TYPE_CHECKING:
    from tfrec.models.base import Recommender


def extend(
    model: "Recommender", more: Dataset | pd.DataFrame | None, items: Any, retire: Any
) -> Any:
    return _rebuilt(model, model.data.extend(more, items, retire), None)


def forget(model: "Recommender", users: Any) -> Any:
    users = id_column(users, model.data.columns.user)
    found, n_asked = model.data.known_users(users)
    if len(found) < n_asked:
        warnings.warn(f"Found {len(found):,} of the {n_asked:,} users to forget.", stacklevel=3)
    return _rebuilt(model, *model.data.without_users(users))


def _rebuilt(model: "Recommender", data: EncodedData, kept_users: np.ndarray | None) -> Any:
    """A model of the same kind over other data, with the old weights in the rows that they had."""
    rebuilt = type(model)(data, **model.arguments)
    rebuilt.compile_from_config(model.get_compile_config())
    by_user = {id(weight) for weight in model.user_weights()}
    for old, new in zip(model.weights, rebuilt.weights, strict=True):
        values = old.numpy()
        if kept_users is not None and id(old) in by_user:
            values = values[kept_users]
        grown = np.array(new.numpy())
        grown[tuple(slice(size) for size in values.shape)] = values
        new.assign(grown)
    rebuilt.after_extend(model)
    return rebuilt
