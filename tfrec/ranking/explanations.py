"""A score's parts as a DataFrame."""

from typing import Any

import numpy as np
import pandas as pd

from tfrec.data.ids import Vocabulary
from tfrec.ranking.arguments import RequestBatches
from tfrec.ranking.frames import with_names
from tfrec.ranking.reasons import BASELINE, HISTORY

__all__ = ["BASELINE", "HISTORY", "explain", "largest_first", "parts_frame", "reason", "rows_frame"]


def explain(asked: RequestBatches, item: Any) -> pd.DataFrame:
    pipeline, index = asked.pipeline, _one_item(asked, item)
    split = pipeline.run("explain", asked.request(np.arange(1)), index)
    split = {name: values[0] for name, values in split.items()}
    parts = pipeline.scorer.describe_parts(split, int(index[0]))
    items, indices = pipeline.data.items, np.zeros(len(parts), int)
    if "value" in parts.columns:
        of_items = (
            parts["part"].isin([HISTORY, str(items.vocabulary.name)]) & parts["value"].notna()
        )
        indices[of_items] = items.vocabulary.encode(parts["value"][of_items])
    return largest_first(with_names(parts, items, indices))


def reason(asked: RequestBatches, item: Any) -> str:
    pipeline, index = asked.pipeline, _one_item(asked, item)
    evidence = pipeline.run("evidence", asked.request(np.arange(1)), index[None])
    evidence = pipeline.reasons.condensed(index, {name: x[0] for name, x in evidence.items()})
    return pipeline.reasons.frame(index, evidence, structured=False)["reason"].iloc[0]


def _one_item(asked: RequestBatches, item: Any) -> np.ndarray:
    index = asked.pipeline.data.items.vocabulary.encode(item)
    if len(asked) != 1 or len(index) != 1:
        raise ValueError(
            f"explain takes one user and one item. Received {len(asked)} and {len(index)}."
        )
    if index[0] == 0:
        raise ValueError(f"The model does not know the item {item!r}.")
    return index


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
