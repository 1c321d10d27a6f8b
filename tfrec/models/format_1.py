"""Opening files of format 1, which stored each layer's weights under its place in the graph.

The files also record each layer's name, which Keras numbered in the order of creation. That order
tells a layer's role.
"""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

import h5py
import numpy as np

from tfrec.data.histories import KINDS
from tfrec.training.roles import renumbering, split_number, weights_by_role

_OBJECTIVES, _PLAYERS = ("choice", "rating"), ("generator", "discriminator")
_DISCARDED = "discarded"
# For each model, and each class of layer that it had: today's layers in the old order of creation.
# A model has only some of them. "a+b" is one layer that has become two, and "*" any other class.
_ROLES: dict[str, dict[str, list[str]]] = {
    "AFM": {
        "mlp_interaction": [f"{name}_interaction" for name in _OBJECTIVES],
        "variational_embedding": [
            f"{name}_{part}"
            for name in _OBJECTIVES
            for part in ("item_id", "item_features", "user_features", "user_id")
        ],
        "history_encoder": ["slot_mixture+liking_weights+pooling"],
        "projection": ["item_projection", "user_projection"],
        "lookup": ["popularity", "audience"],
        "gated_attention_unit": ["gate"],
        "reliance": ["attention_blend"],
        "evidence": ["evidence"],
        "dense": ["mood"],
    },
    "CDL": {
        "stacked_denoising_autoencoder": ["autoencoder"],
        "lookup": ["item_vectors"],
        "solution": ["whitening+user_solver+popularity"],
    },
    "DUMN": {
        "variational_embedding": ["item_id", "user_id"]
        + [f"{side}_feature_values" for side in ("item", "user", "context")],
        "summary": [f"{kind}s" for kind in KINDS],
        "user_memory_network": [f"{kind}_memory" for kind in KINDS],
        "dense": [*(f"hidden{depth}" for depth in range(100)), "logit"],
        "lookup": ["records"],
        "*": [f"{kind}_fusion" for kind in KINDS],
    },
    "KTGAN": {
        "knowledge": ["knowledge+user_tags"],
        "lookup": ["starts", _DISCARDED],
        "variational_embedding": [f"{name}_offsets" for name in _PLAYERS],
        "trust": [f"{name}_{side}_scale" for name in _PLAYERS for side in ("item", "user")],
        "history_pooling": [f"{name}_pooling" for name in _PLAYERS],
        "dense": [f"{name}_richness" for name in _PLAYERS],
    },
    "Popularity": {"lookup": ["statistics"]},
}


@dataclass
class _Layer:
    """A layer of the file, with its own weights and then its sublayers'."""

    path: str
    name: str = ""
    arrays: list[np.ndarray] = field(default_factory=list)
    weights: list[Any] = field(default_factory=list)  # today's, which take those arrays


def arguments(kind: type, stored: dict[str, Any]) -> dict[str, Any]:
    """The constructor's arguments that build the stored network today."""
    if _class_name(kind) == "DUMN" and stored.get("memory"):
        return stored | {"memory": "shared"}
    return stored


def folder(model: Any, prefix: str) -> str:
    """Where format 1 put the member that format 2 puts under `prefix`."""
    path = ""
    for role in prefix.split("/")[:-1]:
        members = model.members()
        model, ranker = members[role], members["ranker"]
        twin = model is not ranker and type(model).__name__ == type(ranker).__name__
        name = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=.)(?=[A-Z][a-z])", "_", type(model).__name__)
        path += f"layers/{name.lower()}{'_1' * twin}/"
    return path


def load_weights(model: Any, file: h5py.File, path: str) -> None:
    group = file[path or "/"]
    layers = _stored_layers(group)
    _pair_up(layers, model)
    for layer in layers:
        for weight, values in zip(layer.weights, layer.arrays, strict=False):
            weight.assign(values)
    state = _arrays(group["optimizer/vars"]) if "optimizer" in group else []
    _load_optimizer(model, state, layers)
    model.state.fitted = bool(state and state[0]) or model.is_baseline  # the count of steps
    model.state.from_format_1 = True


def complete(model: Any) -> None:
    """Once the data is there, sets the weights that format 1 worked out from it at each call."""
    if model.state.from_format_1:
        model.state.fitted |= bool(model.data.events.trained.any())
        model.state.from_format_1 = False
        if _class_name(type(model)) == "AFM":
            model.count_ratings()


