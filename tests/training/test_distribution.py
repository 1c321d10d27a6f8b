import json
import os
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest

from tests.support import ROOT, fit, splits
from tests.training.replicas import EPOCHS, METRICS, measure

ISOLATED = ["unshare", "--map-root-user", "--net"]
STEPPED = ["DUMN", "AFM", "CDL", "KTGAN", "NextItem"]


def run(*arguments, prefix=()):
    command = [*prefix, sys.executable, str(Path(__file__).with_name("replicas.py")), *arguments]
    done = subprocess.run(
        command,
        env=os.environ | {"PYTHONPATH": str(ROOT)},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stderr[-4000:]
    return json.loads(done.stdout)


@cache
def on_one_device(name, seed):
    train, test = splits(name)
    return measure(name, fit(name, train, EPOCHS[name], seed=seed), test)


def assert_like_one_device(results):
    for name, found in results.items():
        if name in METRICS:
            usual = [on_one_device(name, seed) for seed in range(3)]
            spread = max(max(usual) - min(usual), 0.005)
            assert min(usual) - spread <= found["metric"] <= max(usual) + spread, name
        else:
            assert found["metric"] == pytest.approx(on_one_device(name, 0), rel=0.1), name


def test_mirrored_replicas_end_alike():
    results = run("mirrored")
    for name in ("AFM", "DUMN"):
        first, second = results[name]["weights"]
        assert first == second
    assert_like_one_device(results)


def test_two_workers_share_the_work_end_alike_and_resume_after_a_kill(tmp_path):
    if (
        not shutil.which("unshare")
        or subprocess.run([*ISOLATED, "true"], capture_output=True).returncode
    ):
        pytest.skip("needs a network namespace of its own")
    first, second = run("cluster", str(tmp_path), *STEPPED, prefix=ISOLATED)
    for name in STEPPED:
        assert first[name]["weights"] == second[name]["weights"]
        assert first[name]["timed"] == (name != "DUMN")
    for name in set(STEPPED) - {"CDL"}:  # whose batches are texts
        own, others = set(first[name]["users"]), set(second[name]["users"])
        # One user's events may straddle the cut.
        assert len(own & others) <= 1 and min(len(own), len(others)) > 100, name
    assert first["DUMN"]["first_epoch"] == second["DUMN"]["first_epoch"] > 0
    assert_like_one_device(first)
