from typing import Any

import keras
from keras import ops


@keras.saving.register_keras_serializable(package="tfrec")
class OrthogonalMapping(keras.layers.Layer):
    """Removes from noisy feedback what lies along its reliable opposite (Bian et al., RecSys 2021).

        h = f - <f, r> / (<r, r> + epsilon) * r

    Clicks are cleaned with dislikes, and unclicked impressions with likes. Where r is zero, as for
    a user with no dislike, f comes back unchanged.

    Args:
        epsilon: Fades the mapping out as r nears zero.

    Call arguments:
        noisy: f, of shape (..., dim).
        reference: r, of the same shape.

    Examples:
        >>> clean_clicks = OrthogonalMapping()(clicks, dislikes)
    """

    def __init__(self, epsilon: float = 1e-6, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.epsilon = epsilon

    def call(self, noisy: Any, reference: Any) -> Any:
        along = ops.sum(noisy * reference, -1, keepdims=True)
        return (
            noisy
            - along / (ops.sum(ops.square(reference), -1, keepdims=True) + self.epsilon) * reference
        )

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"epsilon": self.epsilon}
