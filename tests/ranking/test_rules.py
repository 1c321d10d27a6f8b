"""`where`, `at_most` and `boost` in Python."""

import itertools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tfrec
from tests.ranking.rule_cases import (
    CATALOGUE,
    RETIRED,
    assert_follows,
    model_with_attributes,
    per_user,
    random_rules,
)
from tests.support import fit
from tfrec.models import TwoStage
from tfrec.ranking import selection
from tfrec.ranking.conditions import passing

USERS, EVERYTHING = [1, 2, 3, 10**6], 1_000
NO_RULES = {"where": {}, "at_most": {}, "boost": {}}


def test_the_short_cuts_for_a_large_catalogue_change_no_list():
    n_items, rng = selection.LARGE_CATALOGUE, np.random.default_rng(0)
    items = pd.DataFrame({"item": range(n_items), "brand": rng.integers(1_000, size=n_items)})
    items["tags"] = rng.integers(2_000, size=(n_items, 2)).astype(str).tolist()
    items.loc[:3, ["brand", "tags"]] = pd.DataFrame({"brand": 7, "tags": [["1", "2"]] * 4})
    items["in_stock"] = rng.random(n_items) < 0.7
    events = pd.DataFrame(
        {"user": rng.integers(50, size=3_000), "item": rng.integers(900, size=3_000)}
    )
    data = tfrec.Dataset(events, items=items, item_attributes=["brand", "tags", "in_stock"])
    model = fit("ALS", data, epochs=1)
    ranking = model.recommend([1, 2], n_items).merge(items)
    for where, boost in itertools.product(
        ({}, {"in_stock": True}, {"brand": 7}),
        ({}, {"brand": {7: 3.0, 8: 0.1}, "tags": {"1": 5.0, "2": 5.0}}, {"in_stock": {False: 9.0}}),
    ):
        rows, factors = ranking.copy(), np.ones(len(ranking))
        for attribute, by_value in boost.items():
            for value, factor in by_value.items():
                factors[rows[attribute].explode().eq(value).groupby(level=0).any()] *= factor
        rows["score"] *= factors ** np.sign(rows["score"])
        for attribute, value in where.items():
            rows = rows[rows[attribute] == value]
        rows = rows.sort_values(["user", "score"], ascending=[True, False], kind="stable")
        capped = rows.groupby(["user", "brand"]).head(2)
        for users, at_most in itertools.product(([1], [1, 2]), ({}, {"brand": 2})):
            found = model.recommend(users, where=where, boost=boost, at_most=at_most)
            expected = (capped if at_most else rows).groupby("user").head(10)
            expected = expected[expected["user"].isin(users)]
            np.testing.assert_allclose(found["score"], expected["score"], rtol=1e-4, atol=1e-7)


@pytest.mark.parametrize(
    ("name", "scale"), [("AFM", "log"), ("CDL", "linear"), ("TwoStage", "probability")]
)
@settings(max_examples=20)
@given(seed=st.integers(0, 10**6), k=st.sampled_from([1, 3, 10, 200]))
def test_rules_equal_filtering_and_capping_the_whole_ranking(name, scale, seed, k):
    model, rng = model_with_attributes(name), np.random.default_rng(seed)
    options = {"candidates": range(1, 90), "exclude": [5]} if seed % 3 == 0 else {}
    whole = model.recommend(USERS, EVERYTHING, **options)
    rules = [random_rules(rng) for _ in USERS]
    shared = model.recommend(USERS, k, **options, **rules[0])
    assert_follows(shared, whole, k, scale, dict.fromkeys(USERS, rules[0]))
    own = model.recommend(USERS, k, **options, **per_user(USERS, rules))
    assert_follows(own, whole, k, scale, dict(zip(USERS, rules, strict=True)))


