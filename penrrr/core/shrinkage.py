"""Every rank from one fit: truncated and shrunk components (Chen, Dong and Chan, 2013)."""

from dataclasses import replace

import numpy as np
from scipy import linalg

from penrrr.core.kernels.jit import Array
from penrrr.core.losses.base import Loss
from penrrr.core.solutions import Solutions

_ROUNDING = 1e-12  # a component with less than this share of the first one's strength has none
_FEW = 0.25  # of the components: with more, it is faster to find them all


def by_strength(loss: Loss, fits: Solutions, count: int) -> tuple[Solutions, Array]:
    """The fits cut to their first `count` principal components, and the strengths of those.

    The strengths are L × count, as shares of the first.
    """
    strengths = loss.strengths(fits)
    symmetric = strengths + strengths.swapaxes(1, 2)
    if count > _FEW * fits.r:
        values, vectors = np.linalg.eigh(symmetric)
    else:
        leading = fits.r - count, fits.r - 1
        pairs = [linalg.eigh(each, subset_by_index=leading) for each in symmetric]
        values, vectors = map(np.array, zip(*pairs))
    decreasing = values[:, ::-1][:, :count]
    rotation = np.ascontiguousarray(vectors.swapaxes(1, 2)[:, ::-1][:, :count])
    shares = decreasing / np.maximum(decreasing[:, :1], 1e-300)
    return replace(fits, A=rotation @ fits.A, B=rotation @ fits.B), np.maximum(shares, _ROUNDING)


def multipliers(shares: Array, ranks: Array, shrinks: Array) -> Array:
    """L × S × r, for S variants: (1 − shrink / share)₊ for the first `rank` components, then 0.

    `shrinks` has a value for each variant. So has `ranks`, or else it is L × S.
    """
    shrunk = np.maximum(1 - shrinks[:, None] / shares[:, None], 0.0)
    within_rank = np.arange(shares.shape[1]) < ranks[..., None]
    return np.where(within_rank, shrunk, 0.0)
