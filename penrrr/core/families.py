"""Response distributions. Arrays here are q × n, a response to a row."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from penrrr.core.kernels.jit import Array

#: Means are computed from a linear predictor no larger than this, so that they stay finite.
BOUND = 100.0
_THETA = np.log([1e-4, 1e7])


@dataclass(frozen=True)
class Family:
    """The Gaussian with unit variance, and the base of the others.

    `theta` is the negative binomial's size, a column with a row per response.
    """

    name = "gaussian"
    values = "real"  # what the response may hold
    limits = (-np.inf, np.inf)  # of the mean

    def __str__(self) -> str:
        return self.name

    def link(self, mu: Array) -> Array:
        return mu

    def mean(self, eta: Array) -> Array:
        return eta

    def loss(self, y: Array, eta: Array, theta: Array) -> tuple[Array, Array]:
        """The negative log-likelihood of each cell, less terms free of eta; and its derivative."""
        gap = eta - y
        return 0.5 * gap * gap, gap

    def least_loss(self, y: Array, theta: Array) -> Array:
        """`loss` at the saturated fit."""
        return np.zeros_like(y)

    def curvature(self, mu: Array, theta: Array) -> Array:
        """The expected second derivative of `loss`."""
        return np.ones_like(mu)

    def loglike(self, y: Array, eta: Array, theta: Array, w: Array) -> Array:
        """Each response's log-likelihood, with cell weights w."""
        count = w.sum(axis=1)
        variance = np.maximum((w * (y - eta) ** 2).sum(axis=1) / count, 1e-300)
        return -0.5 * count * (np.log(2 * np.pi * variance) + 1)


class _Discrete(Family):
    def _constant(self, y: Array, theta: Array) -> Array | float:
        return 0.0

    def loglike(self, y: Array, eta: Array, theta: Array, w: Array) -> Array:
        return (w * (self._constant(y, theta) - self.loss(y, eta, theta)[0])).sum(axis=1)


class Binomial(_Discrete):
    name, values, limits = "binomial", "binary", (0.0, 1.0)

    def link(self, mu: Array) -> Array:
        return special.logit(mu)

    def mean(self, eta: Array) -> Array:
        return special.expit(eta)

    def loss(self, y: Array, eta: Array, theta: Array) -> tuple[Array, Array]:
        total = 1.0 + np.exp(-np.abs(eta))
        side: Array = (eta > 0) - y
        return np.log(total) + side * eta, side + np.copysign(1.0 - 1.0 / total, 0.0 - eta)

    def least_loss(self, y: Array, theta: Array) -> Array:
        return special.entr(y) + special.entr(1 - y)

    def curvature(self, mu: Array, theta: Array) -> Array:
        return mu * (1 - mu)


class Multinomial(Binomial):
    """One response in K indicator rows, whose linear predictors sum to zero."""

    name, values = "multinomial", "classes"

    def link(self, mu: Array) -> Array:
        return np.log(mu) - np.log(mu).mean(axis=0)

    def mean(self, eta: Array) -> Array:
        return special.softmax(eta, axis=0)

    def loss(self, y: Array, eta: Array, theta: Array) -> tuple[Array, Array]:
        eta = eta - eta.max(axis=0)
        mu = np.exp(eta)
        total = mu.sum(axis=0)
        mu *= 1.0 / total
        mu -= y
        np.subtract(np.log(total), eta, out=eta)
        eta *= y
        return eta, mu

    def least_loss(self, y: Array, theta: Array) -> Array:
        return special.entr(y)


class Poisson(_Discrete):
    name, values, limits = "poisson", "count", (0.0, np.inf)

    def link(self, mu: Array) -> Array:
        return np.log(mu)

    def mean(self, eta: Array) -> Array:
        return np.exp(np.minimum(eta, BOUND))

    def loss(self, y: Array, eta: Array, theta: Array) -> tuple[Array, Array]:
        mu = self.mean(eta)
        return mu - y * eta, mu - y

    def least_loss(self, y: Array, theta: Array) -> Array:
        return y + special.entr(y)

    def curvature(self, mu: Array, theta: Array) -> Array:
        return mu

    def _constant(self, y: Array, theta: Array) -> Array:
        return -special.gammaln(y + 1)


