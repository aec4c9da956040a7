"""Response distributions. Each is one class, and no other file asks which one it has.

Arrays are q × n, a response to a row. `theta` is a family's own parameter, a column with a row
per response.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, ClassVar

import numpy as np
from scipy import special

from penrrr.core.kernels.callbacks import callback
from penrrr.core.kernels.cells import DERIVATIVES
from penrrr.core.kernels.elementary import erfc, exp, formula, log1p
from penrrr.core.kernels.jit import Array

#: Means are computed from a linear predictor no larger than this, so that they stay finite.
BOUND = 100.0
Formula = Callable[[Any, Any, Any], tuple[Any, ...]]


@formula
def _no_nuisance(y: Any, eta: Any, theta: Any) -> tuple[Any, Any]:
    return 0.0, 0.0


@dataclass(frozen=True)
class Family:
    """The Gaussian with unit variance, and the defaults of the others.

    `cell` and `nuisance` are compiled into the solver, and also run on arrays.
    """

    name = "gaussian"
    values = "real"  # what the response may hold
    limits = (-np.inf, np.inf)  # of the mean
    has_units: ClassVar[bool] = True  # so that it can be standardized
    coupled: ClassVar[bool] = False  # whether the means in a row are scaled to sum to one
    theta_range = (1.0, 1.0)  # theta is estimated if its ends differ
    theta_is_dispersion: ClassVar[bool] = False  # whether 1 / theta is reported as α

    @staticmethod
    @formula
    def cell(y: Any, eta: Any, theta: Any) -> tuple[Any, ...]:
        """The negative log-likelihood less terms free of eta, and its two derivatives in eta."""
        gap = eta - y
        return 0.5 * gap * gap, gap, 1.0 + 0.0 * gap

    #: A cell's score and information for log theta.
    nuisance = staticmethod(_no_nuisance)

    def __str__(self) -> str:
        return self.name

    def link(self, mu: Array) -> Array:
        return mu

    def mean(self, eta: Array) -> Array:
        return eta

    def least_loss(self, y: Array, theta: Array) -> Array:
        """The loss at the saturated fit."""
        return np.zeros_like(y)

    def loglike(self, y: Array, eta: Array, theta: Array, w: Array, trials: Array) -> Array:
        """Each response's log-likelihood, with cell weights w that include the trials."""
        count = w.sum(axis=1)
        variance = np.maximum((w * (y - eta) ** 2).sum(axis=1) / count, 1e-300)
        log_weights = np.log(np.where(w > 0, w, 1.0)).sum(axis=1)
        return -0.5 * (count * (np.log(2 * np.pi * variance) + 1) - log_weights)

    def llf(
        self, y: Array, eta: Array, theta: Array, w: Array, trials: Array, freedom: Array
    ) -> Array:
        """`loglike` as statsmodels reports it. `freedom` is the residual degrees of freedom."""
        return self.loglike(y, eta, theta, w, trials)

    def location_scale(self, y: Array, w: Array) -> Array:
        """Each response's typical value and spread, q × 2. Each row of w sums to one or zero."""
        mean = (w * y).sum(axis=1, keepdims=True)
        return np.hstack([mean, np.sqrt((w * (y - mean) ** 2).sum(axis=1, keepdims=True))])

    def residual_spread(self, residuals: Array, w: Array, theta: Array) -> Array:
        """The SD of each response's residuals, as this family measures it."""
        return self.location_scale(residuals, w)[:, 1]

    def theta_bounds(self, y: Array, w: Array) -> Array:
        """`theta_range` for each of these standardized responses, or residuals: q × 2."""
        return np.tile(self.theta_range, (len(y), 1))

    def derivatives(self, y: Array, eta: Array, theta: Array) -> tuple[Array, ...]:
        """`cell`, on arrays."""
        return self.cell(y, eta, theta)

    def loss(self, y: Array, eta: Array, theta: Array) -> tuple[Array, ...]:
        """Each cell's loss and its slope."""
        return self.derivatives(y, eta, theta)[:2]

    def curvature(self, mu: Array, theta: Array) -> Array:
        """The expected second derivative of the loss."""
        with np.errstate(divide="ignore"):  # a probability can round to 0 or 1
            eta = np.nan_to_num(self.link(mu), nan=np.nan, posinf=BOUND, neginf=-BOUND)
        return self.derivatives(mu, eta, theta)[2]

    def deviance(self, y: Array, eta: Array, theta: Array) -> Array:
        return 2 * (self.derivatives(y, eta, theta)[0] - self.least_loss(y, theta))

    def error(self, y: Array, eta: Array, theta: Array) -> Array:
        """What cross-validation charges for a held-out cell."""
        return self.deviance(y, eta, theta)

    def outlying(self, y: Array, eta: Array, theta: Array) -> Array:
        """The cells that the fit treats as outliers."""
        return np.zeros(y.shape, bool)


