"""KTGAN: its arguments and its two phases."""

from collections.abc import Sequence
from typing import Any, ClassVar

import keras
import numpy as np
import pandas as pd
import tensorflow as tf

from tfrec.data.arrays import centred_logs
from tfrec.data.dataset import Dataset
from tfrec.data.encoded import EncodedData
from tfrec.data.features import Category
from tfrec.data.walks import MetaPath, TypedGraph
from tfrec.layers import Lookup
from tfrec.models.definition import Source, require
from tfrec.models.ktgan.batches import KTGANBatches
from tfrec.models.ktgan.knowledge import STARTS, Knowledge
from tfrec.models.ktgan.players import N_RICHNESS, Player, game_losses
from tfrec.models.ktgan.selection import KeepBestGenerator, held_out_gain
from tfrec.models.ktgan.serving import Serving
from tfrec.training.batches import Batches
from tfrec.training.blocks import block_epochs, log_chances
from tfrec.training.inputs import as_inputs, symbolic_inputs


@keras.saving.register_keras_serializable(package="tfrec")
class KTGAN(Serving):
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
        categories = schema.items.named("Category") + schema.users.named("Category")
        is_category = tags is None or tags in categories
        require(tags, "tags", is_category, f"a Category feature, of {categories}")
        if hasattr(self, "data") and meta_paths is not None:
            self._meta_paths(self._graph())
        self.knowledge = Knowledge(schema, dim, tags, start)
        self.starts = Lookup(schema.items.rows, 2 * dim + N_RICHNESS)
        self.holding = Lookup(1, 1)
        self.player = Player("generator", schema.items.rows, dim, 2 * seed)
        self.generator, self.discriminator = self.player.model, None
        self.logged_terms = ("likelihood", "penalty")
        if training == "adversarial":
            self.discriminator = Player("discriminator", schema.items.rows, dim, 2 * seed + 1).model
            self.logged_terms = ("likelihood", "generator", "discriminator", "penalty")

        shapes = {"item": "int32", "item_prior": (), "shown": (None,), "user_start": (2 * dim,)}
        x = symbolic_inputs(shapes | {"held": (None,)})
        usable = 1 - x["held"] * self.holding(0 * x["item"])[:, 0]
        given = {name: x[name] for name in shapes}
        given |= {"shown": x["shown"] * usable, "start": self.starts(x["item"])}
        outputs = {p.name: p(given) for p in (self.generator, self.discriminator) if p}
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
        if given is None:
            return graph.default_paths()
        return graph.checked_paths([given] if isinstance(given, str) else given)

    def before_fit(self, updating: bool) -> None:
        """The vectors are learned once. Later items get theirs from their attributes."""
        self.holding.table.assign([[0.0]])  # weights from the middle of a fit may have it set
        if updating:
            return
        graph = self._graph()
        if self.arguments["start"] != "random":
            self.knowledge.learn(self.data, graph, self._meta_paths(graph), self.seed)
        self.starts.table.assign(self.knowledge.item_starts(self.data, graph))
        self.player.set_biases(centred_logs(self.data.likes.indices, graph.n_items))

    def after_extend(self, old: "KTGAN") -> None:
        if self.data.events.trained.any():
            self.starts.table.assign(self.knowledge.item_starts(self.data, self._graph()))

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
        user_starts = self.knowledge.user_starts(data.users, data.users.features)
        build = KTGANBatches(data, chosen, training, user_starts)
        return Batches.shuffled(build.blocks.runs, build.blocks.count(batch_size), build)

    def loss_terms(self, inputs: dict, targets: dict, outputs: Any) -> dict[str, tf.Tensor]:
        liked, settings = targets["liked"] * outputs["usable"], self.arguments
        log_policy = log_chances(outputs["generator"], inputs, targets)
        sums = {"likelihood": -tf.reduce_sum(liked * log_policy)}
        if not self.discriminator:
            return {"likelihood": sums["likelihood"] / targets["count"]}
        sums |= game_losses(log_policy, outputs["discriminator"], liked)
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
        inputs = as_inputs(arrays) | {"start": self.starts(arrays["item"])}

        def judge() -> float:
            return held_out_gain(self.generator(inputs).numpy(), arrays["shown"], **held)

        return [KeepBestGenerator(self.generator, judge, self.holding.table)]
