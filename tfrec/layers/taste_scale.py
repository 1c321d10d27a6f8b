from typing import Any

import keras
from keras import ops

TYPICAL_LOG_LENGTH = 3.0  # of a history: about 20 items


@keras.saving.register_keras_serializable(package="tfrec")
class TasteScale(keras.layers.Layer):
    """How far to trust a model's scores for each user, beside the trend.

        x = [1, log(1 + the history's length) - 3]
        (personal, usual) = x K

    "personal" multiplies what is particular to the user in a score, and is never negative.
    "usual" multiplies the score that the item gets from the average user.

    Call arguments:
        real: 1 for an event of the history and 0 for padding, of shape (users, length).

    Returns:
        "personal" and "usual", each of shape (users, 1).
    """

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.kernel = self.add_weight(
            name="kernel", shape=(2, 2), initializer="zeros", trainable=self.trainable
        )
        self.built = True

    def features(self, real: Any) -> Any:
        """x, of shape (users, 2)."""
        length = ops.log(1 + ops.sum(real, 1, keepdims=True)) - TYPICAL_LOG_LENGTH
        return ops.concatenate([ops.ones_like(length), length], 1)

    def call(self, real: Any) -> dict[str, Any]:
        personal, usual = ops.split(ops.matmul(self.features(real), self.kernel), 2, 1)
        return {"personal": ops.relu(personal), "usual": usual}
