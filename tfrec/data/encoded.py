"""Everything that a model holds of its data, by index."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from tfrec.data import growing
from tfrec.data.arrays import group_offsets, sort_order
from tfrec.data.columns import Columns, as_frame, get_column
from tfrec.data.dataset import Dataset, FurtherRows
from tfrec.data.entities import Entities
from tfrec.data.events import Events, is_positive, parse_columns
from tfrec.data.fields import Fields
from tfrec.data.forgetting import Forgotten
from tfrec.data.graph import Graph
from tfrec.data.ids import Vocabulary, id_column
from tfrec.data.mapped import group_chunks, joined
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
        typical = np.median(data.parsed.get("weight", 1.0))
        # Ratings are held as float32, and one that equals the threshold must reach it.
        threshold = np.float32(ratings.mean() if data.min_rating is None else data.min_rating)
        return cls(
            float(ratings.mean()), float(ratings.std()) or 1.0, float(threshold), float(typical)
        )


@dataclass(frozen=True, eq=False)
class EncodedData:
    """A `Dataset` after raw ids have become indices and features have been fitted.

    Attributes:
        events: Known users' events, with their weights net of returns, which are all positive.
        guests: The rows with no user, as events of user 0.
        ledger: Returns and the purchases that they reduced: see `returns.apply_returns`.
        forgotten: What keeps forgotten events out.
        shuffled: See `Dataset.shuffled`.
    """

    columns: Columns
    scale: Scale
    users: Entities
    items: Entities
    context: Fields
    graph: Graph
    events: Events
    guests: Events = field(default_factory=Events.empty)
    ledger: Events = field(default_factory=Events.empty)
    forgotten: Forgotten = field(default_factory=Forgotten)
    shuffled: bool = False

    def __post_init__(self) -> None:
        if not len(self.guests):  # even so, they have the events' columns
            object.__setattr__(self, "guests", self.events.take(np.zeros(0, int)))

    @classmethod
    def of(cls, data: Dataset) -> "EncodedData":
        _require_events(data)
        empty = cls(
            data.columns,
            Scale.of(data),
            Entities.empty(data.columns.user, data.user_features),
            Entities.empty(data.columns.item, data.item_features),
            Fields.unfitted(data.context),
            Graph.empty(),
            Events.empty(),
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
        pairs, counts = self.pairs, np.zeros(len(self.users) + 1, np.int32)

        def entries(part: slice) -> dict[str, np.ndarray]:
            liked = pairs.take(part)
            rows = np.flatnonzero(self.positive(liked))
            rows = rows[sort_order(liked.user[rows], liked.item[rows])]
            np.add.at(counts[1:], liked.user[rows], np.int32(1))
            return {"confidence": self.confidence(liked)[rows], "item": liked.item[rows]}

        found = joined(map(entries, group_chunks(group_offsets(pairs.user, len(self.users)))))
        arrays = (found["confidence"], found["item"], np.cumsum(counts, dtype=np.int32))
        return sparse.csr_array(arrays, shape=(len(self.users), len(self.items)))

    def encode(self, data: Dataset | pd.DataFrame) -> Events:
        """Events with no effect on what is held. A DataFrame needs only the id columns."""
        if isinstance(data, Dataset):
            frame, names, parsed = data.interactions, data.columns, data.parsed
            if names.dated != self.columns.dated:
                parsed = parse_columns(frame, replace(names, dated=self.columns.dated))
        else:
            frame, names, parsed = as_frame(data), self.columns, None
        users = self.users.vocabulary.encode(get_column(frame, names.user, "events"))
        items = self.items.vocabulary.encode(get_column(frame, names.item, "events"))
        parsed = parse_columns(frame, names) if parsed is None else parsed
        return Events(users, items, parsed, self.context.encode(frame), np.zeros(len(frame), bool))

    def extend(
        self, more: Dataset | pd.DataFrame | None = None, items: Any = None, retire: Any = None
    ) -> "EncodedData":
        """Adds events, users, items and triples. Known ids and values keep their indices.

        Args:
            more: A `Dataset`, or raw rows under this data's column names.
            items: A table of items. A row for a known item replaces the features, the name and
                the attributes that it has columns for.
            retire: Items that are never to be listed again.
        """
        if more is None and items is None and retire is None:
            raise ValueError(
                "There is nothing to add: give more events, items, or items to retire."
            )
        data = self
        if more is not None:
            data = growing.with_dataset(
                data, more if isinstance(more, Dataset) else self.as_dataset(more)
            )
        if items is not None:
            data = growing.with_items(data, as_frame(items))
        return data if retire is None else replace(data, items=data.items.retiring(retire))

    def including(self, given: Dataset) -> tuple["EncodedData", np.ndarray]:
        """The data with these events of known users and items, and a mask of them among all."""
        self.check_columns(given)
        _require_events(given)
        data, chosen = growing.with_rows(self, growing.admitted(self, given.log)[0])
        return replace(data, shuffled=self.shuffled or given.shuffled), chosen

    def restricted_to(self, given: Dataset) -> "EncodedData":
        """The data with no events but these, and with their statistics."""
        _require_events(given)
        none = Events.empty()
        empty = replace(self, events=none, guests=none, ledger=none, shuffled=False)
        return replace(empty.including(given)[0], scale=Scale.of(given))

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

    def known_users(self, ids: Any) -> tuple[np.ndarray, int]:
        """The indices of those of these users that are known, and how many were asked for."""
        asked = Vocabulary.of(id_column(ids, self.columns.user)).ids
        indices = np.unique(self.users.vocabulary.encode(asked))
        return indices[indices > 0], len(asked)

    def without_users(self, ids: Any) -> tuple["EncodedData", np.ndarray]:
        """The data without these users, and a mask of the user indices that remain."""
        kept = np.ones(len(self.users), bool)
        kept[self.known_users(ids)[0]] = False
        if kept.all():
            return self, kept
        new_index = np.cumsum(kept, dtype=np.int32) - 1
        events, ledger = (
            replace(rows, user=new_index[rows.user]).take(kept[rows.user])
            for rows in (self.events, self.ledger)
        )
        if not len(events):
            raise ValueError("Forgetting these users would leave the model with no events.")
        theirs = self.events.take(~kept[self.events.user])
        if len(self.ledger):
            theirs = theirs.append(self.ledger.take(~kept[self.ledger.user]))
        others = events.append(self.guests)
        others = others.append(ledger) if len(ledger) else others
        data = replace(
            self,
            users=self.users.keep(kept),
            context=self.context.forgetting(others.context, theirs.context),
            events=events,
            ledger=ledger,
            forgotten=self.forgotten.adding(
                self.users.vocabulary.decode(theirs.user), theirs, kept
            ),
        )
        return data, kept

    def check_columns(self, data: Dataset) -> None:
        if data.columns != self.columns:
            raise ValueError(
                f"The data's columns {data.columns.by_role()} differ from the model's, "
                f"{self.columns.by_role()}."
            )

    def as_dataset(self, events: pd.DataFrame, **tables: Any) -> Dataset:
        """A `Dataset` of further events and tables, under the names that this data uses."""
        names: dict[str, Any] = self.columns.by_role()
        return FurtherRows(events, **names, **tables)


def _require_events(data: Dataset) -> None:
    if not len(data):
        raise ValueError(f"The data has no rows to train on ({data.report}).")
