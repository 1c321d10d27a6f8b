"""KTGAN: its two phases, and how its generator serves."""

from collections.abc import Sequence
from typing import Any, ClassVar

import keras
import numpy as np
import pandas as pd
import tensorflow as tf
from keras import ops
from scipy import sparse

from tfrec.data.dataset import Dataset
from tfrec.data.encoded import EncodedData
from tfrec.data.features import Category
from tfrec.data.walks import MetaPath, TypedGraph
from tfrec.layers import Lookup
from tfrec.models.base import Recommender
from tfrec.models.definition import Source, require
from tfrec.models.ktgan import explanations
from tfrec.models.ktgan.batches import KeepBestGenerator, KTGANBatches
from tfrec.models.ktgan.knowledge import Knowledge, richness
from tfrec.models.ktgan.players import BIAS_PACE, N_RICHNESS, Player, game_losses
from tfrec.ranking.interface import Encoded, Items
from tfrec.ranking.query import Query
from tfrec.training.batches import Batches
from tfrec.training.blocks import block_epochs
from tfrec.training.inputs import as_inputs, symbolic_inputs

# Which halves of the starting vector each choice keeps: knowledge, tags.
STARTS = {"knowledge+tags": (1, 1), "knowledge": (1, 0), "tags": (0, 1), "random": (0, 0)}


