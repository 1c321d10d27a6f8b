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
        examples: The examples in the order of their users, if `plan` also takes `examples=`, a
            stretch of them to deal in place of all.
    """

    size: int
    plan: Callable[..., list[np.ndarray]]
    build: Callable[[np.ndarray, np.random.Generator], Batch]
    early: "Batches | None" = None
    examples: np.ndarray | None = None

    def parts(self, rng: np.random.Generator, shard: int, n_shards: int) -> list[np.ndarray]:
        """One replica's part of each batch. It has the same users in every epoch.

        A replica with nothing to do would give NaN, so it repeats another's work.
        """
        if n_shards == 1:
            return self.plan(rng)
        if self.examples is None:
            return [part[shard % len(part) :: n_shards] for part in self.plan(rng)]
        own = np.array_split(self.examples, n_shards)[shard % len(self.examples)]
        return [part for part in self.plan(rng, examples=own) if len(part)]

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

        def plan(rng: np.random.Generator, examples: np.ndarray = examples) -> list[np.ndarray]:
            return np.array_split(rng.permutation(examples), n_batches)

        return cls(n_batches, plan, build, examples=examples)
