"""Test rows beside the events that a model holds: which are targets, and whose they are."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from tfrec.data.arrays import pair_keys
from tfrec.data.columns import as_frame, get_column
from tfrec.data.dataset import Dataset
from tfrec.data.entities import Entities
from tfrec.data.events import Events, is_positive, is_seen
from tfrec.evaluation.leaks import refuse_held_rows
from tfrec.evaluation.metrics import NothingToMeasureError
from tfrec.models.base import Recommender
from tfrec.ranking.conditions import passing

OPTIONS = ("exclude_seen", "candidates", "exclude", "history", "where", "at_most", "boost", "at")
# A few late rows don't make a split by time into a random one.
INTERLEAVED_SHARE = 0.1


def check_options(options: dict[str, Any]) -> None:
    if unknown := [name for name in options if name not in OPTIONS]:
        raise TypeError(f"Unknown option {unknown[0]!r}. The options are: {', '.join(OPTIONS)}")
    if pd.api.types.is_list_like(options.get("at")):
        raise TypeError("at must be one time for all the test users.")


class HeldOut:
    """A checked test split.

    Its tables have `user` and `item` indices, `seen` and `positive`, and any `time`, `order`,
    `rating` and `click`. Users and items that only the test has follow the model's own.

    Attributes:
        rows: The test rows.
        known: The model's events, and those of the `history` option.
        user_ids: The test users, in order of appearance.
        owner: Each row's place in `user_ids`.
    """

    def __init__(
        self, model: Recommender, test: Dataset | pd.DataFrame, options: dict[str, Any]
    ) -> None:
        check_options(options)
        self.model = model
        self.options = {name: value for name, value in options.items() if value is not None}
        self.test = self._as_dataset(test, "test data")
        if not len(self.test):
            raise NothingToMeasureError("The test data has no rows.")
        data, frame = model.data, model.frame_of(self.test)
        self.users = data.users.vocabulary.grow(frame[data.columns.user])
        self.items = data.items.vocabulary.grow(frame[data.columns.item])
        self.rows = self._encode(self.test)
        self.owner, self.user_indices = pd.factorize(self.rows["user"].to_numpy())
        self.user_ids = self.users.decode(self.user_indices).rename(data.columns.user)

        self.known = self._table(data.events)
        refuse_held_rows(self.known, self.rows, self._earlier)
        if "history" in self.options:
            history = self._as_dataset(self.options["history"], "history")
            self.options["history"] = model.frame_of(history)
            fresh = self._encode(history)
            if "time" in fresh and "time" in self.rows:
                refuse_held_rows(fresh, self.rows, self._earlier)
            self.known = pd.concat([self.known, fresh], ignore_index=True)

    def _as_dataset(self, events: Any, name: str) -> Dataset:
        if isinstance(events, Dataset):
            return events
        if not isinstance(events := as_frame(events), pd.DataFrame):
            raise TypeError(
                f"The {name} must be a Dataset or a DataFrame. Received: {type(events).__name__}"
            )
        roles: dict[str, Any] = self.model.data.columns.by_role()
        for role in ("user", "item"):
            get_column(events, roles[role], name)
        return Dataset(events, **{r: column for r, column in roles.items() if column in events})

    def _encode(self, split: Dataset) -> pd.DataFrame:
        return self._table(self.model.data.encode(split)).assign(
            user=self.users.encode(split.interactions[split.columns.user]),
            item=self.items.encode(split.interactions[split.columns.item]),
        )

    def _earlier(self) -> list[pd.DataFrame]:
        return [self._encode(split) for split in self.test.earlier]

    def _table(self, events: Events) -> pd.DataFrame:
        signals, threshold = events.signals(), self.model.data.scale.min_rating
        if self.test.min_rating is not None:
            threshold = float(np.float32(self.test.min_rating))
        values = events.columns | signals
        columns = {"user": events.user, "item": events.item}
        columns |= {"seen": is_seen(signals), "positive": is_positive(signals, threshold)}
        columns |= {
            r: values[r] for r in ("time", "order", "rating", "click") if r in events.columns
        }
        return pd.DataFrame(columns, copy=False)

    @property
    def request(self) -> dict[str, Any]:
        """The arguments of `recommend`.

        After a random split, test rows come from all through the log. A list for the moment
        after its end would be judged against the past, so the list is for any time.
        """
        if "time" in self.rows and "time" in self.known:
            in_the_past = self.rows["time"] < self.known["time"].max()
            if in_the_past.mean() > INTERLEAVED_SHARE:
                return {"at": "any"} | self.options
        return self.options

    @cached_property
    def liked(self) -> pd.DataFrame:
        """The distinct positive pairs, with their `owner` and whether they are a `repeat`."""
        pairs = self.rows[["user", "item"]].assign(owner=self.owner)[self.rows["positive"]]
        pairs = pairs.drop_duplicates()
        seen = self.known["seen"] & np.isin(self.known["user"], self.user_indices, kind="table")
        return pairs.assign(repeat=_among(pairs, self.known.loc[seen, ["user", "item"]]))

    def targets(self) -> pd.DataFrame:
        """The positive pairs that the filters would let into a list."""
        pairs, options = self.liked, self.options
        if pairs.empty:
            raise NothingToMeasureError(
                "The test data has no positive rows to measure lists against: each is rated "
                "below min_rating, was not clicked or was disliked."
            )
        ruled_out = {}
        if options.get("exclude_seen", True):
            reason = "were seen before (exclude_seen=False allows repeats)"
            ruled_out[reason] = pairs["repeat"].to_numpy()
        if "candidates" in options:
            ruled_out["are not among the candidates"] = ~self._listed(pairs, options["candidates"])
        if "exclude" in options:
            ruled_out["are in exclude"] = self._listed(pairs, options["exclude"])
        # Nothing is known against an item that is not in this catalogue, so it stays a target.
        items, indices = self._catalogue(), pairs["item"].to_numpy()
        known = indices < len(items)
        indices = np.where(known, indices, 0)
        users = self.user_ids[pairs["owner"]].to_series()
        passes = passing(items, options.get("where"), users, indices)
        ruled_out["fail where or are retired"] = known & ~passes
        kept = ~np.any(list(ruled_out.values()), axis=0)
        if not kept.any():
            causes = (f"{mask.sum():,} {why}" for why, mask in ruled_out.items() if mask.any())
            raise NothingToMeasureError(
                f"No positive test pair could be in a list. Of the {len(pairs):,}, "
                f"{', and '.join(causes)}."
            )
        return pairs[kept]

    def _catalogue(self) -> Entities:
        """The model's items and, if the test rows have their attributes, those that are new."""
        items, events = self.model.data.items, self.test.log.take(self.test.log.is_event)
        logged = [name for name in items.logged if name in items.attributes]
        if "where" not in self.options or not logged or not set(logged) <= set(events.frame):
            return items
        key = events.columns.item
        new = events.take(items.vocabulary.encode(events.frame[key]) == 0)
        items = items.grow(self.model.frame_of(self.test), None)
        for values, _ in new.latest_values(key, logged):
            items = items.grow(None, values.rename(columns={key: self.items.name}))
        return items

    def _listed(self, pairs: pd.DataFrame, given: Any) -> np.ndarray:
        """Marks the pairs that an allow or deny list names."""
        if isinstance(given := as_frame(given), pd.DataFrame):
            items = self.items.encode(get_column(given, self.items.name, "list of items"))
            if self.users.name in given:
                users = self.users.encode(given[self.users.name])
                return _among(pairs, pd.DataFrame({"user": users, "item": items}))
        else:
            items = self.items.encode(given)
        return np.isin(pairs["item"], items)

    def user_segments(self) -> np.ndarray:
        """Each test user is "new", or "light" or "heavy" beside the median of the other ones."""
        counts = self._event_counts("user", len(self.users))[self.user_indices]
        median = np.median(counts[counts > 0]) if counts.any() else 0
        return np.select([counts == 0, counts <= median], ["new", "light"], "heavy")

    def new_items(self) -> np.ndarray:
        """Marks the item indices that nobody had seen."""
        return self._event_counts("item", len(self.items)) == 0

    def _event_counts(self, side: str, size: int) -> np.ndarray:
        return np.bincount(self.known[side], self.known["seen"], size)


def _among(pairs: pd.DataFrame, others: pd.DataFrame) -> np.ndarray:
    ours, theirs = (
        pd.Series(pair_keys(x["user"].to_numpy(), x["item"].to_numpy())) for x in (pairs, others)
    )
    return ours.isin(theirs[theirs.isin(ours)]).to_numpy()  # hashes only the smaller side
