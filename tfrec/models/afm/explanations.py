"""AFM's contributions, down to each feature value."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from tfrec.data.entities import Entities
from tfrec.data.features import Number, Vector
from tfrec.ranking.explanations import BASELINE


def by_value(
    split: dict[str, np.ndarray],
    items: Entities,
    item: int,
    embed: Callable[[np.ndarray], np.ndarray],
) -> pd.DataFrame:
    """Splits each field's contribution, which is linear in its slot, among the item's values."""
    parts, attention = split["parts"], split["attention"]
    id_ = items.vocabulary.decode(np.array([item])).tolist()[0]
    rows = [
        (BASELINE, None, parts[0], np.nan),
        (items.vocabulary.name, id_, parts[1], attention[0]),
    ]
    row = slice(*items.features.indptr[item : item + 2])
    columns, weights = items.features.indices[row], items.features.data[row]
    slots = items.fields.field_of_column[columns] + 1
    contributions = weights
    if len(columns):
        contributions = weights * np.sum(embed(columns) * split["slopes"][slots], 1)
    for slot, field in enumerate(items.fields, start=1):
        own = slots == slot
        places = np.searchsorted(field.columns, columns[own])
        if not own.any() or isinstance(field.feature, Vector):
            shares: list[tuple] = [(None, parts[slot + 1])]
        elif isinstance(field.feature, Number):
            number = weights[own] @ field.fitted.statistics[places]
            shares = [(float(f"{number:.6g}"), parts[slot + 1])]
        else:
            shares = list(zip(field.fitted.values[places], contributions[own], strict=True))
        rows += [(field.name, value, share, attention[slot]) for value, share in shares]
    frame = pd.DataFrame(rows, columns=["part", "value", "contribution", "attention"], dtype=object)
    return frame.astype({"part": "str", "contribution": float, "attention": float})


def phrase(parts: pd.DataFrame, id_part: str) -> str:
    """Names the strongest feature, unless the item's id adds far more."""
    features = parts[parts["part"] != id_part]
    if features.empty or features["contribution"].sum() < parts["contribution"].sum() / 4:
        return "People with tastes like yours chose it."
    best = features.iloc[0]
    value = best["value"]
    shown = "" if value is None else f" ({value:g})" if isinstance(value, float) else f" ({value})"
    share = f"{best['attention']:.0%} of your attention"
    return f"It suits you for its {best['part']}{shown}, which has {share}."
