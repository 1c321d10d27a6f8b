"""A history as an export receives it, which nobody has checked, made fit for a `Request`."""

import numpy as np
import tensorflow as tf

from tfrec.data.events import SIGNALS
from tfrec.data.returns import ROUNDING
from tfrec.export.wire import with_nan
from tfrec.ranking.top_k import sizes_may_change


def cleaned(history: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]:
    """Gives missing signals their defaults, applies returns, and makes padding of non-events."""
    events = dict(history)
    for role in sorted(SIGNALS.keys() & history.keys()):
        values = with_nan(history[role])
        events[role] = tf.where(tf.equal(values, values), values, SIGNALS[role])
    if "weight" in events:
        events["weight"] = _net_weights(events["item"], events["weight"])
        events["item"] = tf.where(events["weight"] > 0, events["item"], 0)
    if "time" in events:
        events["time"] = tf.where(events["item"] > 0, events["time"], np.nan)
    return events


def _net_weights(items: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
    """`tfrec.data.returns.net_weights` in a graph. Each turn applies every row's first return."""

    def apply_first_return(net: tf.Tensor) -> tuple[tf.Tensor]:
        returns_so_far = tf.cumsum(tf.cast(net < 0, tf.int32), axis=1)
        first = (net < 0) & tf.equal(returns_so_far, 1)
        item = tf.reduce_max(tf.where(first, items, 0), 1, keepdims=True)
        amount = tf.reduce_sum(tf.where(first, -net, 0.0), 1, keepdims=True)
        bought = tf.where(tf.equal(items, item) & tf.equal(returns_so_far, 0), net, 0.0)
        later = tf.cumsum(bought, axis=1, exclusive=True, reverse=True)
        cancelled = tf.minimum(tf.maximum(amount - later, 0.0), bought)
        return (tf.where(first, 0.0, net - cancelled),)

    state = (tf.where(items > 0, weights, 0.0),)
    (net,) = tf.while_loop(
        lambda net: tf.reduce_any(net < 0), apply_first_return, state, sizes_may_change(state)
    )
    return tf.where(net > ROUNDING * weights, net, 0.0)
