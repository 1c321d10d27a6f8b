"""`recommend`, `similar_items` and `predict`: DataFrames in and out, over any model's scorer."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from tfrec.data.arrays import batches_by_length, cut_runs, group_offsets, places, ranges
from tfrec.data.columns import get_column, refuse_cells
from tfrec.data.ids import as_column, clean_ids
from tfrec.ranking.requests import Asked, Lists, checked_k, known_items
from tfrec.ranking.scorer import MAX_SCORES, Scorer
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
        cls, scorer: Scorer, asked: pd.Series, column: str, candidates: Any, exclude: Any
    ) -> "_Filters":
        vocabulary = scorer.data.items.vocabulary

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
    scorer: Scorer,
    users: Any,
    k: int,
    exclude_seen: bool,
    candidates: Any,
    exclude: Any,
    history: Any,
) -> pd.DataFrame:
    top, names = checked_k(k), scorer.data.columns
    asked = Asked(scorer, users, history)
    filters = _Filters.of(scorer, asked.ids, names.item, candidates, exclude)
    allowed, lists, denied = filters.allowed, filters.own_allowed, filters.own_denied
    if allowed is not None and scorer.ranks_list(len(allowed)):
        lists = Lists.of(asked.ids, None, {"item": allowed})
        allowed = None
    penalties = None
    if allowed is not None or filters.denied is not None:
        penalties = scorer.penalties(allowed, filters.denied)

    def answer(rows: np.ndarray) -> Any:
        rest = (top, denied.pad(rows)["item"], penalties, bool(exclude_seen))
        if lists is None:
            return scorer.run("recommend", asked.request(rows), *rest)
        return scorer.run("rank", asked.request(rows), lists.pad(rows)["item"], *rest)

    if lists is None:
        answers = asked.answers(answer, scorer.users_at_once, denied.lengths)
    else:
        answers = asked.answers(answer, gathered=lists.lengths + denied.lengths)
    return ranked_frame(asked.ids, names.item, answers, scorer.data.items.vocabulary.decode)


def similar_items(
    scorer: Scorer, items: Any, k: int, candidates: Any, exclude: Any
) -> pd.DataFrame:
    top, vocabulary = checked_k(k), scorer.data.items.vocabulary
    ids = as_column(items, vocabulary.name)
    indices = vocabulary.encode(ids)
    refuse_cells(ids, indices == 0, "has an item that the model does not know")
    filters = _Filters.of(scorer, ids, "similar", candidates, exclude)
    lists, denied = filters.own_allowed, filters.own_denied

    def answer(rows: np.ndarray) -> Any:
        allowed = filters.allowed if lists is None else lists.pad(rows)["item"][0]
        penalties = scorer.penalties(allowed, filters.denied)
        return scorer.run("similar", indices[rows], top, denied.pad(rows)["item"], penalties)

    size = max(1, MAX_SCORES // scorer.width) if lists is None else 1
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


def predict(scorer: Scorer, pairs: pd.DataFrame, shift: Any = 0.0) -> np.ndarray:
    """Each row's prediction, plus any `shift`. A user is encoded once for many of their rows."""
    data = scorer.data
    items = data.items.vocabulary.encode(get_column(pairs, data.columns.item, "pairs"))
    users = data.users.vocabulary.encode(get_column(pairs, data.columns.user, "pairs"))
    per_row = [f.name for f in (*data.context, *data.users.fields) if f.name in pairs.columns]
    order = np.argsort(users, kind="stable")
    _, starts, lengths = cut_runs(group_offsets(users, 1), 1 if per_row else 1024)
    asked = Asked(scorer, pairs[[data.columns.user, *per_row]].iloc[order[starts]])
    candidates = Lists(starts, lengths, {"item": items[order]})
    predictions = np.zeros(len(pairs), np.float32)

    def answer(rows: np.ndarray) -> np.ndarray:
        return scorer.run("predict", asked.request(rows), candidates.pad(rows)["item"])

    for rows, scores in asked.answers(answer, gathered=lengths):
        used = np.arange(scores.shape[1]) < lengths[rows, None]
        predictions[order[ranges(starts[rows], lengths[rows])]] = scores[used]
    return (predictions + shift).clip(*scorer.prediction_range)


def encoded_rows(asked: Asked, name: str) -> pd.DataFrame:
    """One entry of the model's `encode_users`, by user."""
    parts = list(asked.answers(lambda rows: asked.scorer.run("encoded", asked.request(rows), name)))
    values = None
    if parts:
        rows, found = map(np.concatenate, zip(*parts, strict=True))
        values = found[np.argsort(rows)]
    return pd.DataFrame(values, clean_ids(asked.ids).rename(asked.ids.name))


def user_vectors(scorer: Scorer, users: Any, history: Any) -> pd.DataFrame:
    everyone = scorer.data.users.vocabulary.ids
    return encoded_rows(
        Asked(scorer, everyone.sort_values() if users is None else users, history), "vector"
    )


def item_vectors(scorer: Scorer) -> pd.DataFrame:
    return scorer.data.items.vocabulary.frame(scorer.items["vector"].values().numpy())
