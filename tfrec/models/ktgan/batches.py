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

KL_WEIGHT = 0.85
HELD_OUT = 20  # one pair in this many
JUDGED_USERS = 512


class KTGANBatches(ChoiceBatches):
    def __init__(self, data: EncodedData, chosen: np.ndarray, wanted: Collection[str]) -> None:
        super().__init__(data, chosen, wanted, KL_WEIGHT, only_positive=True)
        pairs = self.blocks.pairs
        if len(data.graph.triples) and self.companions.may_be_needed:
            graph = TypedGraph.of(data)
            edges = sum(graph.item_edges(name) for name in graph.distinct_relations())
            self.companions = Companions(edges, pairs.user)
        self.held = pd.util.hash_array(pair_keys(pairs.user, pairs.item)) % HELD_OUT == 0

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
