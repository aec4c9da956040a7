"""The statistics of least squares, under normal errors of one variance for all the responses."""

from collections.abc import Callable

import numpy as np

from penrrr.core.kernels.jit import Array
from penrrr.core.losses.squares import SquaredLoss
from penrrr.core.reports.base import FitStatistics, Overdispersion, Reporter
from penrrr.core.solutions import Solutions


class SquaresReporter(Reporter):
    """The deviance is the residual sum of squares."""

    observed_share = 1.0

    def __init__(self, loss: SquaredLoss) -> None:
        self.loss: SquaredLoss = loss

    def statistics(self, fit: Solutions, df_model: int) -> FitStatistics:
        split = self.loss.split
        responses = self.loss.responses
        n = split.n
        q = len(responses.scale)
        explained = self.loss.explained_variance(fit)[0]
        mean_squares = np.maximum(responses.variance - explained.sum(axis=0), 0.0)
        total = responses.variance.sum()

        variance = max(mean_squares.mean(), 1e-300)
        standardized_llf = (
            -0.5 * q * (n * (np.log(2 * np.pi * variance) + 1) - split.train.log_weights)
        )
        to_sums = n * responses.scale**2  # from standardized means, to sums in Y's units
        return FitStatistics(
            gamma=split.y_on_covariates(responses.along, split.data.y_shift),
            theta=np.ones(q),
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

    # A Gaussian response has no end to its range, and its variance is estimated.

    def separated(self, loose: Callable[[], Solutions], tight: Solutions) -> Array:
        return np.zeros(len(self.loss.y_scale), bool)

    @property
    def fixed_dispersion(self) -> Array:
        return np.zeros(len(self.loss.y_scale), bool)

    def overdispersion(self, fit: Solutions, columns: float) -> Overdispersion:
        return Overdispersion(np.zeros(0), np.zeros(0), np.zeros(0))
