"""Weights by the names of their roles, under which they are stored and copied."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable

import keras
import numpy as np

from tfrec.tensors import array_view, overwrite

_NUMBERED = re.compile(r"(.*?)(?:_(\d+))?")


def renumbering(names: Iterable[str]) -> Callable[[str], str]:
    """Gives each name a form that is the same in every process.

    Keras numbers unnamed layers through the whole process, so "dense_7" and "dense_9" of one run
    are "dense" and "dense_1" of another. Their order is that of their creation in both.
    """
    numbers = defaultdict(set)
    for stem, number in map(split_number, names):
        numbers[stem].add(number)

    def renumbered(name: str) -> str:
        stem, number = split_number(name)
        rank = sorted(numbers[stem]).index(number)
        return f"{stem}_{rank}" if rank else stem

    return renumbered


def split_number(name: str) -> tuple[str, int]:
    stem, number = _NUMBERED.fullmatch(name).groups()  # type: ignore[union-attr]
    return stem, int(number or 0)


def _roles(weights: list[keras.Variable]) -> list[str]:
    paths = [weight.path.split("/") for weight in weights]
    renumbered = renumbering(name for path in paths for name in path)
    return ["/".join(map(renumbered, path)) for path in paths]


def weights_by_role(model: keras.Model) -> dict[str, keras.Variable]:
    """Each weight under its layers' names and its own, such as "clicks/attention/salience"."""
    roles = _roles(model.weights)
    for role, count in Counter(roles).items():
        if count > 1:
            raise ValueError(f"Two weights are named {role!r}. Rename one, or one of their layers.")
    return dict(zip(roles, model.weights, strict=True))


def in_role_order(weights: list[keras.Variable]) -> list[keras.Variable]:
    return [weights[place] for place in np.argsort(_roles(weights), kind="stable")]


def copy_weights(old: keras.Model, new: keras.Model, kept_users: np.ndarray | None = None) -> None:
    """Puts each old weight in the first rows of the new one that has its role.

    Only a table of users can have become shorter, and it keeps the rows of `kept_users`.
    """
    targets = weights_by_role(new)
    for role, weight in weights_by_role(old).items():
        values, target = array_view(weight), targets[role]
        if values.shape[:1] > tuple(target.shape)[:1]:
            values = values[kept_users]
        if values.shape != tuple(target.shape):
            values, known = np.array(array_view(target)), values
            values[tuple(map(slice, known.shape))] = known
        overwrite(target, values)
