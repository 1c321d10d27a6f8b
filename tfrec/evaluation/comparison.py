"""`compare` and `choose`: which model should I use?"""

import inspect
import time
import warnings
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

import pandas as pd

from tfrec.data.dataset import Dataset
from tfrec.evaluation.evaluate import Evaluation, metric_names, supports
from tfrec.evaluation.held_out import HeldOut
from tfrec.evaluation.metrics import Metric, NothingToMeasureError
from tfrec.evaluation.significance import LEVEL
from tfrec.evaluation.table import DETAILS, WITH_REPEATS, Comparison
from tfrec.evaluation.validation import Builder, hold_out
from tfrec.models import MODELS, Popularity, Recommender
from tfrec.progress import progress

REPEAT_SHARE = 0.05  # of the positive test pairs: fewer repeats than this get no columns
VALIDATION_SHARE = 0.15


def compare(
    train: Dataset,
    test: Dataset,
    metrics: Iterable[str] | None = None,
    models: Mapping[str, Builder] | None = None,
    tags: str | None = None,
    **options: Any,
) -> Comparison:
    """Trains each model and baseline that suits the data, and says whether a lead is real.

    Where repeats are a real share of the test and `exclude_seen` is not given, a list metric such
    as `ndcg@10` is for items that are new to the user, and `ndcg@10 with repeats` stands beside it.

    Args:
        train: The training split.
        test: The test split.
        metrics: As in `evaluate`. One that a model can't give is NaN in its row.
        models: By name, the functions or classes that build the models to set beside the baselines.
        tags: The feature that holds tags, for KTGAN.
        **options: As in `evaluate`.

    Returns:
        A row for each model, best first by the first metric: see `Comparison`.
    """
    baselines, builders = _builders(train, models, tags)
    plain = Popularity(train)
    names = metric_names(plain, metrics, options)
    of_lists = [name for name in names if Metric.parse(name).k]
    if not metrics and not of_lists:
        of_lists = ["ndcg@10"]
        names += of_lists
    views = _views(HeldOut(plain, test, options), names, of_lists)
    found: dict[str, dict[str, Evaluation]] = {"": {}, WITH_REPEATS: {}}
    seconds = {}
    with progress(len(builders), "Comparing", "models") as advance, warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".* can't use ")
        for name, build in builders.items():
            started = time.perf_counter()
            model = build(train)
            model.fit(verbose=0)
            seconds[name] = time.perf_counter() - started
            for suffix, (wanted, scoring) in views.items():
                if usable := [metric for metric in wanted if supports(model, metric)]:
                    found[suffix][name] = Evaluation(model, test, usable, **scoring)
            advance(1)

    columns = {name: _column(name, found[""], baselines) for name in names}
    if WITH_REPEATS in views:
        columns |= {x + WITH_REPEATS: _column(x, found[WITH_REPEATS], baselines) for x in of_lists}
    cells = {name: column["value"] for name, column in columns.items()} | {"seconds": seconds}
    cells |= {f"{name} {part}": x[part] for name, x in columns.items() for part in DETAILS}
    rows = pd.DataFrame(cells, pd.Index(builders, name="model"))
    keys = [name for name in (names[0], names[0] + WITH_REPEATS) if name in rows]
    badness = Metric.parse(names[0]).badness
    table = Comparison(rows.sort_values(keys, key=lambda x: x.map(badness), kind="stable"))
    table.evaluations, table.with_repeats = found[""], found[WITH_REPEATS]
    return table


def choose(
    data: Dataset,
    metric: str | None = None,
    models: Mapping[str, Builder] | None = None,
    tags: str | None = None,
    **options: Any,
) -> tuple[Recommender, Comparison]:
    """Compares models on a validation split of the data, and trains the winner on all of it.

    Args:
        data: The events to choose and train on. The latest are held out, if they have times.
        metric: What to choose by. By default, the first of `evaluate`'s.
        models: As in `compare`, and so are `tags` and the `options`.

    Returns:
        The trained model, and the comparison whose first row it is.
    """
    table = compare(*hold_out(data, VALIDATION_SHARE), metric, models, tags, **options)
    if not table.evaluations and not table.with_repeats:
        raise ValueError(f"No model gives {metric} on this data.")
    model = _builders(data, models, tags)[1][table.index[0]](data)
    model.fit(verbose=0)
    return model, table


def _builders(
    data: Dataset, models: Mapping[str, Builder] | None, tags: str | None
) -> tuple[list[str], dict[str, Builder]]:
    """The baselines' names, and all the builders. Baselines are quick, and so come first."""
    suited = {name: kind for name, kind in MODELS.items() if kind.suits(data)}
    baselines = {name: kind for name, kind in suited.items() if kind.is_baseline}
    if models is None:
        models = {name: _with_tags(kind, tags) for name, kind in suited.items()}
    return list(baselines), {**baselines, **models}


def _with_tags(kind: Any, tags: str | None) -> Builder:
    return (
        partial(kind, tags=tags) if "tags" in inspect.signature(kind.__init__).parameters else kind
    )


def _views(
    held_out: HeldOut, names: list[str], of_lists: list[str]
) -> dict[str, tuple[list[str], dict[str, Any]]]:
    """By the suffix of their columns, the metrics and options of each evaluation of a model."""
    options = held_out.options
    if not of_lists or "exclude_seen" in options or not held_out.liked["repeat"].any():
        return {"": (names, options)}
    try:
        held_out.targets()
    except NothingToMeasureError:  # the test has only repeats
        names = [name for name in names if name not in of_lists]
    views = {"": (names, options)}
    if held_out.liked["repeat"].mean() >= REPEAT_SHARE or of_lists[0] not in names:
        views[WITH_REPEATS] = (of_lists, options | {"exclude_seen": False})
    return views


def _column(metric: str, found: dict[str, Evaluation], baselines: list[str]) -> pd.DataFrame:
    """Each model's value of a metric, with its interval and its test against the best baseline."""
    found = {name: result for name, result in found.items() if metric in result.metrics}
    badness = {name: Metric.parse(metric).badness(x.metrics[metric]) for name, x in found.items()}
    best = min((name for name in baselines if name in found), key=badness.__getitem__, default=None)
    rows: dict[str, dict[str, Any]] = {}
    for name, result in found.items():
        row = rows[name] = result.intervals().loc[metric].to_dict()
        if name == best:
            row["verdict"] = "best baseline"
        elif best and (p := result.p_values(found[best]).get(metric)) is not None:
            side = "beats" if badness[name] < badness[best] else "loses to"
            row |= {"p": p, "verdict": f"{side if p < 1 - LEVEL else 'level with'} {best}"}
    return pd.DataFrame.from_dict(rows, orient="index").reindex(columns=["value", *DETAILS])
