from typing import Any

import keras
from keras import ops


@keras.saving.register_keras_serializable(package="tfrec")
class GatedAttentionUnit(keras.layers.Layer):
    """A user's attention over the slots of an item (Chen et al., SIGIR 2018).

        a = softmax(A p + evidence)        q = sum_l a[l] z_l

    Args:
        n_slots: The number of slots: one for an item's id and one for each feature field.
        l2: The penalty on the squares of A. Without one, attention overfits.

    Call arguments:
        user: p, of shape (batch, dim).
        slots: z, of shape (batch, n_slots, slot_dim).
        evidence: Logits of shape (batch, n_slots) from outside the gate.

    Returns:
        q, of shape (batch, slot_dim). Without `slots`, the attention a, of shape (batch, n_slots).

    Examples:
        >>> gate = GatedAttentionUnit(3)
        >>> item = gate(keras.Input((8,)), keras.Input((3, 8)))
    """

    def __init__(self, n_slots: int, l2: float = 0.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if n_slots < 1:
            raise ValueError(f"n_slots must be at least 1. Received: n_slots={n_slots}")
        self.n_slots, self.l2 = n_slots, l2

    def build(self, user_shape: tuple) -> None:
        self.kernel = self.add_weight(
            name="kernel",
            shape=(user_shape[-1], self.n_slots),
            initializer="zeros",
            regularizer=keras.regularizers.L2(self.l2) if self.l2 else None,
        )

    def call(self, user: Any, slots: Any = None, evidence: Any = None) -> Any:
        logits = ops.matmul(user, self.kernel)
        logits = logits if evidence is None else logits + evidence
        attention = ops.softmax(logits) if self.n_slots > 1 else ops.clip(logits, 1, 1)
        return attention if slots is None else ops.sum(ops.expand_dims(attention, -1) * slots, -2)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"n_slots": self.n_slots, "l2": self.l2}
