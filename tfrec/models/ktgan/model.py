"""KTGAN: its arguments and its two phases."""

from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from typing import Any, ClassVar

import keras
import numpy as np
import pandas as pd
import tensorflow as tf

from tfrec.data.arrays import centred_logs
from tfrec.data.dataset import Dataset
from tfrec.data.encoded import EncodedData
from tfrec.data.entities import Entities
from tfrec.data.features import Category
from tfrec.data.mapped import stored
from tfrec.data.walks import MetaPath, TypedGraph
from tfrec.models.arguments import Range, Source, require
from tfrec.models.base import Recommender
from tfrec.models.choices import sampled_log_softmax
from tfrec.models.ktgan import explanations
from tfrec.models.ktgan.batches import KTGANBatches
from tfrec.models.ktgan.knowledge import STARTS, Knowledge, tag_vectors
from tfrec.models.ktgan.network import Cosine, Player, Starts, block_scorer, game_losses
from tfrec.models.ktgan.selection import KeepBestGenerator, held_out_gains
from tfrec.models.towers import Inputs, Tensors
from tfrec.ranking.interface import Encoded
from tfrec.tensors import overwrite
from tfrec.training.batches import Batch, Batches
from tfrec.training.inputs import as_inputs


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
        **kwargs: Keras's own, such as `name`.

    Attributes:
        generator: The functional model that scores users against items.
        discriminator: Its opponent, or None without a game.

    Examples:
        >>> model = KTGAN(train, tags="tags")
        >>> model.fit(train)
        >>> model.explain(user=1, item=318)
    """

    search_space: ClassVar = {
        "dim": (16, 32, 64),
        "adversary": Range(0.1, 3.0),
        "learning_rate": Range(0.005, 0.05),
    }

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
        **kwargs: Any,
    ) -> None:
        require(dim, "dim", dim >= 1, "at least 1")
        require(start, "start", tuple(STARTS))
        require(training, "training", ("adversarial", "likelihood", "cosine"))
        self.uses = {"item": ("Category",), "user": (tags,) if tags else (), "graph": ()}
        schema = self.store_data(data)
        categories = schema.items.named("Category") + schema.users.named("Category")
        is_category = tags is None or tags in categories
        require(tags, "tags", is_category, f"a Category feature, of {categories}")
        self.given_paths = (meta_paths,) if isinstance(meta_paths, str) else meta_paths
        knowledge = Knowledge(schema, dim, tags, start)
        self.starts = Starts(schema, dim, tags if STARTS[start][1] else None)
        self.player = Cosine(self.starts)
        if training != "cosine":
            self.player = Player("generator", self.starts, 2 * seed)
        towers = self.player.towers()
        players = {"generator": block_scorer("generator", towers)}
        if training == "adversarial":
            opponent = Player("discriminator", self.starts, 2 * seed + 1)
            players["discriminator"] = block_scorer("discriminator", opponent.towers())

        def both(x: Inputs) -> Tensors:
            return {name: player.joined_to(x)["score"] for name, player in players.items()}

        super().__init__(towers, both, learning_rate=learning_rate, seed=seed, **kwargs)
        self.knowledge = knowledge
        # It reads no events, so a rehearsal and the training after it share one result.
        self._phase_one = lru_cache(1)(self._learn_knowledge)
        self.generator, self.discriminator = players["generator"], players.get("discriminator")
        self.likelihood, self.adversary = likelihood, adversary
        self.score_scale = "linear" if training == "cosine" else "log"
        if hasattr(self, "data") and meta_paths is not None:
            self._meta_paths(self._graph())

    @classmethod
    def suits(cls, data: Dataset) -> bool:
        has_category = any(isinstance(x, Category) for x in data.item_features.values())
        return data.graph is not None or has_category

    # Phase 1

    def _graph(self) -> TypedGraph:
        return TypedGraph.of(self.data, leave_out=self.knowledge.tags)

    def _meta_paths(self, graph: TypedGraph) -> list[MetaPath]:
        if self.given_paths is None:
            return graph.default_paths()
        return graph.checked_paths(self.given_paths)

    def _learn_knowledge(self, *tables: Entities) -> tuple[list[np.ndarray], np.ndarray]:
        graph = self._graph()
        user_tags = self.knowledge.learn(self.data, graph, self._meta_paths(graph), self.seed)
        return [stored(x.numpy()) for x in self.knowledge.weights], user_tags

    def before_fit(self, updating: bool) -> None:
        """The vectors are learned once. Later items get theirs from their attributes."""
        if updating:
            return
        graph = self._graph()
        if self.knowledge.start != "random":
            vectors, user_tags = self._phase_one(self.data.items, self.data.users)
            for weight, values in zip(self.knowledge.weights, vectors, strict=True):
                overwrite(weight, values)
            self.starts.users.table.assign(user_tags)
        overwrite(self.starts.items.table, self.knowledge.item_starts(self.data, graph))
        if isinstance(self.player, Player):
            self.player.set_biases(centred_logs(self.data.likes.indices, graph.n_items))

    def after_extend(self, old: "KTGAN") -> None:
        if self.fitted:
            # Only the change is applied, since a file of format 1 counted tags in another way.
            starts, before = (x.knowledge.item_starts(x.data, x._graph()) for x in (self, old))
            starts[: len(before)] += old.starts.items.table.numpy() - before
            overwrite(self.starts.items.table, starts)

    def knowledge_vectors(self) -> dict[str, pd.DataFrame]:
        """Phase 1's vectors by id: items' "entity", "context" and "tag", and "user_tag"."""
        graph, items, users = self._graph(), self.data.items, self.data.users
        found = {
            "entity": (items, self.knowledge.item_nodes.numpy()),
            "context": (items, self.knowledge.context(graph)),
            "tag": (items, self.knowledge.item_vectors(self.data, graph)[1]),
            "user_tag": (users, tag_vectors(users, self.knowledge.tags, self.starts.users.table)),
        }
        return {name: side.vocabulary.frame(vectors) for name, (side, vectors) in found.items()}

    # Phase 2

    def fit(
        self, x: Any = None, *, callbacks: Any = None, **kwargs: Any
    ) -> keras.callbacks.History:
        """As any model's. A first training keeps the generator that is best on held-out pairs."""
        if self.trainable_weights and not (self._updating() or isinstance(x, tf.data.Dataset)):
            callbacks = [KeepBestGenerator(self.generator, self._judge()), *(callbacks or [])]
        return super().fit(x, callbacks=callbacks, **kwargs)

    def _updating(self) -> bool:
        return bool(self.data.events.trained.any())

    def _judge(self) -> Callable[[], np.ndarray]:
        @cache
        def judgement() -> Batch:
            everything = np.ones(len(self.data.events), bool)
            return KTGANBatches(self.data, everything, self.input).judgement()

        def judge() -> np.ndarray:
            inputs, held = judgement()
            scores = self.generator.traced(as_inputs(inputs))["score"].numpy()
            return held_out_gains(scores, inputs["liked"], **held)

        return judge

    def batches(self, data: EncodedData, chosen: np.ndarray, batch_size: int | None) -> Batches:
        batches = KTGANBatches(data, chosen, self.input)
        batches.apart_from_trends(bool(self.time_terms), data)
        return batches.batches(batch_size) if self._updating() else batches.holding_out(batch_size)

    def loss_terms(self, targets: dict, outputs: dict) -> dict[str, tf.Tensor]:
        log_policy = sampled_log_softmax(outputs["generator"], targets)
        sums = {"likelihood": -tf.reduce_sum(targets["chosen"] * log_policy)}
        if self.discriminator:
            sums |= game_losses(log_policy, outputs["discriminator"], targets["chosen"])
            sums["likelihood"] *= self.likelihood
            sums["generator"] *= self.adversary
        terms = {name: total / targets["count"] for name, total in sums.items()}
        assert isinstance(self.player, Player)
        return terms | {"prior": targets["prior_weight"] * self.player.penalty()}

    # Explanations

    def part_names(self) -> list[str]:
        return ["baseline", "own tags"]

    def split_score(self, encoded: Encoded, item: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        return self.player.split_score(encoded, item)

    def describe_parts(self, split: dict[str, np.ndarray], item: int) -> pd.DataFrame:
        liked = split["history_items"][split["history_items"] > 0]
        shared = explanations.shared_attributes(self.data, item, liked)
        parts = super().describe_parts(split, item)
        return parts.assign(shared=[""] * (len(parts) - len(shared)) + shared)
