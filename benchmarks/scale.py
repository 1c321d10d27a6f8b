"""The time and peak memory of every verb, through every interface.

python -m benchmarks.scale 10k 1m 10m odd [--models AFM CDL] [--epochs 1]
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import keras
import numpy as np
import pandas as pd
from ai_edge_litert.interpreter import Interpreter

import tfrec
from benchmarks import generated
from benchmarks.timing import latencies, step
from tfrec.export.archive import session

# DUMN runs a network on every item, so its lists of the whole catalogue are timed on a sample.
MOST_SCORES = {"DUMN": 10**7}
MOST_USERS = 50_000


def training_steps(name: str, folder: Path, epochs: int | None, results: dict):
    with step(results, "read"):
        events, items = (tfrec.read_table(folder / f"{part}.csv") for part in ("events", "items"))
    with step(results, "Dataset"):
        data = generated.dataset(name, events, items)
    with step(results, "split"):
        train, test = data.split_by_time(0.02)
    stamps = []

    def stamp(*_):
        stamps.append(time.perf_counter())

    with step(results, "fit"):
        model = getattr(tfrec.models, name)(train)
        history = model.fit(
            epochs=epochs,
            verbose=0,
            callbacks=[keras.callbacks.LambdaCallback(on_epoch_begin=stamp, on_epoch_end=stamp)],
        )
    results["an epoch"] = (np.diff(stamps)[::2].min(), results["fit"][1])
    results["epochs, of the default"] = (
        f"{len(history.epoch)}, {model.default_epochs(history.params['steps'], False)}"
    )
    return model, test


def python_steps(name: str, model, test, folder: Path, results: dict):
    users, items = (side.vocabulary.ids for side in (model.data.users, model.data.items))
    some = users[: min(MOST_USERS, MOST_SCORES.get(name, 10**12) // len(items))]
    with step(results, "first recommend"):
        model.recommend(users[0])
    results["recommend one, ms"] = (
        f"{latencies(lambda n: model.recommend(users[n]), 15)['p50 ms']:.3g}"
    )
    with step(results, "recommend many"):
        model.recommend(some)
    results["users/s"] = f"{len(some) / results['recommend many'][0]:,.0f}"
    with step(results, "predict"):
        model.predict(test)
    results["explain, ms"] = (
        f"{latencies(lambda n: model.explain(users[n], items[n]), 15)['p50 ms']:.3g}"
    )
    with step(results, "evaluate"):
        found = tfrec.evaluate(
            model, test.interactions[test.interactions["user"].isin(some)], "recall@100"
        )
    results["recall@100"] = f"{found['recall@100']:.3f}"
    with step(results, "extend"):
        model.extend(test)
    with step(results, "save"):
        model.save(folder / "model.keras")
    with step(results, "SavedModel"):
        exported = tfrec.export.saved_model(model, folder / name)
    with step(results, "TFLite"):
        tfrec.export.tflite(model, folder / "model.tflite")
    with session(exported) as run:
        results["SavedModel one, ms"] = (
            f"{latencies(lambda n: run('serving_default', {'user': users[[n]]}), 15)['p50 ms']:.3g}"
        )
    with step(results, "load"):
        tfrec.load(folder / "model.keras")


def tflite_call(path: Path, length: int = 50):
    """A function that asks the file for a top 10 from a history."""
    runner = Interpreter(str(path), num_threads=2).get_signature_runner()
    details = runner.get_input_details()

    def call(number: int):
        inputs = {
            key: np.ones((1, length) if len(x["shape"]) == 2 else 1, x["dtype"])
            for key, x in details.items()
        }
        return runner(
            **inputs
            | {
                "history": np.arange(1, length + 1, dtype=np.int32)[None] + number % 50,
                "k": np.int32([10]),
            }
        )

    return call


def command_steps(name: str, folder: Path, epochs: int | None, results: dict):
    """Each starts a process, so imports count."""
    columns = [f"--{role}={column}" for role, column in generated.COLUMNS[name].items()]
    features = generated.features(name, pd.read_csv(folder / "items.csv", nrows=1))
    columns += [
        f"--item-feature={column}:{type(kind).__name__}" for column, kind in features.items()
    ]
    train = [
        "train",
        "events.csv",
        "--time=time",
        "--items=items.csv",
        *columns,
        f"--model={name}",
        "--out=command.keras",
    ]
    for arguments in (
        train + [f"--epochs={epochs}"] * bool(epochs),
        ["recommend", "command.keras", "--users=1"],
        ["export", "command.keras", "served"],
    ):
        started = time.perf_counter()
        subprocess.run(
            [sys.executable, "-m", "tfrec_launcher", *arguments],
            cwd=folder,
            check=True,
            capture_output=True,
        )
        results[f"tfrec {arguments[0]}"] = f"{time.perf_counter() - started:.3g} s"


def one_model(name: str, folder: Path, epochs: int | None, commands: bool) -> dict:
    results: dict = {}
    python_steps(name, *training_steps(name, folder, epochs, results), folder, results)
    results["TFLite one, ms"] = (
        f"{latencies(tflite_call(folder / 'model.tflite'), 15)['p50 ms']:.3g}"
    )
    if commands:
        command_steps(name, folder, epochs, results)
    return {
        key: x if isinstance(x, str) else f"{x[0]:.3g} s, {x[1]:.1f} GB"
        for key, x in results.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="+", choices=generated.SHAPES)
    parser.add_argument("--models", nargs="+", default=list(generated.COLUMNS))
    parser.add_argument("--epochs", type=int, help="default: each model's own")
    parser.add_argument("--commands", action="store_true", help="also time the command line")
    parser.add_argument("--folder", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.folder:
        print(
            json.dumps(
                one_model(
                    arguments.models[0], arguments.folder, arguments.epochs, arguments.commands
                )
            )
        )
        return
    for shape in arguments.shapes:
        with tempfile.TemporaryDirectory() as folder:
            generated.write(generated.SHAPES[shape], Path(folder))
            columns = {}
            for name in arguments.models:  # a process each, so that one's memory isn't the next's
                command = [
                    sys.executable,
                    "-m",
                    "benchmarks.scale",
                    *sys.argv[1:],
                    "--models",
                    name,
                    "--folder",
                    folder,
                ]
                columns[name] = json.loads(
                    subprocess.run(
                        command, check=True, stdout=subprocess.PIPE, text=True
                    ).stdout.splitlines()[-1]
                )
        print(f"\n# {generated.SHAPES[shape]}\n{pd.DataFrame(columns).to_string()}", flush=True)


if __name__ == "__main__":
    main()
