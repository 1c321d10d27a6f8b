"""How soon our models reach implicit's recall on a large log, and how an epoch grows with one."""

import time

import keras
import numpy as np

import tfrec
from benchmarks.als import generated_split, run_implicit
from benchmarks.harness import main, report
from tfrec.models import AFM, ALS, Popularity

RUNS = (
    (Popularity, {}),
    (ALS, {"epochs": 2}),
    (ALS, {}),
    (AFM, {"epochs": 1, "steps_per_epoch": 200}),
    (AFM, {"epochs": 1, "steps_per_epoch": 500}),
)
TIMED_STEPS = 60


def catching_up():
    """The time from a DataFrame of ten million events to a model, trained only briefly."""
    train, test = generated_split("10m")
    for kind, options in RUNS:
        started, cpu_started = time.perf_counter(), time.process_time()
        model = kind(tfrec.Dataset(train))
        model.fit(verbose=0, **options)
        spent = {
            "seconds": time.perf_counter() - started,
            "CPU seconds": time.process_time() - cpu_started,
        }
        found = tfrec.evaluate(model, tfrec.Dataset(test), "recall@100")
        report(f"{kind.__name__}, {options}", spent | found)
    report("implicit, its defaults", run_implicit(train, test))


def epoch_growth():
    """AFM's steps in an epoch, the median step, and the items that a block scores."""
    for size in ("1m", "10m"):
        model, stamps = AFM(tfrec.Dataset(generated_split(size)[0])), []
        clock = keras.callbacks.LambdaCallback(
            on_train_batch_end=lambda batch, logs, stamps=stamps: stamps.append(time.process_time())
        )
        model.fit(epochs=1, steps_per_epoch=TIMED_STEPS, callbacks=[clock], verbose=0)
        batches, rng = (
            model.batches(model.data, model.data.events.trained, None),
            np.random.default_rng(0),
        )
        widths = [len(batches.build(part, rng)[0]["item"]) for part in batches.plan(rng)[:20]]
        step = 1000 * np.median(np.diff(stamps))
        report(size, {"steps": batches.size, "CPU ms": step, "items": np.mean(widths)})


if __name__ == "__main__":
    main(catching_up, epoch_growth)
