"""Running an export beside its model before it is kept. A converter can be silently wrong."""

import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from ai_edge_litert.interpreter import Interpreter

from tfrec.data.events import SIGNALS
from tfrec.export.archive import Arrays, session
from tfrec.export.exported import ExportedModel
from tfrec.export.wire import wire_ids
from tfrec.models.base import Recommender
from tfrec.ranking.top_k import USED_ABOVE


def checked_requests(
    model: Recommender, folder: Path, k: int, exclude: Any
) -> list[tuple[str, Arrays]]:
    """Compares every signature of a SavedModel with the model, and returns the requests."""
    requests: list[tuple[str, Arrays]] = []
    with session(folder, optimize=False) as run, warnings.catch_warnings(action="ignore"):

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
    # The model always gets a history, if only an empty one, so that it traces half as many graphs.
    no_history: dict[str, Any] = {"history": [], "exclude": exclude}
    served, names = ExportedModel(call), model.data.columns
    users, items = model.data.users.vocabulary.ids[:3], model.data.items.vocabulary.ids[:20]
    listed, recent = {"candidates": items}, {"history": items[:2]}
    timed = {} if names.time is None else {"at": "any"}
    attributes = model.data.items.attributes.columns
    rules = {"at_most": {attributes[0]: 2}} if len(attributes) else {}
    calls: list[dict[str, Any]] = [{}, listed, recent, listed | recent]
    if timed or rules:
        calls += [recent | timed | rules, listed | recent | timed | rules]
    for options in calls + [rules] * bool(rules):
        found = served.recommend(users, k, **options)
        expected = model.recommend(users, k, **(no_history | options))
        yield f"recommend({', '.join(options)})", found["score"], expected["score"]

    scores = call("serving_default", {"user": wire_ids(users, users.dtype != np.int64)})["scores"]
    expected = model.recommend(users, k, **no_history)
    yield "serving_default", scores[scores > USED_ABOVE], expected["score"]

    pairs = pd.DataFrame({names.user: users[:1].repeat(len(items)), names.item: items})
    predictions = served.predict(pairs)
    offered = ~np.isnan(predictions)
    yield "score", predictions[offered], model.predict(pairs)[offered]
    if timed:  # a missing time is the default one
        at_default = served.predict(pairs.join(pd.Series(np.nan, pairs.index, name=names.time)))
        yield "score_full", at_default[offered], predictions[offered]

    for history in (None, items[1:3]):
        found = served.explain(users[:1], items[:1], history)
        expected = model.explain(users[:1], items[:1], [] if history is None else history)
        yield "explain", [found["contribution"].sum()], [expected["contribution"].sum()]

    for options in [{}] + [rules] * bool(rules) if model.knows_similarity else []:
        found = served.similar_items(items[:2], k, **options)
        expected = model.similar_items(items[:2], k, exclude=exclude, **options)
        yield "similar_items", found["score"], expected["score"]


def check_tflite(model: Recommender, content: bytes, tolerance: float, **filters: Any) -> None:
    """Compares a new user's list, at two batch sizes."""
    runner = Interpreter(model_content=content).get_signature_runner()
    items = model.data.items.vocabulary.ids[:3]
    expected = model.recommend(k=5, history=items, **filters)["score"].to_numpy()
    for batch in (1, 2):
        history = np.tile(np.arange(1, len(items) + 1, dtype=np.int32), (batch, 1))
        inputs = {"history": history, "k": np.array([5], np.int32)}
        for name, details in runner.get_input_details().items():
            listed = name.startswith(("exclude", "history", "rule"))
            shape = history.shape if listed else (batch, *details["shape"][1:])
            blank = {np.float32: np.nan, np.int64: -1}.get(details["dtype"], 0)
            missing = SIGNALS.get(name.removeprefix("history_"), blank)
            inputs.setdefault(name, np.full(shape, missing, details["dtype"]))
        found = runner(**inputs)["scores"][-1, : len(expected)]
        if not np.allclose(found, expected, atol=tolerance * (1 + np.abs(expected).max(initial=0))):
            raise RuntimeError(
                "The TFLite file was not written, since its scores differ from the model's."
            )
