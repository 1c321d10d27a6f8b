"""Recommenders in Keras 3 that train from a DataFrame and export in one call."""

import importlib
from typing import Any

from tfrec import runtime  # isort: skip  # noqa: F401  (first, since it checks the backend)
from tfrec import datasets, export, layers, models
from tfrec.data.dataset import Dataset
from tfrec.data.features import Category, Number, Text, Vector
from tfrec.data.feedback import from_long_log
from tfrec.evaluation import Evaluation, backtest, choose, compare, cross_validate, evaluate, tune
from tfrec.files import read_table
from tfrec.models.saving import load

__version__ = "0.1.0"

__all__ = [
    "Category",
    "Dataset",
    "Evaluation",
    "Number",
    "Text",
    "Vector",
    "backtest",
    "choose",
    "compare",
    "cross_validate",
    "datasets",
    "evaluate",
    "export",
    "from_long_log",
    "layers",
    "load",
    "models",
    "read_table",
    "tune",
]


def __getattr__(name: str) -> Any:
    if name == "plots":  # Matplotlib is imported only by those who draw
        return importlib.import_module("tfrec.plots")
    raise AttributeError(f"module 'tfrec' has no attribute {name!r}")
