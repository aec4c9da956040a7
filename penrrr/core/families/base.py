"""What a family must state, and what follows from that.

Arrays of cells are q × n, with a response to a row. `y` is what was observed, `eta` the linear
predictor and `mu` the mean. `theta` is the family's own parameter, such as the negative binomial's
size: a column with a row for each response.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from penrrr.core.kernels.elementary import formula
from penrrr.core.kernels.jit import Array

#: Means are computed from a linear predictor no larger than this, so that they stay finite.
LARGEST_ETA = 100.0

#: The values that a response may hold. "binary" includes proportions, and "classes" is one
#: response with several labels, which is fitted as a row of indicators for each.
Support = Literal["real", "positive", "nonnegative", "count", "binary", "classes"]


class Derivatives(NamedTuple):
    """Each cell's loss, and its first two derivatives in eta."""

    loss: Array
    slope: Array
    curvature: Array


@dataclass(frozen=True)
class Family(ABC):
    """A distribution with its link. A subclass's fields are its parameters, and are saved."""

    # The traits that a family states.

    #: What users call it.
    name = ""
    #: The least and the greatest mean.
    limits = (-np.inf, np.inf)
    #: Whether the response is a measurement under the identity link, which can be standardized.
    has_units = False
    #: Whether the loss is half the squared residual.
    is_gaussian = False
    #: The range within which theta is estimated. Where the ends are equal, it is fixed.
    theta_range = (1.0, 1.0)
    #: Whether 1 / theta is shown to users, as the α of a variance μ + α·μ².
    reports_dispersion = False

    @property
    @abstractmethod
    def support(self) -> Support:
        """The values that the response may hold."""

    # The traits that follow from those.

    @property
    def is_robust(self) -> bool:
        """Whether the response is a measurement, but is not fitted by squares."""
        return self.has_units and not self.is_gaussian

    @property
    def is_count(self) -> bool:
        return self.support == "count"

    @property
    def is_binary(self) -> bool:
        """Whether the response is an event, or the share of events among some trials."""
        return self.support == "binary"

    @property
    def is_multinomial(self) -> bool:
        """Whether the responses are the classes of one, so that a row's means sum to one."""
        return self.support == "classes"

    @property
    def is_categorical(self) -> bool:
        """Whether the response holds labels."""
        return self.is_binary or self.is_multinomial

    @property
    def is_discrete(self) -> bool:
        """Whether the response holds labels or counts. Its variance then follows from its mean."""
        return self.is_categorical or self.is_count

    @property
    def can_separate(self) -> bool:
        """Whether values can lie at an end of the mean's range, and so pull a fit to infinity."""
        return self.is_discrete or self.support == "nonnegative"

    @property
    def estimates_theta(self) -> bool:
        low, high = self.theta_range
        return low < high

    # The formulas that a family states. The first two are compiled into the solver, where they get
    # single numbers. They also run on arrays.

    @staticmethod
    @abstractmethod
    def cell(y: Any, eta: Any, theta: Any) -> tuple[Any, Any, Any]:
        """The negative log-likelihood less terms free of eta, and its two derivatives in eta."""

    @staticmethod
    @formula
    def nuisance(y: Any, eta: Any, theta: Any) -> tuple[Any, Any]:
        """The score and the information for log theta, where that is estimated."""
        return 0.0, 0.0

    @abstractmethod
    def link(self, mu: Array) -> Array:
        """The linear predictor that gives this mean."""

    @abstractmethod
    def mean(self, eta: Array) -> Array:
        """The inverse of `link`."""

    @abstractmethod
    def saturated_loss(self, y: Array, theta: Array) -> Array:
        """Each cell's loss where its mean equals y."""

    @abstractmethod
    def loglike(self, y: Array, eta: Array, theta: Array, w: Array, trials: Array) -> Array:
        """Each response's log-likelihood. The cells' weights `w` include their trials."""

    # What follows from those formulas, unless a family says otherwise.

    def derivatives(self, y: Array, eta: Array, theta: Array) -> Derivatives:
        return Derivatives(*self.cell(y, eta, theta))

    def expected_curvature(self, mu: Array, theta: Array) -> Array:
        """The loss's second derivative in eta, on average over y: a cell's Fisher information."""
        with np.errstate(divide="ignore"):  # a probability can round to 0 or 1
            eta = self.link(mu)
        eta = np.nan_to_num(eta, nan=np.nan, posinf=LARGEST_ETA, neginf=-LARGEST_ETA)
        return self.derivatives(mu, eta, theta).curvature

    def deviance(self, y: Array, eta: Array, theta: Array) -> Array:
        """Each cell's deviance."""
        return 2 * (self.derivatives(y, eta, theta).loss - self.saturated_loss(y, theta))

    def error(self, y: Array, eta: Array, theta: Array) -> Array:
        """What cross-validation charges for each held-out cell."""
        return self.deviance(y, eta, theta)

    def llf(
        self, y: Array, eta: Array, theta: Array, w: Array, trials: Array, df_resid: Array
    ) -> Array:
        """Each response's log-likelihood as statsmodels reports it. `df_resid` is q × 1."""
        return self.loglike(y, eta, theta, w, trials)

    def outlying(self, y: Array, eta: Array, theta: Array) -> Array:
        """Which cells the fit treats as outliers."""
        return np.zeros(y.shape, bool)

    def location_scale(self, y: Array, w: Array) -> Array:
        """q × 2: each response's typical value and spread. Each row of w sums to one or zero."""
        mean = (w * y).sum(axis=1, keepdims=True)
        variance = (w * (y - mean) ** 2).sum(axis=1, keepdims=True)
        return np.hstack([mean, np.sqrt(variance)])

    def residual_spread(self, residuals: Array, w: Array, theta: Array) -> Array:
        """The SD of each response's residuals, as this family measures a spread."""
        return self.location_scale(residuals, w)[:, 1]

    def theta_bounds(self, y: Array, w: Array) -> Array:
        """q × 2: the range of theta for each of these standardized responses, or residuals."""
        return np.tile(self.theta_range, (len(y), 1))

    def __str__(self) -> str:
        return self.name
