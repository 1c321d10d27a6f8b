"""The arguments of models' constructors: checking them, remembering them, and searching them."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import wraps
from typing import Any

import keras
import numpy as np

from tfrec.data.dataset import Dataset
from tfrec.data.encoded import EncodedData
from tfrec.data.schema import Schema

# Users pass a Dataset. `extend` passes encoded data, and loading passes the schema alone.
Source = Dataset | EncodedData | Schema
EVERY_KIND = ("Category", "Number", "Text", "Vector")


@dataclass(frozen=True)
class Range:
    """The numbers that `tfrec.tune` may try for an argument. Integer ends give integers."""

    low: float
    high: float
    log: bool = True


@dataclass(frozen=True)
class ConstructorCall:
    """The arguments that built a model, but for the data. Keras doesn't track the layers in it."""

    arguments: dict[str, Any]


class ClonedOutputs(dict):
    """The outputs of a copy of a model's graph, which know that model.

    `keras.models.clone_model` calls a constructor with the copy's inputs and outputs alone.
    """

    original: keras.Model


def remembering(constructor: Callable) -> Callable:
    """Makes a constructor keep its arguments, unless that of a subclass has called it."""
    signature = inspect.signature(constructor)

    @wraps(constructor)
    def construct(self: Any, *args: Any, **kwargs: Any) -> None:
        if "constructor_call" not in vars(self):
            if args and isinstance(args[-1], ClonedOutputs):
                graph = keras.Model(args[0], dict(args[-1]))
                args, kwargs = _arguments_of_clone(args[-1].original, graph)
            call = ConstructorCall(_by_name(signature.bind(self, *args, **kwargs)))
            object.__setattr__(self, "constructor_call", call)
        constructor(self, *args, **kwargs)

    return construct


def _by_name(bound: inspect.BoundArguments) -> dict[str, Any]:
    bound.apply_defaults()
    named = {n: x for n, x in bound.arguments.items() if _is_named(bound.signature.parameters[n])}
    if any(not isinstance(x, Source) for x in bound.args[len(named) :]):
        raise TypeError(f"Give {type(bound.args[0]).__name__} its arguments by name.")
    _, *given = (named | bound.kwargs).items()  # the first is self
    return {name: _frozen(x) for name, x in given if not isinstance(x, Source)}


def _arguments_of_clone(original: Any, graph: keras.Model) -> tuple[tuple, dict[str, Any]]:
    """Those that build the same model again, with new weights and its events untrained."""
    if [type(x) for x in graph.layers] != [type(x) for x in original.layers]:
        raise ValueError("A clone_function can't change a whole model. Clone one of its towers.")
    if members := original.members():
        return (), original.arguments | {n: keras.models.clone_model(x) for n, x in members.items()}
    events = replace(original.data.events, trained=np.zeros(len(original.data.events), bool))
    return (original.data.with_events(events),), original.arguments


def _is_named(parameter: inspect.Parameter) -> bool:
    return parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)


def _frozen(value: Any) -> Any:
    """Lists as tuples, so that arguments are the same before and after a trip through JSON."""
    return tuple(map(_frozen, value)) if isinstance(value, list | tuple) else value


def require(value: Any, name: str, valid: bool | tuple, expected: str = "") -> None:
    """Checks a constructor's argument against a condition, or against a tuple of choices."""
    if isinstance(valid, tuple):
        expected = f"one of {list(valid)}"
        valid = value in valid
    if not valid:
        raise ValueError(f"{name} must be {expected}. Received: {name}={value!r}")
