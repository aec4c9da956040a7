"""How much more the responses vary than their family allows, judged from a pilot fit.

The null model would take signal for dispersion, and a full one leaves none on wide data. So the
pilot has the first terms to enter the lasso, for as long as they gain more than noise would.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from penrrr.core.fitting.pilots import entry_order
from penrrr.core.kernels.jit import Array
from penrrr.core.problem import Problem
from penrrr.core.solutions import Solutions
from penrrr.core.subproblem import Subproblem
from penrrr.core.working_set import WorkingSet
from penrrr.tuning.plan import WEAK_RIDGE

_PILOT_SHARE = 0.5  # the pilot's most columns, as a share of the rows
_ENOUGH_COLUMNS = 100  # the lasso is followed no further
_GROWTH = 1.25  # from one number of terms to the next
_TOL, _ROUNDS = 1e-4, 100  # a pilot need not be exact
_CHANCE = 0.01  # an excess that is likelier than this by chance alone is ignored


def _unpenalized(problem: Problem, terms: Array) -> Solutions:
    loss, on = problem.loss, WorkingSet(problem.predictors, terms)
    start = problem.solver.null_fit(on, loss.q)
    if not len(terms):
        return start
    on.ridge_weights = on.curvatures  # so that the columns' units do not matter
    tol = _TOL * loss.gradient_scale
    return problem.solver.minimize(
        start, Subproblem.unpenalized(len(terms), WEAK_RIDGE, tol, _ROUNDS)
    )


class _Pilot(NamedTuple):
    """An unpenalized fit. The arrays are for the responses of known dispersion."""

    columns: float
    deviances: Array
    dispersions: Array
    df: Array  # of the chi-square that each dispersion follows, by Satterthwaite's rule


def _pilot(problem: Problem, terms: Array) -> _Pilot:
    columns = problem.predictors.scaling.group_ranks[terms].sum()
    return _Pilot(columns, *problem.reporter.overdispersion(_unpenalized(problem, terms), columns))


def _best_pilot(problem: Problem) -> _Pilot:
    most = _PILOT_SHARE * problem.split.free_rows
    order = entry_order(problem, min(most, _ENOUGH_COLUMNS))
    order = order[problem.split.layout.widths[order].cumsum() <= most]
    # What the best of p columns of noise can gain on q responses: a bound on a chi-square's tail.
    q, log_p = np.count_nonzero(problem.reporter.fixed_dispersion), np.log(problem.predictors.p)
    noise = q + 2 * np.sqrt(q * log_p) + 2 * log_p

    best, size = _pilot(problem, order[:0]), 0
    while size < len(order):
        size = max(size + 1, int(_GROWTH * size))
        larger = _pilot(problem, order[:size])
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
    found = np.ones(len(problem.loss.y_scale))
    if not problem.reporter.fixed_dispersion.any():
        return found
    pilot = _best_pilot(problem)
    if special.chdtrc(pilot.df.sum(), pilot.df @ pilot.dispersions) < _CHANCE:
        found[problem.reporter.fixed_dispersion] = np.maximum(pilot.dispersions, 1.0)
    return found
