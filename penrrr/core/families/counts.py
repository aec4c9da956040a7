"""Counts, under the log link."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from penrrr.core.families.base import LARGEST_ETA, Family
from penrrr.core.kernels.elementary import exp, formula, log1p
from penrrr.core.kernels.jit import Array

_SMALLEST_ETA = -700.0  # below it a mean would round to zero


class _Counts(Family):
    """What the families of counts share."""

    support = "count"
    limits = (0.0, np.inf)

    def link(self, mu: Array) -> Array:
        return np.log(mu)

    def mean(self, eta: Array) -> Array:
        return np.exp(np.clip(eta, _SMALLEST_ETA, LARGEST_ETA))


class Poisson(_Counts):
    """Variance μ."""

    name = "poisson"

    @staticmethod
    @formula
    def cell(y: Any, eta: Any, theta: Any) -> tuple[Any, Any, Any]:
        log_mu = np.minimum(eta, LARGEST_ETA)
        mu = exp(log_mu)
        return mu - y * log_mu, mu - y, mu

    def saturated_loss(self, y: Array, theta: Array) -> Array:
        return y + special.entr(y)

    def loglike(self, y: Array, eta: Array, theta: Array, w: Array, trials: Array) -> Array:
        constant = -special.gammaln(y + 1)
        return (w * (constant - self.derivatives(y, eta, theta).loss)).sum(axis=1)


@formula
def _digammas(x: Any) -> tuple[Any, Any]:
    """ψ(x) − log(x + 6) and ψ′(x), with one division and no logarithm, since both are slow.

    The recurrences ψ(x) = ψ(x + 1) − 1 / x and ψ′(x) = ψ′(x + 1) + 1 / x² lead to x + 6, where
    the asymptotic series are accurate.
    """
    # Over z = x, …, x + 5: Σ 1 / z is first / product, and Σ 1 / z² is second / product².
    first, second = 0.0, 0.0
    product, squared_product = 1.0, 1.0
    for step in (0.0, 1.0, 2.0, 3.0, 4.0, 5.0):
        z = x + step
        first = first * z + product
        second = second * z * z + squared_product
        product = product * z
        squared_product = squared_product * z * z
    over_both = 1.0 / (product * (x + 6.0))
    over_product = (x + 6.0) * over_both
    u = product * over_both  # 1 / (x + 6)
    v = u * u
    series = v * (1 / 12 - v * (1 / 120 - v * (1 / 252 - v * (1 / 240 - v / 132))))
    slope_series = u + v * (0.5 + u * (1 / 6 - v * (1 / 30 - v / 42)))
    digamma = -first * over_product - 0.5 * u - series
    trigamma = second * over_product * over_product + slope_series
    return digamma, trigamma


@dataclass(frozen=True)
class NegativeBinomial(_Counts):
    """Variance μ + α·μ², with α = 1 / theta estimated unless it is given."""

    name = "negbin"
    reports_dispersion = True
    alpha: float | None = None

    @property
    def theta_range(self) -> tuple[float, float]:  # type: ignore[override]
        if self.alpha is None:
            return 1e-4, 1e7
        return 1 / self.alpha, 1 / self.alpha

    @staticmethod
    @formula
    def cell(y: Any, eta: Any, theta: Any) -> tuple[Any, Any, Any]:
        log_mu = np.minimum(eta, LARGEST_ETA)
        ratio = exp(log_mu) / theta
        theta_share = 1.0 / (1.0 + ratio)  # theta / (mu + theta)
        fitted = (y + theta) * ratio * theta_share
        loss = (y + theta) * log1p(ratio) - y * log_mu
        return loss, fitted - y, fitted * theta_share

    @staticmethod
    @formula
    def nuisance(y: Any, eta: Any, theta: Any) -> tuple[Any, Any]:
        mu = exp(np.minimum(eta, LARGEST_ETA))
        over = 1.0 / (mu + theta)
        digamma_y, trigamma_y = _digammas(y + theta)
        digamma_0, trigamma_0 = _digammas(theta)
        # log(theta / (mu + theta)), together with the two logarithms that `_digammas` leaves out
        logs = log1p((y * theta / (theta + 6.0) - mu) * over)
        score = theta * (digamma_y - digamma_0 + logs + (mu - y) * over)
        bend = theta * (trigamma_y - trigamma_0 - (mu - y) * over * over) + mu * over
        return score, -score - theta * bend

    def saturated_loss(self, y: Array, theta: Array) -> Array:
        return (y + theta) * np.log1p(y / theta) + special.entr(y)

    def loglike(self, y: Array, eta: Array, theta: Array, w: Array, trials: Array) -> Array:
        constant = -special.betaln(y + 1, theta) - np.log(y + theta) - y * np.log(theta)
        return (w * (constant - self.derivatives(y, eta, theta).loss)).sum(axis=1)
