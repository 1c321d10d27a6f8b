"""Who chose each item, as a short vector. What people choose to rate says much about ratings."""

import numpy as np
from scipy import linalg, sparse
from sklearn.preprocessing import normalize
from sklearn.utils.extmath import randomized_svd

from tfrec.data.arrays import group_offsets
from tfrec.data.encoded import EncodedData

RANK = 32


def audiences(data: EncodedData, previous: np.ndarray, seed: int) -> np.ndarray:
    """Sums of users' directions in an SVD of who rated what, turned to match `previous`."""
    users, items = data.pairs.user, data.pairs.item
    shape = (len(data.users), len(data.items))
    offsets = [group_offsets(x, size) for x, size in zip((users, items), shape, strict=True)]
    by_user, by_item = (np.diff(x).clip(1).astype(np.float32) ** -0.5 for x in offsets)
    entries = (by_user[users] * by_item[items], items, offsets[0].astype(np.int32))
    rated = sparse.csr_array(entries, shape=shape)
    # The first singular vector only repeats how active each user is.
    directions = randomized_svd(rated, min(RANK + 1, *shape), n_iter=8, random_state=seed)[0][:, 1:]
    directions = normalize(np.pad(directions, [(0, 0), (0, RANK - directions.shape[1])]))
    vectors = rated.T @ (directions / by_user[:, None])
    vectors /= max(np.sqrt(np.square(vectors).sum() / max(1, vectors.any(1).sum())), 1e-9)
    return (
        vectors @ linalg.orthogonal_procrustes(vectors, previous)[0] if previous.any() else vectors
    )
