"""`NextItem`: its arguments, its defaults and its loss."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

import keras
import numpy as np
import tensorflow as tf

from tfrec.data.arrays import centred_logs, last_of_groups
from tfrec.data.dataset import Dataset
from tfrec.data.encoded import EncodedData
from tfrec.data.events import Events
from tfrec.models.arguments import EVERY_KIND, Range, Source, require
from tfrec.models.base import Recommender
from tfrec.models.next_item import defaults
from tfrec.models.next_item.batches import BATCH_EVENTS, Sequences, positive_rows
from tfrec.models.next_item.loss import next_item_loss
from tfrec.models.next_item.network import START_SPREAD, Network
from tfrec.models.next_item.start import leading_subspace, neighbour_graph
from tfrec.ranking.interface import Encoded
from tfrec.tensors import array_view, overwrite
from tfrec.training.batches import Batches
from tfrec.training.orthogonal_adam import OrthogonalAdam

LONGEST_WINDOW = 1_024  # training takes memory and time in proportion to it, for every event
UPDATE_EPOCHS = 2
REPLAY = 4  # in an update, old events for each new one
NEIGHBOUR_SPREAD = 0.1  # of each number that its neighbours give a starting embedding
POPULARITY_SHARE = 0.5  # of an item's log count, as its starting bias


@keras.saving.register_keras_serializable(package="tfrec")
class NextItem(Recommender):
    """Predicts the next event from the order of a history: sessions, playlists, "continue with".

    It sums a history's item embeddings at several time scales, and a gate turns those sums into
    the user's vector. It has no weights for users, so a visitor is served as a known user is. Only
    positive events count. Those of one time are a basket; without times, row order is the order.

    Args:
        data: The events, with item features of any kind.
        dim: The length of an embedding.
        window: How many of the latest events are read.
        rates: For each time scale, how much of its weight an event keeps with each later one.
        pause: How much a long wait between two events adds to the steps between them.
        dropout: By default from 0.65 to 0.1, falling as the log and each item have more events.
        learning_rate: The optimizer's step size.
        seed: Seeds the initial weights and the batches.
        **kwargs: The arguments of `Recommender`.

    Examples:
        >>> model = NextItem(train)
        >>> model.fit(train)
        >>> model.recommend(history=[5, 8, 13])
    """

    uses: Mapping[str, tuple[str, ...]] = {"item": EVERY_KIND}
    merges_repeats = False
    window: int
    search_space: ClassVar = {
        "dim": (64, 128, 256),
        "dropout": Range(0.05, 0.7, log=False),
        "pause": (0.0, 0.5, 1.5),
        "learning_rate": Range(0.003, 0.02),
    }

    def __init__(
        self,
        data: Source,
        dim: int = 128,
        window: int = 128,
        rates: Sequence[float] = (0.0, 0.5, 0.85, 0.98),
        pause: float = 0.5,
        dropout: float | None = None,
        learning_rate: float = 0.008,
        seed: int = 0,
        **kwargs: Any,
    ) -> None:
        require(dim, "dim", dim >= 2, "at least 2")
        require(window, "window", 2 <= window <= LONGEST_WINDOW, f"from 2 to {LONGEST_WINDOW:,}")
        require(pause, "pause", pause >= 0, "at least 0")
        require(dropout, "dropout", dropout is None or 0 <= dropout < 1, "from 0 to below 1")
        network = Network(self.store_data(data), dim, rates, pause, seed)
        super().__init__(network.towers, network.every_event, learning_rate=learning_rate, **kwargs)
        self.network, self.window, self.dropout = network, window, dropout

    @classmethod
    def suits(cls, data: Dataset) -> bool:
        """Without times, nothing says that the order of the rows means anything."""
        return data.columns.time is not None

    def default_optimizer(self) -> keras.optimizers.Optimizer:
        return OrthogonalAdam(self.learning_rate)

    def default_epochs(self, steps: int, updating: bool) -> int:
        n_events = min(len(self.data.events), steps * BATCH_EVENTS[1])
        return UPDATE_EPOCHS if updating else defaults.epochs(n_events)

    def rows_to_update(self, chosen: np.ndarray) -> np.ndarray:
        """The new events, and all those of some users so that the old ones aren't forgotten."""
        new = chosen & ~self.data.events.trained
        if not new.any():
            return chosen
        draws = np.random.default_rng([self.seed, len(chosen)]).random(len(self.data.users))
        return new | (chosen & (draws < REPLAY * new.sum() / chosen.sum())[self.data.events.user])

    def batches(self, data: EncodedData, chosen: np.ndarray, batch_size: int | None) -> Batches:
        rows = positive_rows(data)
        users, items = data.events.user[rows], data.events.item[rows]
        dropout = defaults.dropout(items) if self.dropout is None else self.dropout
        shuffled_share = defaults.shuffled_share(users, items)
        sequences = Sequences(data, chosen, self.window, self.network.dim, dropout, shuffled_share)
        return sequences.batches(batch_size)

    def loss_terms(self, targets: dict, outputs: dict) -> dict[str, tf.Tensor]:
        # Where nothing repeats, that term isn't computed. Keras warns unless it has a gradient.
        idle = tf.add_n([0 * tf.reduce_sum(x) for x in self.network.repeats.weights])
        return {"choice": next_item_loss(outputs, targets) + idle}

    def before_fit(self, updating: bool) -> None:
        """Starts the items that have their first events. Any other is known by its features."""
        layer, rows, rng = (
            self.network.items,
            positive_rows(self.data),
            np.random.default_rng(self.seed),
        )
        users, items = self.data.events.user[rows], self.data.events.item[rows]
        active = np.bincount(items, minlength=layer.n_items) > 0
        if not updating:
            self.network.vector.sharpness.assign(defaults.sharpness(len(items)))
            layer.feature_scale.assign(defaults.feature_scale(items))
        popularity = centred_logs(items, layer.n_items)
        self.network.popularity.table.assign(popularity[:, None])
        ids = array_view(layer.ids) * updating
        if not (new := active & ~ids.any(1)).any():
            return
        graph = neighbour_graph(users, items, layer.n_items)
        if updating:
            near = graph[new] @ ids[:, :-1]
        else:
            near = leading_subspace(graph, layer.dim, rng)[new]
            ids[:, -1] = POPULARITY_SHARE * popularity
            used = abs(self.data.items.features).T @ active > 0
            layer.values.assign(layer.values.numpy() * used[:, None])
        near *= layer.dim**0.5 / (np.linalg.norm(near, axis=1, keepdims=True) + 1e-12)
        ids[new, :-1] = NEIGHBOUR_SPREAD * near + rng.normal(0, START_SPREAD, near.shape)
        overwrite(layer.ids, ids)

    def after_extend(self, old: Self) -> None:
        """New ids and feature values add nothing until they are trained."""
        for table, known in zip(self.network.items.tables, old.network.items.tables, strict=True):
            if old.fitted:
                table.assign(np.pad(known.numpy(), [(0, table.shape[0] - known.shape[0]), (0, 0)]))

    def stored_history(self) -> tuple[Events, dict[str, np.ndarray]]:
        rows = positive_rows(self.data)
        latest = last_of_groups(self.data.events.user[rows], self.window)
        events = self.data.events.take(rows[latest])
        return events, {role: x for role, x in events.signals().items() if role in events.columns}

    def prepare_split(self, encoded: Encoded) -> Encoded:
        return self.network.prepare_split(encoded)

    def split_score(self, encoded: Encoded, item: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        return self.network.split_score(encoded, item)
