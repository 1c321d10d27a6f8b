"""The benchmark tasks: data, split and metrics."""

from dataclasses import dataclass, field
from functools import cache

import numpy as np

from tfrec import Dataset, datasets


@dataclass(frozen=True)
class Task:
    train: Dataset
    test: Dataset
    metrics: list[str]
    options: dict = field(default_factory=dict)  # what a model must be told of the data

    def validation(self) -> "Task":
        """The same task inside the training data, to choose settings on."""
        split = self.train.split_by_time if self.train.columns.click else self.train.split_random
        return Task(*split(0.15), self.metrics, self.options)


def share(data: Dataset, part: float, seed: int = 0) -> Dataset:
    return data if part == 1 else data.split_random(1 - part, seed)[0]


@cache
def ratings(fold: int, extras: bool = False) -> Task:
    """`extras` adds times and the users' features."""
    splits = datasets.movielens_100k(fold, credits=True, time=extras, users=extras)
    return Task(*splits, ["rmse", "mae", "ndcg@10"])


@cache
def small_ratings() -> Task:
    return Task(*datasets.movielens_small().split_random(0.2), ["rmse", "ndcg@10"])


@cache
def film_text(*features: str) -> Task:
    data = datasets.movielens_small(text=True)
    data.item_features = {name: data.item_features[name] for name in features}
    return Task(*data.split_random(0.2), ["ndcg@10", "recall@50"])


_citeulike = cache(datasets.citeulike_t)


@cache
def articles(per_user: int, seed: int = 0) -> Task:
    """Users whose id is a multiple of 5 were used to choose settings, so they aren't scored."""
    train, test = _citeulike().split_per_user(per_user, seed)
    return Task(
        train, test.split((test.interactions["user"] % 5 == 0).to_numpy())[0], ["recall@300"]
    )


@cache
def clicks(name: str) -> Task:
    data = {"KuaiRand": datasets.kuairand, "movie feedback": datasets.movielens_feedback}[name]()
    return Task(*data.split_by_time(0.2), ["auc", "user_auc", "log_loss", "calibration"])


@cache
def likes(name: str, part: float = 1, seed: int = 0) -> Task:
    """With a smaller `part` of the training data, the test pairs stay the same."""
    if name == "Last.fm":
        train, test = datasets.lastfm().split_random(0.2, seed)
        return Task(share(train, part, seed), test, ["ndcg@10"], {"tags": "tags"})
    train, test = (
        x.split(np.asarray(x.interactions["rating"] < 4))[0]
        for x in datasets.movielens_100k(1, credits=True, time=False)
    )
    return Task(share(train, part, seed), test, ["ndcg@10"])
