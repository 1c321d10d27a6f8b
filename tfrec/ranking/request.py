"""The one request type, which Python, the SavedModel and TFLite all build. It is by index."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

LATEST = np.nan  # as `Request.at`: just after the newest event that is held or given
ANY_TIME = -np.inf  # as `Request.at`: the list that takes no account of time


CONDITION_KINDS = ("is", "min", "max", "at_most", "boost")
IS, MIN, MAX, AT_MOST, BOOST = range(1, len(CONDITION_KINDS) + 1)


class Conditions(NamedTuple):
    """Rules on the items' attributes, as [rows, n] or, shared by all rows, [1, n].

    Attributes:
        kind: `IS` allows a value, and an item needs one of those allowed for the attribute. `MIN`
            and `MAX` are inclusive bounds. 0 is padding.
        attribute: The attribute's number, from 1.
        value: For `IS` and `BOOST`, the value's number within its attribute. No item has value 0.
        number: The bound, the count of `AT_MOST`, or the factor of `BOOST`.
    """

    kind: tf.Tensor
    attribute: tf.Tensor
    value: tf.Tensor
    number: tf.Tensor

    def only(self, chosen: tf.Tensor) -> "Conditions":
        """The chosen conditions, with padding in place of the others."""
        return Conditions(*(tf.where(chosen, x, tf.zeros([], x.dtype)) for x in self))

    def any(self, kind: int) -> tf.Tensor:
        return tf.reduce_any(tf.equal(self.kind, kind))


class Rules(NamedTuple):
    """What each row's list may hold.

    Attributes:
        k: [rows], the most items in the list.
        exclude: [rows, n] items to leave out, padded with 0.
        exclude_seen: [rows], whether to leave out the items that the user has seen.
        candidates: [rows, n] items to choose from, in place of the catalogue.
        eligibility_mask: [catalogue], added to the scores of every row: 0 or `RULED_OUT`.
        conditions: `where`, `at_most` and `boost`.
    """

    k: tf.Tensor
    exclude: tf.Tensor
    exclude_seen: tf.Tensor
    candidates: tf.Tensor | None = None
    eligibility_mask: tf.Tensor | None = None
    conditions: Conditions | None = None


class Request(NamedTuple):
    """A batch of users.

    Attributes:
        user: [rows] indices, 0 for an unknown user.
        history: Fresh events as [rows, n], oldest first: "item" (0 is padding), any of `SIGNALS`,
            and maybe "time", in float64 seconds and NaN for an event that has none.
        context: "values" and "weights" of the context features, [rows, n] and padded with 0.
        user_rows: Rows to use in place of the model's user tables.
        at: [rows], the moment that the answer is for: float64 seconds, `LATEST` or `ANY_TIME`.
        time_origin: For TFLite, which has no float64 arithmetic: [rows] int64 seconds. `at` and
            "time" are then float32, and count from this moment.
        rules: What the lists may hold. A model never sees them.
        skips_seen: [rows], what a scorer is told of them: the seen items' scores won't be used.
        query: [rows, dim], stored in an export, for lists that the scorer's query decides alone.
            The first stage then skips its user tower.
    """

    user: tf.Tensor
    history: dict[str, tf.Tensor] | None = None
    context: dict[str, tf.Tensor] | None = None
    user_rows: dict[str, tf.Tensor] | None = None
    at: tf.Tensor | None = None
    time_origin: tf.Tensor | None = None
    rules: Rules | None = None
    skips_seen: tf.Tensor | None = None
    query: tf.Tensor | None = None
