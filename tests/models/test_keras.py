"""What a Keras user expects: taking a model apart, and settings that are honoured or refused."""

import json
import os
import subprocess
import sys
from functools import cache

import keras
import numpy as np
import pytest

import tfrec
from tests.support import ROOT, SHOP, all_scores, build, fitted, like, run_python, splits
from tfrec import models
from tfrec.models import AFM, DUMN, Popularity
from tfrec.ranking.interface import head_inputs

every_network = pytest.mark.parametrize("name", models.MODELS)
STEPPED = [name for name, kind in models.MODELS.items() if not kind.is_baseline]
SMALL = like(SHOP.rating_data(), SHOP.ratings.iloc[:600], time=None, item_features=None)
ITEMS, USERS = [3, 8, 21], [1, 2]


def by_hand(model):
    """The scores of `ITEMS` for `USERS`, from the three towers."""
    items = model.item_tower(model.item_inputs(ITEMS))
    rows = {name: np.repeat(values[None], len(USERS), 0) for name, values in items.items()}
    users = model.user_tower(model.user_inputs(USERS, at="any"))
    scale = 1 if model.time_terms is None else model.time_terms.timeless_scale.numpy()
    return scale * model.head(head_inputs(users, rows))["score"]


@pytest.mark.parametrize("name", [*STEPPED, "ALS", "Popularity"])
def test_the_towers_give_the_scores_of_recommend(name):
    model = fitted(name)
    lists = model.recommend(USERS, exclude_seen=False, candidates=ITEMS, at="any")
    expected = lists.pivot(index="user", columns="item", values="score")
    # Seen items also get the repeat term, which is no part of the towers.
    unseen = model.recommend(USERS, candidates=ITEMS, at="any").pivot(
        index="user", columns="item", values="score"
    )
    unseen = unseen.reindex_like(expected).notna().to_numpy()
    assert unseen.any()
    np.testing.assert_allclose(
        np.array(by_hand(model))[unseen], expected.to_numpy()[unseen], atol=1e-4
    )


CALL_TOWERS = """
import json, sys, keras, numpy as np, tfrec
from pathlib import Path
found = {}
for path in Path(sys.argv[1]).glob("*.keras"):
    inputs = dict(np.load(path.with_suffix(".npz")))
    outputs = keras.saving.load_model(path)(inputs)
    found[path.stem] = {name: np.array(x).tolist() for name, x in outputs.items()}
print(json.dumps(found))
"""


def test_a_user_tower_that_is_saved_alone_works_in_a_new_process(tmp_path):
    for name in models.MODELS:
        fitted(name).user_tower.save(tmp_path / f"{name}.keras")
        np.savez(tmp_path / f"{name}.npz", **fitted(name).user_inputs(USERS))
    for name, outputs in json.loads(run_python(CALL_TOWERS, tmp_path)).items():
        for key, values in fitted(name).user_tower(fitted(name).user_inputs(USERS)).items():
            np.testing.assert_allclose(outputs[key], values, atol=1e-5, err_msg=f"{name} {key}")


@every_network
def test_an_item_tower_is_saved_alone_and_trained_inside_another_model(name, tmp_path):
    model = fitted(name)
    model.item_tower.save(tmp_path / "tower.keras")
    tower, inputs = keras.saving.load_model(tmp_path / "tower.keras"), model.item_inputs(ITEMS)
    np.testing.assert_array_equal(tower(inputs)["vector"], model.item_tower(inputs)["vector"])
    specs = tower.input_specs()
    x = {name: keras.Input(name=name, **specs[name]._asdict()) for name in inputs if name in specs}
    outer = keras.Model(x, keras.layers.Dense(1)(tower(x)["vector"]))
    assert outer({n: inputs[n] for n in x}).shape == (len(ITEMS), 1)
    assert len(outer.trainable_weights) == len(tower.trainable_weights) + 2


