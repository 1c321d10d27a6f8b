"""What NextItem does beyond the contract: order, baskets, repeats, and its batches."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from scipy.special import logsumexp

import tfrec
from tests.support import all_scores, run_python
from tfrec.layers import TimeScaleGate
from tfrec.layers.products import normalised
from tfrec.models import NextItem
from tfrec.models.next_item import defaults
from tfrec.models.next_item.batches import Sequences
from tfrec.models.next_item.loss import next_item_loss
from tfrec.training.orthogonal_adam import orthogonalised

N_ITEMS, NEW_USER, START = 40, 10**6, 1.7e9
SMALL = {"dim": 24, "window": 16, "learns_time": False}


def walks():
    """Each user goes round a ring of items one way or the other, so the last two tell the next."""
    rng, steps = np.random.default_rng(0), np.arange(8)
    items = rng.integers(N_ITEMS, size=(400, 1)) + rng.choice([-1, 1], (400, 1)) * steps
    times = START + rng.integers(10**7, size=(400, 1)) + 60 * steps
    columns = {"user": np.repeat(np.arange(400), 8), "item": items % N_ITEMS, "time": times}
    return pd.DataFrame({name: np.ravel(values) for name, values in columns.items()})


@cache
def walker(timed=True):
    model = NextItem(tfrec.Dataset(walks(), time="time" if timed else None), **SMALL)
    model.fit(verbose=0)
    return model


def scores_after(model, items, times=None, **options):
    history = pd.DataFrame(
        {"item": items} | ({} if times is None else {"time": START + np.array(times)})
    )
    return all_scores(model, [NEW_USER], history=history, **options).to_numpy()[0]


@pytest.mark.parametrize("timed", [True, False])
def test_the_order_of_a_history_decides_what_is_next(timed):
    for history, expected in (([3, 4, 5], 6), ([5, 4, 3], 2), ([1, 0], 39), ([38, 39], 0)):
        for at in (None, "any"):
            assert walker(timed).recommend(history=history, k=1, at=at)["item"][0] == expected
    assert set(walker(timed).recommend(history=[20], k=2)["item"]) == {19, 21}


def test_times_give_the_order_to_the_millisecond_and_a_basket_has_none():
    model = walker()
    in_order = scores_after(model, [3, 4, 5])
    np.testing.assert_allclose(
        scores_after(model, [5, 3, 4], [0.002, 0, 0.001]), in_order, atol=1e-4
    )
    basket = scores_after(model, [3, 4, 5], [0, 0, 0])
    np.testing.assert_allclose(scores_after(model, [5, 3, 4], [0, 0, 0]), basket, atol=1e-4)
    assert np.abs(basket - in_order).max() > 1


def test_a_long_pause_weakens_what_came_before_it():
    def share_of_first(wait):
        history = pd.DataFrame({"item": [3, 20], "time": [START, START + wait]})
        return walker().explain(NEW_USER, 4, history).set_index("value")["contribution"][3]

    assert share_of_first(60) > share_of_first(10**7) + 0.5


def test_a_moment_in_the_past_reads_strictly_earlier_events():
    own = walks().query("user == 7")
    found = all_scores(walker(), [7], at=own["time"].iloc[3]).to_numpy()[0]
    expected = scores_after(walker(), own["item"][:3], own["time"][:3] - START)
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_a_very_long_history_is_served_from_its_window():
    items = np.arange(100_000) % N_ITEMS
    np.testing.assert_allclose(
        scores_after(walker(), items), scores_after(walker(), items[-16:]), atol=1e-4
    )


def test_an_item_that_came_twice_is_explained_once():
    history = [4, 5, 4, 3]
    parts = walker().explain(NEW_USER, 2, history)
    assert sorted(parts["value"].dropna()) == [3, 4, 5]
    assert parts["contribution"].sum() == pytest.approx(
        scores_after(walker(), history)[2], abs=1e-3
    )


def test_relevance_adds_up_to_the_score_of_a_gate_without_biases():
    rng, gate = np.random.default_rng(0), TimeScaleGate(5)
    target, *sums = map(tf.constant, rng.standard_normal((4, 2, 6), np.float32))
    gate(sums)
    gate.set_weights([rng.normal(size=x.shape) * ("bias" not in x.name) for x in gate.weights])
    total = np.sum(np.multiply(gate.relevance(sums, target), sums), (0, 2))
    np.testing.assert_allclose(total, np.sum(gate(sums) * target, 1), atol=1e-4)


@pytest.mark.parametrize("repeats", [False, True])
def test_the_training_loss_is_the_cross_entropy_of_the_served_scores(repeats, monkeypatch):
    """Each event is scored as a request with its strictly earlier events would be."""
    rng = np.random.default_rng(1)
    items = [rng.choice(7, 5, repeats) for _ in range(3)]
    times = np.tile([0, 0, 9_000, 9_001, 9_001], 3)
    events = pd.DataFrame({"user": np.repeat([1, 2, 3], 5), "item": np.ravel(items), "time": times})
    monkeypatch.setattr(defaults, "shuffled_share", lambda *_: 0.0)
    model = NextItem(tfrec.Dataset(events, time="time"), dropout=0, **SMALL)
    model.fit(epochs=3, verbose=0)
    assert model.network.repeats.bias.numpy().all() == repeats
    losses = []
    for row in events[times > 0].itertuples():
        earlier = events[(events["user"] == row.user) & (events["time"] < row.time)]
        scores = all_scores(model, [NEW_USER], history=earlier[["item", "time"]]).iloc[0]
        candidates = scores if repeats else scores.drop(earlier["item"])
        losses.append(logsumexp(candidates) - scores[row.item])
    ((inputs, targets),) = model.to_tf_dataset(tfrec.Dataset(events, time="time"))
    found = next_item_loss(model(inputs), targets) * targets["count"]
    assert float(found) == pytest.approx(sum(losses), rel=1e-3, abs=1e-3)


def test_an_epoch_teaches_each_chosen_event_once_and_negatives_stand_for_the_catalogue():
    rng = np.random.default_rng(0)
    events = pd.DataFrame(
        {"user": rng.integers(30, size=6_000), "item": rng.zipf(1.2, 6_000) % 900}
    )
    data = NextItem(tfrec.Dataset(events), **SMALL).data
    chosen = rng.random(len(events)) < 0.02
    sequences = Sequences(data, chosen, 16, 2, 0.0)
    batches = sequences.batches(None)
    rows = np.concatenate(batches.plan(rng)).ravel()
    rows = rows[rows >= 0]
    assert len(set(rows)) == len(rows) < len(events) / 2
    assert sequences.chosen[rows].sum() == chosen.sum()
    totals, part = np.zeros(len(data.items)), batches.plan(rng)[0]
    for _ in range(200):
        inputs, targets = sequences(part, rng)
        totals[inputs["item"][targets["negatives"]]] += np.exp(targets["log_multiplier"]) / 200
    np.testing.assert_allclose(totals[1:], 1, atol=0.6)
    assert totals[1:].mean() == pytest.approx(1, abs=0.01)


def test_an_update_learns_where_a_new_item_goes():
    rows = walks().query("user < 60 and item == 10")
    later = [
        rows,
        rows.assign(item=11, time=rows["time"] + 1),
        rows.assign(item=99, time=rows["time"] + 2),
    ]
    later = pd.concat(
        [pd.concat(later).assign(user=lambda x, n=n: x["user"] + 1_000 * n) for n in range(1, 30)]
    )
    model = walker().extend(later)
    model.fit(verbose=0)
    assert 99 in model.recommend(history=[10, 11], k=2)["item"].tolist()
    assert model.recommend(history=[25, 24], k=1)["item"][0] == 23


def test_repeats_are_learned_and_are_the_same_in_every_verb_and_on_a_phone(tmp_path):
    """The third event is the first again, which no embedding can tell from the others."""
    items = np.random.default_rng(0).integers(200, size=(600, 2))[:, [0, 1, 0]]
    events = pd.DataFrame({"user": np.repeat(np.arange(600), 3), "item": items.ravel()})
    model = NextItem(tfrec.Dataset(events), dim=8)
    model.fit(verbose=0)
    history = list(items[:2, 0])
    best = model.recommend(history=history, k=1, exclude_seen=False).iloc[0]
    assert best["item"] == history[0]
    among = model.recommend(history=history, k=1, exclude_seen=False, candidates=history)
    parts = model.explain(NEW_USER, history[0], history)
    assert [among["score"][0], parts["contribution"].sum()] == pytest.approx(
        [best["score"]] * 2, abs=1e-3
    )
    tfrec.export.tflite(model, tmp_path / "model.tflite", exclude_seen=False)  # checks itself


def test_it_retrieves_for_two_stage():
    model = tfrec.models.TwoStage(
        walker(), tfrec.models.Popularity(tfrec.Dataset(walks(), time="time")), candidates=1
    )
    assert model.recommend(history=[3, 4, 5], k=1)["item"][0] == 6


def test_normalised_has_the_gradient_of_a_division():
    x = tf.constant(np.random.default_rng(0).standard_normal((3, 4), np.float32))
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(x)
        ours, plain = tf.sin(normalised(x)), tf.sin(x / tf.norm(x, axis=1, keepdims=True))
    np.testing.assert_allclose(tape.gradient(ours, x), tape.gradient(plain, x), atol=1e-5)


def test_orthogonalising_keeps_the_singular_vectors_and_evens_their_values():
    left, _, right = np.linalg.svd(np.random.default_rng(0).normal(size=(7, 3)), False)
    found = (
        left.T @ orthogonalised(tf.constant(left * [10, 3, 1] @ right, "float32")).numpy() @ right.T
    )
    np.testing.assert_allclose(found, np.eye(3), atol=0.35)
    np.testing.assert_allclose(found, np.diag(np.diag(found)), atol=1e-4)


@pytest.mark.parametrize("bad", [{"window": 1}, {"dropout": 1}, {"rates": (2,)}, {"pause": -1}])
def test_a_bad_argument_is_named(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        NextItem(tfrec.Dataset(walks()), **bad)


def test_histories_are_shuffled_only_where_order_says_nothing_and_baskets_stay_whole():
    events, rng = walks(), np.random.default_rng(0)
    users, items = events["user"].to_numpy(), events["item"].to_numpy()
    assert defaults.shuffled_share(users, items) == 0
    assert defaults.shuffled_share(users, rng.permuted(items.reshape(-1, 8), axis=1).ravel()) == 1

    baskets = pd.DataFrame({"user": 1, "item": range(12), "time": np.arange(12) // 3})
    data = NextItem(tfrec.Dataset(baskets, time="time"), **SMALL).data
    sequences = Sequences(data, np.ones(12, bool), 12, 2, 0.0, shuffled_share=1.0)
    inputs, _ = sequences(np.arange(12)[None], rng)
    basket = data.items.vocabulary.decode(inputs["item"][inputs["events"][0]]).to_numpy() // 3
    assert (np.diff(basket) > 0).any() and np.count_nonzero(np.diff(basket)) == 3
    assert not inputs["visible"][0][basket[:, None] == basket].any()


MIRRORED = """
import tensorflow as tf
halves = [tf.config.LogicalDeviceConfiguration()] * 2
tf.config.set_logical_device_configuration(tf.config.list_physical_devices("CPU")[0], halves)
from tests.models.test_next_item import SMALL, NextItem, np, tfrec, walks
with (strategy := tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])).scope():
    model = NextItem(tfrec.Dataset(walks()), **SMALL)
model.fit(verbose=0)
for weight in model.weights:
    np.testing.assert_array_equal(*strategy.experimental_local_results(weight.value))
print(model.recommend(history=[5, 4, 3], k=1)["item"][0])
"""


def test_mirrored_replicas_learn_the_order_and_end_alike():
    assert run_python(MIRRORED).split()[-1] == "2"
