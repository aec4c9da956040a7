"""Weighted medians and spreads that resist outliers.

Each function works along the rows of a q × n array. Each row of the weights `w` sums to one.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from penrrr.core.kernels.jit import Array

_TIED_SHARE = 0.4  # from this share of equal values on, they and not the noise set a robust spread
_SLACK = 1e-9  # for rounding in a sum of weights


def quantile(values: Array, w: Array, share: float) -> Array:
    """Each row's quantile, as a column. Where it falls between two values, it is their mean."""
    order = np.argsort(values, axis=1)
    cumulative = np.take_along_axis(w, order, 1).cumsum(axis=1)
    below = np.argmax(cumulative >= share - _SLACK, axis=1)
    above = np.argmax(cumulative >= share + _SLACK, axis=1)
    columns = np.take_along_axis(order, np.column_stack([below, above]), 1)
    return np.take_along_axis(values, columns, 1).mean(axis=1, keepdims=True)


def median_sd(deviations: Array, w: Array) -> Array:
    """The SD of normal deviations whose sizes have the same median as these."""
    return quantile(np.abs(deviations), w, 0.5)[:, 0] / special.ndtri(0.75)


class UntiedSpread(NamedTuple):
    """The rest of a row that is largely one value. Both are 0 for other rows, and constant ones."""

    share: Array  # of the weight, which is on the other values
    sd: Array  # of the other values about the common one


def untied_spread(y: Array, w: Array, tolerance: float = 0.0) -> UntiedSpread:
    """Values within `tolerance` of one another count as equal."""
    found = UntiedSpread(np.zeros(len(y)), np.zeros(len(y)))
    for place in 1 / 3, 2 / 3:  # so common a value lies at one of these quantiles
        common = quantile(y, w, place)
        others = w * ~np.isclose(y, common, rtol=1e-12, atol=tolerance)
        share = others.sum(axis=1)
        tied = (share > 0) & (share <= 1 - _TIED_SHARE + _SLACK)
        found.share[tied] = share[tied]
        found.sd[tied] = median_sd((y - common)[tied], others[tied] / share[tied, None])
    return found
