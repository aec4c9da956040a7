"""How much more the responses vary than their family allows, judged from a pilot fit.

The null model would take signal for dispersion, and a full one leaves none on wide data. So the
pilot has the first terms to enter the lasso, for as long as they gain more than noise would.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from penrrr.core.cell_loss import CellLoss
from penrrr.core.kernels.jit import Array
from penrrr.core.path import entry_order
from penrrr.core.penalties import Lasso
from penrrr.core.problem import Problem
from penrrr.core.solutions import Solutions, Subproblem
from penrrr.core.working_set import WorkingSet
from penrrr.tuning.plan import WEAK_RIDGE

_PILOT_SHARE = 0.5  # the pilot's most columns, as a share of the rows
_ENOUGH_COLUMNS = 100  # the lasso is followed no further
_GROWTH = 1.25  # from one number of terms to the next
_TOL, _ROUNDS = 1e-4, 100  # a pilot need not be exact
_CHANCE = 0.01  # an excess that is likelier than this by chance alone is ignored


def _unpenalized(problem: Problem, terms: Array) -> Solutions:
    loss, on = problem.loss, WorkingSet(problem.predictors, terms)
    start = loss.null_fit(on, loss.q)
    if not len(terms):
        return start
    on.ridge_weights = on.curvatures  # so that the columns' units do not matter
    tols = np.array([_TOL * loss.gradient_scale])
    goal = Subproblem(np.zeros((1, len(terms))), Lasso().shape(), WEAK_RIDGE, tols, _ROUNDS)
    return loss.minimize(start, goal)


class _Pilot(NamedTuple):
    """An unpenalized fit. The arrays are for the responses of known dispersion."""

    columns: float
    deviances: Array
    dispersions: Array
    df: Array  # of the chi-square that each dispersion follows, by Satterthwaite's rule


def _pilot(problem: Problem, loss: CellLoss, terms: Array) -> _Pilot:
    known, columns = loss.known_dispersion, problem.predictors.scaling.freedom[terms].sum()
    fit = _unpenalized(problem, terms)
    deviances, scores, variances = (each[known] for each in loss.cell_scores(fit))
    cells = np.count_nonzero(loss.train.w[known], axis=1)
    left = np.maximum(cells - problem.split.u_rank - columns, 1.0) / cells
    expected = variances.sum(axis=1)
    dispersions = np.sum(scores**2, axis=1) / (left * expected)
    df = left * expected**2 / np.sum(variances**2, axis=1)
    return _Pilot(columns, deviances, dispersions, df)


def _best_pilot(problem: Problem, loss: CellLoss) -> _Pilot:
    most = _PILOT_SHARE * problem.split.free_rows
    order = entry_order(problem, min(most, _ENOUGH_COLUMNS))
    order = order[problem.split.layout.widths[order].cumsum() <= most]
    # What the best of p columns of noise can gain on q responses: a bound on a chi-square's tail.
    q, log_p = np.count_nonzero(loss.known_dispersion), np.log(problem.predictors.p)
    noise = q + 2 * np.sqrt(q * log_p) + 2 * log_p

    best, size = _pilot(problem, loss, order[:0]), 0
    while size < len(order):
        size = max(size + 1, int(_GROWTH * size))
        larger = _pilot(problem, loss, order[:size])
        # The smaller fit's dispersion may hold signal, and the larger's may have lost noise.
        between = np.sqrt(np.maximum(best.dispersions, 1) * np.maximum(larger.dispersions, 1))
        gain = np.sum((best.deviances - larger.deviances) / between)
        if gain > noise * (larger.columns - best.columns):
            best = larger
    return best


def dispersions(problem: Problem) -> Array:
    """Each response's Σ(y − μ)² / ΣV(μ), adjusted for the pilot's size; or 1 if that is more.

    This is the factor by which a column of noise gains more than the likelihood expects. It is
    Pearson's statistic where the means are equal; where they are not, that one falls short.
    It is 1 where the likelihood has a scale of its own, and for all if they show no excess.
    """
    loss, found = problem.loss, np.ones(len(problem.loss.y_scale))
    if not isinstance(loss, CellLoss) or not loss.known_dispersion.any():
        return found
    pilot = _best_pilot(problem, loss)
    if special.chdtrc(pilot.df.sum(), pilot.df @ pilot.dispersions) < _CHANCE:
        found[loss.known_dispersion] = np.maximum(pilot.dispersions, 1.0)
    return found
