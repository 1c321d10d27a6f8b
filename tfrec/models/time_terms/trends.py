"""Learning from earlier cut-offs how an item's counts foretell its next new users."""

import numpy as np

from tfrec.data.timeline import ITEM_HALF_LIVES, Clock, Timeline
from tfrec.layers import Trend
from tfrec.training.softmax_regression import fit_softmax

CUTS = np.arange(1, 15) / 2  # periods ago. A few alone would learn those weeks' promotions.
HORIZON = 2  # cuts, so one period
MOST_ITEMS = 50_000  # a larger catalogue is sampled


def rising_kernel(half_life: int) -> np.ndarray:
    """The kernel of a `Trend` that is the log of the count at this one of `ITEM_HALF_LIVES`."""
    kernel = np.zeros(Trend().kernel.shape)
    kernel[[0, 4 + half_life]] = 1
    return kernel


def choice_weights(users: np.ndarray) -> np.ndarray:
    """A list has room for few of a large basket's items, so each of those counts for less."""
    return np.bincount(users)[users] ** -0.5


def past_and_future(
    timeline: Timeline, clock: Clock, n_items: int, seed: int, with_repeats: bool = False
) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """The items' counts at each cut, and as [cuts, items] how much each was chosen soon after."""
    items = np.sort(1 + np.random.default_rng(seed).permutation(n_items - 1)[:MOST_ITEMS])
    cuts = timeline.cuts(CUTS)
    ends = np.append(cuts, [clock.now] * HORIZON)[HORIZON:]
    sample = timeline.of_items(items)
    wanted = (sample.time > cuts[0]) & (sample.weight > 0) & (np.isnan(sample.gap) | with_repeats)
    later, chosen = sample.take(wanted), np.zeros((len(cuts), len(items)))
    for k, (cut, end) in enumerate(zip(cuts, ends, strict=True)):
        rows = (later.time > cut) & (later.time <= end)
        chosen[k] = np.bincount(later.item[rows], choice_weights(later.user[rows]), len(items))
    return sample.item_counts(len(items), cuts, clock.period), chosen


def fit_trend(
    trend: Trend, timeline: Timeline, clock: Clock, n_items: int, seed: int
) -> np.ndarray:
    """The kernel that best gives each item's share of users' first choices."""
    counts, chosen = past_and_future(timeline, clock, n_items, seed)
    features = trend.features(counts).numpy().reshape(chosen.size, -1)
    sizes, prior = np.full(*chosen.shape), rising_kernel(ITEM_HALF_LIVES.index(1 / 2))
    return fit_softmax(features, sizes, chosen.ravel(), prior=prior)[0]
