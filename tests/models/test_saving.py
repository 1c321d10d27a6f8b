"""Files stay whole, say what is wrong with them, and keep opening."""

import json
import subprocess
import sys
import zipfile

import keras
import numpy as np
import pytest

import tfrec
from tests.fixtures.make import FOLDER, answers
from tests.support import CASES, ROOT, fitted
from tfrec.models.saving import FORMAT_VERSION


def test_every_model_is_stored_in_the_current_format():
    assert set(CASES) <= {path.stem for path in FOLDER.glob(f"format-{FORMAT_VERSION}/*.keras")}


@pytest.mark.parametrize(
    "path", sorted(FOLDER.glob("*/*.keras")), ids=lambda path: f"{path.parent.name}-{path.stem}"
)
def test_a_stored_model_of_every_format_opens_whole(path):
    folder, name, model = path.parent, path.stem, keras.saving.load_model(path)
    found, expected = answers(model), json.loads((folder / "answers.json").read_text())[name]
    assert found["events"] == expected["events"]
    for key in ("scores", "predictions"):
        np.testing.assert_allclose(found[key], expected[key], atol=1e-4)
    assert np.isfinite(model.fit(epochs=1, verbose=0).history["loss"]).all()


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
                name, source.read(name).replace(b'"format_version": 1', b'"format_version": 99')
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


def test_a_save_that_runs_out_of_room_or_is_killed_leaves_the_earlier_file(saved):
    whole = saved.read_bytes()
    done = subprocess.run(
        [sys.executable, "-c", FAILING_SAVE, str(saved)], cwd=ROOT, capture_output=True, text=True
    )
    assert (done.stdout, done.returncode) == ("out of room ['model.keras']\n", -9)
    assert saved.read_bytes() == whole
