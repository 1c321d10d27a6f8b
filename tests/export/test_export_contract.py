"""Both exports agree with Python, for every model."""

import json
from functools import cache

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import tfrec
from tests.export.apps import App
from tests.support import CASES, SHOP, assert_same_lists, fitted, run_python, splits
from tfrec.export.archive import session
from tfrec.export.exported import ExportedModel

NEW_USER = 10**6


@pytest.fixture(scope="module")
def exports(tmp_path_factory):
    base = tmp_path_factory.mktemp("exports")
    return cache(lambda name: tfrec.export.saved_model(fitted(name), base / name))


@pytest.fixture(scope="module", params=CASES)
def exported(request, exports):
    with session(exports(request.param)) as run:
        yield request.param, run


def long_history(name, users, length):
    """Each user gets other people's events, the first user many and the rest a few."""
    rows = splits(name)[0].interactions
    parts = [
        rows.iloc[n * 100 :][: length if n == 0 else n + 2].assign(user=user)
        for n, user in enumerate(users)
    ]
    return pd.concat(parts).drop(columns="time")


def day(times):
    return pd.Timedelta(days=1) if times.dtype.kind == "M" else 86_400


def timed_history(name, users):
    """A few events for each user, days after those of training."""
    times, history = splits(name)[0].interactions["time"], long_history(name, users, 9)
    return history.assign(time=times.max() + day(times) * np.arange(1, len(history) + 1))


@pytest.mark.parametrize("n_users", [1, 7])
def test_saved_model_agrees_with_python(exported, n_users):
    name, run = exported
    model, served, users = fitted(name), ExportedModel(run), [1, NEW_USER, 2, 3, 4, 5, 6][:n_users]
    frame = pd.DataFrame(
        {"user": users, "device": ["phone", "unheard of", None, *["desktop"] * 4][:n_users]}
    )
    pairs = pd.DataFrame({"user": np.repeat(users, 9), "item": np.arange(9 * n_users) + 1})
    for options in (
        {},
        {"k": 500, "exclude": [1, 2, 10**6], "exclude_seen": False},
        {"candidates": pairs, "exclude": pairs.iloc[::2]},
        {"history": long_history(name, users, 2_300)},
        {"history": [4, 5, 4], "candidates": [5, 6, 6, 7, 8]},
    ):
        assert_same_lists(
            served.recommend(frame, **options), model.recommend(frame, **options), atol=1e-3
        )
    np.testing.assert_allclose(served.predict(pairs), model.predict(pairs), atol=1e-4)
    ours, theirs = (x.explain(1, 9).groupby("part")["contribution"].sum() for x in (model, served))
    pd.testing.assert_series_equal(ours, theirs, atol=1e-4)
    if model.knows_similarity:
        assert_same_lists(
            served.similar_items([1, 2], 4, exclude=[3]),
            model.similar_items([1, 2], 4, exclude=[3]),
        )


def test_times_reach_the_saved_model(exported):
    name, run = exported
    model, served, users = fitted(name), ExportedModel(run), [1, NEW_USER]
    history = timed_history(name, users)
    later = history["time"].max() + 40 * day(history["time"])
    for options in (
        {"history": history},
        {"history": history, "at": later},
        {"at": later, "candidates": range(1, 30)},
        {"history": history, "at": "any"},
    ):
        assert_same_lists(
            served.recommend(users, **options), model.recommend(users, **options), 1e-3
        )
    ours, theirs = (x.explain(1, 9, history, later)["contribution"].sum() for x in (model, served))
    assert theirs == pytest.approx(ours, abs=1e-3)
    rows = history[["user", "item", "time"]]
    np.testing.assert_allclose(served.predict(rows), model.predict(rows), atol=1e-3)
    if name in ("DUMN", "TwoStage"):  # which would otherwise see each row's own click
        with pytest.raises(ValueError, match="older than events that this export holds"):
            served.predict(splits(name)[0].interactions[:5])


def test_a_rows_answer_does_not_depend_on_the_other_rows(exported):
    name, run = exported
    calls, users = ExportedModel(run).calls, [1, NEW_USER, 2]
    call = calls.recommend(users, 5, history=timed_history(name, users), exclude=[3])
    call.inputs["k"][2], call.inputs["exclude_seen"][2] = 150, False
    call.inputs["ignore_time"][2] = True
    together = run(call.signature, call.request(np.arange(3)))
    for row in range(3):
        alone = run(call.signature, call.request(np.array([row])))["scores"][0]
        np.testing.assert_allclose(together["scores"][row, : len(alone)], alone, atol=1e-4)


