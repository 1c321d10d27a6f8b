"""Asking a model for the test users' lists, and keeping what metrics need of them."""

from collections.abc import Collection

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.preprocessing import normalize

from tfrec.data.arrays import pad_rows, pair_keys
from tfrec.evaluation.held_out import HeldOut
from tfrec.evaluation.metrics import (
    ACCURACY_METRICS,
    Estimate,
    Metric,
    NothingToMeasureError,
    Targets,
)

MAX_CELLS = 5_000_000  # recommendations, or similarities, held in memory at once


class ListResults:
    """Where each target was ranked, and what the lists were like.

    Attributes:
        targets: The `owner`, `item` and `rank` of each target, by owner and then by rank.
        traits: For each metric of novelty or diversity, every test user's value or NaN.
        best_rank: For each item in the catalogue, its best rank in any list.
    """

    def __init__(self, held_out: HeldOut, metrics: Collection[Metric]) -> None:
        data, targets = held_out.model.data, held_out.targets()
        self.n_users = len(held_out.user_ids)
        self.traits = {m: np.full(self.n_users, np.nan) for m in metrics if m.kind in TRAITS}
        audiences = sparse.csr_array(data.likes.T > 0, dtype=np.float32) if self.traits else None
        longest = max(metric.k for metric in metrics)
        ranks, best_rank = np.full(len(targets), np.inf), np.full(len(data.items), np.inf)
        keys = pd.Index(pair_keys(targets["owner"].to_numpy(), targets["item"].to_numpy()))
        owners = np.unique(targets["owner"])
        n_parts = -(-len(owners) * min(longest, len(data.items)) // MAX_CELLS)
        for part in np.array_split(owners, n_parts):
            lists = _recommend(held_out, part, longest)
            row, place = np.nonzero(lists)
            target = keys.get_indexer(pd.Index(pair_keys(part[row], lists[row, place])))
            ranks[target[target >= 0]] = place[target >= 0] + 1
            np.minimum.at(best_rank, lists[row, place], place + 1.0)
            for metric, values in self.traits.items():
                values[part] = TRAITS[metric.kind](lists[:, : metric.k], audiences)
        self.targets = targets[["owner", "item"]].assign(rank=ranks).sort_values(["owner", "rank"])
        self.best_rank = best_rank[1:]

    def estimate(self, metric: Metric, targets: pd.DataFrame) -> Estimate | float:
        """The metric for some of the targets. Coverage is always that of all the lists."""
        if metric.kind == "coverage":
            return float(np.mean(self.best_rank <= metric.k))
        ranked = Targets(targets["owner"].to_numpy(), targets["rank"].to_numpy(), self.n_users)
        values = self.traits.get(metric)
        if values is None:
            values = ACCURACY_METRICS[metric.kind](ranked, metric.k)
        counted = (ranked.sum() > 0) & ~np.isnan(values)
        if not counted.any():
            raise NothingToMeasureError(f"No list is long enough to measure its {metric.kind}.")
        return Estimate.mean_of(values, counted)


def _recommend(held_out: HeldOut, owners: np.ndarray, k: int) -> np.ndarray:
    """A row of item indices for each of these test users, with zeros after a short list."""
    ids = held_out.user_ids[owners]
    lists = held_out.model.recommend(ids, k, **held_out.request)
    lengths = np.bincount(ids.get_indexer(lists[held_out.users.name]), minlength=len(ids))
    items = held_out.items.encode(lists[held_out.items.name])
    return pad_rows(items, np.cumsum(lengths) - lengths, lengths)


def _novelty(lists: np.ndarray, audiences: sparse.csr_array) -> np.ndarray:
    """The mean of -log2(the share of users who like the item), with one added to both counts."""
    likers = np.diff(audiences.indptr)
    n_users = len(np.unique(audiences.indices))
    surprise = -np.log2((likers + 1) / (n_users + 1))
    return np.ma.masked_array(surprise[lists], lists == 0).mean(1).filled(np.nan)


def _diversity(lists: np.ndarray, audiences: sparse.csr_array) -> np.ndarray:
    """One minus the mean cosine between the audiences of two items of the list."""
    listed, slots = np.unique(lists, return_inverse=True)
    vectors = normalize(audiences[listed])
    transposed, totals = vectors.T.tocsr(), np.zeros(len(lists))
    step = max(1, MAX_CELLS // len(listed))
    for start in range(0, len(listed), step):
        cosines = (vectors[start : start + step] @ transposed).toarray()
        np.fill_diagonal(cosines[:, start:], 0)
        for column in slots.T:
            rows = np.flatnonzero((column >= start) & (column < start + step))
            totals[rows] += cosines[column[rows, None] - start, slots[rows]].sum(1)
    lengths = np.count_nonzero(lists, axis=1)
    return 1 - totals / np.where(lengths > 1, lengths * (lengths - 1), np.nan)


# Each takes [users, k] item indices, and the [items, users] matrix of who liked what in training.
TRAITS = {"novelty": _novelty, "diversity": _diversity}
