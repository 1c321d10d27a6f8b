"""DUMN at request time: stored and fresh events become the same inputs that training had."""

import numpy as np
import tensorflow as tf

from tfrec.data.arrays import sort_order
from tfrec.data.columns import FEEDBACK
from tfrec.data.encoded import EncodedData
from tfrec.data.events import Events
from tfrec.data.histories import streams
from tfrec.layers.products import pool
from tfrec.models.dumn.network import Network
from tfrec.models.dumn.summary import Tensors
from tfrec.ranking.interface import Encoded, Items
from tfrec.ranking.query import Query, latest

# The (click, like, dislike) of an entry of each kind.
SIGNALS_OF = {"click": (1, 0, 0), "unclick": (0, 0, 0), "like": (-1, 1, 0), "dislike": (-1, 0, 1)}


def held_history(data: EncodedData, kept: int) -> tuple[Events, dict[str, np.ndarray]]:
    """Each user's latest entries of each kind, merged in time.

    `click` is -1 in an entry that is only a like or a dislike. `stands_for` counts an entry
    together with the older ones that were cut, so lifetime counts survive the cut.
    """
    parts = []
    for kind, stream in streams(data.events, len(data.users)).items():
        chosen, lengths = stream.latest(kept), np.diff(stream.offsets)
        stands_for = np.ones(len(chosen), np.float32)
        stands_for[stream.offsets[1:][lengths > kept] - 1] += lengths[lengths > kept] - kept
        signals = np.tile(np.array(SIGNALS_OF[kind], np.float32), (chosen.sum(), 1))
        parts.append((stream.place[chosen], stream.event[chosen], stands_for[chosen], signals))
    place, event, stands_for, flags = map(np.concatenate, zip(*parts, strict=True))
    order = sort_order(place)
    events = data.events.take(event[order])
    columns = dict(zip(FEEDBACK, flags[order].T, strict=True)) | {"extra": stands_for[order] - 1}
    return events, columns | data.context.situation_columns(events.context)


def encode_users(network: Network, query: Query, items: Items) -> Encoded:
    """Runs self-attention over each history, once for all candidates."""
    events = query.history()
    real, no_context = events["item"] > 0, tf.zeros_like(events["item"])
    marks = {
        "click": events["click"] > 0,
        "unclick": tf.equal(events["click"], 0),
        "like": events["like"] > 0,
        "dislike": events["dislike"] > 0,
    }
    # The clock reads 0 now, and less for each impression further back.
    clock = -tf.cumsum(tf.cast(real & (events["click"] >= 0), tf.int32), axis=1, exclusive=True)
    columns = {"item": events["item"], "clock": clock} | {
        f"situation{n}": events.get(f"situation{n}", no_context)
        for n in range(network.n_situations)
    }
    zero = tf.zeros_like(query.context["values"][:, :1])

    def situations(source: Tensors, like: tf.Tensor) -> tf.Tensor:
        found = [
            source.get(f"situation{n}", tf.zeros_like(like)) for n in range(network.n_situations)
        ]
        return tf.stack(found, 2)

    encoded: Encoded = {
        "profile": query.user["profile"],
        "shared": {"now": zero, "skip": zero, "situation": situations(query.context, zero)},
    }
    for kind in network.kinds:
        history = latest(columns, real & marks[kind], network.kept)
        chosen = history["item"]
        given = {
            "item": chosen,
            "clock": history["clock"],
            "situation": situations(history, chosen),
        }
        given |= {"vector": items["vector"].rows(chosen), "sketch": items["sketch"].rows(chosen)}
        lifetime = tf.where(real & marks[kind], 1.0 + events.get("extra", 0.0), 0.0)
        encoded[kind] = (
            network.summaries[kind].encode(given),
            tf.reduce_sum(lifetime, 1, keepdims=True),
        )
    if "context" in network.values:
        values = query.context["values"]
        vectors = network.values["context"](tf.reshape(values, [-1]))
        encoded["context"] = pool(
            query.context["weights"],
            tf.reshape(vectors, [-1, tf.shape(values)[1], vectors.shape[1]]),
        )
    return encoded


def head_inputs(
    network: Network, encoded: Encoded, items: Items, candidates: tf.Tensor
) -> tuple[Tensors, Tensors, Tensors]:
    """The (pooled, counts, rows) of `Network.head`, with a row for each user and candidate."""
    # Adding zeros gives shared candidates a row for each user.
    candidates += encoded["shared"]["now"]
    targets = items["vector"].rows(candidates)
    profiles = tf.expand_dims(encoded["profile"], 1) + tf.zeros_like(targets)
    grid = encoded["shared"] | {
        "query": tf.concat([targets, profiles], 2),
        "sketch": items["sketch"].rows(candidates),
    }

    def flat(values: tf.Tensor) -> tf.Tensor:
        return tf.reshape(values, [-1, values.shape[2]])

    pooled, counts = {}, {}
    for kind in network.kinds:
        history, lifetime = encoded[kind]
        pooled[kind], counts[kind] = map(
            flat, network.summaries[kind].summarise(history, grid | {"count": lifetime})
        )
    rows = {
        "target": flat(targets),
        "profile": flat(profiles),
        "record": flat(items["record"].rows(candidates)),
    }
    if "context" in encoded:
        rows["context"] = flat(tf.expand_dims(encoded["context"], 1) + tf.zeros_like(targets))
    return pooled, counts, rows
