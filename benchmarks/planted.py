"""Impression logs in which one part of DUMN should matter."""

from typing import NamedTuple

import numpy as np
import pandas as pd

import tfrec

EARLY, BETWEEN, LATE = 40, 80, 20  # impressions of each user


class OldTastes(NamedTuple):
    data: tfrec.Dataset
    probabilities: np.ndarray
    is_late: np.ndarray
    length: int = EARLY + BETWEEN + LATE


def old_tastes(n_users: int = 400, n_items: int = 240, seed: int = 0) -> OldTastes:
    """Each user has one favourite of four genres, and in between is shown only a fifth genre.

    Items have no features, so the model must also find the genres.
    """
    rng, length = np.random.default_rng(seed), EARLY + BETWEEN + LATE
    users, step = np.divmod(np.arange(n_users * length), length)
    is_late = step >= EARLY + BETWEEN
    genre = np.where((step < EARLY) | is_late, rng.integers(1, 5, len(users)), 0)
    favourite = rng.integers(1, 5, n_users)[users]
    probabilities = np.select([genre == 0, genre == favourite], [0.5, 0.8], 0.1)
    columns = {
        "user": users,
        "item": genre + 5 * rng.integers(0, n_items // 5, len(users)),
        "time": step * n_users + users,
        "click": (rng.random(len(users)) < probabilities).astype(int),
    }
    data = tfrec.Dataset(pd.DataFrame(columns), time="time", click="click")
    return OldTastes(data, probabilities, is_late)


def accidents(passing: bool, n_users: int = 500, length: int = 60, seed: int = 0) -> tfrec.Dataset:
    """Each user clicks one genre by accident, and dislikes half of those clicks.

    With `passing`, they learn better after three accidents.
    """
    rng, n_items, n_genres = np.random.default_rng(seed), 400, 8
    users, step = np.divmod(np.arange(n_users * length), length)
    favourite = rng.integers(0, n_genres, n_users)
    bait = (favourite + rng.integers(1, n_genres, n_users)) % n_genres
    items, draws = rng.integers(0, n_items, len(users)), rng.random((3, len(users)))
    wanted = items % n_genres == favourite[users]
    meant = draws[0] < np.where(wanted, 0.7, 0.08)
    slip = (items % n_genres == bait[users]) & ~meant & (draws[1] < 0.8)
    if passing:
        slip &= slip.reshape(n_users, length).cumsum(1).ravel() <= 3
    feedback = {
        "click": meant | slip,
        "like": meant & wanted & (draws[2] < 0.3),
        "dislike": slip & (draws[2] < 0.5),
    }
    return tfrec.Dataset(
        pd.DataFrame({"user": users, "item": items, "time": step * n_users + users} | feedback),
        time="time",
        **{role: role for role in feedback},
        items=pd.DataFrame({"item": range(n_items), "genre": np.arange(n_items) % n_genres}),
        item_features={"genre": tfrec.Category()},
    )
