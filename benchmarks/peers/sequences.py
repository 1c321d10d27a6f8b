"""RecTools' SASRec. It needs an environment of its own, with `rectools[torch]` and `pyarrow<18`."""

import time

import numpy as np
import pandas as pd
from pytorch_lightning import Trainer
from rectools.dataset import Dataset
from rectools.models import SASRecModel

from benchmarks.peers.data import Data

K = 10


def sasrec(folder, metrics, epochs):
    """The size that SASRec's papers use on ML-1M, with a softmax over the whole catalogue."""
    data = Data(folder)
    events = pd.DataFrame(
        {
            "user_id": data.train["user"],
            "item_id": data.train["item"],
            "weight": 1.0,
            "datetime": pd.to_datetime(data.train["time"], unit="s"),
        }
    )

    def trainer():
        silent = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
        return Trainer(max_epochs=epochs, **silent)

    started, cpu_started = time.perf_counter(), time.process_time()
    dataset = Dataset.construct(events)
    model = SASRecModel(
        n_blocks=2, n_heads=1, n_factors=64, session_max_len=200, get_trainer_func=trainer
    )
    model.fit(dataset)
    spent = {
        "seconds": time.perf_counter() - started,
        "cpu_seconds": time.process_time() - cpu_started,
    }
    lists = model.recommend(data.test["user"].unique(), dataset, K, filter_viewed=True)
    hits = lists.merge(data.test, left_on=["user_id", "item_id"], right_on=["user", "item"])
    gains = {f"ndcg@{K}": (1 / np.log2(hits["rank"] + 1)).sum(), f"hit_rate@{K}": len(hits)}
    return {name: gains[name] / len(data.test) for name in metrics} | spent
