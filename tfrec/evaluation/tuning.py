"""`tune`: a search over a model's settings, on Optuna."""

import math
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import pandas as pd

from tfrec.data.dataset import Dataset
from tfrec.evaluation.comparison import VALIDATION_SHARE
from tfrec.evaluation.evaluate import evaluate, metric_names
from tfrec.evaluation.held_out import check_options
from tfrec.evaluation.metrics import Metric
from tfrec.evaluation.validation import hold_out
from tfrec.models.base import Recommender
from tfrec.progress import progress

DEFAULT_TRIALS = 20
RANDOM_TRIALS = 5  # before the sampler steers; Optuna's own 10 would take half of a small budget


def tune(
    kind: Callable[..., Recommender],
    data: Dataset,
    metric: str | None = None,
    trials: int | None = None,
    *,
    seconds: float | None = None,
    space: Mapping[str, Any] | None = None,
    seed: int = 0,
    **options: Any,
) -> Recommender:
    """Searches a model's settings on a validation split, and trains the best on all the data.

    The first trial is the model's defaults, which win any tie.

    Args:
        kind: A model's class, or a `functools.partial` of one, whose arguments then stay fixed.
        data: The training events. The latest are held out for validation, if they have times.
        metric: What to improve. By default, the first of `evaluate`'s.
        trials: The most settings to try. It is 20 if `seconds` is not given either.
        seconds: No trial starts after this long. The final training comes on top.
        space: By argument, a tuple of choices or a `tfrec.models.Range`, to search in place of
            the model's own `search_space`.
        seed: Seeds the search, and the split of data without times.
        **options: As in `evaluate`.

    Returns:
        The trained model. Its `trials` is a DataFrame of the settings tried, best first.
    """
    check_options(options)
    for name, budget in (("trials", trials), ("seconds", seconds)):
        if budget is not None and not budget > 0:
            raise ValueError(f"{name} must be above 0. Received: {budget}")
    limit = trials or (math.inf if seconds else DEFAULT_TRIALS)
    deadline = time.monotonic() + (seconds or math.inf)
    if space is None:
        declared = getattr(getattr(kind, "func", kind), "search_space", None)
        if declared is None:
            raise ValueError(f"{kind!r} declares no search_space. Give one as space=.")
        space = {n: x for n, x in declared.items() if n not in getattr(kind, "keywords", {})}
    train, validation = hold_out(data, VALIDATION_SHARE, seed)

    def measure(model: Recommender) -> float:
        model.fit(verbose=0)
        return evaluate(model, validation, name, **options)[name]

    model = kind(train)
    name = metric_names(model, metric, options)[0]
    badness = Metric.parse(name).badness
    defaults = {n: x for n, x in model.arguments.items() if n in space}
    tried, values = [defaults], [measure(model)]
    n_settings = math.prod(len(x) if _is_choice(x) else math.inf for x in space.values())
    n_settings += not all(_is_choice(x) and defaults.get(n) in x for n, x in space.items())
    with _study(seed) as study, progress(trials or 0, "Tuning", "trials") as advance:
        while len(tried) < min(limit, n_settings) and time.monotonic() < deadline:
            trial = study.ask()
            settings = _suggest(trial, space)
            if settings not in tried:
                tried.append(settings)
                try:
                    values.append(measure(kind(train, **settings)))
                except FloatingPointError:  # a setting that diverges loses, and the search goes on
                    values.append(math.nan)
                advance(1)
            value = values[tried.index(settings)]
            study.tell(trial, math.inf if math.isnan(value) else badness(value))

    table = pd.DataFrame(tried).assign(**{name: values}).rename_axis("trial")
    table = table.sort_values(name, key=lambda x: x.map(badness), kind="stable")
    model = kind(data, **tried[table.index[0]])
    model.fit(verbose=0)
    model.trials = table
    return model


@contextmanager
def _study(seed: int) -> Iterator[Any]:
    import optuna  # slow to import, and only needed here

    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    try:
        sampler = optuna.samplers.TPESampler(n_startup_trials=RANDOM_TRIALS, seed=seed)
        yield optuna.create_study(sampler=sampler)
    finally:
        optuna.logging.set_verbosity(verbosity)


def _is_choice(values: Any) -> bool:
    return not hasattr(values, "low")


def _suggest(trial: Any, space: Mapping[str, Any]) -> dict[str, Any]:
    settings = {}
    for name, values in space.items():
        if _is_choice(values):  # by index, since Optuna takes only plain values
            settings[name] = values[trial.suggest_categorical(name, range(len(values)))]
        else:
            whole = isinstance(values.low, int) and isinstance(values.high, int)
            suggest = trial.suggest_int if whole else trial.suggest_float
            settings[name] = suggest(name, values.low, values.high, log=values.log)
    return settings
