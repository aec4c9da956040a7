"""The default grid of λ: its values, how many are solved at a time, and the rules that end it."""

from enum import Enum

import numpy as np

from penrrr.core.kernels.jit import Array
from penrrr.core.penalties import Lasso
from penrrr.core.problem import Problem
from penrrr.tuning.budget import Budget
from penrrr.tuning.evaluations import Evaluations

_DECADES = 7  # the grid never runs further below λ_max
# The decades that are solved at first, and then at a time. Past the best λ fits are dear, unless
# the problem is so small that the calls cost more.
_STEPS = 0.4, 0.16
_SMALL_STEPS = 0.6, 0.2
# Beyond so many terms, and so many entries in their columns, λ is solved one at a time.
_DEAR_TERMS = 100
_DEAR_ENTRIES = 1_000_000
_PAST = 4.0  # see `well_past`
# With so many terms, each fit costs far more than the last, and the errors lie on a smooth curve.
_MANY_TERMS = 1000
_PAST_WITH_MANY = 2.0
_FEW_TERMS = 10  # added to both sizes of the selection, so that the first few terms count little
_TIE = 1e-4  # errors this close, as a share, count as equal
# An elastic net is nearly a ridge with this share of the terms, or with so many for each row.
_DENSE_SHARE = 0.9
_DENSE_A_ROW = 4.0


def batches(whole: Problem, lam_max: float, per_decade: int) -> list[Array]:
    """The grid, in the batches after each of which it may end."""
    lams = 10 ** (-np.arange(_DECADES * per_decade + 1) / per_decade) * lam_max
    is_small = whole.predictors.p <= min(whole.solver.few_columns, whole.split.n)
    first_decades, later_decades = _SMALL_STEPS if is_small else _STEPS
    first = max(int(per_decade * first_decades), 1)
    later = max(int(per_decade * later_decades), 1)
    return np.split(lams, range(first, len(lams), later))


def has_dear_fits(evaluations: Evaluations, whole: Problem) -> bool:
    """Whether the last fit is so large that no λ should be solved in vain."""
    n_terms = evaluations.selection.n_selected[-1] if len(evaluations.lams) else 0
    return n_terms > _DEAR_TERMS and n_terms * len(whole.split.train.w) > _DEAR_ENTRIES


class Ending(Enum):
    """Why a grid ends before its lowest λ."""

    INTERPOLATES = "a fit nearly reproduces the responses"
    SATURATED = "the criterion can no longer judge the fits"
    OVER_BUDGET = "the default has spent its operations"
    NEARLY_DENSE = "the default's path only approaches its ridge"
    PAST_BEST = "the error has stopped falling"


def first_interpolating(evaluations: Evaluations) -> int:
    """The place of the first fit that nearly reproduces the responses. The grid ends before it."""
    return int(evaluations.selection.interpolates[1:].argmax()) + 1


def why_ended(
    evaluations: Evaluations, whole: Problem, lasso_errors: list[float], budget: Budget | None
) -> Ending | None:
    """Why lower λ are not worth solving; or None if they are.

    `lasso_errors` has the error of the lasso, from which the fits start, after each batch so far.
    Only the default has a `budget`.
    """
    errors = evaluations.error.min(axis=1)
    if evaluations.selection.interpolates[1:].any():
        return Ending.INTERPOLATES
    if not np.isfinite(errors[-1]):
        return Ending.SATURATED
    n_terms = int(np.count_nonzero(whole.predictors.scaling.group_ranks))
    n_selected = evaluations.selection.n_selected
    if budget is not None:
        if not budget.affords(n_selected[-1], evaluations.solved.rank, fits=2):
            return Ending.OVER_BUDGET
        is_convex = evaluations.solved.penalty == Lasso()
        if is_convex and n_selected[-1] > min(_DENSE_SHARE * n_terms, _DENSE_A_ROW * whole.split.n):
            return Ending.NEARLY_DENSE

    # A nonconvex penalty's error can rise for a while as true terms enter. The lasso's does not.
    *earlier, latest = lasso_errors
    if latest < errors.min() and latest < min(earlier, default=np.inf) - _TIE * abs(latest):
        return None

    most = min(n_terms, whole.split.n / 2)
    if well_past(evaluations.lams, errors, n_selected, most):
        return Ending.PAST_BEST
    return None


def well_past(lams: Array, errors: Array, n_selected: Array, most: float) -> bool:
    """Whether λ's fall and the selection's growth since the best error multiply to 4, or to 2.

    λ's fall counts only once the selection has moved on, or has `most` terms: on a plateau,
    weaker terms may be yet to come.
    """
    best = int(np.argmax(errors <= errors.min() + _TIE * abs(errors.min())))
    since = best
    if n_selected[best] < most:
        while since + 1 < len(n_selected) and n_selected[since + 1] == n_selected[best]:
            since += 1
    fall = lams[since] / lams[-1]
    growth = (n_selected[-1] + _FEW_TERMS) / (n_selected[best] + _FEW_TERMS)
    is_smooth = n_selected[-1] > _MANY_TERMS and (np.diff(errors[best:]) > 0).all()
    return bool(fall * growth >= (_PAST_WITH_MANY if is_smooth else _PAST))
