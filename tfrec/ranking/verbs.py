"""`recommend`, `similar_items` and `predict`: DataFrames in and out, over any model's pipeline."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from tfrec.data.arrays import batches_by_length, cut_runs, group_offsets, pair_keys, ranges
from tfrec.data.columns import as_frame, get_column, refuse_cells
from tfrec.data.ids import clean_ids, id_column
from tfrec.data.times import to_seconds
from tfrec.ranking.arguments import RequestBatches
from tfrec.ranking.filters import Filters, RuleBatches
from tfrec.ranking.frames import item_frame, used_slots
from tfrec.ranking.lists import Lists
from tfrec.ranking.pipeline import Pipeline
from tfrec.ranking.request import LATEST, Rules
from tfrec.ranking.scorer import MAX_SCORES

MAX_PAIRS_PER_REQUEST = 1_024  # of one user in `predict`, so that padding a batch stays cheap


def recommend(asked: RequestBatches, filters: Filters, reasons: bool | str) -> pd.DataFrame:
    if reasons not in (False, True, "structured"):
        raise ValueError(f'reasons must be True, False or "structured". Received: {reasons!r}')
    pipeline, data = asked.pipeline, asked.pipeline.data
    batches = RuleBatches(pipeline, filters, asked.ids, data.columns.item)

    def answer(rows: np.ndarray) -> dict[str, np.ndarray]:
        request = asked.request(rows, batches.rules(rows))
        if reasons:
            found = pipeline.run("recommend_with_evidence", request)
            return pipeline.reasons.condensed(found["items"], found)
        return pipeline.run("recommend", request)._asdict()

    max_rows = batches.max_rows(pipeline.users_at_once) if batches.candidates is None else None
    slots = used_slots(asked.answers(answer, max_rows, batches.listed, batches.groups))
    if len(asked) and not len(slots["row"]):
        _warn_if_all_seen(pipeline, filters)
    frame = item_frame(asked.ids, slots, data.columns.item, data.items)
    if reasons:
        why = pipeline.reasons.frame(slots["items"], slots, structured=reasons == "structured")
        frame = frame.join(why)
    return frame


def _warn_if_all_seen(pipeline: Pipeline, filters: Filters) -> None:
    unfiltered = all(x is None for x in (filters.candidates, filters.exclude, filters.where))
    if filters.exclude_seen and unfiltered and len(pipeline.retired) < len(pipeline.data.items) - 1:
        warnings.warn(
            "Every list is empty, because these users have seen every item. Any row of the data "
            "counts as seen, even with a rating of 0. If 0 means that nothing happened, give that "
            "column as weight= and not as rating=. To list seen items, pass exclude_seen=False.",
            stacklevel=4,
        )


def known_item_column(pipeline: Pipeline, items: Any) -> tuple[pd.Series, np.ndarray]:
    """The `items` argument as ids and as indices. An unknown item is an error."""
    vocabulary = pipeline.data.items.vocabulary
    ids = id_column(items, vocabulary.name)
    indices = vocabulary.encode(ids)
    refuse_cells(ids, indices == 0, "has an item that the model does not know")
    return ids, indices


def item_lists(
    pipeline: Pipeline, items: Any, filters: Filters, rank: Callable[[np.ndarray, Rules], Any]
) -> pd.DataFrame:
    """A list of other items for each item. `rank` makes those of a batch of indices."""
    ids, indices = known_item_column(pipeline, items)
    batches = RuleBatches(pipeline, filters, ids, "similar")
    max_rows = batches.max_rows(MAX_SCORES // pipeline.width)
    slots = used_slots(
        (rows, rank(indices[rows], batches.rules(rows))._asdict())
        for rows in batches_by_length(batches.listed, max_rows, MAX_SCORES)
    )
    return item_frame(ids, slots, "similar", pipeline.data.items)


def similar_items(pipeline: Pipeline, items: Any, filters: Filters) -> pd.DataFrame:
    return item_lists(pipeline, items, filters, lambda *batch: pipeline.run("similar", *batch))


def predict(pipeline: Pipeline, pairs: pd.DataFrame, shift: Any = 0.0) -> np.ndarray:
    """Each row's prediction at its time, plus any `shift`."""
    data, pairs = pipeline.data, as_frame(pairs)
    items = data.items.vocabulary.encode(get_column(pairs, data.columns.item, "pairs"))
    users = data.users.vocabulary.encode(get_column(pairs, data.columns.user, "pairs"))
    per_row = [f.name for f in (*data.context, *data.users.fields) if f.name in pairs.columns]
    at = np.full(len(pairs), LATEST)
    if pipeline.scorer.uses_time and data.columns.time in pairs.columns:
        at = to_seconds(pairs[data.columns.time], data.columns.dated)
    # Rows of one user and one moment share a request, so that the user is encoded once.
    requests = pd.factorize(pair_keys(users, pd.factorize(at, use_na_sentinel=False)[0]))[0]
    order = np.argsort(requests, kind="stable")
    longest = 1 if per_row else MAX_PAIRS_PER_REQUEST
    _, starts, lengths = cut_runs(group_offsets(requests, 1), longest)
    asked = RequestBatches(pipeline, pairs[[data.columns.user, *per_row]].iloc[order[starts]])
    asked.at = at[order[starts]]
    candidates = Lists(starts, lengths, {"item": items[order]})
    predictions = np.zeros(len(pairs), np.float32)

    def answer(rows: np.ndarray) -> np.ndarray:
        return pipeline.run("predict", asked.request(rows), candidates.pad(rows)["item"])

    for rows, scores in asked.answers(answer, gathered=lengths):
        used = np.arange(scores.shape[1]) < lengths[rows, None]
        predictions[order[ranges(starts[rows], lengths[rows])]] = scores[used]
    return (predictions + shift).clip(*pipeline.scorer.prediction_range)


def encoded_rows(asked: RequestBatches, name: str) -> pd.DataFrame:
    """One entry of the model's encoding of users, by user."""
    run = asked.pipeline.run
    parts = list(asked.answers(lambda rows: run("encoded", asked.request(rows), name)))
    values = None
    if parts:
        rows, found = map(np.concatenate, zip(*parts, strict=True))
        values = found[np.argsort(rows)]
    return pd.DataFrame(values, clean_ids(asked.ids).rename(asked.ids.name))


def item_vectors(pipeline: Pipeline) -> pd.DataFrame:
    vocabulary = pipeline.data.items.vocabulary
    vectors = vocabulary.frame(pipeline.ranker.vectors(np.arange(len(vocabulary))))
    return vectors.drop(vocabulary.decode(pipeline.retired))
