"""Publishing, the recipes in `export/`, and the client over gRPC on loopback."""

import json
import runpy
import sys
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import grpc
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
import trustme
from google.protobuf import text_format
from tensorflow_serving.apis import predict_pb2, prediction_log_pb2, prediction_service_pb2_grpc
from tensorflow_serving.config import model_server_config_pb2

import tfrec
from tests.support import ROOT, SHOP, assert_same_lists, build, fit, fitted, like, splits
from tfrec.export import Client, archive, lite, serving
from tfrec.export.exported import ExportedModel

RECIPES = ROOT / "export"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tfrec.export.saved_model(
        fitted("AFM"), tmp_path_factory.mktemp("recommender"), exclude=[100, 101]
    )


@pytest.fixture(scope="module")
def run(folder):
    with archive.session(folder) as call:
        yield call


@contextmanager
def server(runs, credentials=None):
    """TF Serving's Predict method over a list of Sessions, one for each version."""

    class Service(prediction_service_pb2_grpc.PredictionServiceServicer):
        def Predict(self, request, context):
            spec = request.model_spec
            if spec.name == "slow":
                time.sleep(1)
            if spec.name != "recommender" or spec.version.value > len(runs):
                context.abort(grpc.StatusCode.NOT_FOUND, "Servable not found")
            version = spec.version.value or len(runs)
            inputs = {key: tf.make_ndarray(x) for key, x in request.inputs.items()}
            try:
                outputs = runs[version - 1](spec.signature_name, inputs)
            except (KeyError, ValueError, tf.errors.OpError) as error:
                context.abort(grpc.StatusCode.INVALID_ARGUMENT, repr(error)[:200])
            response = predict_pb2.PredictResponse(
                outputs={key: tf.make_tensor_proto(x) for key, x in outputs.items()}
            )
            response.model_spec.version.value = version
            return response

    running = grpc.server(ThreadPoolExecutor(2))
    prediction_service_pb2_grpc.add_PredictionServiceServicer_to_server(Service(), running)
    port = (
        running.add_secure_port("127.0.0.1:0", credentials)
        if credentials
        else running.add_insecure_port("127.0.0.1:0")
    )
    running.start()
    try:
        yield f"127.0.0.1:{port}"
    finally:
        running.stop(0).wait()


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")


def test_the_client_gives_the_models_frames(run, monkeypatch, capsys):
    model, users = fitted("AFM"), list(range(1, 100))
    with server([run]) as address, Client(address, "recommender", version=1) as client:
        assert_same_lists(
            client.recommend(users, 200), model.recommend(users, 200, exclude=[100, 101])
        )
        assert_same_lists(
            client.similar_items(1, 200), model.similar_items(1, 200, exclude=[100, 101])
        )
        assert client.recommend(1, candidates=[100, 101]).empty
        assert np.isnan(client.predict(pd.DataFrame({"user": 1, "item": [100, 1]}))).tolist() == [
            True,
            False,
        ]
        with pytest.raises(TypeError, match="are integers"):
            client.recommend("1")
        monkeypatch.setattr(sys, "argv", ["client.py", address])
        runpy.run_path(str(RECIPES / "client.py"))
    assert capsys.readouterr().out.count("rank") == 2


def test_the_clients_errors_say_what_went_wrong(run):
    with server([run]) as address:
        with pytest.raises(LookupError, match=r"no such model.*'other'"):
            Client(address, "other").recommend(1)
        with pytest.raises(TimeoutError, match="did not answer in time"):
            Client(address, "slow", timeout=0.2).recommend(1)
    with pytest.raises(ConnectionError, match=address):
        Client(address, "recommender").recommend(1)


def test_the_client_follows_a_new_version(tmp_path):
    first = pd.DataFrame({"user": [1, 2], "item": [1, 2]})
    renamed = first.rename(columns={"item": "sku"})
    logs = first, renamed, renamed.astype("str")
    models = [tfrec.models.Popularity(tfrec.Dataset(x, item=x.columns[1])) for x in logs]
    runs = []
    with server(runs) as address, Client(address, "recommender") as client, ExitStack() as stack:
        for model, log in zip(models, logs, strict=True):
            folder = tfrec.export.saved_model(model, tmp_path)
            runs.append(stack.enter_context(archive.session(folder)))
            assert_same_lists(client.recommend(log["user"]), model.recommend(log["user"]))
    with tfrec.export.load(tmp_path) as latest, tfrec.export.load(tmp_path / "1") as earliest:
        assert latest.recommend("1")["sku"].tolist() == ["2"]
        assert earliest.recommend(1)["item"].tolist() == [2]
    with pytest.raises(FileNotFoundError, match="holds no SavedModel"):
        tfrec.export.load(tmp_path / "4")


