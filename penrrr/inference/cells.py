"""All that inference asks of the families. Arrays are n × q, and `eta` leaves out the offset."""

import numpy as np

from penrrr.core.data import Data
from penrrr.core.estimate import Estimate
from penrrr.core.families import Likelihood
from penrrr.core.scaling import ROUNDING

_STEP = 0.1  # of a robust loss's threshold, over which its score's slope is averaged


def linear_predictor(data: Data, fit: Estimate) -> np.ndarray:
    return fit.linear_model().linear_predictor(data.X, data.U)


def _theta(fit: Estimate) -> np.ndarray:
    """In the responses' own units. Only a family whose theta has units is ever scaled."""
    return (fit.theta * fit.y_scale)[:, None]


def _full(data: Data, eta: np.ndarray) -> np.ndarray:
    return eta if data.offset is None else eta + data.offset


def row_weights(data: Data) -> np.ndarray:
    """A column of weights with mean 1."""
    weights = np.ones(data.n) if data.weights is None else data.weights
    return weights[:, None] / weights.mean()


def cell_weights(data: Data) -> np.ndarray:
    """What each cell counts for in the likelihood."""
    return row_weights(data) * np.where(
        np.isnan(data.Y), 0.0, 1.0 if data.trials is None else data.trials
    )


def _loss(data: Data, fit: Estimate, eta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    Y, full = np.nan_to_num(data.Y).T, _full(data, eta).T
    loss, slope, _ = data.layout.likelihood.derivatives(Y, full, _theta(fit))
    return loss.T * cell_weights(data), slope.T * cell_weights(data)


def loss(data: Data, fit: Estimate, eta: np.ndarray) -> np.ndarray:
    """Each response's negative log-likelihood, up to a constant."""
    return _loss(data, fit, eta)[0].sum(axis=0)


def deviance(data: Data, fit: Estimate, eta: np.ndarray) -> np.ndarray:
    """Of each cell, weighted."""
    each = data.layout.likelihood.deviance(np.nan_to_num(data.Y).T, _full(data, eta).T, _theta(fit))
    return np.maximum(each.T, 0.0) * cell_weights(data)


def score(data: Data, fit: Estimate, eta: np.ndarray) -> np.ndarray:
    """The derivative of each cell's weighted log-likelihood."""
    return -_loss(data, fit, eta)[1]


def curvature(data: Data, fit: Estimate, eta: np.ndarray) -> np.ndarray:
    """Minus the expected derivative of `score`; n × q × q where the responses are classes."""
    likelihood = data.layout.likelihood
    mu, weights = mean(likelihood, _full(data, eta)), cell_weights(data)
    if likelihood.is_multinomial:
        return (weights * mu)[:, :, None] * (np.eye(mu.shape[1]) - mu[:, None, :])
    mu = np.minimum(mu, limits(likelihood)[1] - ROUNDING)  # a probability can round to 1
    expected = weights * likelihood.expected_curvature(mu.T, _theta(fit)).T
    # A robust loss has no model to take an expectation in, so its score's slope is measured.
    robust = likelihood.is_robust
    if robust.any():
        step = _STEP * _theta(fit).T
        slopes = (score(data, fit, eta - step) - score(data, fit, eta + step)) / (2 * step)
        expected[:, robust] = (weights * (slopes.sum(0) / weights.sum(0)).clip(_STEP))[:, robust]
    return expected


def null_predictor(data: Data) -> np.ndarray:
    """A constant for each response from which Newton's method can start."""
    weights, (low, high) = cell_weights(data), limits(data.layout.likelihood)
    typical = (weights * np.nan_to_num(data.Y)).sum(axis=0) / weights.sum(axis=0)
    inside = np.clip(typical, low + 1e-10, high - 1e-10)
    eta = data.layout.likelihood.link(inside[:, None]).T
    return (eta - _full(data, 0 * weights).mean(axis=0)) * np.ones((data.n, 1))


def mean(likelihood: Likelihood, full: np.ndarray) -> np.ndarray:
    return likelihood.mean(full.T).T


def spread(likelihood: Likelihood, fit: Estimate, full: np.ndarray) -> np.ndarray:
    """The SD of a cell, up to a factor for each response."""
    weight = likelihood.expected_curvature(mean(likelihood, full).T, _theta(fit)).T
    slope = np.abs(mean(likelihood, full + 1e-4) - mean(likelihood, full - 1e-4)) / 2e-4
    sd = np.maximum(slope, 1e-150) / np.sqrt(np.maximum(weight, 1e-150))
    return np.where(likelihood.has_units, 1.0, sd)


def limits(likelihood: Likelihood) -> np.ndarray:
    """The least and the greatest mean of each response."""
    return likelihood.limits


def known_dispersion(likelihood: Likelihood) -> np.ndarray:
    """The responses whose variance follows from their mean, with no scale to estimate."""
    return likelihood.is_discrete


def one_trial(data: Data) -> np.ndarray:
    """The responses that are one draw of a class each, and so cannot be overdispersed."""
    classes = data.layout.likelihood.is_categorical
    return classes & (data.trials is None)
