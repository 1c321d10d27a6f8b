"""`recommend_users`: for each item, the users likeliest to choose it."""

from typing import Any

import numpy as np
import pandas as pd
import tensorflow as tf

from tfrec.data.columns import refuse_cells
from tfrec.data.encoded import EncodedData
from tfrec.data.ids import clean_ids
from tfrec.ranking.arguments import RequestBatches, checked_k
from tfrec.ranking.frames import list_frame, used_slots, with_names
from tfrec.ranking.top_k import RULED_OUT
from tfrec.ranking.verbs import known_item_column


def recommend_users(asked: RequestBatches, items: Any, k: int, exclude_seen: bool) -> pd.DataFrame:
    """Scores the users batch by batch, and keeps only each item's best k so far."""
    pipeline, top = asked.pipeline, int(checked_k(k))
    refuse_cells(asked.ids, asked.ids.duplicated().to_numpy(), "has a user twice")
    ids, indices = known_item_column(pipeline, items)
    distinct, place = np.unique(indices, return_inverse=True)
    offered = ~np.isin(distinct, pipeline.retired)
    column_of = np.full(pipeline.width, -1)
    column_of[distinct] = np.arange(len(distinct))
    logits = pipeline.scorer.score_scale == "log"
    listed = len(distinct) <= pipeline.max_listed and not logits
    # A logit only compares one user's items. Across users, the probability that a choice is this
    # item must be multiplied by how many choices each makes.
    log_choices = _log_choices(pipeline.data) if logits else None

    def answer(rows: np.ndarray) -> np.ndarray:
        request = asked.request(rows)
        if listed:
            scores = pipeline.run("score", request, distinct[None])
        else:
            scores = pipeline.run("catalogue_columns", request, distinct)
        if log_choices is not None:
            scores = scores + log_choices[asked.users[rows], None]
        scores = np.where(offered, scores, np.float32(RULED_OUT))
        if exclude_seen:
            seen = column_of[pipeline.run("seen", request)]
            scores[np.nonzero(seen >= 0)[0], seen[seen >= 0]] = RULED_OUT
        return scores.T

    best, rows_of_best = (np.zeros((len(distinct), 0), dtype) for dtype in (np.float32, int))
    if len(distinct):
        plan = (None, len(distinct)) if listed else (pipeline.scorer.users_at_once, 0)
        for rows, scores in asked.answers(answer, *plan):
            owners = np.hstack([rows_of_best, np.broadcast_to(rows, scores.shape)])
            found = tf.math.top_k(np.hstack([best, scores]), min(top, owners.shape[1]))
            best, rows_of_best = (
                found.values.numpy(),
                np.take_along_axis(owners, found.indices.numpy(), 1),
            )
    slots = used_slots(
        [(np.arange(len(ids)), {"scores": best[place], "users": rows_of_best[place]})]
    )
    users = clean_ids(asked.ids).take(slots["users"])
    frame = list_frame(ids, slots, pipeline.data.columns.user, users)
    return with_names(frame, pipeline.data.items, indices[slots["row"]])


def _log_choices(data: EncodedData) -> np.ndarray:
    """For each user, the log of one more than the number of items that they have liked."""
    liked = np.bincount(data.pairs.user, data.positive(data.pairs), len(data.users))
    return np.log1p(liked).astype(np.float32)
