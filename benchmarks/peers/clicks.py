"""LightGBM on running counts, and DeepCTR's DIN and BST.

Each trains on the first 7/8 of the training rows and stops on the rest.
"""

import sys
import time
import types

import lightgbm as lgb
import numpy as np
import pandas as pd
from sklearn.metrics import log_loss, roc_auc_score

from benchmarks.peers.data import Data

HISTORY = 100


def whole_log(data):
    """All rows by time, with the item's first category, and masks of (training, stopping, test)."""
    log = pd.concat([data.train, data.test]).sort_values("time", kind="stable", ignore_index=True)
    log["category"] = np.append(data.features.indices, 0)[data.features.indptr[log["item"]]]
    position, n_train = np.arange(len(log)), len(data.train)
    return log, (
        position < n_train * 7 / 8,
        (position >= n_train * 7 / 8) & (position < n_train),
        position >= n_train,
    )


def quality(clicks, chances):
    return {
        "auc": roc_auc_score(clicks, chances),
        "log_loss": log_loss(clicks, chances),
        "calibration": chances.mean() / clicks.mean(),
    }


def running_counts(log, test):
    """Each row's counts and rates of feedback on strictly earlier rows, by several keys."""
    features = [log[["context", "category"]].astype("category")]
    kinds = ["shown", "click", "like", "dislike"]
    for keys in (["user"], ["user", "category"], ["user", "context"], ["item"], ["category"]):
        known = log.assign(shown=1.0)
        known.loc[test & ("user" not in keys), kinds] = 0  # items' counts stop at the split
        at_each_time = known.groupby([*keys, "time"])[kinds].sum()
        before = at_each_time.groupby(keys).cumsum() - at_each_time
        earlier = log[[*keys, "time"]].join(before, on=[*keys, "time"])[kinds].astype(np.float32)
        features += [earlier, earlier[kinds[1:]].div(earlier["shown"], axis=0)]
    return pd.concat(features, axis=1, ignore_index=True)


def boosted(x, clicks, train, stop):
    model = lgb.LGBMClassifier(
        n_estimators=1000, learning_rate=0.05, min_child_samples=100, verbose=-1
    )
    patience = lgb.early_stopping(30, verbose=False)
    return model.fit(
        x[train], clicks[train], eval_set=[(x[stop], clicks[stop])], callbacks=[patience]
    )


def lightgbm(folder, metrics):
    log, (train, stop, test) = whole_log(Data(folder))
    started = time.perf_counter()
    x = running_counts(log, test)
    model = boosted(x, log["click"], train, stop)
    seconds = time.perf_counter() - started
    return quality(log["click"][test], model.predict_proba(x[test])[:, 1]) | {"seconds": seconds}


def deepctr(folder, metrics, model, most_epochs=3):
    # Importing DeepCTR starts an online version check.
    sys.modules["deepctr.utils"] = types.SimpleNamespace(check_version=lambda _: None)
    import tensorflow as tf
    from deepctr import models
    from deepctr.feature_column import SparseFeat, VarLenSparseFeat

    log, (train, stop, test) = whole_log(Data(folder))
    x = {name: log[name].to_numpy() for name in ("user", "item", "category", "context")}
    columns = [SparseFeat(name, int(values.max()) + 1, 16) for name, values in x.items()]
    clicked = log[log["click"] > 0].sort_values(["user", "time"])
    keys = (clicked["user"] + 1j * clicked["time"]).to_numpy()
    first, last = (np.searchsorted(keys, log["user"] + 1j * times) for times in (-1, log["time"]))
    x["seq_length"] = np.minimum(last - first, HISTORY)
    places = (last - x["seq_length"])[:, None] + np.arange(HISTORY)
    real = np.arange(HISTORY) < x["seq_length"][:, None]
    for name in ("item", "category"):
        x[f"hist_{name}"] = clicked[name].to_numpy(np.int32)[places * real] * real
        column = SparseFeat(f"hist_{name}", int(x[name].max()) + 1, 16, embedding_name=name)
        columns.append(VarLenSparseFeat(column, HISTORY, length_name="seq_length"))

    def rows(chosen):
        return {name: values[chosen] for name, values in x.items()}

    started, clicks = time.perf_counter(), log["click"].to_numpy()
    network = getattr(models, model)(columns, ["item", "category"])
    network.compile("adam", "binary_crossentropy")
    best, epochs = (np.inf, None), []
    for _ in range(most_epochs):
        began = time.perf_counter()
        network.fit(rows(train), clicks[train], 256, verbose=0)
        epochs.append(time.perf_counter() - began)
        loss = log_loss(clicks[stop], network.predict(rows(stop), 2048))
        if loss >= best[0]:
            break
        best = (loss, network.get_weights())
    seconds = time.perf_counter() - started
    network.set_weights(best[1])
    serve = tf.function(network)
    request = {
        name: tf.constant(v[:500].reshape(500, -1), tf.int32) for name, v in rows(test).items()
    }
    waits = []
    for _ in range(30):
        began = time.perf_counter()
        serve(request).numpy()
        waits.append(time.perf_counter() - began)
    speeds = {
        "seconds": seconds,
        "rows/s": train.sum() / min(epochs),
        "500 candidates, ms": 1000 * np.median(waits),
    }
    return quality(clicks[test], network.predict(rows(test), 2048)[:, 0]) | speeds
