"""Trends, recency and repeats, on logs in which each is planted."""

from contextlib import nullcontext
from functools import cache

import keras
import numpy as np
import pandas as pd
import pytest

import tfrec
from tests import timed_logs
from tests.support import SHOP, all_scores, assert_same_lists
from tfrec.data.encoded import EncodedData
from tfrec.models import AFM, ALS, BuyAgain, Popularity, Trending
from tfrec.models.time_terms.exposure import Exposure, log_lifts

DAY = pd.Timedelta(days=1)
USERS = [1, 2, 3]


def timed(log, **options):
    return tfrec.Dataset(log, time="time", **options)


def solved(data):
    """ALS stands in for any model, since it trains at once."""
    model = ALS(data, dim=8, learns_time=True)
    model.fit(epochs=4, verbose=0)
    return model


@cache
def fitted(name):
    train, test = timed(getattr(timed_logs, name)()).split_by_time(0.08)
    return solved(train), train, test


@cache
def stepped():
    model = AFM(fitted("changing_tastes")[1], dim=8)
    model.fit(epochs=40, verbose=0)
    return model


def ndcg(model, test, **options):
    return tfrec.evaluate(model, test, "ndcg@10", **options)["ndcg@10"]


def numbered(log):
    return log.assign(time=log.groupby("user").cumcount())


@pytest.mark.parametrize("clock", ["hours", "years", "dates", "positions", "none"])
def test_haunts_come_before_places_tried_once_on_any_clock(clock):
    log = timed_logs.check_ins({"hours": 0.01, "years": 20}.get(clock, 1))
    is_test = np.arange(len(log)) >= 0.9 * len(log)
    if clock == "dates":
        log["time"] = log["time"].dt.floor("D")
    log = numbered(log) if clock == "positions" else log
    train = tfrec.Dataset(log[~is_test], time=None if clock == "none" else "time")
    model = solved(train)
    counts = log[~is_test].groupby(["user", "item"]).size()
    lists = model.recommend(k=3, exclude_seen=False)
    assert (counts.reindex(pd.MultiIndex.from_frame(lists[["user", "item"]])) >= 4).mean() > 0.95
    assert (model.time_terms.clock() is None) == (clock == "none")


def test_a_history_without_times_still_tells_a_haunt():
    model, _, _ = fitted("check_ins")
    for haunt, others in ((7, [8, 9]), (8, [7, 9]), (9, [7, 8])):
        listed = model.recommend(-1, 1, False, history=[haunt] * 6 + others)
        assert listed["item"].tolist() == [haunt]


def test_weights_rank_a_users_own_items_without_times():
    plays = timed_logs.check_ins().groupby(["user", "item"]).size().rename("plays").reset_index()
    top = solved(tfrec.Dataset(plays, weight="plays")).recommend(k=1, exclude_seen=False)
    most = plays.groupby("user")["plays"].max().to_numpy()
    assert (top.merge(plays).sort_values("user")["plays"] >= most - 1).mean() > 0.95


def test_a_visitor_gets_what_sells_now_and_an_old_model_keeps_that_list():
    model, train, test = fitted("fashions")
    listed, later = model.recommend(-1), test.interactions["item"]
    assert later.isin(listed["item"]).mean() > 0.5
    assert later.isin(Popularity(train).recommend(-1)["item"]).mean() < 0.25
    assert_same_lists(model.recommend(-1, at=test.interactions["time"].max() + 999 * DAY), listed)
    assert ndcg(model, test) > 3 * ndcg(model, test, at="any")


