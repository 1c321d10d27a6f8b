"""AFM's batches: choices, and the ratings of the same block."""

from collections.abc import Collection

import numpy as np
from scipy import sparse

from tfrec.data.arrays import group_offsets
from tfrec.data.encoded import EncodedData
from tfrec.data.fields import scale_columns
from tfrec.data.mapped import group_chunks, joined
from tfrec.models.afm import mood
from tfrec.models.afm.network import Network
from tfrec.models.choices import KL_WEIGHT, ChoiceBatches
from tfrec.training.blocks import Block


def shared_values(features: sparse.csr_array) -> sparse.csr_array:
    """Drops the values that only one row has, which could say nothing that its id can't."""
    return scale_columns(features, np.bincount(features.indices, minlength=features.shape[1]) > 1)


class AFMBatches(ChoiceBatches):
    def __init__(
        self, data: EncodedData, chosen: np.ndarray, wanted: Collection[str], network: Network
    ) -> None:
        super().__init__(data, chosen, wanted, KL_WEIGHT)
        self.network, self.scale = network, data.scale
        self.shown_readings = ["confidence", "liking"]
        for side in self.sides.values():
            side.features = shared_values(side.features)
        if network.has_mood:
            pairs, rated = self.blocks.pairs, self.readings["rated"]
            deviation, used = self.readings["deviation"], rated > 0
            totals = network.mood.count(pairs.item[used], deviation[used], len(data.items))
            parts = group_chunks(group_offsets(pairs.user, 1))
            self.moods = joined({"moods": self._moods(rows, totals)} for rows in parts)["moods"]

    def _moods(self, rows: slice, totals: np.ndarray) -> np.ndarray:
        pairs = self.blocks.pairs.take(rows)
        deviation, rated = (self.readings[name][rows] for name in ("deviation", "rated"))
        history = (totals[pairs.item].astype(np.float32), deviation, rated, rated)
        evidence = self.network.mood.evidence(*(x[None] for x in history))
        # They are most of what an epoch reads, and a rating's noise is far above their rounding.
        return mood.features_of_pairs(pairs, evidence.numpy()[0]).astype(np.float16)

    def add_examples(
        self, block: Block, inputs: dict, targets: dict, rng: np.random.Generator
    ) -> None:
        if self.network.choice:
            super().add_examples(block, inputs, targets, rng)
        if self.network.rating:
            rated = self.readings["rated"][block.pairs] > 0
            pairs = block.pairs[rated]
            inputs["seen"] = block.matrix(np.ones(len(block.pairs)))
            if self.network.has_mood:
                inputs["mood_features"] = self.moods[pairs]
            targets |= {
                "cells": np.column_stack([block.row, block.column])[rated],
                "rating": self.readings["deviation"][pairs],
                "rating_weight": self.readings["confidence"][pairs],
                "label": self.scale.stars(self.readings["deviation"][pairs]),
            }