@settings(max_examples=10)
@given(seed=st.integers(0, 10**6))
def test_similar_items_and_the_mask_for_evaluation_follow_the_same_rules(seed):
    model, rules = model_with_attributes("CDL"), random_rules(np.random.default_rng(seed))
    whole, found = model.similar_items([1, 2], EVERYTHING), model.similar_items([1, 2], 5, **rules)
    assert_follows(found, whole, 5, "linear", {1: rules, 2: rules}, "item", "similar")
    listed = model.recommend(1, EVERYTHING, exclude_seen=False, where=rules["where"])["item"]
    items = model.data.items
    every = np.arange(1, len(items))
    passed = items.vocabulary.ids[passing(items, rules["where"], pd.Series(every), every)]
    assert set(passed) == set(listed)


def test_many_users_with_a_few_sets_of_rules():
    model, users = model_with_attributes("CDL"), np.arange(1, 101)
    markets = pd.DataFrame({"user": users, "brand": np.where(users % 2, "a", "b")})[5:]
    rules = dict.fromkeys(range(1, 6), NO_RULES) | {
        user: NO_RULES | {"where": {"brand": brand}} for user, brand in markets.to_numpy()
    }
    found = model.recommend(users, 3, where=markets)
    assert_follows(found, model.recommend(users, EVERYTHING), 3, "linear", rules)


def test_a_short_retriever_list_still_fills_a_list_under_rules():
    stages = model_with_attributes("TwoStage")
    both, brands = (
        TwoStage(stages.retriever, stages.ranker, 3),
        CATALOGUE.set_index("item")["brand"],
    )
    rare = both.recommend(USERS, 3, where={"brand": "c"})
    assert len(rare) == 12 and set(brands[rare["item"]]) == {"c"}
    varied = both.recommend(USERS, 3, where={"brand": ["a", "b", "c"]}, at_most={"brand": 1})
    assert sorted(brands[varied["item"]]) == sorted("abc" * 4)


def test_retired_items_never_come_back():
    model = model_with_attributes("CDL")
    assert len(model.recommend(10**6, EVERYTHING)) == len(CATALOGUE) - len(RETIRED)
    assert model.recommend(1, candidates=RETIRED, exclude_seen=False).empty
    assert not model.similar_items(1, EVERYTHING)["similar"].isin(RETIRED).any()
    assert model.recommend_users(RETIRED).empty
    assert not model.item_vectors().index.isin(RETIRED).any()


def test_a_change_of_stock_needs_no_training():
    model = model_with_attributes("CDL")
    first, *rest = model.recommend(1, 4, where={"in_stock": True})["item"]
    sold_out = model.extend(items=pd.DataFrame({"item": [first], "in_stock": False}))
    assert sold_out.recommend(1, 3, where={"in_stock": True})["item"].tolist() == rest


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ({"where": {"colour": "red"}}, "no attribute 'colour'"),
        ({"at_most": {"colour": 1}}, "no attribute 'colour'"),
        ({"where": pd.DataFrame({"user": [1], "colour": [None]})}, "no attribute 'colour'"),
        ({"where": {"brand": ["a", "zz"]}}, "value 'zz' of the attribute 'brand'"),
        ({"boost": {"size": {9: 2}}}, "value '9' of the attribute 'size'"),
        ({"where": {"in_stock": "maybe"}}, "value 'maybe'"),
        ({"where": {"brand": None}}, "missing value"),
        ({"where": {"brand": {"max": 3}}}, "A range needs numbers or dates"),
        ({"where": {"price": {"below": 3}}}, '"min" and "max"'),
        ({"where": {"price": {"max": "cheap"}}}, "'cheap' is not one"),
        ({"where": {"added": {"min": "soon"}}}, "'soon' is not one"),
        ({"at_most": {"brand": 0}}, "at least 1"),
        ({"boost": {"brand": {"a": 0}}}, "use where"),
        ({"boost": {"brand": 2}}, "value: factor"),
        ({"where": "in_stock"}, "must be a dict"),
    ],
)
def test_a_bad_rule_is_an_error_that_names_it(rules, message):
    with pytest.raises((ValueError, TypeError), match=message):
        model_with_attributes("CDL").recommend(1, **rules)
