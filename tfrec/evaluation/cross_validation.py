"""k-fold cross-validation."""

from collections.abc import Callable, Iterable
from typing import Any

import pandas as pd

from tfrec.data.dataset import Dataset
from tfrec.evaluation.evaluate import evaluate
from tfrec.models.base import Recommender


def cross_validate(
    build: Callable[[Dataset], Recommender],
    data: Dataset,
    metrics: Iterable[str] | None = None,
    folds: int = 5,
    seed: int = 0,
    **fit_options: Any,
) -> pd.DataFrame:
    """Trains and evaluates a new model on each of several random folds.

    Args:
        build: Makes a model from a training split: a model's class, or a function.
        data: All the events.
        metrics: As in `evaluate`.
        folds: The number of folds.
        seed: Seeds the folds.
        **fit_options: Arguments of `fit`.

    Returns:
        A row for each fold and a column for each metric.
    """
    rows = []
    fit_options.setdefault("verbose", 0)
    for train, test in data.folds(folds, seed):
        model = build(train)
        model.fit(**fit_options)
        rows.append(evaluate(model, test, metrics))
    return pd.DataFrame(rows, pd.RangeIndex(1, folds + 1, name="fold"))
