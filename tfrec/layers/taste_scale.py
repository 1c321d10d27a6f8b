from typing import Any

import keras
from keras import ops

TYPICAL_LOG_LENGTH = 3.0  # of a history: about 20 items
LEAST_SHARE = 0.25  # of a typical user's scale, so that even a single click changes a list


@keras.saving.register_keras_serializable(package="tfrec")
class TasteScale(keras.layers.Layer):
    """How far to trust a model's scores for each user, beside the trend.

        x = [1, max(log(1 + the history's length), shortest) - 3]
        (personal, usual) = x K

    "personal" multiplies what is particular to the user in a score, and is at least a quarter of
    what it is for a typical length. `shortest` keeps K from being carried to far shorter histories
    than it was fitted on.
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
        self.shortest = self.add_weight(
            name="shortest", shape=(), initializer="zeros", trainable=False
        )
        self.built = True

    def features(self, real: Any) -> Any:
        """x, of shape (users, 2)."""
        length = ops.log(1 + ops.sum(real, 1, keepdims=True))
        length = ops.maximum(length, self.shortest) - TYPICAL_LOG_LENGTH
        return ops.concatenate([ops.ones_like(length), length], 1)

    def call(self, real: Any) -> dict[str, Any]:
        return self.of_features(self.features(real))

    def of_features(self, features: Any) -> dict[str, Any]:
        personal, usual = ops.split(ops.matmul(features, self.kernel), 2, 1)
        least = LEAST_SHARE * ops.relu(self.kernel[0, 0])
        return {"personal": ops.maximum(personal, least), "usual": usual}