_HUBER = 1.345  # the threshold in SDs that is 95% efficient for normal errors
_CLIPPED = 0.7101645 / _HUBER**2  # then the mean of min(residual / threshold, 1)²
_OUTLYING = 3.5  # SDs; one normal error in 2,000 is beyond it
_TIED = 0.4  # from this share of equal values on, they and not the noise set a robust spread


def _quantile(values: Array, w: Array, share: float) -> Array:
    """Of each row, as a column. Each row of w sums to one."""
    order = np.argsort(values, axis=1)
    below = np.take_along_axis(w, order, 1).cumsum(axis=1)
    ends = np.stack([np.argmax(below >= share + gap, axis=1) for gap in (-1e-9, 1e-9)], 1)
    pair = np.take_along_axis(values, np.take_along_axis(order, ends, 1), 1)
    return pair.mean(axis=1, keepdims=True)


def _median_sd(deviations: Array, w: Array) -> Array:
    """The SD of normal deviations whose sizes have the same median."""
    return _quantile(np.abs(deviations), w, 0.5)[:, 0] / special.ndtri(0.75)


def _untied(y: Array, w: Array, tolerance: float = 0.0) -> tuple[Array, Array]:
    """Where one value fills `_TIED` of a response: the other cells' share, and their SD about it.

    Both are 0 for any other response, and for a constant one.
    """
    shares, sds = np.zeros(len(y)), np.zeros(len(y))
    for place in 1 / 3, 2 / 3:  # so common a value lies at one of these quantiles
        value = _quantile(y, w, place)
        others = w * ~np.isclose(y, value, rtol=1e-12, atol=tolerance)
        share = others.sum(axis=1)
        tied = (share > 0) & (share <= 1 - _TIED + 1e-9)
        shares[tied] = share[tied]
        sds[tied] = _median_sd((y - value)[tied], others[tied] / share[tied, None])
    return shares, sds


class Huber(Family):
    """Squares out to a residual of theta, and straight beyond. theta follows the residuals.

    In a response that is mostly one value it would follow them to zero, and make every other value
    an outlier. There the other values set the scale, and the least theta.
    """

    name, theta_range = "huber", (1e-4, 1e2)

    @staticmethod
    @formula
    def cell(y: Any, eta: Any, theta: Any) -> tuple[Any, ...]:
        size = np.abs(eta - y)
        # The curvature of the parabola that touches the loss from above, which is never zero.
        weight, inside = theta / np.maximum(size, theta), np.minimum(size, theta)
        return inside * (size - 0.5 * inside), weight * (eta - y), weight

    @staticmethod
    @formula
    def nuisance(y: Any, eta: Any, theta: Any) -> tuple[Any, Any]:
        square = (eta - y) * (eta - y) / (theta * theta)  # Huber's "proposal 2"
        return np.minimum(square, 1.0) - _CLIPPED, 2.0 * square * (square < 1.0)

    def location_scale(self, y: Array, w: Array) -> Array:
        centre = _quantile(y, w, 0.5)
        share, sd = _untied(y, w)
        spread = np.maximum(_median_sd(y - centre, w), np.sqrt(share) * sd)
        return np.column_stack([centre, spread])

    def residual_spread(self, residuals: Array, w: Array, theta: Array) -> Array:
        # Small slopes part the ties, and leave a median deviation as small as they are.
        least = 0.5 * theta[:, 0] / _HUBER
        return np.maximum(self.location_scale(residuals, w)[:, 1], least)

    def theta_bounds(self, y: Array, w: Array) -> Array:
        low, high = self.theta_range
        least = _HUBER * _untied(y, w, tolerance=low)[1]
        return np.column_stack([np.maximum(low, least), high + least])

    def loglike(self, y: Array, eta: Array, theta: Array, w: Array, trials: Array) -> Array:
        sd = theta / _HUBER
        area = np.sqrt(2 * np.pi) * special.erf(_HUBER / np.sqrt(2))
        area += 2 * np.exp(-(_HUBER**2) / 2) / _HUBER
        return -(w * (self.cell(y, eta, theta)[0] / sd**2 + np.log(area * sd))).sum(axis=1)

    def error(self, y: Array, eta: Array, theta: Array) -> Array:
        return np.minimum((y - eta) ** 2, (_OUTLYING * theta / _HUBER) ** 2)

    def outlying(self, y: Array, eta: Array, theta: Array) -> Array:
        return np.abs(y - eta) > _OUTLYING * theta / _HUBER


