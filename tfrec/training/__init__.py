"""Optimizers, solvers, batches and callbacks that models share."""

from tfrec.training.batches import Batches
from tfrec.training.blocks import Blocks, log_chances
from tfrec.training.inputs import as_inputs, symbolic_inputs
from tfrec.training.optimizers import RowAdam

__all__ = ["Batches", "Blocks", "RowAdam", "as_inputs", "log_chances", "symbolic_inputs"]
