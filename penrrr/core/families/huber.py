"""Measurements with outliers."""

from typing import Any

import numpy as np
from scipy import special

from penrrr.core.families.gaussian import Measurement
from penrrr.core.kernels.elementary import formula
from penrrr.core.kernels.jit import Array
from penrrr.core.robust import median_sd, quantile, untied_spread

_THRESHOLD_SDS = 1.345  # the threshold that is 95% efficient for normal errors
_MEAN_CLIPPED_SQUARE = 0.7101645 / _THRESHOLD_SDS**2  # E min(|residual| / threshold, 1)² for those
_OUTLIER_SDS = 3.5  # one normal error in 2,000 is beyond it


class Huber(Measurement):
    """Squares out to a residual of theta, and straight beyond. theta follows the residuals.

    In a response that is mostly one value it would follow them to zero, and make every other value
    an outlier. There the other values set the scale, and the least theta.
    """

    name = "huber"
    theta_range = (1e-4, 1e2)

    @staticmethod
    @formula
    def cell(y: Any, eta: Any, theta: Any) -> tuple[Any, Any, Any]:
        size = np.abs(eta - y)
        clipped = np.minimum(size, theta)
        # The curvature of the parabola that touches the loss from above, which is never zero.
        weight = theta / np.maximum(size, theta)
        return clipped * (size - 0.5 * clipped), weight * (eta - y), weight

    @staticmethod
    @formula
    def nuisance(y: Any, eta: Any, theta: Any) -> tuple[Any, Any]:
        # Huber's "proposal 2": the clipped squares must average what they do for normal errors.
        square = (eta - y) * (eta - y) / (theta * theta)
        is_inside = square < 1.0
        return np.minimum(square, 1.0) - _MEAN_CLIPPED_SQUARE, 2.0 * square * is_inside

    def loglike(self, y: Array, eta: Array, theta: Array, w: Array, trials: Array) -> Array:
        # The density is normal in the middle and exponential in the tails.
        middle = np.sqrt(2 * np.pi) * special.erf(_THRESHOLD_SDS / np.sqrt(2))
        tails = 2 * np.exp(-(_THRESHOLD_SDS**2) / 2) / _THRESHOLD_SDS
        sd = theta / _THRESHOLD_SDS
        loss = self.derivatives(y, eta, theta).loss
        return -(w * (loss / sd**2 + np.log((middle + tails) * sd))).sum(axis=1)

    def error(self, y: Array, eta: Array, theta: Array) -> Array:
        return np.minimum((y - eta) ** 2, _outlier_size(theta) ** 2)

    def outlying(self, y: Array, eta: Array, theta: Array) -> Array:
        return np.abs(y - eta) > _outlier_size(theta)

    def location_scale(self, y: Array, w: Array) -> Array:
        median = quantile(y, w, 0.5)
        untied = untied_spread(y, w)
        spread = np.maximum(median_sd(y - median, w), np.sqrt(untied.share) * untied.sd)
        return np.column_stack([median, spread])

    def residual_spread(self, residuals: Array, w: Array, theta: Array) -> Array:
        # Small slopes part the ties, and leave a median deviation as small as they are.
        least = 0.5 * theta[:, 0] / _THRESHOLD_SDS
        return np.maximum(self.location_scale(residuals, w)[:, 1], least)

    def theta_bounds(self, y: Array, w: Array) -> Array:
        low, high = self.theta_range
        least = _THRESHOLD_SDS * untied_spread(y, w, tolerance=low).sd
        return np.column_stack([np.maximum(low, least), high + least])


def _outlier_size(theta: Array) -> Array:
    """The residual beyond which a cell is an outlier."""
    return _OUTLIER_SDS * theta / _THRESHOLD_SDS
