"""`saved_model`: write and publish the next version for TF Serving."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import tensorflow as tf
from tensorflow_serving.apis import prediction_log_pb2

from tfrec.export.archive import Arrays, write_archive
from tfrec.export.checks import checked_requests, checks_for
from tfrec.export.client import predict_request
from tfrec.export.signatures import Signatures
from tfrec.files.atomic import draft_folder, flush
from tfrec.files.paths import local_path
from tfrec.models.base import Recommender
from tfrec.ranking.arguments import checked_k

_GRAPH = "saved_model.pb"
# The check loads the export. A larger one takes the place of the model's own tables in memory.
LARGE_BYTES = 2**27


def saved_model(
    model: Recommender,
    path: str | Path,
    k: int = 10,
    exclude: Any = None,
    recall: float | None = None,
) -> Path:
    """Exports a model for TF Serving as the next version under `path`: `path/1`, `path/2`, ...

    The version appears only once it is whole and has given the model's own answers. It holds the
    users' ids and events.

    Args:
        model: A fitted model.
        path: The model's base folder.
        k: The length of `serving_default`'s lists.
        exclude: Items that the export must never return.
        recall: Makes lists by an approximate search, which is tuned to find this share of the
            exact top `k`, such as 0.95. The export measures what it finds, and prints that.

    Returns:
        The new version's folder.
    """
    base = local_path(path)
    with _draft(model, base, k, exclude, recall) as draft:
        while True:
            taken = [int(entry.name) for entry in base.iterdir() if entry.name.isdecimal()]
            version = base / str(max(taken, default=0) + 1)
            try:
                return draft.rename(version)
            except OSError:
                if not version.exists():  # else another export has just taken the number
                    raise


def saved_model_at(
    model: Recommender,
    path: str | Path,
    k: int = 10,
    exclude: Any = None,
    recall: float | None = None,
) -> None:
    """Exports to this very folder. It replaces an earlier export's files, and keeps all others."""
    folder = local_path(path)
    visible = [entry for entry in folder.glob("*") if not entry.name.startswith(".")]
    if visible and not (folder / "variables" / "variables.index").exists():
        raise FileExistsError(f"{folder} holds files that are not a SavedModel.")
    with _draft(model, folder, k, exclude, recall) as draft:
        # The graph goes first and comes back last, so that it is never read with other variables.
        (folder / _GRAPH).unlink(missing_ok=True)
        for entry in sorted(draft.rglob("*"), key=lambda entry: (entry.name == _GRAPH, entry)):
            target = folder / entry.relative_to(draft)
            if entry.is_dir():
                target.mkdir(exist_ok=True)
            else:
                entry.replace(target)


@contextmanager
def _draft(
    model: Recommender, base: Path, k: int, exclude: Any, recall: float | None
) -> Iterator[Path]:
    """A checked export in a hidden folder, which TF Serving ignores."""
    signatures = Signatures(model, int(checked_k(k)), exclude, recall)
    with draft_folder(base) as scratch:
        draft = scratch / "model"
        write_archive(draft, signatures.endpoints(), signatures.lookup_tables())
        checks = checks_for(model, signatures.pipeline, k, exclude)
        if sum(file.stat().st_size for file in draft.glob("variables/*")) > LARGE_BYTES:
            del signatures
            model.drop_tables()
            gc.collect()
        _write_warm_up(draft, checked_requests(draft, checks))
        for file in draft.rglob("*"):
            if file.is_file():
                flush(file)
        yield draft


def _write_warm_up(folder: Path, requests: list[tuple[str, Arrays]]) -> None:
    """Each record has one row, since a server refuses a record over its `max_batch_size`."""
    (folder / "assets.extra").mkdir()
    with tf.io.TFRecordWriter(
        str(folder / "assets.extra" / "tf_serving_warmup_requests")
    ) as writer:
        for signature, inputs in requests:
            log = prediction_log_pb2.PredictionLog()
            first_row = {name: values[:1] for name, values in inputs.items()}
            log.predict_log.request.CopyFrom(predict_request("", signature, first_row))
            writer.write(log.SerializeToString())
