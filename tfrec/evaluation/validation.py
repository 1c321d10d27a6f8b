"""Training and testing on several splits: `backtest` and `cross_validate`."""

from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from tfrec.data.dataset import Dataset
from tfrec.evaluation.evaluate import evaluate
from tfrec.evaluation.held_out import OPTIONS
from tfrec.models.base import Recommender

Builder = Callable[[Dataset], Recommender]
Split = tuple[Dataset, Dataset]


def hold_out(data: Dataset, test_size: float = 0.2, seed: int = 0) -> Split:
    """Holds out the latest rows, or random ones if the data has no times."""
    if "time" in data.parsed:
        return data.split_by_time(test_size)
    return data.split_random(test_size, seed)


def backtest(
    build: Builder,
    data: Dataset,
    metrics: Iterable[str] | None = None,
    period: Any = "28D",
    folds: int = 3,
    **options: Any,
) -> pd.DataFrame:
    """Tests on each of the last periods, with a new model trained on all that came before it.

    Args:
        build: Makes a model from a training split: a model's class, or a function.
        data: All the events, with their times.
        metrics: As in `evaluate`.
        period: A length of time, such as "7D" or a `Timedelta`. The last period ends with the
            newest event.
        folds: The number of periods.
        **options: Options of `evaluate`. Any others are arguments of `fit`.

    Returns:
        A row for each period, oldest first, and a column for each metric.
    """
    if "time" not in data.parsed:
        raise ValueError("backtest needs a time column. Without one, use cross_validate.")
    if folds < 1:
        raise ValueError(f"folds must be at least 1. Received: {folds}")
    length, times = _seconds(period), data.parsed["time"]
    if not len(times) or np.ptp(times) < folds * length:
        span = pd.Timedelta(seconds=round(np.ptp(times)) if len(times) else 0)
        raise ValueError(
            f"The data spans {span}, so {folds} periods of {period} leave nothing to train on. "
            "Use a shorter period or fewer folds."
        )
    cuts = times.max() - length * np.arange(folds, -1, -1)
    periods = pd.IntervalIndex.from_breaks(pd.to_datetime(cuts, unit="s"), name="period")
    empty = periods[np.diff(np.searchsorted(np.sort(times), cuts, side="right")) == 0]
    if len(empty):
        raise ValueError(f"The period {empty[0]} has no events to test on. Use a longer period.")
    return _results(build, _splits_after(data, cuts), metrics, options).set_index(periods)


def cross_validate(
    build: Builder,
    data: Dataset,
    metrics: Iterable[str] | None = None,
    folds: int = 5,
    seed: int | None = None,
    **options: Any,
) -> pd.DataFrame:
    """Trains and evaluates a new model on each of several folds.

    Data with times is cut into `folds + 1` successive parts of about equal size, and each but the
    first is tested after training on those before it. Other data gets random folds.

    Args:
        build: Makes a model from a training split: a model's class, or a function.
        data: All the events.
        metrics: As in `evaluate`.
        folds: The number of folds.
        seed: Asks for random folds even if the data has times, and seeds them.
        **options: Options of `evaluate`. Any others are arguments of `fit`.

    Returns:
        A row for each fold and a column for each metric.
    """
    if "time" in data.parsed and seed is None:
        splits = _splits_after(data, _even_cuts(data.parsed["time"], folds))
    else:
        splits = data.folds(folds, seed or 0)
    table = _results(build, splits, metrics, options)
    return table.set_index(pd.RangeIndex(1, folds + 1, name="fold"))


def _seconds(period: Any) -> float:
    # pandas would read a bare number as nanoseconds.
    has_unit = pd.isna(pd.to_numeric(str(period), errors="coerce"))
    length = pd.to_timedelta(period, errors="coerce") if has_unit else pd.NaT
    if not length.total_seconds() > 0:
        raise ValueError(f'period must be a length of time, such as "28D". Received: {period!r}')
    return length.total_seconds()


def _even_cuts(times: np.ndarray, folds: int) -> np.ndarray:
    """The last time of each of `folds + 1` parts. Rows of one time stay in one part."""
    distinct, counts = np.unique(times, return_counts=True)
    if not 2 <= folds < len(distinct):
        raise ValueError(
            f"folds must be at least 2, and below the data's {len(distinct):,} distinct times. "
            f"Received: {folds}. For random folds, give a seed."
        )
    part = np.arange(folds + 1)
    ends = np.searchsorted(np.cumsum(counts), (part + 1) * len(times) / (folds + 1))
    # Where many rows tie, this leaves each part at least one time of its own.
    return distinct[np.maximum.accumulate(ends - part).clip(max=len(distinct) - 1 - folds) + part]


def _splits_after(data: Dataset, cuts: np.ndarray) -> Iterator[Split]:
    for start, end in pairwise(cuts):
        so_far = data.split(data.log.times > end)[0]
        yield so_far.split(so_far.log.times > start)


def _results(
    build: Builder, splits: Iterable[Split], metrics: Iterable[str] | None, options: dict[str, Any]
) -> pd.DataFrame:
    names = [metrics] if isinstance(metrics, str) else list(metrics or [])
    scoring = {name: value for name, value in options.items() if name in OPTIONS}
    fitting = {name: value for name, value in options.items() if name not in OPTIONS}
    fitting.setdefault("verbose", 0)
    rows = []
    for train, test in splits:
        model = build(train)
        model.fit(**fitting)
        rows.append(evaluate(model, test, names, **scoring))
    return pd.DataFrame(rows)
