"""MovieLens (Harper and Konstan 2015), from GroupLens. It is not for commercial use."""

from typing import Any

import numpy as np
import pandas as pd

from tfrec.data.dataset import Dataset
from tfrec.data.features import Category, Number, Text
from tfrec.datasets.sources import folder

CREDITS = {
    "director": "directed_by",
    "writer": "written_by",
    "actor": "actor",
    "country": "country",
}


def movielens_100k_graph() -> tuple[pd.DataFrame, pd.DataFrame]:
    """Freebase triples for MovieLens 100K, from RecBole, as the (graph, links) of a `Dataset`."""
    root = folder("ml-100k-kg")
    graph = pd.read_csv(root / "ml-100k.kg", sep="\t", header=0, names=["head", "relation", "tail"])
    return graph, pd.read_csv(root / "ml-100k.link", sep="\t", header=0, names=["item", "entity"])


def movielens_100k(
    fold: int | None = None,
    *,
    credits: bool = False,
    graph: bool = False,
    time: bool = True,
    users: bool = False,
) -> Any:
    """100,000 ratings of 1,682 films, with their genres. A rating of 4 or 5 is positive.

    Args:
        fold: One of the official folds, 1 to 5.
        credits: Adds director, writer, actor and country from the knowledge graph.
        graph: Adds the whole knowledge graph.
        time: Whether the ratings' times are used.
        users: Adds age, gender and occupation.

    Returns:
        A `Dataset`, or with a fold its (train, test).
    """
    if fold not in (None, 1, 2, 3, 4, 5):
        raise ValueError(f"fold must be from 1 to 5. Received: {fold!r}")
    root = folder("ml-100k")
    columns = ["user", "item", "rating", "timestamp"]
    files = ["u.data"] if fold is None else [f"u{fold}.base", f"u{fold}.test"]
    parts = [pd.read_csv(root / name, sep="\t", names=columns) for name in files]
    names = pd.read_csv(root / "u.genre", sep="|", header=None)[0].to_numpy()
    raw = pd.read_csv(root / "u.item", sep="|", header=None, encoding="latin-1")
    genres = [list(names[flags == 1]) for flags in raw.iloc[:, 5:].to_numpy()]
    films = pd.DataFrame({"item": raw[0], "title": raw[1], "genre": genres})
    options: dict[str, Any] = {"time": "timestamp" if time else None}
    if credits or graph:
        triples, links = movielens_100k_graph()
        options |= {"graph": triples, "links": links} if graph else {}
    if credits:
        facts = links.merge(triples, left_on="entity", right_on="head")
        for name, relation in CREDITS.items():
            values = (
                facts[facts["relation"] == f"film.film.{relation}"]
                .groupby("item")["tail"]
                .agg(list)
            )
            films[name] = films["item"].map(values)
    if users:
        options["users"] = pd.read_csv(
            root / "u.user", sep="|", names=["user", "age", "gender", "occupation", "zip"]
        )
        options["user_features"] = {"age": Number(), "gender": Category(), "occupation": Category()}
    features = {name: Category() for name in films.columns[2:]}
    ratings = pd.concat(parts, ignore_index=True)
    data = Dataset(
        ratings, rating="rating", min_rating=4, items=films, item_features=features, **options
    )
    return data if fold is None else data.split(np.arange(len(ratings)) >= len(parts[0]))


def movielens_1m() -> Dataset:
    """MovieLens 1M as next-item papers use it: 999,611 events without stars, and the genres.

    Films with under five ratings are left out. Half of the times tie, so tied events are set a
    millisecond apart, in the file's order. The folder holds the publisher's `ratings.dat`, or an
    `events.parquet` with `user_id`, `movie_id`, `timestamp` and each event's `position`.
    """
    root = folder("ml-1m")
    if (table := root / "events.parquet").exists():
        events = pd.read_parquet(table).sort_values(["user_id", "position"])
    else:
        # Fields are separated by "::", so every other one is empty.
        events = pd.read_csv(root / "ratings.dat", sep=":", header=None, usecols=[0, 2, 6])
        events = events.set_axis(["user_id", "movie_id", "timestamp"], axis=1)
        events = events[events.groupby("movie_id")["user_id"].transform("size") >= 5]
        events = events.sort_values(["user_id", "timestamp"], kind="stable")
    films = pd.read_csv(
        root / "movies.dat",
        sep="::",
        names=["item", "title", "genres"],
        encoding="latin-1",
        engine="python",
    )
    events = events.rename(columns={"user_id": "user", "movie_id": "item"}).reset_index(drop=True)
    return Dataset(
        events[["user", "item"]].assign(time=untied_times(events["user"], events["timestamp"])),
        time="time",
        items=films[films["item"].isin(events["item"])],
        item_name="title",
        item_features={"genres": Category(sep="|")},
    )


def untied_times(users: pd.Series, seconds: pd.Series) -> pd.Series:
    """Epoch seconds as datetimes, in which a user's tied events are a millisecond apart."""
    place = seconds.groupby([users, seconds]).cumcount()
    return pd.to_datetime(seconds * 1000 + place, unit="ms")


def movielens_small(text: bool = False) -> Dataset:
    """`ml-latest-small`: 100,836 ratings of 9,742 films, with their genres and year.

    Args:
        text: Uses the title and the viewers' tags as text, in place of the year.
    """
    root = folder("ml-latest-small")
    films = pd.read_csv(root / "movies.csv")
    tags = pd.read_csv(root / "tags.csv", keep_default_na=False)
    films["year"] = films["title"].str.extract(r"\((\d{4})\)\s*$")[0].astype(float)
    films["tags"] = films["movieId"].map(tags.groupby("movieId")["tag"].agg(", ".join))
    more: dict[str, Any] = {"title": Text(), "tags": Text()} if text else {"year": Number()}
    return Dataset(
        pd.read_csv(root / "ratings.csv"),
        user="userId",
        item="movieId",
        rating="rating",
        time="timestamp",
        items=films,
        item_features={"genres": Category(sep="|")} | more,
    )


def movielens_feedback() -> Dataset:
    """`ml-latest-small` as a log: 4 or more is a click, 5 a like, 2 or less a dislike."""
    ratings = movielens_small()
    stars = ratings.interactions["rating"]
    return Dataset(
        ratings.interactions.drop(columns="rating").assign(
            click=stars >= 4, like=stars == 5, dislike=stars <= 2
        ),
        user="userId",
        item="movieId",
        time="timestamp",
        click="click",
        like="like",
        dislike="dislike",
        items=ratings.items,
        item_features={"genres": Category(sep="|")},
    )
