"""Rules, names and retired items through both exports."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tfrec
from tests.export.apps import App
from tests.ranking.rule_cases import (
    RETIRED,
    assert_follows,
    model_with_attributes,
    per_user,
    random_rules,
)
from tfrec.export.archive import session
from tfrec.export.exported import ExportedModel

NEW_USERS, EVERYTHING = [10**6, 10**6 + 1, 10**6 + 2], 200
HISTORY = pd.DataFrame(
    {"user": np.repeat(NEW_USERS, 2), "item": [1, 2, 3, 4, 5, 6], "click": 1, "device": "phone"}
)


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    model, folder = model_with_attributes("CDL"), tmp_path_factory.mktemp("rules")
    app = App(tfrec.export.tflite(model, folder / "model.tflite", rules=True))
    with session(tfrec.export.saved_model(model, folder)) as run:
        yield model, run, app


@settings(max_examples=20)
@given(seed=st.integers(0, 10**6), k=st.sampled_from([1, 3, 10, 200]))
def test_both_exports_equal_filtering_and_capping_in_pandas(exported, seed, k):
    (_, run, app), rng = exported, np.random.default_rng(seed)
    served, rules = ExportedModel(run), [random_rules(rng) for _ in NEW_USERS]
    for users, options in (
        ([1, 2, 3], {}),
        (NEW_USERS, {"history": HISTORY}),
        ([1, 2, 3], {"candidates": range(1, 90)}),
    ):
        whole = served.recommend(users, EVERYTHING, **options)
        found = served.recommend(users, k, **options, **per_user(users, rules))
        assert_follows(found, whole, k, "linear", dict(zip(users, rules, strict=True)))
        assert not whole["item"].isin(RETIRED).any()

    whole, found = served.similar_items(1, EVERYTHING), served.similar_items(1, k, **rules[0])
    assert_follows(found, whole, k, "linear", {1: rules[0]}, "item", "similar")

    none = app.rule_inputs([{"where": {}, "at_most": {}, "boost": {}}] * 3)
    whole = app.recommend(HISTORY, NEW_USERS, EVERYTHING, **none)
    found = app.recommend(HISTORY, NEW_USERS, k, **app.rule_inputs(rules))
    assert_follows(found, whole, k, "linear", dict(zip(NEW_USERS, rules, strict=True)))
    assert len(whole) > 400 and not whole["item"].isin(RETIRED).any()


def test_lists_have_names_also_for_an_anonymous_visitor(exported):
    model, run, app = exported
    found = ExportedModel(run).recommend(history=[1, 2], where={"in_stock": True})
    expected = model.recommend(history=[1, 2], where={"in_stock": True})
    pd.testing.assert_frame_equal(found, expected, atol=1e-4)
    assert found["label"].tolist() == [f"=Product {item}" for item in found["item"]]
    assert app.maps["names"] == [f"=Product {item}" for item in app.maps["items"]]


def post(run, body):
    """Answers a REST body, which must be strict JSON."""
    rows = json.loads(json.dumps(body, allow_nan=False))["instances"]
    return run(body["signature_name"], {key: [row[key] for row in rows] for key in rows[0]})


def test_a_bad_rule_fails_its_own_row_and_no_other(exported):
    model, run, app = exported
    body = tfrec.export.rest_body(model, "recommend", [1, 2, 3, 4, 5], 3, where={"brand": "a"})
    rows = body["instances"]
    rows[0]["rule_value"], rows[1]["rule_attribute"], rows[2]["rule"] = ["zz"], ["colour"], ["min"]
    rows[3] |= {"rule_value": ["a server's padding"], "rule_length": 0}
    outputs = post(run, body)
    assert outputs["error"].tolist() == [
        b"No item has the value 'zz' of the attribute 'brand'.",
        b"The items have no attribute 'colour'.",
        b"The rule 'min' on 'brand' is not valid.",
        b"",
        b"",
    ]
    assert outputs["items"].tolist() == [
        *[[-1] * 3] * 3,
        model.recommend(4, 3)["item"].tolist(),
        model.recommend(5, 3, where={"brand": "a"})["item"].tolist(),
    ]
    with pytest.raises(ValueError, match="value 'zz' of the attribute 'brand'"):
        ExportedModel(run).recommend(1, where={"brand": "zz"})

    inputs = app.rule_inputs([{"where": {"brand": "a"}, "at_most": {}, "boost": {}}] * 3)
    inputs["rule_attribute"][0], inputs["rule_value"][1] = 99, 99
    assert app.recommend(HISTORY, NEW_USERS, 3, **inputs)["user"].tolist() == NEW_USERS[2:] * 3


def test_a_rest_body_asks_what_the_call_would(exported):
    _, run, _ = exported
    served, pairs = ExportedModel(run), pd.DataFrame({"user": [1, 2], "item": [7, 8]})
    options = {"history": [3, 4], "at_most": {"brand": 2}, "exclude": [9]}
    outputs = post(run, tfrec.export.rest_body(served, "recommend", [1, 2], 4, **options))
    expected = served.recommend([1, 2], 4, **options)
    assert outputs["items"].ravel().tolist() == expected["item"].tolist()
    outputs = post(run, tfrec.export.rest_body(served, "predict", pairs))
    np.testing.assert_allclose(outputs["predictions"][:, 0], served.predict(pairs), atol=1e-6)
