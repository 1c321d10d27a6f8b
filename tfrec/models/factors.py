"""Users and items by confidence-weighted least squares: the towers of CDL and of ALS.

    minimise  sum_ij c_ij (y_ij - u_i.v_j)^2 + lambda_u |U|^2 + lambda_v sum_j |v_j - code_j|^2

The items' vectors are stored. A user's is solved from their history, at each request.
"""

from functools import partial
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import ops
from scipy import sparse

from tfrec.data.mapped import chunks, release
from tfrec.data.schema import Schema
from tfrec.layers import Lookup
from tfrec.layers.products import dots, pool
from tfrec.models.towers import Inputs, Tensors, Towers, history_split, with_one
from tfrec.ranking.interface import Encoded
from tfrec.tensors import aligned_zeros, array_view, overwrite, shared_tensor
from tfrec.training import least_squares

POPULARITY = 0.15  # of a lone history item's own score, for each unit of log popularity
POPULARITY_TRACE = 1e-5  # enough to order the list of an empty history
# By default b is this many times the density of the data, within these bounds.
UNOBSERVED_PER_DENSITY, UNOBSERVED_BOUNDS = 20, (0.01, 0.3)
SWEEP_STEPS = 3  # of conjugate gradients: twice as many lower the final loss by about 0.1%
START_NOISE = 0.1  # of the vectors' size: one sweep removes what the data doesn't bear out


