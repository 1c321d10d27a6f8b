"""Small fitted models that tests share, and helpers."""

import os
import subprocess
import sys
import warnings
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

import tfrec
from tfrec import models

ROOT = Path(__file__).parent.parent
SHOP = tfrec.datasets.shop(n_users=300, n_items=160, seed=1)


@dataclass(frozen=True)
class Case:
    """How the contract suite builds one model, and what it declares that the model can't do."""

    data: str
    epochs: int
    options: dict = field(default_factory=dict)
    other_options: dict = field(default_factory=dict)
    personal: bool = True
    reads_features: bool = True


CASES = {
    "AFM": Case(
        "rating_data",
        50,
        other_options={"dim": 5, "interaction": "mlp", "attention": "uniform", "seed": 3},
    ),
    "CDL": Case(
        "text_data", 5, {"dim": 48}, {"dim": 6, "hidden": (9,), "tied": False, "unobserved": 0.1}
    ),
    "DUMN": Case(
        "click_data",
        4,
        {"history": 12},
        {"dim": 6, "feedback": ("click", "like"), "band": None, "units": (8,)},
    ),
    "KTGAN": Case(
        "graph_data",
        40,
        {"tags": "tags", "dim": 16},
        {"dim": 3, "meta_paths": ("genre",), "training": "likelihood"},
    ),
    "NextItem": Case(
        "text_data", 20, {"dim": 32}, {"dim": 5, "window": 7, "rates": (0.0, 0.9), "dropout": 0.2}
    ),
    "Popularity": Case("rating_data", 1, personal=False, reads_features=False),
    "Trending": Case("rating_data", 1, personal=False, reads_features=False),
    "BuyAgain": Case("rating_data", 1, personal=False, reads_features=False),
    "ALS": Case("text_data", 6, {"dim": 24}, {"dim": 3, "penalty": 2.0}, reads_features=False),
    "TwoStage": Case("click_data", 4, other_options={"candidates": 7}),
}


def build(name, data, /, **options):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".* can't use ")
        if name == "TwoStage":
            seed = options.pop("seed", 0)
            stages = models.CDL(data, dim=32, seed=seed), models.DUMN(data, history=12, seed=seed)
            return models.TwoStage(*stages, **options)
        return getattr(models, name)(data, **(CASES[name].options | options))


@cache
def splits(name):
    return getattr(SHOP, CASES[name].data)().split_by_time(0.2)


def fit(name, data, epochs=None, **options):
    model = build(name, data, **options)
    model.fit(data, epochs=epochs or CASES[name].epochs, verbose=0)
    return model


@cache
def fitted(name):
    """Shared between tests, which must not change it."""
    return fit(name, splits(name)[0])


def like(data, events=None, **changes):
    """A Dataset with the same settings and other events or tables."""
    names = (
        "min_rating",
        "items",
        "item_features",
        "users",
        "user_features",
        "context",
        "graph",
        "links",
    )
    settings = data.columns.by_role() | {name: getattr(data, name) for name in names}
    return tfrec.Dataset(data.interactions if events is None else events, **(settings | changes))


def all_scores(model, users, **options):
    """Users by items."""
    lists = model.recommend(users, k=10_000, exclude_seen=False, **options)
    return lists.pivot(index=lists.columns[0], columns=lists.columns[1], values="score")


def assert_same_lists(found, expected, atol=2e-4):
    """The same scores, and the same items but for the order of near ties."""
    assert list(found.columns) == list(expected.columns)
    pd.testing.assert_frame_equal(found.iloc[:, [0, 3]], expected.iloc[:, [0, 3]])
    np.testing.assert_allclose(found["score"], expected["score"], atol=atol, rtol=atol)
    assert found.iloc[:, 1].dtype == expected.iloc[:, 1].dtype
    assert (found.iloc[:, 1] == expected.iloc[:, 1]).mean() >= 0.95 or not len(found)


def run_python(code, *arguments, **environment):
    """Runs code in a new process and returns what it printed."""
    env = os.environ | {"PYTHONPATH": str(ROOT)} | environment
    done = subprocess.run(
        [sys.executable, "-c", code, *map(str, arguments)],
        env=env,
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout
