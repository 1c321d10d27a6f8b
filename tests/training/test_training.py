import gc
import warnings
import weakref

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from scipy import sparse

import tfrec
from tests.support import SHOP, build, fitted, like, splits
from tfrec.models import AFM
from tfrec.training import RowAdam, least_squares
from tfrec.training.optimizers import sum_repeats

TRAINED = ["AFM", "CDL", "DUMN", "KTGAN"]


def test_rows_follow_adam_without_momentum_and_repeats_are_summed():
    table = keras.Variable(np.zeros((3, 2), np.float32))
    dense = keras.Variable(np.zeros(2, np.float32))
    twin = keras.Variable(np.zeros(2, np.float32))
    dense_twin = keras.Variable(np.zeros(2, np.float32))
    ours = RowAdam(0.1)
    plain = keras.optimizers.Adam(0.1, 0.0, 0.99)
    with_momentum = keras.optimizers.Adam(0.1, 0.9, 0.99)
    for gradient in np.float32(np.random.default_rng(0).normal(size=(5, 2))):
        ours.apply(
            [
                tf.IndexedSlices(
                    tf.constant([gradient / 400] * 400 + [gradient]), tf.constant([0] * 400 + [1])
                ),
                tf.constant(gradient),
            ],
            [table, dense],
        )
        plain.apply([tf.constant(gradient)], [twin])
        with_momentum.apply([tf.constant(gradient)], [dense_twin])
    np.testing.assert_allclose(table, [twin.numpy(), twin.numpy(), [0, 0]], atol=1e-4)
    np.testing.assert_allclose(dense, dense_twin, atol=1e-4)


def test_a_step_touches_a_table_only_after_the_layers_have_read_it():
    """TensorFlow would otherwise copy the whole table, in the steps where the two overlap."""
    table, optimizer = keras.Variable(np.ones((9, 2), np.float32)), RowAdam()
    optimizer.build([table], [table])

    @tf.function(autograph=False)
    def step(ids):
        with tf.GradientTape() as tape:
            loss = tf.nn.l2_loss(tf.gather(tf.convert_to_tensor(table), ids, name="layer"))
        optimizer.apply(tape.gradient(loss, [table]), [table])

    graph = step.get_concrete_function(tf.constant([1, 2])).graph
    handle = graph.get_operation_by_name("layer").inputs[0].op.inputs[0]
    gathers = [op.name for op in handle.consumers() if op.type == "ResourceGather"]
    needed = tf.compat.v1.graph_util.extract_sub_graph(graph.as_graph_def(), gathers)
    assert "layer" in [node.name for node in needed.node]


def test_keras_optimizers_get_each_id_once():
    summed = sum_repeats(
        tf.IndexedSlices(tf.constant([[1.0], [2.0], [4.0]]), tf.constant([5, 3, 5]))
    )
    assert dict(zip(summed.indices.numpy(), summed.values.numpy()[:, 0], strict=True)) == {
        5: 5,
        3: 2,
    }


@pytest.mark.parametrize("name", TRAINED)
def test_the_gradients_of_id_tables_are_sparse(name):
    train, _ = splits(name)
    model = fitted(name)
    inputs, targets = next(iter(model.to_tf_dataset(train)))
    sizes = (model.schema.users.rows, model.schema.items.rows, model.schema.items.width)
    with tf.GradientTape() as tape:
        loss = sum(
            x
            for name, x in model.loss_terms(targets, model(inputs)).items()
            if name != "prediction"
        )
    tables = [x for x in model.trainable_weights if len(x.shape) and x.shape[0] in sizes]
    assert tables and all(
        isinstance(gradient, tf.IndexedSlices) for gradient in tape.gradient(loss, tables)
    )


@pytest.mark.parametrize("name", TRAINED)
def test_every_trainable_weight_gets_a_gradient(name):
    model = build(name, splits(name)[0])
    model.compile(run_eagerly=True)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "Gradients do not exist")
        model.train_on_batch(*next(iter(model.to_tf_dataset(splits(name)[0]))))


