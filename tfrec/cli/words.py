"""What users type: ids, features, rules, models and their settings."""

import ast
import inspect
import re
from argparse import Namespace
from collections.abc import Sequence
from functools import partial
from typing import Any

import pandas as pd

from tfrec.data.dataset import Dataset
from tfrec.data.encoded import EncodedData
from tfrec.data.features import KINDS, Category, Feature
from tfrec.data.ids import PLAIN_INTEGER, is_text
from tfrec.files.headers import key
from tfrec.models import MODELS

_FEATURE = re.compile(rf"(?i)(.+?)(?::({'|'.join(KINDS)})|:category:(.+))?")
_BOUNDS = {">=": "min", "<=": "max"}


def feature(text: str) -> tuple[str, Feature]:
    """COLUMN[:KIND[:SEPARATOR]], where the column's own name may have colons."""
    name, kind, sep = _parts(_FEATURE, text, "A feature", "plot:text or 'genres:category:|'")
    return name, Category(sep) if sep else KINDS[(kind or "category").capitalize()]()


def ids(texts: Sequence[str], known: pd.Index, column: str) -> list[Any]:
    """Ids in the type of the known ones."""
    found = [piece for text in texts for piece in _split(text, known)]
    if is_text(known):
        return found
    for text in found:
        if not re.fullmatch(rf"({PLAIN_INTEGER})(\.0)?", text):
            raise ValueError(f"The ids of {column!r} are integers, and {text!r} is not one.")
    return [int(text.removesuffix(".0")) for text in found]


def user_ids(texts: Sequence[str], data: EncodedData) -> list[Any]:
    return ids(texts, data.users.vocabulary.ids, data.columns.user)


def item_ids(texts: Sequence[str], data: EncodedData | Dataset) -> list[Any]:
    name = data.columns.item
    if isinstance(data, Dataset):
        return ids(texts, pd.Index(data.log.frame[name].unique()), name)
    return ids(texts, data.items.vocabulary.ids, name)


def _split(text: str, known: pd.Index) -> list[str]:
    """Splits at commas, unless they may be part of one value."""
    if "," not in text or text in known:
        return [text]
    pieces = [x if x in known else x.strip() for x in text.split(",") if x.strip()]
    has_commas = is_text(known) and known.str.contains(",", regex=False).any()
    return [text] if has_commas and not all(x in known for x in pieces) else pieces


def moment(arguments: Namespace) -> dict[str, Any]:
    at = vars(arguments).get("at")
    return ({"exclude_seen": False} if arguments.keep_seen else {}) | ({"at": at} if at else {})


def rules(arguments: Namespace, data: EncodedData | Dataset) -> dict[str, Any]:
    """The allow and deny lists, `where`, `at_most` and `boost` that were given."""
    where: dict[str, Any] = {}
    for text in arguments.where or ():
        examples = "brand=a,b, 'price>=5' or 'price<=20'"
        name, sign, value = _parts("([^<>!=]+)(=|>=|<=)([^=].*)", text, "--where", examples)
        rule = where.setdefault(name, [] if sign == "=" else {})
        if isinstance(rule, list) != (sign == "="):
            raise ValueError(f"--where gives both values and a range for {name!r}. Keep one.")
        if sign == "=":
            rule += _split(value, _values(data, name))
        else:
            rule[_BOUNDS[sign]] = value
    caps = [_parts(r"(.+)= *(\d+)", x, "--at-most", "brand=2") for x in arguments.at_most or ()]
    boost: dict[str, dict[str, float]] = {}
    for text in arguments.boost or ():
        name, value, factor = _parts(r"(.+?)=(.+): *(\d*\.?\d+)", text, "--boost", "brand=a:2")
        boost.setdefault(name, {})[value] = float(factor)
    options = {x: item_ids(vars(arguments)[x] or (), data) for x in ("candidates", "exclude")}
    given = {"where": where, "at_most": {name: int(n) for name, n in caps}, "boost": boost}
    return {name: value for name, value in {**options, **given}.items() if value}


def _values(data: EncodedData | Dataset, attribute: str) -> pd.Index:
    frames = [data.items, data.log.frame] if isinstance(data, Dataset) else [data.items.attributes]
    cells = next((x[attribute] for x in frames if x is not None and attribute in x), pd.Series())
    return pd.Index(cells.explode().dropna().unique(), dtype="str")


def _parts(pattern: str | re.Pattern, text: str, what: str, example: str) -> list[str]:
    if not (match := re.fullmatch(pattern, text)):
        raise ValueError(f"{what} is written like {example}. Received: {text!r}")
    return [(part or "").strip() or part for part in match.groups()]


def shard(text: str | None) -> tuple[int, ...]:
    return tuple(map(int, _parts(r"(\d+)/(\d+)", text or "1/1", "--shard", "2/8")))


def model_builder(
    name: str, settings: Sequence[str] = (), tags: str | None = None, seed: int = 0
) -> partial:
    """The model's class with its settings. One that has no use for tags or a seed gets none."""
    kind = {key(known): x for known, x in MODELS.items()}.get(key(name.replace("-", "")))
    if kind is None:
        raise ValueError(f"There is no model {name!r}. There are: {', '.join(MODELS).lower()}")
    known = [x for x in list(inspect.signature(kind.__init__).parameters)[2:] if x != "kwargs"]
    given = dict(map(_setting, settings))
    if unknown := given.keys() - known:
        raise ValueError(
            f"{kind.__name__} has no argument {unknown.pop()!r}. It has: {', '.join(known)}"
        )
    shared = {x: value for x, value in (("tags", tags), ("seed", seed)) if value and x in known}
    return partial(kind, **shared | given)


def _setting(text: str) -> tuple[str, Any]:
    name, value = _parts("(.+?)=(.*)", text, "--set", "dim=64")
    spelled = {"true": "True", "false": "False"}.get(value, value)
    try:
        return name, ast.literal_eval(spelled)
    except (ValueError, SyntaxError):
        return name, value