class _Discrete(Family):
    has_units = False

    def _constant(self, y: Array, theta: Array, trials: Array) -> Array | float:
        """The part of a trial's log-likelihood that is free of eta."""
        return 0.0

    def loglike(self, y: Array, eta: Array, theta: Array, w: Array, trials: Array) -> Array:
        each = self._constant(y, theta, trials) - self.derivatives(y, eta, theta)[0]
        return (w * each).sum(axis=1)


class Binomial(_Discrete):
    name, values, limits = "binomial", "binary", (0.0, 1.0)

    @staticmethod
    @formula
    def cell(y: Any, eta: Any, theta: Any) -> tuple[Any, ...]:
        odds = exp(-np.abs(eta))  # of the less likely outcome
        rare, side = odds / (1.0 + odds), 1.0 * (eta > 0.0)
        loss = log1p(odds) + (side - y) * eta
        return loss, side - y + (1.0 - 2.0 * side) * rare, rare * (1.0 - rare)

    def link(self, mu: Array) -> Array:
        return special.logit(mu)

    def mean(self, eta: Array) -> Array:
        return special.expit(eta)

    def least_loss(self, y: Array, theta: Array) -> Array:
        return special.entr(y) + special.entr(1 - y)

    def _constant(self, y: Array, theta: Array, trials: Array) -> Array:
        return -(special.betaln(trials * y + 1, trials * (1 - y) + 1) + np.log1p(trials)) / trials


class Poisson(_Discrete):
    name, values, limits = "poisson", "count", (0.0, np.inf)

    @staticmethod
    @formula
    def cell(y: Any, eta: Any, theta: Any) -> tuple[Any, ...]:
        held = np.minimum(eta, BOUND)
        mu = exp(held)
        return mu - y * held, mu - y, mu

    def link(self, mu: Array) -> Array:
        return np.log(mu)

    def mean(self, eta: Array) -> Array:
        return np.exp(np.clip(eta, -7 * BOUND, BOUND))

    def least_loss(self, y: Array, theta: Array) -> Array:
        return y + special.entr(y)

    def _constant(self, y: Array, theta: Array, trials: Array) -> Array:
        return -special.gammaln(y + 1)


class Multinomial(Poisson):
    """One response in K indicator rows: Poisson counts whose means are scaled to sum to one."""

    name, values, limits, coupled = "multinomial", "classes", (0.0, 1.0), True

    def link(self, mu: Array) -> Array:
        return np.log(mu) - np.log(mu).mean(axis=-2, keepdims=True)

    def mean(self, eta: Array) -> Array:
        return special.softmax(eta, axis=-2)

    def derivatives(self, y: Array, eta: Array, theta: Array) -> tuple[Array, ...]:
        log_mu = special.log_softmax(eta, axis=-2)
        return -y * log_mu, *self.cell(y, log_mu, theta)[1:]

    def curvature(self, mu: Array, theta: Array) -> Array:
        return mu * (1 - mu)

    def least_loss(self, y: Array, theta: Array) -> Array:
        return special.entr(y)

    def _constant(self, y: Array, theta: Array, trials: Array) -> Array:
        return np.zeros(())


