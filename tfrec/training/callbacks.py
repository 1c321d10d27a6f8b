"""Callbacks that every model's `fit` uses."""

from typing import Any

import keras
import numpy as np

from tfrec.training.optimizers import RowAdam


def check_finite(model: keras.Model) -> None:
    for weight in model.weights:
        if not np.isfinite(weight.numpy()).all():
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


class Anneal(keras.callbacks.Callback):
    """Holds `RowAdam`'s step at `peak` for half of the training, and then lowers it to nothing."""

    def __init__(self, peak: float) -> None:
        super().__init__()
        self.peak = peak

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self.epoch = epoch

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        if isinstance(self.model.optimizer, RowAdam):
            steps = self.params["steps"]
            done = (self.epoch * steps + batch) / (self.params["epochs"] * steps)
            self.model.optimizer.annealing.value.assign(self.peak * min(1.0, 2 * (1 - done)))


class Solve(keras.callbacks.Callback):
    """Notes that the weights change, and runs the model's solver after each epoch."""

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        self.model.state.fitted = self.model.state.stale = True

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        if terms := self.model.solve():
            logs.update(terms, loss=logs.get("loss", 0.0) + sum(terms.values()))
        self.model.state.fitted = self.model.state.stale = True
