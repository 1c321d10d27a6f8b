"""Checks on the tables and features that come with a log."""

import warnings
from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd

from tfrec.data.columns import get_column, plain_name, refuse_cells
from tfrec.data.features import Feature
from tfrec.data.graph import PARTS
from tfrec.data.ids import Vocabulary, clean_ids, tidy_ids

# Lists have these columns beside the user, the item and the item's name.
LIST_COLUMNS = (
    "score",
    "rank",
    "similar",
    "reason",
    "reason_kind",
    "reason_item",
    "reason_item_2",
    "reason_feature",
    "reason_value",
    "reason_days",
)
# `explain` has these beside the item's name.
EXPLAIN_COLUMNS = ("part", "contribution", "value", "attention")


def refuse_list_columns(user: str, item: str, item_name: str | None) -> None:
    for role, name, taken in (
        ("user", user, LIST_COLUMNS),
        ("item", item, LIST_COLUMNS),
        ("item_name", item_name, (*LIST_COLUMNS, *EXPLAIN_COLUMNS, user)),
    ):
        if name in taken:
            raise ValueError(
                f"The {role.replace('_', ' ')} column can't be called {name!r}, because lists or "
                f"explanations have a column of that name. Rename it, to '{name}_{role}' say."
            )


def checked_features(features: Mapping[str, Feature] | None) -> dict[str, Feature]:
    if features is not None and not isinstance(features, Mapping):
        raise TypeError(f"Features must be a dict of column: feature. Received: {features!r}")
    for name, feature in (features or {}).items():
        if not isinstance(feature, Feature):
            raise TypeError(
                f"The feature {name!r} must be Category(), Number(), Text() or Vector(). "
                f"Received: {feature!r}"
            )
    return {plain_name(name): feature for name, feature in (features or {}).items()}


def logged_columns(
    names: Iterable[str], table: pd.DataFrame | None, events: pd.DataFrame, side: str
) -> list[str]:
    """Those of the named columns that the table lacks, and that the events must therefore have."""
    logged = []
    for name in dict.fromkeys(names):
        if table is not None and (name in table.columns or name not in events.columns):
            get_column(table, name, f"{side} table")
        else:
            where = "events" if table is not None else f"events, and no {side} table was given"
            get_column(events, name, where)
            logged.append(name)
    return logged


def unique_rows(table: pd.DataFrame, key: str, names: Iterable[str]) -> pd.DataFrame:
    """A table with one row for each id. Repeated rows must agree in the named columns."""
    ids = get_column(table, key, f"table of {key!r}")
    table = table.copy(deep=False)
    table[key] = tidy_ids(ids, np.zeros(len(ids), bool))
    indices = pd.Index(pd.factorize(table[key])[0])
    repeated = indices.duplicated(keep=False)
    if repeated.any():
        compared = [name for name in dict.fromkeys(names) if name in table.columns and name != key]
        cells = table[repeated][compared].map(lambda cell: repr(np.asarray(cell).tolist()))
        rows = pd.DataFrame(np.column_stack([indices[repeated], cells.to_numpy(object)]))
        conflict = np.zeros(len(table), bool)
        conflict[repeated] = indices[repeated].duplicated() & ~rows.duplicated().to_numpy()
        refuse_cells(ids, conflict, "repeats an id with other features")
    return table[~indices.duplicated()]


def check_overlap(ids: pd.Series, table_ids: pd.Series, has_features: bool) -> None:
    """Refuses ids of two types, and warns of a table that describes none of the events' ids."""
    known = Vocabulary.of(table_ids).encode(ids)
    if has_features and len(ids) and len(table_ids) and not known.any():
        warnings.warn(
            f"No {ids.name!r} of the events is in its table, so none has features.", stacklevel=4
        )


def checked_graph(
    graph: pd.DataFrame | None, links: pd.DataFrame | None, item: str
) -> tuple[pd.DataFrame | None, pd.DataFrame | None]:
    for frame, table, names in ((graph, "graph", PARTS), (links, "links", (item, "entity"))):
        if frame is not None:
            for name in names:
                clean_ids(get_column(frame, name, table))
    return (None if graph is None else graph.copy(), None if links is None else links.copy())