def test_least_squares_equals_the_closed_form():
    rng = np.random.default_rng(0)
    confidence = (
        np.float32((rng.random((6, 30)) < 0.2) * rng.uniform(0.5, 2, (6, 30)))
        * (np.arange(6) > 0)[:, None]
    )
    items = np.float32(rng.normal(size=(30, 5)) / 2)
    prior = np.float32(rng.normal(size=(6, 5)))
    b = 0.1
    penalty = 2.0
    found, _ = least_squares.solve_rows(sparse.csr_array(confidence), items, b, penalty, prior)
    weights, liked = b + confidence * (1 - b), confidence > 0
    for row in range(6):
        system = items.T * weights[row] @ items + penalty * np.eye(5)
        np.testing.assert_allclose(
            found[row],
            np.linalg.solve(system, items.T @ (weights * liked)[row] + penalty * prior[row]),
            atol=1e-3,
        )
    assert least_squares.error(sparse.csr_array(confidence), found, b)(items) == pytest.approx(
        np.sum(weights * (liked - found @ items.T) ** 2), rel=1e-4
    )


def test_rounding_does_not_move_the_solution_for_items_of_very_different_sizes():
    rng = np.random.default_rng(0)
    items = np.float32(rng.normal(size=(50, 30, 64)) * rng.lognormal(-2.5, 1.5, (50, 30, 1)))

    def solved(items):
        weights = least_squares.item_weights(tf.constant(items), tf.ones(items.shape[:2]), 0.01)
        return np.einsum("un,und->ud", weights, items)

    found, reordered = solved(items), solved(items[:, rng.permutation(30)])
    assert (np.linalg.norm(found - reordered, axis=1) < 1e-3 * np.linalg.norm(found, axis=1)).all()


@pytest.mark.parametrize("name", TRAINED)
def test_keras_habits_work(name):
    train, test = splits(name)
    model, steps = build(name, train), []
    model.compile(optimizer=keras.optimizers.Adam(0.01))
    count = keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda batch, logs: steps.append(batch)
    )
    stop = keras.callbacks.EarlyStopping(patience=5, restore_best_weights=True)
    history = model.fit(
        train,
        epochs=3,
        batch_size=len(train) // 9,
        validation_data=test,
        callbacks=[count, stop],
        verbose=0,
    ).history
    assert len(history["loss"]) == 3 and len(steps) == 3 * (max(steps) + 1)
    assert name == "CDL" or max(steps) + 1 in (9, 10)
    assert history["val_loss"][-1] < history["val_loss"][0]
    found = model.evaluate(test, batch_size=len(train) // 9, return_dict=True, verbose=0)
    assert found["loss"] == pytest.approx(min(history["val_loss"]), rel=1e-3)
    from_batches = model.evaluate(model.to_tf_dataset(test), return_dict=True, verbose=0)
    assert from_batches == pytest.approx(found, rel=1e-5)
    assert len(model.fit(model.to_tf_dataset(train), epochs=2, verbose=0).history["loss"]) == 2
    with pytest.raises(ValueError, match="can't use the loss 'hinge'"):
        model.compile(loss="hinge")


def test_compiled_metrics_and_losses_are_in_the_units_of_the_data(tmp_path):
    train, test = SHOP.rating_data().split_random(0.2)
    model = AFM(like(train, time=None), objective="rating")
    model.compile(loss="mae", metrics=["mae"])
    model.fit(epochs=15, verbose=0)
    model.save(tmp_path / "model.keras")
    model, test = tfrec.load(tmp_path / "model.keras"), like(test, time=None)
    assert model.loss == "mean_absolute_error"
    assert model.evaluate(test, return_dict=True, verbose=0)["mae"] == pytest.approx(
        tfrec.evaluate(model, test, "mae")["mae"], abs=0.01
    )


def test_a_model_holds_only_what_it_was_fitted_to():
    train, test = (data := SHOP.rating_data()).split_random(0.2)
    model = tfrec.models.Popularity(data)
    model.fit(train, verbose=0)
    assert tfrec.evaluate(model, test) == tfrec.evaluate(tfrec.models.Popularity(train), test)
    with pytest.raises(ValueError, match="extend"):
        model.fit(like(test, test.interactions.assign(user=-1)))


@pytest.mark.parametrize("name", TRAINED)
def test_an_interrupted_fit_resumes_from_its_checkpoint(name, tmp_path):
    def interrupt(epoch, logs):
        if epoch == 2:
            raise KeyboardInterrupt

    train, _ = splits(name)[0].split_random(0.5)
    first, second, resumed = build(name, train), build(name, train), []
    with pytest.raises(KeyboardInterrupt):
        first.fit(
            epochs=4,
            checkpoint=tmp_path / "backup",
            callbacks=[keras.callbacks.LambdaCallback(on_epoch_begin=interrupt)],
            verbose=0,
        )
    note = keras.callbacks.LambdaCallback(
        on_train_begin=lambda _: resumed.extend(second.get_weights())
    )
    assert second.fit(
        epochs=4, checkpoint=tmp_path / "backup", callbacks=[note], verbose=0
    ).epoch == [2, 3]
    for before, after in zip(first.get_weights(), resumed, strict=True):
        np.testing.assert_array_equal(before, after)
    assert not list((tmp_path / "backup").iterdir())
    assert second.fit(epochs=1, verbose=0).epoch == [0]


@pytest.mark.parametrize("change", ["batch_size", "optimizer", "features"])
def test_a_backup_of_other_settings_or_data_is_ignored(change, tmp_path):
    def interrupt(epoch, logs):
        if epoch == 1:
            raise KeyboardInterrupt

    train, _ = splits("CDL")
    stop = keras.callbacks.LambdaCallback(on_epoch_begin=interrupt)
    with pytest.raises(KeyboardInterrupt):
        build("CDL", train).fit(epochs=2, checkpoint=tmp_path, callbacks=[stop], verbose=0)
    swapped = train.items.assign(plot=train.items["plot"].to_numpy()[::-1])
    model = build("CDL", like(train, items=swapped) if change == "features" else train)
    if change == "optimizer":
        model.compile(RowAdam(0.001))
    size = 5 if change == "batch_size" else None
    assert model.fit(epochs=2, batch_size=size, checkpoint=tmp_path, verbose=0).epoch == [0, 1]


@pytest.mark.parametrize("name", ["AFM", "KTGAN"])
def test_batches_are_the_same_before_and_after_training(name):
    train, _ = splits(name)
    early, late = (next(iter(x.to_tf_dataset(train))) for x in (build(name, train), fitted(name)))
    for one, other in zip(*(tf.nest.flatten(x, True) for x in (early, late)), strict=True):
        np.testing.assert_array_equal(one, other)


def test_the_verbs_follow_the_weights():
    train, _ = splits("AFM")
    model, scores = build("AFM", train), []
    watch = keras.callbacks.LambdaCallback(
        on_epoch_end=lambda *_: scores.append(model.recommend(1)["score"][0])
    )
    model.fit(epochs=3, callbacks=[watch], verbose=0)
    assert len(set(scores)) == 3


@pytest.fixture
def graphs(monkeypatch):
    """Every graph that is made during the test. Each trace makes one."""
    made, make = [], tf.Graph.__init__
    monkeypatch.setattr(tf.Graph, "__init__", lambda self: made.append(1) or make(self))
    return made


@pytest.mark.parametrize("name", TRAINED)
def test_no_call_traces_again(name, graphs):
    train, test = splits(name)
    model, counts = build(name, train), []
    note = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: counts.append(len(graphs)))
    model.fit(epochs=3, callbacks=[note], verbose=0)
    assert 0 < counts[0] == counts[-1]

    counts.clear()
    for size in (2, 1, 9, 50):
        ids = range(1, size + 1)
        model.recommend(ids, k=size)
        model.recommend(ids, k=size, exclude=ids, history=ids)
        model.similar_items(ids, k=size)
        model.predict(test.interactions[:size])
        model.explain(size, size)
        counts.append(len(graphs))
    assert counts[0] == counts[-1]


