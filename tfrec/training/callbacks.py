"""Callbacks that every model's `fit` uses."""

from typing import Any

import keras
import numpy as np

from tfrec.tensors import array_view
from tfrec.training.optimizers import RowAdam

UPDATE_STEP = 0.3  # of the learning rate, for a model that has been trained before
WARM_UP = 0.3  # of a first training


def check_finite(model: keras.Model) -> None:
    for weight in model.weights:
        if not np.isfinite(array_view(weight)).all():
            raise FloatingPointError(
                f"Training has diverged: the weight {weight.path!r} is not finite. "
                "Build the model again and train it with a lower learning rate."
            )


class StopOnDivergence(keras.callbacks.Callback):
    """Raises an error when the loss or a weight is no longer finite."""

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        if not np.isfinite(logs.get("loss", 0.0)):
            raise FloatingPointError(
                f"Training has diverged: the loss is {logs['loss']} in epoch {epoch + 1}. "
                "Build the model again and train it with a lower learning rate."
            )

    def on_train_end(self, logs: Any = None) -> None:
        check_finite(self.model)


class Schedule(keras.callbacks.Callback):
    """Sets what changes over a training, before each step.

    `RowAdam`'s step is held for half of the training, and then lowered to nothing. A first training
    also raises the model's `warm_up` weight, if it has one, from 0 to 1.
    """

    def __init__(self, updating: bool) -> None:
        super().__init__()
        self.updating = updating

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self.epoch = epoch

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        steps = self.params["steps"]
        step, n_steps = self.epoch * steps + batch, self.params["epochs"] * steps
        if isinstance(self.model.optimizer, RowAdam):
            peak = UPDATE_STEP if self.updating else 1.0
            self.model.optimizer.annealing.value.assign(peak * min(1.0, 2 * (1 - step / n_steps)))
        if self.model.warm_up is not None:
            share = 1.0 if self.updating else (step + 1) / (WARM_UP * n_steps)
            self.model.warm_up.value.assign(min(1.0, share))


class Solve(keras.callbacks.Callback):
    """Notes that the weights change, and runs the model's solver after each epoch."""

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        self.model.state.fitted = self.model.state.stale = True

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        with self.model.distribute_strategy.scope():  # so that the replicas share the work
            terms = self.model.solve()
        if terms:
            logs.update(terms, loss=logs.get("loss", 0.0) + sum(terms.values()))
        self.model.state.fitted = self.model.state.stale = True
