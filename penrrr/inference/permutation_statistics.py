"""The statistics of the permutation tests, as functions of a null model's residuals."""

from abc import ABC, abstractmethod

import numpy as np

from penrrr.core.data import Data
from penrrr.core.estimate import Estimate
from penrrr.core.scaling import ROUNDING
from penrrr.inference.algebra import (
    TINY,
    inverse_column_norms,
    orthonormal_basis,
    project_out,
    weighted_sums,
)
from penrrr.inference.cell_likelihood import row_weights
from penrrr.inference.clusters import Clusters, sqrt_inflation
from penrrr.inference.newton_fits import null_fit
from penrrr.inference.permutation_schemes import Scheme
from penrrr.inference.regression import Regression
from penrrr.inference.working_model import linearize


class NullResiduals:
    """The Pearson residuals, q × na, of the model with the n × c `design` alone."""

    def __init__(
        self,
        data: Data,
        fit: Estimate,
        design: np.ndarray,
        clusters: Clusters,
        correct_leverage: bool,
    ) -> None:
        self._n = data.n
        self.working = linearize(data, fit, null_fit(data, fit, design))
        Y = self.working.Y
        n_contrasts = len(self.working.contrasts)
        weighted_clusters = Clusters(clusters.index.repeat(n_contrasts))
        self.regression = Regression(self.working.weigh(design), Y, weighted_clusters, Y.shape[1])

        residuals = self.regression.residuals
        exceed_rounding = (residuals**2).sum(axis=1) > ROUNDING**2 * (Y**2).sum(axis=1)
        self.observed = np.where(exceed_rounding[:, None], residuals, 0.0)
        self._to_rearrange = self.observed
        if correct_leverage:
            self._to_rearrange = self.regression.leverage.apply(self.observed, sqrt_inflation)

    def resampled(self, scheme: Scheme, rng: np.random.Generator) -> np.ndarray:
        """The residuals that the null model would leave, if its errors were rearranged."""
        by_row = self._to_rearrange.reshape(len(self.observed), self._n, -1)
        rearranged = scheme.rearrange(by_row, rng).reshape(self.observed.shape)
        return self.regression.residualize(rearranged)


class PermutationStatistics(ABC):
    """Some statistics that are large where a null model's residuals hold a signal."""

    null: NullResiduals

    @abstractmethod
    def of(self, residuals: np.ndarray) -> np.ndarray:
        """The statistics of these residuals, as a vector."""

    def resampled(self, scheme: Scheme, rng: np.random.Generator) -> np.ndarray:
        return self.of(self.null.resampled(scheme, rng))


class AssociationStatistics(PermutationStatistics):
    """Three summaries of the correlations between X and the gradients of the null model.

    X first loses its fit on that model's `design`, and the gradients lose the q × any directions
    of the `earlier` components.
    """

    # The positions, in the vector of statistics, of those that are also used on their own.
    SINGULAR_VALUE = 0
    LARGEST_PAIR = 2

    def __init__(
        self,
        data: Data,
        null: NullResiduals,
        design: np.ndarray,
        X: np.ndarray,
        earlier: np.ndarray,
    ) -> None:
        self.null = null
        self._sqrt_w = np.sqrt(row_weights(data))
        Q = orthonormal_basis(self._sqrt_w * design)
        # X is not scaled up again. What an earlier component's scores leave of its main term
        # points at the other terms that chance favoured most.
        self._X = project_out(Q, self._sqrt_w * X) / np.sqrt(data.n)
        self._y_scale = inverse_column_norms(self._gradients(null.observed))
        shifts = null.working.gradient_shifts(earlier)
        self._earlier = orthonormal_basis(shifts * self._y_scale[:, None])

    def _gradients(self, residuals: np.ndarray) -> np.ndarray:
        return self.null.working.gradients(residuals) / self._sqrt_w

    def correlations(self, residuals: np.ndarray) -> np.ndarray:
        """p × q: each column's correlation with each response's gradients."""
        gradients = self._gradients(residuals) * self._y_scale
        gradients -= gradients @ self._earlier @ self._earlier.T
        squares = (gradients**2).sum(axis=0)
        gradients[:, squares <= ROUNDING] = 0.0
        return self._X.T @ (gradients / np.sqrt(squares + TINY))

    def of(self, residuals: np.ndarray) -> np.ndarray:
        """The correlations' leading singular value, largest norm of a row, and largest size."""
        r = self.correlations(residuals)
        p, q = r.shape
        leading = np.linalg.eigvalsh(r.T @ r if p > q else r @ r.T)[-1]
        return np.sqrt([max(leading, 0.0), (r**2).sum(axis=1).max(), (r**2).max()])


class TermStatistic(PermutationStatistics):
    """The F ratio of what a term's n × m columns add to the null model.

    The sums of squares are pooled over the responses, with these weights.
    """

    def __init__(self, null: NullResiduals, X: np.ndarray, response_weights: np.ndarray) -> None:
        term = null.regression.added_terms(null.working.weigh(X)[:, None])
        self.null = null
        self.df = int(term.rank.max())
        self._df_resid = null.regression.df_resid.min() - self.df
        self._z = term.z
        self._response_weights = response_weights

    def of(self, residuals: np.ndarray) -> np.ndarray:
        explained = (weighted_sums(self._z, residuals[:, None]) ** 2).sum(axis=(1, 2))
        unexplained = (residuals**2).sum(axis=1) - explained
        numerator = explained @ self._response_weights
        if numerator == 0:
            return np.zeros(1)
        # An exact fit leaves only rounding error, which can be negative.
        denominator = max(unexplained @ self._response_weights, ROUNDING * numerator)
        return np.array([numerator / denominator * self._df_resid / max(self.df, 1)])
