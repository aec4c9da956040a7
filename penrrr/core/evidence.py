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
_SADDLE_STEPS = 12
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
        lost = lost_shares(axes)
        outside = np.maximum(variances - squares.sum(axis=1), 0.0)
        return cls._of_squares(axes, squares @ lost.T + outside[:, None], 0, 0.0)

    @classmethod
    def with_gaps(cls, axes: Axes, left: Array, gaps: Array, log_diagonals: Array) -> "Evidence":
        """`left`, responses × G, is twice the objective of each ridge on the response's own rows.

        With H the hat matrix of all the rows, the gaps divide the determinant by that of their
        block of I − H. That is taken as the product of the block's diagonal, times what the other
        entries make of it in a typical block of its size. `gaps` are counted for each response, and
        `log_diagonals` are the logs of those products, over a typical block's.
        """
        lost = lost_shares(axes)
        sizes, which = np.unique(gaps, return_inverse=True)
        ones = max(axes.split.free_rows - len(axes.groups), 0)
        typical = np.array([_log_mean_minor(lost, ones, size) for size in sizes])
        log_minors = typical[which] + log_diagonals
        return cls._of_squares(axes, left, gaps[:, None], log_minors)

    @classmethod
    def _of_squares(
        cls, axes: Axes, left: Array, gaps: Array | int, log_minors: Array | float
    ) -> "Evidence":
        is_shrunk = axes.ridge_weights > 0
        lost = lost_shares(axes)
        rows = np.maximum(axes.split.free_rows - int(np.sum(~is_shrunk)) - gaps, 1)
        noise = left * (axes.split.n / rows)
        log_determinants = np.log(lost[:, is_shrunk]).sum(axis=1) - log_minors
        log_likelihood = 0.5 * (log_determinants - rows * np.log(noise + 1e-300))
        return cls(ridge_grid(axes), 1 - lost, noise, log_likelihood)


def ridge_grid(axes: Axes) -> Array:
    """The G ridges at which the marginal likelihood is taken."""
    weights = axes.ridge_weights[axes.ridge_weights > 0]
    return 10**_DECADES / (weights.min() if len(weights) else 1.0)


def _log_mean_minor(values: Array, ones: int, size: int) -> Array:
    """For each of some matrices, the log of the mean determinant of its diagonal blocks of a size.

    Its eigenvalues λ are a row of `values`, and so many ones. The determinants sum to the
    coefficient of t^size in Π(1 + tλ), which is taken at the saddle point, up to a constant.
    """
    count = int(np.count_nonzero(values[0])) + ones
    size = min(size, count - 1)
    if size <= 0:
        return np.zeros(len(values))
    t = np.ones(len(values))
    for _ in range(_SADDLE_STEPS):  # toward Σ tλ / (1 + tλ) = size
        scaled = t[:, None] * values
        shares = np.sum(scaled / (1 + scaled), axis=1) + ones * t / (1 + t)
        t *= size / (count - size) * (count - shares) / shares
    return np.log1p(t[:, None] * values).sum(axis=1) + ones * np.log1p(t) - size * np.log(t)


def lost_shares(axes: Axes) -> Array:
    """G × axes: 1 − h."""
    penalties = np.outer(ridge_grid(axes), axes.ridge_weights)
    return penalties / (1 + penalties)


class ResponseRidges(NamedTuple):
    """A ridge for each response."""

    ridges: Array
    #: By how much the log-likelihood under their prior exceeds that under the best single ridge.
    support: float


def response_ridges(evidence: Evidence, variances: Array) -> ResponseRidges:
    """Each response's ridge, from its posterior under a prior that all the responses estimate.

    It is the ridge whose degrees of freedom are the posterior's mean.
    """
    varies = variances > 0
    relative = evidence.log_likelihood - evidence.log_likelihood.max(axis=1, keepdims=True)
    likelihood = np.exp(relative)
    # An even sample of very many responses tells the prior as well.
    informative = likelihood[varies][:: len(variances) // _PRIOR_RESPONSES + 1].copy()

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
