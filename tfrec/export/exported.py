"""A model's verbs over an exported model's signatures, wherever those run."""

import json
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from tfrec.data.arrays import batches_by_length
from tfrec.data.columns import Columns, get_column
from tfrec.data.dataset import Dataset
from tfrec.data.events import SIGNALS
from tfrec.data.features import Number, cell_text
from tfrec.data.ids import Vocabulary, as_column, clean_ids
from tfrec.export.archive import Arrays
from tfrec.export.signatures import wire_ids
from tfrec.ranking.arguments import Lists, checked_k, fresh_events
from tfrec.ranking.explanations import largest_first, rows_frame
from tfrec.ranking.top_k import RULED_OUT
from tfrec.ranking.verbs import ranked_frame

MAX_ROWS, MAX_CELLS = 64, 100_000  # in one request


class ExportedModel:
    """DataFrames in and out of the SavedModel's signatures.

    Args:
        call: Runs the named signature on a dict of arrays.
    """

    def __init__(self, call: Callable[[str, Arrays], Arrays]) -> None:
        self._call = call

    @cached_property
    def _description(self) -> dict[str, Any]:
        return json.loads(self._call("describe", {"rows": np.zeros(1, np.int32)})["description"][0])

    @cached_property
    def columns(self) -> Columns:
        """The training column names."""
        return Columns(**self._description["columns"])

    def recommend(
        self,
        users: Any,
        k: int = 10,
        exclude_seen: bool = True,
        candidates: Any = None,
        exclude: Any = None,
        history: Any = None,
    ) -> pd.DataFrame:
        """As the model's. A user's features are always the stored ones."""
        ids, inputs = self._users(users)
        inputs |= {
            "k": np.full(len(ids), checked_k(k)),
            "exclude_seen": np.full(len(ids), bool(exclude_seen)),
        }
        lists = {"exclude": self._item_lists(ids, exclude, self.columns.item)}
        if candidates is not None:
            lists["candidates"] = self._item_lists(ids, candidates, self.columns.item)
        if history is not None:
            lists["history"] = self._history(ids, history)
        signature = ("recommend" if candidates is None else "rank") + (
            "" if history is None else "_from_history"
        )
        return self._frame(ids, self.columns.item, self._answers(signature, inputs, lists))

    def similar_items(self, items: Any, k: int = 10, exclude: Any = None) -> pd.DataFrame:
        """As the model's. An unknown item has no rows."""
        ids = as_column(items, self.columns.item)
        inputs = {"item": self._encode(ids, "item"), "k": np.full(len(ids), checked_k(k))}
        lists = {"exclude": self._item_lists(ids, exclude, "similar")}
        return self._frame(ids, "similar", self._answers("similar_items", inputs, lists))

    def predict(self, pairs: pd.DataFrame | Dataset) -> np.ndarray:
        """As the model's for rows with no time. An item that the export leaves out gets NaN."""
        frame = pairs.interactions if isinstance(pairs, Dataset) else pairs
        items = self._encode(get_column(frame, self.columns.item, "pairs"), "item")
        lists = {
            "candidates": Lists(np.arange(len(frame)), np.ones(len(frame), int), {"item": items})
        }
        predictions = np.zeros(len(frame), np.float32)
        for rows, outputs in self._answers("score", self._users(frame)[1], lists):
            predictions[rows] = outputs["predictions"][:, 0]
        return np.where(predictions > RULED_OUT / 2, predictions, np.nan)

    def explain(self, user: Any, item: Any) -> pd.DataFrame:
        """As the model's, with a row for each field and not for each of its values."""
        asked = {"item": self._encode(as_column(item, self.columns.item), "item")}
        outputs = self._call("explain", self._users(user)[1] | asked)
        if not outputs["known"][0]:
            raise ValueError(f"The model does not know the item {item!r}.")
        names, history = [name.decode() for name in outputs["parts"][0]], {}
        if "history_items" in outputs:
            shares = outputs["history_contributions"][0]
            used = shares > RULED_OUT / 2
            ids = self._decode(outputs["history_items"][0][used])
            history = dict(zip(ids, shares[used], strict=True))
        frame = rows_frame(dict(zip(names, outputs["contributions"][0], strict=True)), history)
        if "attention" in outputs:
            frame["attention"] = [np.nan, *outputs["attention"][0]]
        return largest_first(frame)

    def _encode(self, ids: pd.Series, role: str) -> np.ndarray:
        dtype = self._description["id_types"][role]
        example = Vocabulary(str(ids.name), pd.Index(["id"] if dtype == "str" else [1]))
        return wire_ids(example.comparable(clean_ids(ids)), text=dtype != "int64")

    def _decode(self, items: np.ndarray) -> pd.Index:
        dtype = self._description["id_types"]["item"]
        if dtype == "int64":
            return pd.Index(items)
        return pd.Index([int(x) if dtype == "uint64" else x.decode() for x in items], dtype=dtype)

    def _users(self, users: Any) -> tuple[pd.Series, Arrays]:
        name = self.columns.user
        frame = users if isinstance(users, pd.DataFrame) else as_column(users, name).to_frame()
        ids = get_column(frame, name, "users")
        return ids, {"user": self._encode(ids, "user")} | self._context(
            frame, ("Category", "Number", "Vector")
        )

    def _context(self, frame: pd.DataFrame, kinds: tuple[str, ...]) -> Arrays:
        inputs = {}
        for field in (field for field in self._description["context"] if field["kind"] in kinds):
            cells = frame.get(field["column"], pd.Series([None] * len(frame)))
            if field["kind"] == "Category":
                values = np.array(
                    [cell_text(cell, field["sep"]).encode() for cell in cells], object
                )
            elif field["kind"] == "Number":
                values = Number().parse(cells)
            else:
                values = np.array(
                    [x if np.ndim(x) else [np.nan] * field["size"] for x in cells], np.float32
                )
            inputs[field["input"]] = values
        return inputs

    def _item_lists(self, asked: pd.Series, given: Any, column: str) -> Lists:
        ids, owners = Lists.split_given(
            [] if given is None else given, asked, column, self.columns.item
        )
        return Lists.of(asked, owners, {"item": self._encode(ids, "item")})

    def _history(self, asked: pd.Series, history: Any) -> Lists:
        frame, signals = fresh_events(history, self.columns)
        columns = {"item": self._encode(frame[self.columns.item], "item")} | self._context(
            frame, ("Category",)
        )
        columns |= {role: signals[role] for role in self.columns.by_role() if role in SIGNALS}
        return Lists.of(asked, frame.get(self.columns.user), columns)

    def _answers(
        self, signature: str, inputs: Arrays, lists: dict[str, Lists]
    ) -> Iterator[tuple[np.ndarray, Arrays]]:
        for rows in batches_by_length(
            np.sum([x.lengths for x in lists.values()], 0), MAX_ROWS, MAX_CELLS
        ):
            request = {name: values[rows] for name, values in inputs.items()}
            for name, entries in lists.items():
                request[f"{name}_length"] = entries.lengths[rows].astype(np.int32)
                for column, padded in entries.pad(rows).items():
                    filled = (
                        np.where(padded == 0, b"", padded) if padded.dtype == object else padded
                    )
                    request[name if column == "item" else f"{name}_{column}"] = filled
            yield rows, self._call(signature, request)

    def _frame(
        self, asked: pd.Series, column: str, answers: Iterator[tuple[np.ndarray, Arrays]]
    ) -> pd.DataFrame:
        return ranked_frame(
            asked, column, ((rows, (x["items"], x["scores"])) for rows, x in answers), self._decode
        )
