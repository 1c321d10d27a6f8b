"""Events with a long tail, at any size, written to files."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

import tfrec

N_TOPICS = 50


@dataclass(frozen=True)
class Shape:
    events: int
    users: int
    items: int
    one_user: int = 0  # events that belong to a single user
    more_features: int = 0
    epochs: int | None = None  # by default, each model's own


SHAPES = {
    "10k": Shape(10_000, 500, 1_000),
    "1m": Shape(1_000_000, 50_000, 20_000),
    "10m": Shape(10_000_000, 500_000, 200_000, epochs=1),
    "odd": Shape(200_000, 5_000, 20_000, one_user=100_000, more_features=20),
}
COLUMNS = {
    "AFM": {"rating": "rating"},
    "CDL": {},
    "DUMN": {"click": "click", "like": "like", "dislike": "dislike"},
    "KTGAN": {},
    "NextItem": {},
    "ALS": {},
    "Popularity": {},
    "Trending": {},
    "BuyAgain": {},
}
ATTRIBUTES = ["genre", "maker"]
RULES = {"where": {"genre": [0, 1, 2, 3, 4]}, "at_most": {"maker": 2}, "boost": {"genre": {1: 2.0}}}
RULE_OPTIONS = ["--where=genre=0,1,2,3,4", "--at-most=maker=2", "--boost=genre=1:2"]


def choices(shape: Shape, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Each event's user and item."""
    n = shape.events
    users = (shape.users * rng.random(n) ** 2).astype(int)
    users[: shape.one_user] = 0
    items = (shape.items * rng.random(n) ** 3).astype(int)
    items = (
        np.where(rng.random(n) < 0.6, items - items % N_TOPICS + users % N_TOPICS, items)
        % shape.items
    )
    return users, items


def write(shape: Shape, folder: Path) -> None:
    """Each user has a topic, whose items they choose, rate and click more."""
    rng, n = np.random.default_rng(0), shape.events
    users, items = choices(shape, rng)
    liking = (
        (users % N_TOPICS == items % N_TOPICS)
        + rng.normal(0, 0.4, shape.items)[items]
        + rng.normal(0, 0.6, n)
    )
    events = {
        "user": users,
        "item": items,
        "time": 1_700_000_000 + rng.integers(0, 10**7, n),
        "rating": (liking + 3).round().clip(1, 5).astype(int),
    }
    events |= {
        name: flags.astype(int)
        for name, flags in (
            ("click", liking > 0.8),
            ("like", liking > 1.7),
            ("dislike", liking < -0.8),
        )
    }
    ids = np.arange(shape.items)
    words = 200 * (ids % N_TOPICS)[:, None] * (rng.random((shape.items, 12)) < 0.6) + (
        200 * rng.random((shape.items, 12)) ** 2
    ).astype(int)
    table = {
        "item": ids,
        "genre": ids % 10,
        "maker": ids % (shape.items // 10),
        "text": [" ".join(f"w{w}" for w in row) for row in words],
    }
    table |= {f"extra{k}": rng.integers(0, 30, shape.items) for k in range(shape.more_features)}
    log = pd.DataFrame(events)
    log.to_csv(folder / "events.csv", index=False)
    # Only to time `tfrec evaluate` on: the commands train on every event.
    log.tail(1_000).assign(time=log["time"].max() + 1).to_csv(folder / "test.csv", index=False)
    pd.DataFrame(table).to_csv(folder / "items.csv", index=False)


def features(name: str, items: pd.DataFrame) -> dict:
    if tfrec.models.MODELS[name].is_baseline:
        return {}
    if name == "CDL":
        return {"text": tfrec.Text()}
    return dict.fromkeys(items.columns.drop(["item", "text"]), tfrec.Category())


def dataset(name: str, events: pd.DataFrame, items: pd.DataFrame) -> tfrec.Dataset:
    described = {"item_features": features(name, items), "item_attributes": ATTRIBUTES}
    return tfrec.Dataset(events, time="time", items=items, **described, **COLUMNS[name])
