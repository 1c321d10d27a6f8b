"""AFM beside myFM, Surprise, EASE and iALS."""

from itertools import combinations

import numpy as np

from benchmarks import tasks
from benchmarks.harness import SEEDS, main, measure, peer, report
from tfrec import datasets
from tfrec.models import AFM, Popularity

FOLDS = range(1, 6)


def accuracy():
    runs = {
        fold: [measure(AFM, tasks.ratings(fold), seed=seed) for seed in SEEDS] for fold in FOLDS
    }
    report("AFM, five folds", (run for fold in FOLDS for run in runs[fold]))
    report("myFM, five folds", (peer("ratings.myfm", tasks.ratings(fold)) for fold in FOLDS))
    task = tasks.ratings(1)
    report("AFM, fold 1", runs[1])
    report(
        "AFM, fold 1, with time and user features",
        (measure(AFM, tasks.ratings(1, True), seed=seed) for seed in SEEDS),
    )
    report("Popularity", measure(Popularity, task))
    report("Surprise SVD", peer("ratings.surprise", task, algorithm="SVD"))
    report("Surprise SVD++", peer("ratings.surprise", task, algorithm="SVDpp", cache_ratings=True))
    report("EASE on who rated what", peer("lists.ease", task, grid=[(200, 0), (500, 0), (1000, 0)]))
    report(
        "iALS on who rated what",
        peer("lists.ials", task, grid=[(16, 10, 1), (32, 10, 1), (64, 20, 2)]),
    )


def speed():
    task = tasks.ratings(1)
    report(
        'AFM, objective="rating", fold 1',
        (measure(AFM, task, objective="rating", seed=seed) for seed in SEEDS),
    )
    report("myFM, fold 1", peer("ratings.myfm", task))


def yelp():
    report("AFM, Yelp", (measure(AFM, tasks.yelp(), seed=seed) for seed in SEEDS))
    report("myFM, Yelp", peer("ratings.myfm", tasks.yelp()))


def _agreement(one: np.ndarray, other: np.ndarray) -> dict:
    """How alike two models' attention is, for the same users."""
    personal = [(x - x.mean(0)).ravel() for x in (one, other)]
    return {
        "share that moves": np.abs(one - other).sum(1).mean() / 2,
        "same first field": np.mean(one.argmax(1) == other.argmax(1)),
        "personal correlation": np.corrcoef(personal)[0, 1],
    }


def _ablation(name: str, task: tasks.Task) -> list[AFM]:
    """Reports the gate beside uniform attention, and returns the models with the gate."""
    models = []

    def kept(*arguments, **options):
        models.append(AFM(*arguments, **options))
        return models[-1]

    report(f"{name}, gate", (measure(kept, task, seed=seed) for seed in SEEDS))
    report(
        f"{name}, uniform", (measure(AFM, task, attention="uniform", seed=seed) for seed in SEEDS)
    )
    users = task.train.interactions[task.train.columns.user].unique()
    shares = [model.attention(users).to_numpy() for model in models]
    report(f"{name}, two seeds", (_agreement(*pair) for pair in combinations(shares, 2)))
    return models


def attention():
    _ablation("Yelp", tasks.yelp())
    _ablation("ml-latest-small", tasks.small_ratings())
    _ablation("ML-100K fold 1", tasks.ratings(1))
    shop = datasets.shop()
    planted = tasks.Task(*shop.rating_data().split_random(0.2), ["rmse", "ndcg@10"])
    shares = _ablation("shop", planted)[0].attention(shop.users["user"])
    causes = shop.users["chooses_by"].to_numpy()
    print(shares.groupby(causes).mean().round(2))
    print("right field first:", (shares.idxmax(axis=1) == causes).mean())


def mlp():
    runs = (measure(AFM, tasks.ratings(1), interaction="mlp", seed=seed) for seed in SEEDS)
    report("ML-100K fold 1, MLP", runs)


if __name__ == "__main__":
    main(accuracy, yelp, speed, attention, mlp)
