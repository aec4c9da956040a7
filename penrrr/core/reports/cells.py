"""The statistics of a loss over cells."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from penrrr.core.kernels.jit import Array
from penrrr.core.lazy import cached_property
from penrrr.core.losses.cells import CellLoss
from penrrr.core.losses.null_model import is_separated
from penrrr.core.losses.observed import theta_of
from penrrr.core.reports.base import (
    Components,
    FitStatistics,
    Overdispersion,
    Reporter,
    shares_by_variance,
)
from penrrr.core.solutions import Solutions
from penrrr.core.split import Rows, Split


class CellReporter(Reporter):
    """Deviances and log-likelihoods come from each response's family."""

    def __init__(self, loss: CellLoss) -> None:
        self.loss: CellLoss = loss
        self._train = loss.train
        self._likelihood = loss.likelihood
        self._observations = loss.split.train.observations

    @cached_property
    def observed_share(self) -> float:
        return float(self._train.w.sum()) / self.loss.q

    def gamma(self, fit: Solutions) -> Array:
        loss = self.loss
        gamma = fit.nuisance[0, :-1]
        if self._likelihood.is_multinomial:
            gamma = gamma - gamma.mean(axis=1, keepdims=True)
        return loss.split.y_on_covariates(gamma * loss.y_scale, loss.standardization.centre)

    def theta(self, fit: Solutions) -> Array:
        return theta_of(fit.nuisance[0])[:, 0]

    def statistics(self, fit: Solutions, components: Components, df_model: int) -> FitStatistics:
        loss = self.loss
        eta = loss.linear_predictor(fit)[0]
        theta = theta_of(fit.nuisance[0])
        deviance = self._train.mean_deviance(eta, theta)
        covariate_deviance = self._train.mean_deviance(loss.null_predictor(), theta)
        null_deviance = self._train.mean_deviance(self._intercept_predictor(), theta)

        to_sums = self._observations * loss.y_scale**2  # from standardized means, to Y's units
        return FitStatistics(
            deviance=to_sums * deviance,
            covariate_deviance=to_sums * covariate_deviance,
            null_deviance=to_sums * null_deviance,
            llf=self._llf(eta, theta, df_model),
            n_thetas=int(self._likelihood.estimates_theta.sum()),
            shares=shares_by_variance(components, deviance, covariate_deviance),
        )

    def _intercept_predictor(self) -> Array:
        """The linear predictor of the model with neither terms nor covariates."""
        split = self.loss.split
        if not split.has_covariates:
            return self.loss.null_predictor()
        data = replace(split.data, U=split.data.U[:, : int(split.layout.intercept)])
        return CellLoss(Split(Rows.of(data, split.train.index))).null_predictor()

    def _log_scales(self) -> float:
        """What a log-likelihood loses when it goes from standardized responses to their units."""
        return self._observations * self._train.w.sum(axis=1) @ np.log(self.loss.y_scale)

    def _loglike(self, eta: Array, theta: Array, dispersions: Array | float = 1.0) -> float:
        """The log-likelihood in the responses' own units."""
        train = self._train
        w = train.w * self._observations
        each = self._likelihood.loglike(train.y, eta, theta, w, train.trials) / dispersions
        return float(each.sum() - self._log_scales())

    def _llf(self, eta: Array, theta: Array, df_model: int) -> float:
        """`_loglike` as statsmodels reports it."""
        if self._likelihood.has_units.all():
            return self._loglike(eta, theta)
        train = self._train
        cells = train.seen.sum(axis=1, keepdims=True)
        left = cells - self.loss.split.u_rank - df_model / self.loss.q
        df_resid = np.where(left >= 1, left, cells)
        w = train.w * self._observations
        each = self._likelihood.llf(train.y, eta, theta, w, train.trials, df_resid)
        return float(each.sum() - self._log_scales())

    def misfit(self, fits: Solutions, dispersions: Array) -> Array:
        pairs = zip(self.loss.linear_predictor(fits), theta_of(fits.nuisance))
        return -2 * np.array([self._loglike(eta, theta, dispersions) for eta, theta in pairs])

    def net_responses(self) -> tuple[Array, Array]:
        w = self.loss.split.train.w
        Y = self.loss.split.train.net_of_covariates(self._train.y * w) / w
        Y *= self.loss.cells.kept[:, None]
        return Y, np.sqrt(Y**2 @ w)

    def separated(self, loose: Callable[[], Solutions], tight: Solutions) -> Array:
        loss = self.loss
        if self._likelihood.has_units.all():  # their range has no end
            return np.zeros(loss.q, bool)
        return loss.null.separated | is_separated(
            self._train,
            loss.linear_predictor(loose())[0],
            loss.linear_predictor(tight)[0],
            theta_of(tight.nuisance[0]),
            loss.null.typical_curvatures,
        )

    @cached_property
    def fixed_dispersion(self) -> Array:
        likelihood = self._likelihood
        # A single trial is 0 or 1, and cannot vary more than its mean says.
        proportions = likelihood.is_binary & (self._train.trials > 1).any(axis=1)
        fixed = (likelihood.is_count | proportions) & ~likelihood.estimates_theta
        return fixed & (self.loss.cells.kept > 0)

    def overdispersion(self, fit: Solutions, columns: float) -> Overdispersion:
        train = self._train
        fixed = self.fixed_dispersion
        eta = self.loss.linear_predictor(fit)[0]
        theta = theta_of(fit.nuisance[0])
        weights = self._observations * train.w
        residuals = (weights * train.slopes(eta, theta))[fixed]
        variances = (weights * train.expected_curvatures(eta, theta))[fixed]

        cells = np.count_nonzero(train.w[fixed], axis=1)
        free_share = np.maximum(cells - self.loss.split.u_rank - columns, 1.0) / cells
        expected = variances.sum(axis=1)
        return Overdispersion(
            deviances=(self._observations * train.mean_deviance(eta, theta))[fixed],
            ratios=np.sum(residuals**2, axis=1) / (free_share * expected),
            df=free_share * expected**2 / np.sum(variances**2, axis=1),
        )
