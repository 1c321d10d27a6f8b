"""Which test rows are refused, which are targets, and how their lists are asked for."""

import numpy as np
import pandas as pd
import pytest

import tfrec
from tests.support import SHOP
from tfrec import Dataset
from tfrec.models import Popularity


def events(**baskets):
    pairs = [(user, item) for user, items in baskets.items() for item in items]
    return pd.DataFrame(pairs, columns=["user", "item"])


@pytest.fixture(scope="module")
def model():
    """Its order is a, b, c, d."""
    return Popularity(Dataset(events(ann="a", bob="ab", cy="abc", di="abcd")))


def recall(model, test, k=1, **options):
    return tfrec.evaluate(model, test, f"recall@{k}", **options)[f"recall@{k}"]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, 1 / 3),
        ({"exclude_seen": False}, 1 / 4),
        ({"candidates": ["a", "c"]}, 1),
        ({"candidates": events(ann="c", bob="b")}, 1),
        ({"exclude": ["b"]}, 1 / 2),
        ({"exclude": events(ann="bz", bob="c")}, 1),
        ({"history": events(ann="b")}, 1 / 2),
    ],
)
def test_a_target_is_a_pair_that_could_be_listed(model, options, expected):
    assert recall(model, events(ann="abcz"), **options) == pytest.approx(expected)


def test_rules_shape_the_lists_and_where_also_the_targets():
    items = pd.DataFrame({"item": list("abcd"), "brand": list("xxyy"), "price": [4, 3, 2, 1]})
    train = events(ann="a", bob="ab", cy="abc", di="abcd")
    model = Popularity(Dataset(train, items=items, item_attributes=["brand", "price"]))
    assert recall(model, events(eve="acz"), where={"brand": "y"}) == 1 / 2
    assert recall(model, events(eve="ac"), where={"price": {"max": 2}}) == 1
    assert recall(model, events(eve="bc"), 2, at_most={"brand": 1}) == 1 / 2
    assert recall(model, events(eve="c"), boost={"brand": {"y": 100}}) == 1
    own = pd.DataFrame({"user": ["eve", "flo"], "brand": ["x", "y"]})
    assert recall(model, events(eve="ad", flo="ac", gus="ad"), where=own) == pytest.approx(2.5 / 3)
    assert recall(model.extend(retire=["a"]), events(eve="ab")) == 1
    with pytest.raises(ValueError, match="1 fail where"):
        recall(model, events(eve="a"), where={"brand": "y"})


def test_where_judges_a_new_item_by_the_attributes_in_its_rows():
    log = events(ann="ab", eve="ayz").assign(brand=list("pqpqp"), time=range(5))
    train, test = Dataset(log, time="time", item_attributes=["brand"]).split_by_time(at=2)
    for rows in (test, log[2:]):  # y is of another brand, and z is a miss
        assert recall(Popularity(train), rows, where={"brand": "p"}) == 1 / 2
    assert recall(Popularity(train), log[2:][["user", "item"]], where={"brand": "p"}) == 1 / 3


def test_a_user_with_only_repeats_is_not_counted(model):
    assert recall(model, events(ann="b", bob="a")) == 1


def test_an_unknown_candidate_is_still_a_miss(model):
    with pytest.warns(UserWarning, match="unknown"):
        assert recall(model, events(ann="cz"), 5, candidates=["c", "z"]) == 1 / 2


def test_history_reaches_the_lists_of_new_users(model):
    assert recall(model, events(eve="c", flo="b"), history=events(eve="ab", flo="a")) == 1


@pytest.mark.parametrize(
    ("test", "options", "message"),
    [
        (events(ann="a"), {}, "1 were seen before .exclude_seen=False"),
        (events(ann="bc"), {"candidates": ["c"], "exclude": ["c"]}, "1 are not among.*1 are in"),
        (events(), {}, "no rows"),
    ],
)
def test_it_says_why_nothing_can_be_measured(model, test, options, message):
    with pytest.raises(ValueError, match=message):
        recall(model, test, **options)


def test_options_are_honoured_or_refused(model):
    with pytest.raises(TypeError, match="exclude_sen"):
        recall(model, events(ann="b"), exclude_sen=False)
    with pytest.raises(ValueError, match="history is for metrics of lists"):
        tfrec.evaluate(model, events(ann="b"), "auc", history=events(ann="c"))


def log(kind):
    """Events of which many truly repeat, except for the ratings and the exact times."""
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"user": rng.integers(0, 60, 1500), "item": rng.integers(0, 25, 1500)})
    more = {
        "pairs": {},
        "dates": {"time": pd.Timestamp("2024-03-01") + pd.to_timedelta(np.arange(1500) % 4, "D")},
        "times": {"time": 1_700_000_000 + 17 * np.arange(1500)},
        "ratings": {"rating": rng.integers(1, 6, 1500)},
    }[kind]
    rows = rows.assign(**more)
    rows = rows.drop_duplicates(["user", "item"]) if kind == "ratings" else rows
    return Dataset(rows, **{name: name for name in more})


@pytest.mark.parametrize("kind", ["pairs", "dates", "times", "ratings"])
def test_held_rows_are_refused_and_true_repeats_are_not(kind):
    data = log(kind)
    train, test = data.split_random(0.2)
    honest, leaky = Popularity(train), Popularity(data)
    found = [recall(honest, x, 25, exclude_seen=False) for x in (test, test.interactions)]
    assert found == [1, 1]
    for model, rows in (
        (leaky, test),
        (leaky, test.interactions),
        (honest, train),
        (honest, data.split_random(0.2, seed=1)[1]),
        (honest.extend(test.interactions[:100]), test),
    ):
        with pytest.raises(ValueError, match="already holds"):
            recall(model, rows, exclude_seen=False)


def test_an_overlap_at_the_cut_is_refused():
    rows = log("times").interactions
    with pytest.raises(ValueError, match="already holds 1 of"):
        recall(Popularity(Dataset(rows[:1001], time="time")), rows[1000:])
    rows = log("dates").interactions
    model = Popularity(Dataset(rows[rows["time"] <= "2024-03-03"], time="time"))
    with pytest.raises(ValueError, match="already holds 375 of"):
        recall(model, rows[rows["time"] >= "2024-03-03"])


def test_a_second_order_of_the_day_is_a_true_repeat():
    first = log("dates").interactions.assign(order=1)
    model = Popularity(Dataset(first, time="time", order="order"))
    assert recall(model, first.assign(order=2), 25, exclude_seen=False) == 1


def test_test_rows_in_the_history_are_refused():
    train, test = log("times").split_by_time(0.2)
    with pytest.raises(ValueError, match="already holds"):
        recall(Popularity(train), test, history=test, exclude_seen=False)


def test_lists_ignore_time_only_after_a_random_split(monkeypatch):
    asked, recommend = [], Popularity.recommend

    def spy(self, *arguments, **options):
        asked.append(options.get("at"))
        return recommend(self, *arguments, **options)

    monkeypatch.setattr(Popularity, "recommend", spy)
    data = SHOP.purchase_data()
    train, test = data.split_by_time(0.2)
    recall(Popularity(train), test)
    train, test = data.split_random(0.2)
    model = Popularity(Dataset(train.interactions, time="time"))
    recall(model, test.interactions)
    recall(model, test, at="2024-01-01")
    assert asked == [None, "any", "2024-01-01"]
