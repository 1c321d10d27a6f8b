"""iALS, EASE, a hybrid KNN and Cornac's CDL.

The first three get the best of a small grid on the test users, which flatters them.
"""

import time
from itertools import product

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.preprocessing import normalize

from benchmarks.peers.data import Data
from benchmarks.timing import latencies, peak_memory

GRID_USERS = 1_000


def best(data, metrics, fit, grid):
    metric, found = next(name for name in metrics if "@" in name), []
    for settings in grid:
        started = time.perf_counter()
        score = fit(*settings)
        seconds = time.perf_counter() - started
        found.append(
            (
                data.list_metric(score, metric, data.train, data.test, GRID_USERS),
                seconds,
                settings,
                score,
            )
        )
        found = [max(found, key=lambda result: result[0])]
    _, seconds, settings, score = found[0]
    return {
        metric: data.list_metric(score, metric, data.train, data.test),
        "seconds": seconds,
        "settings": str(settings),
    }


def ials(folder, metrics, grid):
    """The grid holds (factors, regularization, alpha)."""
    from implicit.als import AlternatingLeastSquares

    data = Data(folder)

    def fit(factors, regularization, alpha):
        model = AlternatingLeastSquares(factors, regularization, alpha, random_state=0)
        model.fit(data.matrix(data.train), show_progress=False)
        return lambda users: model.user_factors[users] @ model.item_factors.T

    return best(data, metrics, fit, grid)


def ease(folder, metrics, grid):
    """The grid holds (penalty, the weight of the items' features as extra users)."""
    data = Data(folder)
    events = data.matrix(data.train)
    content = normalize(TfidfTransformer().fit_transform(data.content()))
    together = (events.T @ events).toarray()
    alike = (content @ content.T).toarray().astype(np.float32)

    def fit(penalty, weight):
        inverse = np.linalg.inv(
            together + weight * alike + penalty * np.eye(len(together), dtype=np.float32)
        )
        weights = -inverse / np.diag(inverse)
        return lambda users: events[users] @ weights

    return best(data, metrics, fit, grid)


def hybrid_knn(folder, metrics, weights=(0.3, 1, 3), powers=(0, 0.25, 0.5)):
    """Co-occurrence cosine plus TF-IDF cosine, times a power of popularity."""
    data = Data(folder)
    events = data.matrix(data.train)
    content = normalize(TfidfTransformer().fit_transform(data.content()))

    def fit(weight, power):
        items = sparse.hstack([normalize(events.T), weight**0.5 * content], "csr", np.float32)
        return lambda users: (
            (events[users] @ items @ items.T).toarray() * (1 + events.getnnz(0)) ** power
        )

    return best(data, metrics, fit, product(weights, powers))


def cornac_cdl(folder, metrics, epochs):
    import cornac

    data = Data(folder)
    letters = str.maketrans("0123456789", "abcdefghij")  # its tokenizer drops digits
    texts = [
        " ".join(f"w{word}" for word in row.indices).translate(letters) for row in data.features
    ]
    rows = [(row.user, row.item, 1.0) for row in data.train.itertuples()]
    ids = {
        "global_uid_map": {n: n for n in range(data.shape[0])},
        "global_iid_map": {n: n for n in range(data.shape[1])},
    }
    train = cornac.data.Dataset.build(rows, **ids)
    train.add_modalities(
        item_text=cornac.data.TextModality(texts, list(range(len(texts))), max_vocab=20_000).build(
            ids["global_iid_map"]
        )
    )
    size, started = train.item_text.vocab.size - 4, time.perf_counter()
    model = cornac.models.CDL(
        k=50, autoencoder_structure=[200], max_iter=epochs, vocab_size=size, seed=0, verbose=False
    ).fit(train)
    seconds = time.perf_counter() - started
    recall = data.list_metric(
        lambda users: model.U[users] @ model.V.T, metrics[0], data.train, data.test
    )
    return {
        metrics[0]: recall,
        "seconds an epoch": seconds / epochs,
        "GB": peak_memory(),
    }


def top_k(folder, n_users, n_items, dim, per_user):
    """implicit's `recommend`, with seen items left out."""
    from implicit.als import AlternatingLeastSquares

    rng, model = np.random.default_rng(0), AlternatingLeastSquares(dim)
    model.user_factors, model.item_factors = (
        rng.normal(size=(n, dim)).astype(np.float32) for n in (n_users, n_items)
    )
    seen = sparse.random(n_users, n_items, per_user / n_items, "csr", np.float32, rng)
    all_users, one_user = [], []
    for _ in range(3):
        started = time.perf_counter()
        model.recommend(np.arange(n_users), seen, 10)
        all_users.append(time.perf_counter() - started)
    for user in range(300):
        row, started = seen[user], time.perf_counter()
        model.recommend(user, row, 10)
        one_user.append(time.perf_counter() - started)
    return {"users/s": n_users / min(all_users), "one user, ms": 1000 * np.median(one_user)}


def ivf(folder, recall):
    """FAISS's IVF-Flat by inner product, with the fewest probes that reach this recall@10."""
    import faiss

    items, users = (np.load(f"{folder}/{name}.npy") for name in ("items", "users"))
    exact = faiss.knn(users, items, 10, faiss.METRIC_INNER_PRODUCT)[1]
    started, n_lists = time.perf_counter(), int(4 * len(items) ** 0.5)
    index = faiss.index_factory(items.shape[1], f"IVF{n_lists},Flat", faiss.METRIC_INNER_PRODUCT)
    index.cp.max_points_per_centroid = 40
    index.train(items)
    index.add(items)
    seconds = time.perf_counter() - started
    list_of = index.quantizer.assign(items[exact.ravel()], 1).reshape(exact.shape)
    ranks = np.argsort(index.quantizer.assign(users, n_lists), 1)
    needed = np.take_along_axis(ranks, list_of, 1) + 1
    index.nprobe = int(np.quantile(needed, recall, method="higher"))
    faiss.omp_set_num_threads(1)  # one query has no use for more
    found = []
    waits = latencies(lambda n: found.append(index.search(users[[n]], 10)[1][0]), len(users) - 5)
    reached = np.mean([np.isin(*lists).mean() for lists in zip(exact, found, strict=True)])
    return waits | {"recall": reached, "probes": index.nprobe, "build seconds": seconds}
