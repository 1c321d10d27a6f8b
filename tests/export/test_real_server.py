"""An export in TF Serving itself, started on loopback from the recipes in `export/`."""

import json
import os
import shutil
import subprocess
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import pytest

import tfrec
from tests.ranking.rule_cases import model_with_attributes
from tests.support import ROOT, assert_same_lists, fitted

pytestmark = pytest.mark.skipif(
    not os.environ.get("TFREC_TEST_SERVER"),
    reason="needs Docker and free ports 8500 and 8501: set TFREC_TEST_SERVER=1",
)


def post(body):
    url = "http://127.0.0.1:8501/v1/models/recommender:predict"
    with urllib.request.urlopen(url, json.dumps(body, allow_nan=False).encode(), 10) as response:
        return json.load(response)["predictions"]


def wait_for(version):
    deadline = time.monotonic() + 120
    while True:
        try:
            with tfrec.export.Client("127.0.0.1:8500", "recommender", version) as client:
                return client.recommend(1)
        except (ConnectionError, LookupError, TimeoutError):
            if time.monotonic() > deadline:
                raise
            time.sleep(1)


@pytest.fixture
def base(tmp_path, monkeypatch):
    """The base folder of a running server, which holds version 1."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    recipes = shutil.copytree(ROOT / "export", tmp_path / "export", ignore=lambda *_: ["models"])
    tfrec.export.saved_model(fitted("AFM"), recipes / "models" / "recommender")
    compose = ["docker", "compose", "-p", "tfrec-test", "-f", recipes / "compose.yaml"]
    try:
        subprocess.run([*compose, "up", "--detach"], check=True)
        wait_for(1)
        yield recipes / "models" / "recommender"
    finally:
        subprocess.run([*compose, "logs"], check=False)
        subprocess.run([*compose, "down"], check=False)


def test_the_shipped_set_up_answers_every_valid_request(base):
    model, users = fitted("AFM"), list(range(1, 101))
    bodies = [json.loads(path.read_text()) for path in (ROOT / "export/requests").glob("*.json")]
    bodies.append(tfrec.export.rest_body(model, "recommend", users))
    with ThreadPoolExecutor(8) as pool:
        for body, rows in zip(bodies * 8, pool.map(post, bodies * 8), strict=True):
            assert len(rows) == len(body["instances"])

    with tfrec.export.Client("127.0.0.1:8500", "recommender") as client:
        assert_same_lists(client.recommend(users), model.recommend(users))
        newer, rules = model_with_attributes("AFM"), {"at_most": {"brand": 1}}
        tfrec.export.saved_model(newer, base)
        wait_for(2)
        expected = newer.recommend(1, 3, **rules)
        assert_same_lists(client.recommend(1, 3, **rules), expected)
    (row,) = post(tfrec.export.rest_body(newer, "recommend", 1, 3, **rules))
    assert row["names"] == expected["label"].tolist()
