"""`saved_model`: write and publish the next version for TF Serving."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import tensorflow as tf
from tensorflow_serving.apis import prediction_log_pb2

from tfrec.export.archive import Arrays, write_archive
from tfrec.export.checks import checked_requests
from tfrec.export.client import predict_request
from tfrec.export.signatures import Signatures
from tfrec.files.atomic import flush
from tfrec.models.base import Recommender
from tfrec.ranking.arguments import checked_k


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


def saved_model_at(model: Recommender, folder: Path, k: int = 10, exclude: Any = None) -> None:
    """Exports to this very folder, in place of an earlier export."""
    if folder.exists() and any(folder.iterdir()) and not (folder / "saved_model.pb").exists():
        raise FileExistsError(f"{folder} holds files that are not a SavedModel.")
    with _draft(model, folder.parent, k, exclude) as draft:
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
        _write_warm_up(draft, checked_requests(model, draft, k, exclude))
        for file in draft.rglob("*"):
            if file.is_file():
                flush(file)
        yield draft


def _write_warm_up(folder: Path, requests: list[tuple[str, Arrays]]) -> None:
    (folder / "assets.extra").mkdir()
    with tf.io.TFRecordWriter(
        str(folder / "assets.extra" / "tf_serving_warmup_requests")
    ) as writer:
        for signature, inputs in requests:
            log = prediction_log_pb2.PredictionLog()
            log.predict_log.request.CopyFrom(predict_request("", signature, inputs))
            writer.write(log.SerializeToString())
