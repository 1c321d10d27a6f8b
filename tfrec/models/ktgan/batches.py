"""KTGAN's batches, and the training pairs that it holds out to choose the best generator."""

import numpy as np
import pandas as pd

from tfrec.data.arrays import pair_keys
from tfrec.data.encoded import EncodedData
from tfrec.training.batches import Batch
from tfrec.training.blocks import Blocks

PRIOR_WEIGHT = 0.85  # of the KL term
HELD_OUT = 20  # one pair in this many
JUDGED_USERS = 512


class KTGANBatches:
    def __init__(
        self, data: EncodedData, chosen: np.ndarray, training: bool, user_starts: np.ndarray
    ) -> None:
        self.training, self.user_starts = training, user_starts
        self.blocks = Blocks(data, chosen, training, only_positive=True)
        pairs = self.blocks.pairs
        self.confidence = data.confidence(pairs)
        self.held = pd.util.hash_array(pair_keys(pairs.user, pairs.item)) % HELD_OUT == 0

    def __call__(self, runs: np.ndarray, rng: np.random.Generator) -> Batch:
        block = self.blocks.block(runs, rng)
        is_target = self.blocks.is_target[block.pairs]
        shown, scale = block.masked(rng) if self.training else (~is_target, 1.0)
        confidence, n_pairs = self.confidence[block.pairs], len(self.confidence)
        inputs = {
            "item": block.items,
            "item_prior": PRIOR_WEIGHT / n_pairs / block.item_chance,
            "shown": block.matrix(shown * confidence),
            "held": block.matrix(self.held[block.pairs] & self.training),
            "user_start": self.user_starts[block.users],
        }
        count = n_pairs * len(runs) / len(self.blocks.runs) if self.training else is_target.sum()
        liked = block.matrix(~shown * confidence * scale)
        return inputs, {
            "liked": liked,
            "log_chance": np.log(block.item_chance),
            "count": np.float32(count),
        }

    def judgement(self) -> Batch:
        """Some users' histories without their held-out pairs, and those pairs."""
        rng = np.random.default_rng(0)
        block = self.blocks.block(rng.permutation(self.blocks.runs)[:JUDGED_USERS], rng)
        held = self.held[block.pairs]
        inputs = {
            "item": block.items,
            "item_prior": np.zeros(len(block.items)),
            "shown": block.matrix(~held * self.confidence[block.pairs]),
            "user_start": self.user_starts[block.users],
        }
        return inputs, {"row": block.row[held], "column": block.column[held]}
