"""Gram matrices over some of Z's rows, with a set of rows for each response.

Here Z is rows × k, so that each row is contiguous. Set s has the rows `rows[starts[s]:starts[s+1]]`
and the matrix K_s = Σ z·zᵀ over those.
"""

import numpy as np

from penrrr.core.kernels.jit import INDICES, MATRIX, STACK, Array, entry, inner, uintp
from penrrr.core.kernels.lapack import add_gram
from penrrr.core.kernels.linalg import ROWS_AT_ONCE, add_rows, clear, copy_vector


@entry(MATRIX, INDICES, INDICES, STACK)
def grams(Z: Array, rows: Array, starts: Array, out: Array) -> None:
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


@entry(MATRIX, INDICES, INDICES, STACK, STACK)
def times_grams(Z: Array, rows: Array, starts: Array, C: Array, out: Array) -> None:
    """out[l, s] ← K_s·C[l, s], without forming K_s. Each row serves all l while it is in cache."""
    L, n_sets, k = C.shape
    own = np.empty((L, k))
    sums = np.empty((L, k))
    fitted = np.empty((L, len(Z)))
    for s in range(n_sets):
        for fit in range(L):
            copy_vector(own[fit], C[fit, s])
        clear(sums)
        for first in range(starts[s], starts[s + 1], ROWS_AT_ONCE):
            some = rows[first : min(first + ROWS_AT_ONCE, starts[s + 1])]
            _fit_rows(fitted, own, Z, some)
            add_rows(sums, fitted, Z, some)
        for fit in range(L):
            copy_vector(out[fit, s], sums[fit])


@inner
def _fit_rows(out: Array, C: Array, Z: Array, rows: Array) -> None:
    """out[:, rows] ← C·Z[rows]ᵀ, for up to four rows. Past the end, a row is repeated."""
    last = len(rows) - 1
    i0, i1 = uintp(rows[0]), uintp(rows[min(1, last)])
    i2, i3 = uintp(rows[min(2, last)]), uintp(rows[last])
    for fit in range(0, len(C), 2):
        a = uintp(fit)
        b = uintp(fit + 1) if fit + 1 < len(C) else a
        a0 = a1 = a2 = a3 = b0 = b1 = b2 = b3 = 0.0
        for j in range(C.shape[1]):
            z0, z1, z2, z3 = Z[i0, j], Z[i1, j], Z[i2, j], Z[i3, j]
            a0 += C[a, j] * z0
            a1 += C[a, j] * z1
            a2 += C[a, j] * z2
            a3 += C[a, j] * z3
            b0 += C[b, j] * z0
            b1 += C[b, j] * z1
            b2 += C[b, j] * z2
            b3 += C[b, j] * z3
        out[a, i0], out[a, i1], out[a, i2], out[a, i3] = a0, a1, a2, a3
        out[b, i0], out[b, i1], out[b, i2], out[b, i3] = b0, b1, b2, b3