def default_penalty(likes: sparse.csr_array) -> float:
    """The mean of a typical pair's row norm and column norm, in the matrix of confidences.

    A factor is learned only if its singular value in that matrix exceeds the penalty. Those of
    noise reach about the sum of the two norms, so noise is shrunk hard and a clear pattern is kept.
    """
    if not likes.nnz:
        return 1.0
    of_users, of_items = (np.zeros((2, size)) for size in likes.shape)
    for rows in chunks(likes.shape[0], likes.nnz // likes.shape[0]):
        part = likes[rows].tocoo()
        for sums, indices in ((of_users[:, rows], part.row), (of_items, part.col)):
            np.add.at(sums[0], indices, 1.0)
            np.add.at(sums[1], indices, np.square(part.data, dtype=float))
    norms = []
    for counts, totals in (of_users, of_items):
        # A geometric mean, which one bot or best seller hardly moves.
        logs = np.log(totals, where=totals > 0, out=np.zeros_like(totals))
        norms.append(np.exp(np.average(logs, weights=counts) / 2))
    return float(np.mean(norms))


@keras.saving.register_keras_serializable(package="tfrec")
class Whitening(keras.layers.Layer):
    """Multiplies items by (b V'V + lambda_u I)^(-1/2), after which a user is a sum of items.

    It also keeps `shrinkage`, which turns a code into the vector of an item that nobody has.
    """

    def build(self, vectors_shape: tuple) -> None:
        shape = (vectors_shape[-1],) * 2
        self.whitener, self.shrinkage = (
            self.add_weight(name=name, shape=shape, initializer="zeros", trainable=False)
            for name in ("whitener", "shrinkage")
        )

    def call(self, vectors: Any) -> Any:
        return ops.matmul(vectors, self.whitener)


@keras.saving.register_keras_serializable(package="tfrec")
class UserSolver(keras.layers.Layer):
    """A user's vector, and each history item's weight in it. Items' rows end in a bias."""

    def build(self, confidence_shape: tuple) -> None:
        self.unobserved = self.add_weight(
            name="unobserved", shape=(), initializer="zeros", trainable=False
        )

    def call(self, confidence: Any, rows: Any, fade: Any = None) -> Any:
        fade = 1.0 if fade is None else fade
        items = rows[:, :, :-1]
        weights = least_squares.item_weights(items, confidence, self.unobserved, fade=fade)
        return pool(weights, items), weights

    def compute_output_shape(self, confidence_shape: tuple, rows_shape: tuple) -> tuple:
        return (confidence_shape[0], rows_shape[2] - 1), confidence_shape


@keras.saving.register_keras_serializable(package="tfrec")
class ItemBias(keras.layers.Layer):
    """One number for each item, which the solver sets."""

    def __init__(self, n_items: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.n_items = n_items

    def build(self, items_shape: tuple) -> None:
        shape = (self.n_items,)
        self.biases = self.add_weight(
            name="biases", shape=shape, initializer="zeros", trainable=False
        )

    def call(self, items: Any) -> Any:
        return ops.expand_dims(ops.take(self.biases, items), 1)


class Factors:
    """The towers, and the sweep that sets their weights. `unobserved` is b, or None."""

    def __init__(
        self,
        schema: Schema,
        dim: int,
        unobserved: float | None,
        user_penalty: float,
        item_penalty: float,
        popularity: bool,
        seed: int,
    ) -> None:
        self.unobserved, self.user_penalty, self.item_penalty = (
            unobserved,
            user_penalty,
            item_penalty,
        )
        self.popularity_weight, self.seed = POPULARITY * popularity, seed or 0
        self.vectors = Lookup(schema.items.rows, dim, name="item_vectors")
        self.whitening, self.solver = Whitening(name="whitening"), UserSolver(name="user_solver")
        self.popularity = ItemBias(schema.items.rows, name="popularity")
        self.towers = Towers.of(schema, self.item, self.user)

    def item(self, x: Inputs) -> Tensors:
        vectors = self.vectors(x["item"])
        whitened = ops.concatenate([self.whitening(vectors), self.popularity(x["item"])], 1)
        return {"vector": whitened, "similar": vectors}

    def user(self, x: Inputs) -> Tensors:
        users, weights = self.solver(x["liked"], x["history_vector"], x.optional("fade"))
        return {"vector": with_one(users), "weights": weights}

    def split_score(self, encoded: Encoded, item: Tensors) -> dict[str, tf.Tensor]:
        vector, popularity = tf.split(item["vector"][:, 0], [self.vectors.output_dim, 1], 1)
        matches = dots(tf.pad(vector, [[0, 0], [0, 1]]), encoded["inputs"]["history_vector"])
        return history_split(encoded, popularity, encoded["weights"] * matches)

    def sweep(
        self, likes: sparse.csr_array, codes: np.ndarray | None = None, perturb: bool = False
    ) -> dict[str, float]:
        """Solves for users, and then for items. Returns the loss's terms for each item.

        A sweep never leaves the span of the vectors that it starts from, and an item that shares no
        user with the others stays at zero. `perturb` adds noise first, so that new data can count.
        """
        n_users = int(np.count_nonzero(np.diff(likes.indptr))) or 1
        density = likes.nnz / n_users / likes.shape[1]
        b = self.unobserved or float(np.clip(UNOBSERVED_PER_DENSITY * density, *UNOBSERVED_BOUNDS))
        solve = partial(least_squares.solve_rows, steps=SWEEP_STEPS, in_place=True)
        users, _ = solve(likes, self._start(codes, perturb), b, self.user_penalty)
        error = least_squares.error(likes, users, b)
        squares = 2 * float(tf.nn.l2_loss(shared_tensor(users)))
        by_item = likes.T.tocsr()
        release()
        vectors, whitener = solve(by_item, users, b, self.item_penalty, codes)
        del users
        self.keep(vectors, b, np.diff(by_item.indptr), n_users)
        self.whitening.shrinkage.assign(self.item_penalty * tf.matmul(whitener, whitener))
        terms = {"interactions": error(vectors), "user_penalty": self.user_penalty * squares}
        return {name: total / len(vectors) for name, total in terms.items()}

    def _start(self, codes: np.ndarray | None, perturb: bool) -> np.ndarray:
        vectors = array_view(self.vectors.table)
        size = (2 * float(tf.nn.l2_loss(self.vectors.table)) / len(vectors)) ** 0.5
        start, rng = aligned_zeros(vectors.shape), np.random.default_rng(self.seed)
        if perturb or not size:
            rng.standard_normal(dtype=np.float32, out=start)
            start /= vectors.shape[1] ** 0.5
        if size:
            start *= START_NOISE * size
            start += vectors
        elif codes is not None:
            # Zeros would stay zeros, and few distinct codes would leave few factors.
            start[codes.any(1)] *= START_NOISE
            start += codes
        return start

    def keep(self, vectors: Any, unobserved: float, counts: np.ndarray, n_users: int) -> None:
        """Sets the towers' weights for these vectors of items that so many users like."""
        vectors = np.asarray(vectors)
        overwrite(self.vectors.table, vectors)
        self.solver.unobserved.assign(unobserved)
        self.whitening.whitener.assign(
            least_squares.whitener(shared_tensor(vectors), unobserved, self.user_penalty)
        )
        # Long histories teach popularity themselves, so its weight falls with their length.
        weight = self.popularity_weight * (n_users / max(counts.sum(), 1)) ** 2 + POPULARITY_TRACE
        liked = np.flatnonzero(counts)
        parts = (vectors[liked[rows]] for rows in chunks(len(liked), vectors.shape[1]))
        whitener = self.whitening.whitener.numpy()
        typical = sum(np.square(x @ whitener).sum(dtype=float) for x in parts) / max(1, len(liked))
        self.popularity.biases.assign(float(weight * typical / (1 + typical)) * np.log1p(counts))
