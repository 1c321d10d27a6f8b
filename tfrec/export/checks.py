"""Running an export beside its model before it is kept. A converter can be silently wrong."""

import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from ai_edge_litert.interpreter import Interpreter

from tfrec.data.events import SIGNALS
from tfrec.data.ids import is_text
from tfrec.export.archive import Arrays, session
from tfrec.export.exported import ExportedModel
from tfrec.export.signatures import wire_ids
from tfrec.models.base import Recommender
from tfrec.ranking.top_k import RULED_OUT


def checked_requests(
    model: Recommender, folder: Path, k: int, exclude: Any
) -> list[tuple[str, Arrays]]:
    """Compares every signature of a SavedModel with the model, and returns the requests."""
    requests: list[tuple[str, Arrays]] = []
    with session(folder) as run, warnings.catch_warnings(action="ignore"):

        def call(name: str, inputs: Arrays) -> Arrays:
            requests.append((name, inputs))
            return run(name, inputs)

        for what, found, expected in _answers(model, call, k, exclude):
            if len(found) != len(expected) or not np.allclose(found, expected, 2e-3, 2e-3):
                raise RuntimeError(
                    f"The export was not published, since its {what} differs from the model's."
                )
    return requests


def _answers(model: Recommender, call: Any, k: int, exclude: Any) -> Iterator[tuple[str, Any, Any]]:
    """Yields (what was asked, the export's scores, the model's)."""
    served, names = ExportedModel(call), model.data.columns
    users, items = model.data.users.vocabulary.ids[:3], model.data.items.vocabulary.ids[:20]
    listed, recent = {"candidates": items}, {"history": items[:2]}
    for options in ({}, listed, recent, listed | recent):
        found = served.recommend(users, k, **options)
        expected = model.recommend(users, k, exclude=exclude, **options)
        yield f"recommend({', '.join(options)})", found["score"], expected["score"]

    scores = call("serving_default", {"user": wire_ids(users, users.dtype != np.int64)})["scores"]
    expected = model.recommend(users, k, exclude=exclude)
    yield "serving_default", scores[scores > RULED_OUT / 2], expected["score"]

    pairs = pd.DataFrame({names.user: users[:1].repeat(len(items)), names.item: items})
    predictions = served.predict(pairs)
    offered = ~np.isnan(predictions)
    yield "score", predictions[offered], model.predict(pairs)[offered]

    found = served.explain(users[:1], items[:1])
    expected = model.explain(users[:1], items[:1])
    yield "explain", [found["contribution"].sum()], [expected["contribution"].sum()]

    if model.knows_similarity:
        expected = model.similar_items(items[:2], k, exclude=exclude)
        yield "similar_items", served.similar_items(items[:2], k)["score"], expected["score"]


def check_tflite(model: Recommender, content: bytes, exclude: Any, tolerance: float) -> None:
    """Compares a new user's list, at two batch sizes."""
    runner = Interpreter(model_content=content).get_signature_runner()
    items = model.data.items.vocabulary.ids[:3]
    stranger = _stranger(model.data.users.vocabulary.ids)
    expected = model.recommend([stranger], 5, history=items, exclude=exclude)["score"].to_numpy()
    for batch in (1, 2):
        history = np.tile(np.arange(1, len(items) + 1, dtype=np.int32), (batch, 1))
        inputs = {"history": history, "k": np.array([5], np.int32)}
        for name, details in runner.get_input_details().items():
            listed = name == "exclude" or name.startswith("history")
            shape = history.shape if listed else (batch, *details["shape"][1:])
            blank = 0 if details["dtype"] == np.int32 else np.nan
            missing = SIGNALS.get(name.removeprefix("history_"), blank)
            inputs.setdefault(name, np.full(shape, missing, details["dtype"]))
        found = runner(**inputs)["scores"][-1, : len(expected)]
        if not np.allclose(found, expected, atol=tolerance * (1 + np.abs(expected).max(initial=0))):
            raise RuntimeError(
                "The TFLite file was not written, since its scores differ from the model's."
            )


def _stranger(users: pd.Index) -> Any:
    """An id that is none of these."""
    if is_text(users):
        return max(users, key=len) + "?"
    return int(pd.RangeIndex(len(users) + 1).difference(users)[0])
