"""Generated logs, each with one pattern in time."""

import numpy as np
import pandas as pd

START = pd.Timestamp("2024-01-01")
N_USERS, N_ITEMS = 150, 120


def dated(rows, days_per_step=1.0):
    """Rows of (user, item, step) as a log, oldest first."""
    log = pd.DataFrame(rows, columns=["user", "item", "time"]).sort_values("time", kind="stable")
    return log.assign(time=START + pd.to_timedelta(log["time"] * days_per_step, unit="D"))


def check_ins(days_per_step=1.0):
    """Each user has four haunts, which are no more popular than the places that they try once."""
    rng, rows = np.random.default_rng(0), []
    for user in range(N_USERS):
        haunts = rng.choice(N_ITEMS, 4, replace=False)
        for step in rng.uniform(0, 100, 50):
            place = rng.choice(haunts) if rng.random() < 0.6 else rng.integers(N_ITEMS)
            rows.append((user, place, step))
    return dated(rows, days_per_step)


def fashions():
    """Each item sells for about two weeks around a day of its own, and nobody buys one twice."""
    rng = np.random.default_rng(1)
    steps, peaks = rng.uniform(0, 100, 6_000), np.linspace(0, 105, N_ITEMS)
    log_odds = -(((steps[:, None] - peaks) / 7) ** 2) / 2 + np.log(rng.gamma(1, size=N_ITEMS))
    items = np.argmax(log_odds + rng.gumbel(size=log_odds.shape), 1)
    log = dated(np.column_stack([rng.integers(1_000, size=len(steps)), items, steps]))
    return log.astype({"user": int, "item": int}).drop_duplicates(["user", "item"])


def changing_tastes():
    """Each user keeps to one of six groups of items, and now and then moves to another."""
    rng, rows = np.random.default_rng(2), []
    for user in range(2 * N_USERS):
        group = rng.integers(6)
        for step in np.sort(rng.uniform(0, 100, 30)):
            group = rng.integers(6) if rng.random() < 0.15 else group
            rows.append((user, 40 * group + rng.integers(40), step))
    return dated(rows).drop_duplicates(["user", "item"])


def groceries():
    """Each user buys five staples, every 14 days each, and on different days."""
    rng, rows = np.random.default_rng(3), []
    for user in range(N_USERS):
        for item in rng.choice(N_ITEMS, 5, replace=False):
            rows += [(user, item, day) for day in range(rng.integers(14), 100, 14)]
    return dated(rows)
