"""Metrics as functions of arrays."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from sklearn.metrics import log_loss, roc_auc_score


def _ndcg(hits: np.ndarray, relevant: np.ndarray, k: int) -> np.ndarray:
    discounts = 1 / np.log2(np.arange(k) + 2)
    return hits @ discounts[: hits.shape[1]] / np.cumsum(discounts)[np.minimum(relevant, k) - 1]


def _average_precision(hits: np.ndarray, relevant: np.ndarray, k: int) -> np.ndarray:
    precisions = np.cumsum(hits, 1) / np.arange(1, hits.shape[1] + 1)
    return (precisions * hits).sum(1) / np.minimum(relevant, k)


# Each takes the [users, at most k] hits, each user's number of relevant items, and k.
LIST_METRICS: dict[str, Callable[[np.ndarray, np.ndarray, int], np.ndarray]] = {
    "precision": lambda hits, relevant, k: hits.sum(1) / k,
    "recall": lambda hits, relevant, k: hits.sum(1) / relevant,
    "ndcg": _ndcg,
    "map": _average_precision,
    "mrr": lambda hits, relevant, k: hits.any(1) / (hits.argmax(1) + 1),
}


def _auc(labels: np.ndarray, scores: np.ndarray, users: np.ndarray) -> float:
    if labels.all() or not labels.any():
        raise ValueError("AUC needs both positive and negative test rows.")
    return float(roc_auc_score(labels, scores))


def _user_auc(labels: np.ndarray, scores: np.ndarray, users: np.ndarray) -> float:
    """The mean AUC of the users who have both outcomes, from ranks in which ties share a place."""
    ranks = pd.Series(scores).groupby(users).rank().to_numpy()
    positives = np.bincount(users, labels)
    negatives = np.bincount(users, 1 - labels)
    both = positives * negatives > 0
    if not both.any():
        raise ValueError("Per-user AUC needs a user with both positive and negative test rows.")
    wins = np.bincount(users, ranks * labels) - positives * (positives + 1) / 2
    return float(np.mean(wins[both] / (positives * negatives)[both]))


def calibration_bins(labels: np.ndarray, chances: np.ndarray, n_bins: int = 10) -> pd.DataFrame:
    """The mean `predicted` and `observed` rates, and the `rows`, in bins of equal size."""
    edges = np.quantile(chances, np.linspace(0, 1, n_bins + 1)[1:-1])
    bins = pd.DataFrame({"predicted": chances, "observed": labels}).groupby(
        np.searchsorted(edges, chances)
    )
    return bins.mean().assign(rows=bins.size())


def _calibration_error(labels: np.ndarray, chances: np.ndarray, users: np.ndarray) -> float:
    bins = calibration_bins(labels, chances)
    return float(np.average((bins["predicted"] - bins["observed"]).abs(), weights=bins["rows"]))


# Each takes the rows' labels, predictions and users. The first item is what a model must predict.
ROW_METRICS: dict[str, tuple[str | None, Callable[[np.ndarray, np.ndarray, np.ndarray], float]]] = {
    "rmse": ("rating", lambda y, p, _: float(np.sqrt(np.mean(np.square(y - p))))),
    "mae": ("rating", lambda y, p, _: float(np.mean(np.abs(y - p)))),
    "auc": (None, _auc),
    "user_auc": (None, _user_auc),
    "log_loss": ("click", lambda y, p, _: float(log_loss(y, p, labels=[0, 1]))),
    "calibration": ("click", lambda y, p, _: float(p.mean() / max(y.mean(), 1e-12))),
    "ece": ("click", _calibration_error),
}
