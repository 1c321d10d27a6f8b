"""A model's verbs over an exported model's signatures, wherever those run."""

import json
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from tfrec.data.columns import Columns
from tfrec.data.dataset import Dataset
from tfrec.export.archive import Arrays, session
from tfrec.export.calls import Call, Calls
from tfrec.files.paths import local_path
from tfrec.ranking.explanations import largest_first, rows_frame
from tfrec.ranking.frames import list_frame, used_slots
from tfrec.ranking.top_k import USED_ABOVE

Answers = list[tuple[np.ndarray, Arrays]]  # the rows of each batch, and their outputs


class ExportedModel:
    """DataFrames in and out of the SavedModel's signatures.

    Args:
        run: Runs the named signature on a dict of arrays.
        close: Frees whatever `run` holds.
    """

    def __init__(
        self, run: Callable[[str, Arrays], Arrays], close: Callable[[], Any] = lambda: None
    ) -> None:
        self.run, self._close = run, close
        self._calls: Calls | None = None

    @property
    def calls(self) -> Calls:
        calls = self._calls
        if calls is None:
            outputs = self.run("describe", {"rows": np.zeros(1, np.int32)})
            calls = self._calls = Calls(json.loads(outputs["description"][0]))
        return calls

    @property
    def columns(self) -> Columns:
        """The training column names."""
        return self.calls.columns

    @property
    def approximation(self) -> dict[str, Any] | None:
        """None for exact lists. Otherwise the `recall` that the export measured, the `k` and the
        number of `users` that it measured it on, and the share of the items `scanned`."""
        return self.calls.description["approximation"]

    def recommend(
        self,
        users: Any = None,
        k: int = 10,
        exclude_seen: bool = True,
        candidates: Any = None,
        exclude: Any = None,
        history: Any = None,
        at: Any = None,
        where: Any = None,
        at_most: Any = None,
        boost: Any = None,
    ) -> pd.DataFrame:
        """As the model's, given users or a history. A user's features are the stored ones."""
        arguments = (users, k, exclude_seen, candidates, exclude, history, at)
        rules = {"where": where, "at_most": at_most, "boost": boost}
        calls, call, answers = self._ask(lambda x: x.recommend(*arguments, **rules))
        return _lists(calls, call, answers, calls.columns.item)

    def similar_items(
        self,
        items: Any,
        k: int = 10,
        exclude: Any = None,
        where: Any = None,
        at_most: Any = None,
        boost: Any = None,
    ) -> pd.DataFrame:
        """As the model's. An unknown item has no rows."""
        rules = {"where": where, "at_most": at_most, "boost": boost}
        return _lists(*self._ask(lambda x: x.similar_items(items, k, exclude, **rules)), "similar")

    def predict(self, pairs: pd.DataFrame | Dataset) -> np.ndarray:
        """As the model's for a DataFrame. An item that the export leaves out gets NaN."""
        _, call, answers = self._ask(lambda x: x.predict(pairs))
        predictions = np.zeros(len(call.asked), np.float32)
        for rows, outputs in answers:
            predictions[rows] = outputs["predictions"][:, 0]
        return np.where(predictions > USED_ABOVE, predictions, np.nan)

    def explain(self, user: Any, item: Any, history: Any = None, at: Any = None) -> pd.DataFrame:
        """As the model's, with a row for each field and not for each of its values."""
        calls, _, [(_, outputs)] = self._ask(lambda x: x.explain(user, item, history, at))
        row = {name: values[0] for name, values in outputs.items()}
        if not row["known"]:
            raise ValueError(f"The model does not know the item {item!r}.")
        parts = dict(zip(_texts(row["parts"]), row["contributions"], strict=True))
        shares, names = {}, np.array([])
        if "history_items" in row:
            used = row["history_contributions"] > USED_ABOVE
            ids = calls.decode_items(row["history_items"][used])
            shares = dict(zip(ids, row["history_contributions"][used], strict=True))
            names = row["history_names"][used] if "history_names" in row else names
        frame = rows_frame(parts, shares)
        if "attention" in row:  # of the parts that follow the baseline
            frame["attention"] = pd.Series(row["attention"], range(1, len(row["attention"]) + 1))
        if (column := calls.description["item_name"]) is not None:
            frame[column] = pd.Series(_texts(names), range(len(parts), len(parts) + len(names)))
        return largest_first(frame)

    def close(self) -> None:
        """Frees the connection or the loaded model. A `with` block does this at its end."""
        self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _ask(self, make_call: Callable[[Calls], Call]) -> tuple[Calls, Call, Answers]:
        calls = self.calls
        call = make_call(calls)
        answers = [(rows, self.run(call.signature, call.request(rows))) for rows in call.batches()]
        for _, outputs in answers:
            if error := next(filter(None, outputs.pop("error", [])), None):
                raise ValueError(error.decode())
        return calls, call, answers


def load(folder: str | Path) -> ExportedModel:
    """A SavedModel in this process, loaded as TF Serving would load it, with `Client`'s verbs.

    Args:
        folder: One version's folder, or a base folder, whose latest version is taken.
    """
    path = local_path(folder)
    if not (path / "saved_model.pb").exists():
        versions = [x.parent for x in path.glob("*/saved_model.pb") if x.parent.name.isdecimal()]
        if not versions:
            raise FileNotFoundError(f"{folder} holds no SavedModel, and no versions of one.")
        path = max(versions, key=lambda version: int(version.name))
    stack = ExitStack()
    return ExportedModel(stack.enter_context(session(path)), stack.close)


def _lists(calls: Calls, call: Call, answers: Answers, column: str) -> pd.DataFrame:
    slots = used_slots(answers)
    frame = list_frame(call.asked, slots, column, calls.decode_items(slots["items"]))
    if (name := calls.description["item_name"]) is not None:
        frame[name] = _texts(slots.get("names", []))
    return frame


def _texts(values: Any) -> Any:
    return pd.array([value.decode() or None for value in values], "str")
