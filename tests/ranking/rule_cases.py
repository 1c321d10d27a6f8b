"""A catalogue with every kind of attribute, random rules on it, and what they mean in pandas."""

from collections import Counter
from functools import cache

import numpy as np
import pandas as pd

import tfrec
from tests.support import SHOP, fit

BRANDS, TAGS = ["a", "b", "c", "d é", "e=f"], list("uvwxyz")
DAY = pd.Timestamp("2024-01-01")


def _catalogue():
    rng, n = np.random.default_rng(0), len(SHOP.items)
    return pd.DataFrame(
        {
            "item": SHOP.items["item"],
            "label": [f"=Product {item}" for item in SHOP.items["item"]],
            "brand": rng.choice([*BRANDS, None], n, p=[0.7, 0.1, 0.05, 0.05, 0.05, 0.05]),
            "tags": [rng.choice(TAGS, rng.integers(0, 4), False).tolist() for _ in range(n)],
            "price": np.where(rng.random(n) < 0.1, np.nan, rng.integers(0, 30, n) + 0.99),
            "size": rng.integers(0, 4, n),
            "in_stock": rng.random(n) < 0.7,
            "added": DAY + pd.to_timedelta(rng.integers(0, 50, n), "D"),
        }
    )


CATALOGUE = _catalogue()
ROWS = CATALOGUE.set_index("item").to_dict("index")
RETIRED = [31, 34]


@cache
def model_with_attributes(name):
    clicks = name in ("DUMN", "TwoStage")
    data = tfrec.Dataset(
        SHOP.log(15) if clicks else SHOP.ratings,
        time="time",
        click="click" if clicks else None,
        items=CATALOGUE,
        item_name="label",
        item_features={"brand": tfrec.Category(), "tags": tfrec.Category()},
        item_attributes=list(CATALOGUE.columns[2:]),
    )
    options = {"TwoStage": {"candidates": 500}, "CDL": {"learns_time": False}}.get(name, {})
    return fit(name, data, epochs=1, **options).extend(retire=RETIRED)


def random_rules(rng):
    def some(options):
        return {name: rule for name, rule in options.items() if rng.random() < 0.3}

    def few(values):
        return rng.choice(values, rng.integers(0, 4), False).tolist()

    def factor():
        return float(rng.choice([0.25, 0.5, 2.0, 3.0]))

    low = rng.integers(0, 15) + 0.99
    return {
        "where": some(
            {
                "brand": few(BRANDS) if rng.random() < 0.6 else "a",
                "tags": few(TAGS) or "u",
                "price": [{"min": low}, {"max": low + 9}, {"min": low, "max": 25}][rng.integers(3)],
                "size": [0, 2, 3],
                "in_stock": bool(rng.random() < 0.7),
                "added": {"min": DAY + pd.Timedelta(days=int(rng.integers(20)))},
            }
        ),
        "at_most": some(
            {x: int(rng.integers(1, 4)) for x in ("brand", "tags", "size", "in_stock")}
        ),
        "boost": some(
            {
                "brand": {brand: factor() for brand in few(BRANDS)},
                "tags": {tag: factor() for tag in few(TAGS)},
                "size": {0: factor()},
            }
        ),
    }


def per_user(users, rules):
    """The rules of each user, as the DataFrames that a call takes."""
    return {
        name: pd.DataFrame(
            [{"user": user} | own[name] for user, own in zip(users, rules, strict=True)]
        )
        for name in ("where", "at_most", "boost")
    }


def values_of(item, attribute):
    cell = ROWS[item][attribute]
    return cell if isinstance(cell, list) else [] if pd.isna(cell) else [cell]


def meets(value, rule):
    if isinstance(rule, dict):
        return rule.get("min", value) <= value <= rule.get("max", value)
    return value in (rule if isinstance(rule, list) else [rule])


def by_hand(ranking, k, scale, where, at_most, boost):
    """The [(item, score)] that the rules leave of one whole ranking, a Series of scores by item."""
    scores = {}
    for item, score in ranking.items():
        if all(any(meets(x, rule) for x in values_of(item, name)) for name, rule in where.items()):
            factor = np.prod([by.get(x, 1) for a, by in boost.items() for x in values_of(item, a)])
            stronger = score * factor if score > 0 else score / factor
            scores[item] = score + np.log(factor) if scale == "log" else stronger
    kept, counts = [], Counter()
    for item in sorted(scores, key=lambda item: -scores[item]):
        groups = [(name, value) for name in at_most for value in values_of(item, name)]
        if all(counts[group] < at_most[group[0]] for group in groups):
            counts.update(groups)
            kept.append((item, scores[item]))
    return kept[:k]


def assert_follows(found, whole, k, scale, rules, owner="user", listed="item"):
    """`found` is what each owner's `rules` leave of the `whole` rankings."""
    for who, own in rules.items():
        ranking = whole[whole[owner] == who].set_index(listed)["score"]
        expected, lines = by_hand(ranking, k, scale, **own), found[found[owner] == who]
        assert lines[listed].tolist() == [item for item, _ in expected], own
        np.testing.assert_allclose(lines["score"], [x for _, x in expected], rtol=1e-3, atol=1e-4)
        assert lines["rank"].tolist() == list(range(1, len(expected) + 1))
