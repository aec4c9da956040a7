"""The matrices K_s that the gaps in Y take from G, and their products. See `losses.gapped`.

Here Z is rows × k, so that each row is contiguous. Response s has the rows
`rows[starts[s] : starts[s + 1]]`, and K_s is the sum of z·zᵀ over those.
"""

from typing import NamedTuple

import numpy as np
from numba import types

from penrrr.core.kernels.jit import (
    INDICES,
    MATRIX,
    STACK,
    Array,
    allocating,
    entry,
    inlined,
    inner,
    uintp,
)
from penrrr.core.kernels.linalg import (
    add_product,
    add_rows,
    clear,
    consecutive,
    copy_vector,
    inner_products,
    multiply,
    products_with_rows,
    transpose,
)
from penrrr.core.kernels.tiles import BUFFER_SIZE, TILE_HEIGHT, index_buffer

_CACHED_ROWS = 12  # of Z, that stay in cache from their first product to their second
_CACHED_ENTRIES = 50_000  # and so many stay in the next cache, while all the responses use them


class GapMatrices(NamedTuple):
    """The K_s themselves, or else their rows. The other form is empty."""

    grams: Array  # q × k × k
    Z: Array
    rows: Array
    starts: Array

    @classmethod
    def of_grams(cls, grams: Array) -> "GapMatrices":
        return cls(grams, np.zeros((0, 0)), np.zeros(0, int), np.zeros(0, int))

    @classmethod
    def of_rows(cls, Z: Array, rows: Array, starts: Array) -> "GapMatrices":
        return cls(np.zeros((0, 0, 0)), Z, rows, starts)


GAP_MATRICES = types.NamedTuple((STACK, MATRIX, INDICES, INDICES), GapMatrices)


@entry(MATRIX, INDICES, INDICES, STACK)
def add_grams(Z: Array, rows: Array, starts: Array, out: Array) -> None:
    """Add K_s to the upper triangle of out[s]."""
    k = Z.shape[1]
    own = np.empty((BUFFER_SIZE, k))
    transposed = np.empty((k, BUFFER_SIZE))
    buffer = index_buffer()
    for s in range(len(out)):
        for first in range(starts[s], starts[s + 1], BUFFER_SIZE):
            places = consecutive(buffer, np.int64(0), starts[s + 1] - first)
            for i in places:
                copy_vector(own[i], Z[rows[first + i]])
            transpose(transposed, own[: len(places)])
            for top in range(0, k, TILE_HEIGHT):
                tile = slice(top, top + TILE_HEIGHT)
                add_rows(out[s, tile], transposed[tile], own, places, top)


@entry(STACK, MATRIX, STACK, STACK)
def transform_grams(grams: Array, W: Array, E: Array, out: Array) -> None:
    """out[s] ← W·grams[s]·Wᵀ + E[s]ᵀ·E[s]. It is fast where W is mostly zeros."""
    k, m = W.shape
    half = np.empty((k, m))
    half_transposed = np.empty((m, k))
    Et = np.empty((k, E.shape[1]))
    for s in range(len(grams)):
        _multiply_by_tiles(half, W, grams[s])
        transpose(half_transposed, half)
        _multiply_by_tiles(out[s], W, half_transposed)
        transpose(Et, E[s])
        add_product(out[s], Et, E[s])


@inlined
def _multiply_by_tiles(out: Array, X: Array, Y: Array) -> None:
    """out ← X·Y, for a few rows at a time, so that each skips the zeros of its own."""
    for top in range(0, len(X), TILE_HEIGHT):
        multiply(out[top : top + TILE_HEIGHT], X[top : top + TILE_HEIGHT], Y)


@entry(STACK)
def mirror_grams(grams: Array) -> None:
    """Complete symmetric matrices from their upper triangles."""
    for K in grams:
        for a in range(len(K)):
            for b in range(a):
                K[a, b] = K[b, a]


@inner
def _take_response(out: Array, C: Array, s: int) -> None:
    """out ← C[:, s]."""
    for fit in range(len(C)):
        copy_vector(out[fit], C[fit, s])


@inner
def _put_response(out: Array, s: int, values: Array) -> None:
    """out[:, s] ← values."""
    for fit in range(len(out)):
        copy_vector(out[fit, s], values[fit])


@inlined
def _times_grams(grams: Array, C: Array, out: Array) -> None:
    """Columns that are zero in every fit cost nothing."""
    L, q, k = C.shape
    own = np.empty((L, k))
    sums = np.empty((L, k))
    for s in range(q):
        _take_response(own, C, s)
        clear(sums)
        add_product(sums, own, grams[s])
        _put_response(out, s, sums)


@inlined
def _times_rows(Z: Array, rows: Array, starts: Array, C: Array, out: Array) -> None:
    L, q, k = C.shape
    own = np.empty((L, k))
    sums = np.empty((L, k))
    products = np.empty((L, _CACHED_ROWS))
    fitted = np.empty((L, len(Z)))
    for s in range(q):
        _take_response(own, C, s)
        clear(sums)
        for first in range(starts[s], starts[s + 1], _CACHED_ROWS):
            some = rows[first : min(first + _CACHED_ROWS, starts[s + 1])]
            products_with_rows(products, np.int64(0), own, Z, some, np.int64(0))
            for fit in range(L):
                for i in range(len(some)):
                    fitted[fit, uintp(some[i])] = products[fit, i]
            add_rows(sums, fitted, Z, some, np.int64(0))
        _put_response(out, s, sums)


@entry(GAP_MATRICES, STACK, STACK)
def times(matrices: GapMatrices, C: Array, out: Array) -> None:
    """out[l, s] ← K_s·C[l, s]."""
    if len(matrices.grams):
        _times_grams(matrices.grams, C, out)
    else:
        _times_rows(matrices.Z, matrices.rows, matrices.starts, C, out)


@allocating
def times_by_scores(matrices: GapMatrices, A: Array, B: Array, out: Array) -> None:
    """out[s] ← K_s·C[s] for one fit C = AᵀB, from the rows of K_s and their scores."""
    _, Z, rows, starts = matrices
    height = max(_CACHED_ENTRIES // max(Z.shape[1], 1), _CACHED_ROWS)
    scores = np.empty((len(B), height))
    fitted = np.empty((1, len(Z)))
    done = starts[:-1].copy()  # each response's rows are in increasing order
    clear(out)
    for top in range(0, len(Z), height):
        inner_products(scores, B, Z[top : top + height])
        for s in range(len(out)):
            end = done[s]
            while end < starts[s + 1] and rows[end] < top + height:
                total = 0.0
                for c in range(len(B)):
                    total += A[c, s] * scores[c, uintp(rows[end] - top)]
                fitted[0, uintp(rows[end])] = total
                end += 1
            if end > done[s]:
                add_rows(out[s : s + 1], fitted, Z, rows[done[s] : end], np.int64(0))
            done[s] = end
