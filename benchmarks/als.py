"""ALS beside implicit's: accuracy with default settings, and speed with the same settings."""

import tempfile
import time

import numpy as np
import pandas as pd

import tfrec
from benchmarks import generated, tasks
from benchmarks.harness import SEEDS, main, measure, report, run_peer
from benchmarks.timing import TEST_SHARE
from tfrec.models import ALS

TEST_USERS = 2_000


def accuracy():
    """implicit's figures on these tasks come from the benchmarks of the other models."""
    for name, task in (
        ("ML-100K, fold 1, lists", lambda seed: tasks.ratings(1)),
        ("Last.fm", lambda seed: tasks.likes("Last.fm", 1, seed)),
        ("citeulike-t, P=10", lambda seed: tasks.articles(10, seed)),
        ("Yelp", tasks.yelp),
    ):
        plain = (tasks.Task(x.train, x.test, x.metrics) for x in map(task, SEEDS))
        report(name, (measure(ALS, x, seed=seed) for seed, x in enumerate(plain)))
    results = []
    for task in tasks.periods("Online Retail"):
        model = ALS(task.train)
        model.fit(verbose=0)
        results.append(
            {
                view: tfrec.evaluate(model, task.test, "ndcg@10", exclude_seen=new)["ndcg@10"]
                for view, new in (("with repeats", False), ("new items", True))
            }
        )
    report("Online Retail, ndcg@10 over three periods", results)


def generated_split(size):
    """Events without times, and for some users the held-out ones whose item is new to them."""
    users, items = generated.choices(generated.SHAPES[size], np.random.default_rng(0))
    events, n_test = pd.DataFrame({"user": users, "item": items}), int(TEST_SHARE * len(users))
    train, test = events[n_test:], events[:n_test]
    test = test[test["user"].isin(test["user"].unique()[:TEST_USERS])]
    test = test[test["user"].isin(train["user"]) & test["item"].isin(train["item"])]
    seen = train[train["user"].isin(test["user"])]
    return train, test[~pd.MultiIndex.from_frame(test).isin(pd.MultiIndex.from_frame(seen))]


def run_implicit(train, test, **settings):
    with tempfile.TemporaryDirectory() as folder:
        train.to_parquet(f"{folder}/train.parquet")
        test.to_parquet(f"{folder}/test.parquet")
        return run_peer("als.implicit", folder, **settings)


def speed(sizes=("1m", "10m")):
    """From a DataFrame to a trained model, on all cores. Run it alone."""
    for size in sizes:
        train, test = generated_split(size)
        started, cpu_started = time.perf_counter(), time.process_time()
        model = ALS(tfrec.Dataset(train))
        sweeps = len(model.fit(verbose=0).epoch)
        ours = {
            "seconds": time.perf_counter() - started,
            "CPU seconds": time.process_time() - cpu_started,
        }
        report(f"{size}, ALS", ours | tfrec.evaluate(model, tfrec.Dataset(test), "recall@100"))

        settings = {
            "dim": model.arguments["dim"],
            "penalty": float(model.penalty.numpy()),
            "unobserved": float(model.unobserved.numpy()),
            "sweeps": sweeps,
        }
        theirs = report(f"{size}, implicit", run_implicit(train, test, **settings))
        report(f"{size}, ours over implicit's", {name: ours[name] / theirs[name] for name in ours})


if __name__ == "__main__":
    main(speed, accuracy)
