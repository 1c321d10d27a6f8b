"""`Dataset`: events, tables and features under the user's own names."""

import copy
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from tfrec.data.arrays import places
from tfrec.data.columns import Columns, get_column, refuse_cells
from tfrec.data.events import parse_columns
from tfrec.data.features import Feature
from tfrec.data.graph import PARTS
from tfrec.data.ids import Vocabulary, clean_ids, match_id_types
from tfrec.data.times import to_seconds


class Dataset:
    """Events between users and items, with what is known about both.

    Args:
        interactions: One row per event, with raw ids (integers or strings).
        user: The user column.
        item: The item column.
        rating: A column of ratings. A row with none counts as a plain event.
        time: A column of datetimes, ISO 8601 strings or epoch numbers.
        weight: A column of counts or strengths, used as damped confidence.
        click: In an impression log, a column of 0/1, booleans, or the time of the click (empty
            for never). Likewise `like` and `dislike`.
        min_rating: The lowest rating that counts as liking; by default, the training mean.
        items: A table with the item column. It may hold items with no events.
        item_features: `{column of items: feature}`.
        users: A table with the user column.
        user_features: `{column of users: feature}`.
        context: `{column of interactions: feature}`, for the event itself.
        graph: Triples, in the columns `head`, `relation` and `tail`.
        links: The item column and `entity`, each item's name in the graph. Without it, an entity
            whose name is an item's id is that item.

    Example:
        >>> data = Dataset(ratings, rating="stars", items=films,
        ...                item_features={"genres": Category(sep="|")})
        >>> train, test = data.split_random(0.2, seed=0)
    """

    def __init__(
        self,
        interactions: pd.DataFrame,
        user: str = "user",
        item: str = "item",
        rating: str | None = None,
        time: str | None = None,
        *,
        weight: str | None = None,
        click: str | None = None,
        like: str | None = None,
        dislike: str | None = None,
        min_rating: float | None = None,
        items: pd.DataFrame | None = None,
        item_features: Mapping[str, Feature] | None = None,
        users: pd.DataFrame | None = None,
        user_features: Mapping[str, Feature] | None = None,
        context: Mapping[str, Feature] | None = None,
        graph: pd.DataFrame | None = None,
        links: pd.DataFrame | None = None,
    ) -> None:
        self.columns = Columns(user, item, rating, time, weight, click, like, dislike)
        for name in self.columns.by_role().values():
            get_column(interactions, name, "events")
        if min_rating is not None and rating is None:
            raise ValueError("min_rating needs a rating column.")
        self.min_rating = min_rating
        self.item_features = _checked_features(item_features, items, "items table")
        self.user_features = _checked_features(user_features, users, "users table")
        self.context = _checked_features(context, interactions, "events")
        interactions, self.items = _checked_table(interactions, items, item, self.item_features)
        interactions, self.users = _checked_table(interactions, users, user, self.user_features)
        self.graph, self.links = _checked_graph(graph, links, item)

        # Copies, so that the caller's later edits don't reach the data.
        self.interactions = interactions.copy(deep=False)
        self.parsed = parse_columns(interactions, self.columns)
        self._source: tuple[Dataset, np.ndarray] | None = None
        if rating is not None and (unrated := np.isnan(self.parsed["rating"]).sum()):
            message = f"{unrated:,} rows have no {rating!r}. They count as events without a rating."
            warnings.warn(message, stacklevel=2)

    def __len__(self) -> int:
        return len(self.interactions)

    def __repr__(self) -> str:
        users, items = (
            self.interactions[c].nunique() for c in (self.columns.user, self.columns.item)
        )
        lines = [f"Dataset: {len(self):,} events between {users:,} users and {items:,} items"]
        lines.append(", ".join(f"{role}={name!r}" for role, name in self.columns.by_role().items()))
        groups = {"item": self.item_features, "user": self.user_features, "context": self.context}
        for group, features in groups.items():
            if features:
                kinds = (f"{name} ({type(kind).__name__})" for name, kind in features.items())
                lines.append(f"{group} features: {', '.join(kinds)}")
        if self.graph is not None:
            lines.append(f"graph: {len(self.graph):,} triples")
        return "\n  ".join(lines)

    @property
    def earlier(self) -> list["Dataset"]:
        """The events that the splits behind this one put before it."""
        if self._source is None:
            return []
        whole, rows = self._source
        return [*whole.earlier, whole._take(rows)]

    def split(self, test_mask: Any) -> tuple["Dataset", "Dataset"]:
        """Splits into (train, test) by one boolean for each row, True for test."""
        mask = np.asarray(test_mask)
        if mask.dtype != bool or mask.shape != (len(self),):
            raise ValueError(
                f"test_mask must hold one boolean for each of the {len(self):,} rows. "
                f"Received: dtype {mask.dtype}, shape {mask.shape}"
            )
        train, test = self._take(~mask), self._take(mask)
        test._source = (self, ~mask)
        return train, test

    def split_random(self, test_size: float = 0.2, seed: int = 0) -> tuple["Dataset", "Dataset"]:
        """Holds out a random share of the rows."""
        order = np.random.default_rng(seed).permutation(len(self))
        return self.split(order < round(_checked_share(test_size) * len(self)))

    def split_by_time(
        self, test_size: float | None = None, *, at: Any = None
    ) -> tuple["Dataset", "Dataset"]:
        """Holds out the latest share of the rows, or those from the time `at` on.

        Rows of one time stay on one side.
        """
        if "time" not in self.parsed:
            raise ValueError("split_by_time needs a time column.")
        if at is not None and test_size is not None:
            raise ValueError("Give test_size or at, not both.")
        times = self.parsed["time"]
        if at is not None:
            return self.split(times >= to_seconds(pd.Series([at], name="at"))[0])
        n_test = max(1, round(_checked_share(0.2 if test_size is None else test_size) * len(self)))
        return self.split(times >= np.partition(times, -n_test)[-n_test])

    def split_per_user(self, keep: int = 10, seed: int = 0) -> tuple["Dataset", "Dataset"]:
        """Keeps `keep` random rows of each user for training, and holds out the rest."""
        if keep < 1:
            raise ValueError(f"keep must be at least 1. Received: {keep}")
        users = pd.factorize(self.interactions[self.columns.user])[0]
        shuffled = np.random.default_rng(seed).permutation(len(self))
        mask = np.empty(len(self), bool)
        mask[shuffled[np.argsort(users[shuffled], kind="stable")]] = (
            places(np.bincount(users)) >= keep
        )
        return self.split(mask)

    def folds(self, k: int = 5, seed: int = 0) -> Iterator[tuple["Dataset", "Dataset"]]:
        """Yields `k` random (train, test) splits whose test parts cover each row once."""
        if not 2 <= k <= len(self):
            raise ValueError(f"The number of folds must be from 2 to {len(self):,}. Received: {k}")
        fold = np.random.default_rng(seed).permutation(len(self)) % k
        return (self.split(fold == number) for number in range(k))

    def _take(self, mask: np.ndarray) -> "Dataset":
        part = copy.copy(self)
        part.interactions = self.interactions[mask]
        part.parsed = {role: values[mask] for role, values in self.parsed.items()}
        return part


