"""Events and classes."""

from typing import Any

import numpy as np
from scipy import special

from penrrr.core.families.base import Derivatives, Family
from penrrr.core.families.counts import Poisson
from penrrr.core.kernels.elementary import exp, formula, log1p
from penrrr.core.kernels.jit import Array


class Binomial(Family):
    """An event, or the share of events among some trials, under the logit link."""

    name = "binomial"
    support = "binary"
    limits = (0.0, 1.0)

    @staticmethod
    @formula
    def cell(y: Any, eta: Any, theta: Any) -> tuple[Any, Any, Any]:
        # In terms of the less likely outcome, so that nothing overflows, and without a branch.
        odds = exp(-np.abs(eta))
        rare = odds / (1.0 + odds)
        likelier = 1.0 * (eta > 0.0)  # the other outcome, as 0 or 1
        loss = log1p(odds) + (likelier - y) * eta
        slope = likelier - y + (1.0 - 2.0 * likelier) * rare
        return loss, slope, rare * (1.0 - rare)

    def link(self, mu: Array) -> Array:
        return special.logit(mu)

    def mean(self, eta: Array) -> Array:
        return special.expit(eta)

    def saturated_loss(self, y: Array, theta: Array) -> Array:
        return special.entr(y) + special.entr(1 - y)

    def loglike(self, y: Array, eta: Array, theta: Array, w: Array, trials: Array) -> Array:
        return binomial_loglike(y, self.derivatives(y, eta, theta).loss, w, trials)


def binomial_loglike(y: Array, loss: Array, w: Array, trials: Array) -> Array:
    """Each response's log-likelihood under any link, from the `loss` of one trial in each cell."""
    log_choose = -(special.betaln(trials * y + 1, trials * (1 - y) + 1) + np.log1p(trials))
    return (w * (log_choose / trials - loss)).sum(axis=1)


class Multinomial(Family):
    """One response with K classes, as K rows of indicators, under the softmax link."""

    name = "multinomial"
    support = "classes"
    limits = (0.0, 1.0)

    # The solver first shifts each row's eta so that its means sum to one. A class is then a count.
    cell = staticmethod(Poisson.cell)

    def link(self, mu: Array) -> Array:
        return np.log(mu) - np.log(mu).mean(axis=-2, keepdims=True)

    def mean(self, eta: Array) -> Array:
        return special.softmax(eta, axis=-2)

    def saturated_loss(self, y: Array, theta: Array) -> Array:
        return special.entr(y)

    def loglike(self, y: Array, eta: Array, theta: Array, w: Array, trials: Array) -> Array:
        return -(w * self.derivatives(y, eta, theta).loss).sum(axis=1)

    def derivatives(self, y: Array, eta: Array, theta: Array) -> Derivatives:
        log_mu = special.log_softmax(eta, axis=-2)
        _, slope, curvature = self.cell(y, log_mu, theta)
        return Derivatives(-y * log_mu, slope, curvature)

    def expected_curvature(self, mu: Array, theta: Array) -> Array:
        return mu * (1 - mu)
