from typing import Any

import keras
from keras import ops


@keras.saving.register_keras_serializable(package="tfrec")
class TasteFade(keras.layers.Layer):
    """How much each event of a history still says about the user's taste.

        fade_j = 1 / (1 + rate * (age_j - the least age in the history))

    The newest event always counts in full, so a user who has been away keeps their taste.

    Call arguments:
        ages: The events' ages, of shape (users, length).
        real: 1 for an event and 0 for padding, of the same shape.

    Returns:
        The fades, of that shape, with 0 for padding.
    """

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.rate = self.add_weight(
            name="rate", shape=(), initializer="zeros", trainable=self.trainable
        )
        self.built = True

    def call(self, ages: Any, real: Any) -> Any:
        behind = real * (ages - least_age(ages, real))
        return real / (1 + ops.abs(self.rate) * behind)


def least_age(ages: Any, real: Any) -> Any:
    """The age of each row's newest event as (users, 1), or 0 if it has none."""
    oldest = ops.max(real * ages, 1, keepdims=True)
    return ops.min(ops.where(real > 0, ages, oldest), 1, keepdims=True)
