"""Keras's `evaluate` and `validation_data` for a `Dataset`, measured as the model serves."""

from typing import Any

import keras
import numpy as np
import pandas as pd
from scipy import sparse

from tfrec.data.arrays import pair_keys
from tfrec.data.dataset import Dataset
from tfrec.models.time_terms.learning import catch_up
from tfrec.ranking.arguments import RequestBatches
from tfrec.ranking.top_k import RULED_OUT
from tfrec.training.settings import LOSSES_BY_PREDICTION

K = 10
MOST_SCORES = 20_000_000  # in an epoch's validation; a larger one is of a fixed sample of users
FEWEST_USERS = 200
REPEAT_SHARE = 0.5  # of the targets, from which on lists may hold what the user has seen


def source_of(x: Any) -> Any:
    """The test split behind `to_tf_dataset`, whose batches would score training rows too."""
    source = getattr(x, "tfrec_source", None)
    return source if source is not None and source.earlier else x


def evaluate(
    model: Any,
    test: Dataset,
    callbacks: Any = None,
    return_dict: bool = False,
    verbose: Any = "auto",
) -> Any:
    logs = measure(model, test, callbacks or [])
    if verbose != 0:
        print(" - ".join(f"{name}: {value:.4f}" for name, value in logs.items()))
    return logs if return_dict else list(logs.values())


def measure(model: Any, test: Dataset, callbacks: list) -> dict[str, float]:
    """The loss, its terms, and the metrics. Callbacks hear of it as of one test batch."""
    if not isinstance(test, Dataset):
        raise TypeError(f"Expected a tfrec.Dataset to evaluate on. Received: {type(test).__name__}")
    listeners = keras.callbacks.CallbackList(callbacks)
    for callback in callbacks:
        if callback.model is None:
            callback.set_model(model)
    listeners.on_test_begin()
    listeners.on_test_batch_begin(0)
    terms, metrics = _of_rows(model, test) if model.predicts != "score" else ({}, {})
    if not terms or (model.predicts == "rating" and model.score_scale == "log"):
        terms["choice"], metrics[f"ndcg@{K}"] = _of_lists(model, test)
    logs = {"loss": sum(terms.values())} | terms | metrics
    listeners.on_test_batch_end(0, logs)
    listeners.on_test_end(logs)
    return logs


def _of_rows(model: Any, test: Dataset) -> tuple[dict[str, float], dict[str, float]]:
    labels = model.data.encode(test).signals()[model.predicts]
    known = ~np.isnan(labels)
    labels, predictions = labels[known], model.predict(test)[known]
    model.reset_metrics()
    model.compare_labels(labels, predictions)
    own = {"loss", *model.state.means.names}
    metrics = {n: float(x) for n, x in model.get_metrics_result().items() if n not in own}
    loss = keras.losses.get(model.loss or LOSSES_BY_PREDICTION[model.predicts][0])
    name = "log_loss" if model.predicts == "click" else "rating"
    return {name: float(loss(labels, predictions))}, metrics


def _of_lists(model: Any, test: Dataset) -> tuple[float, float]:
    """The mean log rank of the positive test items in their users' lists, and the NDCG.

    A likelihood would rise as the scores grow sharper, even while the lists improve.
    """
    data, pipeline = model.data, model.pipeline()
    events = data.encode(test)
    usable = data.positive(events) & (events.item > 0)
    if not usable.any():
        raise ValueError("The validation data has no positive rows of known items.")
    seen = np.isin(pair_keys(events.user, events.item), pair_keys(data.pairs.user, data.pairs.item))
    exclude_seen = seen[usable].mean() < REPEAT_SHARE
    usable &= ~(seen & exclude_seen)
    owners, ids = pd.factorize(test.interactions[test.columns.user][usable])
    targets = sparse.csr_array(
        (usable[usable], (owners, events.item[usable])), (len(ids), pipeline.width)
    )
    n_users = (
        max(FEWEST_USERS, MOST_SCORES // pipeline.width) if model.dot_product else FEWEST_USERS
    )
    sample = np.random.default_rng(0).permutation(len(ids))[:n_users]
    batches = RequestBatches(pipeline, ids[sample], at="any" if test.shuffled else None)

    def measure_users(rows: np.ndarray) -> list[tuple[float, float]]:
        scores, seen = pipeline.run("catalogue", batches.request(rows))
        np.put_along_axis(scores, seen * exclude_seen, RULED_OUT, 1)
        wanted = targets[sample[rows]]
        return list(map(_of_user, scores, np.split(wanted.indices, wanted.indptr[1:-1])))

    answers = batches.answers(measure_users, pipeline.users_at_once)
    loss, ndcg = np.mean([x for _, found in answers for x in found], 0)
    return float(loss), float(ndcg)


def _of_user(scores: np.ndarray, targets: np.ndarray) -> tuple[float, float]:
    ranks = len(scores) - np.searchsorted(np.sort(scores), scores[targets])  # ties count against
    best = np.sum(1 / np.log2(np.arange(min(K, len(targets))) + 2))
    return np.log(ranks).mean(), np.sum((ranks <= K) / np.log2(ranks + 1)) / best


class Validate(keras.callbacks.Callback):
    """Adds `measure` to an epoch's logs, for the callbacks that come after this one.

    It takes the options that are about validation out of `fit`'s.
    """

    def __init__(self, test: Dataset, listeners: list, options: dict[str, Any]) -> None:
        super().__init__()
        self.test, self.listeners = test, listeners
        self.frequency = options.pop("validation_freq", 1)
        options.pop("validation_batch_size", None)  # which changes no result

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        listed = isinstance(self.frequency, list)
        if epoch + 1 in self.frequency if listed else (epoch + 1) % self.frequency == 0:
            if self.model.time_terms is not None:  # their average user moves with the weights
                catch_up(self.model, self.model.time_terms)
            found = measure(self.model, self.test, self.listeners)
            logs.update({f"val_{name}": value for name, value in found.items()})
