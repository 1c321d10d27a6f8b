"""Bootstrap intervals and a paired test. Both resample users, since a user's rows go together."""

import numpy as np

from tfrec.evaluation.metrics import Estimate

LEVEL = 0.95
RESAMPLES = 2_000
MAX_GROUPS = 1_000  # more users are resampled in groups, which leaves the variance as it is


def interval(estimate: Estimate) -> tuple[float, float]:
    """The percentile bootstrap interval. One user shows no spread, and gives NaN."""
    totals, weights = _grouped(estimate, _counted(estimate))
    if len(totals) < 2:
        return np.nan, np.nan
    draws = np.random.default_rng(0).integers(len(totals), size=(RESAMPLES, len(totals)))
    values = estimate.from_sums(totals[draws].sum(1), weights[draws].sum(1))
    low, high = np.nanquantile(values, [(1 - LEVEL) / 2, (1 + LEVEL) / 2])
    return float(low), float(high)


def paired_p_value(first: Estimate, second: Estimate) -> float:
    """How often swapping the two models' results, for users at random, gives as large a gap."""
    counted = _counted(first) | _counted(second)
    ours, theirs = _grouped(first, counted), _grouped(second, counted)
    swapped = np.random.default_rng(0).random((ours.shape[1], RESAMPLES)) < 0.5
    moved = (theirs - ours) @ swapped
    gaps = first.from_sums(*(ours.sum(1, keepdims=True) + moved))
    gaps -= second.from_sums(*(theirs.sum(1, keepdims=True) - moved))
    observed = abs(float(first) - float(second))
    as_large = (np.abs(gaps) >= observed) | np.isclose(np.abs(gaps), observed, atol=1e-12)
    return float((1 + as_large.sum()) / (1 + RESAMPLES))


def _counted(estimate: Estimate) -> np.ndarray:
    return (estimate.weights != 0) | (estimate.totals != 0)


def _grouped(estimate: Estimate, users: np.ndarray) -> np.ndarray:
    """The totals and weights of these users, as [2, groups]."""
    group = np.random.default_rng(0).permutation(np.count_nonzero(users)) % MAX_GROUPS
    return np.array([np.bincount(group, x[users]) for x in (estimate.totals, estimate.weights)])
