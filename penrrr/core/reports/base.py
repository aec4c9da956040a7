"""What `estimate` and the information criteria ask about solved fits."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from penrrr.core.kernels.jit import Array
from penrrr.core.losses.base import Loss
from penrrr.core.solutions import Solutions


class Components(NamedTuple):
    """One fit's r components, whose scores are uncorrelated."""

    scores: Array  # r × n
    variances: Array  # r
    A: Array  # r × q, for the standardized responses themselves
    covariances: Array  # r × q: of the scores with the `net_responses`


class FitStatistics(NamedTuple):
    """One fit's statistics. The arrays are for each response, in its own units."""

    deviance: Array
    covariate_deviance: Array  # of the model without terms
    null_deviance: Array  # of the intercept alone
    llf: float
    n_thetas: int  # that were estimated
    shares: Array  # for each component: the share of `covariate_deviance` that it explains


class Overdispersion(NamedTuple):
    """How much the responses of `fixed_dispersion` vary about one fit."""

    deviances: Array
    ratios: Array  # of each one's variance to that which its family allows
    df: Array  # of the chi-square that each ratio follows, by Satterthwaite's rule


def shares_by_variance(components: Components, deviance: Array, covariate_deviance: Array) -> Array:
    """`FitStatistics.shares` where the deviance has no parts: by the variances of the scores."""
    variances = components.variances
    if not (variances.any() and covariate_deviance.any()):
        return np.zeros(len(variances))
    return variances / variances.sum() * (1 - deviance.sum() / covariate_deviance.sum())


class Reporter(ABC):
    """The statistics of fits under one loss."""

    loss: Loss

    @property
    @abstractmethod
    def observed_share(self) -> float:
        """The share of the cells that are not missing."""

    @property
    def residual_cells(self) -> float:
        """The number of observations that the covariates leave free."""
        split = self.loss.split
        rows = max(split.train.observations - split.u_rank, 1)
        return rows * self.loss.free_responses * self.observed_share

    @abstractmethod
    def gamma(self, fit: Solutions) -> Array:
        """c × q: a single fit's coefficients on U, where X has had U taken out."""

    @abstractmethod
    def theta(self, fit: Solutions) -> Array:
        """A single fit's parameter of each response's family."""

    def covariances(self, fit: Solutions, scores: Array) -> Array:
        """r × q: those of a single fit's training scores with the `net_responses`."""
        Y, _ = self.net_responses()
        return scores * self.loss.split.train.w @ Y.T

    @abstractmethod
    def statistics(self, fit: Solutions, components: Components, df_model: int) -> FitStatistics:
        """The statistics of a single fit."""

    @abstractmethod
    def misfit(self, fits: Solutions, dispersions: Array) -> Array:
        """−2 × each fit's log-likelihood, up to a constant, with each response's dispersion."""

    @abstractmethod
    def net_responses(self) -> tuple[Array, Array]:
        """The standardized responses net of the covariates, q × n, and their SDs."""

    @abstractmethod
    def separated(self, loose: Callable[[], Solutions], tight: Solutions) -> Array:
        """The responses that have no finite optimum, judged from one fit at two tolerances."""

    @property
    @abstractmethod
    def fixed_dispersion(self) -> Array:
        """The responses whose mean sets their variance, and which could yet vary more than that."""

    @abstractmethod
    def overdispersion(self, fit: Solutions, columns: float) -> Overdispersion:
        """About an unpenalized fit of so many columns."""