def test_signatures_obey_the_rules_of_batching_and_rest(exported, exports):
    name, run = exported
    signatures = tf.saved_model.load(str(exports(name))).signatures
    assert list(signatures["serving_default"].structured_input_signature[1]) == ["user"]
    assert set(signatures["serving_default"].structured_outputs) == {"items", "scores"}
    for signature, function in signatures.items():
        for width in (0, 3):  # what a server's padding looks like: zeros and empty strings
            inputs = {
                key: np.full(
                    [2, *(size or width for size in spec.shape[1:])],
                    b"" if spec.dtype == tf.string else 0,
                    spec.dtype.as_numpy_dtype,
                )
                for key, spec in function.structured_input_signature[1].items()
            }
            for output in run(signature, inputs).values():
                assert output.shape[0] == 2
                assert output.dtype.kind != "f" or np.isfinite(output).all()


LOAD_IN_C = """
import ctypes, json, sys
from pathlib import Path
import tensorflow as tf

library = ctypes.CDLL(str(next(Path(tf.__file__).parent.glob("libtensorflow_cc.*"))))
pointer, found = ctypes.c_void_p, {}
for name in ("TF_NewStatus", "TF_NewGraph", "TF_NewSessionOptions", "TF_LoadSessionFromSavedModel"):
    getattr(library, name).restype = pointer
library.TF_Message.restype = ctypes.c_char_p
for folder in sys.argv[1:]:
    status, graph = pointer(library.TF_NewStatus()), pointer(library.TF_NewGraph())
    options, tags = pointer(library.TF_NewSessionOptions()), (ctypes.c_char_p * 1)(b"serve")
    load = library.TF_LoadSessionFromSavedModel
    load(options, None, folder.encode(), tags, 1, graph, None, status)
    assert library.TF_GetCode(status) == 0, library.TF_Message(status)
    with tf.compat.v1.Session(graph=tf.Graph()) as session:
        loaded = tf.compat.v1.saved_model.load(session, ["serve"], folder)
        signature = loaded.signature_def["serving_default"]
        feeds = {signature.inputs["user"].name: [1, 2]}
        found[folder] = session.run(signature.outputs["scores"].name, feeds).tolist()
assert "tfrec" not in sys.modules
print(json.dumps(found))
"""


def test_the_cpp_loader_opens_every_export_without_tfrec(exports):
    folders = {name: exports(name) for name in CASES}
    found = json.loads(run_python(LOAD_IN_C, *folders.values(), PYTHONPATH=""))
    for name, folder in folders.items():
        np.testing.assert_allclose(
            np.ravel(found[str(folder)]), fitted(name).recommend([1, 2])["score"], atol=1e-4
        )


@pytest.mark.parametrize("name", CASES)
def test_tflite_agrees_with_python_and_holds_no_user(name, tmp_path):
    model = fitted(name)
    path = tfrec.export.tflite(model, tmp_path / "model.tflite", exclude=[9])
    for n_users, length, k in ((1, 1, 10), (1, 2_300, 10), (7, 40, 500)):
        users = list(NEW_USER + np.arange(n_users))
        history = long_history(name, users, length)
        frame = pd.DataFrame({"user": users, "device": "phone"})
        expected = model.recommend(frame, k, history=history, exclude=[1, 2, 9])
        assert_same_lists(App(path).recommend(history, users, k, [1, 2]), expected, atol=2e-3)
    assert b"Flex" not in path.read_bytes()

    # Had the file any user's id, vector or history, it would change when the users are removed.
    without = model.forget(SHOP.users["user"][SHOP.users["user"] > 20])
    other = tfrec.export.tflite(without, tmp_path / "other.tflite", exclude=[9])
    assert constants(other) == constants(path)
    assert (
        other.with_name("other.tflite.json").read_text()
        == path.with_name("model.tflite.json").read_text()
    )


def constants(path):
    from ai_edge_litert import schema_py_generated as schema

    model = schema.ModelT.InitFromPackedBuf(path.read_bytes(), 0)
    used = {tensor.buffer for graph in model.subgraphs for tensor in graph.tensors}
    return sorted(bytes(model.buffers[n].data) for n in used if model.buffers[n].data is not None)


@pytest.mark.parametrize("name", ["AFM", "CDL", "DUMN", "KTGAN"])
def test_quantised_tables_are_smaller_and_give_nearly_the_same_lists(name, tmp_path):
    users = list(NEW_USER + np.arange(40))
    history, sizes, lists = long_history(name, users, 20), [], []
    for quantize in (False, True):
        path = tfrec.export.tflite(fitted(name), tmp_path / f"{quantize}.tflite", quantize=quantize)
        sizes.append(max(map(len, constants(path))))
        lists.append(App(path).recommend(history, users, 10, [1]))
    assert sizes[1] <= sizes[0] / 3
    assert len(lists[0].merge(lists[1], on=["user", "item"])) >= 0.95 * len(lists[0])
