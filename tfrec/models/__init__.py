"""The models, and the base class for your own."""

from tfrec.models.afm import AFM
from tfrec.models.base import Recommender
from tfrec.models.cdl import CDL
from tfrec.models.dumn import DUMN
from tfrec.models.ktgan import KTGAN
from tfrec.models.popularity import Popularity
from tfrec.models.two_stage import TwoStage

__all__ = ["AFM", "CDL", "DUMN", "KTGAN", "Popularity", "Recommender", "TwoStage"]
