import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import ROOT
from tfrec.files.atomic import draft_folder, replacing
from tfrec.files.paths import local_path, same_file

# Leaves out the package's own import, which would bring in TensorFlow.
KILLED = """
import os, sys, types
sys.modules["tfrec"] = package = types.ModuleType("tfrec")
package.__path__ = ["tfrec"]
from tfrec.files.atomic import replacing
with replacing(sys.argv[1]) as draft:
    draft.write_text("secret")
    os._exit(9)
"""


def texts(folder):
    return sorted(filter(None, (x.read_text() for x in folder.rglob("*") if x.is_file())))


def test_the_next_write_removes_a_killed_draft_but_not_a_live_one(tmp_path):
    with replacing(tmp_path / "other") as live:
        live.write_text("live")
        subprocess.run([sys.executable, "-c", KILLED, tmp_path / "model"], cwd=ROOT)
        assert texts(tmp_path) == ["live", "secret"]
        with replacing(tmp_path / "model") as draft:
            draft.write_text("new")
        assert texts(tmp_path) == ["live", "new"]
    assert sorted(x.name for x in tmp_path.iterdir()) == ["model", "other"]


@pytest.mark.parametrize("url", ["gs://bucket/x", "s3://b/x", Path("hdfs://host/x"), "file:///x"])
@pytest.mark.parametrize("writer", [replacing, draft_folder])
def test_a_url_never_becomes_a_folder(tmp_path, monkeypatch, writer, url):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ValueError, match="is a URL"), writer(url):
        pass
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("path", ["C:/models/m.keras", "run-12:30/m.keras", "./gs:/x"])
def test_a_colon_alone_is_no_url(path):
    assert local_path(path) == Path(path)


def test_one_file_under_many_names(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in "ab":
        Path(name).touch()
    Path("soft").symlink_to("a")
    Path("hard").hardlink_to("a")
    assert all(same_file("a", name) for name in ("./a", "new/../a", tmp_path / "a", "soft", "hard"))
    assert same_file("absent", "./absent") and not same_file("a", "b")
