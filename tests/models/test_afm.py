import numpy as np
import pandas as pd
import pytest

import tfrec
from tests.support import SHOP, all_scores, fit, fitted, like, splits
from tfrec.models import AFM


def test_users_attend_to_what_they_choose_by():
    attention = fitted("AFM").attention(SHOP.users["user"])
    assert list(attention.columns) == ["item", "genre", "director", "actor", "year"]
    np.testing.assert_allclose(attention.sum(axis=1), 1, atol=1e-5)
    for cause, users in SHOP.users.groupby("chooses_by")["user"]:
        assert (attention.loc[users].idxmax(axis=1) == cause).mean() > 0.8


def test_the_gate_beats_uniform_attention():
    train, test = splits("AFM")
    gate, uniform = (
        tfrec.evaluate(model, test)
        for model in (fitted("AFM"), fit("AFM", train, attention="uniform"))
    )
    assert gate["ndcg@10"] > 1.1 * uniform["ndcg@10"]
    assert gate["rmse"] < uniform["rmse"]


def test_the_reason_names_the_favourite_director():
    model, fans = fitted("AFM"), SHOP.users[SHOP.users["chooses_by"] == "director"].head(20)
    reasons = [
        model.reason(fan.user, model.recommend(fan.user, 1)["item"][0]) for fan in fans.itertuples()
    ]
    assert (
        sum(
            any(f"director ({name})" in reason for name in names)
            for reason, names in zip(reasons, fans["favourites"], strict=True)
        )
        >= 13
    )


@pytest.mark.parametrize("interaction", ["dot", "mlp"])
def test_every_kind_of_feature_is_explained_by_value(interaction):
    train, test = splits("AFM")
    items = SHOP.items.assign(
        picture=list(np.random.default_rng(0).normal(size=(len(SHOP.items), 3)))
    )
    features = {
        "tags": tfrec.Category(),
        "year": tfrec.Number(),
        "plot": tfrec.Text(),
        "picture": tfrec.Vector(),
    }
    model = fit(
        "AFM",
        like(train, items=items, item_features=features),
        epochs=25,
        interaction=interaction,
        dim=8,
    )
    parts = model.explain(1, 5)
    assert parts["contribution"].sum() == pytest.approx(all_scores(model, [1]).loc[1, 5], abs=1e-4)
    assert sorted(parts["value"][parts["part"] == "tags"]) == SHOP.items["tags"][4]
    assert parts["value"][parts["part"] == "year"].tolist() == [SHOP.items["year"][4]]
    assert parts.groupby("part")["attention"].first().sum() == pytest.approx(1)
    assert (
        tfrec.evaluate(model, test, "ndcg@10")["ndcg@10"]
        > 1.3 * tfrec.evaluate(fitted("Popularity"), test, "ndcg@10")["ndcg@10"]
    )


def test_the_papers_form_ranks_by_predicted_rating_and_reads_a_new_users_ratings():
    train, test = splits("AFM")
    model = fit("AFM", train, objective="rating")
    lists = model.recommend([1, 2], k=1000)
    np.testing.assert_allclose(model.predict(lists), lists["score"].clip(1, 5), atol=1e-4)
    assert model.predict(test).min() >= 1 and model.predict(test).max() <= 5
    assert tfrec.evaluate(model, test)["rmse"] < tfrec.evaluate(fitted("Popularity"), test)["rmse"]
    low, high = (
        model.recommend(-1, history=pd.DataFrame({"item": [1, 2, 3, 4, 5], "rating": stars}))[
            "score"
        ].mean()
        for stars in (1, 5)
    )
    assert high > low + 0.2


def test_weights_teach_what_plain_events_do_not():
    rng = np.random.default_rng(0)
    users, items = np.nonzero(rng.random(SHOP.matches.shape) < 0.2)
    events = pd.DataFrame(
        {
            "user": users + 1,
            "item": items + 1,
            "plays": np.where(SHOP.matches[users, items], 200, 1),
        }
    )
    model = fit(
        "AFM", like(SHOP.rating_data(), events, rating=None, time=None, weight="plays"), epochs=30
    )
    assert (
        all_scores(model, SHOP.users["user"]).rank(axis=1, pct=True).to_numpy()[SHOP.matches].mean()
        > 0.65
    )


def test_user_features_serve_a_user_with_no_events():
    users = SHOP.users.assign(first=SHOP.users["favourites"].str[0])
    model = fit(
        "AFM",
        like(splits("AFM")[0], users=users, user_features={"first": tfrec.Category()}),
        objective="ranking",
    )
    lists = model.recommend(pd.DataFrame({"user": [-1, -2], "first": ["horror", "comedy"]}), k=5)
    assert (
        SHOP.items.set_index("item")["genre"][lists["item"]] == np.repeat(["horror", "comedy"], 5)
    ).mean() >= 0.6


def test_times_tell_a_users_mood():
    rng = np.random.default_rng(0)
    rows = SHOP.ratings.assign(time=rng.integers(0, 3, len(SHOP.ratings)) * 86_400)
    rows["rating"] += rng.normal(0, 1, (301, 3))[rows["user"], rows["time"] // 86_400]
    train, test = like(SHOP.rating_data(), rows).split_random(0.2)
    model = fit("AFM", train, objective="rating")
    timed, untimed = (
        tfrec.evaluate(model, x, "rmse")["rmse"]
        for x in (test, test.interactions.drop(columns="time"))
    )
    assert timed < 0.93 * untimed


def test_it_says_what_it_can_not_use():
    with pytest.warns(UserWarning, match="AFM can't use the context feature 'device'"):
        AFM(splits("DUMN")[0])
    with pytest.raises(ValueError, match="objective must be"):
        AFM(splits("CDL")[0], objective="rating")


def test_movielens(real_data):
    real_data("ml-100k", "ml-100k-kg")
    train, test = tfrec.datasets.movielens_100k(1, credits=True, time=False)
    model = AFM(train)
    model.fit(train, verbose=0)
    found = tfrec.evaluate(model, test)
    assert found["rmse"] < 0.9 and found["ndcg@10"] > 0.45


def test_others_new_ratings_leave_a_users_timed_predictions():
    model, (_, test) = fitted("AFM"), splits("AFM")
    rows = test.interactions
    own, others = rows[rows["user"] <= 50], rows[rows["user"] > 50].assign(rating=1)
    np.testing.assert_allclose(model.extend(others).predict(own), model.predict(own), atol=1e-5)


def test_time_moves_a_prediction_before_it_is_clipped():
    train, _ = splits("AFM")
    model, rows = fitted("AFM").extend(train), train.interactions
    kernel = model.network.mood.kernel
    kernel.assign(np.ones(kernel.shape))
    clipped, (low, high) = model.predict(rows), model.scorer().prediction_range
    model.scorer().prediction_range = (-np.inf, np.inf)
    assert model.predict(rows.drop(columns="time")).max() > high
    np.testing.assert_allclose(clipped, model.predict(rows).clip(low, high))
