"""`tfrec train` and `tfrec update`."""

import sys
from argparse import Namespace
from typing import Any

import keras
from filelock import Timeout

from tfrec import evaluation
from tfrec.cli import words
from tfrec.cli.inputs import further_data, print_report, training_data
from tfrec.cli.outputs import check_model_name
from tfrec.cli.tables import TABLES, Tables
from tfrec.files.atomic import replacing, turn_lock
from tfrec.files.paths import local_path
from tfrec.models import Recommender
from tfrec.models.saving import load
from tfrec.progress import progress


def train(arguments: Namespace) -> None:
    check_model_name(arguments.out)
    is_auto, is_tuned = arguments.kind.lower() == "auto", arguments.trials is not None
    if is_auto:
        _refuse(arguments, "--model auto", "set", "trials", "epochs", "checkpoint", "seed")
    elif is_tuned:
        _refuse(arguments, "--trials", "epochs", "checkpoint")
    else:
        _refuse(arguments, "a run without --model auto or --trials", "metric", "keep_seen")
    if not is_auto:
        build = words.model_builder(arguments.kind, arguments.set, arguments.tags, arguments.seed)
        if arguments.tags and "tags" not in build.keywords:
            raise ValueError(f"--model {arguments.kind} has no use for --tags.")
    tables = Tables(arguments)
    data, _ = training_data(arguments, tables)
    options, table = words.moment(arguments), None
    if is_auto:
        model, table = evaluation.choose(data, arguments.metric, tags=arguments.tags, **options)
    elif is_tuned:
        model = evaluation.tune(build, data, arguments.metric, arguments.trials, **options)
    else:
        with tables.naming():
            model = build(data)
        fit(model, arguments.epochs, arguments.checkpoint)
    print_report(data, tables)
    if table is not None:
        print(f"\n{table}\n")
    _save(model, tables, arguments.out)


def _refuse(arguments: Namespace, mode: str, *names: str) -> None:
    if given := [name for name in names if getattr(arguments, name)]:
        raise ValueError(f"--{given[0].replace('_', '-')} has no effect on {mode}. Leave it out.")


def update(arguments: Namespace) -> None:
    out = arguments.out or arguments.model
    check_model_name(out)
    if not any(vars(arguments).get(name) for name in (*TABLES, "forget", "retire")):
        raise ValueError("Give a file of events, a table, --forget or --retire.")
    if not local_path(arguments.model).is_file():
        raise FileNotFoundError(f"{arguments.model}: there is no such file.")
    # From reading the model to writing it, or one of two updates would be lost.
    lock = turn_lock(out)
    try:
        held = lock.acquire(timeout=0)
    except Timeout:
        print(f"Waiting for another update of {out}.", file=sys.stderr)
        held = lock.acquire()
    with held:
        _update(arguments, out)


def _update(arguments: Namespace, out: str) -> None:
    model = load(local_path(arguments.model))
    tables = Tables(arguments)
    more, items = further_data(tables, model.data)
    if more is not None or items is not None:
        with tables.naming():
            model = model.extend(more, items=items)
    done = []
    if arguments.retire:
        retired = words.item_ids(arguments.retire, model.data)
        model = model.extend(retire=retired)
        done.append(f"Retired {len(set(retired)):,} of {len(model.data.items) - 1:,} items.")
    if arguments.forget:
        users = words.user_ids(arguments.forget, model.data)
        found, n_asked = model.data.known_users(users)
        if len(found):
            model = model.forget(model.data.users.vocabulary.decode(found))
        done.append(f"Found and forgot {len(found):,} of {n_asked:,} users.")
    if more is not None and "events" in tables:
        fit(model, arguments.epochs, arguments.checkpoint)
        print_report(more, tables)
    _save(model, tables, out, *done)


def fit(model: Recommender, epochs: int | None = None, checkpoint: str | None = None) -> None:
    with progress(100, "Training", "%") as advance:

        def after_epoch(*_: Any) -> None:
            advance(100 / step.params["epochs"])

        step: Any = keras.callbacks.LambdaCallback(on_epoch_end=after_epoch)
        model.fit(epochs=epochs, checkpoint=checkpoint, callbacks=[step], verbose=0)


def _save(model: Recommender, tables: Tables, path: str, *news: str) -> None:
    with replacing(path) as draft:
        model.save(draft)
        tables.store_in(draft)
    data = model.data
    counts = f"{len(data.users) - 1:,} users and {len(data.items) - 1:,} items"
    summary = f"{type(model).__name__}, with {len(data.events):,} events of {counts}"
    print(*news, f"Wrote {path}: {summary}.", sep="\n")