def test_tls(run):
    authority = trustme.CA()
    certificate = authority.issue_cert("127.0.0.1")
    credentials = grpc.ssl_server_credentials(
        [(certificate.private_key_pem.bytes(), certificate.cert_chain_pems[0].bytes())]
    )
    with server([run], credentials) as address:
        assert (
            len(
                Client(
                    address,
                    "recommender",
                    tls=grpc.ssl_channel_credentials(authority.cert_pem.bytes()),
                ).recommend(1)
            )
            == 10
        )
        with pytest.raises(ConnectionError):
            Client(address, "recommender", tls=True).recommend(1)


def test_the_example_requests_run(run):
    answers = {}
    for path in (RECIPES / "requests").glob("*.json"):
        request = json.loads(path.read_text())
        rows = [row if isinstance(row, dict) else {"user": row} for row in request["instances"]]
        answers[path.stem] = run(
            request.get("signature_name", "serving_default"),
            {key: [row[key] for row in rows] for key in rows[0]},
        )
    assert len(answers) == 8
    expected = fitted("AFM").recommend(
        [1, 2],
        3,
        exclude=pd.DataFrame({"user": [1] * 4 + [2] * 2, "item": [7, 8, 100, 101, 100, 101]}),
    )
    assert answers["recommend"]["items"].ravel().tolist() == [*expected["item"][:5], -1]
    assert answers["explain"]["contributions"].sum() == pytest.approx(
        answers["score"]["scores"][0, 0], abs=1e-4
    )


def test_the_first_clients_can_still_read_the_description(run):
    columns = json.loads(run("describe", {"rows": [0]})["description"][0])["columns"]
    assert set(columns) == {"user", "item", "rating", "time", "weight", "click", "like", "dislike"}


def test_the_configs_parse_and_publish_on_loopback_only():
    config = text_format.Parse(
        (RECIPES / "models.config").read_text(), model_server_config_pb2.ModelServerConfig()
    )
    assert config.model_config_list.config[0].base_path == "/models/recommender"
    ports = [line for line in (RECIPES / "compose.yaml").read_text().splitlines() if ":850" in line]
    assert len(ports) == 2 and all('"127.0.0.1:' in line for line in ports)


def test_every_signature_has_a_warm_up_request_that_runs(folder, run):
    records = tf.data.TFRecordDataset(str(folder / "assets.extra" / "tf_serving_warmup_requests"))
    requests = [
        prediction_log_pb2.PredictionLog.FromString(record.numpy()).predict_log.request
        for record in records
    ]
    assert {request.model_spec.signature_name for request in requests} == set(
        tf.saved_model.load(str(folder)).signatures
    )
    for request in requests:
        assert {x.tensor_shape.dim[0].size for x in request.inputs.values()} == {1}
        assert run(
            request.model_spec.signature_name,
            {key: tf.make_ndarray(x) for key, x in request.inputs.items()},
        )


def test_a_padded_slot_is_not_item_zero_and_odd_ids_survive(tmp_path):
    for ids in ([0, -1, 2**53 + 1], ["007", "7", "用\n户"], np.uint64([0, 1, 2**64 - 1])):
        model = tfrec.models.Popularity(tfrec.Dataset(pd.DataFrame({"user": ids, "item": ids})))
        with archive.session(tfrec.export.saved_model(model, tmp_path)) as run:
            options = {
                "exclude": pd.DataFrame({"user": [ids[1]] * 2, "item": ids[1:]}),
                "exclude_seen": False,
            }
            found = ExportedModel(run).recommend(ids, **options)
        assert_same_lists(found, model.recommend(ids, **options))
        assert len(found) == 7


def test_every_kind_of_context_is_encoded_as_in_python(tmp_path):
    rng, train = np.random.default_rng(0), splits("DUMN")[0]
    log = train.interactions.iloc[:3000]
    log = log.assign(
        hour=rng.integers(0, 24, 3000) + 9 * log["click"],
        place=list(rng.normal(size=(3000, 3))),
        Mood=rng.choice(["a|b", "b", "c"], 3000),
    )
    context = {"hour": tfrec.Number(), "place": tfrec.Vector(), "Mood": tfrec.Category(sep="|")}
    users = {"users": SHOP.users, "user_features": {"chooses_by": tfrec.Category()}}
    model = fit(
        "DUMN",
        like(train, log, context=context, **users),
        epochs=3,
        memory=False,
        feedback=["click"],
    )
    asked = pd.DataFrame(
        {
            "user": [1, 2, 3],
            "hour": [3.5, 99, None],
            "place": [[1, 0, 2], None, [0, 1, 0]],
            "Mood": ["a | b", "c|new", None],
        }
    )
    with archive.session(tfrec.export.saved_model(model, tmp_path)) as run:
        assert_same_lists(
            ExportedModel(run).recommend(asked, history=log.head(200)),
            model.recommend(asked, history=log.head(200)),
            atol=1e-5,
        )
    assert tfrec.export.tflite(model, tmp_path / "model.tflite").stat().st_size