@dataclass(frozen=True)
class NegativeBinomial(Poisson):
    """Variance μ + α·μ², with α = 1 / theta estimated unless it is given."""

    name = "negbin"
    alpha: float | None = None

    def loss(self, y: Array, eta: Array, theta: Array) -> tuple[Array, Array]:
        ratio = self.mean(eta) / theta
        size = y + theta
        return size * np.log1p(ratio) - y * eta, size * ratio / (1 + ratio) - y

    def least_loss(self, y: Array, theta: Array) -> Array:
        return (y + theta) * np.log1p(y / theta) + special.entr(y)

    def curvature(self, mu: Array, theta: Array) -> Array:
        return mu / (1 + mu / theta)

    def _constant(self, y: Array, theta: Array) -> Array:
        return -special.betaln(y + 1, theta) - np.log(y + theta) - y * np.log(theta)

    def estimate(self, y: Array, eta: Array, theta: Array, w: Array) -> Array:
        """The theta of largest likelihood at these means, by Newton's method in log theta."""
        mu, at = self.mean(eta), np.log(theta)

        def slope(log_theta: Array, rows: Array) -> Array:
            t, k, m = np.exp(log_theta), y[rows], mu[rows]
            cells = special.psi(k + t) - special.psi(t) - np.log1p(m / t) + (m - k) / (m + t)
            return t * (w[rows] * cells).sum(axis=1, keepdims=True)

        rows = np.arange(len(y))
        for _ in range(30):
            here = slope(at[rows], rows)
            bend = (slope(at[rows] + 1e-3, rows) - here) / 1e-3
            step = np.divide(-here, bend, out=2 * np.sign(here), where=bend < 0)
            moved = np.clip(at[rows] + np.clip(step, -2, 2), *_THETA)
            unsettled = np.abs(moved - at[rows])[:, 0] > np.maximum(
                1e-3, 1e-7 * np.exp(moved[:, 0])
            )
            at[rows] = moved
            if not len(rows := rows[unsettled]):
                break
        return np.exp(at)


@dataclass(frozen=True)
class Borrowed(Family):
    """Any other family of statsmodels, named so that it can be saved."""

    kind: str
    link_name: str
    var_power: float | None = None

    def __post_init__(self) -> None:
        values, limits = {
            "Gaussian": ("real", (0.0, np.inf)),
            "Binomial": ("binary", (0.0, 1.0)),
            "Tweedie": ("nonnegative", (0.0, np.inf)),
        }.get(self.kind, ("positive", (0.0, np.inf)))
        name = f"{self.kind}({self.link_name})".lower()
        self.__dict__.update(name=name, values=values, limits=limits)

    @cached_property
    def _family(self) -> Any:
        from statsmodels.genmod import families

        extra = {} if self.var_power is None else {"var_power": self.var_power}
        return getattr(families, self.kind)(getattr(families.links, self.link_name)(), **extra)

    def link(self, mu: Array) -> Array:
        return self._family.link(mu)

    def mean(self, eta: Array) -> Array:
        mu = self._family.link.inverse(np.clip(eta, -BOUND, BOUND))
        return np.clip(mu, 1e-12, 1 - 1e-12) if self.kind == "Binomial" else mu

    def _deviance(self, y: Array, mu: Array) -> Array:
        return self._family.resid_dev(y, mu) ** 2

    def loss(self, y: Array, eta: Array, theta: Array) -> tuple[Array, Array]:
        mu = self.mean(eta)
        slope = 1 / self._family.link.deriv(mu)
        return 0.5 * self._deviance(y, mu), (mu - y) * slope / self._family.variance(mu)

    def curvature(self, mu: Array, theta: Array) -> Array:
        return self._family.weights(mu)

    def loglike(self, y: Array, eta: Array, theta: Array, w: Array) -> Array:
        out = []
        for values, mu, weights in zip(y, self.mean(eta), w):
            scale = weights @ self._deviance(values, mu) / weights.sum()
            scale = 1.0 if self.kind == "Binomial" else max(scale, 1e-300)
            out.append(weights @ self._family.loglike_obs(values, mu, scale=scale))
        return np.array(out)


FAMILIES: dict[str, type[Family]] = {
    kind.name: kind for kind in (Family, Binomial, Poisson, NegativeBinomial, Multinomial)
}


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
        answers = [getattr(f, method)(*(each[rows] for each in arrays)) for f, rows in self.parts]
        order = np.argsort(np.concatenate([rows for _, rows in self.parts]))
        if isinstance(answers[0], tuple):
            return tuple(np.concatenate(each)[order] for each in zip(*answers))
        return np.concatenate(answers)[order]

    @property
    def multinomial(self) -> bool:
        return isinstance(self.families[0], Multinomial)

    @cached_property
    def gaussian(self) -> Array:
        return np.array([family == Family() for family in self.families])

    @cached_property
    def estimated(self) -> Array:
        """The responses whose theta is estimated."""
        return np.flatnonzero([family == NegativeBinomial() for family in self.families])

    def first_theta(self) -> Array:
        return np.array([[1 / (getattr(f, "alpha", None) or 1.0)] for f in self.families])
