"""The responses as cells, q × n, each with a weight. A missing response is a cell of weight 0."""

from typing import NamedTuple

import numpy as np

from penrrr.core.kernels.jit import Array
from penrrr.core.split import Rows

_INSET = 0.01  # a response that is never seen gets a mean of so many events in all the rows
_CONSTANT = 1e-9  # a response whose SD is below this share of its mean does not vary


class Standardization(NamedTuple):
    """What the training rows decide about each response."""

    typical: Array  # its mean or median, just inside its range; it fills the missing cells
    centre: Array  # what is subtracted, which keeps the digits of a response that has units
    scale: Array  # what it is then divided by
    degenerate: Array  # whether it never leaves an end of its range
    has_slopes: Array  # whether there is anything for terms to explain

    @property
    def typical_mean(self) -> Array:
        """q × 1: `typical`, standardized."""
        return ((self.typical - self.centre) / self.scale)[:, None]


class ObservedCells:
    """The cells of the training or the held-out rows."""

    def __init__(self, rows: Rows) -> None:
        data = rows.data
        self.rows = rows
        self.likelihood = data.layout.likelihood
        y = data.Y[rows.index].T.copy()
        #: What is added to the linear predictor; or an array without rows, as the kernels take it.
        self.offset = np.zeros((0, 0))
        if data.offset is not None:  # a response that has units simply loses its offset
            offset = np.broadcast_to(data.offset[rows.index].T, y.shape)
            has_units = self.likelihood.has_units[:, None]
            y -= np.where(has_units, offset, 0.0)
            self.offset = np.ascontiguousarray(np.where(has_units, 0.0, offset))
        self.seen = ~np.isnan(y)
        self.y = np.where(self.seen, y, 0.0)
        #: Weights that turn a sum over a response's cells into a mean over the rows.
        self.w = self.seen * rows.w
        self.trials = np.broadcast_to(1.0, y.shape)
        if data.trials is not None:  # the rows' weights already hold their mean trials
            trials = data.trials[rows.index].T
            self.w *= trials / np.maximum(trials.mean(axis=0), 1e-9)
            self.trials = np.maximum(trials, 1.0)

    @property
    def has_offset(self) -> bool:
        return len(self.offset) > 0

    def response_shares(self) -> Array:
        """The weights, scaled so that each response's sum to one, unless it is never seen."""
        return self.w / np.maximum(self.w.sum(axis=1, keepdims=True), 1e-300)

    def learn_standardization(self) -> Standardization:
        """From these cells, before they are standardized."""
        layout = self.rows.data.layout
        likelihood = self.likelihood
        typical, sd = likelihood.location_scale(self.y, self.response_shares()).T

        # A response that never leaves an end of its range would drive its intercept to infinity.
        low, high = likelihood.limits
        leaves_low = ((self.y > low[:, None]) & self.seen).any(axis=1)
        leaves_high = ((self.y < high[:, None]) & self.seen).any(axis=1)
        degenerate = ~(leaves_low & leaves_high)
        inside = np.clip(typical, low + _INSET / self.rows.n, high - _INSET / self.rows.n)
        typical = np.where(degenerate | (typical <= low), inside, typical)

        # Beside other families, a Gaussian response must not outweigh them through its units.
        varies = sd > _CONSTANT * np.abs(typical)
        scale = np.ones(len(sd))
        if layout.standardize_y or not likelihood.is_gaussian.all():
            scale = np.where(likelihood.has_units & varies, sd, 1.0)
        centre = np.where(likelihood.has_units & layout.intercept, typical, 0.0)

        if self.has_offset:
            varies |= self.offset.any(axis=1)
        has_slopes = varies & ~degenerate
        if likelihood.is_multinomial:  # the other classes' slopes move every class
            has_slopes[:] = True
        return Standardization(typical, centre, scale, degenerate, has_slopes)

    def standardize(self, by: Standardization) -> None:
        """Fill the missing cells, and then centre and scale all of them."""
        filled = np.where(self.seen, self.y, by.typical[:, None])
        self.y = (filled - by.centre[:, None]) / by.scale[:, None]

    def move_inside(self, by: Standardization) -> None:
        """Give the degenerate responses their typical value, so that their fit is finite."""
        self.y[by.degenerate] = by.typical_mean[by.degenerate]
        if self.likelihood.is_multinomial:
            self.y /= self.y.sum(axis=0)

    def linear_predictor(self, nuisance: Array, fitted: Array | float = 0.0) -> Array:
        """The covariates' part, plus the terms' part `fitted` and the offset; any × q × n."""
        gamma = nuisance[..., :-1, :]
        eta = gamma.swapaxes(-1, -2) @ self.rows.Q + fitted
        return eta + self.offset if self.has_offset else eta

    def slopes(self, eta: Array, theta: Array) -> Array:
        """The derivative of each cell's loss, without its weight."""
        return self.likelihood.derivatives(self.y, eta, theta).slope

    def expected_curvatures(self, eta: Array, theta: Array) -> Array:
        """The expected second derivative of each cell's loss, without its weight."""
        return self.likelihood.expected_curvature(self.likelihood.mean(eta), theta)

    def mean_deviance(self, eta: Array, theta: Array) -> Array:
        """Each response's deviance, as a mean over all the rows."""
        cells = self.likelihood.deviance(self.y, eta, theta)
        return np.maximum(np.einsum("...qn,qn->...q", cells, self.w), 0.0)


def theta_of(nuisance: Array) -> Array:
    """any × q × 1: the families' own parameters, from the `nuisance` of some `Solutions`."""
    return np.exp(nuisance[..., -1, :, None])