def _checked_share(share: float) -> float:
    if not 0 < share < 1:
        raise ValueError(f"test_size must be between 0 and 1. Received: {share}")
    return share


def _checked_features(
    features: Mapping[str, Feature] | None, frame: pd.DataFrame | None, table: str
) -> dict[str, Feature]:
    if features is not None and not isinstance(features, Mapping):
        raise TypeError(f"Features must be a dict of column: feature. Received: {features!r}")
    for name, feature in (features or {}).items():
        if not isinstance(feature, Feature):
            raise TypeError(
                f"The feature {name!r} must be Category(), Number(), Text() or Vector(). "
                f"Received: {feature!r}"
            )
        if frame is None:
            raise ValueError(f"The feature {name!r} needs the {table}, which was not given.")
        get_column(frame, name, table)
    return dict(features or {})


def _checked_table(
    events: pd.DataFrame, table: pd.DataFrame | None, name: str, features: Mapping[str, Feature]
) -> tuple[pd.DataFrame, pd.DataFrame | None]:
    """Checks the ids of one side. Repeated rows of the table are one if they agree."""
    clean_ids(events[name])
    if table is None:
        return events, None
    get_column(table, name, f"table of {name!r}")
    events, table = match_id_types(events, table, name)
    vocabulary = Vocabulary(name, clean_ids(table[name]).unique())
    known = vocabulary.encode(events[name])
    if features and len(events) and len(table) and not known.any():
        warnings.warn(
            f"No {name!r} of the events is in its table, so none has features.", stacklevel=3
        )
    repeated = table[name].duplicated(keep=False).to_numpy()
    if repeated.any():
        rows = table[repeated][[name, *features]].map(lambda cell: repr(np.asarray(cell).tolist()))
        conflict = np.zeros(len(table), bool)
        conflict[repeated] = (rows.iloc[:, 0].duplicated() & ~rows.duplicated()).to_numpy()
        refuse_cells(table[name], conflict, "repeats an id with other features")
    return events, table[~table[name].duplicated().to_numpy()]


def _checked_graph(
    graph: pd.DataFrame | None, links: pd.DataFrame | None, item: str
) -> tuple[pd.DataFrame | None, pd.DataFrame | None]:
    for frame, table, names in ((graph, "graph", PARTS), (links, "links", (item, "entity"))):
        if frame is not None:
            for name in names:
                clean_ids(get_column(frame, name, table))
    return (None if graph is None else graph.copy(), None if links is None else links.copy())
