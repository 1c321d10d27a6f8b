"""How a model's examples become an epoch of batches, in NumPy."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

Batch = tuple[dict[str, Any], dict[str, Any]]
EARLY_SHARE = 0.8  # of the epochs; the rest are enough to learn what those held out


def early_epochs(epochs: int) -> int:
    """How many of the first epochs train on `Batches.early`. The last epoch never does."""
    return int(EARLY_SHARE * epochs)


@dataclass(frozen=True)
class Batches:
    """How to make an epoch.

    Attributes:
        size: The number of batches in an epoch.
        plan: Deals the examples (any indices that `build` understands) into that many parts.
        build: Makes (inputs, targets) from a part: dicts of arrays or SciPy sparse matrices.
        early: Batches for the first epochs, which hold some events out.
    """

    size: int
    plan: Callable[[np.random.Generator], list[np.ndarray]]
    build: Callable[[np.ndarray, np.random.Generator], Batch]
    early: "Batches | None" = None

    @classmethod
    def shuffled(
        cls,
        examples: np.ndarray,
        size: float,
        build: Callable[[np.ndarray, np.random.Generator], Batch],
    ) -> "Batches":
        """Deals the examples at random into about `size` equal batches."""
        if not len(examples):
            raise ValueError("The data has no positive events with known items to learn from.")
        n_batches = int(np.clip(np.ceil(size), 1, len(examples)))
        return cls(
            n_batches, lambda rng: np.array_split(rng.permutation(examples), n_batches), build
        )
