"""The metric in which residuals are uncorrelated, and of equal variance."""

from typing import NamedTuple

import numpy as np

from penrrr.core.kernels.jit import Array

#: A residual variance counts as at least this share of the variance that it is compared with.
VARIANCE_FLOOR = 1e-6


class Whitening(NamedTuple):
    """W such that W·Y has nearly white residuals of the same mean variance, and its inverse."""

    W: Array
    inverse: Array


def whitening(covariance: Array, df: float, total_variances: Array) -> Whitening:
    """For residuals with this covariance and degrees of freedom.

    Their correlations are first shrunk toward zero, by the rule of Chen, Wiesel, Eldar and Hero
    (2010), which needs only second moments.
    """
    q = len(covariance)
    variances = np.maximum(np.diag(covariance), VARIANCE_FLOOR * total_variances)
    sd = np.sqrt(np.where(variances > 0, variances, 1.0))
    correlation = covariance / np.outer(sd, sd)
    np.fill_diagonal(correlation, 1.0)

    squares = np.vdot(correlation, correlation)
    shrinkage = min((squares + q * q) / max((df + 1) * (squares - q), 1e-300), 1.0)
    eigenvalues, V = np.linalg.eigh(correlation)
    roots = np.sqrt((1 - shrinkage) * eigenvalues.clip(0) + shrinkage)

    if variances.any():
        sd /= np.sqrt(variances.mean())
    return Whitening((V / roots) @ V.T / sd, sd[:, None] * (V * roots) @ V.T)
