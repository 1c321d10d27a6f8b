"""`extend` and `fit` beside training anew."""

import tempfile
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

import tfrec
from benchmarks import generated, tasks
from benchmarks.harness import main, report
from benchmarks.timing import TEST_SHARE
from tfrec.models import AFM, ALS, CDL, DUMN, KTGAN, NextItem

JOBS = (
    (AFM, lambda: tasks.ratings(1, True)),
    (CDL, lambda: tasks.film_text("title", "genres", "tags")),
    (DUMN, lambda: tasks.clicks("KuaiRand")),
    (KTGAN, lambda: tasks.likes("Last.fm")),
    (ALS, lambda: replace(tasks.likes("Last.fm"), options={})),
    (NextItem, lambda: tasks.period("Online Retail")),
)


def generated_task(name: str, metrics: list[str]) -> tasks.Task:
    with tempfile.TemporaryDirectory() as folder:
        generated.write(generated.SHAPES["1m"], Path(folder))
        tables = [tfrec.read_table(f"{folder}/{part}.csv") for part in ("events", "items")]
    return tasks.Task(*generated.dataset(name, *tables).split_by_time(TEST_SHARE), metrics)


def trained(make, *arguments, **options):
    started = time.perf_counter()
    model = make(*arguments, **options)
    model.fit(verbose=0)
    return model, time.perf_counter() - started


def last_tenth(jobs=JOBS):
    """The latest tenth of the training events, or a random one where there are no times."""
    for kind, make_task in jobs:
        task = make_task()
        old, new = (
            task.train.split_by_time(0.1)
            if task.train.columns.time
            else task.train.split_random(0.1)
        )
        before, _ = trained(kind, old, **task.options)
        runs = {
            "anew": trained(kind, task.train, **task.options),
            "updated": trained(before.extend, new),
        }
        for label, (model, seconds) in runs.items():
            found = tfrec.evaluate(model, task.test, task.metrics, **task.scoring)
            report(f"{kind.__name__}, {label}", found | {"seconds": seconds})


def a_million():
    """On a log that is large enough for tracing to be a small part of an update."""
    metrics = {AFM: ["rmse", "recall@100"], DUMN: ["auc"]}
    last_tenth([(kind, partial(generated_task, kind.__name__, x)) for kind, x in metrics.items()])


def idle_users():
    """Half the users stop. The others' events arrive over six updates."""
    for kind, task in (
        (AFM, tasks.ratings(1)),
        (CDL, tasks.film_text("title", "genres", "tags")),
        (DUMN, tasks.clicks("movie feedback")),
        (KTGAN, tasks.likes("Last.fm")),
    ):
        user = task.train.columns.user
        night = (
            np.random.default_rng(0).integers(-5, 7, len(task.train)).clip(0)
            * (task.train.interactions[user] % 2).to_numpy()
        )
        idle, _ = task.test.split((task.test.interactions[user] % 2 == 1).to_numpy())
        model, _ = trained(kind, task.train.split(night > 0)[0], **task.options)
        report(f"{kind.__name__}, idle users before", tfrec.evaluate(model, idle, task.metrics))
        for number in range(1, 7):
            model = model.extend(task.train.split(night == number)[1])
            model.fit(verbose=0)
        report(f"{kind.__name__}, after six updates", tfrec.evaluate(model, idle, task.metrics))


if __name__ == "__main__":
    main(last_tenth, a_million, idle_users)
