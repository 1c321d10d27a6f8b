import gc
import os
from pathlib import Path

import hypothesis
import pytest

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("MPLBACKEND", "Agg")
hypothesis.settings.register_profile(
    "quick", derandomize=True, deadline=None, max_examples=40, database=None
)
hypothesis.settings.load_profile("quick")
gc.set_threshold(50_000, 20, 20)


@pytest.fixture(autouse=True, scope="module")
def _collect_garbage_once():
    """Traced graphs are millions of objects, which Python would scan again and again."""
    yield
    gc.collect()
    gc.freeze()


@pytest.fixture
def real_data():
    """Call it with the names of data sets, to skip the test if they are not at hand."""

    def need(*names):
        root = os.environ.get("TFREC_DATA")
        for name in names:
            if not root or not (Path(root) / name).is_dir():
                pytest.skip(f"needs the real data set {name} in the folder that TFREC_DATA names")
        return Path(root)

    return need
