"""Latency, and the time and peak memory of a step."""

import time
from collections.abc import Callable
from contextlib import contextmanager
from pathlib import Path

import numpy as np

TEST_SHARE = 0.02  # the latest of the generated events
MOST_USERS = 50_000  # who get lists in the row "Users/s"


def latencies(call: Callable[[int], object], repeats: int = 200) -> dict:
    """Calls with 0, 1, 2, ..., after a few calls to warm up."""
    waits = []
    for number in range(repeats + 5):
        started = time.perf_counter()
        call(number)
        waits.append(1000 * (time.perf_counter() - started))
    return {"p50 ms": np.median(waits[5:]), "p99 ms": np.quantile(waits[5:], 0.99)}


def median_ms(call: Callable[[int], object]) -> float:
    return latencies(call, 25)["p50 ms"]


def timed(call: Callable, *arguments, **options) -> float:
    """The seconds that one call takes."""
    started = time.perf_counter()
    call(*arguments, **options)
    return time.perf_counter() - started


def peak_memory() -> float:
    """The process's peak GB. Unlike `getrusage`, this doesn't inherit the parent's. Needs Linux."""
    status = Path("/proc/self/status").read_text().splitlines()
    return int(next(line for line in status if line.startswith("VmHWM")).split()[1]) / 2**20


@contextmanager
def step(results: dict, name: str):
    """Records (seconds, the process's peak GB during the step)."""
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    started = time.perf_counter()
    yield
    results[name] = (time.perf_counter() - started, peak_memory())
