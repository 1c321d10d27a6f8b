"""How ids, missing numbers and rules travel to a SavedModel, and how its graph reads them."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
import tensorflow as tf

from tfrec.data.features import ACCENT_FORMS
from tfrec.data.ids import Vocabulary, is_text, other_spelling
from tfrec.ranking.request import CONDITION_KINDS, Conditions
from tfrec.ranking.rules import AttributeTables
from tfrec.ranking.tables import Table

MISSING = -1e30  # means the same as NaN in any input, and unlike NaN is valid JSON
RULE_INPUTS = ("rule", "rule_attribute", "rule_value", "rule_number")  # as `Conditions` has them
_JOINER = "\0"  # between an attribute and its value, in the key of the pair


def wire_ids(ids: pd.Index, text: bool) -> np.ndarray:
    """Ids as they travel: int64, or else UTF-8 strings."""
    return np.array([str(x).encode() for x in ids], object) if text else ids.to_numpy(np.int64)


def unused_id(ids: pd.Index) -> int | str:
    """An id that is none of these: the empty string, or -1, or less if an id is that low."""
    return max(min(-1, int(ids.min()) - 1), -(2**63)) if ids.dtype == np.int64 else ""


def with_nan(numbers: tf.Tensor) -> tf.Tensor:
    """The numbers with NaN for `MISSING`, and for infinity."""
    return tf.where(tf.abs(numbers) < -MISSING / 2, numbers, np.nan)


def _in_both_spellings(labels: pd.Index, numbers: np.ndarray) -> pd.Series:
    """The numbers by label, under "22.0" as well as "22", as Python reads them."""
    by_label = pd.Series(numbers, labels)
    if is_text(labels):
        by_label = pd.concat([by_label, by_label.set_axis(other_spelling(labels))])
    return by_label[~by_label.index.duplicated()]


class Numbering:
    """A hash table from labels to their numbers, which gives 0 for any other label."""

    def __init__(self, labels: pd.Index, numbers: np.ndarray | None = None) -> None:
        numbers = np.arange(1, len(labels) + 1) if numbers is None else numbers
        known = _in_both_spellings(labels, numbers)
        self.dtype = tf.int64 if labels.dtype == np.int64 else tf.string
        keys = tf.constant(wire_ids(known.index, self.dtype == tf.string), self.dtype)
        pairs = tf.lookup.KeyValueTensorInitializer(keys, known.to_numpy(np.int64))
        self.table = tf.lookup.StaticHashTable(pairs, 0)

    @classmethod
    def of_categories(cls, values: pd.Index, numbers: np.ndarray) -> "Numbering":
        """Unlike ids, categories match whether their accents are composed or not."""
        forms = [values.str.normalize(form) for form in ACCENT_FORMS]
        return cls(values.append(forms), np.tile(numbers, 1 + len(forms)))

    def __call__(self, labels: tf.Tensor) -> tf.Tensor:
        return tf.cast(self.table.lookup(labels), tf.int32)


def id_table(vocabulary: Vocabulary) -> Table:
    """The id of each index, with `unused_id` for 0."""
    ids = vocabulary.ids
    text = ids.dtype != np.int64
    return Table(np.concatenate([wire_ids(pd.Index([unused_id(ids)]), text), wire_ids(ids, text)]))


class RuleReader:
    """Turns rules that name attributes and values into `Conditions`."""

    def __init__(self, tables: AttributeTables) -> None:
        self._tables = tables
        values = pd.concat(
            _in_both_spellings(x.labels, np.arange(1, len(x.labels) + 1)).add_prefix(
                f"{name}{_JOINER}"
            )
            for name, x in tables.attributes.items()
        )
        names = pd.Index([str(name) for name in tables.attributes])
        self.numberings = (
            Numbering(pd.Index(CONDITION_KINDS)),
            Numbering(names),
            Numbering(values.index.astype("str"), values.to_numpy()),
        )

    def __call__(self, x: Mapping[str, tf.Tensor]) -> tuple[Conditions, tf.Tensor]:
        """The valid conditions, and for each row what is wrong with the others, or "".

        Raising an error would fail every request that the server has merged with this one.
        """
        kinds, attributes, values = self.numberings
        kind, attribute, value, number = (x[name] for name in RULE_INPUTS)
        code = values(tf.strings.join([attribute, value], _JOINER))
        unknown_value = tf.equal(code, 0) & tf.not_equal(value, "")
        conditions = Conditions(kinds(kind), attributes(attribute), code, number)
        valid = self._tables.is_valid(conditions) & ~unknown_value
        given = tf.sequence_mask(x["rule_length"], tf.shape(kind)[1])

        problems = "The rule '" + kind + "' on '" + attribute + "' is not valid. "
        no_value = "No item has the value '" + value + "' of the attribute '" + attribute + "'. "
        no_attribute = "The items have no attribute '" + attribute + "'. "
        problems = tf.where(unknown_value, no_value, problems)
        problems = tf.where(conditions.attribute > 0, problems, no_attribute)
        errors = tf.strings.strip(tf.strings.reduce_join(tf.where(given & ~valid, problems, ""), 1))
        return Conditions(*map(widened, conditions.only(given & valid))), errors


def widened(rows: tf.Tensor) -> tf.Tensor:
    """The rows with one more column, of zeros, so that they are never empty."""
    return tf.pad(rows, [[0, 0], [0, 1]])
