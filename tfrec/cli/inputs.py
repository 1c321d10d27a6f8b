"""From a command's files to a `Dataset`, or to rows for a model."""

import json
import warnings
from argparse import Namespace
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from tfrec.cli import words
from tfrec.cli.tables import Tables
from tfrec.data.columns import ROLES, Columns
from tfrec.data.dataset import Dataset
from tfrec.data.encoded import EncodedData
from tfrec.data.features import Feature, Number, Vector
from tfrec.data.graph import PARTS
from tfrec.data.ids import is_text
from tfrec.data.log import RowsSetAside

_ROLE_KINDS = {"user": "id", "item": "id", "rating": "number", "weight": "number"}
_ROLE_KINDS |= {"time": "time", "order": "text"}


@dataclass(frozen=True)
class Layout:
    """How to read each column. `text_columns` must be strings, whatever they look like."""

    tables: Tables
    columns: Columns
    features: Mapping[str, Feature]
    text_columns: Sequence[str] = field(default_factory=list)

    @classmethod
    def of_model(cls, tables: Tables, data: EncodedData) -> "Layout":
        sides, attributes = (data.users, data.items), data.items.attributes
        text = [side.vocabulary.name for side in sides if is_text(side.vocabulary.ids)]
        text += [name for name in attributes if attributes[name].dtype.kind == "O"]
        text += [] if data.items.names is None else [data.items.names.name]
        features = data.users.fields.features | data.items.fields.features | data.context.features
        return cls(tables, data.columns, features, text)

    def read(self, table: str, needed: Sequence[str], optional: Sequence[str] = ()) -> pd.DataFrame:
        kinds = {name: self._kind(name) for name in (*needed, *optional)}
        lacking = [name for name in optional if name not in needed]
        rating = self.columns.rating
        if rating is not None and table in ("events", "history", "pairs") and rating not in kinds:
            kinds[rating], lacking = "number", [*lacking, rating]
        frame = self.tables.read(table, kinds, lacking, rating)
        for name in frame:
            if isinstance(self.features.get(name), Vector) and frame[name].dtype == "str":
                frame[name] = self._vectors(table, frame[name])
        return frame

    def events(self, table: str, needed: Sequence[str], more: Sequence[str] = ()) -> pd.DataFrame:
        """The columns of the `needed` roles, and those of the others and of `more` if present."""
        names = self.columns.by_role()
        return self.read(table, [names[x] for x in needed if x in names], [*names.values(), *more])

    def graph(self) -> dict[str, pd.DataFrame]:
        item = self.columns.item
        kinds: dict[str, Any] = {
            "graph": dict.fromkeys(PARTS, "text"),
            "links": {item: self._kind(item), "entity": "text"},
        }
        return {x: self.tables.read(x, kinds[x]) for x in kinds if x in self.tables}

    def _kind(self, name: str) -> str | None:
        roles = {column: role for role, column in self.columns.by_role().items()}
        if name in self.text_columns:
            return "text"
        if name in roles:
            return _ROLE_KINDS.get(roles[name])
        return "text" if not isinstance(self.features.get(name, Number()), Number) else None

    def _vectors(self, table: str, cells: pd.Series) -> pd.Series:
        with self.tables.naming(table):
            try:
                return cells.map(json.loads, na_action="ignore")
            except ValueError as error:
                raise ValueError(f"{cells.name!r} must hold vectors like [0.1, 0.2].") from error


def training_data(arguments: Namespace, tables: Tables) -> tuple[Dataset, Layout]:
    columns = Columns(**{role: getattr(arguments, role) for role in ROLES})
    given = (arguments.item_feature, arguments.user_feature, arguments.context)
    of_items, of_users, context = (dict(map(words.feature, specs)) for specs in given)
    named = [arguments.item_name] if arguments.item_name else []
    attributes = [name for text in arguments.item_attribute for name in text.split(",")]
    described = {"items": [*of_items, *named, *attributes], "users": list(of_users)}
    if "items" in tables and not described["items"]:
        raise ValueError(
            "Name the columns of --items to use, with --item-feature, --item-name or "
            "--item-attribute, as in --item-feature 'genres:category:|'."
        )
    text = [name for name in named if name != columns.item]
    layout = Layout(tables, columns, of_users | of_items | context, text)

    keys = {"items": columns.item, "users": columns.user}
    sides = {x: layout.read(x, [keys[x]], described[x]) for x in keys if x in tables}
    logged = [name for x in keys if x not in sides for name in described[x]]
    elsewhere = [name for x in sides for name in described[x] if name not in sides[x]]
    events = layout.read("events", [*columns.by_role().values(), *context, *logged], elsewhere)
    for side, table in sides.items():
        if lacking := [x for x in described[side] if x not in table and x not in events]:
            layout.read(side, [keys[side], *lacking])  # its error lists the table's columns

    settings: dict[str, Any] = columns.by_role() | sides | layout.graph()
    with tables.naming(), _without_row_warning():
        data = Dataset(
            events,
            min_rating=arguments.min_rating,
            item_features=of_items,
            item_name=arguments.item_name,
            item_attributes=attributes,
            user_features=of_users,
            context=context,
            **settings,
        )
    return data, layout


def further_data(tables: Tables, data: EncodedData) -> tuple[Dataset | None, pd.DataFrame | None]:
    """The events with any users and graph, and the items, that `update` was given."""
    layout, columns = Layout.of_model(tables, data), data.columns
    items = None
    if "items" in tables:
        items = layout.read("items", [columns.item], data.items.described)
    more = layout.graph()
    if "users" in tables:
        more["users"] = layout.read("users", [columns.user], data.users.described)
    needed = [*columns.by_role().values(), *data.context.features]
    if "events" in tables:
        events = layout.read("events", needed, [*data.items.logged, *data.users.logged])
    elif more:
        events = pd.DataFrame(columns=list(dict.fromkeys(needed)))
    else:
        return None, items
    with tables.naming(), _without_row_warning():
        return data.as_dataset(events, **more), items


def list_options(arguments: Namespace, layout: Layout, data: EncodedData | Dataset) -> dict:
    """The options of `recommend` and `evaluate` that the user gave."""
    options = words.moment(arguments) | words.rules(arguments, data)
    if "history" in layout.tables:
        context = data.context if isinstance(data, Dataset) else data.context.features
        options["history"] = layout.events("history", ["item"], list(context))
    return options


def print_report(data: Dataset, tables: Tables) -> None:
    filtered = f"; --filter left out {tables.filtered_rows:,} more" if tables.filtered_rows else ""
    print(f"Read {data.report}{filtered}.")


def _without_row_warning() -> warnings.catch_warnings:
    """The report says the same."""
    return warnings.catch_warnings(action="ignore", category=RowsSetAside)
