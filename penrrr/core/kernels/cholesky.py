"""Cholesky's factorization K = Uᵀ·U, and solving with it. U takes the place of K's upper triangle.

Both go through U in blocks of rows. Only a block's own small triangle is worked entry by entry.
LAPACK copies U at every call, which takes longer than the arithmetic unless K is large.
"""

import math

import numpy as np

from penrrr.core.kernels.jit import Array, allocating, inlined, uintp
from penrrr.core.kernels.lapack import large_cholesky
from penrrr.core.kernels.linalg import add_rows, consecutive, products_with_rows
from penrrr.core.kernels.tiles import BUFFER_SIZE, expect_short_loops, index_buffer

_BLOCK = 8
_LARGE = 600  # rows of K, from which LAPACK makes the better use of the cache


@allocating
def cholesky_in_place(K: Array) -> bool:
    """Replace K's upper triangle by U. False if K is not positive definite."""
    size = len(K)
    if size >= _LARGE:
        return large_cholesky(K)
    buffer = index_buffer()
    multipliers = np.empty((_BLOCK, size))
    for first in range(0, size, _BLOCK):
        end = min(first + _BLOCK, size)
        # Take from the block's rows what the rows of U above them account for.
        for a in range(first, end):
            for j in range(first, a):
                K[a, j] = 0.0  # below the diagonal, where it may hold anything
        for j in range(first):
            for a in range(uintp(end - first)):
                multipliers[a, j] = -K[j, uintp(first) + a]
        for top in range(0, first, BUFFER_SIZE):
            add_rows(K[first:end], multipliers, K, consecutive(buffer, top, first), first)

        for a in range(first, end):
            for b in range(first, a):
                multiplier = K[b, a]
                for j in range(uintp(a), uintp(size)):
                    K[a, j] -= multiplier * K[b, j]
            if not K[a, a] > 0.0:
                return False
            inverse_root = 1.0 / math.sqrt(K[a, a])
            for j in range(uintp(a), uintp(size)):
                K[a, j] *= inverse_root
    return True


@allocating
def cholesky_solve(U: Array, X: Array) -> None:
    """X ← X·K⁻¹ = X·U⁻¹·U⁻ᵀ."""
    expect_short_loops()
    scratch = np.empty((len(X), len(U)))
    _divide_by_upper(X, U, scratch)
    _divide_by_lower(X, U, scratch)


@inlined
def _divide_by_upper(X: Array, U: Array, negated: Array) -> None:
    """X ← X·U⁻¹, from the first column to the last."""
    buffer = index_buffer()
    for first in range(0, len(U), _BLOCK):
        end = min(first + _BLOCK, len(U))
        for j in range(uintp(first), uintp(end)):
            inverse = 1.0 / U[j, j]
            for c in range(len(X)):
                value = X[c, j]
                for i in range(uintp(first), j):
                    value += negated[c, i] * U[i, j]
                X[c, j] = value * inverse
                negated[c, j] = -X[c, j]
        add_rows(X, negated, U, consecutive(buffer, first, end), end)


@inlined
def _divide_by_lower(X: Array, U: Array, known: Array) -> None:
    """X ← X·U⁻ᵀ, from the last column to the first."""
    buffer = index_buffer()
    for end in range(len(U), 0, -_BLOCK):
        first = max(end - _BLOCK, 0)
        products_with_rows(known, first, X, U, consecutive(buffer, first, end), end)
        for last in range(end - 1, first - 1, -1):
            j = uintp(last)
            inverse = 1.0 / U[j, j]
            for c in range(len(X)):
                value = X[c, j] - known[c, j]
                for i in range(uintp(last + 1), uintp(end)):
                    value -= X[c, i] * U[j, i]
                X[c, j] = value * inverse
