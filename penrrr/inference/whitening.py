"""Undoing the correlations that a background gives the rows.

Both kinds take the symmetric square root, which keeps each row nearest itself, as the jackknife
needs.
"""

from dataclasses import replace
from typing import Protocol

import numpy as np

from penrrr.inference.algebra import times_each, transpose
from penrrr.inference.working_model import WorkingModel

_LEAST_LOST = 1e-10  # of the largest eigenvalue; any less is rounding error


class RowWhitener(Protocol):
    """b matrices of n × n: for each set of weights, the rows' covariance to the power −½."""

    #: The sum of each one's squares.
    squares: np.ndarray

    def apply(self, M: np.ndarray) -> np.ndarray:
        """M, which is (b or q) × … × n, on the whitened rows."""


def whitening_matrix(
    variance: float, eigenvalues: np.ndarray, eigenvectors: np.ndarray
) -> np.ndarray:
    """(I + variance·XXᵀ)^−½, from the eigendecomposition of XXᵀ."""
    scale = (1 + variance * np.maximum(eigenvalues, 0.0)) ** -0.5
    return eigenvectors * scale @ eigenvectors.T


class DenseWhitener:
    """The matrices themselves, b × n × n."""

    def __init__(self, matrices: np.ndarray) -> None:
        self._matrices = matrices
        self.squares = np.einsum("bij,bij->b", self._matrices, self._matrices)

    def apply(self, M: np.ndarray) -> np.ndarray:
        return times_each(M, self._matrices)


class LowRankWhitener:
    """(I + GGᵀ)^−½, for G = (the n × k `components`, as `working` weighs them)·`loadings`.

    That is I − G·f(GᵀG)·Gᵀ with f(s) = (1 − (1 + s)^−½) / s. No G is kept, since there are b.
    """

    def __init__(self, working: WorkingModel, components: np.ndarray, loadings: np.ndarray) -> None:
        self._working = working
        self._components = components
        grams = []
        for sqrt_w in working.sqrt_w:
            weighted = replace(working, sqrt_w=sqrt_w[None]).weigh(components)[0]
            grams.append(loadings.T @ (weighted @ weighted.T) @ loadings)
        # With weights of mean 1, one variance of the background suits every response.
        relative_weights = working.relative_weights[:, None]
        variances, vectors = np.linalg.eigh(np.array(grams))
        variances = np.maximum(variances, 0.0) / relative_weights
        sd = np.sqrt(1 + variances)
        f = 1 / (sd * (1 + sd))
        directions = loadings @ vectors
        self._removed = directions * (f / relative_weights)[:, None] @ transpose(directions)
        self.squares = working.Y.shape[1] - (variances / (1 + variances)).sum(axis=1)

    def apply(self, M: np.ndarray) -> np.ndarray:
        b, n, a, _ = self._working.sqrt_w.shape
        k = self._components.shape[1]
        along = self._working.by_data_row(M).reshape(-1, n) @ self._components
        along = transpose(along.reshape(b, -1, a, k)).reshape(b, -1, k * a)
        removed = transpose((along @ self._removed).reshape(b, -1, k, a)).reshape(-1, k)
        on_rows = (removed @ self._components.T).reshape(b, -1, a, n)
        fitted = self._working.from_data_rows(on_rows).reshape(M.shape)
        return np.subtract(M, fitted, out=fitted)

    def removed_rows(self) -> np.ndarray:
        """Rows R, any × n, such that whitening takes ‖R·x‖² from any ‖x‖². It needs b = 1."""
        weighted = self._working.weigh(self._components)[0]
        (removed,) = self._removed
        lost = 2 * removed - removed @ (weighted @ weighted.T) @ removed
        values, vectors = np.linalg.eigh(lost)
        is_used = values > _LEAST_LOST * values[-1]
        return (vectors[:, is_used] * np.sqrt(values[is_used])).T @ weighted
