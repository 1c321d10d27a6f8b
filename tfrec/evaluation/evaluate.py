"""`evaluate` and `Evaluation`: a model's metrics on a test split."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from tfrec.data.dataset import Dataset
from tfrec.evaluation.held_out import HeldOut
from tfrec.evaluation.lists import ListResults
from tfrec.evaluation.metrics import (
    ROW_METRICS,
    Estimate,
    Metric,
    NothingToMeasureError,
    Predictions,
)
from tfrec.evaluation.significance import interval, paired_p_value
from tfrec.models.base import Recommender

POOLED = ("auc", "ece", "coverage")  # these have no value for one user


def metric_names(
    model: Recommender, metrics: Iterable[str] | None, options: dict[str, Any]
) -> list[str]:
    """The names that were given, or a few that suit the model."""
    if names := [metrics] if isinstance(metrics, str) else list(metrics or []):
        return names
    predicts = model.predicts if options.get("history") is None else "score"
    if predicts == "click":
        return ["auc", "log_loss", "calibration"]
    return ["rmse", "mae"] * (predicts == "rating") + ["ndcg@10", "recall@10"]


def supports(model: Recommender, metric: str) -> bool:
    """False for a metric of ratings or clicks that the model does not predict."""
    return Metric.parse(metric).needs in (None, model.predicts)


def evaluate(
    model: Recommender,
    test: Dataset | pd.DataFrame,
    metrics: Iterable[str] | None = None,
    **options: Any,
) -> dict[str, float]:
    """Measures a model on events that it does not hold.

    Lists are made over the whole catalogue, for the users who have a target: a positive test row
    that the filters would let into the list. A target that the model does not know is a miss.

    Args:
        model: A fitted model.
        test: The test split, or rows under the training column names.
        metrics: Of lists, "precision@k", "recall@k", "hit_rate@k", "ndcg@k", "map@k", "mrr@k",
            "coverage@k", "novelty@k" and "diversity@k". Of ratings, "rmse" and "mae". Of clicks,
            "auc", "user_auc", "log_loss", "calibration" (predicted over observed clicks) and
            "ece". By default, a few that suit the model.
        **options: How lists are made, as in `recommend`: `exclude_seen`, `candidates`, `exclude`,
            `history`, `where`, `at_most`, `boost` and `at`. If the test rows are interleaved in
            time with the model's events, `at` is "any" by default.

    Returns:
        Each metric's value, under the name that was given.
    """
    return Evaluation(model, test, metrics, **options).metrics


class Evaluation:
    """What `evaluate` finds, in detail. It takes the same arguments.

    Attributes:
        metrics: Each metric's value.

    Examples:
        >>> result = Evaluation(model, test, ["ndcg@10"])
        >>> result.intervals(), result.by_user(), result.by_segment()
    """

    def __init__(
        self,
        model: Recommender,
        test: Dataset | pd.DataFrame,
        metrics: Iterable[str] | None = None,
        **options: Any,
    ) -> None:
        self._parsed = {name: Metric.parse(name) for name in metric_names(model, metrics, options)}
        for name, metric in self._parsed.items():
            if not supports(model, name):
                raise ValueError(
                    f"{name} needs a model that predicts {metric.needs}s, and this one does not."
                )
            if not metric.k and options.get("history") is not None:
                raise ValueError(f"history is for metrics of lists, and {name} is one of rows.")
        held_out = HeldOut(model, test, options)
        self._user_ids = held_out.user_ids
        self._segments, self._new_items = held_out.user_segments(), held_out.new_items()
        self._rows = held_out.rows.assign(owner=held_out.owner)
        if not all(metric.k for metric in self._parsed.values()):
            self._rows["prediction"] = model.predict(held_out.test).astype(np.float64)
        of_lists = {metric for metric in self._parsed.values() if metric.k}
        self._lists = ListResults(held_out, of_lists) if of_lists else None
        self._estimates = {name: self._estimate(name) for name in self._parsed}
        self.metrics = {name: float(estimate) for name, estimate in self._estimates.items()}

    def __repr__(self) -> str:
        return self.intervals().round(4).to_string()

    def intervals(self) -> pd.DataFrame:
        """Each metric's `value`, and the `low` and `high` ends of its 95% bootstrap interval."""
        rows = {
            name: (float(x), *(interval(x) if isinstance(x, Estimate) else (np.nan, np.nan)))
            for name, x in self._estimates.items()
        }
        return pd.DataFrame(rows, ["value", "low", "high"]).T.rename_axis("metric")

    def by_user(self) -> pd.DataFrame:
        """Each test user's `segment` and metrics, with NaN where the user is not counted.

        AUC, ECE and coverage have no value for one user, and are left out.
        """
        values = {
            name: x.from_sums(x.totals, x.weights)
            for name, x in self._estimates.items()
            if isinstance(x, Estimate) and self._parsed[name].kind not in POOLED
        }
        return pd.DataFrame({"segment": self._segments} | values, self._user_ids)

    def by_segment(self) -> pd.DataFrame:
        """The metrics but coverage for new, light and heavy users, and for new items.

        `users` counts those whom the first metric counts. Empty segments are left out.
        """
        names = [name for name, metric in self._parsed.items() if metric.kind != "coverage"]
        segments = {
            f"{name} users": ("owner", self._segments == name) for name in ("new", "light", "heavy")
        }
        rows: dict[str, dict[str, float]] = {}
        for segment, members in (segments | {"new items": ("item", self._new_items)}).items():
            for name in names:
                with suppress(NothingToMeasureError):
                    value = float(self._estimate(name, members))
                    users = self._cases(name, members)["owner"].nunique()
                    rows.setdefault(segment, {"users": users})[name] = value
        table = pd.DataFrame.from_dict(rows, orient="index").reindex(columns=["users", *names])
        return table.rename_axis("segment")

    def p_values(self, other: "Evaluation") -> dict[str, float]:
        """For each metric, a paired test against another model's evaluation on the same rows.

        A small value says that chance would rarely give so large a gap, in either direction.
        """
        if not self._user_ids.equals(other._user_ids):
            raise ValueError("A paired test needs two evaluations on the same test rows.")
        return {
            name: paired_p_value(ours, theirs)
            for name, ours in self._estimates.items()
            if isinstance(ours, Estimate)
            and isinstance(theirs := other._estimates.get(name), Estimate)
        }

    def _cases(self, name: str, members: tuple[str, np.ndarray] | None) -> pd.DataFrame:
        """The metric's targets or rows. `members` is a column, and a mask over its values."""
        cases = self._lists.targets if self._lists and self._parsed[name].k else self._rows
        return cases if members is None else cases[members[1][cases[members[0]]]]

    def _estimate(
        self, name: str, members: tuple[str, np.ndarray] | None = None
    ) -> Estimate | float:
        metric, cases = self._parsed[name], self._cases(name, members)
        if self._lists and metric.k:
            return self._lists.estimate(metric, cases)
        label = metric.needs or ("click" if "click" in cases else "positive")
        if label not in cases or cases[label].isna().all():
            raise NothingToMeasureError(f"{name} needs {label}s in the test data.")
        cases = cases[cases[label].notna()]
        owners, predictions = cases["owner"].to_numpy(), cases["prediction"].to_numpy()
        rows = Predictions(owners, cases[label].to_numpy(float), predictions, len(self._user_ids))
        return ROW_METRICS[metric.kind][1](rows)
