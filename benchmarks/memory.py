"""Peak memory from files to an export, stage by stage. Needs Linux.

    python -m benchmarks.memory 10m --models ALS AFM [--steps 50] [--text-ids] [--csv] [--commands]

Each model has a process of its own, which reads a folder of generated events and trains for one
epoch. Memory is the resident set, which includes the pages of mapped files that are in use.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

import tfrec
from benchmarks import generated
from benchmarks.speed import timed_commands
from benchmarks.timing import step

SHAPES = generated.SHAPES | {"100m": generated.Shape(100_000_000, 5_000_000, 2_000_000)}
FILE_EVENTS = 1_000_000
COLUMNS = {"AFM": {"rating": "rating"}, "DUMN": {"click": "click"}}


def write(shape: generated.Shape, folder: Path, text_ids: bool = False, csv: bool = False) -> None:
    """A file for each million events, in the order of time, and a table of the items."""
    rng, n_files = np.random.default_rng(0), -(-shape.events // FILE_EVENTS)
    (folder / "events").mkdir()

    def ids(numbers: np.ndarray):
        return pd.Series(numbers).astype("str").str.pad(36, fillchar="x") if text_ids else numbers

    for number in range(n_files):
        users, items = generated.choices(replace(shape, events=shape.events // n_files), rng)
        liking = rng.normal(users % generated.N_TOPICS == items % generated.N_TOPICS, 0.7)
        seconds = (number + rng.random(len(users))) * 1e7 / n_files
        events = pd.DataFrame({"user": ids(users), "item": ids(items)}).assign(
            time=1_700_000_000 + seconds.astype(int),
            rating=(liking + 3).round().clip(1, 5).astype(int),
            click=(liking > 0.8).astype(int),
        )
        path = folder / "events" / f"{number:03}"
        events.to_csv(f"{path}.csv", index=False) if csv else events.to_parquet(f"{path}.parquet")
    items = np.arange(shape.items)
    table = {"item": ids(items), "genre": items % 10, "maker": items % (shape.items // 10)}
    pd.DataFrame(table).to_parquet(folder / "items.parquet")


def stages(name: str, folder: Path, steps: int | None) -> dict:
    results: dict = {}
    kind, roles = getattr(tfrec.models, name), {"time": "time"} | COLUMNS.get(name, {})
    with step(results, "Read"):
        columns = dict.fromkeys(["user", "item", *roles.values()])
        events = tfrec.read_table(folder / "events", columns, mapped=True)
        items = tfrec.read_table(folder / "items.parquet")
    with step(results, "`Dataset`"):
        features = {} if kind.is_baseline else dict.fromkeys(["genre", "maker"], tfrec.Category())
        data = tfrec.Dataset(events, items=items, item_features=features, **roles)
    with step(results, "Build"):
        model = kind(data)
    with step(results, "`fit`"):
        stepped = {"steps_per_epoch": steps} if steps and model.trainable_weights else {}
        model.fit(epochs=1, verbose=0, **stepped)
    with step(results, "Save"):
        model.save(folder / "model.keras")
    with step(results, "Export"), tempfile.TemporaryDirectory(dir=folder) as served:
        tfrec.export.saved_model(model, served)
    return results


def commands(name: str, folder: Path) -> dict:
    """The same through the command line, which runs a whole epoch."""
    train = ["train", "events", "--time=time", f"--model={name}", "--epochs=1", "--out=model.keras"]
    train += [f"--{role}={column}" for role, column in COLUMNS.get(name, {}).items()]
    return {
        f"`tfrec {arguments[0]}`": timed_commands([arguments], folder)
        for arguments in (train, ["export", "model.keras", "served"])
    }


def loading(folder: Path) -> dict:
    with step(results := {}, "Load, in a new process"):
        tfrec.load(folder / "model.keras")
    return results


def in_new_process(call: str) -> dict:
    code = f"from benchmarks.memory import *; print(json.dumps({call}))"
    done = subprocess.run([sys.executable, "-c", code], check=True, stdout=subprocess.PIPE)
    return json.loads(done.stdout.splitlines()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shape", choices=SHAPES)
    parser.add_argument("--models", nargs="+", default=["ALS"])
    parser.add_argument("--steps", type=int, help="stop the epoch after so many")
    parser.add_argument("--text-ids", action="store_true", help="of 36 characters, as UUIDs are")
    parser.add_argument("--csv", action="store_true", help="in place of Parquet")
    parser.add_argument("--commands", action="store_true", help="in place of Python")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        write(SHAPES[arguments.shape], Path(folder), arguments.text_ids, arguments.csv)
        for name in arguments.models:
            if arguments.commands:
                results = commands(name, Path(folder))
            else:
                results = in_new_process(f"stages({name!r}, Path({folder!r}), {arguments.steps})")
                results |= in_new_process(f"loading(Path({folder!r}))")
            for stage, (seconds, peak) in results.items():
                print(f"{name:<10}{stage:<24}{seconds:8.1f} s{peak:6.1f} GB", flush=True)


if __name__ == "__main__":
    main()
