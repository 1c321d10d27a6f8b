"""KTGAN beside iALS, EASE with features, a hybrid KNN and popularity."""

from itertools import product

from matplotlib import pyplot

from benchmarks import tasks
from benchmarks.harness import ROOT, SEEDS, main, measure, peer, report
from tfrec.models import KTGAN, Popularity

NAMES = ("ML-100K likes", "Last.fm")
COMPARISONS = {
    "KTGAN": (KTGAN, {}),
    "no game": (KTGAN, {"training": "likelihood"}),
    "KGAN (no tags)": (KTGAN, {"start": "knowledge"}),
    "IRGAN (random start)": (KTGAN, {"start": "random"}),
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


def curve():
    """One seed at each share. Draws docs/images/ktgan-shares.png."""
    parts = (0.05, 0.1, 0.3, 1)
    figure, panels = pyplot.subplots(1, 2, figsize=(9, 3.6), layout="constrained")
    for name, panel in zip(NAMES, panels, strict=True):
        for label, (kind, options) in COMPARISONS.items():
            if label.startswith("KGAN") and not tasks.likes(name).options:
                continue  # with no tags, it is KTGAN
            found = [
                report(
                    f"{name}, {part:.0%}, {label}",
                    measure(kind, tasks.likes(name, part), **options),
                )["ndcg@10"]
                for part in parts
            ]
            panel.plot(
                parts,
                found,
                marker="o",
                label=label,
                color=f"C{list(COMPARISONS).index(label)}",
                linestyle="--" if label == "no game" else "-",
            )
        panel.set(
            title=name, xscale="log", xlabel="Share of the training data", ylabel="NDCG@10", ylim=0
        )
        panel.set_xticks(parts, [f"{part:.0%}" for part in parts])
        panel.minorticks_off()
    figure.legend(*panels[1].get_legend_handles_labels(), loc="outside right center", frameon=False)
    figure.savefig(ROOT / "docs" / "images" / "ktgan-shares.png", dpi=100)


def game():
    for name in NAMES:
        report(
            f"{name}, no game",
            (
                measure(KTGAN, tasks.likes(name, 1, seed), seed=seed, training="likelihood")
                for seed in SEEDS
            ),
        )
        report(f"{name}, the game alone", measure(KTGAN, tasks.likes(name), likelihood=0))


if __name__ == "__main__":
    main(accuracy, speed, curve, game)
