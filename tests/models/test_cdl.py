import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from scipy.spatial.distance import pdist, squareform

import tfrec
from tests.support import SHOP, all_scores, fit, fitted, like, splits
from tfrec.models import CDL
from tfrec.models.cdl import pretraining


def test_history_logs_each_term_and_they_add_up():
    history = fitted("CDL").history.history
    terms = {name: values for name, values in history.items() if name != "loss"}
    assert set(terms) == {"interactions", "user_penalty", "coupling", "reconstruction", "contrast"}
    np.testing.assert_allclose(np.sum(list(terms.values()), 0), history["loss"], rtol=1e-4)
    assert history["reconstruction"][-1] < history["reconstruction"][0]


def test_the_two_halves_are_coupled_in_both_directions():
    train, _ = splits("CDL")
    other_events = like(
        train,
        train.interactions.assign(
            user=np.random.default_rng(0).permutation(train.interactions["user"])
        ),
    )
    other_texts = like(train, items=SHOP.items.assign(plot=SHOP.items["plot"][::-1].to_numpy()))
    model = fitted("CDL")
    assert np.abs(fit("CDL", other_events).codes() - model.codes()).max() > 0.02
    assert (
        np.abs(
            fit("CDL", other_texts).factors.vectors.table.numpy()
            - model.factors.vectors.table.numpy()
        ).max()
        > 0.02
    )


def test_a_user_is_the_closed_form_solution():
    model, basket = fitted("CDL"), [3, 8, 21, 40]
    items = model.data.items.vocabulary.frame(model.factors.vectors.table.numpy())
    b = float(model.factors.solver.unobserved.numpy())
    own = items.loc[basket].to_numpy()
    user = np.linalg.solve(
        b * items.T @ items
        + (1 - b) * own.T @ own
        + model.factors.user_penalty * np.eye(own.shape[1]),
        own.sum(0),
    )
    scores = (all_scores(model, [-1], history=x, at="any").iloc[0] for x in (basket, None))
    found = (next(scores) - next(scores)) / model.time_terms.timeless_scale.numpy()
    np.testing.assert_allclose(found, items @ user, atol=1e-4)
    parts = model.explain(-1, 9, history=basket)
    assert sorted(parts["value"][parts["part"] == "history"]) == basket


def test_a_new_user_with_the_same_events_gets_the_same_list():
    rows = splits("CDL")[0].interactions
    history = rows[rows["user"] == 1].assign(user=-1)
    np.testing.assert_allclose(
        all_scores(fitted("CDL"), [-1], history=history), all_scores(fitted("CDL"), [1]), atol=1e-4
    )


def test_also_bought_finds_planted_complements():
    """Item n + 20 goes with item n, though their texts have nothing in common."""
    rng = np.random.default_rng(0)
    first = rng.integers(0, 20, (600, 2))
    events = pd.DataFrame(
        {"user": np.repeat(np.arange(600), 4), "item": np.hstack([first, first + 20]).ravel()}
    )
    items = pd.DataFrame({"item": range(40), "name": [f"thing{n} kind{n // 5}" for n in range(40)]})
    model = fit("CDL", tfrec.Dataset(events, items=items, item_features={"name": tfrec.Text()}))
    assert [model.recommend(-1, 1, history=[n])["item"][0] for n in range(20)] == list(
        range(20, 40)
    )


@pytest.mark.parametrize("hidden", [(), (24, 24)])
def test_the_papers_form_learns(hidden):
    train, test = splits("CDL")
    model = fit("CDL", train, form="paper", dim=16, hidden=hidden, learns_time=False)
    assert model.history.history["reconstruction"][-1] < model.history.history["reconstruction"][0]
    assert tfrec.evaluate(model, test, "recall@10")["recall@10"] > 10 / 140


