"""The steps of `benchmarks.steps` that implicit's ALS and LightGBM have, on the same files."""

from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.metrics import roc_auc_score

from benchmarks.peers.clicks import boosted, running_counts
from benchmarks.timing import MOST_USERS, TEST_SHARE, median_ms, step, timed


def read(folder, results):
    """The events, and a mask of the test rows."""
    with step(results, "Read the CSV"):
        events = pd.read_csv(f"{folder}/events.csv")
        items = pd.read_csv(f"{folder}/items.csv")
    with step(results, "Split"):
        test = events["time"] >= events["time"].quantile(1 - TEST_SHARE, interpolation="higher")
    return events, items, test.to_numpy()


def implicit(folder):
    """Its default settings. The generated ids are indices already, so it maps none."""
    from implicit.cpu.als import AlternatingLeastSquares

    results, path = {}, Path(folder) / "als.npz"
    events, items, test = read(folder, results)

    def matrix(rows):
        entries = (np.ones(len(rows), np.float32), (rows["user"], rows["item"]))
        return sparse.csr_matrix(entries, (events["user"].max() + 1, len(items)))

    with step(results, "`Dataset`"):
        seen = matrix(events[~test])
    with step(results, "Build and `fit`"):
        model = AlternatingLeastSquares(random_state=0)
        model.fit(seen, show_progress=False)
    results["Epochs, of the default"] = f"{model.iterations} of {model.iterations}"
    results["An epoch"] = results["Build and `fit`"][0] / model.iterations
    results["One user, ms"] = median_ms(lambda n: model.recommend(n, seen[n]))
    many = np.arange(seen.shape[0])[:MOST_USERS]
    results["Users/s"] = len(many) / timed(model.recommend, many, seen[many])
    with step(results, "`evaluate`"):
        relevant = (matrix(events[test]) > 0) > (seen > 0)  # a list leaves out what was seen
        users = np.flatnonzero(relevant.getnnz(1))
        lists, _ = model.recommend(users, seen[users], 100)
        hits = relevant[np.repeat(users, 100), lists.ravel()].A1.reshape(lists.shape)
        results["Its result"] = f"recall@100 {np.mean(hits.sum(1) / relevant.getnnz(1)[users]):.3f}"
    with step(results, "Save"):
        model.save(path)
    with step(results, "Load"):
        AlternatingLeastSquares.load(path)
    return results


def lightgbm(folder):
    """On running counts, which count as part of the training."""
    results = {}
    log, items, test = read(folder, results)
    with step(results, "Build and `fit`"):
        log = log.assign(category=items["genre"].to_numpy()[log["item"]], context=0)
        stop = ~test & (log["time"] > log["time"][~test].quantile(7 / 8)).to_numpy()
        x = running_counts(log, test)
        model = boosted(x, log["click"], ~test & ~stop, stop)
    with step(results, "`predict` the test rows"):
        chances = model.predict_proba(x[test])[:, 1]
    results["Its result"] = f"auc {roc_auc_score(log['click'][test], chances):.3f}"
    return results
