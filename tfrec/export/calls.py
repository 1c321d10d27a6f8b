"""The verbs' arguments, as calls of a SavedModel's signatures."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from tfrec.data.arrays import batches_by_length
from tfrec.data.columns import Columns, as_frame, get_column
from tfrec.data.dataset import Dataset
from tfrec.data.events import SIGNALS
from tfrec.data.features import Number, cell_text
from tfrec.data.ids import Vocabulary, as_column, clean_ids, id_column
from tfrec.data.times import to_seconds
from tfrec.export.archive import Arrays
from tfrec.export.description import FIRST_EXPORTS, Description
from tfrec.export.wire import RULE_INPUTS, wire_ids
from tfrec.ranking.arguments import checked_k, fresh_events, history_frame, request_times, users_of
from tfrec.ranking.filters import Filters
from tfrec.ranking.lists import Lists
from tfrec.ranking.request import ANY_TIME

MAX_ROWS, MAX_CELLS = 64, 100_000  # in one request


@dataclass(frozen=True)
class Call:
    """A signature's inputs for all the rows of one verb.

    Attributes:
        signature: Its name.
        asked: The id in each row.
        inputs: Those with one value for each row.
        lists: Those with a list for each row, by the list's name. The columns are the inputs.
    """

    signature: str
    asked: pd.Series
    inputs: Arrays
    lists: dict[str, Lists]

    def request(self, rows: np.ndarray) -> Arrays:
        request = {name: values[rows] for name, values in self.inputs.items()}
        for name, entries in self.lists.items():
            request[f"{name}_length"] = entries.lengths[rows].astype(np.int32)
            for column, padded in entries.pad(rows).items():
                filled = np.where(padded == 0, b"", padded) if padded.dtype == object else padded
                request[name if column == "item" else f"{name}_{column}"] = filled
        return request

    def batches(self) -> Iterator[np.ndarray]:
        lengths = sum((x.lengths for x in self.lists.values()), np.zeros(len(self.asked), int))
        return batches_by_length(lengths, MAX_ROWS, MAX_CELLS)


class Calls:
    """Makes each verb's `Call`, to the signature with the fewest inputs that will do."""

    def __init__(self, description: Description) -> None:
        self.description = FIRST_EXPORTS | description
        self.columns = Columns(**description["columns"], **self.description["more_columns"])
        self._takes_times = self.columns.time is not None and self.description["version"] > 1
        self._attributes = dict(self.description["attributes"])

    def recommend(
        self,
        users: Any = None,
        k: int = 10,
        exclude_seen: bool = True,
        candidates: Any = None,
        exclude: Any = None,
        history: Any = None,
        at: Any = None,
        **rules: Any,
    ) -> Call:
        given = Filters(k, exclude_seen, candidates, exclude, **rules)
        asked, inputs, history = self._users(users, history)
        inputs |= {
            "k": np.full(len(asked), checked_k(k)),
            "exclude_seen": np.full(len(asked), bool(exclude_seen)),
        }
        lists = {"exclude": self._item_lists(asked, exclude, self.columns.item)}
        verb = "recommend" if candidates is None else "rank"
        if candidates is not None:
            lists["candidates"] = self._item_lists(asked, candidates, self.columns.item)
        times, rule_list = self._times(at, len(asked)), self._rules(asked, given)
        has_rules = any(x.lengths.any() for x in rule_list.values())
        timed_history = history is not None and self.columns.time in history.columns
        has_times = bool(times) and (at is not None or timed_history)
        if has_rules and verb == "recommend" and history is None and not has_times:
            return Call("recommend_with_rules", asked, inputs, lists | rule_list)
        if has_rules or has_times:
            lists |= self._history(asked, history, bool(times)) | rule_list
            return Call(f"{verb}_full", asked, inputs | times, lists)
        if history is not None:
            lists |= self._history(asked, history, timed=False)
            return Call(f"{verb}_from_history", asked, inputs, lists)
        return Call(verb, asked, inputs, lists)

    def similar_items(self, items: Any, k: int = 10, exclude: Any = None, **rules: Any) -> Call:
        asked = id_column(items, self.columns.item)
        inputs = {"item": self._encode(asked, "item"), "k": np.full(len(asked), checked_k(k))}
        lists = {"exclude": self._item_lists(asked, exclude, "similar")}
        found = self._rules(asked, Filters(k, False, None, exclude, **rules))
        if any(x.lengths.any() for x in found.values()):
            return Call("similar_items_with_rules", asked, inputs, lists | found)
        return Call("similar_items", asked, inputs, lists)

    def predict(self, pairs: pd.DataFrame | Dataset) -> Call:
        frame = pairs.interactions if isinstance(pairs, Dataset) else as_frame(pairs)
        items = self._encode(get_column(frame, self.columns.item, "pairs"), "item")
        asked, inputs, _ = self._users(frame, None)
        one_each = np.arange(len(frame)), np.ones(len(frame), int)
        lists = {"candidates": Lists(*one_each, {"item": items})}
        newest = self.description["predicts_from"]
        if newest is not None and self.columns.time in frame.columns:
            times = to_seconds(frame[self.columns.time], self.columns.dated)
            if (times < newest).any():
                raise ValueError(
                    "Some rows are older than events that this export holds, and would be scored "
                    "with those as history. Use the model's own predict, or drop the column "
                    f"{self.columns.time!r} to score them as of now."
                )
        if not (self._takes_times and self.columns.time in frame.columns):
            return Call("score", asked, inputs, lists)
        inputs |= self._times(frame[self.columns.time], len(frame))
        return Call("score_full", asked, inputs, lists | self._history(asked, None, timed=True))

    def explain(self, user: Any, item: Any, history: Any = None, at: Any = None) -> Call:
        asked, inputs, history = self._users(user, history)
        inputs["item"] = self._encode(as_column(item, self.columns.item), "item")
        if len(asked) != 1 or len(inputs["item"]) != 1:
            raise ValueError("explain takes one user and one item.")
        if history is None and at is None:
            return Call("explain", asked, inputs, {})
        times = self._times(at, 1)
        return Call(
            "explain_full", asked, inputs | times, self._history(asked, history, bool(times))
        )

    def decode_items(self, items: np.ndarray) -> pd.Index:
        dtype = self.description["id_types"]["item"]
        if dtype == "int64":
            return pd.Index(items, np.int64)
        return pd.Index([int(x) if dtype == "uint64" else x.decode() for x in items], dtype=dtype)

    def _encode(self, ids: pd.Series, role: str) -> np.ndarray:
        dtype = self.description["id_types"][role]
        examples: list = ["id", "1"] if self.description["takes_numbers"].get(role) else ["id"]
        like_the_models = Vocabulary(str(ids.name), pd.Index(examples if dtype == "str" else [1]))
        return wire_ids(like_the_models.comparable(clean_ids(ids)), text=dtype != "int64")

    def _users(self, users: Any, history: Any) -> tuple[pd.Series, Arrays, pd.DataFrame | None]:
        """The ids asked about, their inputs, and the history as a frame."""
        name, users = self.columns.user, as_frame(users)
        if history is not None:
            history = history_frame(history, self.columns, users is not None)
        if isinstance(users, pd.DataFrame):
            asked, frame = get_column(users, name, "users"), users
        elif users is None and history is None:
            raise ValueError("An export can't list its users. Give users, or a history.")
        else:
            asked = users_of(history, self.columns) if users is None else as_column(users, name)
            frame = pd.DataFrame(index=asked.index)
        if asked.name is not None:
            ids = self._encode(asked, "user")
        elif (nobody := self.description["unknown_user"]) is not None:
            ids = wire_ids(pd.Index([nobody]), isinstance(nobody, str))
        else:
            raise ValueError("This export predates anonymous visitors. Export the model again.")
        return (
            asked,
            {"user": ids} | self._context(frame, ("Category", "Number", "Vector")),
            history,
        )

    def _context(self, frame: pd.DataFrame, kinds: tuple[str, ...]) -> Arrays:
        inputs = {}
        for field in (field for field in self.description["context"] if field["kind"] in kinds):
            cells = frame.get(field["column"], pd.Series([None] * len(frame)))
            if field["kind"] == "Category":
                values = np.array([cell_text(x, field["sep"]).encode() for x in cells], object)
            elif field["kind"] == "Number":
                values = Number().parse(cells)
            else:
                blank = [np.nan] * field["size"]
                values = np.array([x if np.ndim(x) else blank for x in cells], np.float32)
            inputs[field["input"]] = values
        return inputs

    def _times(self, at: Any, n_rows: int) -> Arrays:
        seconds = request_times(at, n_rows, self.columns)
        if self._takes_times:
            ignored = seconds == ANY_TIME
            return {"at": np.where(ignored, np.nan, seconds), "ignore_time": ignored}
        if np.isfinite(seconds).any():
            raise ValueError("This export predates the argument at. Export the model again.")
        return {}

    def _item_lists(self, asked: pd.Series, given: Any, column: str) -> Lists:
        given = [] if given is None else given
        ids, owners = Lists.split_given(given, asked, column, self.columns.item)
        return Lists.of(asked, owners, {"item": self._encode(ids, "item")})

    def _history(self, asked: pd.Series, history: Any, timed: bool) -> dict[str, Lists]:
        history = pd.DataFrame({self.columns.item: []}) if history is None else history
        frame, signals = fresh_events(history, self.columns)
        columns = {"item": self._encode(frame[self.columns.item], "item")}
        columns |= self._context(frame, ("Category",))
        roles = [role for role in self.columns.by_role() if role in SIGNALS] + ["time"] * timed
        columns |= {role: signals[role] for role in roles}
        return {"history": Lists.of(asked, frame.get(self.columns.user), columns)}

    def _rules(self, asked: pd.Series, filters: Filters) -> dict[str, Lists]:
        """The list of rules, if the export takes one."""
        found = filters.conditions(self._attributes, asked)
        if not self._attributes:
            return {}
        flat = found.flat if found else []
        *texts, numbers = ([x[n] for x in flat] for n in range(len(RULE_INPUTS)))
        kinds, attributes, values = (wire_ids(pd.Index(x, object), text=True) for x in texts)
        columns = {"item": kinds, "attribute": attributes, "value": values}
        columns["number"] = np.array(numbers, np.float64)
        return {"rule": found.lists(columns) if found else Lists.of(asked, None, columns)}