@pytest.mark.parametrize("name", [*models.MODELS, "TwoStage"])
def test_a_clone_with_the_same_weights_gives_the_same_lists(name):
    model = fitted(name)
    clone = keras.models.clone_model(model)
    assert clone.arguments == model.arguments
    assert not {id(x) for x in clone.weights} & {id(x) for x in model.weights}
    clone.set_weights(model.get_weights())
    np.testing.assert_allclose(all_scores(clone, USERS), all_scores(model, USERS), atol=1e-5)


def test_summaries_show_names_that_mean_something():
    lines = []
    fitted("DUMN").summary(print_fn=lines.append, expand_nested=True, line_length=200)
    for name in (
        "item_tower",
        "user_tower",
        "head",
        "clicks",
        "memory_entries",
        "orthogonal_mapping",
    ):
        assert name in "".join(lines)


@pytest.mark.parametrize("name", STEPPED)
def test_a_model_trains_batch_by_batch(name):
    train = splits(name)[0].split_random(0.7)[0]
    model = build(name, train, name="mine")
    batch = next(iter(model.to_tf_dataset(train)))
    model.train_on_batch(*batch)
    before = model.test_on_batch(*batch, return_dict=True)
    for _ in range(8):
        model.train_on_batch(*batch)
    after = model.test_on_batch(*batch, return_dict=True)
    assert after["loss"] < before["loss"] and "penalty" not in after
    assert model.name == "mine" and model.recommend(1)["score"].nunique() > 5


@keras.saving.register_keras_serializable(package="tests")
class Wide(AFM):
    def __init__(self, data, factor=1, dim=2):
        super().__init__(data, dim=dim * factor, objective="rating")


@keras.saving.register_keras_serializable(package="tests")
class Uniform(AFM):
    def __init__(self, *args, **kwargs):
        super().__init__(*args, attention="uniform", objective="rating", **kwargs)


@pytest.mark.parametrize(("kind", "options"), [(Wide, {"factor": 3}), (Uniform, {"dim": 6})])
def test_a_subclass_keeps_its_own_arguments(kind, options, tmp_path):
    model = kind(SMALL, **options)
    model.save(tmp_path / "model.keras")
    expected = AFM(SMALL, dim=6, objective="rating").count_params()
    for other in (model, tfrec.load(tmp_path / "model.keras"), model.extend(SMALL)):
        assert type(other) is kind and other.count_params() == expected


def test_two_stages_keep_their_names():
    first, second = AFM(SMALL, dim=2), AFM(SMALL, dim=2)
    models.TwoStage(first, second)
    assert first.name == second.name == "afm"


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"loss": keras.losses.BinaryCrossentropy(label_smoothing=0.1)}, "label_smoothing"),
        ({"loss": keras.losses.BinaryCrossentropy(reduction="sum")}, "reduction"),
        ({"loss": keras.losses.BinaryFocalCrossentropy(name="binary_crossentropy")}, "loss"),
        ({"steps_per_execution": 4}, "steps_per_execution"),
        ({"loss_weights": [2.0]}, "loss_weights"),
        ({"weighted_metrics": ["auc"]}, "weighted_metrics"),
        ({"optimizer": keras.optimizers.SGD(loss_scale_factor=8.0)}, "loss_scale_factor"),
        ({"jit_compile": True}, "jit_compile"),
        ({"optimizer": keras.optimizers.LossScaleOptimizer(keras.optimizers.SGD())}, "LossScale"),
    ],
)
def test_what_compile_can_not_honour_is_refused(options, named):
    with pytest.raises(ValueError, match=named):
        fitted("DUMN").compile(**options)


