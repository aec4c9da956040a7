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


def degrees_of_freedom(problem: Problem, fits: Solutions, n_responses: int) -> tuple[Array, Array]:
    """r′(min(s, n − 1) + q − r′) for the rank r′ reached and s selected columns; and s."""
    s = (fits.norms > 0) @ problem.predictors.scaling.freedom[fits.working_set.groups]
    used, q = np.minimum(s, problem.split.free_rows), problem.loss.free_responses
    q = min(n_responses or q, q)
    rank = np.minimum(np.minimum(fits.rank, used), q)
    return rank * (used + q - rank), s


def _penalty_weights(problem: Problem, fit: Solutions) -> Array:
    """Each working group's diagonal in (3.5): P′(‖B_j‖) / ‖B_j‖ plus its ridge; inf if dropped.

    At an optimum this is the gradient's norm over the group's own, whatever the penalty was.
    """
    on, norms = fit.working_set, fit.norms[0]

    def squares(R: Array) -> Array:
        return on.norms(np.array([on.train.transpose_times(each) for each in R])) ** 2

    gradients = problem.loss.gradient_squares(fit, squares, problem.null_squares[on.groups])[0]
    return np.divide(np.sqrt(gradients), norms, out=np.full(len(norms), np.inf), where=norms > 0)


def _ridge_hat(on: WorkingSet, weights: Array) -> Array:
    """The eigenvalues of the hat matrix of a ridge with these weights, one for each group."""
    roots = np.sqrt(np.maximum(weights, _NEXT_TO_NONE * on.curvatures)).repeat(np.diff(on.starts))
    selected = np.flatnonzero(np.isfinite(roots))
    roots = roots[selected]
    if on.root:
        scaled = on.factor[selected] / roots[:, None]
        gram = scaled.T @ scaled if len(selected) > scaled.shape[1] else scaled @ scaled.T
    else:
        gram = on.factor[np.ix_(selected, selected)] / np.outer(roots, roots)
    variances = np.linalg.eigvalsh(gram).clip(0)
    return variances / (1 + variances)


def _hat_values(problem: Problem, fit: Solutions, ridge: float, factors: Array | None) -> Array:
    """The eigenvalues of the hat matrix of (3.5), largest first."""
    on, predictors, curvature = fit.working_set, problem.predictors, problem.loss.curvature
    groups = len(predictors.layout.widths)
    if isinstance(on, Axes):
        weights = ridge * (np.ones(groups) if factors is None else factors)
        hat = curvature / (curvature + ridge * on.ridge_weights)
    else:
        weights = np.full(groups, np.inf)
        weights[on.groups] = _penalty_weights(problem, fit)
        hat = _ridge_hat(on, weights[on.groups] / curvature)
    if (g := predictors.factor) is not None:  # the solver sees only a few of its directions
        unseen = max(int(predictors.scaling.freedom[g]) - predictors.layout.widths[g], 0)
        hat = np.append(hat, np.full(unseen, 1 / (1 + weights[g])))
    return np.sort(hat)[::-1]


def effective_df(
    problem: Problem, fit: Solutions, multipliers: Array, candidate: Candidate, settings: Settings
) -> float:
    """What the fit takes from the residuals' degrees of freedom, over all the responses.

    `multipliers` shrink its components. A direction of which it keeps the share h counts as
    1 − (1 − h)². With nothing shrunk, the sum is `degrees_of_freedom`.
    """
    if not fit.B.any():
        return 0.0
    on = fit.working_set
    columns = (fit.norms[0] > 0) @ np.diff(on.starts)
    if not isinstance(on, Axes) and min(columns, problem.split.n) > _MOST_COLUMNS:
        return np.nan
    hat = _hat_values(problem, fit, candidate.ridge, settings.ridge_factors)
    q = candidate.n_responses or problem.loss.free_responses
    multipliers = multipliers[: min(len(hat), q)]
    counts = 1 - (1 - np.outer(multipliers, hat)) ** 2
    # Each component has its weights in X, and can turn toward q − r other directions in Y.
    return float(counts.sum() + (q - len(multipliers)) * np.trace(counts))
