"""Weak terms as random effects, for data too wide to adjust each term for all the others."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from penrrr.core.layout import Grouping
from penrrr.inference.algebra import TINY, project_out
from penrrr.inference.stepwise import CanonicalDirections, StepwiseSearch
from penrrr.inference.whitening import DenseWhitener, RowWhitener, whitening_matrix

#: The ratios that are tried, of the variance that the weak terms give a row to that of its error.
RATIOS = np.r_[0.0, np.geomspace(1e-2, 1e3, 16)]
#: Strong terms that are not found yet would hide in a larger background than these.
FIRST_RATIOS = RATIOS[RATIOS < 1.5]
_LEAST_GAIN = 1.0  # what a background must gain in −2 × the log-likelihood
_EXACT_COMPONENTS = 200  # of the background, which the search allows for one by one
_MOST_REFITS = 2  # of the variance, after the first search
_LEAST_PIVOT = 1e-6  # keeps the log-determinant of collinear columns finite


class FinishedSearch(Protocol):
    """What the tests ask of the search for the strong terms. See `StepwiseSearch`."""

    @property
    def axes(self) -> np.ndarray: ...

    def directions(self, terms: list[int]) -> CanonicalDirections: ...

    def strong_without(self, term: int, strong: list[int]) -> list[int]: ...


@dataclass(frozen=True)
class Background:
    """The strong terms, and the variance of the weak terms' coefficients, relative to the errors'.

    The weak terms give the rows the covariance I + variance·XXᵀ. With few columns there are none.
    """

    search: FinishedSearch  # on rows that are roughly whitened against that covariance
    strong: list[int]
    variance: float = 0.0
    row_whitener: RowWhitener | None = None  # for the pooled model; None if the variance is 0


def estimate_background(
    X: np.ndarray, Y: np.ndarray, grouping: Grouping, df: int, axes: np.ndarray
) -> Background:
    """Alternate between the variance, by REML, and the strong terms.

    The arguments are those of `StepwiseSearch`.
    """
    eigenvalues, eigenvectors = np.linalg.eigh(X @ X.T)
    eigenvalues = np.maximum(eigenvalues, 0.0)
    ratio_to_variance = len(X) / max(eigenvalues.sum(), TINY)

    def likeliest_variance(strong: list[int], n_axes: int, ratios: np.ndarray) -> float:
        # On the eigenvectors, the rows are independent.
        fixed = eigenvectors.T @ X[:, grouping.columns(np.array(strong, int))]
        responses = eigenvectors.T @ (Y @ axes[:, :n_axes])
        variances = ratios * ratio_to_variance
        return float(variances[likeliest(fixed, responses, np.outer(variances, eigenvalues), df)])

    def search_under(variance: float) -> StepwiseSearch:
        whitened_X = _roughly_whitened(X, variance * eigenvalues, eigenvectors)
        whitened_Y = _roughly_whitened(Y, variance * eigenvalues, eigenvectors)
        return StepwiseSearch(whitened_X, whitened_Y, grouping, df, axes)

    variance = likeliest_variance([], 1, FIRST_RATIOS)
    search = search_under(variance)
    strong = search.strong_terms([])
    for _ in range(_MOST_REFITS):
        n_axes = max(search.directions(strong).n_explained, 1)
        new_variance = likeliest_variance(strong, n_axes, RATIOS)
        if new_variance == variance:
            break
        variance = new_variance
        search = search_under(variance)
        strong = search.strong_terms(strong)

    if variance == 0:
        return Background(search, strong)
    whitener = DenseWhitener(whitening_matrix(variance, eigenvalues, eigenvectors)[None])
    return Background(search, strong, variance, whitener)


def likeliest(X: np.ndarray, Y: np.ndarray, backgrounds: np.ndarray, df: int) -> int:
    """Which background suits the regression of Y on X best, by REML. The first is the simplest.

    Each row of `backgrounds` has what it adds to the variances of the independent rows.
    """
    losses = np.array([_reml_loss(X, Y, 1 + added, df) for added in backgrounds])
    losses[1:] += _LEAST_GAIN
    return int(losses.argmin())


def _roughly_whitened(M: np.ndarray, variances: np.ndarray, eigenvectors: np.ndarray) -> np.ndarray:
    """M (n × any), whitened against a background with these rising variances on the eigenvectors.

    All but the largest few variances are taken to be equal, so that only those few need a product.
    """
    if not variances.any():
        return M
    small = variances[:-_EXACT_COMPONENTS]
    large = variances[-_EXACT_COMPONENTS:]
    leading = eigenvectors[:, -_EXACT_COMPONENTS:]
    mean_small = small.mean() if len(small) else 0.0
    share_removed = 1 - np.sqrt((1 + mean_small) / (1 + large))
    removed = (M.T @ leading * share_removed) @ leading.T
    return np.subtract(M.T, removed, out=removed).T


def _reml_loss(X: np.ndarray, Y: np.ndarray, variances: np.ndarray, df: int) -> float:
    """−2 × the mean restricted log-likelihood of Y's columns, whose rows have these variances."""
    sqrt_w = variances[:, None] ** -0.5
    Q, R = np.linalg.qr(X * sqrt_w)
    residual_squares = (project_out(Q, Y * sqrt_w) ** 2).sum(axis=0)
    pivots = np.maximum(np.abs(np.diag(R)), _LEAST_PIVOT)
    log_determinants = np.log(variances).sum() + 2 * np.log(pivots).sum()
    return float((df - X.shape[1]) * np.log(residual_squares + TINY).mean() + log_determinants)
