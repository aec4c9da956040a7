"""Products of float64 matrices, by the kernels' loops where those beat BLAS.

BLAS first copies both factors. That pays only where both are large. The kernels check no index, so
shapes that do not fit are left to numpy, which refuses them.
"""

import math

import numpy as np

from penrrr.core.kernels import linalg
from penrrr.core.kernels.jit import Array

_FEW_ROWS = 24  # of the left factor, up to which the copy never pays
_CACHED_ENTRIES = 120_000  # nor if that factor has so few entries that it stays in cache
_LONGEST_ROW = 2048  # and a tile's rows stay in the nearest cache


def _suits_kernels(left: Array, right: Array) -> bool:
    is_cached = left.size <= _CACHED_ENTRIES and left.shape[1] <= _LONGEST_ROW
    return right.flags.c_contiguous and (len(left) <= _FEW_ROWS or is_cached)


def row_products(X: Array, Y: Array, out: Array | None = None) -> Array:
    """X·Yᵀ, in the contiguous `out` if that is given."""
    if out is None:
        out = np.empty((len(X), len(Y)))
    if not _suits_kernels(X, Y) or X.shape[1] != Y.shape[1]:
        return np.matmul(X, Y.T, out=out)
    linalg.products(np.ascontiguousarray(X), Y, out)
    return out


def leading_products(X: Array, Y: Array) -> Array:
    """X·Yᵀ, without the columns that Y has beyond X's."""
    if not _suits_kernels(X, Y) or X.shape[1] > Y.shape[1]:
        return X @ Y[:, : X.shape[1]].T
    out = np.empty((len(X), len(Y)))
    linalg.products(np.ascontiguousarray(X), Y, out)
    return out


def own_products(X: Array) -> Array:
    """X·Xᵀ."""
    if X.size > _CACHED_ENTRIES or X.shape[1] > _LONGEST_ROW:
        return X @ X.T
    out = np.empty((len(X), len(X)))
    linalg.symmetric_products(np.ascontiguousarray(X), out)
    return out


def product(X: Array, Y: Array) -> Array:
    """X·Y, where X may have many columns of zeros."""
    is_small = max(len(X), Y.shape[1]) <= _LONGEST_ROW
    if not (is_small and Y.flags.c_contiguous) or X.shape[1] != len(Y):
        return X @ Y
    out = np.zeros((len(X), Y.shape[1]))
    linalg.accumulate(out, np.ascontiguousarray(X), Y)
    return out


def scaled_squares(M: Array, scale: Array) -> Array:
    """The sum of squares of each column of M·diag(scale), for an M of any × r × p."""
    *stacked, r, _ = M.shape
    stack = np.ascontiguousarray(M).reshape(math.prod(stacked), r, len(scale))
    out = np.empty((len(stack), len(scale)))
    linalg.scaled_squares(stack, scale, out)
    return out.reshape(*stacked, len(scale))


def subtract_product(out: Array, X: Array, Y: Array) -> None:
    """out ← out − X·Y, for an X of few columns, on which numpy is slow."""
    if out.flags.c_contiguous and out.shape == (len(X), Y.shape[1]) and X.shape[1] == len(Y):
        linalg.accumulate(out, np.ascontiguousarray(-X), np.ascontiguousarray(Y))
    else:
        out -= X @ Y
