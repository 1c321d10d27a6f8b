"""Latency, and the time and peak memory of a step."""

import time
from collections.abc import Callable
from contextlib import contextmanager
from pathlib import Path

import numpy as np


def latencies(call: Callable[[int], object], repeats: int = 200) -> dict:
    """Calls with 0, 1, 2, ..., after a few calls to warm up."""
    waits = []
    for number in range(repeats + 5):
        started = time.perf_counter()
        call(number)
        waits.append(1000 * (time.perf_counter() - started))
    return {"p50 ms": np.median(waits[5:]), "p99 ms": np.quantile(waits[5:], 0.99)}


@contextmanager
def step(results: dict, name: str):
    """Records (seconds, the process's peak GB during the step). Needs Linux."""
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    started = time.perf_counter()
    yield
    seconds = time.perf_counter() - started
    peak = next(
        line
        for line in Path("/proc/self/status").read_text().splitlines()
        if line.startswith("VmHWM")
    )
    results[name] = (seconds, int(peak.split()[1]) / 2**20)
