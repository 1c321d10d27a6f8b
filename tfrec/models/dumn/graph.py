"""The graph that trains DUMN, over a grid of [runs, impressions]."""

from typing import Any

import keras
from keras import ops

from tfrec.data.fields import SKETCH_SIZE
from tfrec.data.schema import Schema
from tfrec.models.dumn.network import Network
from tfrec.models.dumn.records import N_RECORD
from tfrec.training.inputs import bag_shapes, symbolic_inputs

TRIPLET_EXAMPLES = 3


def inputs(network: Network, schema: Schema) -> dict[str, Any]:
    grid, situation = ("int32", None), ("int32", None, network.n_situations)
    shapes: dict[str, Any] = {"cell": "int32", "target": grid, "now": grid, "situation": situation}
    shapes |= {"record": (N_RECORD,), "sketch": (max(1, len(schema.items.names)) * SKETCH_SIZE,)}
    shapes |= {"item": "int32", "item_prior": (), "user": "int32", "user_prior": ()}
    for side in network.values:
        shapes |= bag_shapes(side)
    for kind in network.kinds:
        shapes |= {f"{kind}_{name}": grid for name in ("item", "clock", "count", "skip")}
        shapes[f"{kind}_situation"] = situation
    return symbolic_inputs(shapes)


def logits(network: Network, x: dict[str, Any]) -> Any:
    """The logit of each real cell of the [runs, impressions] grid."""
    items, profiles = network.embed(x, "item"), network.embed(x, "user")
    targets = ops.take(items, x["target"], axis=0)
    profiles = ops.expand_dims(profiles, 1) + 0 * targets
    grid = {
        "query": ops.concatenate([targets, profiles], 2),
        "sketch": ops.take(x["sketch"], x["target"], axis=0),
    }
    grid |= {"now": x["now"], "situation": x["situation"]}

    def real_rows(values: Any) -> Any:
        return ops.take(ops.reshape(values, (-1, values.shape[2])), x["cell"], axis=0)

    pooled, counts, examples = {}, {}, {}
    for kind in network.kinds:
        history = {name: x[f"{kind}_{name}"] for name in ("item", "clock", "situation")}
        history |= {
            "vector": ops.take(items, history["item"], axis=0),
            "sketch": ops.take(x["sketch"], history["item"], axis=0),
        }
        own = {"skip": x[f"{kind}_skip"], "count": x[f"{kind}_count"]}
        pooled[kind], counts[kind] = map(real_rows, network.summaries[kind](history, grid | own))
        examples[kind] = Examples()(items, history["item"], own["skip"], x["cell"])
    rows = {
        "target": real_rows(targets),
        "profile": real_rows(profiles),
        "record": x["record"],
        "context": network.embed(x, "context"),
    }
    return network.head(pooled, counts, rows, examples)


class Examples(keras.layers.Layer):
    """The latest few items that each row can see in a history, for the triplet loss."""

    def call(self, vectors: Any, items: Any, skip: Any, cell: Any) -> Any:
        padded = ops.pad(items, [(0, 0), (0, TRIPLET_EXAMPLES)])
        first = skip + ops.expand_dims(ops.arange(ops.shape(items)[0]) * ops.shape(padded)[1], 1)
        places = ops.expand_dims(ops.take(first, cell), 1) + ops.arange(TRIPLET_EXAMPLES)
        chosen = ops.take(padded, places)
        return ops.stop_gradient(
            ops.take(vectors, chosen, axis=0) * ops.expand_dims(ops.cast(chosen > 0, "float32"), 2)
        )

    def compute_output_shape(self, vectors_shape: tuple) -> tuple:
        return (None, TRIPLET_EXAMPLES, vectors_shape[1])
