"""The metric in which a pilot fit's residuals are uncorrelated and of equal variance."""

from typing import cast

import numpy as np

from penrrr.core.cell_loss import CellLoss
from penrrr.core.kernels.jit import Array
from penrrr.core.path import first_to_enter
from penrrr.core.problem import Problem
from penrrr.core.scaling import orthonormalizer
from penrrr.core.solutions import Solutions
from penrrr.core.squares import Squares
from penrrr.core.working_set import WorkingSet

_PILOT_SHARE, _PILOT_COLUMNS = 2 / 3, 300  # the pilot's most columns: a share of the rows; in all
_FLOOR = 1e-6  # of a response's residual variance, as a share of its variance


def in_metric(problem: Problem, whiten: bool) -> Problem:
    """The problem for fits that treat the responses as a whole, and so may turn them."""
    loss, key = problem.loss, ("metric", whiten)
    if key not in problem.memo:
        if isinstance(loss, Squares):
            loss = loss.in_metric(*(_whitening(problem) if whiten else (None, None)))
        elif whiten:  # a sum over cells cannot be turned, so only the variances are evened out
            spread = cast(CellLoss, loss).residual_spread(_pilot(problem))
            weights = 1 / np.maximum(spread**2, _FLOOR * (np.max(spread**2) or 1.0))
            loss = cast(CellLoss, loss).weighted(weights / np.median(weights))
        problem.memo[key] = problem.with_loss(loss)
    return problem.memo[key]


def _pilot_size(problem: Problem) -> float:
    return min(_PILOT_SHARE * problem.split.free_rows, _PILOT_COLUMNS)


def _pilot(problem: Problem) -> Solutions:
    return first_to_enter(in_metric(problem, False), problem.full_rank, _pilot_size(problem))


def _pilot_terms(problem: Problem) -> Array:
    """All the terms if they leave enough rows, or else the first to enter the lasso."""
    widths = problem.split.layout.widths
    most = _pilot_size(problem)
    if widths.sum() <= most:
        return np.arange(len(widths))
    pilot = _pilot(problem)
    terms = pilot.working_set.groups[np.argsort(-pilot.norms[0])[: np.count_nonzero(pilot.norms)]]
    return terms[widths[terms].cumsum() <= most]


def residual_covariance(problem: Problem) -> tuple[Array, float]:
    """Of least squares on the pilot's terms; and its degrees of freedom."""
    loss, terms = cast(Squares, problem.loss), WorkingSet(problem.predictors, _pilot_terms(problem))
    fitted = loss.cross(terms) @ orthonormalizer(terms.factor)
    return loss.covariance() - fitted @ fitted.T, problem.split.free_rows - fitted.shape[1]


def _whitening(problem: Problem) -> tuple[Array, Array]:
    """W and its inverse, such that W·Y has nearly white residuals of the same mean variance.

    The residuals' correlations are shrunk toward zero by the rule of Chen, Wiesel, Eldar and Hero
    (2010), which needs only second moments.
    """
    loss = cast(Squares, problem.loss)
    (covariance, n), q = residual_covariance(problem), loss.q
    variances = np.maximum(np.diag(covariance), _FLOOR * np.diag(loss.covariance()))
    sd = np.sqrt(np.where(variances > 0, variances, 1.0))
    correlation = covariance / np.outer(sd, sd)
    np.fill_diagonal(correlation, 1.0)
    squares = np.vdot(correlation, correlation)
    share = min((squares + q * q) / max((n + 1) * (squares - q), 1e-300), 1.0)
    values, V = np.linalg.eigh(correlation)
    roots = np.sqrt((1 - share) * values.clip(0) + share)
    sd /= np.sqrt(variances.mean() or 1.0)
    return (V / roots) @ V.T / sd, sd[:, None] * (V * roots) @ V.T
