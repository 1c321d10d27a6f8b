"""CDL's least-squares sweep, which alternates with the autoencoder's epochs."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from scipy import sparse

from tfrec.training import least_squares

POPULARITY = 0.15  # of a lone history item's own score, for each unit of log popularity


class Solution(keras.layers.Layer):
    """What the last sweep leaves for serving. It stays fixed as the model is extended."""

    def __init__(self, n_items: int, dim: int) -> None:
        super().__init__()
        shapes = {
            "whitener": (dim, dim),
            "shrinkage": (dim, dim),
            "unobserved": (),
            "popularity": (n_items,),
        }
        self.whitener, self.shrinkage, self.unobserved, self.popularity = (
            self.add_weight(name=name, shape=shape, initializer="zeros", trainable=False)
            for name, shape in shapes.items()
        )
        self.built = True

    def sweep(
        self,
        likes: sparse.csr_array,
        codes: np.ndarray,
        table: keras.Variable,
        settings: dict[str, Any],
    ) -> dict[str, float]:
        """Solves for users, and then for the items in `table`. Returns the loss for each item."""
        user_penalty, item_penalty = settings["user_penalty"], settings["item_penalty"]
        by_item = likes.T.tocsr()
        n_users = int(np.count_nonzero(np.diff(likes.indptr))) or 1
        density = likes.nnz / n_users / likes.shape[1]
        b = settings["unobserved"] or float(np.clip(20 * density, 0.01, 0.3))
        vectors = tf.convert_to_tensor(table)
        if not np.any(vectors):  # zeros would stay zeros, so an item with no text starts at random
            rng = np.random.default_rng(settings["seed"] or 0)
            vectors = rng.standard_normal(codes.shape, np.float32) / codes.shape[1] ** 0.5
            np.copyto(vectors, codes, where=codes.any(1, keepdims=True))

        users, _ = least_squares.solve_rows(likes, vectors, b, user_penalty)
        vectors, whitener = least_squares.solve_rows(by_item, users, b, item_penalty, codes)
        table.assign(vectors)
        self.unobserved.assign(b)
        self.shrinkage.assign(item_penalty * tf.matmul(whitener, whitener))
        self.whitener.assign(least_squares.whitener(vectors, b, user_penalty))

        # Even without it in the score, a trace of popularity orders the list of an empty history.
        weight = POPULARITY * settings["popularity"] * (n_users / max(likes.nnz, 1)) ** 2 + 1e-5
        self._set_popularity(vectors, np.diff(by_item.indptr), weight)
        terms = {
            "interactions": least_squares.error(likes, users, vectors, b),
            "user_penalty": user_penalty * 2 * float(tf.nn.l2_loss(users)),
        }
        return {name: total / len(vectors) for name, total in terms.items()}

    def _set_popularity(self, vectors: tf.Tensor, counts: np.ndarray, weight: float) -> None:
        whitened = tf.matmul(tf.gather(vectors, np.flatnonzero(counts)), self.whitener)
        typical = 2 * tf.nn.l2_loss(whitened) / max(1, len(whitened))
        self.popularity.assign(weight * typical / (1 + typical) * np.log1p(counts))


class Alternate(keras.callbacks.Callback):
    """Runs the sweep after an epoch's last batch, and logs its terms."""

    def __init__(self, sweep: Callable[[], dict[str, float]]) -> None:
        super().__init__()
        self.sweep = sweep
        self.terms: dict[str, float] = {}

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self.terms = {}

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        if batch + 1 == self.params["steps"] or self.model.stop_training:
            self.terms = self.sweep()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        terms = self.terms or self.sweep()
        logs.update(terms, loss=logs["loss"] + sum(terms.values()))
