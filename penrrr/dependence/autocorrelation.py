"""Sample autocorrelations of the columns of an array whose rows are in the order of time.

Z always stands for *unit columns*, which have mean 0 and norm 1, so that a sum of their products
is a correlation.
"""

import numpy as np
from scipy import fft

#: Rows count as related up to the lag at which their autocorrelation falls to this.
NEGLIGIBLE_AUTOCORRELATION = 0.02


def column_dots(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """The inner product of each column of `left` with the same column of `right`."""
    return np.einsum("ij,ij->j", left, right)


def unit_columns(M: np.ndarray) -> np.ndarray:
    """M's columns with mean 0 and norm 1. A constant column becomes zeros."""
    Z = M - M[0]  # so that a constant leaves no rounding error
    Z -= Z.mean(axis=0)
    norms = np.sqrt(column_dots(Z, Z))
    Z /= np.where(norms > 0, norms, np.inf)
    return Z


def lag_one_autocorrelations(Z: np.ndarray) -> np.ndarray:
    """Each column's autocorrelation at lag 1."""
    return column_dots(Z[1:], Z[:-1])


def mean_autocorrelation(Z: np.ndarray, lag: int = 1) -> float:
    """The columns' mean autocorrelation at one lag."""
    return float(np.vdot(Z[lag:], Z[:-lag]) / Z.shape[1])


def lagged_products(Z: np.ndarray, lag: int = 1) -> np.ndarray:
    """The terms that sum to `mean_autocorrelation`. Entry i is that of rows i and i + lag."""
    return np.mean(Z[lag:] * Z[:-lag], axis=1)


def autocorrelation_functions(Z: np.ndarray) -> np.ndarray:
    """Each column's autocorrelations at lags 1 to n, in the shape of Z. That at lag n is 0."""
    n = len(Z)
    padded_length = fft.next_fast_len(2 * n, real=True)  # or the series would wrap around
    spectrum = np.abs(fft.rfft(Z, padded_length, axis=0)) ** 2
    correlations = fft.irfft(spectrum, padded_length, axis=0)[1 : n + 1]
    correlations[-1] = 0.0
    return correlations


def effective_rows(M: np.ndarray) -> np.ndarray:
    """For each column of a series, how many independent rows would tell as much of its mean."""
    correlations = autocorrelation_functions(unit_columns(M))
    # The lags after the first negligible one would add only noise.
    is_counted = np.logical_and.accumulate(correlations > NEGLIGIBLE_AUTOCORRELATION, axis=0)
    variance_inflation = 1 + 2 * np.sum(correlations, axis=0, where=is_counted)
    return len(M) / variance_inflation
