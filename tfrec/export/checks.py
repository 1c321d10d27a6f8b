"""Running an export beside its model before it is kept. A converter can be silently wrong."""

import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from ai_edge_litert.interpreter import Interpreter

from tfrec.data.events import SIGNALS
from tfrec.data.mapped import release
from tfrec.export.archive import Arrays, session
from tfrec.export.exported import ExportedModel
from tfrec.export.wire import wire_ids
from tfrec.models.base import Recommender
from tfrec.ranking.api import PipelineVerbs, Verbs
from tfrec.ranking.pipeline import Pipeline
from tfrec.ranking.top_k import USED_ABOVE


class Check(NamedTuple):
    """One question for an export, and the model's answer."""

    what: str
    ask: Callable[[ExportedModel], Any]
    expected: np.ndarray


def checked_requests(folder: Path, checks: list[Check]) -> list[tuple[str, Arrays]]:
    """Compares a SavedModel's answers with the model's, and returns the requests."""
    requests: list[tuple[str, Arrays]] = []
    release()  # the session holds a second copy of every table
    with session(folder, optimize=False) as run, warnings.catch_warnings(action="ignore"):

        def call(name: str, inputs: Arrays) -> Arrays:
            requests.append((name, inputs))
            return run(name, inputs)

        served = ExportedModel(call)
        for what, ask, expected in checks:
            found = np.asarray(ask(served))
            if found.shape != expected.shape or not np.allclose(found, expected, 2e-3, 2e-3, True):
                raise RuntimeError(
                    f"The export was not published, since its {what} differs from the model's."
                )
    return requests


def checks_for(model: Recommender, pipeline: Pipeline, k: int, exclude: Any) -> list[Check]:
    """A question for every signature."""
    with warnings.catch_warnings(action="ignore"):
        answers = _answers(model, PipelineVerbs(pipeline), k, exclude)
        return [Check(what, ask, np.asarray(expected)) for what, ask, expected in answers]


def _answers(model: Recommender, lists: Verbs, k: int, exclude: Any) -> Iterator[tuple]:
    # The model always gets a history, if only an empty one, so that it traces half as many graphs.
    no_history: dict[str, Any] = {"history": [], "exclude": exclude}
    names, vocabulary = model.data.columns, model.data.items.vocabulary
    # A network that scores every item of a large catalogue is asked about one user.
    users = model.data.users.vocabulary.ids[: min(3, lists.pipeline().users_at_once)]
    items = vocabulary.ids[:20]
    listed, recent = {"candidates": items}, {"history": items[:2]}
    timed = {} if names.time is None else {"at": "any"}
    attributes = model.data.items.attributes.columns
    rules = {"at_most": {attributes[0]: 2}} if len(attributes) else {}
    calls: list[dict[str, Any]] = [{}, listed, recent, listed | recent]
    if timed or rules:
        calls += [recent | timed | rules, listed | recent | timed | rules]
    for options in calls + [rules] * bool(rules):
        yield (
            f"recommend({', '.join(options)})",
            lambda x, options=options: x.recommend(users, k, **options)["score"],
            lists.recommend(users, k, **(no_history | options))["score"],
        )

    def default_scores(served: ExportedModel) -> np.ndarray:
        inputs = {"user": wire_ids(users, users.dtype != np.int64)}
        scores = served.run("serving_default", inputs)["scores"]
        return scores[scores > USED_ABOVE]

    yield "serving_default", default_scores, lists.recommend(users, k, **no_history)["score"]

    pairs = pd.DataFrame({names.user: users[:1].repeat(len(items)), names.item: items})
    left_out = np.append(
        lists.pipeline().retired, vocabulary.encode([] if exclude is None else exclude)
    )
    predictions = np.where(
        np.isin(vocabulary.encode(items), left_out), np.nan, model.predict(pairs)
    )
    yield "score", lambda x: x.predict(pairs), predictions
    if timed:  # a missing time is the default one
        at_default = pairs.join(pd.Series(np.nan, pairs.index, name=names.time))
        yield "score_full", lambda x: x.predict(at_default), predictions

    def total(verbs: Any, history: Any) -> float:
        return verbs.explain(users[:1], items[:1], history)["contribution"].sum()

    yield "explain", lambda x: total(x, None), total(model, [])
    yield "explain_full", lambda x: total(x, items[1:3]), total(model, items[1:3])

    for options in [{}] + [rules] * bool(rules) if model.knows_similarity else []:
        yield (
            "similar_items",
            lambda x, options=options: x.similar_items(items[:2], k, **options)["score"],
            model.similar_items(items[:2], k, exclude=exclude, **options)["score"],
        )


def check_tflite(pipeline: Pipeline, content: bytes, tolerance: float, **filters: Any) -> None:
    """Compares a new user's list, at two batch sizes."""
    runner = Interpreter(model_content=content).get_signature_runner()
    items = pipeline.data.items.vocabulary.ids[:3]
    expected = PipelineVerbs(pipeline).recommend(k=5, history=items, **filters)["score"].to_numpy()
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
