"""KTGAN beside iALS, EASE with features, a hybrid KNN and popularity."""

from itertools import product

from benchmarks import tasks
from benchmarks.harness import SEEDS, main, measure, peer, report
from tfrec.models import KTGAN, Popularity

NAMES = ("ML-100K likes", "Last.fm")
COMPARISONS = {
    "KTGAN": (KTGAN, {}),
    "no game": (KTGAN, {"training": "likelihood"}),
    "KGAN (no tags)": (KTGAN, {"start": "knowledge"}),
    "IRGAN (random start)": (KTGAN, {"start": "random"}),
    "the game alone": (KTGAN, {"likelihood": 0}),
    "cosine": (KTGAN, {"training": "cosine"}),
    "popularity": (Popularity, {}),
}


def accuracy():
    for name, part in product(NAMES, (1, 0.1)):
        label, task = f"{name}, {part:.0%}", tasks.likes(name, part)
        report(
            f"{label}, KTGAN",
            (measure(KTGAN, tasks.likes(name, part, seed), seed=seed) for seed in SEEDS),
        )
        report(
            f"{label}, popularity",
            (measure(Popularity, tasks.likes(name, part, seed)) for seed in SEEDS),
        )
        report(
            f"{label}, iALS",
            peer("lists.ials", task, grid=list(product((4, 16, 32), (3, 10, 30), (2,)))),
        )
        report(
            f"{label}, EASE with features",
            peer("lists.ease", task, grid=[(30, 10), (100, 30), (300, 30), (300, 300)]),
        )
        report(f"{label}, hybrid KNN", peer("lists.hybrid_knn", task))


def speed():
    report("ML-100K likes, both phases", measure(KTGAN, tasks.likes(NAMES[0])))


def ablation():
    for part, name, (label, (kind, options)) in product((0.1, 1), NAMES, COMPARISONS.items()):
        if label.startswith("KGAN") and not tasks.likes(name).options:
            continue  # with no tags, it is KTGAN
        runs = (
            measure(kind, tasks.likes(name, part, seed), seed=seed, **options) for seed in SEEDS
        )
        report(f"{name}, {part:.0%}, {label}", runs)


if __name__ == "__main__":
    main(accuracy, speed, ablation)
