"""`saved_model`: write, check, and publish the next version for TF Serving."""

import tempfile
import warnings
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import tensorflow as tf
from tensorflow.python.saved_model.loader_impl import SavedModelLoader
from tensorflow_serving.apis import prediction_log_pb2

from tfrec.data.atomic import flush
from tfrec.export.archive import write_archive
from tfrec.export.client import predict_request
from tfrec.export.served import Arrays, Served
from tfrec.export.signatures import Signatures, wire_ids
from tfrec.models.base import Recommender
from tfrec.ranking.requests import checked_k


def saved_model(model: Recommender, path: str | Path, k: int = 10, exclude: Any = None) -> Path:
    """Exports a model for TF Serving as the next version under `path`: `path/1`, `path/2`, ...

    The version appears only once it is whole and has given the model's own answers. It holds the
    users' ids and events.

    Args:
        model: A fitted model.
        path: The model's base folder.
        k: The length of `serving_default`'s lists.
        exclude: Items that the export must never return.

    Returns:
        The new version's folder.
    """
    base = Path(path)
    with _draft(model, base, k, exclude) as draft:
        while True:
            taken = [int(entry.name) for entry in base.iterdir() if entry.name.isdecimal()]
            version = base / str(max(taken, default=0) + 1)
            try:
                return draft.rename(version)
            except OSError:
                if not version.exists():  # else another export has just taken the number
                    raise


def saved_model_at(model: Recommender, folder: Path) -> None:
    """Exports to this very folder, in place of an earlier export."""
    if folder.exists() and any(folder.iterdir()) and not (folder / "saved_model.pb").exists():
        raise FileExistsError(f"{folder} holds files that are not a SavedModel.")
    with _draft(model, folder.parent, 10, None) as draft:
        if folder.exists():
            folder.rename(draft.with_name("old"))
        draft.rename(folder)


@contextmanager
def _draft(model: Recommender, base: Path, k: int, exclude: Any) -> Iterator[Path]:
    """A checked export in a hidden folder, which TF Serving ignores."""
    signatures = Signatures(model, int(checked_k(k)), exclude)
    base.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".export-", dir=base) as scratch:
        draft = Path(scratch) / "model"
        write_archive(draft, signatures.endpoints(), signatures.lookup_tables())
        _write_warm_up(draft, _checked_requests(model, draft, k, exclude))
        for file in draft.rglob("*"):
            if file.is_file():
                flush(file)
        yield draft


@contextmanager
def session(folder: str | Path) -> Iterator[Callable[[str, Arrays], Arrays]]:
    """Loads an export as TF Serving does, and gives a function that runs its signatures."""
    with closing(tf.compat.v1.Session(graph=tf.Graph())) as loaded:
        with loaded.graph.as_default():
            graph = SavedModelLoader(str(folder)).load(loaded, ["serve"])

        def run(name: str, inputs: Arrays) -> Arrays:
            signature = graph.signature_def[name]
            feeds = {signature.inputs[key].name: values for key, values in inputs.items()}
            return loaded.run(
                {key: output.name for key, output in signature.outputs.items()}, feeds
            )

        yield run


def _checked_requests(
    model: Recommender, folder: Path, k: int, exclude: Any
) -> list[tuple[str, Arrays]]:
    """Compares every signature with the model, and returns the requests that it took."""
    requests: list[tuple[str, Arrays]] = []
    names, users, items = (
        model.data.columns,
        model.data.users.vocabulary.ids[:3],
        model.data.items.vocabulary.ids[:20],
    )
    with session(folder) as run, warnings.catch_warnings(action="ignore"):

        def call(name: str, inputs: Arrays) -> Arrays:
            requests.append((name, inputs))
            return run(name, inputs)

        served = Served(call)
        for options in (
            {},
            {"candidates": items},
            {"history": items[:2]},
            {"candidates": items, "history": items[:2]},
        ):
            expected = model.recommend(users, k, exclude=exclude, **options)
            _agree(
                served.recommend(users, k, **options)["score"],
                expected["score"],
                f"recommend({', '.join(options)})",
            )
        default = call("serving_default", {"user": wire_ids(users, users.dtype != np.int64)})[
            "scores"
        ]
        _agree(
            default[default > -1e29],
            model.recommend(users, k, exclude=exclude)["score"],
            "serving_default",
        )
        pairs = pd.DataFrame({names.user: users[:1].repeat(len(items)), names.item: items})
        predictions = served.predict(pairs)
        _agree(
            predictions[~np.isnan(predictions)],
            model.predict(pairs)[~np.isnan(predictions)],
            "score",
        )
        totals = [
            source.explain(users[:1], items[:1])["contribution"].sum() for source in (served, model)
        ]
        _agree([totals[0]], [totals[1]], "explain")
        if model.knows_similarity:
            _agree(
                served.similar_items(items[:2], k)["score"],
                model.similar_items(items[:2], k, exclude=exclude)["score"],
                "similar_items",
            )
    return requests


def _agree(exported: Any, expected: Any, what: str) -> None:
    if len(exported) != len(expected) or not np.allclose(exported, expected, rtol=2e-3, atol=2e-3):
        raise RuntimeError(
            f"The export was not published, since its {what} differs from the model's."
        )


def _write_warm_up(folder: Path, requests: list[tuple[str, Arrays]]) -> None:
    (folder / "assets.extra").mkdir()
    with tf.io.TFRecordWriter(
        str(folder / "assets.extra" / "tf_serving_warmup_requests")
    ) as writer:
        for signature, inputs in requests:
            log = prediction_log_pb2.PredictionLog()
            log.predict_log.request.CopyFrom(predict_request("", signature, inputs))
            writer.write(log.SerializeToString())
