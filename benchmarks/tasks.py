"""The benchmark tasks: data, split and metrics."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache

import numpy as np
import pandas as pd

from tfrec import Category, Dataset, datasets
from tfrec.datasets.movielens import untied_times
from tfrec.datasets.sources import folder

PERIOD_DAYS = {"Online Retail": 28, "Ta-Feng": 14}
TEST_PERIODS = 3


@dataclass(frozen=True)
class Task:
    train: Dataset
    test: Dataset
    metrics: list[str]
    options: dict = field(default_factory=dict)  # what a model must be told of the data
    scoring: dict = field(default_factory=dict)  # arguments of `evaluate`
    make_validation: Callable[[], "Task"] | None = None

    def validation(self) -> "Task":
        """The same task without any test row, to choose settings on."""
        if self.make_validation:
            return self.make_validation()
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


@cache
def yelp(seed: int = 0) -> Task:
    def read(name: str, *columns: str) -> pd.DataFrame:
        return pd.read_csv(folder("yelp") / f"{name}.dat", sep="\t", names=columns)

    features = {
        name: read(f"business_{name}", "item", name, "one").groupby("item")[name].agg(list)
        for name in ("category", "city")
    }
    data = Dataset(
        read("user_business", "user", "item", "rating"),
        rating="rating",
        min_rating=4,
        items=pd.DataFrame(features).reset_index(),
        item_features=dict.fromkeys(features, Category()),
    )
    return Task(*data.split_random(0.2, seed), ["rmse", "ndcg@10"])


@cache
def shop_log(name: str) -> Dataset:
    if name == "Online Retail":
        return datasets.online_retail()
    lines = pd.read_csv(folder("ta-feng") / "ta_feng.csv.gz", dtype="str", encoding="utf-8-sig")
    lines = lines.rename(
        columns={"CUSTOMER_ID": "user", "PRODUCT_ID": "item", "PRODUCT_SUBCLASS": "subclass"}
    )
    lines["time"] = pd.to_datetime(lines["TRANSACTION_DT"], format="%m/%d/%Y")
    return Dataset(
        lines[["user", "item", "time"]],
        time="time",
        items=lines[["item", "subclass"]].drop_duplicates("item"),
        item_features={"subclass": Category()},
    )


@cache
def period(name: str, back: int = 1) -> Task:
    """A shop's period, counted from the last, for the users who also have an event before it.

    Repeats are allowed. Evaluate the same model with `exclude_seen=True` for new items only.
    """
    data, length = shop_log(name), pd.Timedelta(days=PERIOD_DAYS[name])
    user, time = data.columns.user, data.columns.time
    end = data.interactions[time].max() - (back - 1) * length
    data = data.split(data.interactions[time] > end)[0]
    train, test = data.split(data.interactions[time] > end - length)
    test = test.split(~test.interactions[user].isin(train.interactions[user]))[0]
    return Task(
        train,
        test,
        ["ndcg@10"],
        scoring={"exclude_seen": False},
        make_validation=lambda: period(name, back + TEST_PERIODS),
    )


def periods(name: str) -> list[Task]:
    """The test periods of "Online Retail" or "Ta-Feng", oldest first."""
    return [period(name, back) for back in range(TEST_PERIODS, 0, -1)]


def _beauty() -> Dataset:
    root = folder("amazon-beauty")
    events = pd.read_parquet(root / "events.parquet").sort_values(["user_id", "position"])
    events["time"] = untied_times(events["user_id"], events["timestamp"])
    return Dataset(
        events[["user_id", "item_id", "time"]],
        user="user_id",
        item="item_id",
        time="time",
        items=pd.read_parquet(root / "items.parquet"),
        item_features={"attribute_ids": Category(sep=" ")},
    )


@cache
def next_item(name: str, features: bool = True) -> Task:
    """Each user's last event in "ML-1M" or "Beauty", given the one before it as history.

    That one is not trained on. It is the validation's target, so one model serves both.
    """
    data = {"ML-1M": datasets.movielens_1m, "Beauty": _beauty}[name]()
    if not features:
        data.item_features = {}

    def split_last(events: Dataset) -> tuple[Dataset, Dataset]:
        return events.split(~events.interactions[data.columns.user].duplicated(keep="last"))

    earlier, test = split_last(data)
    train, history = split_last(earlier)
    metrics = ["ndcg@10", "hit_rate@10"]
    return Task(
        train,
        test,
        metrics,
        scoring={"history": history.interactions},
        make_validation=lambda: Task(train, history, metrics),
    )


def _prefix_task(sessions: pd.DataFrame, prefixes: pd.Series, **more) -> Task:
    """Each list in `prefixes` is a new session, whose last item is the target."""
    first_id = sessions["user"].max() + 1
    items = prefixes.set_axis(np.arange(len(prefixes)) + first_id).explode().astype("int64")
    events = items.rename_axis("user").reset_index(name="item")
    events["position"] = events.groupby("user").cumcount()
    last = ~events["user"].duplicated(keep="last")
    return Task(
        Dataset(sessions, time="position"),
        Dataset(events[last], time="position"),
        ["hit_rate@20", "mrr@20"],
        scoring={"history": events[~last], "exclude_seen": False},
        **more,
    )


@cache
def diginetica() -> Task:
    """Sessions have only an order, so an event's position stands for its time."""
    root = folder("diginetica")
    sessions = pd.read_parquet(root / "train_sessions.parquet")
    sessions = sessions.rename(columns={"session_id": "user", "item_id": "item"})

    def validation() -> Task:
        """The last sessions' prefixes. As in the test, only items seen in training are kept."""
        late = sessions["user"] > sessions["user"].quantile(0.92)
        known = sessions["item"].isin(sessions["item"][~late])
        lists = sessions[late & known].groupby("user")["item"].agg(list)
        prefixes = [items[:end] for items in lists for end in range(2, len(items) + 1)]
        return _prefix_task(sessions[~late], pd.Series(prefixes))

    test = pd.read_parquet(root / "test_prefixes.parquet")
    prefixes = (test["prefix"] + " " + test["target"].astype(str)).str.split()
    return _prefix_task(sessions, prefixes, make_validation=validation)
