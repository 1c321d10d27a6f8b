"""Batches of lists as one DataFrame."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from tfrec.data.arrays import places
from tfrec.data.entities import Entities
from tfrec.data.ids import clean_ids
from tfrec.ranking.top_k import USED_ABOVE

Columns = dict[str, np.ndarray]


def used_slots(answers: Iterable[tuple[np.ndarray, Mapping[str, np.ndarray]]]) -> Columns:
    """Batches of (rows, [rows, k] outputs) as flat columns in the order asked, with their "row"."""
    parts = []
    for rows, outputs in answers:
        used = outputs["scores"] > USED_ABOVE
        parts.append(
            {"row": np.repeat(rows, used.sum(1))} | {n: x[used] for n, x in outputs.items()}
        )
    if not parts:
        none = np.zeros(0, np.int32)
        return {"row": none, "items": none, "scores": np.zeros(0, np.float32)}
    columns = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    order = np.argsort(columns["row"], kind="stable")
    return {name: values[order] for name, values in columns.items()}


def list_frame(asked: pd.Series, slots: Columns, column: Any, ids: pd.Index) -> pd.DataFrame:
    """The asked id, unless it has no name, and then the listed ids, `score` and `rank`."""
    owner = {} if asked.name is None else {asked.name: clean_ids(asked).take(slots["row"])}
    ranks = places(np.bincount(slots["row"])) + 1
    return pd.DataFrame(owner | {column: ids, "score": slots["scores"], "rank": ranks}, copy=False)


def item_frame(asked: pd.Series, slots: Columns, column: Any, items: Entities) -> pd.DataFrame:
    """`list_frame` of item indices, with the items' names if they have any."""
    frame = list_frame(asked, slots, column, items.vocabulary.decode(slots["items"]))
    return with_names(frame, items, slots["items"])


def with_names(frame: pd.DataFrame, items: Entities, indices: np.ndarray) -> pd.DataFrame:
    if items.names is not None:
        frame[items.names.name] = items.names.array.take(indices)
    return frame
