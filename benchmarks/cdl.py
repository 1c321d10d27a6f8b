"""CDL beside the paper, Cornac's CDL, iALS and a hybrid KNN."""

import numpy as np
import pandas as pd

import tfrec
from benchmarks import tasks
from benchmarks.harness import SEEDS, main, measure, peer, report
from benchmarks.timing import step
from tfrec.models import CDL, Popularity


def accuracy():
    for kept in (10, 1):
        report(
            f"P={kept}, CDL",
            (measure(CDL, tasks.articles(kept, seed), seed=seed) for seed in SEEDS),
        )
        task = tasks.articles(kept)
        report(f"P={kept}, popularity", measure(Popularity, task))
        report(
            f"P={kept}, hybrid KNN",
            peer("lists.hybrid_knn", task, weights=[1, 3], powers=[0.25, 0.5]),
        )
        report(f"P={kept}, iALS", peer("lists.ials", task, grid=[(100, 30, 30), (200, 100, 100)]))


def speed():
    """Run it alone: the memory is the process's peak."""
    task, results = tasks.articles(10), {}
    with step(results, "fit"):
        CDL(task.train).fit(verbose=0)
    report("P=10, CDL", dict(zip(("seconds", "GB"), results["fit"], strict=True)))
    report("P=10, Cornac's CDL, one epoch", peer("lists.cornac_cdl", tasks.articles(10), epochs=1))


def paper():
    for depth in (1, 2, 3):
        for kept in (1, 10):
            report(
                f"P={kept}, the paper's form, depth {depth}",
                measure(CDL, tasks.articles(kept), form="paper", hidden=[200] * (depth - 1)),
            )


def ablation():
    for options in ({"contrast": 0}, {"reconstruction": 0}):
        report(f"P=10, {options}", measure(CDL, tasks.articles(10), **options))
    report("P=1, no popularity term", measure(CDL, tasks.articles(1), popularity=False))


def other_text():
    for features in (("title", "genres", "tags"), ("title",)):
        report(
            f"ml-latest-small, CDL on {', '.join(features)}",
            measure(CDL, tasks.film_text(*features)),
        )
    task = tasks.film_text("title", "genres", "tags")
    report("popularity", measure(Popularity, task))
    report("hybrid KNN", peer("lists.hybrid_knn", task, weights=[0.1, 1], powers=[0, 0.25]))
    report("iALS", peer("lists.ials", task, grid=[(32, 10, 2), (64, 30, 4)]))


def also_bought():
    """Each product has an accessory with an unrelated name, bought with it half the time."""
    rng = np.random.default_rng(0)
    products = rng.integers(0, 200, (4000, 3))
    baskets = np.hstack(
        [
            products,
            np.where(
                rng.random(products.shape) < 0.5,
                products + 200,
                rng.integers(0, 400, products.shape),
            ),
        ]
    )
    events = pd.DataFrame({"user": np.repeat(np.arange(4000), 6), "item": baskets.ravel()})
    items = pd.DataFrame(
        {"item": range(400), "name": [f"model{n} kind{n // 10}" for n in range(400)]}
    )
    model = CDL(tfrec.Dataset(events, items=items, item_features={"name": tfrec.Text()}))
    model.fit(verbose=0)
    shoppers = pd.DataFrame({"user": -1 - np.arange(200), "item": np.arange(200)})
    first = model.recommend(shoppers["user"], k=1, history=shoppers)["item"]
    report("the accessory comes first", {"share": np.mean(first == shoppers["item"] + 200)})


if __name__ == "__main__":
    main(speed, accuracy, paper, ablation, other_text, also_bought)
