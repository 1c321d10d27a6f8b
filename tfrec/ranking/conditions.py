"""The arguments `where`, `at_most` and `boost`, as a flat list of conditions for each row."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import tensorflow as tf

from tfrec.data.columns import as_frame, get_column
from tfrec.data.entities import Entities
from tfrec.data.features import label
from tfrec.data.ids import Vocabulary, positions_in
from tfrec.data.times import to_seconds
from tfrec.ranking.attributes import ORDERED, Attribute, attribute_kinds
from tfrec.ranking.lists import Lists
from tfrec.ranking.request import CONDITION_KINDS, Conditions
from tfrec.ranking.rules import MAX_BOOST, AttributeTables

Kinds = Mapping[Any, str]  # see `attribute_kinds`
PAIRS_AT_ONCE = 1_024  # each takes memory for every value of an attribute
_FLAG_SPELLINGS = {"yes": "true", "1": "true", "no": "false", "0": "false"}


class Condition(NamedTuple):
    """One of `CONDITION_KINDS`, on a named attribute. See `Conditions`."""

    kind: str
    attribute: Any
    value: str = ""
    number: float = 0.0


class RowConditions(NamedTuple):
    """The distinct sets of conditions in a call, and which of them each row has."""

    sets: list[tuple[Condition, ...]]
    set_of_row: np.ndarray

    @classmethod
    def of(cls, kinds: Kinds, asked: pd.Series, **rules: Any) -> "RowConditions | None":
        """Reads `where`, `at_most` and `boost`, or gives None if they say nothing.

        Each is a dict for everyone, or a DataFrame of the asked ids and a column per attribute.
        """
        rules = {name: as_frame(given) for name, given in rules.items() if given is not None}
        frames = {name: x for name, x in rules.items() if isinstance(x, pd.DataFrame)}
        shared = [
            c for name, x in rules.items() if name not in frames for c in _read(kinds, name, x)
        ]
        if not frames:
            return cls([tuple(shared)], np.zeros(len(asked), int)) if shared else None
        vocabulary = Vocabulary.of(asked)
        own: list[tuple[Condition, ...]] = [tuple(shared)] * len(vocabulary)
        for name, frame in frames.items():
            owners = vocabulary.encode(get_column(frame, asked.name, f"table given as {name}"))
            for attribute, cells in frame.drop(columns=asked.name).items():
                _kind_of(kinds, attribute)
                read: dict[str, tuple[Condition, ...]] = {}
                used = (owners > 0) & cells.notna().to_numpy()
                for owner, cell in zip(owners[used].tolist(), cells[used].tolist(), strict=True):
                    key = repr(cell.tolist() if hasattr(cell, "tolist") else cell)
                    if key not in read:
                        read[key] = tuple(_read(kinds, name, {attribute: cell}))
                    own[owner] += read[key]
        numbers: dict[tuple[Condition, ...], int] = {}
        set_of_owner = np.array([numbers.setdefault(x, len(numbers)) for x in own])
        return cls(list(numbers), set_of_owner[vocabulary.encode(asked)]) if any(numbers) else None

    @property
    def flat(self) -> list[Condition]:
        return [condition for conditions in self.sets for condition in conditions]

    def lists(self, columns: dict[str, np.ndarray]) -> Lists:
        """Gives each row its entries of columns that follow `flat`."""
        lengths = np.array(list(map(len, self.sets)))
        starts = np.cumsum(lengths) - lengths
        return Lists(starts[self.set_of_row], lengths[self.set_of_row], columns)

    def numbered(self, attributes: Mapping[Any, Attribute]) -> Lists:
        """The lists whose columns are the fields of `Conditions`."""
        names, flat = list(attributes), self.flat
        codes = [
            (
                CONDITION_KINDS.index(x.kind) + 1,
                names.index(x.attribute) + 1,
                _code(attributes[x.attribute], x),
            )
            for x in flat
        ]
        columns = (*np.array(codes, np.int32).T, np.array([x.number for x in flat]))
        return self.lists(dict(zip(Conditions._fields, columns, strict=True)))


def passing(items: Entities, where: Any, users: pd.Series, indices: np.ndarray) -> np.ndarray:
    """Marks the pairs of a user's id and an item's index that `where` lets into a list.

    Retired items never pass.
    """
    on_offer = ~items.retired[indices]
    found = RowConditions.of(attribute_kinds(items.attributes), users, where=where)
    if found is None or not len(users):
        return on_offer
    tables = AttributeTables(items.attributes)
    if len(found.sets) == 1:  # one row of conditions then serves every pair
        batches = [(np.arange(1), indices[None])]
    else:
        parts = np.array_split(np.arange(len(users)), -(-len(users) // PAIRS_AT_ONCE))
        batches = [(rows, indices[rows, None]) for rows in parts]
    lists, passes = found.numbered(tables.attributes), []
    for rows, listed in batches:
        conditions = Conditions(**{n: tf.constant(x) for n, x in lists.pad(rows).items()})
        mask = tables.mask(conditions, tf.constant(listed)).numpy()
        passes.append(np.broadcast_to(mask == 0, listed.shape).ravel())
    return on_offer & np.concatenate(passes)


def _code(attribute: Attribute, condition: Condition) -> int:
    if not condition.value:
        return 0
    if condition.value in attribute.labels:  # much quicker than the general search
        return attribute.labels.get_loc(condition.value) + 1
    position = positions_in(attribute.labels, pd.Index([condition.value]))[0]
    if position < 0:
        examples = ", ".join(map(repr, attribute.labels[:5]))
        raise ValueError(
            f"No item has the value {condition.value!r} of the attribute {condition.attribute!r}. "
            f"Its values include: {examples}"
        )
    return position + 1


def _kind_of(kinds: Kinds, attribute: Any) -> str:
    if attribute not in kinds:
        raise ValueError(
            f"The items have no attribute {attribute!r}. A rule may use the columns that the "
            f"Dataset had as item_attributes, which are {list(kinds)}."
        )
    return kinds[attribute]


def _read(kinds: Kinds, argument: str, rules: Any) -> Iterator[Condition]:
    if not isinstance(rules, Mapping):
        raise TypeError(
            f"{argument} must be a dict by attribute or a DataFrame. Received: {rules!r}"
        )
    read = {"where": _read_where, "at_most": _read_at_most, "boost": _read_boost}[argument]
    for attribute, rule in rules.items():
        yield from read(attribute, _kind_of(kinds, attribute), rule)


def _read_where(attribute: Any, kind: str, rule: Any) -> list[Condition]:
    if not isinstance(rule, Mapping):
        values = rule if pd.api.types.is_list_like(rule) else [rule]
        labels = [_label(attribute, kind, value) for value in values]
        return [Condition("is", attribute, text) for text in labels or [""]]
    if kind not in ORDERED:
        raise ValueError(f"A range needs numbers or dates, and {attribute!r} holds neither.")
    if not rule or not rule.keys() <= {"min", "max"}:
        raise ValueError(f'A range of {attribute!r} takes "min" and "max". Received: {rule!r}')
    bounds = {end: bound for end, bound in rule.items() if bound is not None}
    return [Condition(end, attribute, "", _number(attribute, kind, x)) for end, x in bounds.items()]


def _read_at_most(attribute: Any, kind: str, count: Any) -> list[Condition]:
    if not (_is_number(count) and count >= 1 and float(count).is_integer()):
        raise ValueError(
            f"at_most needs a whole number of at least 1 for {attribute!r}. Received: {count!r}"
        )
    return [Condition("at_most", attribute, "", float(count))]


def _read_boost(attribute: Any, kind: str, factors: Any) -> Iterator[Condition]:
    if not isinstance(factors, Mapping):
        raise TypeError(f"boost needs {{value: factor}} for {attribute!r}. Received: {factors!r}")
    for value, factor in factors.items():
        if factor is None:  # how Arrow fills in the keys that only other rows' dicts have
            continue
        if not (_is_number(factor) and 1 / MAX_BOOST <= factor <= MAX_BOOST):
            raise ValueError(
                f"The boost of {attribute!r} {value!r} must be from {1 / MAX_BOOST:g} to "
                f"{MAX_BOOST:g}. To leave items out, use where. Received: {factor!r}"
            )
        yield Condition("boost", attribute, _label(attribute, kind, value), float(factor))


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)


def _label(attribute: Any, kind: str, value: Any) -> str:
    """The value as `Attribute.labels` would have it."""
    if kind == "number" and isinstance(value, str):  # a database writes its flags as 0 and 1
        value = {"true": 1, "yes": 1, "false": 0, "no": 0}.get(value.lower(), value)
    text = label(_number(attribute, kind, value) if kind in ORDERED else value)
    if not text:
        raise ValueError(f"A rule on {attribute!r} has a missing value: {value!r}")
    return _FLAG_SPELLINGS.get(text.lower(), text.lower()) if kind == "flag" else text


def _number(attribute: Any, kind: str, value: Any) -> float:
    number = np.nan
    with suppress(TypeError, ValueError):
        number = float(to_seconds(pd.Series([value]), True)[0] if kind == "date" else value)
    if np.isnan(number):
        raise ValueError(f"The attribute {attribute!r} holds {kind}s, and {value!r} is not one.")
    return number
