"""One model's steps in Python and from its exports, as a line of JSON. `speed` runs this."""

import json
import sys
import time
from pathlib import Path

import keras
import numpy as np
from ai_edge_litert.interpreter import Interpreter

import tfrec
from benchmarks import generated
from benchmarks.timing import MOST_USERS, TEST_SHARE, median_ms, step
from tfrec.export.archive import session

# A model that runs a network on every item makes lists for a sample of the users.
MOST_NETWORK_SCORES = 5_000_000


def training(name: str, folder: Path, epochs: int | None, results: dict):
    with step(results, "Read the CSV"):
        events, items = (tfrec.read_table(folder / f"{part}.csv") for part in ("events", "items"))
    with step(results, "`Dataset`"):
        data = generated.dataset(name, events, items)
    with step(results, "Split"):
        train, test = data.split_by_time(TEST_SHARE)
    stamps = []

    def stamp(*_):
        stamps.append(time.perf_counter())

    clock = keras.callbacks.LambdaCallback(on_epoch_begin=stamp, on_epoch_end=stamp)
    with step(results, "Build and `fit`"):
        model = getattr(tfrec.models, name)(train)
        history = model.fit(epochs=epochs, verbose=0, callbacks=[clock])
    default = model.default_epochs(history.params["steps"], updating=False)
    results["Epochs, of the default"] = f"{len(history.epoch)} of {default}"
    results["An epoch"] = np.median(np.diff(stamps)[::2])
    return model, test


def verbs(model, test, results: dict) -> None:
    users, items = model.data.users.vocabulary.ids, model.data.items.vocabulary.ids
    many = users[: MOST_USERS if model.dot_product else MOST_NETWORK_SCORES // len(items)]
    with step(results, "The first `recommend`"):
        model.recommend(users[0])
    results["One user, ms"] = median_ms(lambda n: model.recommend(users[n]))
    with step(results, "Many users"):
        model.recommend(many)
    results["Users/s"] = len(many) / results["Many users"][0]
    with step(results, "`predict` the test rows"):
        model.predict(test)
    results["`explain`, ms"] = median_ms(lambda n: model.explain(users[n], items[n]))
    metric = "auc" if model.predicts == "click" else "recall@100"
    with step(results, "`evaluate`"):
        results["Its result"] = f"{metric} {tfrec.evaluate(model, test, metric)[metric]:.3f}"
    with step(results, "`extend`"):
        model.extend(test)


def exports(model, folder: Path, results: dict) -> None:
    users = model.data.users.vocabulary.ids
    with step(results, "Save"):
        model.save(folder / "model.keras")
    with step(results, "Export the SavedModel"):
        exported = tfrec.export.saved_model(model, folder / "served")
    with session(exported) as run:
        results["One user from it, ms"] = median_ms(
            lambda n: run("serving_default", {"user": users[[n]]})
        )
    with step(results, "Export TFLite"):
        tfrec.export.tflite(model, folder / "model.tflite")
    results["One history from it, ms"] = median_ms(tflite_call(folder / "model.tflite"))


def tflite_call(path: Path, length: int = 50):
    """A function that asks the file for a top 10 from a history."""
    runner = Interpreter(str(path), num_threads=2).get_signature_runner()
    inputs = {
        name: np.ones((1, length) if len(x["shape"]) == 2 else 1, x["dtype"])
        for name, x in runner.get_input_details().items()
    }
    inputs["k"] = np.int32([10])
    history = np.arange(1, length + 1, dtype=np.int32)[None]
    return lambda number: runner(**inputs | {"history": history + number % 50})


def main(name: str, folder: Path, epochs: int | None) -> None:
    results: dict = {}
    model, test = training(name, folder, epochs, results)
    verbs(model, test, results)
    exports(model, folder, results)
    with step(results, "Load"):
        tfrec.load(folder / "model.keras")
    print(json.dumps(results))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]) or None)
