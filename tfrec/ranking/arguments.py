"""The arguments of the verbs, from raw ids to padded batches of indices."""

import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from tfrec.data.arrays import batches_by_length, pad_rows
from tfrec.data.columns import Columns, as_frame, get_column
from tfrec.data.dataset import Dataset
from tfrec.data.events import parse_columns, signals_of
from tfrec.data.fields import Fields
from tfrec.data.ids import Vocabulary, as_column, clean_ids, hash_ids, missing_ids
from tfrec.data.limits import MAX_HISTORY, MAX_K, check_limit
from tfrec.data.returns import net_weights
from tfrec.data.times import to_seconds
from tfrec.progress import progress
from tfrec.ranking.lists import Lists
from tfrec.ranking.pipeline import Pipeline
from tfrec.ranking.request import ANY_TIME, LATEST, Request, Rules

MAX_ROWS = 4_096  # users in one batch
MAX_GATHERED = 2**15  # history events or candidates in one batch, each of which gathers a vector


def checked_k(k: Any) -> np.int32:
    if isinstance(k, bool) or not isinstance(k, int | np.integer) or k < 1:
        raise ValueError(f"k must be a whole number of at least 1. Received: {k!r}")
    check_limit(int(k), MAX_K, "k")
    return np.int32(k)


def shard_of(ids: Any, shard: Any) -> Any:
    """For the shard (n, count), the nth of so many nearly equal runs of the ids."""
    match shard:
        case (int() | np.integer() as n, int() | np.integer() as count) if 1 <= n <= count:
            return ids[len(ids) * (n - 1) // count : len(ids) * n // count]
    raise ValueError(f"A shard is a number from 1 and a count, such as 2 of 8. Received: {shard!r}")


def request_times(at: Any, n_rows: int, names: Columns) -> np.ndarray:
    """The `at` argument, which is one moment or one for each row, as `Request.at`."""
    if at is None or (isinstance(at, str) and at == "any"):
        return np.full(n_rows, LATEST if at is None else ANY_TIME)
    if names.time is None:
        raise ValueError("at needs a model whose Dataset had a time column.")
    moments = as_column(at, "at")
    if pd.api.types.is_list_like(at) and len(moments) != n_rows:
        raise ValueError(f"at has {len(moments):,} times for {n_rows:,} users.")
    return np.broadcast_to(to_seconds(moments, names.dated), n_rows)


def known_items(vocabulary: Vocabulary, ids: Any, where: str) -> np.ndarray:
    """The items' indices, with a warning that counts the unknown ones."""
    items = vocabulary.encode(ids)
    if unknown := np.count_nonzero(items == 0):
        warnings.warn(f"Skipped {unknown:,} unknown items in the {where}.", stacklevel=5)
    return items


def history_frame(history: Any, names: Columns, names_users: bool) -> pd.DataFrame:
    """The `history` argument as a frame, which has the user column only if its rows have owners.

    A log's guests are left out, unless those are its only rows and the call names no users.
    """
    history = history.interactions if isinstance(history, Dataset) else as_frame(history)
    if not isinstance(history, pd.DataFrame):
        return as_column(history, names.item).to_frame()
    if names.user in history.columns and (guests := missing_ids(history[names.user])).any():
        visitor = guests.all() and not names_users
        return history.drop(columns=names.user) if visitor else history[~guests]
    return history


def users_of(history: pd.DataFrame, names: Columns) -> pd.Series:
    """Whom a call with a history and no users is for: its owners, or else one anonymous visitor.

    The visitor's column has no name, and its one value stands for nobody.
    """
    if names.user not in history.columns:
        return pd.Series([0])
    return pd.Series(Vocabulary.of(history[names.user]).ids, name=names.user)


def fresh_events(
    history: pd.DataFrame, names: Columns
) -> tuple[pd.DataFrame, dict[str, np.ndarray]]:
    """A history in order of time and net of its returns, with its signals and times."""
    ids = clean_ids(get_column(history, names.item, "history"))
    owners = np.zeros(len(history), int)
    if names.user in history.columns:
        owners = pd.factorize(history[names.user])[0]
    check_limit(np.bincount(owners).max(initial=0), MAX_HISTORY, "The length of a user's history")
    parsed, rows = parse_columns(history, names), np.arange(len(history))
    if "time" in parsed:
        rows = np.lexsort((hash_ids(ids), parsed["time"]))  # ties go as in training
    if "weight" in parsed:
        parsed["weight"] = net_weights(owners, pd.factorize(ids)[0], parsed)
        rows = rows[parsed["weight"][rows] > 0]
    parsed = {role: values[rows] for role, values in parsed.items()}
    times = parsed.get("time", np.full(len(rows), np.nan))
    return history.iloc[rows], signals_of(parsed, len(rows)) | {"time": times}


def context_inputs(fields: Fields, matrix: sparse.csr_array) -> dict[str, np.ndarray]:
    """Encoded context rows in the form of `Request.context`."""
    starts, lengths = matrix.indptr[:-1], np.diff(matrix.indptr)
    bags = {
        "values": pad_rows(matrix.indices, starts, lengths).astype(np.int32),
        "weights": pad_rows(matrix.data, starts, lengths),
    }
    return bags | {
        name: column[:, None] for name, column in fields.category_columns(matrix).items()
    }


class RequestBatches:
    """The users of one call, with their fresh events, context and features, as `Request`s."""

    def __init__(self, pipeline: Pipeline, users: Any, history: Any = None, at: Any = None) -> None:
        data = pipeline.data
        self.pipeline = pipeline
        users, name = as_frame(users), data.columns.user
        frame = users if isinstance(users, pd.DataFrame) else None
        if history is not None:
            history = history_frame(history, data.columns, users is not None)
        if users is not None:
            self.ids = as_column(users, name) if frame is None else get_column(frame, name, "users")
        elif history is not None:
            self.ids = users_of(history, data.columns)
        else:
            self.ids = pd.Series(data.users.vocabulary.ids.sort_values(), name=name)
        anonymous = self.ids.name is None
        self.users = np.zeros(1, np.int32) if anonymous else data.users.vocabulary.encode(self.ids)
        self.at = request_times(at, len(self.users), data.columns)
        self.history = None if history is None else self._fresh_events(history)
        self.context, self.features = None, {}
        if frame is not None:
            if any(field.name in frame.columns for field in data.context):
                self.context = data.context.encode(frame)
            given = {stage: stage.user_features(self.users, frame) for stage in pipeline.stages}
            self.features = {stage: rows for stage, rows in given.items() if rows is not None}

    def __len__(self) -> int:
        return len(self.users)

    def _fresh_events(self, history: pd.DataFrame) -> Lists:
        data = self.pipeline.data
        frame, columns = fresh_events(history, data.columns)
        columns["item"] = known_items(data.items.vocabulary, frame[data.columns.item], "history")
        if any(field.name in frame.columns for field in data.context):
            columns |= data.context.category_columns(data.context.encode(frame))
        return Lists.of(self.ids, frame.get(data.columns.user), columns)

    def request(self, rows: np.ndarray, rules: Rules | None = None) -> Request:
        users, history, context = self.users[rows], None, None
        user_rows: dict[str, np.ndarray] = {}
        if self.history is not None:
            history = self.history.pad(rows)
        if self.context is not None:
            context = context_inputs(self.pipeline.data.context, self.context[rows])
        for stage, features in self.features.items():
            user_rows |= stage.user_rows(users, features[rows])
        return Request(users, history, context, user_rows, self.at[rows], rules=rules)

    def answers(
        self,
        answer: Callable[[np.ndarray], Any],
        max_rows: int | None = None,
        gathered: np.ndarray | int = 0,
        groups: np.ndarray | None = None,
    ) -> Iterator[tuple[np.ndarray, Any]]:
        """Yields (rows, answer(rows)) for batches of bounded memory, each within one of `groups`.

        Two batches run at a time, so that one's serial steps overlap the other's matrix product.
        """
        lengths = self.pipeline.gathered_per_user(self.users) + gathered + 1
        if self.history is not None:
            lengths = lengths + self.history.lengths
        max_rows, everyone = min(max_rows or MAX_ROWS, MAX_ROWS), np.arange(len(self))
        parts = (
            [everyone] if groups is None else pd.Series(everyone).groupby(groups).indices.values()
        )
        batches = [
            part[rows]
            for part in parts
            for rows in batches_by_length(lengths[part], max_rows, MAX_GATHERED)
        ]
        yield from ((rows, answer(rows)) for rows in batches[:1])  # any tracing happens here
        if len(batches) > 1:
            with progress(len(self), "Scoring", "users") as advance, ThreadPoolExecutor(2) as pool:
                for rows, found in zip(batches[1:], pool.map(answer, batches[1:]), strict=True):
                    yield rows, found
                    advance(len(rows))
