import sys

import numpy as np
import pytest

import tfrec
from tests.support import all_scores, fitted, run_python

CHECK = """
import sys, numpy as np, tfrec
from pathlib import Path
for path in Path(sys.argv[1]).iterdir():
    model = tfrec.load(path)
    users = model.user_vectors()
    ours = model.recommend(users.index, 10, exclude_seen=False)
    scores, items = tfrec.export.tfrs_index(model, 10)(users.to_numpy())
    np.testing.assert_allclose(np.ravel(scores), ours["score"], atol=1e-4)
    assert (np.ravel(items) == ours["item"]).mean() > 0.99
    third = ours["item"][ours["rank"] == 3]
    metric = tfrec.export.tfrs_metric(model, ks=(1, 5))
    metric.update_state(users.to_numpy(), model.item_vectors().loc[third].to_numpy())
    print(path.stem, *(round(float(x)) for x in metric.result()))
"""


@pytest.mark.skipif(
    sys.platform == "darwin", reason="TensorFlow Recommenders is not installed on macOS"
)
def test_tensorflow_recommenders_finds_the_same_top_k(tmp_path):
    for name in ("AFM", "CDL", "KTGAN"):
        fitted(name).save(tmp_path / f"{name}.keras")
    assert sorted(run_python(CHECK, tmp_path, TF_USE_LEGACY_KERAS="1").splitlines()) == [
        "AFM 0 1",
        "CDL 0 1",
        "KTGAN 0 1",
    ]


def test_without_its_variable_the_error_says_so(monkeypatch):
    monkeypatch.delenv("TF_USE_LEGACY_KERAS", raising=False)
    with pytest.raises(RuntimeError, match="TF_USE_LEGACY_KERAS=1"):
        tfrec.export.tfrs_index(fitted("AFM"))


def test_vectors_multiply_to_the_scores():
    model = fitted("AFM")
    np.testing.assert_allclose(
        model.user_vectors([1, 2, 3]) @ model.item_vectors().T,
        all_scores(model, [1, 2, 3]),
        atol=1e-4,
    )
    with pytest.raises(ValueError, match="no inner product"):
        fitted("DUMN").item_vectors()
