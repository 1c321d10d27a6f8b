"""Keras's settings of `compile` and `fit`. Each is honoured or refused, and none is ignored."""

from typing import Any

import keras

# By Keras's function names: each loss's short name and class.
_LOSSES = {
    "mean_squared_error": ("mse", keras.losses.MeanSquaredError),
    "mean_absolute_error": ("mae", keras.losses.MeanAbsoluteError),
    "binary_crossentropy": ("bce", keras.losses.BinaryCrossentropy),
}
LOSSES_BY_PREDICTION = {
    "score": [],
    "rating": ["mean_squared_error", "mean_absolute_error"],
    "click": ["binary_crossentropy"],
}
_FROM_DATASET = "labels and weights are columns of the Dataset"
# For each setting that can't be honoured: the values that change nothing, and why.
_COMPILE = {
    "jit_compile": ((False, "auto"), "batches are sparse and vary in shape"),
    "steps_per_execution": ((1,), "the learning rate is set before each step"),
    "loss_weights": ((None,), "the terms of the loss are weighed by the model's arguments"),
    "weighted_metrics": ((None,), "batches have no sample weights; use metrics"),
}
_FIT = {
    "y": ((None,), _FROM_DATASET),
    "sample_weight": ((None,), _FROM_DATASET),
    "class_weight": ((None,), _FROM_DATASET),
    "validation_split": ((None, 0), "give validation_data one of the Dataset's splits"),
}
_FIT_DATASET = {
    "shuffle": ((True,), "a Dataset is dealt into new batches for each epoch"),
}
_VALIDATE_DATASET = {
    "validation_steps": ((None,), "a Dataset is scored as a whole"),
    "steps": ((None,), "a Dataset is scored as a whole"),
}


def loss_name(loss: Any, accepted: list[str], model: str) -> str | None:
    """Which of the accepted losses this is. A model computes it in its own way."""
    if loss is None:
        return None
    for name in accepted:
        short, kind = _LOSSES[name]
        if isinstance(loss, str) and loss.lower() in (name, short, kind.__name__.lower()):
            return name
        if loss is getattr(keras.losses, name):
            return name
        if type(loss) is kind:
            # The model takes the loss of its logits, whatever `from_logits` says.
            given, usual = loss.get_config(), kind().get_config()
            changed = {key for key in usual if given[key] != usual[key]} - {"name", "from_logits"}
            if changed:
                raise ValueError(
                    f"This {model} can't use the loss's {' or '.join(sorted(changed))}."
                )
            return name
    choices = f"one of {accepted}, or " if accepted else ""
    raise ValueError(f"This {model} can't use the loss {loss!r}. Pass {choices}no loss.")


def compile_options(optimizer: Any, options: dict[str, Any]) -> dict[str, Any]:
    scaled = isinstance(optimizer, keras.optimizers.LossScaleOptimizer)
    if scaled or getattr(optimizer, "loss_scale_factor", None):
        raise ValueError(
            "LossScaleOptimizer and loss_scale_factor are not supported: the models compute in "
            "float32, which needs no scaling. Pass a plain optimizer."
        )
    return _without(options, _COMPILE) | {"jit_compile": False}


def fit_options(options: dict[str, Any], batched: bool, validation_batched: bool) -> dict[str, Any]:
    """The options to pass on. A `tf.data.Dataset` is `batched`, and a `Dataset` is not."""
    options = _without(options, _FIT | ({} if batched else _FIT_DATASET))
    return options if validation_batched else validation_options(options)


def validation_options(options: dict[str, Any]) -> dict[str, Any]:
    return _without(_without(options, _FIT), _VALIDATE_DATASET)


def _without(options: dict[str, Any], refused: dict[str, Any]) -> dict[str, Any]:
    for name, (harmless, reason) in refused.items():
        value = options.get(name, harmless[0])
        if not isinstance(value, str | int | float | None) or value not in harmless:
            raise ValueError(f"{name}={value!r:.40} is not supported: {reason}.")
    return {name: value for name, value in options.items() if name not in refused}
