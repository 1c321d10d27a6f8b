"""Files stay whole, say what is wrong with them, and keep opening."""

import json
import os
import subprocess
import sys
import zipfile
from itertools import combinations

import keras
import numpy as np
import pytest

import tfrec
from tests.fixtures.make import FOLDER, SHOP, answers, own_model
from tests.support import CASES, ROOT, fitted
from tfrec.models.dumn.network import Network
from tfrec.models.saving import FORMAT_VERSION
from tfrec.training.roles import weights_by_role


def test_every_model_is_stored_in_the_current_format():
    assert set(CASES) <= {path.stem for path in FOLDER.glob(f"format-{FORMAT_VERSION}/*.keras")}


STORED = sorted(FOLDER.glob("*/*.keras"))
own_model()  # registers the class


def label(path):
    return f"{path.parent.name}-{path.stem}"


def assert_answers_as_stored(model, path):
    found, expected = answers(model), json.loads(path.with_suffix(".json").read_text())
    for key, values in expected.items():
        np.testing.assert_allclose(found[key], values, atol=1e-4, err_msg=key)


@pytest.mark.parametrize("path", STORED, ids=label)
def test_a_stored_model_of_every_format_opens_whole(path, tmp_path):
    model = keras.saving.load_model(path)
    assert_answers_as_stored(model, path)
    model.save(tmp_path / "again.keras")
    for other in (tfrec.load(path), tfrec.load(tmp_path / "again.keras")):
        for one, same in zip(state_of(model), state_of(other), strict=True):
            np.testing.assert_array_equal(one, same)


def state_of(model):
    stages = model.members().values() or [model]
    return [x.numpy() for stage in stages for x in (*stage.weights, *stage.optimizer.variables)]


@pytest.mark.parametrize("name", ["AFM", "AFM-rating", "DUMN-fusion", "KTGAN", "GatedCode"])
def test_a_model_of_format_1_trains_on_with_its_optimizers_state(name):
    model = tfrec.load(FOLDER / "format-1" / f"{name}.keras")
    steps = int(model.optimizer.iterations.numpy())
    assert np.isfinite(model.fit(epochs=1, verbose=0).history["loss"]).all()
    assert 12 <= steps < model.optimizer.iterations.numpy()


@pytest.mark.parametrize("path", STORED, ids=label)
def test_stored_weights_of_one_shape_differ_so_that_a_swap_would_show(path):
    model = tfrec.load(path)
    for stage in model.members().values() or [model]:
        weights = [x for x in stage.trainable_weights if x.ndim == 2]
        for one, other in combinations(weights, 2):
            if one.shape == other.shape and one.name == other.name:
                assert np.abs(one.numpy() - other.numpy()).max() > 1e-3, (one.path, other.path)


def test_weights_keep_their_roles_when_the_graph_changes(monkeypatch):
    path, interests = FOLDER / "format-2" / "DUMN.keras", Network.interests

    def deeper(network, rows):
        found = interests(network, rows)
        return found | {"like": found["like"] * 1.0 * 1.0}

    monkeypatch.setattr(Network, "interests", deeper)
    model = tfrec.load(path)
    assert_answers_as_stored(model.extend(SHOP.click_data(20, accidents=0.2)), path)

    # The same answers would not have come from swapped layers.
    clicks, likes = (model.network.feedback[kind] for kind in ("click", "like"))
    weights = clicks.get_weights()
    clicks.set_weights(likes.get_weights())
    likes.set_weights(weights)
    model.weights_changed()
    with pytest.raises(AssertionError):
        assert_answers_as_stored(model, path)


def test_layers_without_names_keep_their_roles():
    def roles():
        first, second = keras.layers.Dense(1), keras.layers.Dense(2)
        x = keras.Input((3,))
        return {n: w.shape for n, w in weights_by_role(keras.Model(x, first(second(x)))).items()}

    assert roles() == roles()
    assert roles()["dense/kernel"] == (2, 1)


@pytest.fixture
def saved(tmp_path):
    fitted("Popularity").save(tmp_path / "model.keras")
    return tmp_path / "model.keras"


def test_a_truncated_or_damaged_file_is_a_clear_error(saved):
    whole = saved.read_bytes()
    saved.write_bytes(whole[: len(whole) // 2])
    with pytest.raises(ValueError, match="truncated"):
        tfrec.load(saved)
    saved.write_bytes(whole[:-9000] + b"x" * 500 + whole[-8500:])
    with pytest.raises(ValueError, match="damaged"):
        tfrec.load(saved)


def test_a_newer_format_is_a_clear_error(saved):
    newer = saved.with_name("newer.keras")
    with zipfile.ZipFile(saved) as source, zipfile.ZipFile(newer, "w") as target:
        for name in source.namelist():
            target.writestr(
                name, source.read(name).replace(b'"format_version": 2', b'"format_version": 99')
            )
    for load in (tfrec.load, keras.saving.load_model):
        with pytest.raises(ValueError, match=r"^.{0,200}format version 99.*Upgrade tfrec"):
            load(newer)


FAILING_SAVE = """
import os, resource, signal, sys, zipfile, tfrec
model = tfrec.load(sys.argv[1])
resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, resource.RLIM_INFINITY))
try:
    model.save(sys.argv[1])
except OSError:
    print("out of room", os.listdir(os.path.dirname(sys.argv[1])), flush=True)
resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
zipfile.ZipFile.write = lambda *_, **__: os.kill(os.getpid(), signal.SIGKILL)
model.save(sys.argv[1])
"""


def test_a_save_that_runs_out_of_room_or_is_killed_leaves_the_earlier_file(saved, tmp_path_factory):
    whole = saved.read_bytes()
    temporary = tmp_path_factory.mktemp("system")
    command = [sys.executable, "-c", FAILING_SAVE, str(saved)]
    environment = os.environ | {"TMPDIR": str(temporary)}
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert not list(temporary.rglob("data.*"))
    assert (done.stdout, done.returncode) == ("out of room ['model.keras']\n", -9)
    assert saved.read_bytes() == whole