@keras.saving.register_keras_serializable(package="tfrec")
class KTGAN(Recommender):
    """Knowledge and tags with a GAN (Yang et al., ICDM 2018).

    Phase 1 turns the graph and the tags into starting vectors. In phase 2 a generator, which
    recommends, and a discriminator both start from them and play against each other.

    Args:
        data: The training `Dataset`. Its `Category` item features and its `graph` form the graph.
        tags: The `Category` column that holds tags, in the items, the users or both.
        dim: The length of the knowledge vector, and of the tag vector.
        meta_paths: Each is a relation, for item-attribute-item, or a list of relations that is
            followed out and back. By default, every relation.
        start: "knowledge+tags", "knowledge" (KGAN), "tags" or "random" (IRGAN).
        training: "adversarial"; "likelihood" for no game; or "cosine" to rank by the cosine of the
            starting vectors.
        adversary: The weight of the policy gradient in the generator's loss.
        likelihood: The weight of the liked items' log-likelihood in it. The paper has none.
        learning_rate: The default optimizer's step size.
        seed: Seeds all that is random.

    Attributes:
        generator: The functional model that scores users against items.
        discriminator: Its opponent, or None without a game.

    Example:
        >>> model = KTGAN(train, tags="tags")
        >>> model.fit(train)
        >>> model.explain(user=1, item=318)
    """

    uses: ClassVar = {"item": ("Category",), "user": ("Category",), "graph": ()}
    distributes = False

    def __init__(
        self,
        data: Source,
        tags: str | None = None,
        dim: int = 64,
        meta_paths: Sequence[str | Sequence[str]] | None = None,
        start: str = "knowledge+tags",
        training: str = "adversarial",
        adversary: float = 1.0,
        likelihood: float = 1.0,
        learning_rate: float = 0.02,
        seed: int = 0,
    ) -> None:
        require(dim, "dim", dim >= 1, "at least 1")
        require(start, "start", tuple(STARTS))
        require(training, "training", ("adversarial", "likelihood", "cosine"))
        schema = self.hold(data)
        tables = (schema.items, schema.users)
        categories = [
            name
            for t in tables
            for name, kind in zip(t.names, t.kinds, strict=True)
            if kind == "Category"
        ]
        require(
            tags, "tags", tags is None or tags in categories, f"a Category feature, of {categories}"
        )
        if hasattr(self, "data") and meta_paths is not None:
            self._meta_paths(self._graph())
        self.knowledge = Knowledge(schema, dim, tags)
        self.starts = Lookup(schema.items.rows, 2 * dim + N_RICHNESS)
        self.holding = Lookup(1, 1)
        names = ["generator", "discriminator"][: 1 + (training == "adversarial")]
        self.players = _Players(
            [Player(name, schema.items.rows, dim, 2 * seed + n) for n, name in enumerate(names)]
        )
        self.generator = self.players.all[0].model
        self.discriminator = self.players.all[1].model if len(names) > 1 else None
        self.logged_terms = ("likelihood", *(names if self.discriminator else ()), "penalty")

        shapes = {"item": "int32", "item_prior": (), "shown": (None,), "user_start": (2 * dim,)}
        x = symbolic_inputs(shapes | {"held": (None,)})
        usable = 1 - x["held"] * self.holding(0 * x["item"])[:, 0]
        given = {name: x[name] for name in shapes} | {
            "shown": x["shown"] * usable,
            "start": self.starts(x["item"]),
        }
        outputs = {player.model.name: player.model(given) for player in self.players.all}
        super().__init__(inputs=x, outputs=outputs | {"usable": usable}, name="ktgan")

    def can_use(self, where: str, name: str, kind: str) -> bool:
        return super().can_use(where, name, kind) and (
            where == "item" or name == self.arguments["tags"]
        )

    @classmethod
    def suits(cls, data: Dataset) -> bool:
        return data.graph is not None or any(
            isinstance(x, Category) for x in data.item_features.values()
        )

    # Phase 1

    def _graph(self) -> TypedGraph:
        return TypedGraph.of(self.data, leave_out=self.arguments["tags"])

    def _meta_paths(self, graph: TypedGraph) -> list[MetaPath]:
        given = self.arguments["meta_paths"]
        return (
            graph.default_paths()
            if given is None
            else graph.checked_paths([given] if isinstance(given, str) else given)
        )

    def before_fit(self, updating: bool) -> None:
        """The vectors are learned once. Later items get theirs from their attributes."""
        if updating:
            return
        graph = self._graph()
        if self.arguments["start"] != "random":
            self.knowledge.learn(self.data, graph, self._meta_paths(graph), self.seed)
        self.starts.table.assign(self._starts(graph))
        counts = np.bincount(self.data.likes.indices, minlength=graph.n_items)
        for player in self.players.all[:1]:
            table = player.offsets.embeddings.numpy()
            table[:, player.offsets.output_dim - 1] = (
                (np.log1p(counts) - np.log1p(counts[counts > 0]).mean()) * (counts > 0) / BIAS_PACE
            )
            player.offsets.embeddings.assign(table)

    def _starts(self, graph: TypedGraph) -> np.ndarray:
        kept = STARTS[self.arguments["start"]]
        halves = [
            x * keep
            for x, keep in zip(self.knowledge.item_vectors(self.data, graph), kept, strict=True)
        ]
        return np.hstack(
            [*halves, (richness(self.data, graph, self.arguments["tags"]) - 2) * kept / 3]
        )

    def after_extend(self, old: "KTGAN") -> None:
        if self.data.events.trained.any():
            self.starts.table.assign(self._starts(self._graph()))

    def _user_starts(self, data: EncodedData, features: sparse.csr_array) -> np.ndarray:
        tags = self.knowledge.tag_vectors(data.users, features, self.knowledge.user_tags)
        return np.hstack([0 * tags, tags * STARTS[self.arguments["start"]][1]])

    def knowledge_vectors(self) -> dict[str, pd.DataFrame]:
        """Phase 1's vectors by id: items' "entity", "context" and "tag", and "user_tag"."""
        graph, items, users = self._graph(), self.data.items, self.data.users
        found = {
            "entity": (items, self.knowledge.item_nodes.numpy()),
            "context": (items, self.knowledge.context(graph)),
            "tag": (items, self.knowledge.item_vectors(self.data, graph)[1]),
            "user_tag": (
                users,
                self.knowledge.tag_vectors(users, users.features, self.knowledge.user_tags),
            ),
        }
        return {name: side.vocabulary.frame(vectors) for name, (side, vectors) in found.items()}

    # Phase 2

    def default_epochs(self, steps: int, updating: bool) -> int:
        return 1 if self.arguments["training"] == "cosine" else block_epochs(steps, updating)

    def batches(
        self, data: EncodedData, chosen: np.ndarray, batch_size: int | None, training: bool
    ) -> Batches:
        build = KTGANBatches(data, chosen, training, self._user_starts(data, data.users.features))
        return Batches.shuffled(build.blocks.runs, build.blocks.count(batch_size), build)

    def loss_terms(self, inputs: dict, targets: dict, outputs: Any) -> dict[str, tf.Tensor]:
        shift = targets["log_chance"] + 30 * tf.sign(inputs["shown"])
        liked, settings = targets["liked"] * outputs["usable"], self.arguments
        if not self.discriminator:
            return {
                "likelihood": -tf.reduce_sum(
                    liked * tf.nn.log_softmax(outputs["generator"] - shift)
                )
                / targets["count"]
            }
        sums = game_losses(outputs["generator"] - shift, outputs["discriminator"], liked)
        weights = {
            "likelihood": settings["likelihood"],
            "generator": settings["adversary"],
            "discriminator": 1.0,
        }
        return {name: weights[name] * total / targets["count"] for name, total in sums.items()}

    def fit_callbacks(
        self, batches: Batches | None, updating: bool
    ) -> list[keras.callbacks.Callback]:
        if updating or batches is None or not isinstance(batches.build, KTGANBatches):
            return []
        arrays, held = batches.build.judgement()
        inputs = as_inputs(arrays)

        def judge() -> float:
            """The mean discounted gain of the held-out pairs."""
            scores = self.generator(inputs | {"start": self.starts(inputs["item"])}).numpy()
            scores = np.where(arrays["shown"] > 0, -np.inf, scores)[held["row"]]
            ranks = (scores >= np.take_along_axis(scores, held["column"][:, None], 1)).sum(1)
            return float(np.sum(1 / np.log2(1 + ranks.clip(1))) / max(1, len(ranks)))

        return [KeepBestGenerator(self.generator, judge, self.holding.table)]

    # Serving

    def item_tables(self) -> dict[str, np.ndarray]:
        starts = self.starts.table.numpy()
        if self.arguments["training"] == "cosine":
            vectors, biases = (
                keras.utils.normalize(starts[:, :-N_RICHNESS]),
                np.zeros(len(starts), np.float32),
            )
        else:
            vectors, biases = self.players.all[0].items(np.arange(len(starts)), starts)
        return {"vector": np.column_stack([vectors, biases]), "similar": np.asarray(vectors)}

    def user_tables(self, users: np.ndarray, features: sparse.csr_array) -> dict[str, np.ndarray]:
        return {"start": self._user_starts(self.data, features)}

    def encode_users(self, query: Query, items: Items) -> Encoded:
        pairs, player = query.pairs(), self.players.all[0]
        history = tf.split(items["vector"].rows(pairs.item), [2 * self.arguments["dim"], 1], 2)[0]
        weights, own = pairs.confidence * pairs.positive, query.user["start"]
        if self.arguments["training"] == "cosine":
            weights /= tf.maximum(tf.reduce_sum(weights, 1, keepdims=True), 1e-9)
            total = ops.sum(history * tf.expand_dims(weights, 2), 1) + own
            scale = tf.math.rsqrt(tf.reduce_sum(total * total, 1, keepdims=True) + 1e-12)
            user, weights, own = total * scale, weights * scale, own * scale
        else:
            user, own = player.users(weights, history, own), player.user_trust(own)
        liked = pairs.item * tf.cast(pairs.positive, tf.int32)
        vector = tf.pad(user, [[0, 0], [0, 1]], constant_values=1.0)
        return {
            "vector": vector,
            "history": history,
            "weights": weights,
            "liked": liked,
            "own": own,
        }

    def part_names(self) -> list[str]:
        return ["baseline", "own tags"]

    def split_score(self, encoded: Encoded, items: Items, item: tf.Tensor) -> dict[str, tf.Tensor]:
        vector, baseline = tf.split(items["vector"].rows(item), [2 * self.arguments["dim"], 1], 1)
        if self.arguments["training"] == "cosine":
            shares = encoded["weights"] * tf.reduce_sum(
                encoded["history"] * tf.expand_dims(vector, 1), 2
            )
        else:
            pooling = self.players.all[0].pooling
            shares = pooling.shares(encoded["weights"], encoded["history"], vector)
            baseline += tf.reduce_sum(vector * pooling.bias, 1, keepdims=True)
        parts = tf.concat([baseline, tf.reduce_sum(vector * encoded["own"], 1, keepdims=True)], 1)
        return {"parts": parts, "history_items": encoded["liked"], "history_parts": shares}

    def describe_parts(self, split: dict[str, np.ndarray], item: int) -> pd.DataFrame:
        liked = split["history_items"][split["history_items"] > 0]
        shared = explanations.shared_attributes(self.data, item, liked)
        return (
            super()
            .describe_parts(split, item)
            .assign(shared=[""] * len(self.part_names()) + shared)
        )

    def phrase(self, parts: pd.DataFrame) -> str:
        alike = parts[parts["shared"] != ""]
        if alike.empty:
            return super().phrase(parts)
        return f"Like {alike['value'].iloc[0]}, which you chose, it has {alike['shared'].iloc[0]}."


class _Players:
    """Keras tracks the players' models through the graph, and need not look into this."""

    def __init__(self, players: list[Player]) -> None:
        self.all = players
