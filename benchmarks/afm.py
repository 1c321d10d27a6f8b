"""AFM beside myFM, Surprise, EASE and iALS."""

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


def attention():
    shop = datasets.shop()
    planted = tasks.Task(*shop.rating_data().split_random(0.2), ["rmse", "ndcg@10"])
    for name, task in (("shop", planted), ("ml-latest-small", tasks.small_ratings())):
        for kind in ("gate", "uniform"):
            report(
                f"{name}, {kind}", (measure(AFM, task, attention=kind, seed=seed) for seed in SEEDS)
            )
    report(
        "ML-100K fold 1, uniform",
        (measure(AFM, tasks.ratings(1), attention="uniform", seed=seed) for seed in SEEDS),
    )
    report("ML-100K fold 1, MLP", measure(AFM, tasks.ratings(1), interaction="mlp"))
    model = AFM(planted.train)
    model.fit(verbose=0)
    shares = model.attention(shop.users["user"])
    causes = shop.users["chooses_by"].to_numpy()
    print(
        shares.groupby(causes).mean().round(2),
        "\nright field first:",
        (shares.idxmax(axis=1) == causes).mean(),
    )


if __name__ == "__main__":
    main(accuracy, speed, attention)
