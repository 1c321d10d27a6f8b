"""KTGAN's batches, and the training pairs that it holds out to choose the best generator."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
import pandas as pd

from tfrec.data.arrays import pair_keys
from tfrec.data.encoded import EncodedData
from tfrec.data.walks import TypedGraph
from tfrec.models.choices import ChoiceBatches
from tfrec.models.companions import Companions
from tfrec.training.batches import Batch, Batches
from tfrec.training.blocks import Block

KL_WEIGHT = 0.85
HELD_OUT = 20  # one pair in this many
JUDGED_USERS = 512
LARGEST_DISCOUNT = 0.75  # of an event; the usual value in absolute discounting


def luck_of_rare_items(counts: np.ndarray) -> np.ndarray:
    """For each item, the logarithm of its count over the count that it deserves.

    Training sees only the items with an event. Where many have none, one with a single event was
    mostly lucky, and a model that believed the count would not learn what makes an item popular.
    """
    discount = min(np.mean(counts[1:] == 0), LARGEST_DISCOUNT)
    return -np.log1p(-discount / counts.clip(1))


class KTGANBatches(ChoiceBatches):
    def __init__(self, data: EncodedData, chosen: np.ndarray, wanted: Collection[str]) -> None:
        super().__init__(data, chosen, wanted, KL_WEIGHT, only_positive=True)
        pairs = self.blocks.pairs
        if len(data.graph.triples) and self.companions.may_be_needed:
            graph = TypedGraph.of(data)
            edges = sum(graph.item_edges(name) for name in graph.distinct_relations())
            self.companions = Companions(edges, pairs.user)
        self.held = pd.util.hash_array(pair_keys(pairs.user, pairs.item)) % HELD_OUT == 0
        self.lifts = luck_of_rare_items(np.bincount(pairs.item, minlength=len(data.items)))

    def add_examples(
        self, block: Block, inputs: dict, targets: dict, rng: np.random.Generator
    ) -> None:
        super().add_examples(block, inputs, targets, rng)
        targets["log_inclusion_probability"] -= self.lifts[block.items]
        targets["prior_weight"] = np.float32(self.kl_weight)

    def holding_out(self, batch_size: int | None) -> Batches:
        """The batches, of which the early ones lack the held-out pairs."""
        return replace(self.batches(batch_size), early=self.without(self.held).batches(batch_size))

    def judgement(self) -> Batch:
        """Some users' histories without their held-out pairs, and those pairs."""
        rng = np.random.default_rng(0)
        block = self.blocks.block(rng.permutation(self.blocks.runs)[:JUDGED_USERS], rng)
        held = self.held[block.pairs]
        inputs = self.sides["item"].rows(block.items) | self.sides["user"].rows(block.users)
        inputs["liked"] = block.matrix(~held * self.readings["liked"][block.pairs])
        return inputs, {"row": block.row[held], "column": block.column[held]}
