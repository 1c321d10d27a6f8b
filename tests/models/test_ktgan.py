import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from scipy.special import expit, softmax

import tfrec
from tests.support import SHOP, all_scores, build, fit, fitted, like, splits
from tests.timed_logs import groceries
from tfrec.models.ktgan.batches import luck_of_rare_items
from tfrec.models.ktgan.knowledge import richness
from tfrec.models.ktgan.network import game_losses
from tfrec.models.ktgan.selection import KeepBestGenerator


def test_both_players_are_functional_models_whose_losses_are_logged():
    model = fitted("KTGAN")
    assert model.generator.inputs and model.discriminator.inputs
    assert {"generator", "discriminator", "likelihood", "held_out_gain"} <= set(
        model.history.history
    )
    assert model.history.history["held_out_gain"][-1] > model.history.history["held_out_gain"][0]


def test_it_explains_a_repeat_on_a_log_with_repeats():
    model = fit("KTGAN", tfrec.Dataset(groceries(), time="time"), epochs=1, tags=None)
    best = model.recommend(0, k=1, exclude_seen=False)
    parts = model.explain(0, best["item"][0])
    assert parts["contribution"].sum() == pytest.approx(best["score"][0], abs=1e-3)


def test_the_generators_gradient_is_the_policy_gradient():
    rng = np.random.default_rng(0)
    players = [tf.Variable(np.float32(rng.normal(size=(1, 5)))) for _ in range(2)]
    with tf.GradientTape(persistent=True) as tape:
        liked = tf.constant([[0.0, 1, 0, 0, 0]])
        losses = game_losses(tf.nn.log_softmax(players[0]), players[1], liked)
    policy, verdict = softmax(players[0].numpy()[0]), expit(players[1].numpy()[0])
    drawn = rng.choice(5, 200_000, p=policy)
    sampled = ((2 * verdict - 1)[drawn, None] * (np.eye(5)[drawn] - policy)).mean(0)
    np.testing.assert_allclose(
        -tape.gradient(losses["generator"], players[0])[0], sampled, atol=2e-3
    )
    assert float(losses["discriminator"]) == pytest.approx(
        -np.log(verdict[1]) - policy @ np.log(1 - verdict), rel=1e-4
    )
    assert (
        tape.gradient(losses["generator"], players[1]) is None
        and tape.gradient(losses["discriminator"], players[0]) is None
    )


@pytest.mark.parametrize(("noise", "kept"), [(1, 1), (30, 3)])
def test_an_earlier_generator_is_kept_if_it_is_clearly_better(noise, kept):
    generator = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1, use_bias=False)])
    errors = np.random.default_rng(0).normal(0, noise, (4, 50))
    qualities = iter(errors - errors.mean(1, keepdims=True) + [[1], [5], [2], [3]])
    callback = KeepBestGenerator(generator, lambda: next(qualities))
    callback.set_params({"epochs": 5})
    for epoch in range(5):
        if epoch < 4:
            generator.set_weights([np.full((1, 1), epoch)])
        callback.on_epoch_end(epoch, {})
    assert generator.get_weights()[0] == kept


def test_vectors_come_as_frames_and_know_their_attributes():
    vectors, items = fitted("KTGAN").knowledge_vectors(), SHOP.items.set_index("item")
    assert set(vectors) == {"entity", "context", "tag", "user_tag"}
    for name, field in (("entity", "director"), ("context", "actor"), ("tag", "genre")):
        cosines = (vectors[name] @ vectors[name].T).to_numpy()
        same = items[field].to_numpy()[:, None] == items[field].to_numpy()
        assert cosines[same & ~np.eye(len(same), dtype=bool)].mean() > cosines[~same].mean() + 0.2


def test_own_tags_serve_a_user_with_no_events():
    lists = fitted("KTGAN").recommend(
        pd.DataFrame({"user": [-1], "tags": [["ghost", "cellar"]]}), k=5
    )
    assert (SHOP.items.set_index("item")["genre"][lists["item"]] == "horror").mean() >= 0.6


def test_an_explanation_names_what_is_shared():
    items = SHOP.items.set_index("item")
    liked, other = items.index[items["director"] == items["director"][1]][:2]
    parts = fitted("KTGAN").explain(-1, other, history=[liked])
    assert f"director: {items['director'][1]}" in parts["shared"][parts["value"] == liked].iloc[0]
    assert items["director"][1] in fitted("KTGAN").reason(-1, other, history=[liked])


