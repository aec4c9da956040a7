"""Every rank from one fit: truncated and shrunk components (Chen, Dong and Chan, 2013)."""

from dataclasses import replace

import numpy as np

from penrrr.core.kernels.jit import Array
from penrrr.core.loss import Loss
from penrrr.core.solutions import Solutions

_IDLE = 1e-12  # a component with less than this share of the first one's strength is rounding


def by_strength(loss: Loss, fits: Solutions) -> tuple[Solutions, Array]:
    """The same fits in their principal components, and their strengths d as shares of the first."""
    M = loss.strengths(fits)
    d, V = np.linalg.eigh(M + M.swapaxes(1, 2))
    d, V = d[:, ::-1], np.ascontiguousarray(V.swapaxes(1, 2)[:, ::-1])
    shares = d / np.maximum(d[:, :1], 1e-300)
    return replace(fits, A=V @ fits.A, B=V @ fits.B), np.maximum(shares, _IDLE)


def multipliers(shares: Array, ranks: Array, shrinks: Array) -> Array:
    """L × any × r: (1 − shrink·d₁ / d_k)₊ for the first `rank` components, and then 0."""
    factors = np.maximum(1 - shrinks[:, None] / shares[:, None], 0.0)
    return factors * (np.arange(shares.shape[1]) < ranks[..., None])
