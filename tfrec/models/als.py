"""Matrix factorisation by alternating least squares, as a baseline."""

from typing import Any, ClassVar

import keras
import numpy as np
import tensorflow as tf

from tfrec.models.arguments import Range, Source, require
from tfrec.models.base import Recommender
from tfrec.models.factors import Factors, default_penalty
from tfrec.ranking.interface import Encoded

SWEEPS, UPDATE_SWEEPS = 6, 3


@keras.saving.register_keras_serializable(package="tfrec")
class ALS(Recommender):
    """Matrix factorisation of implicit feedback (Hu, Koren and Volinsky, ICDM 2008).

    An epoch solves for all users and then for all items. A user's vector is not stored: it is
    solved from their history at each request.

    Args:
        data: The training `Dataset`.
        dim: The length of the vectors.
        penalty: The weight of the vectors' squared lengths. By default each `fit` sets it from
            the numbers of events that users and items have.
        unobserved: The confidence in a pair with no interaction, against 1 for one with. By
            default it rises with the density of the data.
        seed: Seeds the first vectors.
        **kwargs: Keras's own, such as `name`.

    Attributes:
        penalty: A weight that holds the penalty of the last `fit`.
        unobserved: Likewise for the confidence.
    """

    is_baseline = True
    score_scale = "linear"
    search_space: ClassVar = {
        "dim": (32, 64, 128, 256),
        "penalty": Range(0.5, 50.0),
        "unobserved": Range(0.005, 0.9),
    }

    def __init__(
        self,
        data: Source,
        dim: int = 128,
        penalty: float | None = None,
        unobserved: float | None = None,
        seed: int = 0,
        **kwargs: Any,
    ) -> None:
        require(dim, "dim", dim >= 1, "at least 1")
        require(penalty, "penalty", penalty is None or 0 < penalty < np.inf, "above 0 and finite")
        require(
            unobserved, "unobserved", unobserved is None or 0 < unobserved < 1, "between 0 and 1"
        )
        schema = self.store_data(data)
        self.factors = Factors(schema, dim, unobserved, 1.0, 1.0, popularity=True, seed=seed)
        super().__init__(self.factors.towers, seed=seed, **kwargs)
        self.penalty = self.add_weight((), "ones", trainable=False, name="penalty")
        self._perturb = False

    @property
    def unobserved(self) -> keras.Variable:
        return self.factors.solver.unobserved

    def default_epochs(self, steps: int, updating: bool) -> int:
        return UPDATE_SWEEPS if updating else SWEEPS

    def before_fit(self, updating: bool) -> None:
        self.penalty.assign(self.arguments["penalty"] or default_penalty(self.data.likes))
        self._perturb = updating

    def solve(self) -> dict[str, float]:
        self.factors.user_penalty = self.factors.item_penalty = float(self.penalty.numpy())
        perturb, self._perturb = self._perturb, False
        terms = self.factors.sweep(self.data.likes, perturb=perturb)
        vectors = self.factors.vectors.table
        squares = 2 * float(tf.nn.l2_loss(vectors)) / vectors.shape[0]
        return terms | {"item_penalty": self.factors.item_penalty * squares}

    def split_score(self, encoded: Encoded, item: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        return self.factors.split_score(encoded, item)
