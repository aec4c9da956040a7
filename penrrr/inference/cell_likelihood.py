"""The likelihood of each cell of Y, in the responses' own units. Arrays of cells are n × q.

`eta` is a linear predictor without the offset, and `full_eta` is one with it. Of the `fit`, only
the families' parameters theta are used.
"""

import numpy as np

from penrrr.core.data import Data
from penrrr.core.estimate import Estimate
from penrrr.core.families import Likelihood
from penrrr.core.families.base import Derivatives
from penrrr.core.scaling import ROUNDING
from penrrr.inference.algebra import SQRT_TINY

_ROBUST_STEP = 0.1  # a robust loss's curvature is averaged over this share of its threshold
_LEAST_ROBUST_CURVATURE = 0.1  # even if nearly all the residuals lie beyond the threshold
_LINK_STEP = 1e-4  # for the central difference that gives dμ/dη
_MEAN_MARGIN = 1e-10  # keeps a mean inside its limits, where the link is finite


def with_offset(data: Data, eta: np.ndarray) -> np.ndarray:
    return eta if data.offset is None else eta + data.offset


def mean(likelihood: Likelihood, full_eta: np.ndarray) -> np.ndarray:
    return likelihood.mean(full_eta.T).T


def row_weights(data: Data) -> np.ndarray:
    """n × 1: the rows' weights, scaled to have mean 1."""
    weights = np.ones(data.n) if data.weights is None else data.weights
    return weights[:, None] / weights.mean()


def _cell_weights(data: Data) -> np.ndarray:
    """Each cell's weight times its trials, or 0 if it is missing."""
    trials = 1.0 if data.trials is None else data.trials
    return row_weights(data) * np.where(np.isnan(data.Y), 0.0, trials)


def _theta(fit: Estimate) -> np.ndarray:
    """q × 1, in the responses' own units. Only a family whose theta has units is ever scaled."""
    return (fit.theta * fit.y_scale)[:, None]


def _derivatives(data: Data, fit: Estimate, eta: np.ndarray) -> Derivatives:
    """The unweighted loss and its derivatives, q × n as the families give them."""
    Y = np.nan_to_num(data.Y)
    return data.layout.likelihood.derivatives(Y.T, with_offset(data, eta).T, _theta(fit))


def loss(data: Data, fit: Estimate, eta: np.ndarray) -> np.ndarray:
    """Each response's weighted negative log-likelihood, up to a constant."""
    return (_derivatives(data, fit, eta).loss.T * _cell_weights(data)).sum(axis=0)


def deviance(data: Data, fit: Estimate, eta: np.ndarray) -> np.ndarray:
    """Each cell's weighted deviance."""
    Y = np.nan_to_num(data.Y)
    unweighted = data.layout.likelihood.deviance(Y.T, with_offset(data, eta).T, _theta(fit)).T
    return np.maximum(unweighted, 0.0) * _cell_weights(data)


def gradient(data: Data, fit: Estimate, eta: np.ndarray) -> np.ndarray:
    """The derivative in eta of each cell's weighted log-likelihood."""
    return -(_derivatives(data, fit, eta).slope.T * _cell_weights(data))


def information(data: Data, fit: Estimate, eta: np.ndarray) -> np.ndarray:
    """Each cell's Fisher information: minus the expected derivative of `gradient`."""
    likelihood = data.layout.likelihood
    weights = _cell_weights(data)
    _, greatest_mean = likelihood.limits
    mu = mean(likelihood, with_offset(data, eta))
    mu = np.minimum(mu, greatest_mean - ROUNDING)  # a probability can round to 1
    expected = weights * likelihood.expected_curvature(mu.T, _theta(fit)).T

    # A robust loss has no model to take an expectation in, so its mean curvature is measured.
    robust = likelihood.is_robust
    if robust.any():
        step = _ROBUST_STEP * _theta(fit).T
        difference = gradient(data, fit, eta - step) - gradient(data, fit, eta + step)
        curvature = (difference / (2 * step)).sum(axis=0) / weights.sum(axis=0)
        measured = weights * np.maximum(curvature, _LEAST_ROBUST_CURVATURE)
        expected[:, robust] = measured[:, robust]
    return expected


def class_information(data: Data, eta: np.ndarray) -> np.ndarray:
    """Each row's Fisher information about q classes, w·(diag μ − μμᵀ), as n × q × q."""
    mu = mean(data.layout.likelihood, with_offset(data, eta))
    return (_cell_weights(data) * mu)[:, :, None] * (np.eye(mu.shape[1]) - mu[:, None, :])


def constant_eta(data: Data) -> np.ndarray:
    """A linear predictor that gives each response about its mean. Newton's method starts there."""
    likelihood = data.layout.likelihood
    weights = _cell_weights(data)
    least_mean, greatest_mean = likelihood.limits
    mu = (weights * np.nan_to_num(data.Y)).sum(axis=0) / weights.sum(axis=0)
    mu = np.clip(mu, least_mean + _MEAN_MARGIN, greatest_mean - _MEAN_MARGIN)
    mean_offset = with_offset(data, np.zeros_like(weights)).mean(axis=0)
    eta = likelihood.link(mu[:, None]).T - mean_offset
    return eta.repeat(data.n, axis=0)


def relative_sd(likelihood: Likelihood, fit: Estimate, full_eta: np.ndarray) -> np.ndarray:
    """Each cell's SD, up to a multiplier for each response: |dμ/dη| / √information."""
    if likelihood.has_units.all():
        return np.broadcast_to(1.0, full_eta.shape)
    curvature = likelihood.expected_curvature(mean(likelihood, full_eta).T, _theta(fit)).T
    rise = mean(likelihood, full_eta + _LINK_STEP) - mean(likelihood, full_eta - _LINK_STEP)
    slope = np.abs(rise) / (2 * _LINK_STEP)
    sd = np.maximum(slope, SQRT_TINY) / np.sqrt(np.maximum(curvature, SQRT_TINY))
    return np.where(likelihood.has_units, 1.0, sd)
