"""Everything that a model holds of its data, by index."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from tfrec.data.columns import Columns, get_column
from tfrec.data.dataset import Dataset
from tfrec.data.entities import Entities
from tfrec.data.events import Events, is_positive, parse_columns
from tfrec.data.fields import Fields
from tfrec.data.graph import Graph
from tfrec.data.schema import Schema, TableSchema


@dataclass(frozen=True)
class Scale:
    """Statistics of the first training events. They stay fixed as a model is extended."""

    rating_mean: float
    rating_std: float
    min_rating: float
    typical_weight: float

    def stars(self, deviations: Any) -> Any:
        """Standard deviations from the mean, as ratings."""
        return self.rating_mean + self.rating_std * deviations

    @classmethod
    def of(cls, data: Dataset) -> "Scale":
        ratings = data.parsed.get("rating", np.zeros(1))
        ratings = ratings[~np.isnan(ratings)].astype(np.float64)
        if not len(ratings):
            raise ValueError(f"Column {data.columns.rating!r} has no ratings.")
        weights = data.parsed.get("weight", np.ones(1))
        typical = np.median(weights[weights > 0]) if weights.any() else 1.0
        # Ratings are held as float32, and one that equals the threshold must reach it.
        threshold = np.float32(ratings.mean() if data.min_rating is None else data.min_rating)
        return cls(
            float(ratings.mean()), float(ratings.std()) or 1.0, float(threshold), float(typical)
        )


@dataclass(frozen=True, eq=False)
class EncodedData:
    """A `Dataset` after raw ids have become indices and features have been fitted."""

    columns: Columns
    scale: Scale
    users: Entities
    items: Entities
    context: Fields
    graph: Graph
    events: Events

    @classmethod
    def of(cls, data: Dataset) -> "EncodedData":
        if not len(data):
            raise ValueError("The data has no rows to train on.")
        none = np.zeros(0, np.int32)
        empty = cls(
            data.columns,
            Scale.of(data),
            Entities.empty(data.columns.user, data.user_features),
            Entities.empty(data.columns.item, data.item_features),
            Fields.unfitted(data.context),
            Graph.empty(),
            Events(none, none, {}, sparse.csr_array((0, 1), dtype=np.float32), none > 0),
        )
        return empty.extend(data)

    @cached_property
    def schema(self) -> Schema:
        def table(rows: int, fields: Fields) -> TableSchema:
            kinds = [type(field.feature).__name__ for field in fields]
            return TableSchema(rows, fields.width, list(fields.features), kinds)

        return Schema(
            table(len(self.users), self.users.fields),
            table(len(self.items), self.items.fields),
            table(0, self.context),
            list(self.columns.by_role()),
            len(self.graph.entities) - 1,
        )

    @cached_property
    def pairs(self) -> Events:
        """One event for each seen (user, item) pair: see `Events.pairs`."""
        return self.events.pairs()

    def positive(self, events: Events) -> np.ndarray:
        return is_positive(events.signals(), self.scale.min_rating)

    def confidence(self, events: Events) -> np.ndarray:
        """Damped weights: 1 for a typical weight, 2 for three times that, 3 for seven times."""
        return np.log2(1 + events.signals()["weight"] / np.float32(self.scale.typical_weight))

    @cached_property
    def likes(self) -> sparse.csr_array:
        """The users-by-items matrix of confidence in the positive pairs."""
        liked = self.pairs.take(self.positive(self.pairs))
        shape = (len(self.users), len(self.items))
        return sparse.csr_array((self.confidence(liked), (liked.user, liked.item)), shape=shape)

    def encode(self, data: Dataset | pd.DataFrame) -> Events:
        """Events with no effect on what is held. A DataFrame needs only the id columns."""
        if isinstance(data, Dataset):
            frame, names, parsed = data.interactions, data.columns, data.parsed
        else:
            frame, names, parsed = data, self.columns, None
        users = self.users.vocabulary.encode(get_column(frame, names.user, "events"))
        items = self.items.vocabulary.encode(get_column(frame, names.item, "events"))
        parsed = parse_columns(frame, names) if parsed is None else parsed
        return Events(users, items, parsed, self.context.encode(frame), np.zeros(len(frame), bool))

    def extend(self, more: Dataset) -> "EncodedData":
        """Adds events, users, items and triples. Known ids and values keep their indices."""
        self.check_columns(more)
        for given, known in (
            (more.item_features, self.items.fields),
            (more.user_features, self.users.fields),
            (more.context, self.context),
        ):
            for name, feature in given.items():
                if known.features.get(name) != feature:
                    raise ValueError(
                        f"The feature {name!r} is {feature} in the new data, but the model was "
                        f"built with {known.features}. Build a new model to change features."
                    )
        items = self.items.grow(more.interactions, more.items)
        if more.links is not None:
            items = items.grow(more.links, None)
        users = self.users.grow(more.interactions, more.users)
        context = self.context.grow(more.interactions, "events")[0] if len(more) else self.context
        graph = self.graph.grow(more.graph, more.links, items.vocabulary)
        grown = replace(self, users=users, items=items, context=context, graph=graph)
        return grown.with_events(self.events.merge(grown.encode(more))[0])

    def with_test(self, test: Dataset, others: bool = True) -> tuple["EncodedData", np.ndarray]:
        """A view that also holds a test split and the events before it, and the split's rows in it.

        Users that are new in the view have indices beyond the model's tables. Without `others`,
        the view has only the events of the split's users.
        """
        self.check_columns(test)
        splits, view = (*test.earlier, test), self
        for split in splits:
            view = replace(view, users=view.users.grow(split.interactions, None))
        parts = [self.events, *map(view.encode, splits)]
        if not others:
            parts = [part.of_users(parts[-1].user) for part in parts]
        events = parts[0]
        for part in parts[1:]:
            events, rows = events.merge(part)
        return view.with_events(events), rows

    def with_events(self, events: Events) -> "EncodedData":
        return replace(self, events=events)

    def without_users(self, ids: Any) -> tuple["EncodedData", np.ndarray]:
        """The data without these users, and a mask of the user indices that remain."""
        kept = np.ones(len(self.users), bool)
        kept[self.users.vocabulary.encode(ids)] = False
        kept[0] = True
        events = self.events.take(kept[self.events.user])
        if not len(events):
            raise ValueError("Forgetting these users would leave the model with no events.")
        events = replace(events, user=(np.cumsum(kept, dtype=np.int32) - 1)[events.user])
        context = self.context.without_labels(self.events.context, kept[self.events.user])
        return replace(self, users=self.users.keep(kept), context=context, events=events), kept

    def check_columns(self, data: Dataset) -> None:
        if data.columns != self.columns:
            raise ValueError(
                f"The data's columns {data.columns.by_role()} differ from the model's, "
                f"{self.columns.by_role()}."
            )

    def as_dataset(self, events: pd.DataFrame, **tables: Any) -> Dataset:
        """A `Dataset` of further events and tables, under the names that this data uses."""
        names: dict[str, Any] = self.columns.by_role()
        return Dataset(events, **names, **tables)
