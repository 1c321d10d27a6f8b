import json
import os
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest

import tfrec
from tests.support import ROOT, fit, splits

ISOLATED = ["unshare", "--map-root-user", "--net"]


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
def on_one_device(name):
    train, test = splits(name)
    return [
        tfrec.evaluate(
            fit(name, train, seed=seed), test, "auc" if name == "DUMN" else "rmse"
        ).popitem()[1]
        for seed in range(3)
    ]


def assert_like_one_device(results):
    for name in ("AFM", "DUMN"):
        lowest, highest = min(on_one_device(name)), max(on_one_device(name))
        spread = max(highest - lowest, 0.005)
        assert lowest - spread <= results[name]["metric"] <= highest + spread
    assert "trains on one device" in results["CDL"] and "trains on one device" in results["KTGAN"]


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
    first, second = run("cluster", str(tmp_path), prefix=ISOLATED)
    for name in ("AFM", "DUMN"):
        assert first[name]["weights"] == second[name]["weights"]
        assert (first[name]["shards"], second[name]["shards"]) == ([[0, 2]], [[1, 2]])
    assert first["DUMN"]["first_epoch"] == second["DUMN"]["first_epoch"] > 0
    assert_like_one_device(first)
