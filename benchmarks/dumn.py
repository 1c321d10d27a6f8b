"""DUMN beside DeepCTR's DIN and BST, and LightGBM."""

import tempfile
import time

import keras
import numpy as np

import tfrec
from benchmarks import dumn_variants as variants
from benchmarks import tasks
from benchmarks.harness import SEEDS, main, measure, peer, report
from benchmarks.timing import latencies
from tfrec.export.archive import session
from tfrec.models import DUMN

LOGS = ("KuaiRand", "movie feedback")
VARIANTS = {
    "all parts": (DUMN, {}),
    "no orthogonal mapping": (DUMN, {"orthogonal": False}),
    "no memory": (DUMN, {"memory": False}),
    "no triplet loss": (DUMN, {"triplet": 0}),
    "no likes or dislikes": (DUMN, {"feedback": ["click", "unclick"]}),
    "one memory": (variants.OneMemory, {}),
    "one merged history": (variants.MergedHistory, {}),
    **{
        f"fusion by {kind.__name__}": (DUMN, {"fusion": kind()})
        for kind in (
            variants.Concatenation,
            variants.Cross,
            variants.FeedForward,
            variants.Attention,
        )
    },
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


def ablation():
    task = tasks.clicks("movie feedback")
    for name, (kind, options) in VARIANTS.items():
        report(
            f"movie feedback, {name}",
            (measure(kind, task, epochs=2, seed=seed, **options) for seed in SEEDS),
        )


def planted():
    shop = tfrec.datasets.shop(400)
    for name, log, common, part in (
        ("accidental clicks", shop.click_data(accidents=0.2), {}, "orthogonal"),
        ("long-term interests", shop.click_data(100, detours=0.4), {"history": 10}, "memory"),
    ):
        task = tasks.Task(*log.split_by_time(0.2), ["auc"])
        for used in (True, False):
            report(
                f"{name}, {part}={used}",
                (measure(DUMN, task, seed=seed, **common, **{part: used}) for seed in SEEDS),
            )


if __name__ == "__main__":
    main(accuracy, speed, ablation, planted)
