"""`Tower`, the functional model that every network is made of, and how towers join up.

| Tower | From | To |
|---|---|---|
| item tower | An item's index and features | Tables with a row for each item |
| profile tower | A user's index and features | Tables with a row for each user |
| user tower | A history, its items' rows and the user's rows | What is needed to score items |
| head | Those, and the candidates' rows | "score", and maybe "prediction" |

docs/own-model.md lists the inputs by name.
"""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, NamedTuple, Self

import keras
import numpy as np
import tensorflow as tf
from keras import ops

from tfrec.data.events import SIGNALS
from tfrec.data.fields import SKETCH_SIZE
from tfrec.data.mapped import joined
from tfrec.data.schema import Schema, TableSchema
from tfrec.layers.products import dots
from tfrec.ranking.interface import Encoded, head_inputs, prefixed
from tfrec.tracing import Traced
from tfrec.training.inputs import EntityInputs, as_inputs

Tensors = dict[str, Any]
Equations = Callable[["Inputs"], Tensors]
READINGS = ("seen", "positive", "confidence", "liked", "rated", "deviation", "liking")
HISTORY_COLUMNS = (*SIGNALS, *READINGS, "age", "gap", "unfitted", "older", "fade")
TABLE_ROWS = 16_384  # that go through a tower at a time


class Spec(NamedTuple):
    """The arguments of a `keras.Input`. The shape is without the first axis."""

    shape: tuple = ()
    dtype: str = "float32"
    sparse: bool = False
    optional: bool = False


class Inputs(dict):
    """Makes a `keras.Input` of each name that is asked for, so a tower has only those it uses."""

    def __init__(self, specs: dict[str, Spec]) -> None:
        super().__init__()
        self.specs = specs

    def __missing__(self, name: str) -> Any:
        if name not in self.specs:
            raise KeyError(f"There is no input {name!r} here. There are: {', '.join(self.specs)}")
        return self.add(name, self.specs[name])

    def add(self, name: str, spec: Spec) -> Any:
        """An input of the model's own, which its batches give."""
        if name not in self:
            self[name] = keras.Input(name=name, **spec._asdict())
        return self[name]

    def optional(self, name: str) -> Any:
        """An input that the training batches leave out. Layers then get None."""
        return self.add(name, self.specs[name]._replace(optional=True))


class PicksInputs:
    """Lets a functional model be called on a dict that has more than its inputs."""

    input: Tensors

    def input_specs(self) -> dict[str, Spec]:
        layers = {x.name: x for x in self.layers if isinstance(x, keras.layers.InputLayer)}  # type: ignore[attr-defined]
        return {
            name: Spec(x.shape[1:], x.dtype, x.sparse, layers[name].optional)
            for name, x in self.input.items()
        }

    def own_inputs(self, available: Tensors) -> Tensors:
        """The inputs that this model takes, with None for an optional one that is missing."""
        chosen = {}
        for name, spec in self.input_specs().items():
            chosen[name] = value = available.get(name)
            if value is None and not spec.optional:
                raise ValueError(f"The input {name!r} is missing. Received: {list(available)}")
            if isinstance(value, tf.Tensor | np.ndarray):  # a traced function knows only the ranks
                value = ops.convert_to_tensor(value, spec.dtype)
                chosen[name] = tf.ensure_shape(value, (None, *spec.shape))
        return chosen

    def __call__(self, inputs: Tensors, *args: Any, **kwargs: Any) -> Any:
        if isinstance(inputs, dict):
            inputs = self.own_inputs(inputs)
        return super().__call__(inputs, *args, **kwargs)  # type: ignore[misc]


@keras.saving.register_keras_serializable(package="tfrec")
class Tower(PicksInputs, keras.Model):
    """A functional model from a dict of tensors to a dict. It takes the entries that it needs."""

    @classmethod
    def of(cls, name: str, equations: Equations, specs: dict[str, Spec]) -> Self:
        x = Inputs(specs)
        outputs = equations(x)
        return cls(dict(x), outputs, name=name)

    @cached_property
    def traced(self) -> Traced:
        """The tower as a graph, which computes only what leads to its outputs."""
        return Traced(lambda inputs: self(inputs))

    def tables(
        self, inputs: EntityInputs, indices: np.ndarray, features: Any = None, padding: int = 0
    ) -> dict[str, np.ndarray]:
        """The outputs for these items or users, and then `padding` rows of zeros."""

        def parts() -> Iterator[dict[str, np.ndarray]]:
            for start in range(0, len(indices), TABLE_ROWS):
                rows = slice(start, start + TABLE_ROWS)
                given = inputs.rows(indices[rows], None if features is None else features[rows])
                yield {name: x.numpy() for name, x in self.traced(as_inputs(given)).items()}
            yield {n: np.zeros((padding, *x.shape[1:]), x.dtype) for n, x in self.output.items()}

        return joined(parts())

    def compute_output_spec(self, inputs: Tensors, **kwargs: Any) -> Tensors:
        """Keras's own fails on an optional input that is None."""
        return {name: keras.KerasTensor(x.shape, x.dtype) for name, x in self.output.items()}

    def output_specs(self, *leading: int | None) -> dict[str, Spec]:
        """Its outputs as another tower's inputs, with these axes after the first."""
        return {name: Spec((*leading, *x.shape[1:]), x.dtype) for name, x in self.output.items()}

    def joined_to(self, x: Inputs, given: Tensors | None = None) -> Tensors:
        """Calls the tower in a larger graph. What is not `given` becomes that graph's input."""
        given = given or {}
        specs = self.input_specs()
        return self({n: given[n] if n in given else x.add(n, spec) for n, spec in specs.items()})


