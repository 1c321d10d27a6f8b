"""Metrics as functions of arrays, each with the users' parts that intervals are made from."""

import re
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import stats

from tfrec.data.arrays import places

ALIASES = {"logloss": "log_loss", "gauc": "user_auc", "hr": "hit_rate", "hit": "hit_rate"}
LOWER_IS_BETTER = ("rmse", "mae", "log_loss", "ece")


class NothingToMeasureError(ValueError):
    """The test rows hold no case of what a metric needs."""


@dataclass(frozen=True)
class Estimate:
    """A metric as `(sum of totals / sum of weights) ** power`, with an entry for each test user.

    A user whom the metric does not count has a weight of 0.
    """

    totals: np.ndarray
    weights: np.ndarray
    power: float = 1.0

    @classmethod
    def mean_of(cls, values: np.ndarray, counted: np.ndarray) -> "Estimate":
        return cls(np.where(counted, values, 0.0), counted.astype(float))

    def from_sums(self, totals: np.ndarray, weights: np.ndarray) -> np.ndarray:
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.where(weights > 0, totals / weights, np.nan) ** self.power

    def __float__(self) -> float:
        return float(self.from_sums(self.totals.sum(), self.weights.sum()))


@dataclass(frozen=True)
class Targets:
    """The (user, item) pairs that lists should hold, by user and then by rank.

    Attributes:
        user: The user's number among the `n_users` test users.
        rank: The item's rank in the user's list, or infinity.
    """

    user: np.ndarray
    rank: np.ndarray
    n_users: int

    def sum(self, values: np.ndarray | None = None) -> np.ndarray:
        return np.bincount(self.user, values, self.n_users)

    @property
    def counts(self) -> np.ndarray:
        return self.sum().clip(min=1)

    @property
    def ideal_rank(self) -> np.ndarray:
        return places(self.sum()) + 1


def _ndcg(targets: Targets, k: int) -> np.ndarray:
    found, ideal = (
        targets.sum((ranks <= k) / np.log2(ranks + 1))
        for ranks in (targets.rank, targets.ideal_rank)
    )
    return found / ideal.clip(min=1)


def _average_precision(targets: Targets, k: int) -> np.ndarray:
    precisions = (targets.rank <= k) * targets.ideal_rank / targets.rank
    return targets.sum(precisions) / targets.counts.clip(max=k)


# Each gives a value for every user.
ACCURACY_METRICS: dict[str, Callable[[Targets, int], np.ndarray]] = {
    "precision": lambda t, k: t.sum(t.rank <= k) / k,
    "recall": lambda t, k: t.sum(t.rank <= k) / t.counts,
    "hit_rate": lambda t, k: t.sum(t.rank <= k) > 0,
    "ndcg": _ndcg,
    "map": _average_precision,
    "mrr": lambda t, k: t.sum((t.rank <= k) * (t.ideal_rank == 1) / t.rank),
}
LIST_METRICS = (*ACCURACY_METRICS, "coverage", "novelty", "diversity")


@dataclass(frozen=True)
class Predictions:
    """Test rows' users, labels and predicted values."""

    user: np.ndarray
    label: np.ndarray
    value: np.ndarray
    n_users: int

    def sum(self, values: np.ndarray | None = None) -> np.ndarray:
        return np.bincount(self.user, values, self.n_users)


def _auc(rows: Predictions) -> Estimate:
    """Each row's part is its share of won pairs (DeLong et al. 1988). Ties count half."""
    positive = rows.label > 0
    if positive.all() or not positive.any():
        raise NothingToMeasureError("AUC needs both positive and negative test rows.")
    own_ranks = pd.Series(rows.value).groupby(positive).rank().to_numpy()
    alike = np.where(positive, positive.sum(), (~positive).sum())
    opposites_below = (stats.rankdata(rows.value) - own_ranks) / (len(positive) - alike)
    won = np.where(positive, opposites_below, 1 - opposites_below)
    # Each class has half of the weight, but moves the AUC in full: hence twice the deviation.
    parts = 2 * won - won[positive].mean()
    return Estimate(rows.sum(parts / alike), rows.sum(1 / alike))


def _user_auc(rows: Predictions) -> Estimate:
    ranks = pd.Series(rows.value).groupby(rows.user).rank().to_numpy()
    positives = rows.sum(rows.label)
    pairs = positives * rows.sum(1 - rows.label)
    if not pairs.any():
        raise NothingToMeasureError(
            "Per-user AUC needs a user with both positive and negative test rows."
        )
    wins = rows.sum(ranks * rows.label) - positives * (positives + 1) / 2
    return Estimate.mean_of(wins / pairs.clip(min=1), pairs > 0)


def _log_loss(rows: Predictions) -> Estimate:
    likelihoods = np.where(rows.label > 0, rows.value, 1 - rows.value)
    return Estimate(rows.sum(-np.log(likelihoods.clip(np.finfo(float).eps))), rows.sum())


def _calibration(rows: Predictions) -> Estimate:
    if not rows.label.any():
        raise NothingToMeasureError("Calibration needs a click in the test rows.")
    return Estimate(rows.sum(rows.value), rows.sum(rows.label))


def calibration_bins(labels: np.ndarray, predicted: np.ndarray, n_bins: int = 10) -> pd.DataFrame:
    """The mean `predicted` and `observed` rates, and the `rows`, in bins of equal size."""
    edges = np.quantile(predicted, np.linspace(0, 1, n_bins + 1)[1:-1])
    bins = pd.DataFrame({"predicted": predicted, "observed": labels}).groupby(
        np.searchsorted(edges, predicted)
    )
    return bins.mean().assign(rows=bins.size())


def _calibration_error(rows: Predictions) -> float:
    bins = calibration_bins(rows.label, rows.value)
    return float(np.average((bins["predicted"] - bins["observed"]).abs(), weights=bins["rows"]))


# What a model must predict, and the function. A plain float has no parts by user.
ROW_METRICS: dict[str, tuple[str | None, Callable[[Predictions], Estimate | float]]] = {
    "rmse": ("rating", lambda r: Estimate(r.sum(np.square(r.label - r.value)), r.sum(), 0.5)),
    "mae": ("rating", lambda r: Estimate(r.sum(np.abs(r.label - r.value)), r.sum())),
    "auc": (None, _auc),
    "user_auc": (None, _user_auc),
    "log_loss": ("click", _log_loss),
    "calibration": ("click", _calibration),
    "ece": ("click", _calibration_error),
}


@dataclass(frozen=True)
class Metric:
    """A parsed name such as "ndcg@10". `k` is 0 for a metric of rows."""

    kind: str
    k: int

    @classmethod
    def parse(cls, name: str) -> "Metric":
        if match := re.fullmatch(r"(\w+)(?:@([1-9][0-9]*))?", name.lower()):
            metric = cls(ALIASES.get(match[1], match[1]), int(match[2] or 0))
            if metric.kind in (LIST_METRICS if metric.k else ROW_METRICS):
                return metric
        known = ", ".join([*(f"{kind}@k" for kind in LIST_METRICS), *ROW_METRICS])
        raise ValueError(f"Unknown metric {name!r}. The metrics are: {known}")

    @property
    def needs(self) -> str | None:
        """What a model must predict: "rating", "click" or anything."""
        return None if self.k else ROW_METRICS[self.kind][0]

    def badness(self, value: float) -> float:
        """The value on a scale where lower is better."""
        if self.kind == "calibration":
            return abs(value - 1)
        return value if self.kind in LOWER_IS_BETTER else -value