@formula
def _digammas(x: Any) -> tuple[Any, Any]:
    """ψ(x) − log(x + 6) and ψ′(x): six steps of the recurrence, then the asymptotic series."""
    first, second, product, squares = 0.0, 0.0, 1.0, 1.0
    for step in (0.0, 1.0, 2.0, 3.0, 4.0, 5.0):  # over one denominator, as division is slow
        z = x + step
        first, product = first * z + product, product * z
        second, squares = second * z * z + squares, squares * z * z
    share = 1.0 / (product * (x + 6.0))
    u, over = product * share, (x + 6.0) * share
    v = u * u
    series = v * (1 / 12 - v * (1 / 120 - v * (1 / 252 - v * (1 / 240 - v / 132))))
    tail = u + v * (0.5 + u * (1 / 6 - v * (1 / 30 - v / 42)))
    return -first * over - 0.5 * u - series, second * over * over + tail


@dataclass(frozen=True)
class NegativeBinomial(Poisson):
    """Variance μ + α·μ², with α = 1 / theta estimated unless it is given."""

    name, theta_is_dispersion = "negbin", True
    alpha: float | None = None

    @property
    def theta_range(self) -> tuple[float, float]:  # type: ignore[override]
        return (1e-4, 1e7) if self.alpha is None else (1 / self.alpha, 1 / self.alpha)

    @staticmethod
    @formula
    def cell(y: Any, eta: Any, theta: Any) -> tuple[Any, ...]:
        held = np.minimum(eta, BOUND)
        ratio = exp(held) / theta
        rest = 1.0 / (1.0 + ratio)
        fitted = (y + theta) * ratio * rest
        return (y + theta) * log1p(ratio) - y * held, fitted - y, fitted * rest

    @staticmethod
    @formula
    def nuisance(y: Any, eta: Any, theta: Any) -> tuple[Any, Any]:
        mu = exp(np.minimum(eta, BOUND))
        (psi, slope), (psi_0, slope_0) = _digammas(y + theta), _digammas(theta)
        over = 1.0 / (mu + theta)
        logs = log1p((y * theta / (theta + 6.0) - mu) * over)
        score = theta * (psi - psi_0 + logs + (mu - y) * over)
        bend = theta * (slope - slope_0 - (mu - y) * over * over) + mu * over
        return score, -score - theta * bend

    def least_loss(self, y: Array, theta: Array) -> Array:
        return (y + theta) * np.log1p(y / theta) + special.entr(y)

    def _constant(self, y: Array, theta: Array, trials: Array) -> Array:
        return -special.betaln(y + 1, theta) - np.log(y + theta) - y * np.log(theta)


@formula
def _gamma(y: Any, eta: Any, theta: Any) -> tuple[Any, ...]:
    ratio = y * exp(-eta)
    return ratio + eta, 1.0 - ratio, ratio


@formula
def _tweedie(y: Any, eta: Any, theta: Any) -> tuple[Any, ...]:
    """Variance μ^power under the log link, for a power other than 1 and 2."""
    power = theta - 1.0  # theta must be positive
    held = np.minimum(np.maximum(eta, -BOUND), BOUND)
    fitted, seen = exp((2.0 - power) * held), y * exp((1.0 - power) * held)
    observed = (power - 1.0) * (power > 1.0) * (power < 2.0)  # elsewhere it can be negative
    loss = fitted / (2.0 - power) - seen / (1.0 - power)
    return loss, fitted - seen, fitted + observed * (seen - fitted)


