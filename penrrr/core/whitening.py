"""The metric in which a pilot fit's residuals are uncorrelated and of equal variance."""

import numpy as np

from penrrr.core.kernels.jit import Array
from penrrr.core.squares import Squares
from penrrr.core.working_set import PrincipalAxes

_RIDGES = 10.0 ** np.arange(-4.0, 2.1, 0.25)  # the pilot's, as shares of the mean eigenvalue
_LEAST_FREEDOM = 0.05  # the share of the rows' degrees of freedom that the pilot must leave
_FLOOR = 1e-6  # of a response's residual variance, as a share of its variance


def residual_covariance(loss: Squares, axes: PrincipalAxes) -> tuple[Array, float]:
    """Of the ridge fit that generalized cross-validation picks; and its degrees of freedom."""
    S, total, rows = loss.cross(axes), loss.covariance(), loss.split.free_rows
    if not S.size:
        return total, max(rows, 1)
    hat = axes.variances / (axes.variances + _RIDGES[:, None] * axes.variances.mean())
    gone, left = hat * (2 - hat), rows - hat.sum(axis=1)
    errors = np.maximum(np.trace(total) - gone @ (S**2).sum(axis=0), 0.0)
    best = np.argmin(np.where(left > _LEAST_FREEDOM * rows, errors / left**2, np.inf))
    kept = np.concatenate([(1 - hat[best]) ** 2, np.ones(max(rows - hat.shape[1], 0))])
    return total - S * gone[best] @ S.T, kept.sum() ** 2 / (kept @ kept)


def whitening(loss: Squares, axes: PrincipalAxes) -> tuple[Array, Array]:
    """W and its inverse, such that W·Y has nearly white residuals of the same mean variance.

    The residuals' correlations are shrunk toward zero by the rule of Chen, Wiesel, Eldar and Hero
    (2010), which needs only second moments.
    """
    (covariance, n), q = residual_covariance(loss, axes), loss.q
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
