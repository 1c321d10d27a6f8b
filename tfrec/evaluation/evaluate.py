"""`evaluate`: a model's metrics on a test split."""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from tfrec.data.arrays import pair_keys
from tfrec.data.dataset import Dataset
from tfrec.data.events import is_positive
from tfrec.evaluation.metrics import LIST_METRICS, ROW_METRICS
from tfrec.models.base import Recommender

ALIASES = {"logloss": "log_loss", "gauc": "user_auc"}
MAX_LIST_CELLS = 5_000_000  # recommendations held in memory at once


def default_metrics(model: Recommender) -> list[str]:
    if model.predicts == "click":
        return ["auc", "log_loss", "calibration"]
    return ["rmse", "mae"] * (model.predicts == "rating") + ["ndcg@10", "recall@10"]


def evaluate(
    model: Recommender,
    test: Dataset | pd.DataFrame,
    metrics: Iterable[str] | None = None,
    *,
    exclude_seen: bool = True,
    candidates: Any = None,
    exclude: Any = None,
) -> dict[str, float]:
    """Measures a model on events that it was not trained on.

    Lists are made from the training events only, over the whole catalogue, for the users who have
    a positive test row. A hit is such a row.

    Args:
        model: A fitted model.
        test: The test split, or rows under the training column names.
        metrics: Of lists, "precision@k", "recall@k", "ndcg@k", "map@k", "mrr@k" and "coverage@k".
            Of ratings, "rmse" and "mae". Of clicks, "auc", "user_auc", "log_loss", "calibration"
            (predicted over observed clicks) and "ece". By default, a few that suit the model.
        exclude_seen: As in `recommend`, and so are `candidates` and `exclude`.

    Returns:
        Each metric's value, under the name that was given.
    """
    names = [metrics] if isinstance(metrics, str) else list(metrics or default_metrics(model))
    parsed = {name: _parse(name, model) for name in names}
    if isinstance(test, pd.DataFrame):
        roles: dict[str, Any] = model.data.columns.by_role()
        test = Dataset(
            test, **{r: c for r, c in roles.items() if c in test.columns or r in ("user", "item")}
        )
    if not len(test):
        raise ValueError("The test data has no rows.")
    signals = model.data.encode(test).signals()
    threshold = model.data.scale.min_rating
    if test.min_rating is not None:
        threshold = float(np.float32(test.min_rating))
    positive = is_positive(signals, threshold)
    of_rows = {name: metric for name, (metric, k) in parsed.items() if not k}
    results = _row_metrics(model, test, signals, positive, of_rows)
    if of_lists := {name: spec for name, spec in parsed.items() if spec[1]}:
        filters = {"exclude_seen": exclude_seen, "candidates": candidates, "exclude": exclude}
        results |= _list_metrics(model, model.frame_of(test)[positive], of_lists, filters)
    return {name: results[name] for name in names}


def supports(model: Recommender, metric: str) -> bool:
    """False for a metric of ratings or clicks that the model does not predict."""
    needed = ROW_METRICS.get(ALIASES.get(metric.lower(), metric.lower()), [None])[0]
    return needed in (None, model.predicts)


def _parse(name: str, model: Recommender) -> tuple[str, int]:
    """(metric, k), with a k of 0 for a metric of rows."""
    lowered = ALIASES.get(name.lower(), name.lower())
    if lowered in ROW_METRICS:
        needed = ROW_METRICS[lowered][0]
        if not supports(model, name):
            raise ValueError(
                f"{name} needs a model that predicts {needed}s, and this one does not."
            )
        return lowered, 0
    of_lists = [*LIST_METRICS, "coverage"]
    match = re.fullmatch(r"(\w+)@([1-9][0-9]*)", lowered)
    if not match or match[1] not in of_lists:
        known = ", ".join([*(f"{metric}@k" for metric in of_lists), *ROW_METRICS])
        raise ValueError(f"Unknown metric {name!r}. The metrics are: {known}")
    return match[1], int(match[2])


def _row_metrics(
    model: Recommender,
    test: Dataset,
    signals: dict[str, np.ndarray],
    positive: np.ndarray,
    metrics: dict[str, str],
) -> dict[str, float]:
    if not metrics:
        return {}
    predictions, results = model.predict(test).astype(np.float64), {}
    users = pd.factorize(test.interactions[test.columns.user])[0]
    for name, metric in metrics.items():
        needed, function = ROW_METRICS[metric]
        role = needed or ("click" if "click" in test.parsed else None)
        labels = (signals[role] if role else positive).astype(np.float64)
        known = ~np.isnan(labels)
        if role and (role not in test.parsed or not known.any()):
            raise ValueError(f"{name} needs {role}s in the test data.")
        results[name] = function(labels[known], predictions[known], users[known])
    return results


def _list_metrics(
    model: Recommender,
    liked: pd.DataFrame,
    metrics: dict[str, tuple[str, int]],
    filters: dict[str, Any],
) -> dict[str, float]:
    if liked.empty:
        raise ValueError("The test data has no positive rows to measure lists against.")
    user = model.data.columns.user
    item = model.data.columns.item
    catalogue = model.data.items.vocabulary
    liked = liked[[user, item]].drop_duplicates()
    rows, ids = pd.factorize(liked[user])
    relevant = np.bincount(rows)
    keys = pd.Index(np.unique(pair_keys(rows, catalogue.encode(liked[item]))))
    longest = max(k for _, k in metrics.values())
    width = min(longest, len(catalogue))
    totals = dict.fromkeys(metrics, 0.0)
    covered = np.full(len(catalogue), np.inf)
    for part in np.array_split(np.arange(len(ids)), -(-len(ids) * width // MAX_LIST_CELLS)):
        lists = model.recommend(ids[part], longest, **filters)
        owners = pd.Index(ids).get_indexer(lists[user])
        items = catalogue.encode(lists[item])
        ranks = lists["rank"].to_numpy()
        hits = np.zeros((len(part), width), bool)
        hits[owners - part[0], ranks - 1] = (
            keys.get_indexer(pd.Index(pair_keys(owners, items))) >= 0
        )
        np.minimum.at(covered, items, ranks.astype(float))
        for name, (metric, k) in metrics.items():
            if metric != "coverage":
                totals[name] += float(LIST_METRICS[metric](hits[:, :k], relevant[part], k).sum())
    return {
        name: float(np.mean(covered[1:] <= k)) if metric == "coverage" else totals[name] / len(ids)
        for name, (metric, k) in metrics.items()
    }
