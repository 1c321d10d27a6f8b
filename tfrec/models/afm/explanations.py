"""AFM's contributions, down to each feature value."""

import numpy as np
import pandas as pd
import tensorflow as tf

from tfrec.data.entities import Entities
from tfrec.data.features import Number, Vector
from tfrec.models.afm.network import Network
from tfrec.models.towers import Tower
from tfrec.ranking.explanations import BASELINE
from tfrec.ranking.interface import Encoded, head_inputs


def by_slot(
    network: Network, head: Tower, users: Encoded, vector: tf.Tensor
) -> dict[str, tf.Tensor]:
    """The score with empty slots, each slot's part, and as "slopes" what multiplies the slots."""
    pieces, shares, slopes = (
        tf.split(vector, np.diff([0, *network.part_ends(), -1]).clip(-1), 2),
        0.0,
        [],
    )
    for n, (name, objective) in enumerate(network.objectives.items()):
        slots = tf.reshape(pieces[2 * n], [-1, network.n_slots, objective.dim])
        pieces[2 * n] = tf.zeros_like(pieces[2 * n])
        weights = tf.expand_dims(users[f"{name}_weights"], 2)
        _, slope = objective.interaction.linearise(users[name], tf.reduce_sum(weights * slots, 1))
        slope *= network.gain_in_lists(users) if name == "rating" else 1.0
        slopes.append(weights * tf.expand_dims(slope, 1))
        shares += tf.reduce_sum(slopes[-1] * slots, 2)
    baseline = head(head_inputs(users, {"vector": tf.concat(pieces, 2)}))["score"]
    parts = tf.concat([baseline, shares], 1)
    return {"parts": parts, "attention": users["attention"], "slopes": tf.concat(slopes, 2)}


def value_vectors(network: Network, columns: np.ndarray) -> np.ndarray:
    """The embeddings of these columns of the items' features, in the layout of "slopes"."""
    tables = [x.item_features for x in network.objectives.values() if x.item_features]
    return np.hstack(
        [tf.gather(x.embeddings, columns).numpy()[:, : x.output_dim - 1] for x in tables]
    )


def by_value(
    network: Network, split: dict[str, np.ndarray], items: Entities, item: int
) -> pd.DataFrame:
    """Splits each field's contribution, which is linear in its slot, among the item's values."""
    parts, attention = split["parts"], split["attention"]
    id_ = items.vocabulary.decode(np.array([item])).tolist()[0]
    rows = [
        (BASELINE, None, parts[0], np.nan),
        (items.vocabulary.name, id_, parts[1], attention[0]),
    ]
    row = slice(*items.features.indptr[item : item + 2])
    columns, weights = items.features.indices[row], items.features.data[row]
    slots = items.fields.field_of_column[columns] + 1
    contributions = weights
    if len(columns):
        vectors = value_vectors(network, columns)
        contributions = weights * np.sum(vectors * split["slopes"][slots], 1)
    for slot, field in enumerate(items.fields, start=1):
        own = slots == slot
        places = np.searchsorted(field.columns, columns[own])
        if not own.any() or isinstance(field.feature, Vector):
            shares: list[tuple] = [(None, parts[slot + 1])]
        elif isinstance(field.feature, Number):
            number = weights[own] @ field.fitted.statistics[places]
            shares = [(float(f"{number:.6g}"), parts[slot + 1])]
        else:
            shares = list(zip(field.fitted.values[places], contributions[own], strict=True))
        rows += [(field.name, value, share, attention[slot]) for value, share in shares]
    frame = pd.DataFrame(rows, columns=["part", "value", "contribution", "attention"], dtype=object)
    return frame.astype({"part": "str", "contribution": float, "attention": float})