def test_pre_training_alone_puts_texts_of_one_genre_together():
    model = tfrec.models.CDL(splits("CDL")[0], form="paper", dim=8, hidden=[24])
    genres = SHOP.items.set_index("item")["genre"][model.data.items.vocabulary.ids].to_numpy()

    def share_with_a_neighbour_of_their_genre():
        distances = squareform(pdist(model.codes()[1:])) + np.diag(np.full(len(genres), np.inf))
        return (genres[distances.argmin(1)] == genres).mean()

    before = share_with_a_neighbour_of_their_genre()
    model.before_fit(updating=False)
    assert before < 0.6 < 0.85 < share_with_a_neighbour_of_their_genre()
    history = model.fit(verbose=0).history
    assert history["weight_decay"][0] > 0 and model.arguments["noise"] == 0.3
    with pytest.raises(ValueError, match="reads words"):
        tfrec.models.CDL(splits("AFM")[0], form="paper")


def test_chinese_and_korean_texts_find_their_like():
    topics = [
        ("", ["科幻", "太空", "飞船", "外星", "宇宙"]),
        ("", ["家常", "做法", "好吃", "厨房", "面条"]),
        ("를 ", ["축구", "경기", "선수", "감독", "우승"]),
        ("는 ", ["영화", "배우", "극장", "장면", "연기"]),
    ]
    rng = np.random.default_rng(0)
    texts = [joint.join(rng.permutation(words)[:4]) for joint, words in topics for _ in range(15)]
    items = pd.DataFrame({"item": range(60), "text": texts})
    events = pd.DataFrame({"user": [1], "item": [0]})
    found = fit(
        "CDL", tfrec.Dataset(events, items=items, item_features={"text": tfrec.Text()})
    ).similar_items(range(60), 3)
    assert (found["item"] // 15 == found["similar"] // 15).all()


def test_embeddings_and_several_columns():
    train, test = splits("CDL")
    noise = np.random.default_rng(0).normal(0, 0.1, (len(SHOP.items), 8))
    items = SHOP.items.assign(
        embedding=list(pd.get_dummies(SHOP.items["genre"]).to_numpy() + noise)
    )
    model = fit(
        "CDL",
        like(
            train,
            items=items,
            item_features={"embedding": tfrec.Vector(), "director": tfrec.Category()},
        ),
    )
    assert tfrec.evaluate(model, test, "recall@10")["recall@10"] > 0.25


@pytest.mark.parametrize(
    "items",
    [SHOP.items.assign(plot=""), SHOP.items.assign(plot="word"), SHOP.items.iloc[::2]],
    ids=["empty", "one word", "absent"],
)
def test_poor_text_falls_back_on_the_interactions(items):
    train, test = splits("CDL")
    model = fit("CDL", like(train, items=items))
    assert tfrec.evaluate(model, test, "recall@10")["recall@10"] > 0.15


def test_no_item_features_is_an_error():
    with pytest.raises(ValueError, match="needs item features"):
        CDL(like(splits("CDL")[0], item_features=None))


def test_a_short_list_from_a_large_catalogue_ranks_as_the_whole_does():
    """A short list is scored by itself, and a long one by filtering the catalogue's scores."""
    train, _ = splits("CDL")
    many = pd.concat([train.items] * 200).assign(item=range(1, 200 * len(train.items) + 1))
    model = fitted("CDL").extend(like(train, items=many))
    scores, seen = all_scores(model, [1], candidates=range(1, 5_000)).loc[1], train.interactions
    eligible = set(range(1, 100)) - {5} - set(seen["item"][seen["user"] == 1])
    assert model.pipeline().ranks_list(99) and not model.pipeline().ranks_list(4_999)
    found = model.recommend(1, k=200, candidates=range(1, 100), exclude=[5])
    assert set(found["item"]) == eligible and found["score"].is_monotonic_decreasing
    np.testing.assert_allclose(found["score"], scores[found["item"]], atol=1e-5)


def test_the_papers_form_pretrains_alike_inside_a_strategys_scope(monkeypatch):
    for name in ("WORD_STEPS", "INNER_STEPS"):
        monkeypatch.setattr(pretraining, name, 5)
    options = {"form": "paper", "dim": 4, "hidden": [8], "learns_time": False}
    plain = fit("CDL", splits("CDL")[0], 1, **options)
    with tf.distribute.MirroredStrategy(["CPU:0"]).scope():
        scoped = fit("CDL", splits("CDL")[0], 1, **options)
    np.testing.assert_allclose(
        scoped.network.pretrained_weights[0], plain.network.pretrained_weights[0], atol=1e-6
    )
