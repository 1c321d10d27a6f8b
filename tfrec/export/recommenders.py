"""Handing a model's vectors to TensorFlow Recommenders."""

import os
from typing import Any

import tensorflow as tf

from tfrec.export.wire import wire_ids
from tfrec.models.base import Recommender


def _tfrs() -> Any:
    # Setting the variable here would change `tf.keras` for the user's whole process.
    if os.environ.get("TF_USE_LEGACY_KERAS") != "1":
        raise RuntimeError(
            "TensorFlow Recommenders needs TF_USE_LEGACY_KERAS=1 in the environment before "
            "TensorFlow is imported. tfrec works the same with it."
        )
    import tensorflow_recommenders

    return tensorflow_recommenders


def tfrs_index(model: Recommender, k: int = 10) -> Any:
    """A `BruteForce` index of the items. Query it with rows of `model.user_vectors()`."""
    items = model.item_vectors()
    ids = wire_ids(items.index, items.index.dtype != "int64")
    index = _tfrs().layers.factorized_top_k.BruteForce(k=k)
    return index.index(tf.constant(items.to_numpy()), tf.constant(ids))


def tfrs_metric(model: Recommender, ks: tuple[int, ...] = (1, 5, 10, 50, 100)) -> Any:
    """A `FactorizedTopK` metric over the items. Update it with user and item vectors."""
    return _tfrs().metrics.FactorizedTopK(tfrs_index(model, max(ks)), ks=ks)
