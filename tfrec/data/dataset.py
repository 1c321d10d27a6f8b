"""`Dataset`: events, tables and features under the user's own names."""

import copy
import warnings
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from tfrec.data import tables
from tfrec.data.arrays import places
from tfrec.data.columns import Columns, as_frame, get_column, plain_name, refuse_cells
from tfrec.data.features import Feature
from tfrec.data.ids import match_id_types
from tfrec.data.log import Log, Report, RowsSetAside
from tfrec.data.times import to_seconds


class Dataset:
    """Events between users and items, with what is known about both.

    Args:
        interactions: One row per event, with raw ids: a pandas, Polars or Arrow table.
        user: The user column. A row with no user is a guest's, and counts only towards trends.
        item: The item column.
        rating: A column of ratings. A row with none counts as a plain event.
        time: A column of datetimes, ISO 8601 strings, epoch numbers, numeric dates or positions.
        weight: A column of counts or strengths, used as damped confidence. A row of weight 0 is
            no event. A negative weight is a return, and cancels that much of earlier purchases.
        click: In an impression log, a column of 0/1, booleans, or the time of the click (empty
            for never). Likewise `like` and `dislike`.
        order: A column with the id of each event's order or basket. Without it, a user's events
            at one time are an order.
        min_rating: The lowest rating that counts as liking; by default, the training mean.
        items: A table with the item column. It may hold items with no events.
        item_features: `{column: feature}`. A column that `items` lacks is read from the events,
            where each item's latest value wins. So are names, attributes and user features.
        item_name: The column with each item's name, for lists, reasons and plots.
        item_attributes: The columns that rules may refer to. They need not be features.
        users: A table with the user column.
        user_features: `{column: feature}`.
        context: `{column of interactions: feature}`, for the event itself.
        graph: Triples, in the columns `head`, `relation` and `tail`.
        links: The item column and `entity`, each item's name in the graph. Without it, an entity
            whose name is an item's id is that item.

    Attributes:
        interactions: The users' events, with their weights net of returns.
        log: Every row as it was given.
        shuffled: Whether this is one side of a split whose test rows don't follow their users'
            training rows in time.

    Examples:
        >>> data = Dataset(ratings, rating="stars", items=films,
        ...                item_features={"genres": Category(sep="|")})
        >>> train, test = data.split_random(0.2, seed=0)
    """

    _needs_a_user = True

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
        order: str | None = None,
        min_rating: float | None = None,
        items: pd.DataFrame | None = None,
        item_features: Mapping[str, Feature] | None = None,
        item_name: str | None = None,
        item_attributes: Iterable[str] | None = None,
        users: pd.DataFrame | None = None,
        user_features: Mapping[str, Feature] | None = None,
        context: Mapping[str, Feature] | None = None,
        graph: pd.DataFrame | None = None,
        links: pd.DataFrame | None = None,
    ) -> None:
        frame, items, users = as_frame(interactions), as_frame(items), as_frame(users)
        roles = (user, item, rating, time, weight, click, like, dislike, order)
        columns = Columns(*map(plain_name, roles))
        tables.refuse_list_columns(user=user, item=item, item_name=item_name)
        if min_rating is not None and rating is None:
            raise ValueError("min_rating needs a rating column.")
        self.min_rating = min_rating
        self.item_features = tables.checked_features(item_features)
        self.user_features = tables.checked_features(user_features)
        self.context = tables.checked_features(context)
        self.item_name = None if item_name == item else plain_name(item_name)  # ids need no names
        if isinstance(item_attributes, str):
            item_attributes = [item_attributes]
        self.item_attributes = (
            [] if item_attributes is None else [*map(plain_name, item_attributes)]
        )
        for name in (*columns.by_role().values(), *self.context):
            get_column(frame, name, "events")

        named = [] if self.item_name is None else [self.item_name]
        of_items = [*self.item_features, *named, *self.item_attributes]
        self.logged_item_columns = tables.logged_columns(of_items, items, frame, "items")
        self.logged_user_columns = tables.logged_columns(self.user_features, users, frame, "users")
        log = Log.of(frame, columns)
        if self._needs_a_user and log.guest.all():
            refuse_cells(frame[columns.user], log.guest, "has a missing id in every row")
        log, self.items = _with_table(log, items, columns.item, of_items)
        log, self.users = _with_table(log, users, columns.user, list(self.user_features))
        self.graph, self.links = tables.checked_graph(as_frame(graph), as_frame(links), item)

        self.columns = log.columns
        self.shuffled = False
        self._source: tuple[Dataset, np.ndarray] | None = None
        self._set_log(log)
        if len(self) < len(log):
            warnings.warn(f"{self.report}.", RowsSetAside, stacklevel=2)
        if rating is not None and (unrated := np.isnan(self.parsed["rating"]).sum()):
            message = f"{unrated:,} rows have no {rating!r}. They count as events without a rating."
            warnings.warn(message, stacklevel=2)

    def _set_log(self, log: Log) -> None:
        self.log, self._events = log, log.events()
        self.interactions, self.parsed = self._events.frame, self._events.parsed

    @property
    def report(self) -> Report:
        """How many rows are events, guests' rows, returns, returned purchases, or of weight 0."""
        return self.log.report()

    def __len__(self) -> int:
        return len(self.interactions)

    def __repr__(self) -> str:
        users, items = (
            self.interactions[c].nunique() for c in (self.columns.user, self.columns.item)
        )
        lines = [f"Dataset: {len(self):,} events between {users:,} users and {items:,} items"]
        if len(self) < len(self.log):
            lines.append(f"from {self.report}")
        lines.append(", ".join(f"{role}={name!r}" for role, name in self.columns.by_role().items()))
        groups = {"item": self.item_features, "user": self.user_features, "context": self.context}
        for group, features in groups.items():
            if features:
                kinds = (f"{name} ({type(kind).__name__})" for name, kind in features.items())
                lines.append(f"{group} features: {', '.join(kinds)}")
        if self.item_attributes:
            lines.append(f"item attributes: {', '.join(map(str, self.item_attributes))}")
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
        """Splits into (train, test) by booleans that are True for test.

        There is one for each row that was given, or one for each row of `interactions`.
        """
        mask, log = np.asarray(test_mask), self.log
        if mask.dtype != bool or mask.shape not in ((len(self),), (len(log),)):
            raise ValueError(
                f"test_mask must hold one boolean for each of the {len(log):,} rows. "
                f"Received: dtype {mask.dtype}, shape {mask.shape}"
            )
        held_out = mask if len(mask) == len(self) else mask[log.is_event]
        shuffled = self._events.is_interleaved(held_out)
        if len(mask) < len(log):
            training_times = log.times[log.is_event][~held_out]
            mask = log.spread_mask(
                mask, np.inf if shuffled else training_times.max(initial=-np.inf)
            )
        train, test = self._take(~mask), self._take(mask)
        train.shuffled = test.shuffled = self.shuffled or shuffled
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
        times, given = self.parsed["time"], self.interactions[self.columns.time]
        if not len(times):
            raise ValueError("There are no events to split.")
        if at is None:
            n_test = max(
                1, round(_checked_share(0.2 if test_size is None else test_size) * len(self))
            )
            cut = np.partition(times, -n_test)[-n_test]
        else:
            cut = to_seconds(pd.Series([at], name="at"), self.columns.dated)[0]
        train, test = self.split(self.log.times >= cut)
        if not len(train) or not len(test):
            cause = "so many events share the earliest time" if at is None else f"at={at!r}"
            raise ValueError(
                f"With {cause}, there would be no {'test' if len(train) else 'training'} events. "
                f"The times run from {given.iloc[times.argmin()]} to {given.iloc[times.argmax()]}."
            )
        return train, test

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
        part._set_log(self.log.take(mask))
        return part


class FurtherRows(Dataset):
    """Rows for a model that has its users already. In a quiet hour, they may all be guests'."""

    _needs_a_user = False


def _checked_share(share: float) -> float:
    if not 0 < share < 1:
        raise ValueError(f"test_size must be between 0 and 1. Received: {share}")
    return share


def _with_table(
    log: Log, table: pd.DataFrame | None, key: str, names: list[str]
) -> tuple[Log, pd.DataFrame | None]:
    """The log and the items or users table, with ids of one type and one row for each id."""
    if table is None:
        return log, None
    table = tables.unique_rows(table, key, names)
    frame, table = match_id_types(log.frame, table, key)
    ids = frame[key][~log.guest] if log.guest.any() else frame[key]
    tables.check_overlap(ids, table[key], any(name in table.columns for name in names))
    return replace(log, frame=frame), table
