"""The statistics of least squares on the observed cells."""

import numpy as np

from penrrr.core.kernels.jit import Array
from penrrr.core.losses.gapped import GappedLoss
from penrrr.core.reports.base import Components, FitStatistics, shares_by_variance
from penrrr.core.reports.squares import GaussianReporter
from penrrr.core.solutions import Solutions


class GappedReporter(GaussianReporter):
    """As with complete data, all the standardized responses share one variance."""

    def __init__(self, loss: GappedLoss) -> None:
        self.loss: GappedLoss = loss

    @property
    def observed_share(self) -> float:
        return float(self.loss.missing.seen_shares.mean())

    def gamma(self, fit: Solutions) -> Array:
        split = self.loss.split
        return split.y_on_covariates(self.loss.gamma(fit.nuisance[0]), split.data.y_shift)

    def statistics(self, fit: Solutions, components: Components, df_model: int) -> FitStatistics:
        loss = self.loss
        mean_squares = loss.mean_squares(fit)[0]
        to_sums = loss.split.n * loss.y_scale**2  # from standardized means, to sums in Y's units
        return FitStatistics(
            deviance=to_sums * mean_squares,
            covariate_deviance=to_sums * loss.null_variances,
            null_deviance=loss.split.n * loss.total_squares,
            llf=float(self._loglike(mean_squares.sum())),
            n_thetas=0,
            shares=shares_by_variance(components, mean_squares, loss.null_variances),
        )

    def _loglike(self, mean_squares: Array) -> Array:
        """The log-likelihood in Y's units, from the sum of the responses' `mean_squares`."""
        loss = self.loss
        shares = loss.missing.seen_shares
        variance = np.maximum(mean_squares / shares.sum(), 1e-300)
        a_row = shares.sum() * (np.log(2 * np.pi * variance) + 1) + 2 * shares @ np.log(
            loss.y_scale
        )
        log_weights = loss.q * loss.split.train.log_weights - loss.missing.log_weights
        return -0.5 * (loss.split.n * a_row - log_weights)

    def misfit(self, fits: Solutions, dispersions: Array) -> Array:
        return -2 * self._loglike(2 * self.loss.comparable_loss(fits))

    def net_responses(self) -> tuple[Array, Array]:
        return self.loss.null_residuals, np.sqrt(self.loss.null_variances)
