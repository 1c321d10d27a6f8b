"""Matrix factorisation by alternating least squares, as a baseline."""

from typing import Any, ClassVar

import keras
import tensorflow as tf

from tfrec.models.arguments import Range, Source, require
from tfrec.models.base import Recommender
from tfrec.models.factors import Factors
from tfrec.ranking.interface import Encoded

SWEEPS = 6


@keras.saving.register_keras_serializable(package="tfrec")
class ALS(Recommender):
    """Matrix factorisation of implicit feedback (Hu, Koren and Volinsky, ICDM 2008)."""

    is_baseline = True
    score_scale = "linear"
    search_space: ClassVar = {
        "dim": (16, 32, 64, 128),
        "penalty": Range(0.1, 100.0),
        "unobserved": Range(0.005, 0.9),
    }

    def __init__(
        self,
        data: Source,
        dim: int = 64,
        penalty: float = 4.0,
        unobserved: float | None = None,
        seed: int = 0,
        **kwargs: Any,
    ) -> None:
        require(dim, "dim", dim >= 1, "at least 1")
        schema = self.store_data(data)
        self.factors = Factors(schema, dim, unobserved, penalty, penalty, True, seed)
        super().__init__(self.factors.towers, seed=seed, **kwargs)

    def default_epochs(self, steps: int, updating: bool) -> int:
        return 2 if updating else SWEEPS

    def solve(self) -> dict[str, float]:
        return self.factors.sweep(self.data.likes)

    def split_score(self, encoded: Encoded, item: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        return self.factors.split_score(encoded, item)
