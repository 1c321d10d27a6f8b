import keras
import numpy as np
import pandas as pd
import pytest

import tfrec
from tests.support import SHOP, all_scores, build, fit, fitted, like, splits
from tfrec.models import DUMN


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


def test_training_writes_the_memory_and_spreads_its_reads():
    model = fitted("DUMN")
    assert all(
        np.abs(memory.memory.numpy()).max() > 0.01 for memory in model.network.memories.values()
    )
    assert (model.memory_use() > 0.01).sum().min() >= 6


@keras.saving.register_keras_serializable(package="tests")
class Sum(keras.layers.Layer):
    def call(self, short_term, long_term):
        return short_term + long_term


@pytest.mark.parametrize(
    ("options", "absent"),
    [
        ({"orthogonal": False, "triplet": 0}, "OrthogonalMapping"),
        ({"memory": False}, "UserMemoryNetwork"),
        ({"fusion": Sum()}, "PreferenceGate"),
    ],
)
def test_arguments_switch_parts_off(options, absent, tmp_path):
    def kinds(model):
        return {type(layer).__name__ for layer in model.network.classifier.layers}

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
