"""Choosing the best generator by the training pairs that are held out."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np

from tfrec.data.mapped import stored
from tfrec.training.batches import early_epochs

JUDGEMENTS = 10
CLEAR_LEAD = 3.0  # standard errors. On a few pairs, the best of several judgements is mostly luck.


def held_out_gains(
    scores: np.ndarray, shown: np.ndarray, row: np.ndarray, column: np.ndarray
) -> np.ndarray:
    """The discounted gain of each (row, column) pair, among the items that weren't shown."""
    scores = np.where(shown > 0, -np.inf, scores)[row]
    ranks = (scores >= np.take_along_axis(scores, column[:, None], 1)).sum(1)
    return 1 / np.log2(1 + ranks.clip(1))


class KeepBestGenerator(keras.callbacks.Callback):
    """Judges the generator while epochs hold pairs out, and goes back to a clearly better one.

    Args:
        generator: The model whose weights are kept.
        judge: Gives its gain on each held-out pair now.
    """

    def __init__(self, generator: keras.Model, judge: Callable[[], np.ndarray]) -> None:
        super().__init__()
        self.generator, self.judge = generator, judge
        self.quality, self.best = 0.0, -np.inf

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        last = early_epochs(self.params["epochs"])
        remaining = last - 1 - epoch
        if remaining >= 0 and (epoch == 0 or remaining % max(1, last // JUDGEMENTS) == 0):
            gains = self.judge()
            self.quality = float(gains.sum() / max(1, len(gains)))
            if self.quality >= self.best:
                self.best, self.best_gains = self.quality, gains
                self.best_weights = [stored(x.numpy()) for x in self.generator.weights]
            elif remaining == 0 and _leads_clearly(self.best_gains - gains):
                self.generator.set_weights(self.best_weights)
        if last:
            logs["held_out_gain"] = self.quality


def _leads_clearly(differences: np.ndarray) -> bool:
    return differences.mean() > CLEAR_LEAD * differences.std() / len(differences) ** 0.5