@pytest.mark.parametrize(
    "options", [{"shuffle": False}, {"class_weight": {1: 2}}, {"validation_steps": 1}]
)
def test_what_fit_can_not_honour_is_refused(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        AFM(SMALL).fit(**options)


@pytest.mark.parametrize(
    "option",
    [
        {"clipnorm": 1e-9},
        {"global_clipnorm": 1e-9},
        {"weight_decay": 0.5},
        {"use_ema": True},
        {"gradient_accumulation_steps": 2},
    ],
)
def test_an_optimizers_settings_take_effect(option):
    assert not np.allclose(after_an_epoch(**option), after_an_epoch(), atol=1e-6)


@cache
def after_an_epoch(**options):
    model = AFM(SMALL, objective="ranking", dim=2)
    model.compile(keras.optimizers.SGD(0.1, **options))
    model.fit(epochs=1, verbose=0)
    return np.concatenate([x.numpy().ravel() for x in model.trainable_weights])


def test_a_model_from_a_config_takes_its_data_in_fit():
    model = models.ALS.from_config(models.ALS(SMALL, dim=2).get_config())
    with pytest.raises(ValueError, match="other data"):
        model.fit(splits("AFM")[0])
    model.fit(SMALL, verbose=0)
    assert len(model.recommend(SMALL.interactions["user"].iloc[0])) == 10


def test_mixed_precision_is_refused():
    keras.config.set_dtype_policy("mixed_bfloat16")
    try:
        with pytest.raises(ValueError, match="mixed precision"):
            DUMN(splits("DUMN")[0])
    finally:
        keras.config.set_dtype_policy("float32")


def test_another_backend_is_one_clear_error():
    done = subprocess.run(
        [sys.executable, "-c", "import tfrec"],
        env=os.environ | {"KERAS_BACKEND": "jax"},
        cwd=ROOT,
        capture_output=True,
        text=True,
    )
    assert "KERAS_BACKEND=tensorflow" in done.stderr.splitlines()[-1]


FORKED = """
import os, signal, tfrec
data = tfrec.datasets.shop(20, 20).rating_data()
model = tfrec.models.Popularity(data)
model.recommend(1)
if not os.fork():
    signal.alarm(30)
    for call in (lambda: model.recommend(1), model.fit, lambda: tfrec.models.Popularity(data)):
        try:
            call()
        except RuntimeError as error:
            print("forked" in str(error), flush=True)
    os._exit(0)
os.wait()
"""


def test_a_call_in_a_forked_child_is_an_error():
    assert run_python(FORKED).split() == ["True"] * 3


def test_an_untrained_model_neither_recommends_nor_is_exported(tmp_path):
    AFM(SMALL).save(tmp_path / "model.keras")
    model, clicks = tfrec.load(tmp_path / "model.keras").extend(SMALL), splits("DUMN")
    for call in (
        lambda: model.recommend(1),
        lambda: tfrec.export.saved_model(model, tmp_path / "out"),
        lambda: tfrec.export.tflite(model, tmp_path / "out.tflite"),
        lambda: DUMN(clicks[0]).predict(clicks[1]),
        lambda: models.TwoStage(Popularity(SMALL), model).recommend(1),
    ):
        with pytest.raises(RuntimeError, match="not been trained"):
            call()
    assert [x.name for x in tmp_path.iterdir()] == ["model.keras"]


def interrupt(model, folder):
    def stop(*_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        model.fit(verbose=0, callbacks=[keras.callbacks.LambdaCallback(on_train_begin=stop)])
    return model


def reload_weights(model, folder):
    model.save_weights(folder / "model.weights.h5")
    model.load_weights(folder / "model.weights.h5")
    return model


def reopen(model, folder):
    model.save(folder / "model.keras")
    return tfrec.load(folder / "model.keras")


@pytest.mark.parametrize("step", [interrupt, reload_weights, reopen, lambda x, _: x.extend(SMALL)])
def test_fitting_on_the_newest_events_keeps_the_rest(step, tmp_path):
    model = step(models.ALS(SMALL, dim=2), tmp_path)
    model.fit(like(SMALL, SMALL.interactions.tail(50)), epochs=1, verbose=0)
    assert len(model.data.events) == len(SMALL)


@pytest.mark.parametrize("wrap", [lambda x: x, lambda x: x.prefetch(1)])
def test_batches_of_the_training_split_let_no_other_row_in(wrap):
    train, _ = SMALL.split_random(0.3)
    model = AFM(SMALL, objective="rating", dim=2)
    batches = model.to_tf_dataset(train)
    assert sum(len(targets["rating"]) for _, targets in batches) == len(train)
    model.fit(wrap(batches), epochs=1, verbose=0)
    assert len(model.data.events) == len(train)