def _class_name(kind: type) -> str | None:
    return next((x.__name__ for x in kind.__mro__ if x.__name__ in _ROLES), None)


def _arrays(group: h5py.Group) -> list[np.ndarray]:
    return [np.asarray(group[key]) for key in sorted(group, key=int)]


def _stored_layers(root: h5py.Group) -> list[_Layer]:
    paths: list[str] = []
    root.visit(paths.append)
    layers: dict[str, _Layer] = {}
    # Own weights come before a sublayer's, and sublayers come in the order of their names.
    groups = [(path, root[path]) for path in paths if path.endswith("/vars")]
    for path, group in sorted(groups, key=lambda x: (x[0].count("/"), _name(x[1]))):
        top = re.match(r"(layers/functional(_\d+)?/)*(layers/)?[^/]+", path)[0]  # type: ignore[index]
        if not re.match(r"optimizer|_|metrics", top):
            layer = layers.setdefault(top, _Layer(top, group.attrs.get("name", top)))
            layer.arrays += _arrays(group)
    return sorted((x for x in layers.values() if x.arrays), key=lambda x: split_number(x.name))


def _name(group: h5py.Group) -> tuple[str, int]:
    return split_number(group.attrs.get("name", ""))


def _pair_up(layers: list[_Layer], model: Any) -> None:
    """Gives each stored layer the weights that have its role today."""
    today: dict[str, list[Any]] = defaultdict(list)
    later = {id(x) for x in model.time_terms.weights} if model.time_terms else ()
    roles = [(role, x) for role, x in weights_by_role(model).items() if id(x) not in later]
    for role, weight in sorted(roles, key=lambda x: (x[0].count("/"), x[0].rpartition("/")[0])):
        today[role.split("/")[0]].append(weight)
    table = _ROLES.get(_class_name(type(model)) or "", {})
    waiting = {
        kind: [x for x in names if x.split("+")[0] in (*today, _DISCARDED)]
        for kind, names in table.items()
    }
    renumbered = renumbering(layer.name for layer in layers)
    for layer in layers:
        names = waiting.get(split_number(layer.name)[0], waiting.get("*"))
        if names is None:  # a model of the user's own: by its name, or else by its shapes
            alike = [n for n, x in today.items() if _shapes(x) == _shapes(layer.arrays)]
            name = renumbered(layer.name) if len(alike) != 1 else alike[0]
            if name not in alike:
                raise ValueError(f"No layer of the model has the weights of {layer.name!r}.")
            names = [name]
        for name in names.pop(0).split("+") if names else ():
            layer.weights += today.pop(name, [])


def _shapes(arrays: list[Any]) -> list[tuple]:
    return [tuple(x.shape) for x in arrays]


def _load_optimizer(model: Any, state: list[np.ndarray], layers: list[_Layer]) -> None:
    """The optimizer's slots were in the order of the graph, which their shapes give away."""
    variables = model.optimizer.variables
    weights = model.trainable_weights
    if len(state) != len(variables) or not weights:
        return
    # Within a class, the path's number is the order of the graph.
    by_path = sorted(layers, key=lambda x: [split_number(name) for name in x.path.split("/")])
    groups = [own for layer in by_path if (own := [x for x in layer.weights if x.trainable])]
    slots = np.arange(2, len(state))  # all have a count of steps and a learning rate
    slots = slots[len(slots) % len(weights) :]
    # After its scalars, an optimizer lists its slots either weight by weight, or kind by kind.
    for rows in (slots.reshape(len(weights), -1), slots.reshape(-1, len(weights)).T):
        order = _graph_order([state[row[0]].shape for row in rows if len(row)], groups) or []
        moved = list(state)
        for weight, row in zip(weights, rows, strict=True) if order else ():
            for new, old in zip(row, rows[order.index(id(weight))], strict=True):
                moved[new] = state[old]
        if _shapes(moved) == _shapes(variables):
            model.optimizer.set_weights(moved)
            return


def _graph_order(shapes: list[tuple], groups: list[list[Any]]) -> list[int] | None:
    """The ids of the groups' weights, in an order of the groups that has these shapes."""
    if not groups:
        return None if shapes else []
    for own in dict.fromkeys(tuple(_shapes(group)) for group in groups):
        first = next(group for group in groups if tuple(_shapes(group)) == own)
        others = [group for group in groups if group is not first]
        fits = tuple(shapes[: len(own)]) == own
        if fits and (rest := _graph_order(shapes[len(own) :], others)) is not None:
            return [*map(id, first), *rest]
    return None
