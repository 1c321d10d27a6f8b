"""The two sets of settings that `CDL`'s arguments default to."""

from typing import Any, NamedTuple


class Form(NamedTuple):
    """`CDL`'s arguments, and the settings that only a form has.

    Attributes:
        weight_decay: lambda_w, as a share of lambda_n.
        pretrained: Whether the layers are first trained one by one, on inputs from 0 to 1.
        epochs: Of a first `fit`, after any pre-training.
    """

    dim: int
    hidden: tuple[int, ...]
    activation: str
    noise: float
    dropout: float
    unobserved: float | None
    user_penalty: float | None
    item_penalty: float
    reconstruction: float
    contrast: float
    popularity: bool
    learning_rate: float
    weight_decay: float
    pretrained: bool
    epochs: int

    def with_given(self, **arguments: Any) -> "Form":
        return self._replace(**{name: x for name, x in arguments.items() if x is not None})


FORMS = {
    "default": Form(
        dim=256,
        hidden=(),
        activation="tanh",
        noise=0.5,
        dropout=0.0,
        unobserved=None,
        user_penalty=None,
        item_penalty=1.0,
        reconstruction=0.01,
        contrast=0.1,
        popularity=True,
        learning_rate=0.02,
        weight_decay=0.0,
        pretrained=False,
        epochs=10,
    ),
    "paper": Form(
        dim=50,
        hidden=(200,),
        activation="sigmoid",
        noise=0.3,
        dropout=0.1,
        unobserved=0.01,
        user_penalty=1.0,
        item_penalty=0.7,
        reconstruction=0.5,
        contrast=0.0,
        popularity=False,
        learning_rate=0.003,
        weight_decay=1e-4,
        pretrained=True,
        epochs=3,
    ),
}
