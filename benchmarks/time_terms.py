"""What each of the time terms adds on the shops' last periods, and what they cost."""

import time
from collections.abc import Iterator
from unittest.mock import patch

import numpy as np
import pandas as pd

import tfrec
from benchmarks import tasks
from benchmarks.harness import main, report
from tfrec.models import AFM, CDL, KTGAN
from tfrec.models.time_terms import learning, weighing

FIRST_SOLD_K = 100


def scores(model: tfrec.models.Recommender, task: tasks.Task) -> dict:
    item = task.test.columns.item
    sold = task.test.interactions[item].isin(task.train.interactions[item])
    found = {
        view: tfrec.evaluate(model, task.test, "ndcg@10", exclude_seen=new)["ndcg@10"]
        for view, new in (("with repeats", False), ("new items", True))
    }
    recall = f"recall@{FIRST_SOLD_K}"
    return found | {"first sold": tfrec.evaluate(model, task.test.split(sold)[0], recall)[recall]}


def all_time_count(trend: tfrec.layers.Trend, *_: object) -> np.ndarray:
    return np.eye(trend.kernel.shape[0])[0]


def variants(kind: type, task: tasks.Task, ablate: bool) -> Iterator[tuple[str, dict]]:
    """The model is trained once, since the terms don't change its own weights."""
    model, fit_terms, kept = kind(task.train), learning.fit_terms, {}
    terms = model.time_terms
    own = [x for x in model.weights if not any(x is y for y in terms.weights)]

    def remember(*arguments: object) -> None:
        kept.update(arguments=arguments, rehearsed=[x.numpy() for x in own])
        fit_terms(*arguments)

    def assign(values: list) -> None:
        for weight, value in zip(own, values, strict=True):
            weight.assign(value)

    def refitted(values: list) -> dict:
        assign(values)
        fit_terms(*kept["arguments"])
        assign(trained)
        learning.catch_up(model, terms)
        return scores(model, task)

    with patch.object(learning, "fit_terms", remember):
        model.fit(verbose=0)
    trained, fitted = [x.numpy() for x in own], terms.get_weights()
    yield "all terms", scores(model, task)
    if ablate:
        with patch.object(weighing, "FADE_RATES", (0.0,)):
            yield "no fade", refitted(kept["rehearsed"])
        with patch.object(learning, "fit_trend", all_time_count):
            yield "all-time counts for the trend", refitted(kept["rehearsed"])
        yield "fitted on events that the model has seen", refitted(trained)
        terms.set_weights(fitted)
        terms.repeat.bias.assign(0)
    terms.count_rule.assign([0, 0])
    if ablate:
        model.weights_changed()
        yield "no repeat term", scores(model, task)
    terms.set_clock(None)
    model.weights_changed()
    yield "the trained model alone", scores(model, task)


def _report(shop: str, kind: type, ablate: bool) -> None:
    periods = [dict(variants(kind, task, ablate)) for task in tasks.periods(shop)]
    for name in periods[0]:
        mean = pd.DataFrame([period[name] for period in periods]).mean()
        report(f"{shop}, {kind.__name__}, {name}", mean.to_dict())


def ablation() -> None:
    for shop in tasks.PERIOD_DAYS:
        _report(shop, AFM, ablate=True)


def other_models() -> None:
    for shop in tasks.PERIOD_DAYS:
        for kind in (CDL, KTGAN):
            _report(shop, kind, ablate=False)


def fit_seconds(kind: type, data: tfrec.Dataset) -> dict:
    seconds = {}
    for label, learns_time in (("with", True), ("without", False)):
        started = time.perf_counter()
        kind(data, learns_time=learns_time).fit(verbose=0)
        seconds[label] = time.perf_counter() - started
    return seconds | {"ratio": seconds["with"] / seconds["without"]}


def fit_time() -> None:
    shop = tfrec.datasets.shop().purchase_data()
    AFM(shop).fit(epochs=1, verbose=0)  # TensorFlow's own first calls
    for name, data in (
        ("generated shop", shop),
        ("Online Retail", tasks.period("Online Retail").train),
    ):
        for kind in (AFM, CDL):
            report(f"{name}, {kind.__name__}", fit_seconds(kind, data))


if __name__ == "__main__":
    main(ablation, other_models, fit_time)
