"""Two million items: the approximate search beside FAISS, and the exports' time and memory."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import tfrec
from benchmarks import generated
from benchmarks.harness import main, report, run_peer
from benchmarks.timing import latencies, step
from tfrec.export.archive import session
from tfrec.models import ALS

N_ITEMS, N_USERS, DIM, RECALL = 2_000_000, 200_000, 64, 0.95
N_TOPICS, TOPICS_PER_USER, PER_USER = 2_000, 3, 12


def als(users: np.ndarray, items: np.ndarray, n_items: int) -> ALS:
    events = pd.DataFrame({"user": users, "item": items})
    return ALS(tfrec.Dataset(events, items=pd.DataFrame({"item": range(n_items)})), dim=DIM)


def long_tail_model(n_items: int = N_ITEMS) -> ALS:
    """Trained on events with a long tail, so a few items have long vectors and fill most lists."""
    shape = generated.Shape(2 * n_items, N_USERS, n_items)
    model = als(*generated.choices(shape, np.random.default_rng(0)), n_items)
    model.fit(epochs=2, verbose=0)
    return model


def topics_model(n_items: int = N_ITEMS) -> ALS:
    """Given vectors of like length, each a topic plus as much noise, as if made from content."""
    rng = np.random.default_rng(0)
    users = np.repeat(np.arange(N_USERS), PER_USER)
    own_topics = rng.integers(N_TOPICS, size=(N_USERS, TOPICS_PER_USER))
    topics = own_topics[users, rng.integers(TOPICS_PER_USER, size=len(users))]
    model = als(
        users, topics + N_TOPICS * rng.integers(n_items // N_TOPICS, size=len(users)), n_items
    )
    ids = np.pad(model.data.items.vocabulary.ids.to_numpy(), (1, 0))
    vectors = rng.standard_normal((N_TOPICS, DIM), np.float32)[ids % N_TOPICS]
    vectors += rng.standard_normal(vectors.shape, np.float32)
    model.factors.keep(
        vectors, 0.01, np.bincount(model.data.pairs.item, minlength=len(ids)), N_USERS
    )
    model.state.fitted = True
    return model


def one_user(folder: Path, repeats: int) -> dict:
    with session(folder) as run:
        return latencies(lambda n: run("serving_default", {"user": [97 * n]}), repeats)


def beside_faiss(model: ALS) -> None:
    steps: dict = {}
    with tempfile.TemporaryDirectory() as scratch:
        with step(steps, "export"):
            folder = tfrec.export.saved_model(model, scratch, recall=RECALL)
        with tfrec.export.load(folder) as served:
            found = served.approximation
        seconds, peak = steps["export"]
        built = {"export seconds": seconds, "peak GB": peak}
        report("tfrec, approximate", one_user(folder, 500) | found | built)
        report("tfrec, exact, in Python", latencies(lambda n: model.recommend(97 * n), 30))
        np.save(f"{scratch}/items.npy", model.item_vectors().to_numpy())
        np.save(f"{scratch}/users.npy", model.user_vectors(97 * np.arange(500)).to_numpy())
        report("FAISS IVF", run_peer("lists.ivf", scratch, recall=found["recall"]))


def long_tail():
    beside_faiss(long_tail_model())


def topics():
    beside_faiss(topics_model())


def exports():
    """Each step's seconds and the process's peak GB, which includes the model."""
    steps: dict = {}
    model = topics_model()
    with tempfile.TemporaryDirectory() as scratch:
        with step(steps, "The first list"):
            model.recommend(0)
        with step(steps, "SavedModel"):
            folder = tfrec.export.saved_model(model, scratch)
        report("One user from the exact SavedModel", one_user(folder, 30))
        with step(steps, "TFLite int8"):
            tfrec.export.tflite(model, f"{scratch}/model.tflite", quantize=True)
    for name, (seconds, peak) in steps.items():
        report(name, {"seconds": seconds, "peak GB": peak})


if __name__ == "__main__":
    main(long_tail, topics, exports)
