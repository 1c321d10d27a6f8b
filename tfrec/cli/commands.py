"""One function for each command."""

import ast
import inspect
import os
import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

import keras
import pandas as pd

from tfrec import datasets, evaluation, models
from tfrec import export as exports
from tfrec.cli.inputs import Layout, ids, naming
from tfrec.cli.outputs import to_csv
from tfrec.data.dataset import Dataset
from tfrec.files.atomic import replacing
from tfrec.models.saving import load
from tfrec.progress import progress

SIGNAL_ROLES = ("rating", "time", "weight", "click", "like", "dislike")


def demo(arguments: Namespace) -> None:
    shop = datasets.shop()
    training, test = shop.rating_data().split_random(0.2, seed=0)
    print(training, end="\n\n")
    model, baseline = models.AFM(training), models.Popularity(training)
    _fit(model)
    results = {type(x).__name__: evaluation.evaluate(x, test) for x in (model, baseline)}
    print(pd.DataFrame(results).T.round(3))
    for user in shop.users.drop_duplicates("chooses_by").itertuples():
        print(f"\nUser {user.user}, whose hidden favourites are {', '.join(user.favourites)}:")
        for item in model.recommend(user.user, k=3)["item"]:
            print(f"  Film {item}: {model.reason(user.user, item)}")
    print(f"\nWrote the SavedModel {exports.saved_model(model, arguments.out)}")


def train(arguments: Namespace) -> None:
    _check_model_path(arguments.out)
    kind = next(getattr(models, name) for name in models.__all__ if name.lower() == arguments.model)
    settings = dict(map(_setting, arguments.set)) | (
        {"tags": arguments.tags} if arguments.tags else {}
    )
    known = list(inspect.signature(kind.__init__).parameters)[2:]
    if unknown := set(settings) - set(known):
        raise ValueError(
            f"{kind.__name__} has no argument {unknown.pop()!r}. It has: {', '.join(known)}"
        )
    data = _training_data(arguments)
    with naming(arguments.events, arguments.items, arguments.users):
        model = kind(data, **({"seed": arguments.seed} | settings))
    _fit(model, arguments.epochs, arguments.checkpoint)
    _save(model, arguments.out)


def compare(arguments: Namespace) -> None:
    data = _training_data(arguments)
    split = data.split_by_time if arguments.time else data.split_random
    table = evaluation.compare(*split(arguments.test_size), arguments.metrics, tags=arguments.tags)
    print(table.round(4).to_string())


def update(arguments: Namespace) -> None:
    out = arguments.out or arguments.model
    _check_model_path(out)
    model = load(arguments.model)
    layout = Layout.of_model(model.data)
    sources = [getattr(arguments, x) for x in ("events", "items", "users", "graph", "links")]
    if not any(sources) and not arguments.forget:
        raise ValueError("Give a file of events, a table, or --forget.")
    if any(sources):
        events = pd.DataFrame(columns=[*layout.columns.by_role().values(), *layout.context])
        if arguments.events:
            events = layout.events(arguments.events, arguments)
        more = layout.dataset(events, arguments)
        with naming(*sources):
            model = model.extend(more)
    if arguments.forget:
        model = model.forget(ids(arguments.forget, model.data.users.vocabulary))
    if arguments.events:
        _fit(model, arguments.epochs, arguments.checkpoint)
    _save(model, out)


def evaluate(arguments: Namespace) -> None:
    model = load(arguments.model)
    test = Layout.of_model(model.data).events(
        arguments.events, arguments, optional=("time", "weight", "like", "dislike")
    )
    with naming(arguments.events):
        results = evaluation.evaluate(model, test, arguments.metrics)
    for name, value in results.items():
        print(f"{name}\t{value:.4f}")


def recommend(arguments: Namespace) -> None:
    model = load(arguments.model)
    data, history = model.data, None
    if arguments.history:
        history = Layout.of_model(data).events(
            arguments.history, arguments, optional=("user", *SIGNAL_ROLES)
        )
    known = data.users.vocabulary
    users = ids(arguments.users, known) if arguments.users else known.ids.sort_values()
    exclude = arguments.exclude and ids(arguments.exclude, data.items.vocabulary)
    lists = model.recommend(
        users, arguments.k, not arguments.keep_seen, exclude=exclude, history=history
    )
    if arguments.explain:
        pairs = zip(lists[data.columns.user], lists[data.columns.item], strict=True)
        lists["reason"] = [model.reason(user, item, history) for user, item in pairs]
    if arguments.out:
        with replacing(arguments.out) as draft:
            draft.write_text(to_csv(lists), encoding="utf-8", newline="")
    else:
        sys.stdout.buffer.write(to_csv(lists).encode())


def export(arguments: Namespace) -> None:
    target = arguments.target or arguments.out
    if not target:
        raise ValueError("Give a folder or a .tflite file to export to.")
    if arguments.quantize and not target.endswith(".tflite"):
        raise ValueError("--quantize is for a .tflite file.")
    model = load(arguments.model)
    exclude = arguments.exclude and ids(arguments.exclude, model.data.items.vocabulary)
    if target.endswith(".tflite"):
        print(exports.tflite(model, target, arguments.quantize, exclude))
    else:
        print(exports.saved_model(model, target, arguments.k, exclude))


def _training_data(arguments: Namespace) -> Dataset:
    layout = Layout.of_arguments(arguments)
    return layout.dataset(
        layout.events(arguments.events, arguments), arguments, min_rating=arguments.min_rating
    )


def _setting(text: str) -> tuple[str, Any]:
    name, _, value = text.partition("=")
    try:
        return name, ast.literal_eval(value)
    except (ValueError, SyntaxError):
        return name, value


def _check_model_path(path: str) -> None:
    """Fails now, and not after the training."""
    if Path(path).suffix != ".keras" or Path(path).is_dir():
        raise ValueError(f"{path}: the model must be a file whose name ends in .keras.")
    folder = next(parent for parent in Path(path).resolve().parents if parent.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise PermissionError(f"{path}: can't write in {folder}.")


def _fit(
    model: models.Recommender, epochs: int | None = None, checkpoint: str | None = None
) -> None:
    with progress(100, "Training", "%") as advance:

        def after_epoch(*_: Any) -> None:
            advance(100 / step.params["epochs"])

        step: Any = keras.callbacks.LambdaCallback(on_epoch_end=after_epoch)
        model.fit(epochs=epochs, checkpoint=checkpoint, callbacks=[step], verbose=0)


def _save(model: models.Recommender, path: str) -> None:
    model.save(path)
    print(f"Wrote {path}: {repr(model).splitlines()[-1].strip()}")
