"""NextItem beside SASRec, and without its parts. `benchmarks.future` has its test figures."""

import tempfile
from pathlib import Path

import tfrec
from benchmarks import tasks
from benchmarks.harness import main, measure, peer, report
from benchmarks.steps import tflite_call
from benchmarks.timing import median_ms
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


def on_device() -> None:
    """The top 10 of Beauty's 12,101 items from TFLite."""
    model = NextItem(tasks.next_item("Beauty").train)
    model.fit(epochs=1, verbose=0)
    with tempfile.TemporaryDirectory() as folder:
        for quantize in (False, True):
            path = tfrec.export.tflite(model, Path(folder) / "model.tflite", quantize)
            times = {f"ms for {n} events": median_ms(tflite_call(path, n)) for n in (1, 20, 128)}
            report(f"quantize={quantize}", times)


if __name__ == "__main__":
    main(by_epochs, sasrec, ablations, on_device)
