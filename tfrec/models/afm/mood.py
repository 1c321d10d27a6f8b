"""How a user's ratings around a moment differ from their usual ones."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import ops

from tfrec.data.arrays import batches_by_length, cut_runs, group_offsets, pad_rows, ranges
from tfrec.data.events import Events
from tfrec.layers.products import batch_matmul
from tfrec.ranking.history import WINDOW
from tfrec.tracing import Traced

SPANS = (0.5, 30, 180, 1_800, 43_200, 2_592_000)  # seconds to either side: from one form to a month
N_FEATURES = 2 * len(SPANS)
ITEM_SHRINKAGE = 5  # average ratings that an item's quality starts with
SPAN_SHRINKAGE = 4  # usual ratings that each span starts with
MOST_AGES = 2**20  # in memory at once


@keras.saving.register_keras_serializable(package="tfrec")
class Mood(keras.layers.Layer):
    """What the user's ratings near the request's moment add to a predicted rating.

    For each span there are two features: how much higher those ratings were than the user's others,
    given the items, and how much better the items were. A request with no moment gets 0.

    Returns:
        The shift for each user, and in training that for each row of the `known` features.
    """

    def build(self, users_shape: tuple) -> None:
        self.kernel = self.add_weight(name="kernel", shape=(N_FEATURES, 1), initializer="zeros")
        # The mean and the deviation of the ratings that were counted, in the history's units.
        self.centre, self.spread = (
            self.add_weight(name=name, shape=(), initializer=start, trainable=False)
            for name, start in (("centre", "zeros"), ("spread", "ones"))
        )

    def call(
        self,
        users: Any,
        totals: Any,
        age: Any = None,
        timed: Any = None,
        deviation: Any = None,
        rated: Any = None,
        unfitted: Any = None,
        known: Any = None,
    ) -> Any:
        if age is None:
            none = ops.zeros_like(users[:, :1])
            return none, none if known is None else ops.matmul(known, self.kernel)
        evidence = self.evidence(totals, deviation, rated, 1 - unfitted)
        features = ops.squeeze(_features(ops.expand_dims(age, 1), evidence), 1)
        return (ops.matmul(features, self.kernel) * timed,) * 2

    def evidence(self, totals: Any, deviation: Any, rated: Any, counted: Any) -> Any:
        """(1, its surprise, its item's quality) for each rating. The quality leaves it out."""
        deviation = (deviation - self.centre) / self.spread
        total, count = tf.unstack(totals, axis=2)
        quality = (total - deviation * counted) / (count + ITEM_SHRINKAGE)
        return ops.stack([rated, rated * (deviation - quality), rated * quality], 2)

    def count(self, items: np.ndarray, deviations: np.ndarray, n_items: int) -> np.ndarray:
        """Sets the scale by these ratings, and gives each item's total and number of them."""
        centre, spread = (deviations.mean(), deviations.std() or 1) if len(items) else (0, 1)
        self.centre.assign(centre)
        self.spread.assign(spread)
        totals = np.bincount(items, (deviations - centre) / spread, n_items)
        return np.column_stack([totals, np.bincount(items, minlength=n_items)])

    def compute_output_shape(self, users_shape: tuple) -> tuple:
        return (users_shape[0], 1), (None, 1)


def _features(ages: Any, evidence: Any, own: Any = 0.0) -> Any:
    """From [users, moments, ratings] ages and [users, ratings, 3] evidence, less a row's `own`."""
    everything = ops.sum(evidence, 1, keepdims=True) - own
    usual = everything[:, :, 1:] / ops.maximum(everything[:, :, :1], 1)
    features = []
    for span in SPANS:
        near = batch_matmul(ops.cast((ages > -span) & (ages <= span), "float32"), evidence) - own
        count, sums = tf.split(near, [1, 2], 2)
        features.append((sums - count * usual) / (count + SPAN_SHRINKAGE))
    return ops.concatenate(features, 2)


@Traced
def _at_own_times(times: Any, evidence: Any) -> Any:
    ages = tf.cast(tf.expand_dims(times, 2) - tf.expand_dims(times, 1), tf.float32)
    return _features(ages, evidence, evidence)


def features_of_pairs(pairs: Events, evidence: np.ndarray) -> np.ndarray:
    """The features of each pair at its own time, from the user's other ratings."""
    features = np.empty((len(pairs), N_FEATURES), np.float32)
    _, starts, lengths = cut_runs(group_offsets(pairs.user, 0), WINDOW)
    for runs in batches_by_length(lengths**2, len(lengths), MOST_AGES):
        times = pad_rows(pairs.columns["time"], starts[runs], lengths[runs])
        values = np.stack([pad_rows(x, starts[runs], lengths[runs]) for x in evidence.T], 2)
        real = np.arange(times.shape[1]) < lengths[runs, None]
        features[ranges(starts[runs], lengths[runs])] = _at_own_times(times, values).numpy()[real]
    return features
