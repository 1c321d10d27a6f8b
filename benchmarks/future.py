"""Predicting what comes next: shops' later periods, next items and sessions."""

import time

import tfrec
from benchmarks import tasks
from benchmarks.harness import SEEDS, main, measure, peer, report


def _suited(task: tasks.Task, baselines: bool) -> dict:
    kinds = tfrec.models.MODELS.items()
    return {n: x for n, x in kinds if x.is_baseline == baselines and x.suits(task.train)}


def _in_period(kind, task: tasks.Task, seed: int) -> dict:
    """One model serves both figures."""
    started = time.perf_counter()
    model = kind(task.train, seed=seed)
    model.fit(verbose=0)
    seconds = time.perf_counter() - started
    (metric,) = task.metrics
    return {
        view: tfrec.evaluate(model, task.test, metric, exclude_seen=new)[metric]
        for view, new in (("with repeats", False), ("new items", True))
    } | {"seconds": seconds}


def _mean(results: list[dict]) -> dict:
    return {name: sum(x[name] for x in results) / len(results) for name in results[0]}


def _shops(baselines: bool, seeds: tuple[int, ...]) -> None:
    for shop in tasks.PERIOD_DAYS:
        periods = tasks.periods(shop)
        for name, kind in _suited(periods[0], baselines).items():
            runs = (_mean([_in_period(kind, task, seed) for task in periods]) for seed in seeds)
            report(f"{shop}, {name}", runs)


def shop_peers() -> None:
    for shop, days in tasks.PERIOD_DAYS.items():
        results = [peer("future.shop_peers", task, days=days) for task in tasks.periods(shop)]
        for name in results[0]:
            report(f"{shop}, {name}", _mean([period[name] for period in results]))


def shop_baselines() -> None:
    _shops(baselines=True, seeds=SEEDS[:1])


def shop_models() -> None:
    _shops(baselines=False, seeds=SEEDS)


def next_items() -> None:
    for label, task in {
        "ML-1M": tasks.next_item("ML-1M"),
        "Beauty": tasks.next_item("Beauty"),
        "Beauty, ids alone": tasks.next_item("Beauty", features=False),
        "Diginetica": tasks.diginetica(),
    }.items():
        report(f"{label}, Popularity", measure(tfrec.models.Popularity, task))
        kind = tfrec.models.NextItem
        report(f"{label}, NextItem", (measure(kind, task, seed=seed) for seed in SEEDS))


if __name__ == "__main__":
    main(shop_peers, shop_baselines, shop_models, next_items)
