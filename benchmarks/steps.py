"""One model's steps in Python and from its exports, as a line of JSON. `speed` runs this."""

import json
import sys
import time
from pathlib import Path

import keras
import numpy as np
import pandas as pd
from ai_edge_litert.interpreter import Interpreter

import tfrec
from benchmarks import generated
from benchmarks.timing import MOST_USERS, TEST_SHARE, median_ms, step, timed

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
    return model, data, test


def many_users(model) -> pd.Index:
    users, items = model.data.users.vocabulary.ids, model.data.items.vocabulary.ids
    return users[: MOST_USERS if model.dot_product else MOST_NETWORK_SCORES // len(items)]


def lists(model, results: dict) -> None:
    users, items = many_users(model), model.data.items.vocabulary.ids
    with step(results, "The first `recommend`"):
        model.recommend(users[0])
    cases = {"": {}, " with rules": generated.RULES, " with reasons": {"reasons": True}}
    for label, options in cases.items():
        results[f"One user{label}, ms"] = median_ms(
            lambda n, options=options: model.recommend(users[n % len(users)], **options)
        )
        seconds = timed(model.recommend, users, **options)
        results[f"Users/s{label}"] = len(users) / seconds
    model.recommend_users(items[:100], users=users[:1])
    results["`recommend_users`, 100 items"] = timed(model.recommend_users, items[:100], users=users)
    for verb in ["similar_items"] * model.knows_similarity + ["bought_together"]:
        getattr(model, verb)(items[0])
        results[f"`{verb}`, 1,000 items"] = timed(getattr(model, verb), items[:1_000])


def other_verbs(model, test, results: dict) -> None:
    users, items = model.data.users.vocabulary.ids, model.data.items.vocabulary.ids
    with step(results, "`predict` the test rows"):
        model.predict(test)
    results["`explain`, ms"] = median_ms(lambda n: model.explain(users[n], items[n]))
    with step(results, "`evaluate`"):
        metric = metric_of(model)
        results["Its result"] = f"{metric} {tfrec.evaluate(model, test, metric)[metric]:.3f}"
    with step(results, "`extend`"):
        model.extend(test)


def metric_of(model) -> str:
    return "auc" if model.predicts == "click" else "recall@100"


def exports(model, folder: Path, results: dict) -> None:
    users = model.data.users.vocabulary.ids
    with step(results, "Export the SavedModel"):
        exported = tfrec.export.saved_model(model, folder / "served")
    with tfrec.export.load(exported) as served:
        results["One user from it, ms"] = median_ms(
            lambda n: served.run("serving_default", {"user": users[[n]]})
        )
        call, row = served.calls.recommend(users[:100], **generated.RULES), np.arange(1)
        requests = [call.request(row + n) for n in range(len(call.asked))]
        results["The same with rules, ms"] = median_ms(
            lambda n: served.run(call.signature, requests[n])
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


def main(name: str, folder: Path, epochs: int | None, parts: list[str]) -> None:
    results: dict = {}
    model, data, test = training(name, folder, epochs, results)
    if "verbs" in parts:
        lists(model, results)
        other_verbs(model, test, results)
        with step(results, "Save"):
            model.save(folder / "model.keras")
        with step(results, "Load"):
            tfrec.load(folder / "model.keras")
    if "exports" in parts:
        exports(model, folder, results)
    if "backtest" in parts:
        with step(results, "`backtest`, two folds of one epoch"):
            tfrec.backtest(type(model), data, [metric_of(model)], "2D", folds=2, epochs=1)
    print(json.dumps(results))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]) or None, sys.argv[4:])
