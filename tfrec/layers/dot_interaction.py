from typing import Any

import keras
from keras import ops

from tfrec.layers.products import shared


@keras.saving.register_keras_serializable(package="tfrec")
class DotInteraction(keras.layers.Layer):
    """Scores users against the attention-weighted slots of items, by inner product.

        y = <p, sum_l a[l] z_l> = <[a_0 p, ..., a_n p], [z_0, ..., z_n]>

    The second form is one matrix product for all users and items.

    Call arguments:
        user: p, of shape (users, dim).
        attention: a, of shape (users, n_slots).
        slots: z, of shape (items, n_slots, dim), or (users or 1, items, n_slots, dim).

    Returns:
        The scores, of shape (users, items).
    """

    def call(self, user: Any, attention: Any, slots: Any) -> Any:
        slots = shared(slots, 4)
        if len(slots.shape) == 4:
            weighted = ops.expand_dims(attention, 2) * ops.expand_dims(user, 1)
            return ops.sum(slots * ops.expand_dims(weighted, 1), (2, 3))
        items = ops.reshape(slots, (-1, slots.shape[1] * slots.shape[2]))
        return ops.matmul(self.query(user, attention), ops.transpose(items))

    def compute_output_shape(self, user_shape: tuple, attention_shape: tuple) -> tuple:
        return (user_shape[0], None)

    def query(self, user: Any, attention: Any) -> Any:
        """[a_0 p, ..., a_n p], of shape (users, n_slots * dim)."""
        weighted = ops.expand_dims(attention, 2) * ops.expand_dims(user, 1)
        return ops.reshape(weighted, (-1, attention.shape[1] * user.shape[1]))

    def linearise(self, user: Any, item: Any) -> tuple[Any, Any]:
        """(base, slope) such that the score of p against the mixture q is base + <slope, q>."""
        return ops.zeros_like(user[:, 0]), user
