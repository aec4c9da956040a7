"""A model of the errors that pools all the rows. It gives the variance V_m of the derivation."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from penrrr.inference.algebra import TINY
from penrrr.inference.clusters import Clusters
from penrrr.inference.regression import Regression

_POWERS = np.linspace(0, 1, 5)  # from weights that are precisions to weights that say nothing
_LEAST_DF_WITHIN = 1e-6  # the design can use up all the variation within the clusters


@dataclass(frozen=True)
class ErrorModel:
    """Weighted row i has an error of variance σ²sᵢ², of which its cluster shares the part ρ.

    sᵢ² is a power of the row's weight. Nothing here depends on the term under test, so a few rows
    that happen to lie close together cannot make a term look precise.
    """

    sd: np.ndarray | None  # s, with mean square 1; None if the rows are alike
    correlated: Clusters | None  # the rows whose errors are correlated; None if none are
    correlation: np.ndarray  # ρ, for each response

    @classmethod
    def estimate(
        cls, regression: Regression, weights: np.ndarray | None, correlated: Clusters | None
    ) -> "ErrorModel":
        sd = None if weights is None else _likeliest_sd(regression.residuals, weights)
        if correlated is None or correlated.are_single_rows:
            return cls(sd, None, np.zeros(len(regression.Y)))
        return cls(sd, correlated, _intraclass_correlation(regression, sd, correlated))

    @property
    def is_iid(self) -> bool:
        """Whether the errors are independent, and of one variance."""
        return self.sd is None and self.correlated is None

    @cached_property
    def effective_share(self) -> float:
        """How many independent rows of one variance each row is worth, to estimate a covariance.

        For the errors' covariance V, that is (tr V)² / tr V² over the number of rows.
        """
        if self.correlated is None:
            return 1.0 if self.sd is None else float(1 / np.mean(self.sd**4))
        n = len(self.correlated.index)
        variances = np.ones(n) if self.sd is None else self.sd**2
        diagonal = np.sum(variances**2)
        off_diagonal = np.sum(self.correlated.sum(variances) ** 2) - diagonal
        return float(n / (diagonal + np.mean(self.correlation**2) * off_diagonal))

    def variance_by_cluster(self, z: np.ndarray, clusters: Clusters) -> np.ndarray:
        """What each cluster adds to the variance of z·ε, for σ = 1 and z of b × terms × m × n.

        That is (1 − ρ)·Σ zᵢ²sᵢ² + ρ·(Σ zᵢsᵢ)², as (b or q) × terms × m × clusters.
        """
        zs = z if self.sd is None else z * self.sd
        sum_of_squares = clusters.sum(zs**2)
        if self.correlated is None:
            return sum_of_squares
        # One of `clusters` can hold several sets of correlated rows, so each row takes its part of
        # the square of its own set's sum.
        sum_at_row = self.correlated.sum(zs)[..., self.correlated.index]
        square_of_sum = clusters.sum(zs * sum_at_row)
        rho = self.correlation[:, None, None, None]
        return (1 - rho) * sum_of_squares + rho * square_of_sum


def _likeliest_sd(residuals: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Each row's s, for the power of the weights that makes normal q × n residuals likeliest."""
    variances = weights ** _POWERS[:, None]  # powers × n
    sums_of_squares = residuals**2 @ (1 / variances).T  # q × powers
    losses = np.log(sums_of_squares + TINY).mean(axis=0) + np.log(variances).mean(axis=1)
    best = variances[losses.argmin()]
    return np.sqrt(best / best.mean())


def _intraclass_correlation(
    regression: Regression, sd: np.ndarray | None, clusters: Clusters
) -> np.ndarray:
    """Each response's ρ: 1 − the mean square within the clusters / the mean square over all."""
    residuals = regression.residuals if sd is None else regression.residuals / sd
    total = (residuals**2).sum(axis=1)
    between = (clusters.sum(residuals) ** 2 / clusters.sizes).sum(axis=1)
    within = total - between

    df_fitted_between = (clusters.sum(regression.Q) ** 2 / clusters.sizes).sum(axis=(1, 2))
    df_between = clusters.count - df_fitted_between
    df_within = np.maximum(regression.df_resid - df_between, _LEAST_DF_WITHIN)
    ratio = within / df_within * regression.df_resid / np.maximum(total, TINY)
    return np.clip(1 - ratio, 0.0, 1.0)
