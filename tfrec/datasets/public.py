"""Loaders for citeulike-t, KuaiRand and Last.fm."""

import csv
from typing import Any

import numpy as np
import pandas as pd

from tfrec.data.dataset import Dataset
from tfrec.data.features import Category, Text
from tfrec.datasets.sources import folder


def citeulike_t() -> Dataset:
    """7,947 researchers' libraries of 25,975 articles, with word counts (Wang et al. 2013)."""
    root = folder("citeulike-t")

    def lines(name: str) -> list[list[str]]:
        return [line.split() for line in (root / name).read_text(encoding="utf-8").splitlines()]

    words = [" ".join(line) or "?" for line in lines("vocabulary.dat")]
    counts = [[entry.split(":") for entry in line[1:]] for line in lines("mult.dat")]
    texts = [{words[int(word)]: int(n) for word, n in entries} for entries in counts]
    pairs = [(user, int(item)) for user, line in enumerate(lines("users.dat")) for item in line[1:]]
    articles = pd.DataFrame({"item": np.arange(len(texts)), "text": texts})
    return Dataset(
        pd.DataFrame(pairs, columns=["user", "item"]),
        items=articles,
        item_features={"text": Text()},
    )


def kuairand() -> Dataset:
    """KuaiRand-Pure's standard logs (Gao et al. 2022, CC BY-SA 4.0), without exact duplicates.

    The features are the video's tags and the `tab` that it was shown in. Play time and the other
    outcomes are left out, since they give the click away.
    """
    root = folder("kuairand-pure")
    files = sorted(root.glob("log_standard_*.csv"))
    if not files:
        raise FileNotFoundError(f"There is no log_standard_*.csv in {root}.")
    log = pd.concat(map(pd.read_csv, files)).drop_duplicates(ignore_index=True)
    return Dataset(
        log[["user_id", "video_id", "time_ms", "is_click", "is_like", "is_hate", "tab"]],
        user="user_id",
        item="video_id",
        time="time_ms",
        click="is_click",
        like="is_like",
        dislike="is_hate",
        items=pd.read_csv(root / "video_features_basic_pure.csv", dtype={"tag": "str"}),
        item_features={"tag": Category(sep=",")},
        context={"tab": Category()},
    )


def lastfm(weights: bool = False) -> Dataset:
    """Last.fm listens (HetRec 2011) of the 3,846 artists in the graph of Wang et al. 2019.

    Artists have the `tags` that listeners gave them. Users' own tags are left out, since they
    would give test pairs away. The data is not for commercial use.

    Args:
        weights: Whether the play counts are used as weights.
    """
    root, graph_root = folder("hetrec2011-lastfm-2k"), folder("lastfm-kg")
    tabs: dict[str, Any] = {"sep": "\t", "quoting": csv.QUOTE_NONE, "keep_default_na": False}
    links = pd.read_csv(
        graph_root / "item_index2entity_id.txt", names=["artistID", "entity"], **tabs
    )
    names = pd.read_csv(root / "tags.dat", encoding="latin-1", **tabs)
    tags = (
        pd.read_csv(root / "user_taggedartists.dat", **tabs)
        .merge(names)
        .groupby("artistID")["tagValue"]
        .agg(list)
    )
    artists = links[["artistID"]].assign(
        name=links["artistID"].map(
            pd.read_csv(root / "artists.dat", index_col="id", **tabs)["name"]
        ),
        tags=links["artistID"].map(tags),
    )
    listens = pd.read_csv(root / "user_artists.dat", **tabs)
    return Dataset(
        listens[listens["artistID"].isin(links["artistID"])].reset_index(drop=True),
        user="userID",
        item="artistID",
        weight="weight" if weights else None,
        items=artists,
        item_features={"tags": Category()},
        graph=pd.read_csv(graph_root / "kg.txt", names=["head", "relation", "tail"], **tabs),
        links=links,
    )
