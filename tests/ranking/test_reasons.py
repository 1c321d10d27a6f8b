"""Reasons agree with `explain`, and read well."""

import numpy as np
import pandas as pd
import pytest

import tfrec
from tests.ranking.rule_cases import model_with_attributes
from tests.support import SHOP, fit, fitted
from tfrec.data.encoded import EncodedData
from tfrec.ranking.reasons import Reasons

PART_OF_KIND = {
    "history": "history",
    "similar_users": "item",
    "own_tags": "own tags",
    "trending": "trending",
    "bought_before": "bought before",
}


@pytest.mark.parametrize("name", ["AFM", "CDL", "KTGAN", "TwoStage"])
def test_a_reason_is_the_part_of_explain_that_adds_most(name):
    model = fitted(name)
    lists = model.recommend([1, 2, 3], 3, reasons="structured")
    pd.testing.assert_frame_equal(lists.iloc[:, :4], model.recommend([1, 2, 3], 3))
    assert (lists["reason_kind"] != "popular").any()
    for row in lists.itertuples():
        assert row.reason == model.reason(row.user, row.item)
        parts = model.explain(row.user, row.item)
        parts = parts.query("part != 'baseline' and (part != 'history' or contribution > 0)")
        totals = parts.groupby("part")["contribution"].sum()
        if row.reason_kind == "popular":
            assert (totals <= 0).all()
        else:
            assert totals.idxmax() == PART_OF_KIND.get(row.reason_kind, row.reason_feature)
        if row.reason_kind == "history":
            assert row.reason_item == parts["value"][parts["part"] == "history"].iloc[0]
        if row.reason_kind == "feature":
            values = parts["value"][
                (parts["part"] == row.reason_feature) & (parts["contribution"] > 0)
            ]
            assert row.reason_value == ", ".join(values[:2])


@pytest.mark.parametrize("interaction", ["dot", "mlp"])
def test_a_text_is_explained_by_the_words_that_add_most(interaction):
    random, themes = np.random.default_rng(0), np.array(["garden", "küche", "party"])
    log = pd.DataFrame({"user": np.arange(900) % 90, "time": np.arange(900)})
    log["item"] = 3 * random.integers(0, 60, len(log)) + log["user"] % 3
    colours = np.array(["red", "blue", "green", "pink"])
    log["title"] = [f"The {colours[n % 4]} {themes[n % 3]} box, 12 cm" for n in log["item"]]
    data = tfrec.Dataset(log, time="time", item_features={"title": tfrec.Text()})
    model = tfrec.models.AFM(data, dim=8, interaction=interaction, learns_time=False)
    model.fit(epochs=10, verbose=0)

    lists = model.recommend(range(6), 2, reasons="structured").query("reason_kind == 'words'")
    assert len(lists) >= 6
    for row in lists.itertuples():
        parts = model.explain(row.user, row.item).query("part == 'title' and contribution > 0")
        words = [word for word in parts["value"] if word not in ("the", "12", "cm")][:2]
        assert words[0] == themes[row.user % 3]
        assert row.reason_value == ", ".join(words)
        assert row.reason == f"It matches your interest in {' and '.join(map(repr, words))}."


def test_a_stranger_is_told_of_no_taste():
    kinds = fitted("AFM").recommend(10**6, reasons="structured")["reason_kind"]
    assert set(kinds) <= {"popular", "trending", "untried"}


def test_an_item_that_nobody_chose_is_not_called_popular():
    log = pd.DataFrame({"user": [1, None], "item": ["sold", "sold to a guest"]})
    with pytest.warns(UserWarning, match="guests"):
        data = EncodedData.of(tfrec.Dataset(log, items=pd.DataFrame({"item": ["unsold"]})))
    reasons = Reasons(data, ["trending"], False)
    items = data.items.vocabulary.encode([*log["item"], "unsold"])
    evidence = dict.fromkeys(("history_total", "repeat_interval"), np.zeros(3))
    evidence |= {"parts": np.ones((3, 1)), "slopes": np.zeros((3, 1))}
    evidence |= {"history_items": np.zeros((3, 2), int), "has_history": np.ones(3, bool)}
    found = reasons.frame(items, reasons.condensed(items, evidence), structured=False)["reason"]
    assert found.tolist() == ["It is popular right now."] * 2 + ["Be the first to try it."]


def test_no_rows_still_have_the_columns():
    model = fitted("CDL")
    columns = model.recommend(1, reasons="structured").columns.tolist()
    assert model.recommend([], reasons="structured").columns.tolist() == columns
    assert model.recommend(1, candidates=[], reasons=True).columns.tolist() == columns[:5]


def test_the_wording_of_each_kind():
    data = model_with_attributes("CDL").data
    names = ["baseline", "item", "brand", "click", "trending", "bought before", "season"]
    index, brands = data.items.vocabulary.encode, data.items.attributes["brand"]
    cases = [  # the largest part, the leading history items, and the days between purchases
        ("baseline", [], 0, "A good choice for most people."),
        ("item", [], 0, "People with tastes like yours chose it."),
        ("brand", [], 0, f"It matches your taste in brand ({brands[index(9)[0]]})."),
        ("click", [], 0, "Based on what you clicked before."),
        ("trending", [], 14, "It is popular right now."),
        ("season", [], 0, "Mostly because of season."),
        ("history", [1, 2], 0, "Because you chose =Product 1 and =Product 2."),
        ("history", [1, 9], 0, "Because you chose =Product 1."),
        ("history", [9, 1], 0, "You have chosen this before."),
        ("bought before", [], 0, "You have chosen this before."),
        ("bought before", [], 0.4, "You usually buy this every day."),
        ("bought before", [], 3, "You usually buy this every three days."),
        ("bought before", [], 15, "You usually buy this every two weeks."),
        ("bought before", [], 29, "You usually buy this every month."),
        ("bought before", [], 800, "You usually buy this every two years."),
    ]
    parts, leaders, days, expected = zip(*cases, strict=True)
    evidence = {
        "parts": np.float32([[name == part for name in names] for part in parts]),
        "history_total": np.float32([part == "history" for part in parts]),
        "history_items": np.array([index(items) if items else [0, 0] for items in leaders]),
        "repeat_interval": np.float32(days) * 86_400,
        "has_history": np.ones(len(cases), bool),
        "slopes": np.zeros((len(cases), 1)),
    }
    reasons, items = Reasons(data, names, False), index([9] * len(cases))
    found = reasons.frame(items, reasons.condensed(items, evidence), structured=True)
    assert found["reason"].tolist() == list(expected)
    assert found.loc[6, ["reason_kind", "reason_item", "reason_item_2"]].tolist() == [
        "history",
        1,
        2,
    ]
    assert found["reason_days"][12] == 15


def test_a_habit_that_has_lapsed_is_not_called_usual():
    model = fit("CDL", SHOP.purchase_data(), epochs=1)
    now = SHOP.purchases["time"].max()

    def reason(days_ago):
        times = now - pd.to_timedelta(days_ago + np.array([14, 7, 0]), "D")
        return model.reason(-1, 5, history=pd.DataFrame({"item": 5, "time": times}), at=now)

    assert reason(10) == "You usually buy this every week."
    assert reason(40) == "You have chosen this before."
