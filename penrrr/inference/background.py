"""Weak terms as random effects, for data too wide to adjust each term for all the others."""

from dataclasses import dataclass, replace

import numpy as np

from penrrr.core.layout import Grouping
from penrrr.inference.search import Search

_SIZES = np.r_[0.0, np.geomspace(1e-2, 1e3, 16)]  # the weak terms' variance over the errors'
_FIRST_SIZES = _SIZES[
    _SIZES < 1.5
]  # strong terms that are not found yet would hide in a larger one
_WORTH = 1.0  # what a background must gain in −2 × the log-likelihood
_LEADING = 200  # components of the background that the search allows for one by one
_ROUNDS = 3


@dataclass(frozen=True)
class Background:
    """It gives the rows the covariance I + variance·XXᵀ."""

    variance: float
    search: Search  # in rows that are freed of it
    strong: list[int]
    mixer: np.ndarray | None = None  # 1 × n × n, which frees them; None if the variance is 0

    def mixing(self, values: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        """The covariance's inverse root, from the eigenvalues and eigenvectors of each XXᵀ.

        The symmetric root keeps each row nearest itself, as the jackknife needs.
        """
        scale = (1 + self.variance * np.maximum(values, 0.0)) ** -0.5
        return vectors * scale[:, None] @ vectors.swapaxes(1, 2)

    @classmethod
    def estimate(
        cls, X: np.ndarray, Y: np.ndarray, layout: Grouping, freedom: int, axes: np.ndarray
    ) -> "Background":
        """Alternate between the variance, by restricted likelihood, and the strong terms."""
        values, vectors = np.linalg.eigh(X @ X.T)
        values = np.maximum(values, 0.0)
        unit = len(X) / max(values.sum(), 1e-300)

        def likeliest(strong: list[int], count: int, sizes: np.ndarray) -> float:
            fixed = vectors.T @ X[:, layout.columns(np.array(strong, int))]
            leading = vectors.T @ (Y @ axes[:, :count])
            losses = [_restricted(fixed, leading, 1 + s * unit * values, freedom) for s in sizes]
            return float(unit * sizes[np.argmin(np.array(losses) + _WORTH * (sizes > 0))])

        def search(variance: float, start: list[int]) -> "Background":
            x, y = (_roughly_freed(M, variance * values, vectors) for M in (X, Y))
            found = Search(x, y, layout, freedom, axes)
            return cls(variance, found, found.strong(start))

        found = search(likeliest([], 1, _FIRST_SIZES), [])
        for _ in range(_ROUNDS - 1):
            count = max(found.search.directions(found.strong)[1], 1)
            variance = likeliest(found.strong, count, _SIZES)
            if variance == found.variance:
                break
            found = search(variance, found.strong)
        if not found.variance:
            return found
        return replace(found, mixer=found.mixing(values[None], vectors[None]))


def _roughly_freed(M: np.ndarray, variances: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """M freed of a background with these rising variances, taking all but the last few as equal."""
    if not variances.any():
        return M
    rest = variances[:-_LEADING].mean() if len(variances) > _LEADING else 0.0
    leading = vectors[:, -_LEADING:]
    removed = 1 - np.sqrt((1 + rest) / (1 + variances[-_LEADING:]))
    fitted = (M.T @ leading * removed) @ leading.T
    return np.subtract(M.T, fitted, out=fitted).T


def _restricted(X: np.ndarray, Y: np.ndarray, variances: np.ndarray, freedom: int) -> float:
    """−2 × the restricted log-likelihood of Y's columns, whose rows have these variances."""
    root = variances[:, None] ** -0.5
    Q, R = np.linalg.qr(X * root)
    squares = ((Y * root - Q @ (Q.T @ (Y * root))) ** 2).sum(axis=0)
    volume = np.log(variances).sum() + 2 * np.log(np.maximum(np.abs(np.diag(R)), 1e-6)).sum()
    return float((freedom - X.shape[1]) * np.log(squares + 1e-300).mean() + volume)
