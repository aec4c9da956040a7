"""Rough lasso fits with few terms, from which other choices are made."""

from collections.abc import Iterator

import numpy as np

from penrrr.core.candidate import Settings
from penrrr.core.fitting.path import Path
from penrrr.core.fitting.penalized import PenalizedProblem
from penrrr.core.kernels.jit import Array
from penrrr.core.penalties import Lasso
from penrrr.core.problem import Problem
from penrrr.core.solutions import Solutions

_SHARES = 0.72 ** np.arange(1, 21)  # of λ_max, at which a pilot's terms are counted


def _pilots(problem: Problem, rank: int, columns: float) -> Iterator[Solutions]:
    """The lasso's path, until it has this many columns or is near the unpenalized fit."""
    path = Path(PenalizedProblem(problem, rank, 0.0, Lasso(), Settings()))
    widths = problem.split.layout.widths
    for lam in path.lam_max * _SHARES:
        just_above = lam * (1 + 1e-9)  # or rounding could call for one rung more
        (start,) = path.starts(np.array([just_above]))
        yield start.fits
        if widths[start.fits.groups_by_importance()].sum() >= min(columns, widths.sum()):
            break


def lasso_pilot(problem: Problem, rank: int, columns: float) -> Solutions:
    """The lasso once it has this many columns."""
    *_, last = _pilots(problem, rank, columns)
    return last


def entry_order(problem: Problem, columns: float) -> Array:
    """The terms in the order in which they enter the lasso, until it has this many columns."""
    entered: list[int] = []
    for fit in _pilots(problem, problem.full_rank, columns):
        entered += fit.groups_by_importance().tolist()
    first_entries = dict.fromkeys(entered)
    return np.array(list(first_entries), int)
