"""NextItem beside SASRec, and without its parts. `benchmarks.future` has its test figures."""

from benchmarks import tasks
from benchmarks.harness import main, measure, peer, report
from tfrec.models import NextItem


def by_epochs() -> None:
    """Accuracy against seconds on ML-1M's second-last events, as for `sasrec`."""
    task = tasks.next_item("ML-1M").validation()
    for epochs in (1, 2, None):
        report(f"NextItem, {epochs or 'default'} epochs", measure(NextItem, task, epochs))


def sasrec() -> None:
    """PEERS_PYTHON must be the Python of an environment that has RecTools."""
    task = tasks.next_item("ML-1M").validation()
    report("RecTools' SASRec, 1 epoch", peer("sequences.sasrec", task, epochs=1))


def ablations() -> None:
    variants: dict[str, dict] = {
        "defaults": {},
        "no time gaps": {"pause": 0},
        "the last basket alone": {"rates": (0.0,)},
        "64 dimensions": {"dim": 64},
    }
    for name in ("ML-1M", "Beauty"):
        task = tasks.next_item(name, features=False).validation()
        for label, options in variants.items():
            report(f"{name}, {label}", measure(NextItem, task, **options))


if __name__ == "__main__":
    main(by_epochs, sasrec, ablations)
