"""From a command's arguments and files to a `Dataset`."""

import json
from argparse import Namespace
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from tfrec.data.columns import ROLES, Columns
from tfrec.data.dataset import Dataset
from tfrec.data.encoded import EncodedData
from tfrec.data.features import KINDS, Category, Feature, Number, Vector
from tfrec.data.graph import PARTS
from tfrec.data.ids import PLAIN_INTEGER, Vocabulary, is_text
from tfrec.files import read_table

_ROLE_KINDS = {"rating": "number", "weight": "number", "time": "time"}


@dataclass(frozen=True)
class Layout:
    """What to read from the files. `text_ids` are the id columns that must be strings."""

    columns: Columns
    item_features: Mapping[str, Feature]
    user_features: Mapping[str, Feature]
    context: Mapping[str, Feature]
    text_ids: Sequence[str] = field(default_factory=list)

    @classmethod
    def of_arguments(cls, arguments: Namespace) -> "Layout":
        columns = Columns(**{role: getattr(arguments, role, None) for role in ROLES})
        given = (arguments.item_feature, arguments.user_feature, arguments.context)
        of_items, of_users, context = (dict(map(_feature, specs)) for specs in given)
        layout = cls(columns, of_items, of_users, context)
        for side, features in (("item", layout.item_features), ("user", layout.user_features)):
            if features and not getattr(arguments, f"{side}s"):
                raise ValueError(f"--{side}-feature needs --{side}s, the file that has the column.")
        if arguments.items and not layout.item_features:
            raise ValueError(
                "Name the columns of --items to use, as in --item-feature 'genres:category:|'."
            )
        return layout

    @classmethod
    def of_model(cls, data: EncodedData) -> "Layout":
        text_ids = [
            side.vocabulary.name
            for side in (data.users, data.items)
            if is_text(side.vocabulary.ids)
        ]
        return cls(
            data.columns,
            data.items.fields.features,
            data.users.fields.features,
            data.context.features,
            text_ids,
        )

    def _id(self, name: str) -> dict[str, str]:
        return {name: "text" if name in self.text_ids else "id"}

    def events(self, path: str, arguments: Namespace, optional: Sequence[str] = ()) -> pd.DataFrame:
        """`optional` lists the roles that the file may lack; then it may lack the context too."""
        roles = self.columns.by_role()
        kinds = {name: _ROLE_KINDS.get(role) for role, name in roles.items()}
        kinds |= self._id(roles["user"]) | self._id(roles["item"])
        absent = [
            *(roles[role] for role in optional if role in roles),
            *(self.context if optional else ()),
        ]
        return _read(
            path,
            kinds,
            self.context,
            arguments,
            optional=absent,
            names=arguments.names,
            sep=arguments.sep,
        )

    def tables(self, arguments: Namespace) -> dict[str, Any]:
        """The tables that the arguments name, and their features, as arguments of `Dataset`."""
        tables: dict[str, Any] = {"context": self.context}
        for side, name, features in (
            ("item", self.columns.item, self.item_features),
            ("user", self.columns.user, self.user_features),
        ):
            if path := getattr(arguments, f"{side}s"):
                tables |= {
                    f"{side}s": _read(path, self._id(name), features, arguments),
                    f"{side}_features": features,
                }
        if arguments.graph:
            tables["graph"] = _read(arguments.graph, dict.fromkeys(PARTS, "text"), {}, arguments)
        if arguments.links:
            tables["links"] = _read(
                arguments.links, self._id(self.columns.item) | {"entity": "text"}, {}, arguments
            )
        return tables

    def dataset(self, events: pd.DataFrame, arguments: Namespace, **more: Any) -> Dataset:
        settings: dict[str, Any] = self.tables(arguments) | self.columns.by_role() | more
        with naming(arguments.events, arguments.items, arguments.users):
            return Dataset(events, **settings)


def _read(
    path: str,
    kinds: Mapping[str, str | None],
    features: Mapping[str, Feature],
    arguments: Namespace,
    **options: Any,
) -> pd.DataFrame:
    columns = {
        name: None if isinstance(feature, Number) else "text" for name, feature in features.items()
    } | dict(kinds)
    shared = {name: getattr(arguments, name) for name in ("encoding", "dayfirst", "decimal")}
    frame = read_table(path, columns, **shared, **options)
    for name, feature in features.items():
        if isinstance(feature, Vector) and name in frame and frame[name].dtype == "str":
            with naming(f"{path}, column {name!r}, where vectors such as [0.1, 0.2] are needed"):
                frame[name] = frame[name].map(json.loads, na_action="ignore")
    return frame


def _feature(spec: str) -> tuple[str, Feature]:
    name, kind, sep = [*spec.split(":", 2), "", ""][:3]
    kind = kind.capitalize() or "Category"
    if kind not in KINDS or (sep and kind != "Category"):
        raise ValueError(
            f"The feature {spec!r} is not COLUMN, COLUMN:category:SEPARATOR, COLUMN:number, "
            "COLUMN:text or COLUMN:vector."
        )
    return name, Category(sep) if sep else KINDS[kind]()


def ids(texts: Sequence[str], vocabulary: Vocabulary) -> list[Any]:
    """Ids from the command line, in the model's type."""
    if is_text(vocabulary.ids):
        return list(texts)
    for text, plain in zip(
        texts, pd.Index(texts, dtype="str").str.fullmatch(PLAIN_INTEGER), strict=True
    ):
        if not plain:
            raise ValueError(
                f"The ids of {vocabulary.name!r} are integers, and {text!r} is not one."
            )
    return [int(text) for text in texts]


@contextmanager
def naming(*sources: str | Path | None) -> Iterator[None]:
    """Puts the files' names before an error in their contents."""
    try:
        yield
    except (ValueError, TypeError) as error:
        raise ValueError(f"{', '.join(str(x) for x in sources if x)}: {error}") from error