def test_fit_lets_go_of_its_batches(monkeypatch):
    train, test = splits("AFM")
    model, made, make = build("AFM", train), [], AFM.batches

    def noting(*arguments, **options):
        made.append(weakref.ref(batches := make(*arguments, **options)))
        return batches

    monkeypatch.setattr(AFM, "batches", noting)
    model.fit(epochs=1, validation_data=test, verbose=0)
    model.evaluate(test, verbose=0)
    gc.collect()
    assert {batches() for batches in made} == {None}


def test_one_bot_does_not_stop_training_or_serving():
    rng, rows = np.random.default_rng(0), SHOP.log()
    bot = rows.sample(60_000, replace=True, random_state=0).assign(
        user=-1, item=rng.integers(1, 5_000, 60_000), time=np.arange(60_000)
    )
    data = like(SHOP.click_data(), pd.concat([rows, bot]))
    for name in ("AFM", "DUMN"):
        model = build(name, data)
        model.fit(epochs=1, verbose=0)
        assert not model.recommend(-1)["item"].isin(bot["item"][bot["click"] == 1]).any()
    with pytest.raises(ValueError, match="k is 100,001, over the limit"):
        model.recommend(1, k=100_001)
    with pytest.raises(ValueError, match="history is 100,001, over the limit"):
        model.recommend(1, history=np.ones(100_001, int))