def test_versions_count_up_and_concurrent_exports_get_their_own(tmp_path):
    model = fitted("Popularity")
    (tmp_path / "7").mkdir()
    model.recommend(1)
    with ThreadPoolExecutor(3) as pool:
        versions = list(pool.map(lambda _: tfrec.export.saved_model(model, tmp_path), range(3)))
    assert sorted(int(version.name) for version in versions) == [8, 9, 10]
    assert (
        all((version / "saved_model.pb").exists() for version in versions)
        and len(list(tmp_path.iterdir())) == 4
    )


def test_an_export_that_disagrees_with_the_model_is_not_published(tmp_path, monkeypatch):
    visible = []

    right = serving.Signatures._lists

    def wrong(*arguments):
        visible.extend(entry.name for entry in tmp_path.iterdir())
        outputs = right(*arguments)
        return outputs | {"scores": outputs["scores"] + 1}

    monkeypatch.setattr(serving.Signatures, "_lists", wrong)
    with pytest.raises(RuntimeError, match="not published"):
        tfrec.export.saved_model(fitted("Popularity"), tmp_path)
    # A kill at that point would have left only a hidden folder, which is no version.
    assert (
        visible and all(name.startswith(".") for name in visible) and not list(tmp_path.iterdir())
    )


def test_a_large_export_is_checked_without_the_models_tables_in_memory(tmp_path, monkeypatch):
    model, check = fit("Popularity", splits("Popularity")[0]), serving.checked_requests
    before, scorer, held = model.recommend([1, 2]), weakref.ref(model.scorer()), []
    monkeypatch.setattr(serving, "LARGE_BYTES", 0)
    monkeypatch.setattr(serving, "checked_requests", lambda *x: held.append(scorer()) or check(*x))
    tfrec.export.saved_model(model, tmp_path)
    assert held == [None]
    pd.testing.assert_frame_equal(model.recommend([1, 2]), before)


def test_keras_export_writes_to_the_folder_itself_and_keeps_other_files(tmp_path):
    fitted("Popularity").export(tmp_path / "model")
    mine = [tmp_path / "model" / name for name in ("notes", ".env", "assets.extra/notes")]
    for path in mine:
        path.write_text("mine")
    fitted("Popularity").export(tmp_path / "model", k=3)
    assert all(path.read_text() == "mine" for path in mine)
    with archive.session(tmp_path / "model") as run:
        assert run("serving_default", {"user": [1]})["items"].shape == (1, 3)
    assert "recommend" in tf.saved_model.load(str(tmp_path / "model")).signatures
    with pytest.raises(FileExistsError):
        fitted("Popularity").export(tmp_path)


def test_keras_export_refuses_options_that_are_not_ours(tmp_path):
    with pytest.raises(TypeError, match="input_signature"):
        fitted("Popularity").export(tmp_path / "served", input_signature=[])


def test_urls_and_untrained_models_are_refused(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for export in (tfrec.export.saved_model, tfrec.export.tflite, tfrec.models.AFM.export):
        with pytest.raises(ValueError, match="is a URL"):
            export(fitted("Popularity"), "nosuchscheme://bucket/model")
        with pytest.raises((ValueError, RuntimeError), match="fit"):
            export(build("AFM", splits("AFM")[0]), "model")
    assert not list(tmp_path.iterdir())


def test_tables_too_large_for_tflite_are_refused_with_the_way_out(tmp_path, monkeypatch):
    monkeypatch.setattr(lite, "MAX_TFLITE_BYTES", 20_000)
    with pytest.raises(ValueError, match=r"quantize=True.* is 37,632, over the limit"):
        tfrec.export.tflite(fitted("CDL"), tmp_path / "model.tflite")  # 192 rows of 49 floats
    assert tfrec.export.tflite(fitted("CDL"), tmp_path / "model.tflite", quantize=True).exists()
