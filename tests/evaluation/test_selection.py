"""Backtests, cross-validation, comparisons and tuning."""

from functools import partial
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import tfrec
from tests.support import SHOP, like
from tfrec.evaluation import comparison
from tfrec.models import Popularity

RATINGS = SHOP.rating_data()


class Tilted(Popularity):
    """Popularity, turned upside down by a negative `sign`. It notes the data that it is given."""

    search_space = {"sign": (-1, 1)}  # noqa: RUF012
    given = []  # noqa: RUF012

    def __init__(self, data, sign=-1, seed=0):
        self.sign = sign
        self.given.append(data)
        super().__init__(data)

    def item_tables(self, **options):
        tables = super().item_tables(**options)
        return tables | {"vector": self.sign * tables["vector"]}


@pytest.fixture
def given():
    Tilted.given.clear()
    return Tilted.given


@pytest.fixture
def only_popularity(monkeypatch):
    monkeypatch.setattr(comparison, "MODELS", {"Popularity": Popularity})


def test_a_backtest_trains_on_all_that_came_before_each_period():
    rows = SHOP.purchases.assign(time=SHOP.purchases["time"].dt.floor("D"))
    days_back = (rows["time"].max() - rows["time"]).dt.days
    expected = [
        tfrec.evaluate(
            Popularity(tfrec.Dataset(rows[days_back >= 7 * (n + 1)], time="time")),
            rows[days_back // 7 == n],
            "ndcg@5",
            exclude_seen=False,
        )
        for n in (1, 0)
    ]
    data = tfrec.Dataset(rows, time="time")
    table = tfrec.backtest(Popularity, data, "ndcg@5", "7D", 2, exclude_seen=False, epochs=1)
    assert table.to_dict("records") == expected
    assert table.index[-1].right == rows["time"].max()


@pytest.mark.parametrize(
    ("changes", "period", "message"),
    [
        ({"time": None}, "7D", "needs a time column"),
        ({}, 7, "length of time"),
        ({}, "-7D", "length of time"),
        ({}, "soon", "length of time"),
        ({}, "40D", "nothing to train on"),
        ({}, "1s", "no events"),
    ],
)
def test_a_backtest_that_cannot_be_made_says_why(changes, period, message):
    with pytest.raises(ValueError, match=message):
        tfrec.backtest(Popularity, like(RATINGS, **changes), period=period)


def test_cross_validation_is_random_without_times_or_with_a_seed():
    for data, seed in ((RATINGS, 1), (like(RATINGS, time=None), None)):
        expected = [tfrec.evaluate(Popularity(a), b, "rmse") for a, b in data.folds(2, seed or 0)]
        assert (
            tfrec.cross_validate(Popularity, data, "rmse", 2, seed).to_dict("records") == expected
        )


@pytest.mark.parametrize(
    ("days", "sizes"), [(np.arange(12), [3, 6, 9]), ([0, 1, 2] + [3] * 9, [1, 2, 3])]
)
def test_cross_validation_of_timed_data_trains_on_the_past(given, days, sizes):
    rows = pd.DataFrame({"user": range(12), "item": 1, "time": pd.to_datetime(days, unit="D")})
    tfrec.cross_validate(Tilted, tfrec.Dataset(rows[::-1], time="time"), "recall@1", folds=3)
    assert [sorted(x.interactions["user"]) for x in given] == [list(range(n)) for n in sizes]


def test_compare_picks_the_models_that_suit_the_data():
    data = SHOP.text_data()
    table = tfrec.compare(*like(data, data.interactions.iloc[:3000], time=None).split_random(0.2))
    assert sorted(table.index) == ["AFM", "ALS", "CDL", "Popularity"]
    found = table["ndcg@10"]
    assert found.is_monotonic_decreasing and found[["AFM", "CDL"]].min() > found["Popularity"]
    assert table["ndcg@10 verdict"][found[["ALS", "Popularity"]].idxmax()] == "best baseline"
    assert "repeats" not in str(table)


def test_compare_reports_repeats_and_whether_a_gap_is_real(only_popularity):
    train, test = SHOP.purchase_data().split_by_time(0.2)
    table = tfrec.compare(train, test, ["ndcg@10"], {"worse": Tilted, "same": Popularity})
    assert table["ndcg@10 with repeats verdict"].to_dict() == {
        "Popularity": "best baseline",
        "same": "level with Popularity",
        "worse": "loses to Popularity",
    }
    best = table.iloc[0]
    for name, exclude_seen in (("ndcg@10", True), ("ndcg@10 with repeats", False)):
        found = tfrec.evaluate(Popularity(train), test, "ndcg@10", exclude_seen=exclude_seen)
        assert best[f"{name} low"] < best[name] == found["ndcg@10"] < best[f"{name} high"]
    assert "New to the user" in str(table) and "With repeats" in str(table.round(3))
    assert str(table[["ndcg@10"]]) == str(pd.DataFrame(table)[["ndcg@10"]])
    assert table.by_segment().loc[("new items", "same"), "ndcg@10"] == 0
    asked = tfrec.compare(train, test, "ndcg@10", {}, exclude_seen=False)
    assert asked["ndcg@10"].item() == best["ndcg@10 with repeats"]


def test_compare_measures_a_test_of_only_repeats(only_popularity):
    rows = pd.DataFrame({"user": [1, 2, 1, 2], "item": 7, "time": [1, 2, 3, 4]})
    table = tfrec.compare(*tfrec.Dataset(rows, time="time").split_by_time(0.5), "recall@1")
    assert table["recall@1"].isna().all() and table["recall@1 with repeats"].item() == 1
    assert "nothing to measure" in str(table)


def test_choose_trains_the_winner_on_everything(only_popularity, given):
    model, table = tfrec.choose(
        RATINGS, "ndcg@10", {"Popularity": Tilted, "up": partial(Tilted, sign=1)}
    )
    assert model.sign == 1 and table.index[0] == "up"
    assert table["ndcg@10 verdict"]["up"] == "beats Popularity"
    assert len(given[0]) < len(given[-1]) == len(RATINGS)


def test_tune_picks_on_the_latest_rows_and_trains_on_all(given, tmp_path):
    model = tfrec.tune(Tilted, RATINGS, "ndcg@10", trials=9)
    assert model.sign == 1 and model.trials["sign"].tolist() == [1, -1]
    assert len(model.data.events) == len(RATINGS)
    tried = given[0].interactions
    assert tried["time"].max() < RATINGS.interactions["time"].drop(tried.index).min()
    model.save(tmp_path / "tuned.keras")


def test_tune_keeps_to_its_budget_and_to_fixed_arguments():
    space = {"sign": SimpleNamespace(low=0.1, high=2.0, log=True)}
    signs = tfrec.tune(Tilted, RATINGS, "ndcg@10", 3, space=space).trials["sign"]
    assert len(signs) == 3 and signs[signs.index > 0].between(0.1, 2).all()
    assert len(tfrec.tune(Tilted, RATINGS, "ndcg@10", seconds=1e-9).trials) == 1
    assert tfrec.tune(partial(Tilted, sign=-2), RATINGS, "ndcg@10").sign == -2
