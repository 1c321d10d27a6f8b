"""Each placement in a shop, on data with planted structure."""

import numpy as np
import pandas as pd
import pytest

import tfrec
from tests.ranking.rule_cases import model_with_attributes
from tests.support import SHOP, all_scores, fitted, splits
from tfrec.models import Popularity

ITEMS, STRANGER = SHOP.items.set_index("item"), 10**6


def test_with_no_arguments_every_known_user_gets_a_list():
    model = fitted("Popularity")
    pd.testing.assert_frame_equal(
        model.recommend(k=2), model.recommend(model.user_vectors().index, 2)
    )
    assert set(model.recommend(k=2)["user"]) >= set(splits("Popularity")[0].interactions["user"])


def test_a_visitors_basket_needs_no_id():
    model, basket = fitted("AFM"), ITEMS.index[ITEMS["genre"] == "horror"][:8]
    found = model.recommend(history=basket)
    pd.testing.assert_frame_equal(
        found, model.recommend(STRANGER, history=basket).drop(columns="user")
    )
    horror = [
        (ITEMS["genre"][x["item"]] == "horror").mean() for x in (found, model.recommend(STRANGER))
    ]
    assert horror[0] > horror[1] + 0.2 and not found["item"].isin(basket).any()


def test_a_log_as_history_is_for_its_users_and_not_its_guests():
    log = pd.DataFrame({"user": [2, None, 1], "item": [34, 31, 34]})
    model = fitted("Popularity")
    pd.testing.assert_frame_equal(
        model.recommend(history=log), model.recommend([2, 1], history=[34])
    )
    pd.testing.assert_frame_equal(model.recommend(1, history=log[1:2]), model.recommend(1))
    pd.testing.assert_frame_equal(model.recommend(history=log[1:2]), model.recommend(history=[31]))


@pytest.mark.parametrize(("name", "items"), [("AFM", [3, 9, 3]), ("TwoStage", [3, 9])])
def test_a_campaign_goes_to_the_highest_scores_among_those_who_have_not_seen_it(
    name, items, monkeypatch
):
    monkeypatch.setattr("tfrec.ranking.arguments.MAX_ROWS", 70)
    model, log = fitted(name), splits(name)[0].interactions
    seen = log[log["click"] == 1] if "click" in log else log
    scores = all_scores(model, None, candidates=items)
    if name == "AFM":  # logits
        liked = log[log["rating"] >= log["rating"].mean()].groupby("user")["item"].nunique()
        totals = np.exp(all_scores(model, None)).sum(axis=1)
        scores = scores.add(np.log((1 + liked.reindex(totals.index).fillna(0)) / totals), axis=0)
    found = model.recommend_users(items, 5)
    assert list(found.columns) == ["item", "user", "score", "rank"]
    for n, item in enumerate(items):
        expected = scores[item].drop(seen["user"][seen["item"] == item]).nlargest(5)
        assert found["user"][5 * n : 5 * n + 5].tolist() == expected.index.tolist()
        np.testing.assert_allclose(found["score"][5 * n : 5 * n + 5], expected, atol=1e-4)


def test_a_campaign_finds_the_users_who_go_on_to_choose_the_item():
    train, test = (split.interactions for split in splits("AFM"))
    hits = fitted("AFM").recommend_users(ITEMS.index, 10).merge(test, on=["user", "item"])
    chance = len(test) / (len(SHOP.users) * len(ITEMS) - len(train))
    assert len(hits) / (10 * len(ITEMS)) > 3 * chance


def orders():
    """Everyone buys pasta with sauce, and on other days more often soap."""
    visits = [["pasta", "sauce"], ["soap"], ["soap", "sponge"], ["soap"]]
    rows = [(user, item, day) for user in range(9) for day, x in enumerate(visits) for item in x]
    return pd.DataFrame(rows, columns=["user", "item", "day"])


def test_bought_together_means_in_one_order():
    by_time = Popularity(tfrec.Dataset(orders(), time="day")).bought_together(["pasta", "sponge"])
    assert by_time.iloc[:, :2].to_numpy().tolist() == [["pasta", "sauce"], ["sponge", "soap"]]
    np.testing.assert_allclose(by_time["score"], 1, rtol=1e-5)

    by_user = Popularity(tfrec.Dataset(orders())).bought_together("pasta", exclude=["sponge"])
    assert set(by_user["similar"]) == {"sauce", "soap"}


@pytest.mark.filterwarnings("ignore::tfrec.data.log.RowsSetAside")
def test_an_order_column_overrides_times_and_counts_guests():
    lines = orders().assign(order=lambda x: x["user"] * 10 + x["day"], day=0)
    guests = pd.DataFrame({"user": None, "item": ["pasta", "basil"], "day": [0, 1], "order": 999})
    data = tfrec.Dataset(pd.concat([lines, guests]), time="day", order="order")
    assert Popularity(data).bought_together("pasta")["similar"].tolist() == ["sauce", "basil"]


def test_empty_lists_say_why():
    grid = pd.DataFrame({"user": [1, 1, 2, 2], "item": [1, 2, 1, 2], "bought": [1, 0, 0, 1]})
    with pytest.warns(UserWarning, match="have seen every item.*weight="):
        assert Popularity(tfrec.Dataset(grid, rating="bought")).recommend().empty


def test_names_are_in_every_frame():
    model = model_with_attributes("CDL")
    parts = model.explain(1, 9).query("part == 'history'")
    for frame, column in (
        (model.recommend(1), "item"),
        (model.recommend_users(9), "item"),
        (model.similar_items(9), "similar"),
        (parts, "value"),
    ):
        assert len(frame) and frame["label"].tolist() == [f"=Product {x}" for x in frame[column]]
