import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import tfrec
from tests.support import SHOP, all_scores, fitted, like, splits
from tfrec.models import Popularity


def test_list_metrics_agree_with_scikit_learn():
    (train, test), model = splits("AFM"), fitted("AFM")
    liked = test.interactions[test.interactions["rating"] >= train.interactions["rating"].mean()]
    scores = all_scores(model, liked["user"].unique())
    truth, seen = (
        pd.crosstab(x["user"], x["item"]).reindex_like(scores).fillna(0).to_numpy()
        for x in (liked, train.interactions)
    )
    scores = np.where(seen > 0, -1e9, scores)
    ranks = (-scores).argsort(1).argsort(1) + 1
    first_hit = np.where(truth > 0, ranks, np.inf).min(1)
    expected = {
        "ndcg@10": metrics.ndcg_score(truth, scores, k=10),
        "NDCG@3": metrics.ndcg_score(truth, scores, k=3),
        "precision@10": metrics.precision_score(truth, ranks <= 10, average="samples"),
        "recall@10": metrics.recall_score(truth, ranks <= 10, average="samples"),
        "map@1000": metrics.label_ranking_average_precision_score(truth, scores),
        "mrr@5": np.mean((first_hit <= 5) / first_hit),
        "coverage@2": (ranks <= 2).any(0).mean(),
        "rmse": metrics.root_mean_squared_error(test.interactions["rating"], model.predict(test)),
        "mae": metrics.mean_absolute_error(test.interactions["rating"], model.predict(test)),
    }
    assert tfrec.evaluate(model, test, expected) == pytest.approx(expected, abs=1e-4)


def test_click_metrics_agree_with_scikit_learn():
    model, test = fitted("DUMN"), splits("DUMN")[1]
    rows = test.interactions.assign(chance=model.predict(test))
    by_user = [
        metrics.roc_auc_score(x["click"], x["chance"])
        for _, x in rows.groupby("user")
        if x["click"].nunique() == 2
    ]
    bins = rows.groupby(pd.qcut(rows["chance"], 10))[["click", "chance"]].sum()
    expected = {
        "auc": metrics.roc_auc_score(rows["click"], rows["chance"]),
        "user_auc": np.mean(by_user),
        "log_loss": metrics.log_loss(rows["click"], rows["chance"]),
        "calibration": rows["chance"].sum() / rows["click"].sum(),
        "ece": (bins["click"] - bins["chance"]).abs().sum() / len(rows),
    }
    assert tfrec.evaluate(model, test, expected) == pytest.approx(expected, abs=1e-4)


def test_constant_scores_give_chance():
    """Low ids are the popular ones, and come first in the rows."""
    rng = np.random.default_rng(0)
    events = pd.DataFrame(
        {
            "user": np.arange(4000),
            "item": np.sort(rng.integers(0, 100, 4000)),
            "click": rng.integers(0, 2, 4000),
        }
    )
    train, test = tfrec.Dataset(
        events, click="click", items=pd.DataFrame({"item": range(1000)})
    ).split_random(0.5)
    model = Popularity(train)
    model.set_weights([np.full_like(weight, 0.5) for weight in model.get_weights()])
    found = tfrec.evaluate(model, test, ["recall@100", "auc"])
    assert found["auc"] == 0.5
    assert found["recall@100"] == pytest.approx(0.1, abs=0.07)


def test_filters_reach_the_lists_and_an_unknown_test_item_is_a_miss():
    train = tfrec.Dataset(pd.DataFrame({"user": [1, 2, 3], "item": ["a", "a", "b"]}))
    model, test = Popularity(train), pd.DataFrame({"user": 9, "item": ["b", "new"]})
    assert tfrec.evaluate(model, test, ["recall@1", "recall@9"]) == {"recall@1": 0, "recall@9": 0.5}
    assert tfrec.evaluate(model, test, ["recall@1"], exclude=["a"]) == {"recall@1": 0.5}


@pytest.mark.parametrize(
    ("metric", "message"),
    [
        ("ndcg", "Unknown metric"),
        ("ndcg@0", "Unknown metric"),
        ("rmse", "predicts ratings"),
        ("log_loss", "predicts clicks"),
    ],
)
def test_a_metric_that_does_not_fit_is_an_error(metric, message):
    with pytest.raises(ValueError, match=message):
        tfrec.evaluate(fitted("CDL"), splits("CDL")[1], [metric])


def test_cross_validation_evaluates_each_fold():
    data = SHOP.rating_data()
    expected = [
        tfrec.evaluate(Popularity(train), test, ["rmse"]) for train, test in data.folds(3, seed=1)
    ]
    assert (
        tfrec.cross_validate(Popularity, data, ["rmse"], folds=3, seed=1).to_dict("records")
        == expected
    )


def test_compare_picks_the_models_that_suit_the_data():
    data = SHOP.text_data()
    table = tfrec.compare(*like(data, data.interactions.iloc[:3000]).split_random(0.2))
    assert sorted(table.index) == ["AFM", "CDL", "Popularity"]
    assert table.index[-1] == "Popularity" and table["ndcg@10"].is_monotonic_decreasing
