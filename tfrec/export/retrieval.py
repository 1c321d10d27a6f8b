"""What an export works out ahead of its requests: users' queries, and an approximate index."""

import sys
from bisect import bisect_left
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import tensorflow as tf

from tfrec.ranking.arguments import RequestBatches
from tfrec.ranking.clusters import ClusterIndex
from tfrec.ranking.filters import Filters, RuleBatches
from tfrec.ranking.pipeline import Pipeline
from tfrec.ranking.request import ANY_TIME, LATEST
from tfrec.ranking.tables import Table
from tfrec.ranking.top_k import take

# Beyond these, storing every user's query would cost an export more than a few seconds or 64 MB.
MAX_STORED_USERS, MAX_STORED_FLOATS = 100_000, 2**24
SAMPLED_USERS = 1_000  # for each of three jobs: to cluster, to set the levels, and to measure
N_LEVELS, LEVEL_STEP = 5, 4  # each level reaches this many times as deep as the one before
MAX_SCANNED = 0.2  # of the catalogue, beyond which the exact search is as quick
MARGIN = 2.0  # standard errors, so that the recall holds for other users than those sampled
_SUMMARY = (
    "The approximate search scores {scanned:.1%} of the catalogue. It found {recall:.1%} of the "
    "exact top {k} for {users:,} users who were not used to tune it."
)


def stored_queries(pipeline: Pipeline) -> Table | None:
    """The first stage's query for each user index, if it has queries and they are few enough."""
    catalogue, n_users = pipeline.stages[0].scorer.catalogue, len(pipeline.data.users)
    if catalogue is None or n_users > min(MAX_STORED_USERS, MAX_STORED_FLOATS // catalogue.dim):
        return None
    return Table(_queries(pipeline, np.arange(n_users, dtype=np.int32)))


def _check_recall(pipeline: Pipeline, recall: Any) -> None:
    if isinstance(recall, bool) or not (isinstance(recall, Real) and 0 < float(recall) < 1):
        raise ValueError(
            "recall must be between 0 and 1, such as 0.95, or None for exact lists. "
            f"Received: {recall!r}"
        )
    if pipeline.stages[0].scorer.catalogue is None:
        raise ValueError(
            "An approximate search needs a score that is an inner product, unlike this "
            f"{type(pipeline.scorer.model).__name__}'s. Make it the ranker of a TwoStage."
        )


def approximated(
    exact: Pipeline, recall: float | None, k: int, exclude: Any
) -> tuple[Pipeline, dict[str, Any] | None]:
    """A pipeline whose index finds this share of the top k, and a report of what it did find."""
    if recall is None:
        return exact, None
    _check_recall(exact, recall)
    stage, data = exact.stages[0], exact.data
    denied = None if exclude is None else data.items.vocabulary.encode(exclude)
    items, mask = np.arange(len(data.items)), exact.eligibility_mask(denied=denied)
    items = items[stage.knows(items) & (True if mask is None else mask[items] == 0)]
    if not len(items):
        raise ValueError("There is nothing to index, since every item is excluded or retired.")
    users = np.random.default_rng(0).permutation(np.arange(1, len(data.users), dtype=np.int32))
    if len(users) < 3:
        raise ValueError("An approximate search needs three users or more, to measure its recall.")
    testing, tuning, typical = np.array_split(users[: 3 * SAMPLED_USERS], 3)

    first = max(k, exact.n_candidates)
    depths = [min(first * LEVEL_STEP**n, len(items)) for n in range(N_LEVELS)]
    # The unknown user's lists for now and for any time, taken in turns.
    popular = _lists(
        exact, "first_stage", np.zeros(2, np.int32), depths[-1], exclude, [LATEST, ANY_TIME]
    )
    popular = pd.unique(popular.T[popular.T > 0])
    index = ClusterIndex(items, stage.vectors, _queries(exact, typical), popular)
    best = _lists(exact, "first_stage", tuning, depths[-1], exclude)
    ranks = _block_ranks(index, _queries(exact, tuning), best)
    probes = np.maximum.accumulate([_probes_needed(ranks[:, :x], recall) for x in depths])
    scanned = probes * index.members.shape[1] / len(items)
    n_levels = max(1, int(np.sum(scanned <= MAX_SCANNED)))
    index.set_levels(depths[:n_levels], probes[:n_levels].tolist())

    pipeline = exact.with_index(index)
    wanted, found = (_lists(x, "recommend", testing, k, exclude) for x in (exact, pipeline))
    hits = [np.isin(x[x > 0], y).mean() for x, y in zip(wanted, found, strict=True) if x.any()]
    report = {"recall": float(np.mean(hits or 1.0)), "k": k, "users": len(testing)}
    report["scanned"] = min(1.0, float(scanned[0]))
    print(_SUMMARY.format(**report), file=sys.stderr)
    return pipeline, report


def _batches(pipeline: Pipeline, users: np.ndarray, at: Any = LATEST) -> RequestBatches:
    """Requests by index, which may be the unknown user's."""
    ids = pipeline.data.users.vocabulary.ids
    asked = RequestBatches(pipeline, ids[np.maximum(users, 1) - 1] if len(ids) else None)
    asked.users, asked.at = users, np.full(len(users), at)
    return asked


def _queries(pipeline: Pipeline, users: np.ndarray) -> np.ndarray:
    catalogue, asked = pipeline.stages[0].scorer.catalogue, _batches(pipeline, users)
    assert catalogue is not None
    queries = np.zeros((len(users), catalogue.dim), np.float32)
    for rows, found in asked.answers(lambda rows: pipeline.run("query", asked.request(rows))):
        queries[rows] = found
    return queries


def _lists(
    pipeline: Pipeline, method: str, users: np.ndarray, k: int, exclude: Any, at: Any = LATEST
) -> np.ndarray:
    """Each user's k unseen items, padded with 0."""
    asked = _batches(pipeline, users, at)
    rules = RuleBatches(pipeline, Filters(1, True, exclude=exclude), asked.ids, "item")

    def answer(rows: np.ndarray) -> np.ndarray:
        given = rules.rules(rows)._replace(k=np.full(len(rows), k, np.int32))
        return pipeline.run(method, asked.request(rows, given)).items

    lists = np.zeros((len(users), k), np.int32)
    for rows, items in asked.answers(answer, 1 if pipeline.index else pipeline.users_at_once):
        lists[rows, : items.shape[1]] = items
    return lists


def _block_ranks(index: ClusterIndex, queries: np.ndarray, lists: np.ndarray) -> np.ndarray:
    """How many blocks each query must score to reach each item of its list, or 0 for padding."""
    order = tf.argsort(index.block_scores(queries), direction="DESCENDING", stable=True)
    return np.where(lists > 0, take(tf.argsort(order), index.block_of[lists]) + 1, 0)


def _probes_needed(ranks: np.ndarray, recall: float) -> int:
    """The fewest blocks with which the users' mean recall is safely as high as asked."""
    ranks = ranks[ranks.any(1)]

    def is_enough(probes: int) -> bool:
        recalls = np.mean(ranks <= probes, 1, where=ranks > 0)
        return recalls.mean() - MARGIN * recalls.std() / len(recalls) ** 0.5 >= recall

    return bisect_left(range(1, ranks.max(initial=1)), True, key=is_enough) + 1
