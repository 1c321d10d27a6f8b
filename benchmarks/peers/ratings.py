"""myFM and Surprise."""

import time

import numpy as np
from scipy import sparse
from sklearn.preprocessing import normalize

from benchmarks.peers.data import Data


def errors(data, predictions, seconds):
    missed = np.clip(predictions, 1, 5) - data.test["rating"]
    return {"rmse": np.sqrt(np.mean(missed**2)), "mae": np.mean(np.abs(missed)), "seconds": seconds}


def myfm(folder, metrics):
    """Rank 16 and 200 sweeps, with the item features and who rated what on both sides."""
    from myfm import MyFMRegressor, RelationBlock

    data, started = Data(folder), time.perf_counter()
    (n_users, n_items), rated = data.shape, data.matrix(data.train)
    shared = np.flatnonzero(data.features.getnnz(0) > 1)  # as in AFM, and much quicker
    shared = shared[np.argsort(data.more["fields"][shared], kind="stable")]
    users = sparse.hstack([sparse.eye(n_users), normalize(rated)], "csr", float)
    items = sparse.hstack(
        [sparse.eye(n_items), normalize(rated.T), data.features[:, shared]], "csr", float
    )

    def blocks(rows):
        return [
            RelationBlock(rows["user"].to_numpy(), users),
            RelationBlock(rows["item"].to_numpy(), items),
        ]

    groups = [n_users, n_items, n_items, n_users, *np.bincount(data.more["fields"][shared])]
    model = MyFMRegressor(rank=16).fit(
        None,
        data.train["rating"].to_numpy(float),
        X_rel=blocks(data.train),
        n_iter=200,
        n_kept_samples=195,
        group_shapes=groups,
    )
    seconds = time.perf_counter() - started
    return errors(data, model.predict(None, blocks(data.test)), seconds)


def surprise(folder, metrics, algorithm, **settings):
    import surprise

    data, started = Data(folder), time.perf_counter()
    rows = surprise.Dataset.load_from_df(data.train[["user", "item", "rating"]], surprise.Reader())
    model = getattr(surprise, algorithm)(random_state=0, **settings).fit(rows.build_full_trainset())
    seconds = time.perf_counter() - started
    return errors(
        data, [model.predict(row.user, row.item).est for row in data.test.itertuples()], seconds
    )
