"""Ridges from the marginal likelihood, which needs no folds.

A ridge ρ is a normal prior on the coefficients. On axes where G = I, a response's product with an
axis then has variance σ² / n(1 − h), where h = 1 / (1 + ρ·weight) is the share of that axis that
the fit keeps. What lies outside the axes has variance σ² / n in each direction.
"""

from typing import NamedTuple

import numpy as np

from penrrr.core.axes import Axes
from penrrr.core.kernels.jit import Array

_DECADES = np.arange(2.0, -7.01, -0.25)  # the grid of ridges, from the largest axis's variance
_EM_ROUNDS = 30
_PRIOR_RESPONSES = 5000
_SMOOTHING = np.array([0.25, 0.5, 0.25])  # of the prior over the grid, after each round


class Evidence(NamedTuple):
    """The marginal likelihood of some responses, on a grid of decreasing ridges."""

    ridges: Array  # G
    kept: Array  # G × axes: the shares h
    noise: Array  # responses × G: each one's estimate of σ²
    log_likelihood: Array  # responses × G

    @classmethod
    def of(cls, axes: Axes, squares: Array, variances: Array) -> "Evidence":
        """`squares` are each response's squared products with the axes, and `variances` its own."""
        weights = axes.ridge_weights
        is_shrunk = weights > 0
        ridges = 10**_DECADES / (weights[is_shrunk].min() if is_shrunk.any() else 1.0)
        lost = ridges[:, None] * weights / (1 + ridges[:, None] * weights)
        outside = np.maximum(variances - squares.sum(axis=1), 0.0)
        rows = max(axes.split.free_rows - int(np.sum(~is_shrunk)), 1)
        noise = (squares @ lost.T + outside[:, None]) * (axes.split.n / rows)
        log_determinants = np.log(lost[:, is_shrunk]).sum(axis=1)
        log_likelihood = 0.5 * (log_determinants - rows * np.log(noise + 1e-300))
        return cls(ridges, 1 - lost, noise, log_likelihood)


class ResponseRidges(NamedTuple):
    """A ridge for each response."""

    ridges: Array
    #: By how much the log-likelihood under their prior exceeds that under the best single ridge.
    support: float


def response_ridges(axes: Axes, S: Array, variances: Array) -> ResponseRidges:
    """Each response's ridge, from its posterior under a prior that all the responses estimate.

    It is the ridge whose degrees of freedom are the posterior's mean.
    """
    evidence = Evidence.of(axes, S**2, variances)
    varies = variances > 0
    relative = evidence.log_likelihood - evidence.log_likelihood.max(axis=1, keepdims=True)
    likelihood = np.exp(relative)
    # An even sample of very many responses tells the prior as well.
    informative = likelihood[varies][:: len(S) // _PRIOR_RESPONSES + 1].copy()

    prior = np.full(len(evidence.ridges), 1 / len(evidence.ridges))
    for _ in range(_EM_ROUNDS if varies.any() else 0):
        prior = prior * ((1 / (informative @ prior)) @ informative) / len(informative)
        prior = np.convolve(np.pad(prior, 1, mode="edge"), _SMOOTHING, "valid")

    marginal = likelihood @ prior
    freedom = evidence.kept.sum(axis=1)  # which rises along the grid
    mean_freedom = likelihood @ (prior * freedom) / marginal
    ridges = np.exp(np.interp(mean_freedom, freedom, np.log(evidence.ridges)))
    support = np.log(marginal[varies]).sum() - relative[varies].sum(axis=0).max()
    return ResponseRidges(ridges, float(support))
