"""Solving for the ratings' biases and each rater's gain, once gradients have learned the rest.

Gradients move a user's row once an epoch. On sparse data, where biases are most of what can be
learned, that leaves them and their priors far from their best values.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import keras
import numpy as np
import tensorflow as tf

from tfrec.data.entities import Entities
from tfrec.data.mapped import joined, release
from tfrec.layers import VariationalEmbedding
from tfrec.models.afm import effects
from tfrec.models.afm.batches import shared_values
from tfrec.models.afm.network import Network
from tfrec.tensors import array_view, overwrite
from tfrec.training.inputs import as_inputs

if TYPE_CHECKING:
    from tfrec.models.afm.model import AFM


class Bias:
    """The column of a side's id and feature embeddings that holds its biases."""

    def __init__(
        self,
        entities: Entities,
        ids: VariationalEmbedding,
        values: VariationalEmbedding | None,
        column: int,
    ) -> None:
        self.ids, self.values, self.column = ids, values, column
        self.features, self.fields = shared_values(entities.features), entities.fields

    def current(self) -> np.ndarray:
        biases = array_view(self.ids.embeddings)[:, self.column].copy()
        if self.values:
            return biases + self.features @ self.values.embeddings.numpy()[:, self.column]
        return biases

    def effect(self, rows: np.ndarray) -> effects.Effect:
        n_fields = max(1, len(self.fields.fields))
        return effects.Effect(rows, self.features, self.fields.field_of_column, n_fields)

    def assign(self, effect: effects.Effect, scale: float = 1.0) -> None:
        for layer, found in ((self.ids, effect.own), (self.values, effect.values)):
            if layer:
                _assign(layer, self.column, found, scale)


class SolveBiases(keras.callbacks.Callback):
    """Solves at the end of a training.

    Args:
        every_epoch: Also solves after each epoch's last step, so that callbacks measure and save
            the model that stopping there would give. `undo` then puts the weights back.
    """

    def __init__(self, every_epoch: bool) -> None:
        super().__init__()
        self.every_epoch = every_epoch
        self.unsolved: list[tuple[keras.Variable, np.ndarray]] = []

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        if self.every_epoch and batch + 1 == self.params["steps"] and np.isfinite(logs["loss"]):
            weights = (x for layer in _layers(self.model.network) for x in layer.weights)
            self.unsolved = [(x, x.numpy()) for x in weights]
            solve(self.model)

    def undo(self, epoch: int, logs: Any = None) -> None:
        while self.unsolved:
            weight, values = self.unsolved.pop()
            overwrite(weight, values)

    def on_train_end(self, logs: Any = None) -> None:
        solve(self.model)


def solving(callbacks: list[keras.callbacks.Callback], validates: bool) -> list:
    """The callbacks of a `fit`, with those that solve around them."""
    readers = keras.callbacks.EarlyStopping | keras.callbacks.ModelCheckpoint
    solver = SolveBiases(validates or any(isinstance(x, readers) for x in callbacks))
    return [solver, *callbacks, keras.callbacks.LambdaCallback(on_epoch_end=solver.undo)]


def solve(model: "AFM") -> None:
    """Sets the biases and gains, unless one of their layers is frozen."""
    network, data, rating = model.network, model.data, model.network.rating
    assert rating is not None
    if not all(layer.trainable for layer in _layers(network)):
        return
    release()
    user, item, targets, matches, gains, weights = _fitted_ratings(model)
    if not len(user):
        return
    bias, log_scale, usual_gain = rating.dim, rating.dim + 1, gains.mean()
    user_bias = Bias(data.users, network.rater, rating.user_features, bias)
    item_bias = Bias(data.items, rating.item_id, rating.item_features, bias)

    # Take out of the network's outputs what is about to be replaced.
    targets += user_bias.current()[user]
    matches -= item_bias.current()[item]
    matches -= (usual_match := matches.mean())  # or a gain would act as a second bias
    users, items = user_bias.effect(user), item_bias.effect(item)
    intercept, solved = effects.solve(users, items, targets, usual_gain * matches, weights)

    user_bias.assign(users)
    item_bias.assign(items, 1 / usual_gain)
    _assign(network.rater, log_scale, replace(solved, mean=np.log(solved.mean)), 2)
    # A projection's last input is always 1. Other inputs would give a user with no history a gain
    # that no rating has tested.
    with _edited(network.user_projection) as kernel:
        kernel[-1, bias] += intercept
        kernel[:, log_scale] = 0
        kernel[-1, log_scale] = 2 * np.log(usual_gain)
    with _edited(network.item_projection) as kernel:
        kernel[-1, bias] -= usual_match
    if rating.user_features:
        with _edited(rating.user_features) as table:
            table[:, log_scale] = 0
    model.weights_changed()


def _layers(network: Network) -> list[VariationalEmbedding]:
    rating = network.rating
    assert rating is not None
    tables = (network.rater, rating.user_features, rating.item_id, rating.item_features)
    return [x for x in (*tables, network.user_projection, network.item_projection) if x]


def _assign(layer: VariationalEmbedding, column: int, found: effects.Normals, scale: float) -> None:
    layer.set_column(column, scale * found.mean, scale**2 * found.variance, scale**2 * found.prior)


@contextmanager
def _edited(layer: VariationalEmbedding) -> Iterator[np.ndarray]:
    yield (table := layer.embeddings.numpy())
    overwrite(layer.embeddings, table)


def parts_of_ratings(model: "AFM", inputs: dict, cells: tf.Tensor) -> tuple[tf.Tensor, ...]:
    """For these cells of a batch: the user's terms, the match, the gain and the precision."""
    outputs = model(inputs)
    bias, gain, log_precision = (
        tf.gather(outputs[f"user_{name}"][:, 0], cells[:, 0])
        for name in ("bias", "gain", "log_precision")
    )
    mood = outputs["user_target_moods"][:, 0] if model.network.has_mood else 0.0
    match = (tf.gather_nd(outputs["rating"], cells) - bias) / gain
    return bias + mood, match, gain, tf.exp(log_precision)


def _fitted_ratings(model: "AFM") -> list[np.ndarray]:
    """For each rating: user, item, the rating less the user's terms, match, gain and weight."""
    batches = model.batches(model.data, model.data.events.trained, None)
    rng = np.random.default_rng(model.seed)

    def of_block(runs: np.ndarray) -> dict[str, np.ndarray]:
        inputs, targets = batches.build(runs, rng)
        row, column = targets["cells"].T
        offset, match, gain, precision = (
            x.numpy()
            for x in model.rating_parts(as_inputs(inputs), targets["cells"].astype(np.int32))
        )
        return {
            "user": inputs["user"][row],
            "item": inputs["item"][column],
            "rating": targets["rating"] - offset,
            "match": match,
            "gain": gain,
            "weight": targets["rating_weight"] * precision,
        }

    return list(joined(map(of_block, batches.plan(rng))).values())
