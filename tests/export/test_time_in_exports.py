"""Both exports give Python's trends and repeats."""

import numpy as np
import pandas as pd
import pytest

import tfrec
from tests import timed_logs
from tests.export.apps import App
from tests.support import assert_same_lists

NEW_USERS = list(range(-7, 0))
WEEK = pd.Timedelta(days=7)


@pytest.fixture(scope="module")
def model():
    model = tfrec.models.ALS(
        tfrec.Dataset(timed_logs.check_ins(), time="time"), 8, learns_time=True
    )
    model.fit(epochs=2, verbose=0)
    assert model.time_terms.knows_repeats()
    return model


@pytest.fixture(scope="module")
def history():
    log = timed_logs.check_ins().query("user < 7")
    return log.assign(user=log["user"] - 7, time=log["time"].dt.floor("D") + WEEK)


def test_the_saved_model_agrees_with_python(model, history, tmp_path):
    served = tfrec.export.load(tfrec.export.saved_model(model, tmp_path))
    users, later = [1, 2, *NEW_USERS], history["time"].max() + WEEK
    history = history.replace({"user": {-1: 1}})
    for options in (
        {},
        {"at": later, "candidates": history[["user", "item"]]},
        {"history": history},
        {"history": history, "at": "any"},
    ):
        found, expected = (x.recommend(users, 8, False, **options) for x in (served, model))
        assert_same_lists(found, expected, 1e-3)


def test_tflite_agrees_with_python(model, history, tmp_path):
    app = App(tfrec.export.tflite(model, tmp_path / "model.tflite", times=True, exclude_seen=False))
    later = history["time"].max() + WEEK
    in_seconds = history.assign(time=history["time"].dt.as_unit("s").astype("int64"))
    for users, at in ((NEW_USERS[:1], None), (NEW_USERS, later)):
        inputs = {
            "at": np.full(len(users), -1 if at is None else int(at.timestamp())),
            "ignore_time": np.zeros(len(users), bool),
        }
        own = history[history["user"].isin(users)]
        expected = model.recommend(users, 8, False, history=own, at=at)
        assert_same_lists(app.recommend(in_seconds, users, 8, **inputs), expected, 2e-3)
