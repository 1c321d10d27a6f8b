"""How KTGAN's generator serves, and explains."""

import keras
import numpy as np
import pandas as pd
import tensorflow as tf
from scipy import sparse

from tfrec.layers import Lookup
from tfrec.layers.products import dots, pool
from tfrec.models import pooled
from tfrec.models.base import Recommender
from tfrec.models.ktgan import explanations
from tfrec.models.ktgan.knowledge import Knowledge
from tfrec.models.ktgan.players import N_RICHNESS, Player
from tfrec.ranking.interface import Encoded, Items
from tfrec.ranking.query import Query


class Serving(Recommender):
    """The methods of `KTGAN` that the verbs call."""

    knowledge: Knowledge
    starts: Lookup
    player: Player  # the generator's layers
    score_scale = "log"

    @property
    def _by_cosine(self) -> bool:
        return self.arguments["training"] == "cosine"

    def item_tables(self) -> dict[str, np.ndarray]:
        starts = self.starts.table.numpy()
        if self._by_cosine:
            vectors = keras.utils.normalize(starts[:, :-N_RICHNESS])
            biases = np.zeros(len(starts), np.float32)
        else:
            vectors, biases = self.player.items(np.arange(len(starts)), starts)
        return {"vector": np.column_stack([vectors, biases]), "similar": np.asarray(vectors)}

    def user_tables(self, users: np.ndarray, features: sparse.csr_array) -> dict[str, np.ndarray]:
        return {"start": self.knowledge.user_starts(self.data.users, features)}

    def encode_users(self, query: Query, items: Items) -> Encoded:
        pairs, own = query.pairs(), query.user["start"]
        history, _ = pooled.vectors_and_biases(items, pairs.item)
        weights = pairs.confidence * pairs.positive
        if self._by_cosine:
            weights /= tf.maximum(tf.reduce_sum(weights, 1, keepdims=True), 1e-9)
            total = pool(weights, history) + own
            scale = tf.math.rsqrt(tf.reduce_sum(total * total, 1, keepdims=True) + 1e-12)
            users, weights, own = total * scale, weights * scale, own * scale
        else:
            users = self.player.users(weights, history, own)
            own = self.player.user_trust(own)
        return pooled.encoded_users(users, pairs, history, weights) | {"own": own}

    def part_names(self) -> list[str]:
        return ["baseline", "own tags"]

    def split_score(self, encoded: Encoded, items: Items, item: tf.Tensor) -> dict[str, tf.Tensor]:
        vector, baseline = pooled.vectors_and_biases(items, item)
        if self._by_cosine:
            shares = encoded["weights"] * dots(vector, encoded["history"])
        else:
            shares = self.player.pooling.shares(encoded["weights"], encoded["history"], vector)
            baseline += tf.reduce_sum(vector * self.player.pooling.bias, 1, keepdims=True)
        own = tf.reduce_sum(vector * encoded["own"], 1, keepdims=True)
        return pooled.split(encoded, tf.concat([baseline, own], 1), shares)

    def describe_parts(self, split: dict[str, np.ndarray], item: int) -> pd.DataFrame:
        liked = split["history_items"][split["history_items"] > 0]
        shared = explanations.shared_attributes(self.data, item, liked)
        parts = super().describe_parts(split, item)
        return parts.assign(shared=[""] * len(self.part_names()) + shared)

    def phrase(self, parts: pd.DataFrame) -> str:
        alike = parts[parts["shared"] != ""]
        if alike.empty:
            return super().phrase(parts)
        return f"Like {alike['value'].iloc[0]}, which you chose, it has {alike['shared'].iloc[0]}."
