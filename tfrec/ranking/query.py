"""What a model is told about the users that it is asked to serve."""

from dataclasses import dataclass
from typing import NamedTuple

import tensorflow as tf

from tfrec.data.encoded import Scale
from tfrec.data.events import SIGNALS, is_positive, is_seen
from tfrec.ranking.top_k import cells, starts_run

WINDOW = 2_000  # the most stored pairs, and the most fresh events, that `Query.pairs` reads

# [users, length] tensors: "item" (0 is padding), every one of SIGNALS, and "unfitted", which is
# 1 for an event that training has not seen.
History = dict[str, tf.Tensor]


class Pairs(NamedTuple):
    """The distinct items that users have seen, as [users, length] tensors. Padding is all 0.

    Attributes:
        item: The item's index.
        confidence: The damped total weight.
        positive: 1 if the latest event was positive.
        rating: The latest rating in standard deviations from the mean, or 0.
        unfitted_rating: 1 if there is a rating that training has not seen.
    """

    item: tf.Tensor
    confidence: tf.Tensor
    positive: tf.Tensor
    rating: tf.Tensor
    unfitted_rating: tf.Tensor


@dataclass(frozen=True)
class Query:
    """The input of `encode_users`. Histories are newest first, and padding may be anywhere."""

    user: dict[str, tf.Tensor]
    stored: History | None
    fresh: History | None
    context: dict[str, tf.Tensor]
    scale: Scale

    def history(self) -> History:
        """The fresh events and then the stored ones."""
        return _joined(self.fresh, self.stored)

    def pairs(self) -> Pairs:
        """The history with one entry for each item, as in training."""
        if self.fresh is None:
            history = self.history()
        else:
            recent = latest(self.fresh, is_seen(self.fresh) & (self.fresh["item"] > 0), WINDOW)
            history = _merge_repeats(_joined(recent, self.stored))
        real = history["item"] > 0
        rated = real & tf.equal(history["rating"], history["rating"])  # NaN is no rating
        deviation = (history["rating"] - self.scale.rating_mean) / self.scale.rating_std
        confidence = tf.math.log(1 + history["weight"] / self.scale.typical_weight) / tf.math.log(
            2.0
        )
        return Pairs(
            history["item"],
            tf.where(real, confidence, 0.0),
            tf.cast(real & is_positive(history, self.scale.min_rating), tf.float32),
            tf.where(rated, deviation, 0.0),
            tf.where(rated, history["unfitted"], 0.0),
        )


def completed(history: History) -> History:
    """The history with defaults for the signals that it lacks."""
    shape = tf.shape(history["item"])
    defaults = SIGNALS | {"unfitted": 1.0}
    return {
        name: tf.fill(shape, x) for name, x in defaults.items() if name not in history
    } | history


def latest(history: History, chosen: tf.Tensor, count: int) -> History:
    """The first `count` chosen events of each row, moved to its front."""
    marks, places = tf.math.top_k(tf.cast(chosen, tf.int32), tf.minimum(count, tf.shape(chosen)[1]))
    kept = {name: tf.gather(values, places, batch_dims=1) for name, values in history.items()}
    return kept | {"item": kept["item"] * marks}


def _joined(*histories: History | None) -> History:
    given = [history for history in histories if history is not None]
    like = {name: values for history in given for name, values in history.items()}
    return {
        name: tf.concat(
            [x[name] if name in x else tf.zeros_like(x["item"], values.dtype) for x in given], 1
        )
        for name, values in like.items()
    }


def _merge_repeats(history: History) -> History:
    """Keeps each item's newest event, with the weight of them all."""
    item, order = tf.math.top_k(history["item"], tf.shape(history["item"])[1])
    ordered = {name: tf.gather(values, order, batch_dims=1) for name, values in history.items()}
    newest = tf.cast(starts_run(item), tf.int32)
    run = tf.cumsum(newest, axis=1) - 1
    totals = tf.scatter_nd(cells(run), ordered["weight"], tf.shape(run))
    return ordered | {"item": item * newest, "weight": tf.gather(totals, run, batch_dims=1)}
