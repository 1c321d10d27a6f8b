"""The arguments of models' constructors: checking them, remembering them, and searching them."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from typing import Any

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


def remembering(constructor: Callable) -> Callable:
    """Makes a constructor keep its arguments, unless that of a subclass has called it."""
    signature = inspect.signature(constructor)

    @wraps(constructor)
    def construct(model: Any, *args: Any, **kwargs: Any) -> None:
        if "constructor_call" not in vars(model):
            bound = signature.bind(model, *args, **kwargs)
            bound.apply_defaults()
            named = {n: x for n, x in bound.arguments.items() if _is_named(signature.parameters[n])}
            if any(not isinstance(x, Source) for x in bound.args[len(named) :]):
                raise TypeError(f"Give {type(model).__name__} its arguments by name.")
            given = named | bound.kwargs
            del given[next(iter(named))]  # self
            data = next((n for n, x in given.items() if isinstance(x, Source)), None)
            arguments = {n: _frozen(x) for n, x in given.items() if n != data}
            object.__setattr__(model, "constructor_call", ConstructorCall(arguments))
        constructor(model, *args, **kwargs)

    return construct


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
