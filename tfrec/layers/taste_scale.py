from typing import Any

import keras
from keras import ops

from tfrec.layers.taste_fade import least_age

TYPICAL_LOG_LENGTH = 3.0  # of a history: about 20 items
RECENT = 0.25  # periods, within which it matters little how long a user has been away


@keras.saving.register_keras_serializable(package="tfrec")
class TasteScale(keras.layers.Layer):
    """How far to trust a model's scores for each user, beside the trend.

        x = [1, log(1 + the history's length) - 3, log(1 + 4 * its least age)]
        (personal, usual) = x K

    "personal" multiplies what is particular to the user in a score, and is never negative.
    "usual" multiplies the score that the item gets from the average user.

    Call arguments:
        ages: The events' ages in periods, of shape (users, length).
        real: 1 for an event and 0 for padding, of the same shape.

    Returns:
        "personal" and "usual", each of shape (users, 1).
    """

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.kernel = self.add_weight(name="kernel", shape=(3, 2), initializer="zeros")
        self.built = True

    def features(self, ages: Any, real: Any) -> Any:
        """x, of shape (users, 3)."""
        length = ops.log(1 + ops.sum(real, 1, keepdims=True)) - TYPICAL_LOG_LENGTH
        absence = ops.log(1 + least_age(ages, real) / RECENT)
        return ops.concatenate([ops.ones_like(length), length, absence], 1)

    def call(self, ages: Any, real: Any) -> dict[str, Any]:
        personal, usual = ops.split(ops.matmul(self.features(ages, real), self.kernel), 2, 1)
        return {"personal": ops.relu(personal), "usual": usual}
