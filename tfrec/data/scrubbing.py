"""Takes forgotten users' values out of what features have learned.

The rows that remain keep their encodings, and so their scores. Only what later cells are encoded
by changes.
"""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import sparse

from tfrec.data.features import Feature, Fitted, Number, Vector

ERASED = "\0"  # starts the label of a value that is gone
MOVED = "~"  # starts the label of a knot that is nobody's value
ON_KNOT = 1 - 1e-5  # the weight of a row whose value is the knot itself
MIN_GAP = 1e-9  # of the largest value: it keeps moved knots in strict order
CENTRE_STEPS = 8  # a scrubbed centre is rounded to this fraction of a typical deviation


def scrub(
    feature: Feature, fitted: Fitted, kept: sparse.csr_array, dropped: sparse.csr_array
) -> Fitted:
    """`kept` and `dropped` are the encoded rows that stay and that go, a column for each value."""
    if not len(fitted.values):
        return fitted
    if isinstance(feature, Number):
        return _with_moved_knots(fitted, kept, dropped)
    if isinstance(feature, Vector):
        return _with_coarse_centre(fitted, kept)
    # Not only the dropped rows' values go, since a user's row may once have had others.
    used = np.bincount(kept.indices, minlength=len(fitted.values)) > 0
    blanks = ERASED + pd.RangeIndex(len(used)).astype("str")
    return replace(fitted, values=fitted.values.where(used, blanks))


def _with_moved_knots(fitted: Fitted, kept: sparse.csr_array, dropped: sparse.csr_array) -> Fitted:
    """Moves each knot that no kept row has as its value to between the two nearest that they do."""
    knots, labels = fitted.statistics.copy(), fitted.values.tolist()
    shared, theirs = (
        np.bincount(rows.indices[rows.data > ON_KNOT], minlength=len(knots)) > 0
        for rows in (kept, dropped)
    )
    # A value beyond an outer knot is encoded as that knot, so it only seems to share it.
    shared[[0, -1]] &= ~theirs[[0, -1]]
    values = np.unique(kept[np.flatnonzero(np.diff(kept.indptr))].astype(np.float64) @ knots)
    values = values if len(values) else np.zeros(1)
    moved = np.flatnonzero(~shared & ~fitted.values.str.startswith(MOVED))
    gap = MIN_GAP * (np.abs(values).max() or 1.0)
    for position in moved:
        nearest = values[np.argsort(np.abs(values - knots[position]))[:2]]
        # Not halfway, which among evenly spaced values is the very one that was dropped.
        between = (2 * nearest[0] + nearest[-1]) / 3
        knots[position] = max(between, knots[position - 1] + gap) if position else between
    for position in moved[::-1]:
        if position + 1 < len(knots):
            knots[position] = min(knots[position], knots[position + 1] - gap)
        labels[position] = f"{MOVED if len(values) > 1 else ''}{knots[position]}"
    return Fitted(pd.Index(labels, dtype="str"), knots)


def _with_coarse_centre(fitted: Fitted, kept: sparse.csr_array) -> Fitted:
    """Moves the centre to about the kept rows' mean, and rounds away any one row's share of it."""
    n_rows = np.count_nonzero(np.diff(kept.indptr))
    if not n_rows or fitted.spread == 0:  # with no spread, the centre is one row's very vector
        return Fitted(fitted.values, np.zeros(len(fitted.values)), scrubbed=True)
    if fitted.scrubbed:
        return fitted
    centre = fitted.statistics + (fitted.spread or 0) * kept.sum(axis=0) / n_rows
    size = fitted.spread or np.linalg.norm(centre) or 1.0
    step = 2.0 ** np.round(np.log2(size / np.sqrt(len(centre)) / CENTRE_STEPS))
    return Fitted(fitted.values, np.round(centre / step) * step, scrubbed=True)
