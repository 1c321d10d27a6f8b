"""A score's parts as a DataFrame."""

from typing import Any

import numpy as np
import pandas as pd

from tfrec.data.ids import Vocabulary
from tfrec.ranking.arguments import RequestBatches
from tfrec.ranking.pipeline import Pipeline

BASELINE = "baseline"
HISTORY = "history"


def explain(pipeline: Pipeline, user: Any, item: Any, history: Any, at: Any) -> pd.DataFrame:
    asked = RequestBatches(pipeline, user, history, at)
    index = pipeline.data.items.vocabulary.encode(item)
    if len(asked) != 1 or len(index) != 1:
        raise ValueError(
            f"explain takes one user and one item. Received {len(asked)} and {len(index)}."
        )
    if index[0] == 0:
        raise ValueError(f"The model does not know the item {item!r}.")
    split = pipeline.run("explain", asked.request(np.arange(1)), index)
    split = {name: values[0] for name, values in split.items()}
    return largest_first(pipeline.scorer.model.describe_parts(split, int(index[0])))


def parts_frame(split: dict[str, np.ndarray], names: list[str], items: Vocabulary) -> pd.DataFrame:
    """A `split_score` as a frame."""
    history = {}
    if "history_items" in split:
        used = split["history_items"] > 0
        ids = items.decode(split["history_items"][used])
        history = dict(zip(ids, split["history_parts"][used], strict=True))
    return rows_frame(dict(zip(names, split["parts"], strict=True)), history)


def rows_frame(parts: dict[str, Any], history: dict[Any, Any]) -> pd.DataFrame:
    """A row for each named part, and one for each history item that has a share."""
    rows = [(name, None, x) for name, x in parts.items()] + [(HISTORY, *x) for x in history.items()]
    frame = pd.DataFrame(rows, columns=["part", "value", "contribution"], dtype=object)
    return frame.astype({"part": "str", "contribution": float})


def largest_first(frame: pd.DataFrame) -> pd.DataFrame:
    ordered = frame.sort_values("contribution", ascending=False, kind="stable", ignore_index=True)
    return ordered[["part", "contribution", *frame.columns.drop(["part", "contribution"])]]


def reason(pipeline: Pipeline, user: Any, item: Any, history: Any, at: Any) -> str:
    """One line on the largest personal part of an explanation."""
    explanation = explain(pipeline, user, item, history, at)
    personal = explanation[(explanation["part"] != BASELINE) & (explanation["contribution"] > 0)]
    if personal.empty:
        return "A good choice for most people."
    return " ".join(pipeline.scorer.model.phrase(personal).split())
