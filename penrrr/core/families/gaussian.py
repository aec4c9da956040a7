"""Measurements with normal errors."""

from typing import Any

import numpy as np

from penrrr.core.families.base import Family
from penrrr.core.kernels.elementary import formula
from penrrr.core.kernels.jit import Array


class Measurement(Family):
    """What the families share whose loss depends only on the residual, under the identity link."""

    support = "real"
    has_units = True

    def link(self, mu: Array) -> Array:
        return mu

    def mean(self, eta: Array) -> Array:
        return eta

    def saturated_loss(self, y: Array, theta: Array) -> Array:
        return np.zeros_like(y)


class Gaussian(Measurement):
    """Half the squared residual."""

    name = "gaussian"
    is_gaussian = True

    @staticmethod
    @formula
    def cell(y: Any, eta: Any, theta: Any) -> tuple[Any, Any, Any]:
        gap = eta - y
        ones = 1.0 + 0.0 * gap  # in the shape of the arguments, be they arrays or numbers
        return 0.5 * gap * gap, gap, ones

    def loglike(self, y: Array, eta: Array, theta: Array, w: Array, trials: Array) -> Array:
        count = w.sum(axis=1)
        variance = np.maximum((w * (y - eta) ** 2).sum(axis=1) / count, 1e-300)
        log_weights = np.log(np.where(w > 0, w, 1.0)).sum(axis=1)
        return -0.5 * (count * (np.log(2 * np.pi * variance) + 1) - log_weights)
