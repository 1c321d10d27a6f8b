"""Reading the files that a command names, with its options and those that the model remembers."""

import json
import re
import zipfile
from argparse import Namespace
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from tfrec.files import read_table
from tfrec.files.paths import local_path

_SIDE_TABLES = ("items", "users", "graph", "links")
TABLES = ("events", "history", "pairs", *_SIDE_TABLES)
_MEMBER = "reading.json"  # of a .keras file
_DETECTED_ENCODINGS = ("utf-8", "utf-16", "latin-1")


class Tables:
    """A command's input files.

    Attributes:
        options: By table, the arguments of `read_table` that it was last read with.
    """

    def __init__(self, arguments: Namespace) -> None:
        self.arguments = arguments
        self.options: dict[str, dict[str, Any]] = {}
        self.filtered_rows = 0
        if "model" in arguments:
            with zipfile.ZipFile(local_path(arguments.model)) as archive:
                if _MEMBER in archive.namelist():
                    self.options = json.loads(archive.read(_MEMBER))

    def __contains__(self, table: str) -> bool:
        return bool(vars(self.arguments).get(table))

    def store_in(self, model_file: Path) -> None:
        """Lets later commands read files like these with no options."""
        with zipfile.ZipFile(model_file, "a") as archive:
            archive.writestr(_MEMBER, json.dumps(self.options))

    def read(
        self,
        table: str,
        kinds: Mapping[str, str | None],
        optional: Sequence[str] = (),
        rating: str | None = None,
    ) -> pd.DataFrame:
        path, earlier = getattr(self.arguments, table), self.options.get(table, {})
        # What the rows mean stays as it was. How they are written may change from file to file,
        # so those options serve only for a file that can't be read without them.
        lasting = ["missing", "filter"]
        lasting += [] if earlier.get("encoding") in _DETECTED_ENCODINGS else ["encoding"]
        options = {x: earlier[x] for x in lasting if x in earlier}
        options |= self._given(table, list(kinds), rating)
        read = partial(read_table, path, kinds, optional=optional, mapped=table == "events")
        try:
            frame = read(**options)
        except ValueError as error:
            if "`filter` must" in str(error) and self.arguments.filter is None:
                raise ValueError(
                    f"{error} The model remembers the filter {options['filter']!r}. To read every "
                    "row, give --filter ''."
                ) from error
            if earlier.keys() <= options.keys():
                raise
            frame = read(**earlier | options)
        found, frame.attrs = frame.attrs, {}
        self.filtered_rows += found["filtered_rows"]
        self.options[table] = earlier | options
        if found["dayfirst"] is not None:
            self.options[table]["dayfirst"] = found["dayfirst"]
        return frame

    def _given(self, table: str, columns: list[str], rating: str | None) -> dict[str, Any]:
        arguments, is_side = self.arguments, table in _SIDE_TABLES
        names, sep = (_for_table(x, table, not is_side) for x in (arguments.names, arguments.sep))
        missing = {name: _missing(arguments.missing, name) for name in columns}
        if arguments.unrated and not is_side:
            if rating is None:
                raise ValueError("--unrated needs a rating column. Give --rating, or --missing.")
            missing[rating] += arguments.unrated
        options = {
            "names": names and [name.strip() for name in names.split(",")],
            "sep": "\t" if sep in (r"\t", "tab") else sep,
            "encoding": _for_table(arguments.encoding, table, True),
            "missing": missing if any(missing.values()) else None,
            "filter": arguments.filter if table == self._main_table() else None,
            "dayfirst": arguments.dayfirst,
            "decimal": arguments.decimal,
        }
        return {name: value for name, value in options.items() if value is not None}

    def _main_table(self) -> str:
        return next(table for table in TABLES if table in self)

    @contextmanager
    def naming(self, *tables: str) -> Iterator[None]:
        """Puts the files' names before an error in their contents."""
        try:
            yield
        except (ValueError, TypeError) as error:
            given = [getattr(self.arguments, x) for x in tables or TABLES if x in self]
            names = [x if isinstance(x, str) else x[0] + " ..." * (len(x) > 1) for x in given]
            raise ValueError(f"{', '.join(names)}: {error}" if names else error) from error


def _for_table(values: list[str], table: str, takes_plain: bool) -> str | None:
    """The last of the values that are TABLE=VALUE for this table, or else the last plain one."""
    own = [x.partition("=")[2] for x in values if x.startswith(f"{table}=")]
    plain = [x for x in values if takes_plain and not re.match(f"({'|'.join(TABLES)})=", x)]
    return next(reversed(plain + own), None)


def _missing(values: list[str], column: str) -> list[str]:
    pairs = (value.rpartition("=") for value in values)
    return [value for name, _, value in pairs if name.casefold() in ("", str(column).casefold())]
