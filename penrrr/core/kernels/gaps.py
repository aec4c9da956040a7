"""The loops that fill the gaps in Y. See `losses.missing` for the matrices K.

Here Z is rows × k, so that each row is contiguous. Response s has the rows
`rows[starts[s] : starts[s + 1]]`, and K_s is the sum of z·zᵀ over those.
"""

import numpy as np

from penrrr.core.kernels.jit import INDICES, MATRIX, STACK, VECTOR, Array, entry, inner, uintp
from penrrr.core.kernels.lapack import add_gram
from penrrr.core.kernels.linalg import (
    add_product,
    add_rows,
    clear,
    copy_vector,
    products_with_rows,
)

_CACHED_ROWS = 12  # of Z, that stay in cache from their first product to their second


@entry(MATRIX, INDICES, INDICES, STACK)
def form_grams(Z: Array, rows: Array, starts: Array, out: Array) -> None:
    """out[s] ← K_s."""
    for s in range(len(out)):
        own = np.empty((starts[s + 1] - starts[s], Z.shape[1]))
        for i in range(len(own)):
            copy_vector(own[i], Z[rows[starts[s] + i]])
        K = out[s]
        clear(K)
        if len(own):
            add_gram(K, own, of_rows=np.bool_(False))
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


@entry(STACK, STACK, STACK)
def times_grams(grams: Array, C: Array, out: Array) -> None:
    """out[l, s] ← K_s·C[l, s]. Columns that are zero in every fit cost nothing."""
    L, q, k = C.shape
    own = np.empty((L, k))
    sums = np.empty((L, k))
    for s in range(q):
        _take_response(own, C, s)
        clear(sums)
        add_product(sums, own, grams[s])
        _put_response(out, s, sums)


@entry(MATRIX, INDICES, INDICES, STACK, STACK)
def times_rows(Z: Array, rows: Array, starts: Array, C: Array, out: Array) -> None:
    """out[l, s] ← K_s·C[l, s], without forming K_s."""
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


@entry(STACK, MATRIX, STACK, STACK, MATRIX, VECTOR)
def compare_fills(
    C: Array, S: Array, used: Array, filled: Array, squares: Array, corrections: Array
) -> None:
    """For fits C that were made on the `used` S, and whose own fill gives S + `filled`.

    `filled` ← S + `filled`. `squares` (fits × k) ← each column's squared change from `used`.
    `corrections` ← what turns the loss on the `used` S into that over the observed cells.
    """
    clear(squares)
    for fit in range(len(C)):
        correction = 0.0
        for s in range(len(S)):
            for j in range(S.shape[1]):
                gain = filled[fit, s, j]
                change = S[s, j] + gain - used[fit, s, j]
                filled[fit, s, j] = S[s, j] + gain
                squares[fit, j] += change * change
                correction += C[fit, s, j] * (0.5 * gain - change)
        corrections[fit] = correction
