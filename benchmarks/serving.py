"""Top-k beside implicit, and each model's latency, throughput and size in each form."""

import json
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter

import tfrec
from benchmarks import tasks
from benchmarks.harness import main, report, run_peer
from benchmarks.steps import tflite_call
from benchmarks.timing import latencies, median_ms
from tfrec.export.archive import session
from tfrec.models import AFM, CDL, DUMN, KTGAN, NextItem, TwoStage

EPOCHS = 2  # a model's speed and size don't depend on how long it has trained


def rate(call, n_users: int) -> float:
    return 1000 * n_users / latencies(lambda _: call(), 1)["p50 ms"]


def product_alone(n_users: int, n_items: int, dim: int) -> dict:
    """What bounds top-k: the scores, with no user to encode and nothing to filter or sort."""
    table = tf.Variable(tf.random.normal((dim, n_items)))
    batches = tf.split(tf.random.normal((n_users, dim)), 16)
    one_user = batches[0][:1]

    def multiply(users):
        return tf.matmul(users, table).shape

    with ThreadPoolExecutor(2) as pool:
        users_a_second = rate(lambda: list(pool.map(multiply, batches)), n_users)
    return {"users/s": users_a_second, "one user, ms": median_ms(lambda _: multiply(one_user))}


def top_k():
    n_users, n_items, dim, per_user = 4096, 100_000, 64, 50
    rng = np.random.default_rng(0)
    events = pd.DataFrame(
        {
            "user": np.repeat(np.arange(n_users), per_user),
            "item": rng.integers(0, n_items, n_users * per_user),
        }
    )
    items = pd.DataFrame({"item": range(n_items), "kind": rng.integers(0, 5000, n_items)})
    data = tfrec.Dataset(events, items=items, item_features={"kind": tfrec.Category()})
    users = np.arange(n_users)
    model = CDL(data, dim=dim)
    model.fit(epochs=1, verbose=0)
    with (
        tempfile.TemporaryDirectory() as folder,
        session(tfrec.export.saved_model(model, folder)) as run,
    ):
        served = latencies(lambda n: run("serving_default", {"user": [n]}), 300)["p50 ms"]
    in_python = latencies(lambda n: model.recommend(n), 300)["p50 ms"]
    report(
        "tfrec",
        {
            "users/s": rate(lambda: model.recommend(users), n_users),
            "one user, ms": served,
            "in Python, ms": in_python,
        },
    )
    report("The matrix product alone", product_alone(n_users, n_items, dim))
    report(
        "implicit",
        run_peer("lists.top_k", n_users=n_users, n_items=n_items, dim=dim, per_user=per_user),
    )


def megabytes(path: Path) -> float:
    return (
        sum(
            file.stat().st_size
            for file in ([path] if path.is_file() else path.rglob("*"))
            if file.is_file()
        )
        / 1e6
    )


def overlap(model, paths: list[Path]) -> float:
    """The share of the float file's top 10 that the quantised one has, on real users' histories."""
    numbers = {
        item: n + 1
        for n, item in enumerate(json.loads(Path(f"{paths[0]}.json").read_text())["items"])
    }
    runners = [Interpreter(str(path)).get_signature_runner() for path in paths]
    events = model.data.events
    shared = []
    assert numbers[model.data.items.vocabulary.ids[0]] == 1  # so the model's indices can be fed
    for user in range(1, 201):
        own = events.take(events.user == user)
        inputs = {f"history_{role}": np.float32(x)[None] for role, x in own.signals().items()}
        inputs = {name: x for name, x in inputs.items() if name in runners[0].get_input_details()}
        inputs |= {"history": own.item[None], "exclude": np.int32([[0]]), "k": np.int32([10])}
        if len(own):
            exact, rough = (set(runner(**inputs)["items"][0]) for runner in runners)
            shared.append(len(exact & rough) / 10)
    return np.mean(shared)


def one_model(name: str, model) -> None:
    users = model.data.users.vocabulary.ids
    many = users[:256]
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        model.save(folder / "model.keras")
        python = latencies(lambda n: model.recommend(users[n])) | {
            "users/s": rate(
                lambda: model.recommend(many[:64] if name == "DUMN" else many),
                64 if name == "DUMN" else 256,
            )
        }
        report(f"{name}, Python", python | {"MB": megabytes(folder / "model.keras")})
        started = time.perf_counter()
        exported = tfrec.export.saved_model(model, folder / "served")
        seconds = time.perf_counter() - started
        with session(exported) as run:
            served = latencies(lambda n: run("serving_default", {"user": users[[n]]}))
            served["users/s"] = rate(lambda: run("serving_default", {"user": many[:32]}), 32)
        report(
            f"{name}, SavedModel", served | {"MB": megabytes(exported), "export seconds": seconds}
        )
        paths = [
            tfrec.export.tflite(model, folder / f"{quantize}.tflite", quantize)
            for quantize in (False, True)
        ]
        for label, path in zip(("TFLite", "TFLite int8"), paths, strict=True):
            report(f"{name}, {label}", latencies(tflite_call(path)) | {"MB": megabytes(path)})
        report(f"{name}, int8 overlap", {"top 10": overlap(model, paths)})


def each_model():
    log = tasks.clicks("movie feedback").train
    models = {
        "AFM": AFM(tasks.small_ratings().train),
        "CDL": CDL(tasks.film_text("title", "genres", "tags").train),
        "DUMN": DUMN(log),
        "KTGAN": KTGAN(tasks.likes("Last.fm").train, tags="tags"),
        "NextItem": NextItem(log),
    }
    for model in models.values():
        model.fit(epochs=EPOCHS, verbose=0)
    for name, model in (
        models | {"CDL then DUMN": TwoStage(models["CDL"], models["DUMN"])}
    ).items():
        one_model(name, model)


if __name__ == "__main__":
    main(top_k, each_model)
