"""DUMN at request time: stored and fresh events become the same inputs that training had."""

from itertools import product
from math import comb
from typing import Any

import numpy as np
import pandas as pd
import tensorflow as tf

from tfrec.data.encoded import EncodedData
from tfrec.data.events import Events
from tfrec.data.histories import Stream
from tfrec.layers.products import pool
from tfrec.models.dumn.network import Network, Tensors
from tfrec.ranking.interface import Encoded, Items
from tfrec.ranking.query import Query, latest
from tfrec.ranking.requests import Asked
from tfrec.ranking.scorer import Scorer


def held_history(
    data: EncodedData, streams: dict[str, Stream], kept: int
) -> tuple[Events, dict[str, np.ndarray]]:
    """Each user's latest entries of each kind, merged in time.

    `click` is -1 in an entry that is only a like or a dislike. `stands_for` counts an entry
    together with the older ones that were cut, so lifetime counts survive the cut.
    """
    parts = []
    for kind, stream in streams.items():
        chosen, lengths = stream.latest(kept), np.diff(stream.offsets)
        stands_for = np.ones(len(chosen), np.float32)
        stands_for[stream.offsets[1:][lengths > kept] - 1] += lengths[lengths > kept] - kept
        signals = ({"click": 1, "unclick": 0}.get(kind, -1), kind == "like", kind == "dislike")
        parts.append(
            (
                stream.place[chosen],
                stream.event[chosen],
                stands_for[chosen],
                np.tile(np.array(signals, np.float32), (chosen.sum(), 1)),
            )
        )
    place, event, stands_for, flags = map(np.concatenate, zip(*parts, strict=True))
    order = np.argsort(place)
    events = data.events.take(event[order])
    columns = dict(zip(("click", "like", "dislike"), flags[order].T, strict=True))
    return events, columns | {"extra": stands_for[order] - 1} | data.context.situation_columns(
        events.context
    )


def encode_users(
    network: Network, query: Query, items: Items, kept: int, n_situations: int
) -> Encoded:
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
        f"situation{n}": events.get(f"situation{n}", no_context) for n in range(n_situations)
    }
    zero = tf.zeros_like(query.context["values"][:, :1])

    def situations(source: Tensors, like: tf.Tensor) -> tf.Tensor:
        found = [source.get(f"situation{n}", tf.zeros_like(like)) for n in range(n_situations)]
        return tf.stack(found, 2)

    encoded: Encoded = {
        "profile": query.user["profile"],
        "shared": {"now": zero, "skip": zero, "situation": situations(query.context, zero)},
    }
    for kind in network.kinds:
        history = latest(columns, real & marks[kind], kept)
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
    candidates += encoded["shared"][
        "now"
    ]  # zeros, which give shared candidates a row for each user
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


def shapley_values(network: Network, pooled: Tensors, counts: Tensors, rows: Tensors) -> tf.Tensor:
    """The logit with every history empty, and each kind's exact Shapley share of the rest."""
    n = len(network.kinds)
    present = np.array(list(product([0, 1], repeat=n)), np.float32)
    others = present.sum(1, keepdims=True) - present
    shares = (2 * present - 1) / (n * np.vectorize(comb)(n - 1, others.astype(int)))

    def in_every_coalition(values: tf.Tensor, kind: str | None = None) -> tf.Tensor:
        switch = present[:, [network.kinds.index(kind)]] if kind else np.ones((2**n, 1), np.float32)
        return tf.reshape(tf.expand_dims(values, 1) * switch, [-1, values.shape[1]])

    pooled, counts = (
        {kind: in_every_coalition(x, kind) for kind, x in part.items()} for part in (pooled, counts)
    )
    rows = {name: in_every_coalition(x) for name, x in rows.items()}
    logits = tf.reshape(network.head(pooled, counts, rows), [-1, 2**n])
    return tf.concat([logits[:, :1], tf.matmul(logits, shares.astype(np.float32))], 1)


def memory_use(network: Network, scorer: Scorer, users: Any) -> pd.DataFrame:
    asked, rng = Asked(scorer, users), np.random.default_rng(0)
    totals: dict[str, Any] = dict.fromkeys(network.memories, 0.0)
    for batch, request in asked.answers(asked.request):
        targets = rng.integers(1, len(scorer.data.items), (len(batch), 1), np.int32)
        encoded = scorer.encode(request)
        pooled, _, rows = head_inputs(network, encoded, scorer.items, tf.constant(targets))
        for kind, interest in network.interests(pooled).items():
            reads = network.memories[kind].address(network.controller(interest, rows)).numpy()
            totals[kind] += reads[encoded[kind][1].numpy()[:, 0] > 0].sum(0)
    use = pd.DataFrame(totals).rename_axis("slot")
    return use / use.sum().clip(lower=1e-9)
