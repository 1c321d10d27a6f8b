"""How popular each item was while each user was active, to keep trends out of their taste.

Two items that sold in the same month share that month's customers. Embeddings would take this for
a likeness, unless the training's softmax already knows what was selling when.
"""

import numpy as np
import tensorflow as tf

from tfrec.data.encoded import EncodedData
from tfrec.data.mapped import chunks, stored
from tfrec.data.timeline import has_own_positions

N_SPELLS = 16  # of equally many events: each is about half a period
ASSUMED_EVENTS = 1.0  # added to an item's count in a spell, and to the count that was expected


class Exposure:
    """Each user's share of events in each spell of the log, and each item's lift in it."""

    def __init__(self, data: EncodedData) -> None:
        events, times = data.events, data.events.columns["time"]
        bounds = np.quantile(times, np.arange(1, N_SPELLS) / N_SPELLS)
        users, items = (np.zeros((len(x), N_SPELLS), np.float32) for x in (data.users, data.items))
        positive = data.positive(events)
        for rows in chunks(len(events)):
            spell, one = np.searchsorted(bounds, times[rows]), np.float32(1)
            np.add.at(users.reshape(-1), events.user[rows] * N_SPELLS + spell, one)
            np.add.at(items.reshape(-1), events.item[rows] * N_SPELLS + spell, one * positive[rows])
        expected = np.outer(items.sum(1), items.sum(0) / max(1, items.sum()))
        self._shares = stored(users / users.sum(1, keepdims=True).clip(1))
        self._lifts = (items + ASSUMED_EVENTS) / (expected + ASSUMED_EVENTS)

    @classmethod
    def of(cls, data: EncodedData) -> "Exposure | None":
        """None unless users share a clock, and the data is in its order."""
        if "time" not in data.events.columns or data.shuffled or has_own_positions(data):
            return None
        return cls(data)

    def of_block(self, users: np.ndarray, items: np.ndarray) -> dict[str, np.ndarray]:
        """The targets that `log_lifts` reads."""
        return {"spell_shares": self._shares[users], "spell_lifts": self._lifts[items]}


def log_lifts(targets: dict[str, tf.Tensor]) -> tf.Tensor:
    """[users, items]: the log of an item's share in the user's times, over its usual share.

    It is part of the step, since after a product NumPy's threads would spin and hold up a core.
    """
    return tf.math.log(tf.matmul(targets["spell_shares"], targets["spell_lifts"], transpose_b=True))
