"""How new rows and tables join the data that a model holds."""

import warnings
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy import sparse

from tfrec.data.arrays import marked
from tfrec.data.dataset import Dataset
from tfrec.data.entities import Entities
from tfrec.data.events import Events, parse_columns
from tfrec.data.ids import Vocabulary, clean_ids
from tfrec.data.log import Log
from tfrec.data.mapped import stored
from tfrec.data.returns import apply_returns, undo_returns
from tfrec.data.tables import unique_rows

if TYPE_CHECKING:
    from tfrec.data.encoded import EncodedData


def with_dataset(data: "EncodedData", more: Dataset) -> "EncodedData":
    data.check_columns(more)
    _check_features(data, more)
    log, forgotten = admitted(data, more.log)
    # Only these rows bring ids and values. On returns, shops write notes such as "damaged".
    bought = log.take(log.weights > 0)
    of_users = bought.take(~bought.guest)

    resent = _resent(data, bought)
    user_table, user = more.users, data.columns.user
    if user_table is not None and len(forgotten):
        gone = Vocabulary.of(forgotten).encode(user_table[user]) > 0
        user_table = user_table[~gone | user_table[user].isin(of_users.frame[user]).to_numpy()]
    users = data.users.expecting(None, [], more.logged_user_columns)
    users = users.grow(of_users.frame, user_table)
    users = _with_logged_values(users, of_users, resent[~bought.guest], user_table, data, "user")

    items = data.items.expecting(more.item_name, more.item_attributes, more.logged_item_columns)
    items = items.grow(bought.frame, more.items).grow(more.links, None)
    items = _with_logged_values(items, bought, resent, more.items, data, "item")

    grown = replace(
        data,
        users=users,
        items=items,
        context=data.context.grow(of_users.frame, "events")[0] if len(of_users) else data.context,
        graph=data.graph.grow(more.graph, more.links, items.vocabulary),
        shuffled=data.shuffled or more.shuffled,
    )
    return with_rows(grown, log)[0]


def with_items(data: "EncodedData", table: pd.DataFrame) -> "EncodedData":
    table = unique_rows(table, data.columns.item, data.items.described)
    items = data.items.grow(None, table)
    if len(items) == len(data.items) and not table.columns.isin(items.described).any():
        warnings.warn(
            f"The items table changes nothing: it has no new item, and none of its columns "
            f"{table.columns.tolist()} is a feature, name or attribute of {items.described}.",
            stacklevel=2,
        )
    return replace(data, items=items)


def admitted(data: "EncodedData", log: Log) -> tuple[Log, pd.Series]:
    """The log on the data's own clock and without forgotten events, and the users of those."""
    if log.columns.dated != data.columns.dated:
        log = replace(log, columns=data.columns, parsed=parse_columns(log.frame, data.columns))
    forgotten = np.zeros(len(log), bool)
    if len(data.forgotten):
        rows = log.take(~log.guest)
        ids = clean_ids(rows.frame[data.columns.user])
        users = data.users.vocabulary.encode(ids)
        items = data.items.vocabulary.encode(rows.frame[data.columns.item])
        forgotten[~log.guest] = data.forgotten.matches(ids, users, items, rows.parsed)
    if forgotten.any():
        warnings.warn(f"Left out {forgotten.sum():,} old events of forgotten users.", stacklevel=2)
    return log.take(~forgotten), log.frame[data.columns.user][forgotten]


def with_rows(data: "EncodedData", log: Log) -> tuple["EncodedData", np.ndarray]:
    """The data with a log's events, guests and returns, and a mask of its events among all."""
    users, items = _indices(data, log)
    known = (users > 0) & (items > 0)
    if not known[log.is_event].all():
        raise ValueError(
            "The data has users or items that the model does not know. "
            "Use model = model.extend(data), and then model.fit()."
        )
    rows = Events(
        users, items, log.parsed, data.context.encode(log.frame), np.zeros(len(log), bool)
    )
    guests = data.guests.merge(rows.take(log.guest & (log.weights > 0) & (items > 0)))[0]
    # A return by an unknown user, or of an unknown item, has no purchase to cancel.
    usable = known & (log.weights != 0)
    rows = rows if usable.all() else rows.take(usable)

    events, positions = undo_returns(data.events, data.ledger).merge(rows)
    given, ledger = marked(positions, len(events)), data.ledger
    if len(ledger) or (log.weights < 0).any():
        before = data.events.columns.get("weight", np.zeros(0))
        events, ledger, left = apply_returns(events, before)
        given = given[left]
    return replace(data, events=events, guests=guests, ledger=ledger), given


def _indices(data: "EncodedData", log: Log) -> tuple[np.ndarray, np.ndarray]:
    """Each row's user and item, with 0 for a guest or an unknown id."""
    users = np.zeros(len(log), np.int32)
    ids = log.frame[data.columns.user]
    users[~log.guest] = data.users.vocabulary.encode(ids[~log.guest] if log.guest.any() else ids)
    return stored(users), data.items.vocabulary.encode(log.frame[data.columns.item])


def _resent(data: "EncodedData", log: Log) -> np.ndarray:
    """Marks the rows whose logged values the data has had. Only times can tell."""
    if "time" not in data.events.columns or not (data.users.logged or data.items.logged):
        return np.zeros(len(log), bool)
    start = log.times.min(initial=np.inf) - 1  # a finer unit may put a row a moment after its twin
    events, ledger, guests = (
        rows.take(rows.columns["time"] > start) if len(rows) else rows
        for rows in (data.events, data.ledger, data.guests)
    )
    users, items = _indices(data, log)
    users[(users == 0) & ~log.guest] = len(data.users)  # a new user is no guest
    no_context = sparse.csr_array((len(log), 1))
    given = Events(users, items, log.parsed, no_context, np.zeros(len(log), bool))
    return undo_returns(events, ledger).append(guests).twins(given) >= 0


def _with_logged_values(
    entities: Entities,
    log: Log,
    resent: np.ndarray,
    table: pd.DataFrame | None,
    data: "EncodedData",
    side: str,
) -> Entities:
    """Gives each user or item its latest values in the log, unless the data has a later row.

    A row that is sent again is no news, and must not undo what a table has changed since.
    """
    key = entities.vocabulary.name
    names = [
        name
        for name in entities.logged
        if name in log.frame.columns and (table is None or name not in table.columns)
    ]
    if not names:
        return entities
    newest = np.full(len(entities), -np.inf)
    if "time" in data.events.columns:
        for held in (data.events, data.guests):
            np.maximum.at(newest, getattr(held, side), held.columns["time"])
    read_before = [name for name in names if name in getattr(data, f"{side}s").logged]
    found = [*log.take(~resent).latest_values(key, read_before)] if read_before else []
    if added := [name for name in names if name not in read_before]:
        found += log.latest_values(key, added)
    for values, times in found:
        current = times >= newest[entities.vocabulary.encode(values[key])]
        entities = entities.grow(None, values[current])
    return entities


def _check_features(data: "EncodedData", more: Dataset) -> None:
    for given, known in (
        (more.item_features, data.items.fields),
        (more.user_features, data.users.fields),
        (more.context, data.context),
    ):
        for name, feature in given.items():
            if known.features.get(name) != feature:
                raise ValueError(
                    f"The feature {name!r} is {feature} in the new data, but the model was "
                    f"built with {known.features}. Build a new model to change features."
                )
