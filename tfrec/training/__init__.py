"""Optimizers, solvers, batches and callbacks that models share."""

from tfrec.training.batches import Batches
from tfrec.training.optimizers import RowAdam

__all__ = ["Batches", "RowAdam"]
