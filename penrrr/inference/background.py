"""Weak terms as random effects, for data too wide to adjust each term for all the others."""

from dataclasses import dataclass

import numpy as np

from penrrr.core.layout import Grouping
from penrrr.inference.algebra import TINY, project_out, transpose
from penrrr.inference.stepwise import StepwiseSearch

# The ratios that are tried, of the variance that the weak terms give a row to that of its error.
_RATIOS = np.r_[0.0, np.geomspace(1e-2, 1e3, 16)]
# Strong terms that are not found yet would hide in a larger background than these.
_FIRST_RATIOS = _RATIOS[_RATIOS < 1.5]
_LEAST_GAIN = 1.0  # what a background must gain in −2 × the log-likelihood
_EXACT_COMPONENTS = 200  # of the background, which the search allows for one by one
_MOST_REFITS = 2  # of the variance, after the first search
_LEAST_PIVOT = 1e-6  # keeps the log-determinant of collinear columns finite


@dataclass(frozen=True)
class Background:
    """The strong terms, and the variance of the weak terms' coefficients, relative to the errors'.

    The weak terms give the rows the covariance I + variance·XXᵀ. With few columns there are none.
    """

    search: StepwiseSearch  # on rows that are roughly whitened against that covariance
    strong: list[int]
    variance: float = 0.0
    row_whitener: np.ndarray | None = None  # 1 × n × n; None if the variance is 0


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
        losses = np.array(
            [_reml_loss(fixed, responses, 1 + each * eigenvalues, df) for each in variances]
        )
        losses[ratios > 0] += _LEAST_GAIN
        return float(variances[losses.argmin()])

    def search_under(variance: float) -> StepwiseSearch:
        whitened_X = _roughly_whitened(X, variance * eigenvalues, eigenvectors)
        whitened_Y = _roughly_whitened(Y, variance * eigenvalues, eigenvectors)
        return StepwiseSearch(whitened_X, whitened_Y, grouping, df, axes)

    variance = likeliest_variance([], 1, _FIRST_RATIOS)
    search = search_under(variance)
    strong = search.strong_terms([])
    for _ in range(_MOST_REFITS):
        n_axes = max(search.directions(strong).n_explained, 1)
        new_variance = likeliest_variance(strong, n_axes, _RATIOS)
        if new_variance == variance:
            break
        variance = new_variance
        search = search_under(variance)
        strong = search.strong_terms(strong)

    if variance == 0:
        return Background(search, strong)
    whitener = row_whitener(variance, eigenvalues[None], eigenvectors[None])
    return Background(search, strong, variance, whitener)


def row_whitener(variance: float, eigenvalues: np.ndarray, eigenvectors: np.ndarray) -> np.ndarray:
    """b × n × n: (I + variance·XXᵀ)^−½, from the eigendecomposition of each of b matrices XXᵀ.

    The symmetric square root keeps each row nearest itself, as the jackknife needs.
    """
    scale = (1 + variance * np.maximum(eigenvalues, 0.0)) ** -0.5
    return eigenvectors * scale[:, None] @ transpose(eigenvectors)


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
