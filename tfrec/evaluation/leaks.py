"""Telling a test row that a model holds from a true repeat of one of its events."""

from collections.abc import Callable

import pandas as pd
from scipy import stats

# Copies are put down to repeats unless repeats would give so many less often than this.
IMPLAUSIBLE = 1e-3
# A bare (user, item) pair can't show whether it is a copy, so only "nearly all" is suspect.
BARE_REPEAT_RATE = 0.9
HOUR = 3_600


def refuse_held_rows(
    held: pd.DataFrame, test: pd.DataFrame, earlier: Callable[[], list[pd.DataFrame]]
) -> None:
    """Raises an error if the model was given rows of the test.

    Args:
        held: The events that the model was given.
        test: The test rows.
        earlier: Gives the rows that the splits behind the test put on the other side.
    """
    shared = [name for name in ("time", "order", "rating") if name in test and name in held]
    if "time" not in shared and "click" in test and "click" in held:
        shared.append("click")  # with times, a late click leaves an impression the same event
    key = ["user", "item", *shared]
    suspects, at_risk = held, len(test)
    if "time" in key:
        suspects = held[held["time"] >= test["time"].min()]
        at_risk = int((test["time"] <= held["time"].max()).sum())
    in_test, alike = _hashes(test, key).value_counts(), _hashes(suspects, key)
    alike = alike[alike.isin(in_test.index)].value_counts()
    if alike.empty:
        return
    before = pd.concat([_hashes(rows, key) for rows in (test[:0], *earlier())]).value_counts()
    unexplained = alike - before.reindex(alike.index, fill_value=0)
    copies = int(unexplained.clip(0, in_test[alike.index]).sum())
    if not copies:
        return
    hashes = _hashes(held, key)
    # If the model holds nothing but the rows that were split, the copies have no other source.
    split = in_test.add(before, fill_value=0)
    certain = hashes.value_counts().sub(split, fill_value=0).le(0).all()
    rate = _repeat_rate(held[key], hashes)
    if certain or stats.binom.sf(copies - 1, at_risk, rate) < IMPLAUSIBLE:
        raise ValueError(
            f"The model already holds {copies:,} of the {len(test):,} test rows, so its figures "
            "would be too good. Build it from the training split only. If these rows are true "
            "repeats, make both sides from one Dataset, with split(test_mask)."
        )


def _repeat_rate(held: pd.DataFrame, hashes: pd.Series) -> float:
    """A generous probability that a new event equals a held one, from the held ones' own twins."""
    twins = hashes.duplicated(keep=False).sum()
    if not twins and ("order" in held or ("time" in held and (held["time"] % HOUR).any())):
        return 0.0  # orders and times of day tell events apart, where dates do not
    share = (twins + 1) / (len(held) + 2)
    doubled_odds = 2 * share / (1 + share)
    return max(doubled_odds, BARE_REPEAT_RATE if held.shape[1] == 2 else 0)


def _hashes(rows: pd.DataFrame, key: list[str]) -> pd.Series:
    return pd.util.hash_pandas_object(rows[key], index=False)
