"""Metrics, cross-validation and comparisons of models."""

from tfrec.evaluation.comparison import compare
from tfrec.evaluation.cross_validation import cross_validate
from tfrec.evaluation.evaluate import evaluate, supports

__all__ = ["compare", "cross_validate", "evaluate", "supports"]
