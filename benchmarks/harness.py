"""Running our models and the peers, and printing tables."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse

import tfrec
from benchmarks.tasks import Task
from tfrec.data.encoded import EncodedData

SEEDS = (0, 1, 2)
ROOT = Path(__file__).parent.parent
PEERS_PYTHON = os.environ.get("PEERS_PYTHON", str(ROOT / ".venv-peers" / "bin" / "python"))
warnings.filterwarnings("ignore", ".* can't use ")


def measure(kind: Callable, task: Task, epochs: int | None = None, **options) -> dict:
    """The task's metrics, and the seconds from `Dataset` to trained model."""
    started = time.perf_counter()
    model = kind(task.train, **({} if kind is tfrec.models.Popularity else task.options) | options)
    model.fit(epochs=epochs, verbose=0)
    seconds = time.perf_counter() - started
    metrics = [name for name in task.metrics if tfrec.evaluation.supports(model, name)]
    return tfrec.evaluate(model, task.test, metrics, **task.scoring) | {"seconds": seconds}


def run_peer(name: str, folder: str | Path = "", **settings) -> dict:
    """Runs a function of `benchmarks/peers` in the peers' environment."""
    if not Path(PEERS_PYTHON).exists():
        sys.exit("The peers are not installed. Run `make peers`, or set PEERS_PYTHON.")
    command = [PEERS_PYTHON, "-m", "benchmarks.peers", name, str(folder), json.dumps(settings)]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"The peer {name} failed:\n{done.stderr[-2000:]}")
    return json.loads(done.stdout.splitlines()[-1])


def peer(name: str, task: Task, **settings) -> dict:
    """Hands a peer the same events and features, by index."""
    data = EncodedData.of(task.train).extend(task.test)  # for the ids only
    threshold = EncodedData.of(task.train).scale.min_rating
    with tempfile.TemporaryDirectory() as folder:
        for part, split in (("train", task.train), ("test", task.test)):
            events = data.encode(split)
            signals = events.signals()
            columns = {
                "user": events.user,
                "item": events.item,
                "time": events.columns.get("time", 0),
            }
            columns |= {
                "positive": tfrec.data.events.is_positive(signals, threshold),
                "context": data.context.category_values(events.context)[:, 0],
            }
            pd.DataFrame(columns | signals).to_parquet(f"{folder}/{part}.parquet")
        sparse.save_npz(f"{folder}/features.npz", data.items.features)
        np.savez(
            f"{folder}/more.npz",
            fields=data.items.fields.field_of_column,
            links=data.graph.links,
            triples=data.graph.triples,
            n_users=len(data.users),
        )
        return run_peer(name, folder, metrics=task.metrics, **settings)


def report(label: str, results: dict | Iterable[dict]) -> dict:
    """Prints one row: each figure's mean, and its standard deviation over several runs."""
    table = pd.DataFrame([results] if isinstance(results, dict) else list(results))

    def cell(values: pd.Series) -> str:
        if values.dtype.kind not in "fi":
            return str(values.iloc[0])
        mean = values.mean()
        if abs(mean) >= 1.5:
            return f"{mean:,.0f}" if mean >= 100 else f"{mean:.3g}"
        return f"{mean:.4f}" + (f" ± {values.std():.4f}" if len(values) > 1 else "")

    print(f"{label:<52}", "  ".join(f"{name} {cell(table[name])}" for name in table), flush=True)
    return table.mean(numeric_only=True).to_dict()


def main(*sections: Callable[[], None]) -> None:
    """Runs the sections that the command line names, or all."""
    by_name = {section.__name__: section for section in sections}
    parser = argparse.ArgumentParser()
    parser.add_argument("sections", nargs="*", help=f"of: {', '.join(by_name)}")
    for name in parser.parse_args().sections or by_name:
        print(f"\n# {name}", flush=True)
        by_name[name]()
