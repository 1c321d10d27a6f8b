"""The time and peak memory of every verb, through every interface, beside the peers.

    python -m benchmarks.speed [papers] [10k] [1m] [10m] [odd] [--models AFM implicit ...]

`papers` runs each model's speed task on public data. The others are shapes of generated data.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import pandas as pd

from benchmarks import generated
from benchmarks.harness import run_peer

PAPERS = ("afm speed", "cdl speed", "dumn speed", "ktgan speed", "serving top_k")
PEERS = {"implicit": "steps.implicit", "LightGBM": "steps.lightgbm"}


def python_steps(name: str, folder: Path, epochs: int | None) -> dict:
    """Each model has a process, so that one's memory isn't the next's."""
    command = [sys.executable, "-m", "benchmarks.steps", name, str(folder), str(epochs or 0)]
    done = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True)
    return json.loads(done.stdout.splitlines()[-1])


def command_steps(name: str, folder: Path) -> dict:
    """Each command is a whole process, imports included. Training is for one epoch."""
    features = generated.features(name, pd.read_csv(folder / "items.csv", nrows=1))
    train = ["train", "events.csv", "--time=time", "--items=items.csv", f"--model={name}"]
    train += [f"--{role}={column}" for role, column in generated.COLUMNS[name].items()]
    train += [f"--item-feature={column}:{type(x).__name__}" for column, x in features.items()]
    commands = (
        [*train, "--epochs=1", "--out=command.keras"],
        ["recommend", "command.keras", "--users=1"],
        ["evaluate", "command.keras", "test.csv"],
        ["export", "command.keras", "served"],
    )
    return {f"`tfrec {arguments[0]}`": timed_command(arguments, folder) for arguments in commands}


def timed_command(arguments: list[str], folder: Path) -> tuple[float, float]:
    started = time.perf_counter()
    command = [sys.executable, "-m", "tfrec_launcher", *arguments]
    process = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL)
    _, process.returncode, usage = os.wait4(process.pid, 0)
    if process.returncode:
        raise RuntimeError(f"tfrec {' '.join(arguments)} failed.")
    return time.perf_counter() - started, usage.ru_maxrss / 2**20


def cell(value) -> str:
    if isinstance(value, list | tuple):
        return f"{cell(value[0])} ({value[1]:.1f})"
    if isinstance(value, float):
        return f"{value:,.0f}" if value >= 10 else f"{value:.2g}"
    return str(value)


def one_shape(shape: generated.Shape, names: list[str]) -> None:
    columns = {}
    with tempfile.TemporaryDirectory() as scratch:
        generated.write(shape, folder := Path(scratch))
        for name in names:
            if name in PEERS:
                columns[name] = run_peer(PEERS[name], folder)
            else:
                columns[name] = python_steps(name, folder, shape.epochs)
                columns[name] |= command_steps(name, folder)
            print(name, json.dumps(columns[name]), file=sys.stderr, flush=True)
    print(f"\n{shape}. Cells are seconds, with the process's peak GB in brackets.\n")
    print("| Step |", " | ".join(columns), "|\n|" + "---|" * (len(columns) + 1))
    for step in dict.fromkeys(step for column in columns.values() for step in column):
        cells = (cell(column.get(step, "")) for column in columns.values())
        print(f"| {step} |", " | ".join(cells), "|", flush=True)


def main() -> None:
    parts, names = ["papers", *generated.SHAPES], [*generated.COLUMNS, *PEERS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(parts)}; by default, all")
    parser.add_argument("--models", nargs="+", default=names, choices=names)
    parser.add_argument("--epochs", type=int, help="default: each model's own, but one for 10m")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(parts):
        parser.error(f"{unknown.pop()!r} is not one of {parts}")
    for part in arguments.parts or parts:
        if part == "papers":
            for module, section in map(str.split, PAPERS):
                subprocess.run([sys.executable, "-m", f"benchmarks.{module}", section], check=True)
        else:
            shape = generated.SHAPES[part]
            one_shape(replace(shape, epochs=arguments.epochs or shape.epochs), arguments.models)


if __name__ == "__main__":
    main()
