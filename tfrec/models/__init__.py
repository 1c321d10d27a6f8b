"""The models, and the base class for your own."""

from typing import Any

from tfrec.models.afm import AFM
from tfrec.models.als import ALS
from tfrec.models.arguments import Range  # noqa: F401
from tfrec.models.base import Recommender
from tfrec.models.buy_again import BuyAgain
from tfrec.models.cdl import CDL
from tfrec.models.dumn import DUMN
from tfrec.models.ktgan import KTGAN
from tfrec.models.next_item import NextItem
from tfrec.models.popularity import Popularity
from tfrec.models.towers import Towers  # noqa: F401
from tfrec.models.trending import Trending
from tfrec.models.two_stage import TwoStage

#: By name, every model that is built from a `Dataset`.
MODELS: dict[str, Any] = {
    kind.__name__: kind
    for kind in (AFM, CDL, DUMN, KTGAN, NextItem, Popularity, Trending, BuyAgain, ALS)
}

__all__ = [*MODELS, "Recommender", "TwoStage"]
