"""The time and peak memory of every verb, through every interface, beside the peers.

    python -m benchmarks.speed [papers] [10k] [1m] [10m] [odd] [--models AFM implicit ...]
        [--steps verbs exports backtest commands]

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
STEPS = ["verbs", "exports", "backtest", "commands"]
PEERS = {"implicit": "steps.implicit", "LightGBM": "steps.lightgbm"}


def python_steps(name: str, folder: Path, epochs: int | None, steps: list[str]) -> dict:
    """Each model has a process, so that one's memory isn't the next's."""
    command = [sys.executable, "-m", "benchmarks.steps", name, str(folder), str(epochs or 0)]
    done = subprocess.run(command + steps, check=True, stdout=subprocess.PIPE, text=True)
    return json.loads(done.stdout.splitlines()[-1])


def command_steps(name: str, folder: Path) -> dict:
    """Each command is a whole process, imports included. Training is for one epoch."""
    features = generated.features(name, pd.read_csv(folder / "items.csv", nrows=1))
    data = ["events.csv", "--time=time", "--items=items.csv", f"--model={name}", "--epochs=1"]
    data += [f"--{role}={column}" for role, column in generated.COLUMNS[name].items()]
    data += [f"--item-feature={column}:{type(x).__name__}" for column, x in features.items()]
    data += [f"--item-attribute={column}" for column in generated.ATTRIBUTES]
    everyone = ["recommend", "m.keras", "--out=lists.parquet"]
    commands = {
        "`tfrec train`": [["train", *data, "--out=m.keras"]],
        "`tfrec recommend`, one user": [["recommend", "m.keras", "--users=1"]],
        "For everyone": [everyone],
        "For everyone, with rules": [everyone + generated.RULE_OPTIONS],
        "For everyone, with `--explain`": [[*everyone, "--explain"]],
        "For everyone, in two shards at once": [
            ["recommend", "m.keras", f"--shard={n}/2", f"--out=lists/{n}.parquet"] for n in (1, 2)
        ],
        "`tfrec recommend-users`": [["recommend-users", "m.keras", "--items=1,2,3"]],
        "`tfrec evaluate`": [["evaluate", "m.keras", "test.csv", "--keep-seen"]],
        "`tfrec backtest`": [["backtest", *data, "--period=2D", "--folds=2"]],
        "`tfrec export`": [["export", "m.keras", "served"]],
        "`tfrec export` to TFLite": [["export", "m.keras", "m.tflite"]],
    }
    if name == "DUMN":  # its network would take hours for everyone's lists
        commands = {step: x for step, x in commands.items() if not step.startswith("For everyone")}
    return {step: timed_commands(at_once, folder) for step, at_once in commands.items()}


def timed_commands(at_once: list[list[str]], folder: Path) -> tuple[float, float]:
    """The seconds until all have ended, and the sum of their peak GB."""
    started, launcher, peak = time.perf_counter(), [sys.executable, "-m", "tfrec_launcher"], 0.0
    processes = [
        subprocess.Popen(launcher + x, cwd=folder, stdout=subprocess.DEVNULL) for x in at_once
    ]
    for process in processes:
        _, process.returncode, usage = os.wait4(process.pid, 0)
        if process.returncode:
            raise RuntimeError(f"{process.args} failed.")
        peak += usage.ru_maxrss / 2**20
    return time.perf_counter() - started, peak


def cell(value) -> str:
    if isinstance(value, list | tuple):
        return f"{cell(value[0])} ({value[1]:.1f})"
    if isinstance(value, float):
        return f"{value:,.0f}" if value >= 10 else f"{value:.2g}"
    return str(value)


def one_shape(shape: generated.Shape, names: list[str], steps: list[str]) -> None:
    columns = {}
    with tempfile.TemporaryDirectory() as scratch:
        generated.write(shape, folder := Path(scratch))
        for name in names:
            if name in PEERS:
                columns[name] = run_peer(PEERS[name], folder)
            else:
                in_python = [step for step in steps if step != "commands"]
                columns[name] = (
                    python_steps(name, folder, shape.epochs, in_python) if in_python else {}
                )
                columns[name] |= command_steps(name, folder) if "commands" in steps else {}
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
    parser.add_argument("--steps", nargs="+", default=STEPS, choices=STEPS)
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
            shape = replace(shape, epochs=arguments.epochs or shape.epochs)
            one_shape(shape, arguments.models, arguments.steps)


if __name__ == "__main__":
    main()
