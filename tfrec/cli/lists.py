"""The commands that write tables: lists and predictions."""

import sys
from argparse import Namespace
from collections.abc import Callable, Iterable
from typing import Any

import pandas as pd

from tfrec.cli import words
from tfrec.cli.inputs import Layout, list_options
from tfrec.cli.tables import Tables
from tfrec.data.encoded import EncodedData
from tfrec.files.paths import local_path
from tfrec.files.writing import write_csv, write_table
from tfrec.models.saving import load
from tfrec.ranking.arguments import shard_of

ROWS_AT_ONCE = 200_000  # of the output: a few tens of MB, and enough to keep the batches full


def recommend(arguments: Namespace) -> None:
    model = load(local_path(arguments.model))
    data = model.data
    options = list_options(arguments, Layout.of_model(Tables(arguments), data), data)
    options["reasons"] = "structured" if arguments.explain_parts else arguments.explain
    if arguments.basket:
        if arguments.history:
            raise ValueError("Give --basket or --history, and not both.")
        options["history"] = words.item_ids(arguments.basket, data)
    if arguments.user_ids:
        users = words.user_ids(arguments.user_ids, data)
    elif arguments.basket:
        if arguments.shard:
            raise ValueError("--basket with no --users makes one list, which --shard can't split.")
        _write([model.recommend(None, arguments.k, **options)], arguments.out)
        return
    else:
        users = data.users.vocabulary.ids.sort_values()
    _write_lists(lambda part: model.recommend(part, arguments.k, **options), users, arguments)


def similar(arguments: Namespace) -> None:
    model = load(local_path(arguments.model))
    items, rules = _items(arguments, model.data), words.rules(arguments, model.data)
    verb = model.similar_items if arguments.command == "similar" else model.bought_together
    _write_lists(lambda part: verb(part, arguments.k, **rules), items, arguments)


def recommend_users(arguments: Namespace) -> None:
    model = load(local_path(arguments.model))
    items, options = _items(arguments, model.data), words.moment(arguments)
    if arguments.user_ids:
        options["users"] = words.user_ids(arguments.user_ids, model.data)
    _write_lists(lambda part: model.recommend_users(part, arguments.k, **options), items, arguments)


def predict(arguments: Namespace) -> None:
    model = load(local_path(arguments.model))
    data, tables = model.data, Tables(arguments)
    more = [*data.context.features, *data.users.fields.features]
    pairs = Layout.of_model(tables, data).events("pairs", ["user", "item"], more)
    if "prediction" in pairs:
        raise ValueError("The model uses a column named 'prediction', which the output needs.")

    def predicted(start: int) -> pd.DataFrame:
        part = pairs[start : start + ROWS_AT_ONCE]
        with tables.naming():
            return part.assign(prediction=model.predict(part))

    _write(map(predicted, range(0, len(pairs) or 1, ROWS_AT_ONCE)), arguments.out)


def _items(arguments: Namespace, data: EncodedData) -> Any:
    if arguments.item_ids:
        return words.item_ids(arguments.item_ids, data)
    return data.items.vocabulary.ids[~data.items.retired[1:]].sort_values()


def _write_lists(lists_for: Callable[[Any], pd.DataFrame], ids: Any, arguments: Namespace) -> None:
    ids = shard_of(ids, words.shard(arguments.shard))
    step = max(1, ROWS_AT_ONCE // max(1, arguments.k))
    _write((lists_for(ids[n : n + step]) for n in range(0, len(ids) or 1, step)), arguments.out)


def _write(parts: Iterable[pd.DataFrame], out: str | None) -> None:
    if out:
        write_table(parts, out)
    else:
        write_csv(parts, sys.stdout.buffer)
