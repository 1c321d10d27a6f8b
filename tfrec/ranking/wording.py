"""Reasons as English sentences that a customer can read."""

from typing import Any

import numpy as np
import pandas as pd

FEEDBACK_VERBS = {
    "click": "clicked",
    "unclick": "passed over",
    "like": "liked",
    "dislike": "disliked",
}
VALUE_SEPARATOR = ", "
_FIXED = {
    "popular": "A good choice for most people.",
    "trending": "It is popular right now.",
    "untried": "Be the first to try it.",
    "similar_users": "People with tastes like yours chose it.",
    "own_tags": "It matches your tags.",
    "bought_before": "You have chosen this before.",
}
# Each unit's length in days, and the number of days from which it is used.
_UNITS = {"year": (365.25, 350), "month": (30.4, 26), "week": (7, 6), "day": (1, 0)}
_NUMBERS = ("two", "three", "four", "five", "six", "seven", "eight", "nine", "ten", "eleven")


def sentences(facts: pd.DataFrame, first: Any, second: Any) -> Any:
    """A sentence for each row of kind, feature, value and days, with the items that it names.

    Each starts with our own words, so a spreadsheet never takes it for a formula.
    """
    # Words differ from row to row as names do, so they take the names' place in the sentence.
    words = facts["value"].where(facts["kind"] == "words")
    quoted = ("'" + words.str.replace(VALUE_SEPARATOR, "' and '") + "'").array
    facts = facts.assign(
        days=np.maximum(facts["days"].round(), 1), value=facts["value"].mask(words.notna(), "")
    )
    frame_of_row = facts.groupby(list(facts), dropna=False, sort=False).ngroup().to_numpy()
    distinct = facts.iloc[np.unique(frame_of_row, return_index=True)[1]]
    frames = [_around_items(**fact) for fact in distinct.to_dict("records")]
    start, end = (
        one_line(pd.Series([frame[side] for frame in frames], dtype="str")).array.take(frame_of_row)
        for side in (0, 1)
    )
    return start + quoted.fillna("") + first.fillna("") + (" and " + second).fillna("") + end


def one_line(texts: pd.Series) -> pd.Series:
    return texts.str.replace(r"\s+", " ", regex=True)


def _around_items(kind: str, feature: Any, value: Any, days: float) -> tuple[str, str]:
    """The words before and after the names of any items, or the words of a text."""
    subject = str(feature).replace("_", " ").lower()
    if kind == "history":
        if pd.isna(value):
            return "Because you chose ", "."
        return "Like ", f", which you chose, it has the {subject} {value}."
    if kind in ("feature", "words"):
        if pd.isna(value):
            return f"It suits you for its {subject}.", ""
        if kind == "words":
            return "It matches your interest in ", "."
        return f"It matches your taste in {subject} ({value}).", ""
    if kind == "feedback":
        return f"Based on what you {FEEDBACK_VERBS[feature]} before.", ""
    if not np.isnan(days):
        return f"You usually buy this every {_interval(days)}.", ""
    return _FIXED.get(kind, f"Mostly because of {subject}."), ""


def _interval(days: float) -> str:
    unit, length = next((unit, size) for unit, (size, least) in _UNITS.items() if days >= least)
    count = max(1, round(days / length))
    if count == 1:
        return unit
    return f"{_NUMBERS[count - 2] if count - 2 < len(_NUMBERS) else count} {unit}s"
