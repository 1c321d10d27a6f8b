"""Metrics, backtests, comparisons of models and tuning."""

from tfrec.evaluation.comparison import choose, compare
from tfrec.evaluation.evaluate import Evaluation, evaluate, supports
from tfrec.evaluation.table import Comparison
from tfrec.evaluation.tuning import tune
from tfrec.evaluation.validation import backtest, cross_validate, hold_out

__all__ = [
    "Comparison",
    "Evaluation",
    "backtest",
    "choose",
    "compare",
    "cross_validate",
    "evaluate",
    "hold_out",
    "supports",
    "tune",
]
