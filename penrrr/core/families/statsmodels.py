"""The families that users give as statsmodels' objects, beyond those that penrrr names."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from penrrr.core.families.base import LARGEST_ETA, Derivatives, Family, Support
from penrrr.core.families.categorical import Binomial, binomial_loglike
from penrrr.core.families.counts import Poisson
from penrrr.core.kernels.elementary import erfc, exp, formula
from penrrr.core.kernels.jit import Array
from penrrr.core.lazy import cached_property


@formula
def _gamma(y: Any, eta: Any, theta: Any) -> tuple[Any, Any, Any]:
    """Variance μ² under the log link."""
    ratio = y * exp(-eta)
    return ratio + eta, 1.0 - ratio, ratio


@formula
def _tweedie(y: Any, eta: Any, theta: Any) -> tuple[Any, Any, Any]:
    """Variance μ^power under the log link, for a power other than 1 and 2."""
    power = theta - 1.0  # see `StatsmodelsFamily.theta_range`
    log_mu = np.minimum(np.maximum(eta, -LARGEST_ETA), LARGEST_ETA)
    fitted = exp((2.0 - power) * log_mu)
    seen = y * exp((1.0 - power) * log_mu)
    loss = fitted / (2.0 - power) - seen / (1.0 - power)
    curvature = fitted  # the expected one
    if 1.0 < power < 2.0:  # only here is the observed one always positive
        curvature = fitted + (power - 1.0) * (seen - fitted)
    return loss, fitted - seen, curvature


@formula
def _bernoulli(y: Any, mu: Any, complement: Any, density: Any) -> tuple[Any, Any, Any]:
    """A binomial cell under any link, from μ, 1 − μ, and the derivative of μ in eta."""
    mu = np.maximum(mu, 1e-300)
    complement = np.maximum(complement, 1e-300)
    up = density / mu
    down = density / complement
    loss = -y * np.log(mu) - (1.0 - y) * np.log(complement)
    return loss, (1.0 - y) * down - y * up, np.maximum(up * down, 1e-30)


@formula
def _probit(y: Any, eta: Any, theta: Any) -> tuple[Any, Any, Any]:
    z = np.minimum(np.maximum(eta, -35.0), 35.0) * 0.5**0.5  # further out, erfc underflows
    return _bernoulli(y, 0.5 * erfc(-z), 0.5 * erfc(z), exp(-z * z) / (2 * np.pi) ** 0.5)


@formula
def _cloglog(y: Any, eta: Any, theta: Any) -> tuple[Any, Any, Any]:
    hazard = exp(np.minimum(eta, 6.5))  # further out, exp(-hazard) underflows
    return _bernoulli(y, -np.expm1(-hazard), exp(-hazard), hazard * exp(-hazard))


@formula
def _loglog(y: Any, eta: Any, theta: Any) -> tuple[Any, Any, Any]:
    loss, slope, curvature = _cloglog(1.0 - y, -eta, theta)
    return loss, -slope, curvature


@formula
def _cauchy(y: Any, eta: Any, theta: Any) -> tuple[Any, Any, Any]:
    mu = np.arctan2(1.0, -eta) / np.pi
    complement = np.arctan2(1.0, eta) / np.pi
    return _bernoulli(y, mu, complement, 1.0 / (np.pi * (1.0 + eta * eta)))


_CELLS_BY_LINK = {"Probit": _probit, "CLogLog": _cloglog, "LogLog": _loglog, "Cauchy": _cauchy}
_CELLS_BY_POWER = {1.0: Poisson.cell, 2.0: _gamma}
_VARIANCE_POWERS = {"Gaussian": 0.0, "Binomial": 1.0, "Gamma": 2.0, "InverseGaussian": 3.0}


@dataclass(frozen=True)
class StatsmodelsFamily(Family):
    """A binomial under a link other than the logit; or variance μ^power under the log link."""

    kind: str  # the name of statsmodels' class
    link_name: str
    var_power: float | None = None  # of a Tweedie family

    @property
    def _power(self) -> float:
        return _VARIANCE_POWERS[self.kind] if self.var_power is None else self.var_power

    @property
    def name(self) -> str:  # type: ignore[override]
        return f"{self.kind}({self.link_name})".lower()

    @property
    def support(self) -> Support:
        if self.kind == "Binomial":
            return "binary"
        if self._power <= 0:
            return "real"
        return "nonnegative" if self._power < 2 else "positive"

    @property
    def limits(self) -> tuple[float, float]:  # type: ignore[override]
        return (0.0, 1.0) if self.is_binary else (0.0, np.inf)

    @property
    def theta_range(self) -> tuple[float, float]:  # type: ignore[override]
        """theta carries the power to the compiled formula, plus 1 because it must be positive."""
        return self._power + 1, self._power + 1

    @property
    def cell(self) -> Callable[..., tuple[Any, Any, Any]]:  # type: ignore[override]
        if self.is_binary:
            return _CELLS_BY_LINK[self.link_name]
        return _CELLS_BY_POWER.get(self._power, _tweedie)

    @cached_property
    def _original(self) -> Any:
        """statsmodels' own object."""
        from statsmodels.genmod import families

        link = getattr(families.links, self.link_name)()
        options = {} if self.var_power is None else {"var_power": self.var_power}
        return getattr(families, self.kind)(link, **options)

    def link(self, mu: Array) -> Array:
        return self._original.link(mu)

    def mean(self, eta: Array) -> Array:
        mu = self._original.link.inverse(np.clip(eta, -LARGEST_ETA, LARGEST_ETA))
        return np.clip(mu, 1e-12, 1 - 1e-12) if self.is_binary else mu

    def derivatives(self, y: Array, eta: Array, theta: Array) -> Derivatives:
        return Derivatives(*self.cell(y, eta, self.theta_range[0]))

    def saturated_loss(self, y: Array, theta: Array) -> Array:
        if self.is_binary:
            return Binomial().saturated_loss(y, theta)
        if self.support == "real":  # y may be negative
            return -0.5 * y * y
        log_y = np.log(np.where(y > 0, y, 1.0))
        return np.where(y > 0, self.derivatives(y, log_y, theta).loss, 0.0)

    def loglike(self, y: Array, eta: Array, theta: Array, w: Array, trials: Array) -> Array:
        if self.is_binary:
            return binomial_loglike(y, self.derivatives(y, eta, theta).loss, w, trials)
        # The extended quasi-likelihood, less a constant. Criteria cannot use `llf`: at power 1 it
        # is divided by the scale, and so rises as the fit gets worse.
        count = w.sum(axis=1)
        deviance = (w * self.deviance(y, eta, theta)).sum(axis=1)
        return -0.5 * count * np.log(np.maximum(deviance / count, 1e-300))

    def llf(
        self, y: Array, eta: Array, theta: Array, w: Array, trials: Array, df_resid: Array
    ) -> Array:
        if self.is_binary:
            return self.loglike(y, eta, theta, w, trials)
        mu = self.mean(eta)
        pearson = (w * (y - mu) ** 2 / self._original.variance(mu)).sum(axis=1)
        scales = np.maximum(pearson / df_resid[:, 0], 1e-300)
        llf = np.empty(len(y))
        for k, seen in enumerate(w > 0):
            llf[k] = self._original.loglike(
                y[k, seen], mu[k, seen], var_weights=w[k, seen], scale=scales[k]
            )
        return llf