@pytest.mark.parametrize("one_basket", [False, True])
def test_trends_are_learned_where_nobody_comes_back(one_basket):
    log = timed_logs.fashions()
    visits = log.assign(user=np.arange(len(log)) // 4)
    if one_basket:
        visits["time"] = visits.groupby("user")["time"].transform("min")
    train, test = timed(visits).split_by_time(0.08)
    model = solved(train)
    for history in (None, [60, 100]):
        ours, counted, timeless = (
            test.interactions["item"].isin(x.recommend(-1, history=history)["item"]).mean()
            for x in (model, Trending(train), Popularity(train))
        )
        assert ours > 0.8 * counted and ours > 3 * timeless


def test_a_new_item_gets_the_share_that_earlier_new_items_earned():
    log, rng = timed_logs.fashions(), np.random.default_rng(0)
    launch = ((log["time"] - timed_logs.START) / (4 * DAY)).astype(int)
    hits = log.assign(item=np.where(rng.random(len(log)) < 0.3, 1_000 + launch, log["item"]))
    new = pd.DataFrame({"item": [9_999]})
    assert 9_999 in solved(timed(hits)).extend(items=new).recommend(-1)["item"].tolist()
    shelved = pd.DataFrame({"item": range(2_000)})  # most of these never sold
    model = solved(timed(log, items=shelved)).extend(items=new)
    assert 9_999 not in model.recommend(-1, k=20)["item"].tolist()


def test_taste_fades_only_where_it_changes():
    (_, _, test), model = fitted("changing_tastes"), stepped()
    assert ndcg(model, test) > 1.3 * ndcg(model, test, at="any")
    ages = [timed_logs.START + 90 * DAY, timed_logs.START + 10 * DAY]
    for times, group in ((ages, 0), (ages[::-1], 1)):
        history = pd.DataFrame({"item": [1, 2, 3, 41, 42, 43], "time": np.repeat(times, 3)})
        assert (model.recommend(-1, history=history)["item"] // 40 == group).mean() >= 0.8
    log = timed_logs.changing_tastes()
    steady = log.assign(item=log["item"] % 40 + 40 * (log["user"] % 6))
    assert solved(timed(steady.drop_duplicates(["user", "item"]))).time_terms.fade.rate <= 0.25


def test_a_staple_is_listed_when_it_is_due_and_a_purchase_just_made_counts():
    model, train, _ = fitted("groceries")
    last = train.interactions.groupby(["user", "item"])["time"].max().reset_index()
    first = model.recommend(k=1, exclude_seen=False).merge(last)
    now = last["time"].max()
    assert len(first) == timed_logs.N_USERS and (now - first["time"]).median() >= 10 * DAY
    bought = first[["user", "item"]].assign(time=now)
    again = model.recommend(first["user"], 1, False, history=bought, at=now + DAY / 86_400)
    assert (again["item"] != first["item"]).mean() > 0.95

    user, item = first.iloc[0, :2]
    parts = model.explain(user, item).groupby("part")["contribution"].sum()
    assert parts.sum() == pytest.approx(first["score"].iloc[0], abs=1e-3)
    assert parts.idxmax() == "bought before" and "trending" in parts
    assert "two weeks" in model.reason(user, item)


def test_fresh_events_count_as_stored_ones_do():
    model, train, test = fitted("check_ins")
    rows = train.interactions[train.interactions["user"].isin(USERS)]
    as_new = all_scores(model, [-3, -2, -1], history=rows.assign(user=rows["user"] - 4))
    np.testing.assert_allclose(as_new, all_scores(model, USERS), atol=1e-3)

    # Some come before stored ones, and some at the very time of one.
    more = pd.concat([test.interactions, rows[::3].assign(time=rows["time"][::3] - DAY)])
    more, at = more[more["user"].isin(USERS)], test.interactions["time"].max()
    extended = model.extend(more)
    extended.time_terms.set_weights(model.time_terms.get_weights())  # with the trends as they were
    extended.weights_changed()
    found = all_scores(model, USERS, history=more, at=at)
    np.testing.assert_allclose(found, all_scores(extended, USERS, at=at), atol=1e-3)
    some = all_scores(model, USERS, history=more, at=at, candidates=more[["user", "item"]])
    np.testing.assert_allclose(some, found[some.columns].where(some.notna()), atol=1e-4)


def test_extend_moves_the_trend_of_its_own_items_at_once():
    model, train, _ = fitted("fashions")
    at, sleeper = train.interactions["time"].max() + DAY, 5
    burst = pd.DataFrame({"user": range(5_000, 5_100), "item": sleeper, "time": at})
    extended = model.extend(burst)
    assert sleeper not in model.recommend(-1)["item"].tolist()
    assert extended.recommend(-1)["item"].iloc[0] == sleeper
    before, after = (all_scores(x, USERS, at=at).drop(columns=sleeper) for x in (model, extended))
    pd.testing.assert_frame_equal(after, before, atol=1e-5)


def test_a_later_fit_moves_the_clock_and_learns_again_from_a_whole_new_period():
    log = timed_logs.check_ins()
    model = solved(timed(log[:5_000]))
    for end, learns in ((5_100, False), (len(log), True)):
        kernel, model = model.time_terms.repeat.kernel.numpy(), model.extend(log[:end])
        model.fit(verbose=0)
        assert model.time_terms.clock().now == pytest.approx(log["time"][:end].max().timestamp())
        assert (model.time_terms.repeat.kernel.numpy() != kernel).any() == learns


def test_the_rehearsal_leaves_no_trace_in_the_model_itself():
    _, train, _ = fitted("changing_tastes")
    plain, model = AFM(train, dim=8), stepped()
    plain.around_training = lambda rehearse: nullcontext()
    assert plain.fit(epochs=40, verbose=0).history == model.history.history
    assert model.optimizer.iterations == plain.optimizer.iterations
    assert_same_lists(model.recommend(USERS, at="any"), plain.recommend(USERS), atol=1e-5)
    assert not np.allclose(all_scores(model, USERS), all_scores(plain, USERS), atol=0.1)


def test_a_click_model_refuses_the_terms():
    with pytest.raises(ValueError, match="learns_time is for lists"):
        tfrec.models.DUMN(SHOP.click_data(3), learns_time=True)


def test_a_random_split_learns_nothing_from_times():
    train, _ = timed(timed_logs.fashions()).split_random()
    assert solved(train).time_terms.clock() is None and not Trending.suits(train)


def test_trending_ranks_by_counts_at_the_half_life_that_suits_the_log():
    log = timed_logs.fashions()
    model = Trending(timed(log))
    ages = (log["time"].max() - log["time"]).dt.total_seconds()
    counts = (0.5 ** (ages / model.half_life)).groupby(log["item"]).sum()
    assert model.recommend(-1)["item"].tolist() == counts.nlargest(10).index.tolist()
    timeless = log.assign(time=np.random.default_rng(0).permutation(log["time"]))
    assert Trending(timed(timeless)).half_life >= 4 * model.half_life


@pytest.mark.parametrize("time", ["time", None])
def test_buy_again_lists_own_items_by_count_and_then_trending_ones(time):
    log = timed_logs.check_ins()
    data = tfrec.Dataset(log, time=time)
    model, counts = BuyAgain(data), log["item"][log["user"] == 1].value_counts()
    listed = model.recommend(1, len(counts) + 5, exclude_seen=False)["item"].tolist()
    assert set(listed[:4]) == set(counts.index[:4]) and set(listed[:-5]) == set(counts.index)
    assert listed[-5:] == Trending(data).recommend(1, 5)["item"].tolist()
    assert BuyAgain.suits(data) and not BuyAgain.suits(timed(timed_logs.fashions()))


def test_a_score_that_is_no_dot_product_gets_the_terms_too():
    _, train, test = fitted("check_ins")
    model = AFM(train, dim=4, interaction="mlp")
    model.fit(epochs=2, verbose=0)
    assert ndcg(model, test, exclude_seen=False) > 0.95 * ndcg(
        BuyAgain(train), test, exclude_seen=False
    )
    best = model.recommend(1, 1, exclude_seen=False).iloc[0]
    parts = model.explain(1, int(best["item"]))
    assert parts["contribution"].sum() == pytest.approx(best["score"], abs=1e-3)


def test_exposure_is_an_items_lift_in_the_times_of_a_user():
    data = EncodedData.of(timed(timed_logs.fashions()))
    users, items, times = data.events.user, data.events.item, data.events.columns["time"]
    spells = pd.qcut(times, 16, labels=False)
    counts = pd.crosstab(items, spells)
    lifts = (counts + 1) / (np.outer(counts.sum(axis=1), counts.sum()) / len(items) + 1)
    expected = np.log(lifts.T.loc[spells].groupby(users).mean())
    block = Exposure.of(data).of_block(expected.index.to_numpy(), expected.columns.to_numpy())
    np.testing.assert_allclose(log_lifts(block), expected, atol=1e-4)


def test_an_interrupted_fit_resumes_to_the_same_model(tmp_path):
    def interrupt(epoch, logs):
        if epoch == 2:
            raise KeyboardInterrupt

    _, train, _ = fitted("changing_tastes")
    model, stop = AFM(train, dim=8), keras.callbacks.LambdaCallback(on_epoch_begin=interrupt)
    with pytest.raises(KeyboardInterrupt):
        model.fit(epochs=40, verbose=0, checkpoint=tmp_path, callbacks=[stop])
    resumed = AFM(train, dim=8)
    assert resumed.fit(epochs=40, verbose=0, checkpoint=tmp_path).epoch[0] == 2
    for found, expected in zip(resumed.weights, stepped().weights, strict=True):
        np.testing.assert_allclose(found.numpy(), expected.numpy(), atol=1e-5, err_msg=found.path)


def test_one_stray_date_in_an_update_leaves_the_scales_alone():
    model = stepped()
    stray = fitted("changing_tastes")[1].interactions.nlargest(1, "time")
    year = pd.Timedelta(days=365) if stray["time"].dtype.kind == "M" else 365 * 86_400
    updated = model.extend(stray.assign(time=stray["time"] + year))
    updated.fit(verbose=0)
    before, after = (x.time_terms.scale.kernel.numpy()[0, 0] for x in (model, updated))
    assert after == pytest.approx(before, rel=0.3)