@formula
def _bernoulli(y: Any, mu: Any, rest: Any, density: Any) -> tuple[Any, ...]:
    """A binomial cell under any link, from its two probabilities and the mean's derivative."""
    mu, rest = np.maximum(mu, 1e-300), np.maximum(rest, 1e-300)
    up, down = density / mu, density / rest
    slope = (1.0 - y) * down - y * up
    return -y * np.log(mu) - (1.0 - y) * np.log(rest), slope, np.maximum(up * down, 1e-30)


@formula
def _probit(y: Any, eta: Any, theta: Any) -> tuple[Any, ...]:
    z = np.minimum(np.maximum(eta, -35.0), 35.0) * 0.5**0.5
    return _bernoulli(y, 0.5 * erfc(-z), 0.5 * erfc(z), exp(-z * z) / (2 * np.pi) ** 0.5)


@formula
def _cloglog(y: Any, eta: Any, theta: Any) -> tuple[Any, ...]:
    hazard = exp(np.minimum(eta, 6.5))
    return _bernoulli(y, -np.expm1(-hazard), exp(-hazard), hazard * exp(-hazard))


@formula
def _loglog(y: Any, eta: Any, theta: Any) -> tuple[Any, ...]:
    loss, slope, curvature = _cloglog(1.0 - y, -eta, theta)
    return loss, -slope, curvature


@formula
def _cauchy(y: Any, eta: Any, theta: Any) -> tuple[Any, ...]:
    mu, rest = np.arctan2(1.0, -eta) / np.pi, np.arctan2(1.0, eta) / np.pi
    return _bernoulli(y, mu, rest, 1.0 / (np.pi * (1.0 + eta * eta)))


_LINKS = {"Probit": _probit, "CLogLog": _cloglog, "LogLog": _loglog, "Cauchy": _cauchy}
_POWERS = {"Gaussian": 0.0, "Gamma": 2.0, "InverseGaussian": 3.0}


@dataclass(frozen=True)
class StatsmodelsFamily(Family):
    """Any other family of statsmodels: a binomial under another link, or a log-linked power."""

    has_units = False
    kind: str
    link_name: str
    var_power: float | None = None

    def __post_init__(self) -> None:
        power = _POWERS.get(self.kind, 1.0 if self.var_power is None else self.var_power)
        binary = self.kind == "Binomial"
        by_power = {1.0: Poisson.cell, 2.0: _gamma}.get(power, _tweedie)
        values = "real" if power <= 0 else "nonnegative" if power < 2 else "positive"
        self.__dict__.update(
            name=f"{self.kind}({self.link_name})".lower(),
            values="binary" if binary else values,
            limits=(0.0, 1.0 if binary else np.inf),
            cell=_LINKS[self.link_name] if binary else by_power,
            theta_range=(power + 1, power + 1),
        )

    @cached_property
    def _family(self) -> Any:
        from statsmodels.genmod import families

        extra = {} if self.var_power is None else {"var_power": self.var_power}
        return getattr(families, self.kind)(getattr(families.links, self.link_name)(), **extra)

    def link(self, mu: Array) -> Array:
        return self._family.link(mu)

    def mean(self, eta: Array) -> Array:
        mu = self._family.link.inverse(np.clip(eta, -BOUND, BOUND))
        return np.clip(mu, 1e-12, 1 - 1e-12) if self.values == "binary" else mu

    def derivatives(self, y: Array, eta: Array, theta: Array) -> tuple[Array, ...]:
        return self.cell(y, eta, self.theta_range[0])

    def least_loss(self, y: Array, theta: Array) -> Array:
        if self.values == "binary":
            return Binomial().least_loss(y, theta)
        if self.values == "real":  # y may be negative
            return -0.5 * y * y
        return np.where(y > 0, self.derivatives(y, np.log(np.where(y > 0, y, 1.0)), theta)[0], 0.0)

    def loglike(self, y: Array, eta: Array, theta: Array, w: Array, trials: Array) -> Array:
        if self.values == "binary":
            each = Binomial()._constant(y, theta, trials) - self.derivatives(y, eta, theta)[0]
            return (w * each).sum(axis=1)
        # The extended quasi-likelihood, less a constant. Criteria cannot use `llf`: at power 1 it
        # is divided by the scale, and so rises as the fit gets worse.
        count, deviance = w.sum(axis=1), (w * self.deviance(y, eta, theta)).sum(axis=1)
        return -0.5 * count * np.log(np.maximum(deviance / count, 1e-300))

    def llf(
        self, y: Array, eta: Array, theta: Array, w: Array, trials: Array, freedom: Array
    ) -> Array:
        if self.values == "binary":
            return self.loglike(y, eta, theta, w, trials)
        family, mu = self._family, self.mean(eta)
        pearson = (w * (y - mu) ** 2 / family.variance(mu)).sum(axis=1)
        scales = np.maximum(pearson / freedom[:, 0], 1e-300)
        each = [
            family.loglike(y[k, seen], mu[k, seen], var_weights=w[k, seen], scale=scales[k])
            for k, seen in enumerate(w > 0)
        ]
        return np.array(each)


