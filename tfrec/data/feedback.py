"""Feedback in impression logs: flags or times, and long logs with a row for each kind of event."""

from collections.abc import Hashable

import numpy as np
import pandas as pd

from tfrec.data.columns import LATE, as_frame, blank_cells, get_column, refuse_cells
from tfrec.data.ids import missing_ids, tidy_ids
from tfrec.data.times import is_dated, to_seconds

_YES = ("1", "1.0", "true", "True", "TRUE")
_NO = ("0", "0.0", "false", "False", "FALSE")


def _is_flag(column: pd.Series, number: int, words: tuple[str, ...]) -> np.ndarray:
    if column.dtype.kind == "O":
        return column.isin([number, *words]).to_numpy()
    return (column == number).to_numpy(bool, na_value=False)


def feedback_times(column: pd.Series, shown: np.ndarray | None, dated: bool | None) -> np.ndarray:
    """When the feedback came, or NaN for never. A flag counts from the time it was `shown`."""
    if column.dtype.kind in "OUb":
        column = column.astype(object)
    yes = _is_flag(column, 1, _YES)
    never = blank_cells(column) | _is_flag(column, 0, _NO)
    others = ~(yes | never)
    if not others.any():
        return np.where(yes, 0.0 if shown is None else shown, np.nan)
    problem = "must hold 0/1, booleans, or a time that is not before the row's own"
    if shown is None:
        refuse_cells(column, others, "must hold 0/1 or booleans where there is no time column")
    assert shown is not None
    try:
        times = to_seconds(column.mask(never | yes), dated)
    except ValueError as error:
        raise ValueError(f"{error} Feedback {problem}.") from None
    refuse_cells(column, times < shown, problem)
    # A 1 among times is a time only where the clock counts from about 0.
    if (shown[yes] > 1).any():
        refuse_cells(column, others, "mixes flags with other values; it " + problem)
    return np.where(yes, 1.0, times)


def from_long_log(
    log: pd.DataFrame,
    *,
    kind: str = "type",
    user: str = "user",
    item: str = "item",
    time: str = "time",
    impression: Hashable = "impression",
    click: Hashable = "click",
    like: Hashable = "like",
    dislike: Hashable = "dislike",
) -> pd.DataFrame:
    """Turns a log with a row per event into one with a row per impression.

    Feedback joins the latest impression of the same user and item that is not after it. Feedback
    with no such impression becomes one, marked in a column `impression_missing`: `extend` joins it
    to the impression if the model has that from an earlier log. Where feedback repeats, its first
    time counts.

    Args:
        log: The events. Further columns, such as context, are taken from the impression's row.
        kind: The column that says what each event is.
        user: The user column.
        item: The item column.
        time: The time column.
        impression: The value of `kind` for an item being shown. Likewise `click`, `like` and
            `dislike`. Any other value is an error.

    Returns:
        The impressions, with the columns `click`, `like` and `dislike` holding the time of that
        feedback, or nothing.
    """
    log = as_frame(log)
    kinds = {"click": click, "like": like, "dislike": dislike}
    types = get_column(log, kind, "log")
    times = get_column(log, time, "log")
    expected = [impression, *kinds.values()]
    refuse_cells(types, ~types.isin(expected).to_numpy(), f"must hold one of {expected}")
    seconds = to_seconds(times, is_dated(times))
    refuse_cells(times, np.isnan(seconds), "has a missing time")
    ids = (get_column(log, name, "log") for name in (user, item))
    users, items = (pd.factorize(tidy_ids(column, missing_ids(column)))[0] for column in ids)
    shown = (types == impression).to_numpy(bool)

    order = np.lexsort((~shown, seconds, items, users))
    new_pair = (np.diff(users[order], prepend=-2) != 0) | (np.diff(items[order], prepend=-2) != 0)
    opens = shown[order] | new_pair
    owner = np.cumsum(opens) - 1
    impressions = log.iloc[order[opens]].drop(columns=kind).reset_index(drop=True)
    for name, value in kinds.items():
        chosen = (types == value).to_numpy(bool)[order]
        owners, first = np.unique(owner[chosen], return_index=True)
        impressions[name] = times.iloc[order[chosen][first]].convert_dtypes().set_axis(owners)
    if not shown[order[opens]].all():
        impressions[LATE] = ~shown[order[opens]]
    return impressions.iloc[np.argsort(order[opens])].reset_index(drop=True)
