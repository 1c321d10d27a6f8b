"""Public data sets, and a generated shop with planted structure."""

from tfrec.datasets.movielens import (
    movielens_1m,
    movielens_100k,
    movielens_100k_graph,
    movielens_feedback,
    movielens_small,
)
from tfrec.datasets.public import citeulike_t, kuairand, lastfm
from tfrec.datasets.retail import online_retail
from tfrec.datasets.shop import Shop, shop

__all__ = [
    "Shop",
    "citeulike_t",
    "kuairand",
    "lastfm",
    "movielens_1m",
    "movielens_100k",
    "movielens_100k_graph",
    "movielens_feedback",
    "movielens_small",
    "online_retail",
    "shop",
]