FAMILIES: dict[str, type[Family]] = {
    kind.name: kind for kind in (Family, Binomial, Poisson, NegativeBinomial, Multinomial, Huber)
}


@cache
def _compiled(cell: Formula, nuisance: Formula) -> int:
    """The address of the solver's loop over one response's cells, with these formulas in it."""

    def row(task: int, n: int, theta: float, y: Any, w: Any, eta: Any, D: Any, W: Any) -> float:
        total, information = 0.0, 0.0
        if task == DERIVATIVES:
            for k in range(n):
                loss, slope, curvature = cell(y[k], eta[k], theta)
                total += w[k] * loss
                D[k], W[k] = w[k] * slope, w[k] * curvature
            return total
        for k in range(n):
            score, bend = nuisance(y[k], eta[k], theta)
            total, information = total + w[k] * score, information + w[k] * bend
        W[0] = information
        return total

    row.__qualname__ = f"{cell.__qualname__}.row"  # numba names its cache and its symbols so
    return callback(row)


@dataclass(frozen=True)
class Likelihood:
    """A family for each column of Y."""

    families: tuple[Family, ...]

    @cached_property
    def parts(self) -> list[tuple[Family, Array]]:
        """Each distinct family, with its responses."""
        rows: dict[Family, list[int]] = {}
        for k, family in enumerate(self.families):
            rows.setdefault(family, []).append(k)
        return [(family, np.array(ks)) for family, ks in rows.items()]

    def __call__(self, method: str, *arrays: Array) -> Any:
        """Call a method of each family on its own rows of `arrays`, and join the answers."""
        if len(self.parts) == 1:
            return getattr(self.families[0], method)(*arrays)
        answers = [
            getattr(family, method)(*(each.take(rows, -2) for each in arrays))
            for family, rows in self.parts
        ]
        order = np.argsort(np.concatenate([rows for _, rows in self.parts]))

        def join(parts: Any) -> Array:
            axis = -min(parts[0].ndim, 2)
            return np.concatenate(parts, axis).take(order, axis)

        return tuple(map(join, zip(*answers))) if isinstance(answers[0], tuple) else join(answers)

    def each(self, attribute: str) -> Array:
        """An attribute of each response's family."""
        return np.array([getattr(family, attribute) for family in self.families])

    @property
    def formulas(self) -> Array:
        """The address of each response's compiled formulas, which is valid in this process only."""
        return np.array([_compiled(family.cell, family.nuisance) for family in self.families])

    @property
    def multinomial(self) -> bool:
        return self.families[0].coupled

    @cached_property
    def gaussian(self) -> Array:
        return np.array([family == Family() for family in self.families])

    @cached_property
    def has_units(self) -> bool:
        """Whether every response's residuals have a spread that does not follow from its mean."""
        return bool(self.each("has_units").all())

    @cached_property
    def separable(self) -> bool:
        """Whether a response can lie at the edge of its range, and pull a fit to infinity."""
        return any(f.values in ("binary", "classes", "count", "nonnegative") for f in self.families)

    @cached_property
    def estimated(self) -> Array:
        """The responses whose theta is estimated."""
        return np.flatnonzero(np.ptp(self.each("theta_range"), axis=1))
