"""Where the items' id embeddings start. From zero, a small log has too few steps to learn them."""

import numpy as np
from scipy import sparse
from sklearn.utils.extmath import randomized_svd

from tfrec.data.events import Events

START_SIZE = 0.3  # the root mean square of a factor that is far above the noise


def item_starts(events: Events, n_items: int, dim: int, seed: int) -> np.ndarray:
    """The item factors of an SVD of the clicks, as far as each stands out from noise."""
    surprise = events.signals()["click"].astype(np.float64)
    damping = np.ones(len(events))
    for owners in (events.user, events.item):
        counts = np.bincount(owners)[owners]
        surprise -= np.bincount(owners, surprise)[owners] / counts
        damping *= (
            counts + np.median(counts)
        ) ** -0.5  # so that the busiest don't make the factors

    def factors(values: np.ndarray, rank: int) -> tuple[np.ndarray, np.ndarray]:
        shape = (events.user.max() + 1, n_items)
        matrix = sparse.csr_array((np.float32(values * damping), (events.user, events.item)), shape)
        return randomized_svd(matrix, min(rank, *shape), n_iter=4, random_state=seed)[1:]

    strengths, items = factors(surprise, dim)
    signs = np.random.default_rng(seed).choice([-1, 1], len(events))
    noise = factors(surprise * signs, dim)[0][0]
    clarity = np.sqrt(np.maximum(0, 1 - np.square(noise / np.maximum(strengths, 1e-12))))
    starts = items.T * clarity * START_SIZE * np.sqrt(np.count_nonzero(np.bincount(events.item)))
    return np.pad(starts, [(0, 0), (0, dim - starts.shape[1])])
