"""Made-up histories for users with one event.

Such a user has nothing to be shown while their item is hidden. A log of them alone teaches no
taste, and a model would ignore even a perfect feature. So they are shown a companion: another item
with like attributes. Real histories overrule this as soon as there are enough of them.
"""

import numpy as np
from scipy import sparse

from tfrec.training.blocks import Block

PAIRS_PER_ATTRIBUTE = 20  # in real histories, which are enough to tell whether it matters
SHARPNESS = 4  # a companion's odds are its similarity to this power


class Companions:
    """`attributes` has a row for each item, and `users` is the user of each pair."""

    def __init__(self, attributes: sparse.csr_array, users: np.ndarray) -> None:
        self.attributes = attributes
        self.lone = (np.bincount(users) == 1)[users]
        self.may_be_needed = self.lone.sum() > np.sum(~self.lone)
        holders = np.bincount(attributes.indices)
        needed = min(self.lone.sum(), PAIRS_PER_ATTRIBUTE * np.count_nonzero(holders > 1))
        self.share = max(0.0, 1 - np.sum(~self.lone) / needed) if needed else 0.0

    def draw(self, block: Block, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Positions among the block's pairs, and the column of each one's companion."""
        if not self.share:
            return np.zeros(0, int), np.zeros(0, int)
        pairs = np.flatnonzero(self.lone[block.pairs] & (rng.random(len(block.pairs)) < self.share))
        items = self.attributes[block.items]
        odds = (items[block.column[pairs]] @ items.T).toarray().clip(0) ** SHARPNESS
        odds[np.arange(len(pairs)), block.column[pairs]] = 0
        found = odds.any(1)
        return pairs[found], (odds / rng.exponential(size=odds.shape)).argmax(1)[found]
