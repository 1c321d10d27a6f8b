"""The one history type, for stored and fresh events, in training, Python and both exports.

A history is a dict of [users, length] tensors, newest first. Padding may be anywhere.

| Name | Holds |
|---|---|
| "item" | The item's index, or 0 for padding |
| "age" | Seconds from the event to the request's moment, or 0 for an event with no time |
| each of `SIGNALS` | The event's rating, weight and feedback |
| "unfitted" | 1 for an event that training has not seen |
| "older" | How many earlier events of its kind were cut off behind this one |
| "gap" | With a `window`: seconds to the entry before it; 0 in one basket, `NO_GAP` if unknown |
| "context0", ... | The event's value in each `Category` context |
"""

import tensorflow as tf

from tfrec.data.encoded import Scale
from tfrec.data.events import SIGNALS, is_positive, is_seen
from tfrec.ranking.request import Request
from tfrec.ranking.top_k import cells, starts_run

WINDOW = 2_000  # the most stored pairs, and the most fresh events, that a list model reads
EARLIEST = -1e30  # any real time is later, and neither `LATEST` nor `ANY_TIME` is
NO_GAP = -1.0  # between two events that come in order, but don't both have a time

History = dict[str, tf.Tensor]


def completed(history: History) -> History:
    """The history with defaults for the signals that it lacks."""
    shape = tf.shape(history["item"])
    defaults = SIGNALS | {"unfitted": 1.0, "older": 0.0}
    return {
        name: tf.fill(shape, x) for name, x in defaults.items() if name not in history
    } | history


def joined(histories: list[History]) -> History:
    """The histories end to end. A column that one lacks is 0 there, or NaN if it is a time."""
    like = {name: values for history in histories for name, values in history.items()}

    def column(history: History, name: str) -> tf.Tensor:
        blank = tf.constant(float("nan") if name == "time" else 0, like[name].dtype)
        return history[name] if name in history else tf.fill(tf.shape(history["item"]), blank)

    return {name: tf.concat([column(x, name) for x in histories], 1) for name in like}


def with_ages(history: History, request: Request, newest_held: float) -> History:
    """The history with "age" in place of "time". Unlike a time, an age fits in 32 bits."""
    history = dict(history)
    times = history.pop("time", None)
    if times is None:
        return history | {"age": tf.zeros_like(history["item"], tf.float32)}
    newest = tf.constant(newest_held, times.dtype)
    if request.time_origin is not None:
        newest = tf.cast(int(newest_held) - tf.expand_dims(request.time_origin, 1), times.dtype)
    timed = (history["item"] > 0) & (times > EARLIEST)
    now = tf.maximum(newest, tf.reduce_max(tf.where(timed, times, newest), 1, keepdims=True))
    if request.at is not None:
        at = tf.expand_dims(request.at, 1)
        now = tf.where(at > EARLIEST, at, now)
    return history | {"age": tf.cast(tf.where(timed, now - times, 0), tf.float32)}


def latest(history: History, chosen: tf.Tensor, count: int) -> History:
    """The first `count` chosen events of each row, moved to its front."""
    marks, places = tf.math.top_k(tf.cast(chosen, tf.int32), tf.minimum(count, tf.shape(chosen)[1]))
    kept = {name: tf.gather(values, places, batch_dims=1) for name, values in history.items()}
    return kept | {"item": kept["item"] * marks}


def by_falling(history: History, keys: tf.Tensor) -> History:
    """The entries in the order of these keys. Equal ones keep their order."""
    order = tf.math.top_k(keys, tf.shape(keys)[1]).indices
    return {name: tf.gather(values, order, batch_dims=1) for name, values in history.items()}


def sequence(history: History, request: Request, scale: Scale, count: int) -> History:
    """Each row's `count` newest positive events up to the request's moment, with their "gap".

    The history has "age", and "held" for a stored event. Gaps come from its "time", if it has any,
    since two ages can be rounded to one.
    """
    history = dict(history)
    ages, held = history["age"], history.pop("held", None)
    usable = (history["item"] > 0) & is_positive(history, scale.min_rating) & (ages >= 0)
    if held is not None and request.at is not None:  # an event is not its own history
        usable &= (ages > 0) | (held < 1) | ~tf.expand_dims(request.at > EARLIEST, 1)
    width = tf.minimum(count, tf.shape(ages)[1])
    recency, places = tf.math.top_k(tf.where(usable, -ages, EARLIEST), width)
    kept = {name: tf.gather(values, places, batch_dims=1) for name, values in history.items()}
    kept["item"] *= tf.cast(recency > EARLIEST, tf.int32)
    if (times := kept.pop("time", None)) is None:
        return kept | {"gap": tf.fill(tf.shape(places), NO_GAP)}
    later = tf.gather(times, tf.maximum(tf.range(width) - 1, 0), axis=1)
    gaps = tf.abs(tf.cast(later - times, tf.float32))
    return kept | {"gap": tf.where((times > EARLIEST) & (later > EARLIEST), gaps, NO_GAP)}


def merge_repeats(history: History) -> History:
    """Keeps each item's newest event, with the weight of them all."""
    ordered = by_falling(history, history["item"])
    item = ordered["item"]
    newest = tf.cast(starts_run(item), tf.int32)
    run = tf.cumsum(newest, axis=1) - 1
    totals = tf.scatter_nd(cells(run), ordered["weight"], tf.shape(run))
    return ordered | {"item": item * newest, "weight": tf.gather(totals, run, batch_dims=1)}


def readings(history: History, scale: Scale) -> History:
    """What the signals say, as numbers that a tower can use. Each is 0 for padding.

    Returns:
        seen: 1 for any event but an unclicked impression.
        positive: 1 for a positive event.
        confidence: The damped weight of a seen event.
        liked: The confidence of a positive event.
        rated: 1 for an event with a rating.
        deviation: The rating in standard deviations from the mean.
        liking: The deviation, less 1 for a seen event that is not positive.
    """
    real, rating = history["item"] > 0, history["rating"]
    seen, rated = real & is_seen(history), real & tf.equal(rating, rating)  # NaN is no rating
    positive = tf.cast(real & is_positive(history, scale.min_rating), tf.float32)
    damped = tf.math.log(1 + history["weight"] / scale.typical_weight) / tf.math.log(2.0)
    confidence = tf.where(seen, damped, 0.0)
    deviation = tf.where(rated, (rating - scale.rating_mean) / scale.rating_std, 0.0)
    return {
        "seen": tf.cast(seen, tf.float32),
        "positive": positive,
        "confidence": confidence,
        "liked": confidence * positive,
        "rated": tf.cast(rated, tf.float32),
        "deviation": deviation,
        "liking": deviation + positive - tf.cast(seen, tf.float32),
    }
