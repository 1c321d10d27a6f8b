"""Every model comes near a simple reference on data of many shapes, with its defaults."""

import warnings
from functools import cache

import numpy as np
import pandas as pd
import pytest

import tfrec
from tfrec import Category, Dataset, models

LEARNERS = [name for name, kind in models.MODELS.items() if not kind.is_baseline and name != "DUMN"]
N_TASTES = 6


def trained(name, data, **options):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".* can't use ")
        model = models.MODELS[name](data, **options)
    model.fit(verbose=0)
    return model


def choices(n_users, n_items, length, n_markets=1):
    """Users keep to their market, and within it prefer the items of their taste."""
    rng, ids, n_groups = np.random.default_rng(1), np.arange(n_items), N_TASTES * n_markets
    users = np.arange(n_users)[:, None]
    odds = rng.lognormal(0, 0.4, n_items) * np.where(ids % n_groups == users % n_groups, 15.0, 1)
    odds *= ids % n_markets == users % n_markets
    picks = np.argsort(-odds / rng.exponential(size=odds.shape), 1)[:, :length]
    events = pd.DataFrame({"user": np.repeat(users, length), "item": picks.ravel()})
    features = {"market": ids % n_markets, "taste": ids % n_groups}
    features |= {f"noise{n}": rng.integers(0, 9, n_items) for n in range(3)}
    return events, pd.DataFrame({"item": ids} | features), odds


# The arguments of `choices`, and the features that the model is given.
SHAPES = {
    "tiny": ((60, 36, 6), ["taste"]),
    "dense": ((120, 48, 14), ["noise0"]),
    "split markets": ((600, 216, 10, 3), ["market"]),
    "useless features": ((400, 120, 10), ["noise0", "noise1", "noise2"]),
}


@cache
def neighbours_ndcg(shape):
    """The reference: items that are often chosen with the user's own, by NumPy."""
    train, test = split(shape)
    own, wanted = (np.zeros(SHAPES[shape][0][:2]) for _ in range(2))
    own[train.interactions["user"], train.interactions["item"]] = 1
    wanted[test.interactions["user"], test.interactions["item"]] = 1
    together = own.T @ own
    scores = own @ (together / np.sqrt(1 + np.outer(together.diagonal(), together.diagonal())))
    hits = np.take_along_axis(wanted, np.argsort(own * 1e9 - scores, 1)[:, :10], 1)
    gains, counts = 1 / np.log2(np.arange(10) + 2), wanted.sum(1).astype(int).clip(max=10)
    return np.mean((hits @ gains)[counts > 0] / np.cumsum(gains)[counts[counts > 0] - 1])


@cache
def split(shape):
    arguments, names = SHAPES[shape]
    events, items, _ = choices(*arguments)
    features = dict.fromkeys(names, Category())
    return Dataset(events, items=items, item_features=features).split_random(0.2)


@pytest.mark.parametrize("name", [*LEARNERS, "ALS"])
@pytest.mark.parametrize("shape", SHAPES)
def test_lists_come_near_those_of_item_neighbours(name, shape):
    train, test = split(shape)
    found = tfrec.evaluate(trained(name, train), test, "ndcg@10")["ndcg@10"]
    assert found > 0.9 * neighbours_ndcg(shape)


@pytest.mark.parametrize(
    ("name", "given_as"), [*((name, "feature") for name in LEARNERS), ("KTGAN", "graph")]
)
def test_users_with_one_event_get_items_like_it(name, given_as):
    events, items, _ = choices(500, 120, 1)
    graph = pd.DataFrame(
        {"head": items["item"], "relation": "is", "tail": "t" + items["taste"].astype(str)}
    )
    given = {"graph": graph} if given_as == "graph" else {"item_features": {"taste": Category()}}
    lists = trained(name, Dataset(events, items=items, **given)).recommend(events["user"], k=5)
    own = events["item"].to_numpy()[lists["user"]]
    assert np.mean(lists["item"] % N_TASTES == own % N_TASTES) > 0.85


@pytest.mark.parametrize(("n_users", "n_items", "density"), [(40, 30, 0.8), (300, 100, 0.17)])
def test_a_clear_pattern_in_few_ratings_is_learned(n_users, n_items, density):
    rng = np.random.default_rng(2)
    user, item = np.nonzero(rng.random((n_users, n_items)) < density)
    truth = np.where(user % 3 == item % 3, 4.5, 2.0)
    events = pd.DataFrame(
        {"user": user, "item": item, "stars": truth + rng.normal(0, 0.5, len(user))}
    )
    train, test = Dataset(events, rating="stars").split_random(0.2)
    found = tfrec.evaluate(trained("AFM", train), test, "rmse")["rmse"]
    assert found < 0.75  # the noise is 0.5, and the mean rating gives 1.28


@pytest.mark.parametrize("feature", ["taste", "noise0"])
def test_a_clear_pattern_in_few_impressions_is_learned(feature):
    rng = np.random.default_rng(3)
    user, item = rng.integers(0, 50, 4_000), rng.integers(0, 30, 4_000)
    chance = np.where(user % 3 == item % 3, 0.85, 0.1)
    log = pd.DataFrame({"user": user, "item": item, "time": np.arange(4_000) + 1.7e9})
    items = pd.DataFrame(
        {"item": range(30), "taste": np.arange(30) % 3, "noise0": rng.integers(0, 5, 30)}
    )
    log["click"] = rng.random(4_000) < chance
    data = Dataset(
        log, time="time", click="click", items=items, item_features={feature: Category()}
    )
    train, test = data.split_by_time(0.2)
    found = tfrec.evaluate(trained("DUMN", train), test, "auc")["auc"]
    assert found > 0.8  # the truth gives 0.86
