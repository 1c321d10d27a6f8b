"""What only a raw request or an app can send: missing weights, returns, and k as a length."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

import tfrec
from tests.export.apps import App
from tests.support import assert_same_lists, fit, like, splits
from tfrec.data.returns import net_weights
from tfrec.export.archive import session
from tfrec.export.history import cleaned

STRANGER = 10**6


@given(st.lists(st.tuples(st.integers(1, 3), st.integers(-4, 4)), min_size=1, max_size=12))
def test_returns_cancel_purchases_as_in_training(events):
    items, weights = np.array(events).T
    columns = {"weight": np.float32(weights), "time": np.arange(len(items))}
    expected = net_weights(np.zeros_like(items), items, columns)
    found = cleaned({"item": tf.constant([items], tf.int32), "weight": columns["weight"][None]})
    np.testing.assert_array_equal(found["weight"][0], expected)
    np.testing.assert_array_equal(found["item"][0], items * (expected > 0))


@pytest.fixture(scope="module")
def model():
    train = splits("AFM")[0]
    log = train.interactions.assign(n=train.interactions["rating"])
    return fit("AFM", like(train, log, weight="n", rating=None), epochs=3)


@pytest.fixture(scope="module")
def app(model, tmp_path_factory):
    return App(tfrec.export.tflite(model, tmp_path_factory.mktemp("app") / "m.tflite", times=True))


def test_a_bad_weight_empties_no_list(model, app, tmp_path):
    sent = pd.DataFrame(
        {"user": STRANGER, "item": [5, 6, 7, 7, 8, 9], "weight": [np.nan, 2, 3, -3, -1, 0]}
    )
    meant = pd.DataFrame({"item": [5, 6], "n": [1, 2]})
    expected = model.recommend(STRANGER, 200, history=meant)
    in_python = sent.rename(columns={"weight": "n"}).fillna(1)
    assert_same_lists(model.recommend(STRANGER, 200, history=in_python), expected)

    untimed = {"at": np.int64([-1]), "ignore_time": np.array([False])}
    assert_same_lists(
        app.recommend(sent.assign(time=-1), [STRANGER], 200, **untimed), expected, 2e-3
    )
    inputs = {"user": [STRANGER], "k": [200], "exclude": [[]], "exclude_length": [0]}
    inputs |= {"history": [sent["item"]], "history_weight": [sent["weight"]]}
    inputs |= {"history_length": [6], "exclude_seen": [True]}
    with session(tfrec.export.saved_model(model, tmp_path)) as run:
        scores = run("recommend_from_history", inputs)["scores"][0]
    np.testing.assert_allclose(scores[scores > -1e29], expected["score"], atol=1e-4)


def test_an_app_passes_times_as_int64(model, app):
    newest = int(model.data.events.columns["time"].max())
    history = pd.DataFrame({"user": STRANGER, "item": [5, 6, 7], "n": 1, "weight": 1})
    history["time"] = newest + 86_400 * np.array([1, 30, 60])
    later = newest + 86_400 * 90
    for at, sent in ((None, -1), (later, later), ("any", -1)):
        inputs = {"at": np.int64([sent]), "ignore_time": np.array([at == "any"])}
        expected = model.recommend(STRANGER, history=history, at=at)
        assert_same_lists(app.recommend(history, [STRANGER], 10, **inputs), expected, 2e-3)


def test_k_may_be_the_length_of_its_input_so_that_android_sees_the_new_shape(app):
    inputs = {"history": np.int32([[5]]), "history_time": np.int64([[-1]]), "at": np.int64([-1])}
    inputs |= {"history_weight": np.float32([[1]]), "ignore_time": np.array([False])}
    recommend = partial(app.runner, exclude=np.int32([[0]]), **inputs)
    for k in (3, 7, 500):
        by_length = recommend(k=np.zeros(k, np.int32))["items"]
        assert by_length.shape == (1, k)
        np.testing.assert_array_equal(by_length, recommend(k=np.int32([k]))["items"])