@keras.saving.register_keras_serializable(package="tfrec")
class InnerProduct(keras.layers.Layer):
    """The (users, items) scores of vectors of shapes (users, dim) and (users or 1, items, dim)."""

    def call(self, users: Any, items: Any) -> Any:
        return dots(users, items)

    def compute_output_shape(self, users_shape: tuple, items_shape: tuple) -> tuple:
        return (users_shape[0], items_shape[1])


def dot_product_head(x: Inputs) -> Tensors:
    return {"score": InnerProduct(name="inner_product")(x["user_vector"], x["item_vector"])}


def with_one(vectors: Any) -> Any:
    """The vectors with a 1 after each, which meets the bias that ends an item's vector."""
    return ops.pad(vectors, [(0, 0), (0, 1)], constant_values=1.0)


def history_split(encoded: Encoded, parts: Any, shares: Any) -> Tensors:
    """A `split_score` in which each liked item of the history has a share."""
    inputs = encoded["inputs"]
    liked = tf.where(inputs["liked"] > 0, inputs["history"], 0)
    return {"parts": parts, "history_items": liked, "history_parts": shares}


class Towers(NamedTuple):
    item: Tower
    profile: Tower | None
    user: Tower
    head: Tower

    @classmethod
    def of(
        cls,
        schema: Schema,
        item: Equations,
        user: Equations,
        head: Equations = dot_product_head,
        profile: Equations | None = None,
    ) -> "Towers":
        """Builds each tower from its equations, with the outputs of those before it at hand."""
        item_tower = Tower.of("item_tower", item, _entity_specs("item", schema.items))
        specs = _history_specs(schema) | prefixed("history", item_tower.output_specs(None))
        profile_tower = None
        if profile is not None:
            profile_tower = Tower.of("profile_tower", profile, _entity_specs("user", schema.users))
            specs |= profile_tower.output_specs()
        user_tower = Tower.of("user_tower", user, specs)
        specs = head_inputs(user_tower.output_specs(), item_tower.output_specs(None))
        return cls(item_tower, profile_tower, user_tower, Tower.of("head", head, specs))

    def score_block(self, x: Inputs) -> Tensors:
        """The usual training graph: every user of a block against every item of it.

        A history is then a row over the block's items, which all users share.
        """
        tables = self.item.joined_to(x)
        shared = {name: ops.expand_dims(values, 0) for name, values in tables.items()}
        profiles = {} if self.profile is None else self.profile.joined_to(x)
        optional = {name for name, spec in self.user.input_specs().items() if spec.optional}
        left_out = dict.fromkeys(optional & {*HISTORY_COLUMNS, "timed"})
        users = self.user.joined_to(x, profiles | prefixed("history", shared) | left_out)
        return self.head.joined_to(x, head_inputs(users, shared)) | prefixed("user", users)


def _entity_specs(side: str, table: TableSchema) -> dict[str, Spec]:
    specs = {
        "features": Spec((None,), sparse=True),
        "fields": Spec(dtype="int32"),
        "sketch": Spec((max(1, len(table.names)) * SKETCH_SIZE,)),
        "kl": Spec(optional=True),
        "feature_kl": Spec(optional=True),
    }
    return {side: Spec(dtype="int32"), "shared_kl": Spec(optional=True)} | prefixed(side, specs)


def _history_specs(schema: Schema) -> dict[str, Spec]:
    categories = Spec((None, max(1, len(schema.context.named("Category")))), "int32")
    return dict.fromkeys(HISTORY_COLUMNS, Spec((None,))) | {
        "history": Spec((None,), "int32"),
        "timed": Spec((1,)),
        "categories": categories,
        "context_categories": categories,
        "context_values": Spec((None, None), "int32"),
        "context_weights": Spec((None, None)),
        "shared_kl": Spec(optional=True),
    }
