"""DUMN beside DeepCTR's DIN and BST, and LightGBM."""

import tempfile
import time

import keras
import numpy as np
from sklearn.metrics import roc_auc_score

import tfrec
from benchmarks import dumn_variants as variants
from benchmarks import planted, tasks
from benchmarks.harness import SEEDS, main, measure, peer, report
from benchmarks.timing import latencies
from tfrec.export.archive import session
from tfrec.models import DUMN

LOGS = ("KuaiRand", "movie feedback")
VARIANTS = {
    "all parts": (DUMN, {}),
    "no orthogonal mapping": (DUMN, {"orthogonal": False}),
    "no memory": (DUMN, {"memory": False}),
    "a shared memory alone": (DUMN, {"memory": "shared", "triplet": 0.02, "slots": 64}),
    "a window of 10": (DUMN, {"history": 10}),
    "a window of 10, no memory": (DUMN, {"history": 10, "memory": False}),
    "a window of 1,000, no memory": (DUMN, {"history": 1_000, "memory": False}),
    "no likes or dislikes": (DUMN, {"feedback": ["click", "unclick"]}),
    "one memory": (variants.OneMemory, {}),
    "one merged history": (variants.MergedHistory, {}),
    "no gate": (DUMN, {"fusion": variants.Concatenation()}),
}


def accuracy():
    for name in LOGS:
        task = tasks.clicks(name)
        report(f"{name}, DUMN", (measure(DUMN, task, seed=seed) for seed in SEEDS))
        report(f"{name}, LightGBM", peer("clicks.lightgbm", task))
    report(
        "KuaiRand, DIN",
        peer("clicks.deepctr", tasks.clicks("KuaiRand"), model="DIN", most_epochs=2),
    )


def speed():
    """On movie feedback, whose histories are long."""
    task, stamps = tasks.clicks("movie feedback"), []
    model = DUMN(task.train)
    model.fit(
        verbose=0,
        callbacks=[
            keras.callbacks.LambdaCallback(
                on_epoch_end=lambda *_: stamps.append(time.perf_counter())
            )
        ],
    )
    user = task.train.interactions.groupby("userId")[["like", "dislike"]].sum().min(axis=1).idxmax()
    request = {
        "user": [user],
        "k": [10],
        "candidates": [task.train.items["movieId"][:500].to_numpy()],
        "candidates_length": [500],
    }
    request |= {"exclude": [[0]], "exclude_length": [0], "exclude_seen": [False]}
    with (
        tempfile.TemporaryDirectory() as folder,
        session(tfrec.export.saved_model(model, folder)) as run,
    ):
        waits = latencies(lambda _: run("rank", request))
    report(
        "DUMN",
        {"rows/s": len(task.train) / np.diff(stamps).min(), "500 candidates, ms": waits["p50 ms"]},
    )
    report("DIN", peer("clicks.deepctr", task, model="DIN", most_epochs=2))
    report("BST", peer("clicks.deepctr", task, model="BST", most_epochs=1))


def _with_speed(kind, task, **options):
    """The AUCs, and the processor's time for `fit`."""
    started = time.process_time()
    model = kind(task.train, **options)
    model.fit(epochs=2, verbose=0)
    results = {"fit, s": time.process_time() - started}
    return tfrec.evaluate(model, task.test, ["auc", "user_auc"]) | results


def ablation():
    task = tasks.clicks("movie feedback")
    for name, (kind, options) in VARIANTS.items():
        runs = (_with_speed(kind, task, seed=seed, **options) for seed in SEEDS)
        report(f"movie feedback, {name}", runs)


def fusions():
    """The paper's other ways to join the two interests."""
    task = tasks.clicks("movie feedback")
    for kind in (variants.Cross, variants.FeedForward, variants.Attention):
        report(kind.__name__, (measure(DUMN, task, 2, seed=seed, fusion=kind()) for seed in SEEDS))


def old_tastes():
    """The last impressions of 100 users whom training never saw, with a window of 10."""
    log = planted.old_tastes()
    is_test = (log.data.interactions["user"] >= 300).to_numpy()
    (train, test), late = log.data.split(is_test), log.is_late[is_test]

    def auc(scores):
        return {"auc": roc_auc_score(test.interactions["click"][late], scores[late])}

    def trained(**options):
        model = DUMN(train, history=10, **options)
        model.fit(verbose=0)
        return auc(model.predict(test))

    report("the true probabilities", auc(log.probabilities[is_test]))
    for memory in (True, False):
        report(f"memory={memory}", (trained(memory=memory, seed=seed) for seed in SEEDS))


def accidents():
    task = tasks.Task(*planted.accidents(passing=True).split_by_time(0.2), ["auc"])
    for name, kind, options in (
        ("all parts", DUMN, {}),
        ("no mapping", DUMN, {"orthogonal": False}),
        ("dislikes through the mapping alone", variants.MappingAlone, {"memory": False}),
        ("no dislikes", variants.MappingAlone, {"memory": False, "orthogonal": False}),
    ):
        report(name, (measure(kind, task, 4, seed=seed, **options) for seed in SEEDS))


if __name__ == "__main__":
    main(accuracy, speed, ablation, fusions, old_tastes, accidents)
