"""The degrees of freedom that a fit uses."""

import numpy as np

from penrrr.core.axes import Axes
from penrrr.core.candidate import Candidate, Settings
from penrrr.core.kernels.jit import Array
from penrrr.core.problem import Problem
from penrrr.core.solutions import Solutions
from penrrr.core.working_set import WorkingSet

_NEXT_TO_NONE = 1e-9  # stands in for a weight of 0, as a share of a column's curvature
_MOST_COLUMNS = 1500  # beyond so many selected, and as many rows, a hat matrix would slow the fit


def selected_columns(fits: Solutions) -> Array:
    """The number of independent columns that each fit selects. It must be on X's own groups."""
    working_set = fits.working_set
    return (fits.norms > 0) @ working_set.predictors.scaling.group_ranks[working_set.groups]


def degrees_of_freedom(problem: Problem, fits: Solutions, n_responses: int) -> Array:
    """r(s + q − r), for the rank r reached, s selected columns and q responses with slopes."""
    s = np.minimum(selected_columns(fits), problem.split.free_rows)
    q = problem.loss.free_responses
    if n_responses:
        q = min(n_responses, q)
    r = np.minimum(np.minimum(fits.rank, s), q)
    return r * (s + q - r)


def effective_df(
    problem: Problem,
    fit: Solutions,
    multipliers: Array,
    candidate: Candidate,
    settings: Settings,
    response_ridges: Array | None,
) -> float:
    """What the fit takes from the residuals' degrees of freedom, over all the responses.

    `multipliers` shrink its components. A direction of which it keeps the share h counts as
    1 − (1 − h)². With nothing shrunk, the sum is `degrees_of_freedom`.
    """
    if not fit.B.any():
        return 0.0
    working_set = fit.working_set
    columns = (fit.norms[0] > 0) @ np.diff(working_set.starts)
    if not isinstance(working_set, Axes) and min(columns, problem.split.n) > _MOST_COLUMNS:
        return np.nan
    if response_ridges is None:
        hat = _hat_values(problem, fit, candidate.ridge, settings.ridge_factors)
    else:
        hat = _mean_hat_values(working_set, response_ridges)
    q = candidate.n_responses if candidate.n_responses else problem.loss.free_responses
    multipliers = multipliers[: min(len(hat), q)]
    counts = 1 - (1 - np.outer(multipliers, hat)) ** 2
    # Each component has its weights in X, and can turn toward q − r other directions in Y.
    return float(counts.sum() + (q - len(multipliers)) * np.trace(counts))


def _mean_hat_values(axes: WorkingSet, ridges: Array) -> Array:
    """One value for each axis, which counts as much as the responses' own do on average."""
    lost = 1 - 1 / (1 + np.outer(ridges, axes.ridge_weights))
    return np.sort(1 - np.sqrt(np.mean(lost**2, axis=0)))[::-1]


def _hat_values(
    problem: Problem, fit: Solutions, ridge: float, ridge_factors: Array | None
) -> Array:
    """The eigenvalues of the hat matrix of (3.5), largest first."""
    working_set = fit.working_set
    predictors = problem.predictors
    curvature = problem.loss.curvature
    diagonal = np.full(predictors.grouping.n_groups, np.inf)
    if isinstance(working_set, Axes):
        terms = working_set.terms
        diagonal[terms] = ridge if ridge_factors is None else ridge * ridge_factors[terms]
        hat = curvature / (curvature + ridge * working_set.ridge_weights)
    else:
        diagonal[working_set.groups] = _lqa_diagonal(problem, fit)
        hat = _ridge_hat(working_set, diagonal[working_set.groups] / curvature)

    group = predictors.wide_factor
    if group is not None:  # the solver sees only a few of its directions
        unseen = int(predictors.scaling.group_ranks[group]) - predictors.grouping.widths[group]
        hat = np.append(hat, np.full(max(unseen, 0), 1 / (1 + diagonal[group])))
    return np.sort(hat)[::-1]


def _lqa_diagonal(problem: Problem, fit: Solutions) -> Array:
    """Each working group's diagonal in (3.5): P′(‖B_j‖) / ‖B_j‖ plus its ridge; inf if dropped.

    At an optimum this is the gradient's norm over the group's own, whatever the penalty was.
    """
    working_set = fit.working_set

    def squares(R: Array) -> Array:
        gradients = np.array([working_set.train.left_times(each) for each in R])
        return working_set.norms(gradients) ** 2

    null_squares = problem.null_squares[working_set.groups]
    gradient_norms = np.sqrt(problem.loss.gradient_squares(fit, squares, null_squares)[0])
    norms = fit.norms[0]
    return np.divide(gradient_norms, norms, out=np.full(len(norms), np.inf), where=norms > 0)


def _ridge_hat(working_set: WorkingSet, diagonal: Array) -> Array:
    """The eigenvalues of the hat matrix of a ridge with this diagonal, given for each group."""
    diagonal = np.maximum(diagonal, _NEXT_TO_NONE * working_set.curvatures)
    by_column = diagonal.repeat(np.diff(working_set.starts))
    selected = np.flatnonzero(np.isfinite(by_column))
    divisors = np.sqrt(by_column[selected])
    if working_set.uses_root:
        L = working_set.gram_root[selected] / divisors[:, None]
        gram = L.T @ L if len(selected) > L.shape[1] else L @ L.T  # the smaller of the two
    else:
        gram = working_set.gram[np.ix_(selected, selected)] / np.outer(divisors, divisors)
    variances = np.linalg.eigvalsh(gram).clip(0)
    return variances / (1 + variances)
