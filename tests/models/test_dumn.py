from functools import cache

import keras
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import tfrec
from benchmarks.planted import old_tastes
from tests.support import SHOP, all_scores, build, fit, fitted, like, splits
from tfrec.data.histories import streams
from tfrec.models import DUMN
from tfrec.models.dumn import memories


def test_probabilities_are_calibrated():
    found = tfrec.evaluate(fitted("DUMN"), splits("DUMN")[1], ["calibration", "ece"])
    assert found["calibration"] == pytest.approx(1, abs=0.12) and found["ece"] < 0.06


def test_a_row_sees_earlier_test_events_and_nothing_of_its_own_time_or_later():
    data = SHOP.click_data()
    log = data.interactions.assign(time=data.interactions["time"] // 200_000 * 200_000)  # many ties
    is_test = np.arange(len(log)) >= len(splits("DUMN")[0])
    moment = log["time"][is_test].median()
    changed = log.copy()
    changed.loc[is_test & (log["time"] >= moment), ["click", "like"]] ^= 1
    before, after = (
        fitted("DUMN").predict(like(data, x).split(is_test)[1]) for x in (log, changed)
    )
    later = (log["time"][is_test] > moment).to_numpy()
    np.testing.assert_allclose(after[~later], before[~later], atol=1e-5)
    assert (np.abs(after - before)[later] > 1e-4).mean() > 0.5


def test_serving_with_fresh_events_gives_what_the_packed_log_gives():
    """Histories here are longer than the window, so this also holds packing to a plain encoding."""
    model, test = fitted("DUMN"), splits("DUMN")[1]
    rows = test.interactions.assign(chance=model.predict(test))
    for _, own in list(rows.groupby("user"))[:6]:
        for position in (0, len(own) - 1):
            row = own.iloc[[position]]
            found = model.recommend(row, 1, False, row["item"], history=own.iloc[:position])
            assert found["score"][0] == pytest.approx(row["chance"].iloc[0], abs=1e-4)
    np.testing.assert_allclose(model.predict(test, batch_size=50), rows["chance"], atol=1e-5)


def test_a_like_counts_only_from_when_it_came():
    log = pd.DataFrame(
        {
            "user": -1,
            "item": [1, 2, 2],
            "time": 2e9 + np.array([0, 100, 400]),
            "device": "phone",
            "click": 1,
            "dislike": 0,
        }
    )
    never, late = (
        fitted("DUMN").predict(like(splits("DUMN")[0], log.assign(like=[at, None, None])))
        for at in (None, 2e9 + 300)
    )
    np.testing.assert_allclose(late[:2], never[:2], atol=1e-6)
    assert abs(late[2] - never[2]) > 1e-4


def test_context_changes_the_chance():
    phone, desktop = (
        all_scores(fitted("DUMN"), pd.DataFrame({"user": [1], "device": device}))
        for device in ("phone", "desktop")
    )
    assert (phone > desktop).mean(axis=None) > 0.9


def test_a_kind_that_a_user_lacks_adds_nothing():
    parts = (
        fitted("DUMN")
        .explain(-1, 5, history=pd.DataFrame({"item": [1, 2], "click": [1, 1]}))
        .set_index("part")["contribution"]
    )
    assert parts[["unclick", "like", "dislike"]].abs().max() < 1e-5 < abs(parts["click"])


@cache
def remembering():
    """A model that has seen 150 users, and 50 others whose last impressions need a long memory."""
    log = old_tastes(n_users=200, n_items=60)
    train, test = log.data.split(log.data.interactions["user"] >= 150)
    model = DUMN(train, history=10)
    model.fit(epochs=3, verbose=0)
    return model, test, log.is_late[150 * log.length :]


def test_the_memory_holds_a_taste_from_before_the_window_for_new_users():
    model, test, late = remembering()
    assert roc_auc_score(test.interactions["click"][late], model.predict(test)[late]) > 0.76


def test_memories_in_several_spans_give_the_same_predictions(monkeypatch):
    model, test, _ = remembering()
    whole = model.predict(test)
    monkeypatch.setattr("tfrec.models.dumn.model.MOST_STATE_FLOATS", 31 * model.network.memory_size)
    np.testing.assert_allclose(model.predict(test), whole, atol=1e-5)


def test_stored_memories_agree_with_fresh_events_after_extend_and_forget():
    model, test, _ = remembering()
    rows = test.interactions[test.interactions["user"] < 153]
    fresh = all_scores(model, [150, 151, 152], history=rows)
    early = rows["time"] < rows["time"].median()
    half = model.extend(rows[early])
    whole = half.extend(rows[~early])
    for found in (
        all_scores(half, fresh.index, history=rows[~early]),
        all_scores(whole, fresh.index),
    ):
        pd.testing.assert_frame_equal(found, fresh, atol=1e-4)
    left = all_scores(whole.forget([151]), [150, 151, 152, -1])
    np.testing.assert_allclose(left.loc[[150, 152]], fresh.loc[[150, 152]], atol=1e-4)
    np.testing.assert_allclose(left.loc[151], left.loc[-1], atol=1e-6)
    assert np.abs(left.loc[151] - fresh.loc[151]).max() > 0.2


def test_a_sample_of_old_entries_stands_for_them_all():
    events = remembering()[0].data.events
    by_kind, rng = streams(events, 151), np.random.default_rng(0)
    cuts = {"click": np.array([0, 7]), "unclick": np.array([60, 0])}
    draws = [memories.sampled(by_kind, np.array([1, 2]), cuts, rng) for _ in range(400)]
    assert all(np.allclose(marks.sum(1), [[0, 60], [7, 0]]) for _, marks in draws)
    totals = sum(np.bincount(x[0], marks[0, :, 1], len(events)) for x, marks in draws) / 400
    oldest = np.flatnonzero((events.user == 1) & np.isnan(events.columns["click"]))[:60]
    np.testing.assert_allclose(totals[oldest], 1, atol=0.15)


def test_training_writes_the_shared_memory_and_reads_are_spread():
    shared = fit("DUMN", splits("DUMN")[0], epochs=2, memory="shared", triplet=0.02, slots=64)
    assert all(np.abs(x.memory.numpy()).max() > 0.01 for x in shared.network.shared.values())
    assert all((x.memory_use() > 0.01).sum().min() >= 6 for x in (shared, fitted("DUMN")))


@keras.saving.register_keras_serializable(package="tests")
class Sum(keras.layers.Layer):
    def call(self, short_term, long_term):
        return short_term + long_term


@pytest.mark.parametrize(
    ("options", "absent"),
    [
        ({"orthogonal": False, "triplet": 0.02}, "OrthogonalMapping"),
        ({"memory": False}, "UserMemory"),
        ({"fusion": Sum()}, "PreferenceGate"),
    ],
)
def test_arguments_switch_parts_off(options, absent, tmp_path):
    def kinds(model):
        towers = (model.user_tower, model.network.classifier)
        return {type(layer).__name__ for tower in towers for layer in tower.layers}

    train, test = splits("DUMN")
    fit("DUMN", train, epochs=2, **options).save(tmp_path / "model.keras")
    model = tfrec.load(tmp_path / "model.keras")
    assert absent in kinds(fitted("DUMN")) - kinds(model)
    assert tfrec.evaluate(model, test)["auc"] > 0.65


def test_a_log_of_clicks_alone_works_and_one_without_clicks_is_an_error():
    train, test = (
        like(x, like=None, dislike=None, item_features=None, context=None) for x in splits("DUMN")
    )
    model = fit("DUMN", train)
    assert sorted(model.explain(1, 1)["part"]) == ["baseline", "click", "unclick"]
    assert tfrec.evaluate(model, test)["auc"] > 0.55
    with pytest.raises(ValueError, match="impression log"):
        DUMN(splits("AFM")[0])


def test_a_large_catalogue_is_scored_in_chunks(monkeypatch):
    whole = all_scores(fitted("DUMN"), [1, 2])
    monkeypatch.setattr("tfrec.ranking.scorer.CHUNK", 50)
    model = build("DUMN", splits("DUMN")[0])
    model.set_weights(fitted("DUMN").get_weights())
    pd.testing.assert_frame_equal(all_scores(model, [1, 2]), whole, atol=1e-5)


def test_timed_rows_of_new_users_alone_score_as_among_others():
    model = fitted("DUMN")
    rows = splits("DUMN")[1].interactions[["user", "item", "time", "device"]][:3]
    rows = rows.assign(user=[-1, -2, 1])
    np.testing.assert_allclose(model.predict(rows[:2]), model.predict(rows)[:2], atol=1e-6)


def test_forgetting_erases_context_values_that_only_those_users_had(tmp_path):
    train, _ = splits("DUMN")
    rows = train.interactions
    data = like(train, rows.assign(device=rows["device"].mask(rows["user"] == 1, "a rare phone")))

    def is_stored(model):
        model.save(tmp_path / "model.keras")
        return b"a rare phone" in (tmp_path / "model.keras").read_bytes()

    model = build("DUMN", data)
    assert is_stored(model.forget([2])) and not is_stored(model.forget([1]))
