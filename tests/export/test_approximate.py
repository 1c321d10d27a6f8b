"""The approximate search, in the pipeline and through both exports."""

import json
from functools import cache

import numpy as np
import pandas as pd
import pytest

import tfrec
from tests.export.apps import App
from tests.ranking.rule_cases import assert_follows, model_with_attributes, per_user, random_rules
from tests.support import fit, fitted
from tests.timed_logs import groceries
from tfrec.export.retrieval import approximated
from tfrec.ranking.api import PipelineVerbs

N_ITEMS, N_TOPICS, USERS = 6_000, 60, np.arange(900)
RARE = [17, 2_345, 5_999]


@cache
def large_model():
    """Each user keeps to one topic. The brand is unrelated to it, and the shelf is the topic."""
    rng, ids = np.random.default_rng(0), np.arange(N_ITEMS)
    users = USERS.repeat(30)
    chosen = users % N_TOPICS + N_TOPICS * rng.integers(N_ITEMS // N_TOPICS, size=len(users))
    items = pd.DataFrame({"item": ids, "brand": rng.integers(8, size=N_ITEMS)})
    items = items.assign(shelf=ids % N_TOPICS, rare=np.isin(ids, RARE))
    events = pd.DataFrame({"user": users, "item": chosen})
    data = tfrec.Dataset(events, items=items, item_attributes=["brand", "shelf", "rare"])
    return fit("ALS", data, epochs=3)


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    base = tmp_path_factory.mktemp("approximate")
    with tfrec.export.load(tfrec.export.saved_model(large_model(), base, recall=0.9)) as served:
        yield served


def share_found(found, exact):
    return len(found.merge(exact, on=["user", "item"])) / len(exact)


def searching(model, recall=0.9):
    return PipelineVerbs(approximated(model.pipeline(), recall, 10, None)[0])


def test_it_scans_a_small_part_and_reports_the_recall_that_it_has(served):
    found, exact = served.recommend(USERS), large_model().recommend(USERS)
    assert len(found) == len(exact) and 0.88 < share_found(found, exact) < 1
    assert served.approximation["recall"] == pytest.approx(share_found(found, exact), abs=0.03)
    assert served.approximation["scanned"] < 0.05
    np.testing.assert_allclose(found["score"], large_model().predict(found), atol=1e-5)
    seen = large_model().recommend(USERS, 30, exclude_seen=False)
    assert share_found(served.recommend(USERS, 30, exclude_seen=False), seen) > 0.88


@pytest.mark.parametrize(
    "options",
    [
        {"k": 100},
        {"k": N_ITEMS},
        {"where": {"brand": 3}},
        {"where": {"shelf": 7}},
        {"where": {"rare": True}},
        {"at_most": {"brand": 2}},
        {"at_most": {"shelf": 1}},
        {"boost": {"brand": {2: 1.5}}},
        {"boost": {"rare": {True: 1e6}}},
        {"exclude": range(0, N_ITEMS, 2)},
    ],
    ids=str,
)
def test_lists_stay_full_and_keep_their_recall_under_any_filter(served, options):
    found, exact = (x.recommend(USERS[:60], **options) for x in (served, large_model()))
    assert found["user"].tolist() == exact["user"].tolist()
    assert share_found(found, exact) > 0.85
    allowed = large_model().recommend(USERS[:60], **(options | {"k": N_ITEMS, "at_most": None}))
    both = found.merge(allowed, on=["user", "item"])
    assert len(both) == len(found)
    np.testing.assert_allclose(both["score_x"], both["score_y"], rtol=1e-2, atol=1e-3)


def test_an_unknown_user_gets_the_exact_list_and_a_visitor_a_good_one(served):
    for options in ({}, {"k": 100}, {"where": {"brand": 3}}):
        found, exact = (x.recommend(-1, **options) for x in (served, large_model()))
        np.testing.assert_allclose(found["score"], exact["score"], rtol=1e-5)
    visits = pd.DataFrame({"user": 10**6 + np.arange(300), "item": np.arange(300) * 19})
    assert share_found(*(x.recommend(history=visits) for x in (served, large_model()))) > 0.85


def test_a_row_is_answered_as_if_it_were_alone(served):
    users = USERS[:40]
    where = pd.DataFrame({"user": users, "brand": [None, 3, None, None] * 10})
    where["rare"] = [None, None, True, None] * 10
    exclude = pd.DataFrame({"user": 3, "item": range(500)})
    together = served.recommend(users, where=where, exclude=exclude)
    alone = pd.concat(served.recommend(user, where=where, exclude=exclude) for user in users)
    assert together["item"].tolist() == alone["item"].tolist()


def test_tflite_searches_the_same_index(served, tmp_path, capsys):
    path = tfrec.export.tflite(large_model(), tmp_path / "m.tflite", rules=True, recall=0.9)
    report = json.loads((tmp_path / "m.tflite.json").read_text())["approximation"]
    assert report == served.approximation
    assert f"found {report['recall']:.1%} of the exact top 10" in capsys.readouterr().err
    users, app = [10**6, 10**6 + 1, 10**6 + 2], App(path)
    history = pd.DataFrame({"user": np.repeat(users, 3), "item": [1, 61, 121, 5, 6, 7, 9, 69, 9]})
    wheres = [{}, {"brand": 3}, {"rare": True}]
    rules = [{"where": where, "at_most": {}, "boost": {}} for where in wheres]
    found = app.recommend(history, users, 10, **app.rule_inputs(rules))
    expected = served.recommend(users, history=history, **per_user(users, rules))
    assert found["item"].tolist() == expected["item"].tolist()


@pytest.mark.parametrize("name", ["AFM", "TwoStage"])
def test_an_index_that_probes_every_block_gives_the_exact_lists(name):
    model, rng, users = model_with_attributes(name), np.random.default_rng(0), [1, 2, 3]
    verbs, whole = searching(model), model.recommend(users, 200)
    index = verbs.pipeline().index
    index.set_levels([10, 40, 600], [index.members.shape[0]] * 3)
    verbs = PipelineVerbs(model.pipeline().with_index(index))
    for _ in range(10):
        rules = [random_rules(rng) for _ in users]
        found = verbs.recommend(users, 10, **per_user(users, rules))
        assert_follows(found, whole, 10, model.score_scale, dict(zip(users, rules, strict=True)))


def test_repeats_that_are_due_are_found_outside_the_probed_blocks():
    others = pd.DataFrame({"item": range(2_000)})
    model = fit("AFM", tfrec.Dataset(groceries(), time="time", items=others), epochs=2)
    index = searching(model).pipeline().index
    index.set_levels([3], [1])
    verbs = PipelineVerbs(model.pipeline().with_index(index))
    found, exact = (x.recommend(k=1, exclude_seen=False) for x in (verbs, model))
    assert len(exact.merge(groceries().drop_duplicates(["user", "item"]))) > 0.9 * len(exact)
    assert share_found(found, exact) > 0.9
    np.testing.assert_allclose(found["score"], model.predict(found), atol=1e-3)


@pytest.mark.parametrize("recall", [0, 1, 95, True, "high", np.nan])
def test_a_recall_that_is_no_share_is_refused(recall, tmp_path):
    with pytest.raises(ValueError, match="recall must be between 0 and 1"):
        tfrec.export.saved_model(fitted("ALS"), tmp_path, recall=recall)


def test_a_model_with_no_vectors_is_pointed_to_two_stages(tmp_path):
    with pytest.raises(ValueError, match="ranker of a TwoStage"):
        tfrec.export.saved_model(fitted("DUMN"), tmp_path, recall=0.9)