def test_cosine_ranks_by_the_starting_vectors():
    model = fit("KTGAN", splits("KTGAN")[0], epochs=1, training="cosine", learns_time=False)
    starts = model.data.items.vocabulary.frame(
        keras.utils.normalize(model.starts.items.table.numpy()[:, :32])
    )
    np.testing.assert_allclose(
        all_scores(model, [-1], history=[7]).iloc[0], starts @ starts.loc[7], atol=1e-5
    )


def test_knowledge_pays_when_events_are_scarce():
    train, test = SHOP.graph_data().split_per_user(4)
    recalls = [
        tfrec.evaluate(fit("KTGAN", train, start=start), test, "recall@10")["recall@10"]
        for start in ("knowledge", "random")
    ]
    assert recalls[0] > 1.2 * recalls[1]


def test_isolated_items_and_a_hub_work():
    train, test = splits("KTGAN")
    hub = pd.DataFrame({"head": SHOP.items["item"][20:], "relation": "sold by", "tail": "the shop"})
    graph = pd.concat([train.graph[train.graph["head"] > 20], hub])
    model = fit("KTGAN", like(train, graph=graph, item_features={"tags": tfrec.Category()}))
    assert np.isfinite(all_scores(model, [1])).all(axis=None)
    assert tfrec.evaluate(model, test, "recall@10")["recall@10"] > 0.25


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"meta_paths": ["studio"]}, "relation 'studio'"),
        ({"tags": "plot"}, "tags must be a Category"),
    ],
)
def test_what_the_data_lacks_is_an_error_at_once(options, message):
    with pytest.raises(ValueError, match=message):
        build("KTGAN", splits("KTGAN")[0], **options)


def test_a_batch_does_not_grow_with_the_catalogue():
    rng = np.random.default_rng(0)
    data = tfrec.Dataset(
        pd.DataFrame(
            {"user": rng.integers(0, 20_000, 60_000), "item": rng.integers(0, 50_000, 60_000)}
        )
    )
    inputs, _ = next(iter(tfrec.models.KTGAN(data).to_tf_dataset(data)))
    assert inputs["liked"].shape[0] <= 256 and inputs["liked"].shape[1] < 1_500


def test_only_the_early_epochs_of_a_first_training_hold_pairs_out():
    def pairs(batches):
        rng = np.random.default_rng(0)
        targets = [batches.build(part, rng)[1] for part in batches.plan(rng)]
        return sum(np.count_nonzero(x["shown"] + x["chosen"]) for x in targets)

    new, trained = build("KTGAN", splits("KTGAN")[0]), fitted("KTGAN")
    everything = np.ones(len(new.data.events), bool)
    first = new.batches(new.data, everything, None)
    assert pairs(first) == len(new.data.pairs)
    assert pairs(first.early) == pytest.approx(0.95 * pairs(first), rel=0.02)
    assert trained.batches(trained.data, everything, None).early is None


def test_a_single_event_is_discounted_only_where_many_items_have_none():
    rates = np.random.default_rng(0).exponential(0.3, 20_000)
    counts = np.random.default_rng(1).poisson(rates)
    deserved = counts / np.exp(luck_of_rare_items(counts))
    seen = counts > 0
    assert np.mean((deserved - rates)[seen] ** 2) < 0.5 * np.mean((counts - rates)[seen] ** 2)
    assert not luck_of_rare_items(counts + 1).any()


def test_a_tag_that_was_given_often_makes_an_item_richer():
    items = pd.DataFrame({"item": [1, 2, 3], "tags": [["a", "b"], ["a"] * 9 + ["b"], []]})
    data = tfrec.Dataset(
        pd.DataFrame({"user": 1, "item": [1, 2, 3]}),
        items=items,
        item_features={"tags": tfrec.Category()},
    )
    model = tfrec.models.KTGAN(data, tags="tags", dim=2, training="cosine")
    rows = model.data.items.vocabulary.encode([1, 2, 3])
    found = np.expm1(richness(model.data, model._graph(), "tags")[rows, 1])
    np.testing.assert_allclose(found, [2, 2 + np.log(9), 0], atol=1e-5)
