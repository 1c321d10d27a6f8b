"""`compare`: which model should I use?"""

import inspect
import time
import warnings
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

import pandas as pd

from tfrec.data.dataset import Dataset
from tfrec.evaluation.evaluate import default_metrics, evaluate, supports
from tfrec.models import AFM, CDL, DUMN, KTGAN, Popularity, Recommender
from tfrec.progress import progress

Builder = Callable[[Dataset], Recommender]


def compare(
    train: Dataset,
    test: Dataset,
    metrics: Iterable[str] | None = None,
    models: Mapping[str, Builder] | None = None,
    tags: str | None = None,
) -> pd.DataFrame:
    """Trains each model that suits the data, and measures it beside popularity.

    Args:
        train: The training split.
        test: The test split.
        metrics: As in `evaluate`. One that a model can't give is NaN in its row.
        models: By name, the functions or classes that build the models to use instead.
        tags: The feature that holds tags, for KTGAN.

    Returns:
        A row for each model, best first by the first metric, with the seconds that it trained for.
    """
    if models is None:
        suited = [kind for kind in (AFM, CDL, DUMN, KTGAN) if kind.suits(train)]
        models = {kind.__name__: _with_tags(kind, tags) for kind in suited}
    builders, rows = {"Popularity": Popularity, **models}, {}
    names = [metrics] if isinstance(metrics, str) else list(metrics or [])
    with progress(len(builders), "Comparing", "models") as advance, warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".* can't use ")
        for name, build in builders.items():
            started = time.perf_counter()
            model = build(train)
            model.fit(verbose=0)
            seconds = time.perf_counter() - started
            names = names or list(dict.fromkeys([*default_metrics(model), "ndcg@10"]))
            usable = [metric for metric in names if supports(model, metric)]
            rows[name] = (evaluate(model, test, usable) if usable else {}) | {"seconds": seconds}
            advance(1)
    table = pd.DataFrame.from_dict(rows, orient="index").reindex(columns=[*names, "seconds"])
    lower_is_better = names[0].lower() in ("rmse", "mae", "log_loss", "logloss", "ece")
    return table.sort_values(names[0], ascending=lower_is_better).rename_axis("model")


def _with_tags(kind: Any, tags: str | None) -> Builder:
    options: dict = {"tags": tags} if "tags" in inspect.signature(kind.__init__).parameters else {}
    return partial(kind, **options)
