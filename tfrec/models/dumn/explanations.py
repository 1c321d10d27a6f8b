"""What each kind of feedback adds to DUMN's logit, and how its memories are read."""

from itertools import product
from math import comb
from typing import Any

import numpy as np
import pandas as pd
import tensorflow as tf

from tfrec.models.dumn.network import Network
from tfrec.models.towers import Tensors
from tfrec.ranking.arguments import RequestBatches
from tfrec.ranking.interface import head_inputs
from tfrec.ranking.pipeline import Pipeline


def shapley_values(network: Network, rows: Tensors) -> tf.Tensor:
    """The logit with every history empty, and each kind's exact Shapley share of the rest."""
    n = len(network.kinds)
    present = np.array(list(product([0, 1], repeat=n)), np.float32)
    others = present.sum(1, keepdims=True) - present
    shares = (2 * present - 1) / (n * np.vectorize(comb)(n - 1, others.astype(int)))

    def in_every_coalition(name: str, values: tf.Tensor) -> tf.Tensor:
        kind, switch = name.partition("_")[0], np.ones((2**n, 1), np.float32)
        if kind in network.kinds:
            switch = present[:, [network.kinds.index(kind)]]
        return tf.reshape(tf.expand_dims(values, 1) * switch, [-1, values.shape[1]])

    rows = rows | {name: in_every_coalition(name, x) for name, x in rows.items() if x.ndim == 2}
    logits = tf.reshape(network.classifier(rows)["logit"], [-1, 2**n])
    return tf.concat([logits[:, :1], tf.matmul(logits, shares.astype(np.float32))], 1)


def memory_use(network: Network, pipeline: Pipeline, users: Any) -> pd.DataFrame:
    asked, rng = RequestBatches(pipeline, users), np.random.default_rng(0)
    totals: dict[str, Any] = dict.fromkeys(network.kinds, 0.0)
    for batch, request in asked.answers(asked.request):
        encoded = pipeline.ranker.encode(request)
        if network.memory is not None:
            states = np.split(encoded["memory"].numpy().sum(0), len(network.kinds), 1)
            totals = {x: totals[x] + y[:, -1] for x, y in zip(totals, states, strict=True)}
            continue
        targets = rng.integers(1, len(pipeline.data.items), (len(batch), 1), np.int32)
        items = pipeline.scorer.item_rows(tf.constant(targets))
        rows = network.summary(head_inputs(encoded, items))
        for kind, interest in network.interests(rows).items():
            reads = network.shared[kind].address(network.controller(interest, rows)).numpy()
            totals[kind] += reads[rows[f"{kind}_counts"].numpy()[:, 0] > 0].sum(0)
    use = pd.DataFrame(totals).rename_axis("slot")
    return use / use.sum().clip(lower=1e-9)
