"""Learning what users choose: batches that hide part of each history, and the loss for them."""

import copy
from collections.abc import Collection
from typing import Any, Self

import numpy as np
import tensorflow as tf

from tfrec.data.encoded import EncodedData, Scale
from tfrec.data.events import Events
from tfrec.data.mapped import chunks, joined, stored
from tfrec.models.companions import Companions
from tfrec.models.time_terms.exposure import Exposure, log_lifts
from tfrec.models.towers import READINGS
from tfrec.ranking.history import readings
from tfrec.training.batches import Batch, Batches
from tfrec.training.blocks import Block, Blocks
from tfrec.training.inputs import EntityInputs

KL_WEIGHT = 0.65  # below the exact 1, which did worse on validation data
DISLIKED_TARGET = 0.5  # a low rating still shows what the user would pick
SHOWN_LOGIT = -30.0  # added for an item of the history, which leaves it no probability


def sampled_log_softmax(scores: tf.Tensor, targets: dict) -> tf.Tensor:
    """The log probability of each item of a block, as if among all that the user was not shown."""
    offsets = SHOWN_LOGIT * tf.sign(targets["shown"]) - targets["log_inclusion_probability"]
    if "spell_shares" in targets:
        offsets += log_lifts(targets)
    return tf.nn.log_softmax(scores + offsets)


def choice_loss(scores: tf.Tensor, targets: dict) -> tf.Tensor:
    return (
        -tf.reduce_sum(targets["chosen"] * sampled_log_softmax(scores, targets)) / targets["count"]
    )


def _readings(pairs: Events, scale: Scale) -> dict[str, np.ndarray]:
    history = {"item": tf.constant(pairs.item)} | pairs.signals()
    return {name: x.numpy() for name, x in readings(history, scale).items()}


class ChoiceBatches:
    """Blocks of users by items. Each user is shown some of their items, and must find the rest.

    Args:
        data: The events.
        chosen: The events to teach.
        wanted: The names of the graph's inputs.
        kl_weight: The weight of the embeddings' KL term.
        only_positive: Whether to leave out the pairs that are not positive.
    """

    def __init__(
        self,
        data: EncodedData,
        chosen: np.ndarray,
        wanted: Collection[str],
        kl_weight: float,
        only_positive: bool = False,
    ) -> None:
        self.blocks = Blocks(data, chosen, only_positive)
        pairs = self.blocks.pairs
        self.readings = joined(_readings(pairs.take(x), data.scale) for x in chunks(len(pairs)))
        # The first is what the loss takes for "shown".
        self.shown_readings = [x for x in READINGS if x in wanted and x != "seen"] or ["confidence"]
        self.sides = {
            "item": EntityInputs("item", data.items, wanted),
            "user": EntityInputs("user", data.users, wanted),
        }
        self.kl_weight = kl_weight / max(1, len(pairs))
        self.companions = Companions(data.items.features, pairs.user)
        self._known_uses: dict[int, dict[str, tuple[np.ndarray, np.ndarray]]] = {}
        self._catalogue: dict[str, Any] = {}
        self.exposure: Exposure | None = None

    def apart_from_trends(self, wanted: bool, data: EncodedData) -> Self:
        """For a model whose time terms will supply the trends: it then learns only the rest."""
        self.exposure = Exposure.of(data) if wanted else None
        return self

    def batches(self, batch_size: int | None) -> Batches:
        return Batches.shuffled(self.blocks.runs, self.blocks.count(batch_size), self)

    def without(self, held_out: np.ndarray) -> Self:
        """The same batches, in which these of `blocks.pairs` are neither history nor targets."""
        others = copy.copy(self)
        others.readings = {name: stored(x * ~held_out) for name, x in self.readings.items()}
        return others

    def __call__(self, runs: np.ndarray, rng: np.random.Generator) -> Batch:
        block = self.blocks.block(runs, rng)
        inputs = self._items(block) | self._entities("user", block.users, len(runs))
        inputs["shared_kl"] = np.array([self.kl_weight])
        # Each loss is a sum over the block, divided by the pairs that a block has on average.
        targets = {"count": np.float32(len(self.blocks.pairs) * len(runs) / len(self.blocks.runs))}
        self.add_examples(block, inputs, targets, rng)
        return inputs, targets

    def add_examples(
        self, block: Block, inputs: dict, targets: dict, rng: np.random.Generator
    ) -> None:
        shown, scale = block.masked(rng)
        lone, companions = self.companions.draw(block, rng)
        shown[lone], scale[lone] = False, 1.0
        for name in self.shown_readings:
            values = self.readings[name][block.pairs]
            inputs[name] = block.matrix(shown * values)
            inputs[name][block.row[lone], companions] = values[lone]
        confidence, positive = (self.readings[x][block.pairs] for x in ("confidence", "positive"))
        weights = confidence * np.where(positive, 1, DISLIKED_TARGET) * scale
        probabilities = self._uses("item", len(block.users))[0][block.items]
        targets |= {
            "shown": inputs[self.shown_readings[0]],
            "chosen": block.matrix(weights * ~shown),
            "log_inclusion_probability": np.log(probabilities),
        }
        if self.exposure is not None:
            targets |= self.exposure.of_block(block.users, block.items)

    def _items(self, block: Block) -> dict[str, Any]:
        if not (self.blocks.whole and self._catalogue):  # else every block has the same items
            self._catalogue = self._entities("item", block.items, len(block.users))
        return self._catalogue

    def _entities(self, side: str, rows: np.ndarray, n_runs: int) -> dict[str, Any]:
        weights = np.full(len(rows), self.kl_weight)
        return self.sides[side].with_kl(rows, weights, *self._uses(side, n_runs))

    def _uses(self, side: str, n_runs: int) -> tuple[np.ndarray, np.ndarray]:
        """How often a block of so many runs has each entity, and each feature value."""
        if n_runs not in self._known_uses:
            found = self.blocks.inclusion_probabilities(n_runs).items()
            self._known_uses[n_runs] = {n: (x, self.sides[n].value_uses(x)) for n, x in found}
        return self._known_uses[n_runs][side]
