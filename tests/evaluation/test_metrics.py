import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn import metrics

import tfrec
from tests.support import all_scores, fitted, splits
from tfrec.evaluation import lists
from tfrec.evaluation.metrics import ROW_METRICS, Estimate, Predictions
from tfrec.evaluation.significance import interval, paired_p_value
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
        "hit_rate@5": np.mean(first_hit <= 5),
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


def test_novelty_and_diversity_follow_their_definitions_in_any_batch_size(monkeypatch):
    train, test = splits("CDL")
    model = Popularity(train)
    audiences = pd.crosstab(train.interactions["item"], train.interactions["user"])
    cosines = pd.DataFrame(
        metrics.pairwise.cosine_similarity(audiences), audiences.index, audiences.index
    )
    surprise = -np.log2((audiences.sum(axis=1) + 1) / (audiences.shape[1] + 1))
    top = model.recommend(test.interactions["user"].unique(), 4).groupby("user")["item"].agg(list)
    pairs = np.triu_indices(4, 1)
    expected = {
        "novelty@3": np.mean([surprise[x[:3]].mean() for x in top]),
        "diversity@4": np.mean([1 - cosines.loc[x, x].to_numpy()[pairs].mean() for x in top]),
    }
    whole = tfrec.evaluate(model, test, [*expected, "ndcg@4", "coverage@4"])
    assert {name: whole[name] for name in expected} == pytest.approx(expected, abs=1e-5)
    monkeypatch.setattr(lists, "MAX_CELLS", 60)
    assert tfrec.evaluate(model, test, list(whole)) == pytest.approx(whole, abs=1e-5)


def mean_of(values):
    return Estimate(values, np.ones(len(values)))


@pytest.mark.parametrize("n_users", [300, 20_000])
def test_intervals_and_the_paired_test_agree_with_students_t(n_users):
    rng = np.random.default_rng(0)
    first, noise = rng.random(n_users), rng.normal(0, 0.1, n_users)
    second = first + noise - noise.mean() + 0.17 / np.sqrt(n_users)
    expected = stats.ttest_1samp(first, 0).confidence_interval()
    margin = 0.05 * (expected.high - expected.low)
    assert interval(mean_of(first)) == pytest.approx(expected, abs=margin)
    assert paired_p_value(mean_of(first), mean_of(second)) == pytest.approx(
        stats.ttest_rel(first, second).pvalue, abs=0.025
    )


def test_a_few_users_or_equal_results_prove_nothing():
    assert paired_p_value(mean_of(np.ones(3)), mean_of(np.zeros(3))) == pytest.approx(
        0.25, abs=0.03
    )
    assert paired_p_value(mean_of(np.ones(99)), mean_of(np.ones(99))) == 1
    assert np.isnan(interval(mean_of(np.ones(1)))).all()


def test_the_interval_of_auc_is_that_of_resampled_users():
    rng = np.random.default_rng(0)
    labels = (rng.random((150, 4)) < 0.3).astype(float)
    scores = labels + rng.normal(size=labels.shape) + rng.normal(size=(150, 1))
    resampled = [
        metrics.roc_auc_score(labels[users].ravel(), scores[users].ravel())
        for users in rng.integers(150, size=(400, 150))
    ]
    rows = Predictions(np.repeat(np.arange(150), 4), labels.ravel(), scores.ravel(), 150)
    assert interval(ROW_METRICS["auc"][1](rows)) == pytest.approx(
        np.quantile(resampled, [0.025, 0.975]), abs=0.01
    )


def test_results_by_user_and_by_segment():
    bought = {"heavy": "abc", "light": "a", "other": "ab"}
    train = pd.DataFrame([(u, i) for u, x in bought.items() for i in x], columns=["user", "item"])
    model = Popularity(tfrec.Dataset(train, items=pd.DataFrame({"item": list("abcd")})))
    wanted = {"heavy": "d", "light": "bz", "new": "c"}
    test = pd.DataFrame([(u, i) for u, x in wanted.items() for i in x], columns=["user", "item"])
    result = tfrec.Evaluation(model, test, ["recall@2", "coverage@2"])
    assert result.by_user().to_dict("index") == {
        "heavy": {"segment": "heavy", "recall@2": 1},
        "light": {"segment": "light", "recall@2": 0.5},
        "new": {"segment": "new", "recall@2": 0},
    }
    assert result.by_segment().to_dict("index") == {
        "new users": {"users": 1, "recall@2": 0},
        "light users": {"users": 1, "recall@2": 0.5},
        "heavy users": {"users": 1, "recall@2": 1},
        "new items": {"users": 2, "recall@2": 0.5},
    }
