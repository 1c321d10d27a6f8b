"""Recommenders in Keras 3 that train from a DataFrame and export in one call."""

from tfrec import datasets, layers, models
from tfrec.data.dataset import Dataset
from tfrec.data.features import Category, Number, Text, Vector
from tfrec.data.feedback import from_long_log
from tfrec.evaluation import cross_validate, evaluate
from tfrec.models.saving import load

__version__ = "0.1.0"

__all__ = [
    "Category",
    "Dataset",
    "Number",
    "Text",
    "Vector",
    "cross_validate",
    "datasets",
    "evaluate",
    "from_long_log",
    "layers",
    "load",
    "models",
]
