"""Penalized reduced-rank regression: a low-rank coefficient matrix that drops whole predictors."""

from importlib.metadata import version

from penrrr import datasets
from penrrr.api import fit
from penrrr.core.control import Control
from penrrr.core.penalties import MCP, SCAD, AdaptiveLasso, Bridge, Forward, Hard, Lasso, Penalty
from penrrr.errors import ConvergenceWarning, DataWarning, InputError, PenrrrWarning
from penrrr.model import PenalizedRRR
from penrrr.plots.penalties import plot_penalties
from penrrr.results import Results, compare, load

__version__ = version("penrrr")
__all__ = [
    "MCP",
    "SCAD",
    "AdaptiveLasso",
    "Bridge",
    "Control",
    "ConvergenceWarning",
    "DataWarning",
    "Forward",
    "Hard",
    "InputError",
    "Lasso",
    "PenalizedRRR",
    "Penalty",
    "PenrrrWarning",
    "Results",
    "compare",
    "datasets",
    "fit",
    "load",
    "plot_penalties",
]
