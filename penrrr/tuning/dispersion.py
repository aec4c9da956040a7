"""How much more the responses vary than their family allows, judged from a pilot fit.

The null model would take signal for dispersion, and a full one leaves none on wide data. So the
pilot has the first terms to enter the lasso, for as long as they gain more than noise would.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from penrrr.core.candidate import WEAK_RIDGE
from penrrr.core.fitting.pilots import entry_order
from penrrr.core.kernels.jit import Array
from penrrr.core.problem import Problem
from penrrr.core.reports.base import Overdispersion
from penrrr.core.subproblem import Subproblem
from penrrr.core.working_set import WorkingSet

_PILOT_SHARE = 0.5  # the pilot's most columns, as a share of the rows
_ENOUGH_COLUMNS = 100  # the lasso is followed no further
_GROWTH = 1.25  # from one number of terms to the next
_TOL = 1e-4  # a pilot need not be exact
_ROUNDS = 100
_CHANCE = 0.01  # an excess that is likelier than this by chance alone is ignored


class _Pilot(NamedTuple):
    """An unpenalized fit of some terms."""

    columns: float
    found: Overdispersion


def _fit_pilot(problem: Problem, terms: Array) -> _Pilot:
    working_set = WorkingSet(problem.predictors, terms)
    working_set.ridge_weights = working_set.curvatures  # so that the columns' units do not matter
    fit = problem.solver.null_fit(working_set, problem.loss.q)
    if len(terms):
        tol = _TOL * problem.loss.gradient_scale
        problem.solver.minimize(fit, Subproblem.unpenalized(len(terms), WEAK_RIDGE, tol, _ROUNDS))
    columns = problem.predictors.scaling.group_ranks[terms].sum()
    return _Pilot(columns, problem.reporter.overdispersion(fit, columns))


def _best_pilot(problem: Problem) -> _Pilot:
    most_columns = _PILOT_SHARE * problem.split.free_rows
    order = entry_order(problem, min(most_columns, _ENOUGH_COLUMNS))
    order = order[problem.split.layout.widths[order].cumsum() <= most_columns]
    # What the best of p columns of noise can gain on q responses: a bound on a chi-square's tail.
    q = np.count_nonzero(problem.reporter.fixed_dispersion)
    log_p = np.log(problem.predictors.p)
    noise_gain = q + 2 * np.sqrt(q * log_p) + 2 * log_p

    size = 0
    best = _fit_pilot(problem, order[:size])
    while size < len(order):
        size = max(size + 1, int(_GROWTH * size))
        larger = _fit_pilot(problem, order[:size])
        # The smaller fit's dispersion may hold signal, and the larger's may have lost noise.
        between = np.sqrt(np.maximum(best.found.ratios, 1) * np.maximum(larger.found.ratios, 1))
        gain = np.sum((best.found.deviances - larger.found.deviances) / between)
        if gain > noise_gain * (larger.columns - best.columns):
            best = larger
    return best


def dispersions(problem: Problem) -> Array:
    """How many times as much each response varies as its family allows; at least 1.

    A column of noise raises the log-likelihood by that many times what the family expects. The
    estimate is Σ(y − μ)² / ΣV(μ) about the pilot, adjusted for its size. Pearson's statistic is the
    same where all means are equal, and too low where they are not.

    It is 1 for a family with a scale of its own, and for all if the excess could well be chance.
    """
    fixed = problem.reporter.fixed_dispersion
    multipliers = np.ones(len(fixed))
    if not fixed.any():
        return multipliers
    found = _best_pilot(problem).found
    if special.chdtrc(found.df.sum(), found.df @ found.ratios) < _CHANCE:
        multipliers[fixed] = np.maximum(found.ratios, 1.0)
    return multipliers
