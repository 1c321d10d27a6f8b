"""The arguments of the verbs, from raw ids to padded batches of indices."""

import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from tfrec.data.arrays import batches_by_length, group_offsets, pad_rows
from tfrec.data.columns import Columns, get_column
from tfrec.data.dataset import Dataset
from tfrec.data.events import parse_columns, signals_of
from tfrec.data.fields import Fields
from tfrec.data.ids import Vocabulary, as_column, clean_ids, hash_ids
from tfrec.data.limits import MAX_HISTORY, MAX_K, check_limit
from tfrec.data.times import to_seconds
from tfrec.progress import progress
from tfrec.ranking.pipeline import Pipeline
from tfrec.ranking.request import ANY_TIME, LATEST, Request, Rules

MAX_ROWS = 4_096  # users in one batch
MAX_GATHERED = 2**15  # history events or candidates in one batch, each of which gathers a vector


def checked_k(k: Any) -> np.int32:
    if isinstance(k, bool) or not isinstance(k, int | np.integer) or k < 1:
        raise ValueError(f"k must be a whole number of at least 1. Received: {k!r}")
    check_limit(int(k), MAX_K, "k")
    return np.int32(k)


def request_times(at: Any, n_rows: int, names: Columns) -> np.ndarray:
    """The `at` argument, which is one moment or one for each row, as `Request.at`."""
    if at is None or (isinstance(at, str) and at == "any"):
        return np.full(n_rows, LATEST if at is None else ANY_TIME)
    if names.time is None:
        raise ValueError("at needs a model whose Dataset had a time column.")
    moments = as_column(at, "at")
    if pd.api.types.is_list_like(at) and len(moments) != n_rows:
        raise ValueError(f"at has {len(moments):,} times for {n_rows:,} users.")
    return np.broadcast_to(to_seconds(moments), n_rows)


def known_items(vocabulary: Vocabulary, ids: Any, where: str) -> np.ndarray:
    """The items' indices, with a warning that counts the unknown ones."""
    items = vocabulary.encode(ids)
    if unknown := np.count_nonzero(items == 0):
        warnings.warn(f"Skipped {unknown:,} unknown items in the {where}.", stacklevel=5)
    return items


def fresh_events(history: Any, names: Columns) -> tuple[pd.DataFrame, dict[str, np.ndarray]]:
    """The `history` argument as a frame in order of time, and its signals and times."""
    if isinstance(history, Dataset):
        history = history.interactions
    elif not isinstance(history, pd.DataFrame):
        history = as_column(history, names.item).to_frame()
    ids = get_column(history, names.item, "history")
    if len(history) > MAX_HISTORY:
        longest = (
            history[names.user].value_counts().max() if names.user in history else len(history)
        )
        check_limit(longest, MAX_HISTORY, "The length of a user's history")
    parsed = parse_columns(history, names)
    if "time" in parsed:
        order = np.lexsort((hash_ids(clean_ids(ids)), parsed["time"]))  # ties go as in training
        history = history.iloc[order]
        parsed = {role: x[order] for role, x in parsed.items()}
    times = parsed.get("time", np.full(len(history), np.nan))
    return history, signals_of(parsed, len(history)) | {"time": times}


def context_inputs(fields: Fields, matrix: sparse.csr_array) -> dict[str, np.ndarray]:
    """Encoded context rows in the form of `Request.context`."""
    starts, lengths = matrix.indptr[:-1], np.diff(matrix.indptr)
    bags = {
        "values": pad_rows(matrix.indices, starts, lengths).astype(np.int32),
        "weights": pad_rows(matrix.data, starts, lengths),
    }
    return bags | {
        name: column[:, None] for name, column in fields.situation_columns(matrix).items()
    }


@dataclass(frozen=True)
class Lists:
    """A list of entries for each row that was asked about."""

    starts: np.ndarray
    lengths: np.ndarray
    columns: dict[str, np.ndarray]

    @classmethod
    def of(
        cls, asked: pd.Series, owners: pd.Series | None, columns: dict[str, np.ndarray]
    ) -> "Lists":
        """Gives each asked id the entries that it owns, in their order. Without owners, all."""
        if owners is None:
            return cls(
                np.zeros(len(asked), int), np.full(len(asked), len(columns["item"])), columns
            )
        vocabulary = Vocabulary(str(asked.name), clean_ids(asked).unique())
        owner, row = vocabulary.encode(owners), vocabulary.encode(asked)
        order = np.argsort(owner, kind="stable")
        offsets = group_offsets(owner, len(vocabulary))
        ordered = {name: values[order] for name, values in columns.items()}
        return cls(offsets[row], np.diff(offsets)[row], ordered)

    @staticmethod
    def split_given(
        given: Any, asked: pd.Series, column: str, item: str
    ) -> tuple[pd.Series, pd.Series | None]:
        """The items of an allow or deny list, and their owners if it is a DataFrame of pairs."""
        if not isinstance(given, pd.DataFrame):
            return as_column(given, item), None
        if asked.name in given.columns and column in given.columns:
            return given[column], given[asked.name]
        return get_column(given, item, "list of items"), None

    def pad(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        starts, lengths = self.starts[rows], self.lengths[rows]
        return {name: pad_rows(x, starts, lengths) for name, x in self.columns.items()}


class RequestBatches:
    """The users of one call, with their fresh events, context and features, as `Request`s."""

    def __init__(self, pipeline: Pipeline, users: Any, history: Any = None, at: Any = None) -> None:
        data = pipeline.data
        self.pipeline = pipeline
        frame = users if isinstance(users, pd.DataFrame) else None
        name = data.columns.user
        self.ids = as_column(users if frame is None else get_column(frame, name, "users"), name)
        self.users = data.users.vocabulary.encode(self.ids)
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

    def _fresh_events(self, history: Any) -> Lists:
        data = self.pipeline.data
        frame, columns = fresh_events(history, data.columns)
        columns["item"] = known_items(data.items.vocabulary, frame[data.columns.item], "history")
        if any(field.name in frame.columns for field in data.context):
            columns |= data.context.situation_columns(data.context.encode(frame))
        return Lists.of(self.ids, frame.get(data.columns.user), columns)

    def request(self, rows: np.ndarray, rules: Rules | None = None) -> Request:
        users, history, context, user_rows = self.users[rows], None, None, {}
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
        max_rows: int = MAX_ROWS,
        gathered: np.ndarray | int = 0,
    ) -> Iterator[tuple[np.ndarray, Any]]:
        """Yields (rows, answer(rows)) for batches of bounded memory.

        Two batches run at a time, so that one's serial steps overlap the other's matrix product.
        """
        lengths = self.pipeline.gathered_per_user(self.users) + gathered + 1
        if self.history is not None:
            lengths = lengths + self.history.lengths
        batches = list(batches_by_length(lengths, min(max_rows, MAX_ROWS), MAX_GATHERED))
        yield from ((rows, answer(rows)) for rows in batches[:1])  # any tracing happens here
        if len(batches) > 1:
            with progress(len(self), "Scoring", "users") as advance, ThreadPoolExecutor(2) as pool:
                for rows, found in zip(batches[1:], pool.map(answer, batches[1:]), strict=True):
                    yield rows, found
                    advance(len(rows))
