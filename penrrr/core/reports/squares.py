"""The statistics of least squares, under normal errors of one variance for all the responses."""

from collections.abc import Callable

import numpy as np

from penrrr.core.axes import Axes
from penrrr.core.kernels.jit import Array
from penrrr.core.losses.squares import SquaredLoss
from penrrr.core.reports.base import Components, FitStatistics, Overdispersion, Reporter
from penrrr.core.solutions import Solutions

# Rounding leaves the scores slightly correlated. That shows only in a response whose variance is
# below this share of what its weights would give it on the largest component.
_SMALL_RESPONSE = 1e-4


class GaussianReporter(Reporter):
    """A Gaussian response has no end to its range, and its variance is estimated."""

    def theta(self, fit: Solutions) -> Array:
        return np.ones(len(self.loss.y_scale))

    def separated(self, loose: Callable[[], Solutions], tight: Solutions) -> Array:
        return np.zeros(len(self.loss.y_scale), bool)

    @property
    def fixed_dispersion(self) -> Array:
        return np.zeros(len(self.loss.y_scale), bool)

    def overdispersion(self, fit: Solutions, columns: float) -> Overdispersion:
        return Overdispersion(np.zeros(0), np.zeros(0), np.zeros(0))


class SquaresReporter(GaussianReporter):
    """The deviance is the residual sum of squares."""

    observed_share = 1.0

    def __init__(self, loss: SquaredLoss) -> None:
        self.loss: SquaredLoss = loss

    def gamma(self, fit: Solutions) -> Array:
        split = self.loss.split
        return split.y_on_covariates(self.loss.responses.along, split.data.y_shift)

    def covariances(self, fit: Solutions, scores: Array) -> Array:
        axes = fit.working_set
        loss = self.loss
        while loss.view is not None:
            loss = loss.view.parent
        if isinstance(axes, Axes) and 2 * fit.r > len(axes.groups):
            return fit.B[0] @ loss.cross(axes).T  # which the solver has found already
        return super().covariances(fit, scores)

    def _explained_variance(self, components: Components) -> Array:
        """r × q: what each component takes from each standardized response's variance."""
        scores, variances, A, covariances = components
        with_fitted = variances[:, None] * A
        on_largest = variances.max(initial=0.0) * np.einsum("rq,rq->q", A, A)
        is_small = self.loss.responses.variance < _SMALL_RESPONSE * on_largest
        if is_small.any():
            with_fitted[:, is_small] = scores * self.loss.split.train.w @ scores.T @ A[:, is_small]
        return A * (2 * covariances - with_fitted)

    def statistics(self, fit: Solutions, components: Components, df_model: int) -> FitStatistics:
        split = self.loss.split
        responses = self.loss.responses
        n = split.n
        q = len(responses.scale)
        explained = self._explained_variance(components)
        mean_squares = np.maximum(responses.variance - explained.sum(axis=0), 0.0)
        total = responses.variance.sum()

        variance = max(mean_squares.mean(), 1e-300)
        standardized_llf = (
            -0.5 * q * (n * (np.log(2 * np.pi * variance) + 1) - split.train.log_weights)
        )
        to_sums = n * responses.scale**2  # from standardized means, to sums in Y's units
        return FitStatistics(
            deviance=to_sums * mean_squares,
            covariate_deviance=to_sums * responses.variance,
            null_deviance=n * responses.total_variance,
            llf=standardized_llf - n * np.log(responses.scale).sum(),
            n_thetas=0,
            shares=explained.sum(axis=1) / (total if total > 0 else 1.0),
        )

    def misfit(self, fits: Solutions, dispersions: Array) -> Array:
        squares = 2 * self.loss.split.n * self.loss.comparable_loss(fits)
        return self.residual_cells * np.log(np.maximum(squares / self.residual_cells, 1e-300))

    def net_responses(self) -> tuple[Array, Array]:
        return self.loss.responses.values, np.sqrt(self.loss.responses.variance)
