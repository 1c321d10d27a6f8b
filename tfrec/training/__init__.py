"""How weights are learned: by gradients, by a solver, or by both in turn."""

from tfrec.training.batches import Batches
from tfrec.training.blocks import Blocks
from tfrec.training.inputs import as_inputs
from tfrec.training.optimizers import RowAdam

__all__ = ["Batches", "Blocks", "RowAdam", "as_inputs"]
