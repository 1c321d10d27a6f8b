"""implicit's ALS on the objective that tfrec's ALS has."""

import time

import numpy as np
import pandas as pd
from implicit.cpu.als import AlternatingLeastSquares
from scipy import sparse


def implicit(folder, dim=None, penalty=None, unobserved=None, sweeps=None):
    """With our settings, or without any on its own defaults."""
    train, test = (pd.read_parquet(f"{folder}/{part}.parquet") for part in ("train", "test"))
    started, cpu_started = time.perf_counter(), time.process_time()
    (users, user_ids), (items, item_ids) = map(pd.factorize, (train["user"], train["item"]))
    seen = sparse.csr_matrix((np.ones(len(train), np.float32), (users, items)))
    model = AlternatingLeastSquares(random_state=0)
    if dim:
        # implicit gives a pair with no event the confidence 1, so all is divided by `unobserved`.
        seen.data = 1 + np.log2(1 + seen.data) * (1 - unobserved) / unobserved
        model.factors, model.regularization, model.iterations = dim, penalty / unobserved, sweeps
    model.fit(seen, show_progress=False)
    results = {
        "seconds": time.perf_counter() - started,
        "CPU seconds": time.process_time() - cpu_started,
    }

    test = test.drop_duplicates()
    asked, rows = np.unique(user_ids.get_indexer(test["user"]), return_inverse=True)
    lists, _ = model.recommend(asked, seen[asked], 100)
    hits = (lists[rows] == item_ids.get_indexer(test["item"])[:, None]).any(1)
    return results | {"recall@100": pd.Series(hits).groupby(rows).mean().mean()}
