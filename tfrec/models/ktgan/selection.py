"""Choosing the best generator by the training pairs that are held out."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np

from tfrec.training.batches import early_epochs

JUDGEMENTS = 10


def held_out_gain(
    scores: np.ndarray, shown: np.ndarray, row: np.ndarray, column: np.ndarray
) -> float:
    """The mean discounted gain of the (row, column) pairs, among the items that weren't shown."""
    scores = np.where(shown > 0, -np.inf, scores)[row]
    ranks = (scores >= np.take_along_axis(scores, column[:, None], 1)).sum(1)
    return float(np.sum(1 / np.log2(1 + ranks.clip(1))) / max(1, len(ranks)))


class KeepBestGenerator(keras.callbacks.Callback):
    """Judges the generator in the epochs that hold pairs out, and then goes back to the best.

    Args:
        generator: The model whose weights are kept.
        judge: Gives its quality now.
    """

    def __init__(self, generator: keras.Model, judge: Callable[[], float]) -> None:
        super().__init__()
        self.generator, self.judge = generator, judge
        self.quality, self.best, self.best_weights = 0.0, -np.inf, None

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        last = early_epochs(self.params["epochs"])
        remaining = last - 1 - epoch
        if remaining >= 0 and (epoch == 0 or remaining % max(1, last // JUDGEMENTS) == 0):
            self.quality = self.judge()
            if self.quality >= self.best:
                self.best = self.quality
                self.best_weights = self.generator.get_weights()
        if remaining == 0 and self.best_weights is not None:
            self.generator.set_weights(self.best_weights)
        if last:
            logs["held_out_gain"] = self.quality
