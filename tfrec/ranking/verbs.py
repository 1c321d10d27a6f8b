"""`recommend`, `similar_items` and `predict`: DataFrames in and out, over any model's pipeline."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from tfrec.data.arrays import batches_by_length, cut_runs, group_offsets, pair_keys, places, ranges
from tfrec.data.columns import get_column, refuse_cells
from tfrec.data.ids import as_column, clean_ids
from tfrec.data.times import to_seconds
from tfrec.ranking.arguments import Lists, RequestBatches, checked_k, known_items
from tfrec.ranking.pipeline import Pipeline
from tfrec.ranking.request import LATEST, Rules
from tfrec.ranking.scorer import MAX_SCORES
from tfrec.ranking.top_k import RULED_OUT


@dataclass(frozen=True)
class _Filters:
    """Allow and deny lists: item indices for everyone, and `Lists` for single rows."""

    allowed: np.ndarray | None
    denied: np.ndarray | None
    own_allowed: Lists | None
    own_denied: Lists

    @classmethod
    def of(
        cls, pipeline: Pipeline, asked: pd.Series, column: str, candidates: Any, exclude: Any
    ) -> "_Filters":
        vocabulary = pipeline.data.items.vocabulary

        def read(given: Any, warn: bool) -> tuple[np.ndarray | None, Lists | None]:
            if given is None:
                return None, None
            ids, owners = Lists.split_given(given, asked, column, vocabulary.name)
            items = known_items(vocabulary, ids, "candidates") if warn else vocabulary.encode(ids)
            if owners is None:
                return items, None
            return None, Lists.of(asked, owners, {"item": items})

        allowed, own_allowed = read(candidates, True)
        denied, own_denied = read(exclude, False)
        nothing = Lists.of(asked, None, {"item": np.zeros(0, np.int32)})
        return cls(allowed, denied, own_allowed, own_denied or nothing)


def recommend(
    pipeline: Pipeline,
    users: Any,
    k: int,
    exclude_seen: bool,
    candidates: Any,
    exclude: Any,
    history: Any,
    at: Any,
) -> pd.DataFrame:
    top, names = checked_k(k), pipeline.data.columns
    asked = RequestBatches(pipeline, users, history, at)
    filters = _Filters.of(pipeline, asked.ids, names.item, candidates, exclude)
    allowed, lists, denied = filters.allowed, filters.own_allowed, filters.own_denied
    if allowed is not None and pipeline.ranks_list(len(allowed)):
        lists = Lists.of(asked.ids, None, {"item": allowed})
        allowed = None
    mask = pipeline.eligibility_mask(allowed, filters.denied)

    def answer(rows: np.ndarray) -> Any:
        rules = Rules(
            np.full(len(rows), top),
            denied.pad(rows)["item"],
            np.full(len(rows), bool(exclude_seen)),
            None if lists is None else lists.pad(rows)["item"],
            mask,
        )
        return pipeline.run("recommend", asked.request(rows, rules))

    if lists is None:
        answers = asked.answers(answer, pipeline.users_at_once, denied.lengths)
    else:
        answers = asked.answers(answer, gathered=lists.lengths + denied.lengths)
    return ranked_frame(asked.ids, names.item, answers, pipeline.data.items.vocabulary.decode)


def similar_items(
    pipeline: Pipeline, items: Any, k: int, candidates: Any, exclude: Any
) -> pd.DataFrame:
    top, vocabulary = checked_k(k), pipeline.data.items.vocabulary
    ids = as_column(items, vocabulary.name)
    indices = vocabulary.encode(ids)
    refuse_cells(ids, indices == 0, "has an item that the model does not know")
    filters = _Filters.of(pipeline, ids, "similar", candidates, exclude)
    lists, denied = filters.own_allowed, filters.own_denied

    def answer(rows: np.ndarray) -> Any:
        allowed = filters.allowed if lists is None else lists.pad(rows)["item"][0]
        mask = pipeline.eligibility_mask(allowed, filters.denied)
        unseen = np.zeros(len(rows), bool)
        rules = Rules(np.full(len(rows), top), denied.pad(rows)["item"], unseen, None, mask)
        return pipeline.run("similar", indices[rows], rules)

    size = max(1, MAX_SCORES // pipeline.width) if lists is None else 1
    answers = ((rows, answer(rows)) for rows in batches_by_length(denied.lengths, size, MAX_SCORES))
    return ranked_frame(ids, "similar", answers, vocabulary.decode)


def ranked_frame(
    asked: pd.Series, column: str, answers: Iterable[Any], decode: Callable[[np.ndarray], pd.Index]
) -> pd.DataFrame:
    """Batches of (rows, (items, scores)) as one frame, in the order asked."""
    parts = [(np.zeros(0, int), np.zeros(0, np.int32), np.zeros(0, np.float32))]
    for rows, (items, scores) in answers:
        used = scores > RULED_OUT / 2
        parts.append((np.repeat(rows, used.sum(1)), items[used], scores[used]))
    rows, items, scores = map(np.concatenate, zip(*parts, strict=True))
    order = np.argsort(rows, kind="stable")
    return pd.DataFrame(
        {
            asked.name: clean_ids(asked).take(rows[order]),
            column: decode(items[order]),
            "score": scores[order],
            "rank": places(np.bincount(rows)) + 1,
        }
    )


def predict(pipeline: Pipeline, pairs: pd.DataFrame, shift: Any = 0.0) -> np.ndarray:
    """Each row's prediction, plus any `shift`. A user is encoded once for many of their rows."""
    data = pipeline.data
    items = data.items.vocabulary.encode(get_column(pairs, data.columns.item, "pairs"))
    users = data.users.vocabulary.encode(get_column(pairs, data.columns.user, "pairs"))
    per_row = [f.name for f in (*data.context, *data.users.fields) if f.name in pairs.columns]
    at = np.full(len(pairs), LATEST)
    if pipeline.scorer.uses_time and data.columns.time in pairs.columns:
        at = to_seconds(pairs[data.columns.time])
    # Rows of one user and one moment share a request.
    requests = pd.factorize(pair_keys(users, pd.factorize(at, use_na_sentinel=False)[0]))[0]
    order = np.argsort(requests, kind="stable")
    _, starts, lengths = cut_runs(group_offsets(requests, 1), 1 if per_row else 1024)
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
    """One entry of the model's `encode_users`, by user."""
    parts = list(
        asked.answers(lambda rows: asked.pipeline.run("encoded", asked.request(rows), name))
    )
    values = None
    if parts:
        rows, found = map(np.concatenate, zip(*parts, strict=True))
        values = found[np.argsort(rows)]
    return pd.DataFrame(values, clean_ids(asked.ids).rename(asked.ids.name))


def user_vectors(pipeline: Pipeline, users: Any, history: Any, at: Any) -> pd.DataFrame:
    everyone = pipeline.data.users.vocabulary.ids
    return encoded_rows(
        RequestBatches(pipeline, everyone.sort_values() if users is None else users, history, at),
        "vector",
    )


def item_vectors(pipeline: Pipeline) -> pd.DataFrame:
    return pipeline.data.items.vocabulary.frame(pipeline.scorer.items["vector"].values().numpy())
