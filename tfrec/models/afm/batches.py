"""AFM's training batches."""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.preprocessing import normalize

from tfrec.data.encoded import EncodedData
from tfrec.data.entities import Entities
from tfrec.data.fields import scale_columns
from tfrec.models.afm.drift import drift_of
from tfrec.models.afm.network import Network
from tfrec.training.batches import Batch
from tfrec.training.blocks import Block, Blocks
from tfrec.training.inputs import bag_inputs

DISLIKED_TARGET = 0.5  # a low rating still shows what the user would pick
PRIOR_WEIGHT = 0.65  # of the KL term


def bags(entities: Entities, features: sparse.csr_array, side: str) -> dict[str, Any]:
    """`bag_inputs`, in which an item has a bag for each field."""
    inputs = bag_inputs(side, entities.fields, features)
    if side == "item" and len(entities.fields):
        entries, n_fields = inputs["item_bags"].tocoo(), len(entities.fields)
        rows = entries.row * n_fields + inputs["item_value_fields"][entries.col]
        inputs["item_bags"] = sparse.coo_array(
            (entries.data, (rows, entries.col)), (entries.shape[0] * n_fields, entries.shape[1])
        )
    return inputs


def _shared_values(features: sparse.csr_array) -> sparse.csr_array:
    """Drops the values that only one row has, which could say nothing that its id can't."""
    return scale_columns(features, np.bincount(features.indices, minlength=features.shape[1]) > 1)


class AFMBatches:
    def __init__(
        self, data: EncodedData, chosen: np.ndarray, training: bool, network: Network
    ) -> None:
        self.data, self.training, self.network = data, training, network
        self.blocks = Blocks(data, chosen, training)
        pairs, scale = self.blocks.pairs, data.scale
        self.ratings = (pairs.signals()["rating"] - scale.rating_mean) / scale.rating_std
        self.confidence = data.confidence(pairs)
        self.positive = data.positive(pairs)
        self.is_history = ~self.blocks.is_target | training
        self.features = {
            "item": _shared_values(data.items.features),
            "user": _shared_values(data.users.features),
        }
        if network.drift:
            self.drift = drift_of(pairs, self.is_history, len(data.items))
        if network.audience:
            # A user's taste is the sum of the directions of their items' audiences.
            seen = self.blocks.by_run(self.is_history)
            self.tastes = seen @ normalize(network.audience.table.numpy())
            self.n_seen = seen.sum(1)[:, None]
        self.prior_weight = PRIOR_WEIGHT / max(1, len(pairs))
        self._catalogue_features: dict[str, Any] = {}
        self._value_chances: dict[tuple[str, int], np.ndarray] = {}

    def __call__(self, runs: np.ndarray, rng: np.random.Generator) -> Batch:
        block = self.blocks.block(runs, rng)
        # Each loss is a sum over the block, divided by the pairs that a block has on average.
        expected = len(self.ratings) * len(runs) / len(self.blocks.runs)
        inputs = self._embedding_inputs(block)
        targets = {
            "count": np.float32(
                expected if self.training else self.blocks.is_target[block.pairs].sum()
            )
        }
        if self.network.rating:
            inputs |= {"taste": self.tastes[runs], "n_seen": self.n_seen[runs]}
            self._add_ratings(block, inputs, targets)
        if self.network.choice:
            self._add_choices(block, inputs, targets, rng)
        return inputs, targets

    def _embedding_inputs(self, block: Block) -> dict[str, Any]:
        weight = self.prior_weight
        inputs = {
            "user": np.where(block.users < self.network.schema.users.rows, block.users, 0),
            "user_prior": weight / block.user_chance,
            "shared_prior": np.array([weight]),
            "item": block.items,
            "item_prior": weight / block.item_chance,
        }
        if len(self.data.users.fields):
            inputs |= self._feature_inputs("user", block.users, len(block.users))
        if len(self.data.items.fields):
            inputs |= self._item_features(block)
        return inputs

    def _item_features(self, block: Block) -> dict[str, Any]:
        n_runs = len(block.users)
        if not self.blocks.whole:
            return self._feature_inputs("item", block.items, n_runs)
        if not self._catalogue_features:  # every block has the same items
            self._catalogue_features = self._feature_inputs("item", block.items, n_runs)
        return self._catalogue_features

    def _feature_inputs(self, side: str, rows: np.ndarray, n_runs: int) -> dict[str, Any]:
        entities = self.data.items if side == "item" else self.data.users
        inputs = bags(entities, self.features[side][rows], side)
        chances = self._chances(side, n_runs)[inputs[f"{side}_values"]]
        priors = np.where(chances > 0, self.prior_weight / np.maximum(chances, 1e-9), 0)
        return inputs | {f"{side}_value_prior": priors}

    def _chances(self, side: str, n_runs: int) -> np.ndarray:
        """The chance that a block of so many runs has each feature value."""
        if (side, n_runs) not in self._value_chances:
            chances = self.blocks.item_chances(n_runs, self.blocks.item_counts)
            if side == "user":
                active = np.bincount(self.blocks.pairs.user, minlength=len(self.data.users)) > 0
                chances = active * (n_runs / len(self.blocks.runs))
            missed = (self.features[side] != 0).T @ np.log(np.maximum(1 - chances, 1e-9))
            self._value_chances[side, n_runs] = 1 - np.exp(missed)
        return self._value_chances[side, n_runs]

    def _add_ratings(self, block: Block, inputs: dict, targets: dict) -> None:
        used = self.blocks.is_target[block.pairs] & ~np.isnan(self.ratings[block.pairs])
        pairs = block.pairs[used]
        inputs["rater"], inputs["rated"] = block.row[used], block.column[used]
        if self.network.drift:
            inputs["drift"] = self.drift[pairs]
        targets["rating"], targets["rating_weight"] = self.ratings[pairs], self.confidence[pairs]

    def _add_choices(
        self, block: Block, inputs: dict, targets: dict, rng: np.random.Generator
    ) -> None:
        pairs = block.pairs
        shown, scale = block.masked(rng) if self.training else (self.is_history[pairs], 1.0)
        confidence = self.confidence[pairs]
        inputs["shown"] = block.matrix(shown * confidence)
        inputs["shown_liking"] = block.matrix(
            shown * liking(self.ratings[pairs], self.positive[pairs])
        )
        if self.network.evidence:
            inputs["sketches"] = self.data.items.sketches[block.items]
        weights = confidence * np.where(self.positive[pairs], 1, DISLIKED_TARGET) * scale
        targets["chosen"] = block.matrix(weights * ~shown)
        targets["log_chance"] = np.log(block.item_chance)


def liking(ratings: np.ndarray, positive: np.ndarray) -> np.ndarray:
    """The standardised rating, less 1 for an event that is not positive."""
    return np.nan_to_num(ratings) + positive - 1
