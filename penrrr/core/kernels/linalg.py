"""Linear algebra for the kernels. Products are by hand: at rank 3, BLAS mostly copies."""

import math

import numpy as np
from numba import types

from penrrr.core.kernels.jit import (
    INDICES,
    MATRIX,
    VECTOR,
    Array,
    allocating,
    entry,
    fortran,
    inner,
    uintp,
)

_potrf, _potrs = fortran("lapack", "dpotrf", 5), fortran("lapack", "dpotrs", 8)
_syrk = fortran("blas", "dsyrk", 10)
_L, _N, _T = ord("L"), ord("N"), ord("T")


@inner
def dot(X: Array, i: int, Y: Array, j: int) -> float:
    """X[i] · Y[j]."""
    total = 0.0
    for k in range(X.shape[1]):
        total += X[i, k] * Y[j, k]
    return total


@inner
def blend(X: Array, a: float, Y: Array, b: float) -> None:
    """X ← a·X + b·Y, where a = 0 ignores what X held."""
    for i in range(X.shape[0]):
        for k in range(X.shape[1]):
            X[i, k] = (a * X[i, k] if a != 0.0 else 0.0) + b * Y[i, k]


@inner
def clear(X: Array) -> None:
    for i in range(X.shape[0]):
        for k in range(X.shape[1]):
            X[i, k] = 0.0


@inner
def identity(M: Array) -> None:
    for i in range(len(M)):
        for k in range(len(M)):
            M[i, k] = i == k


@inner
def scale_rows(out: Array, X: Array, factors: Array) -> None:
    for i in range(X.shape[0]):
        for k in range(X.shape[1]):
            out[i, k] = factors[i] * X[i, k]


@inner
def transpose(out: Array, X: Array) -> None:
    for i in range(X.shape[0]):
        for k in range(X.shape[1]):
            out[k, i] = X[i, k]


@inner
def accumulate(H: Array, D: Array, G: Array, rows: Array, count: int) -> None:
    """H += D[:, rows] @ G[rows] for the first `count` rows: the solver's hot loop.

    Four rows of G meet two rows of H at a time, so that arithmetic and not memory sets the pace.
    """
    r, width = H.shape
    for at in range(0, count, 4):
        left = count - at
        i0 = uintp(rows[at])
        i1 = uintp(rows[at + 1]) if left > 1 else i0
        i2 = uintp(rows[at + 2]) if left > 2 else i0
        i3 = uintp(rows[at + 3]) if left > 3 else i0
        on1, on2, on3 = 1.0 * (left > 1), 1.0 * (left > 2), 1.0 * (left > 3)
        for c in range(0, r, 2):
            a0, a1, a2, a3 = D[c, i0], D[c, i1] * on1, D[c, i2] * on2, D[c, i3] * on3
            e = c + 1
            if e == r:
                for k in range(width):
                    H[c, k] += a0 * G[i0, k] + a1 * G[i1, k] + a2 * G[i2, k] + a3 * G[i3, k]
                break
            b0, b1, b2, b3 = D[e, i0], D[e, i1] * on1, D[e, i2] * on2, D[e, i3] * on3
            for k in range(width):
                g0, g1, g2, g3 = G[i0, k], G[i1, k], G[i2, k], G[i3, k]
                H[c, k] += a0 * g0 + a1 * g1 + a2 * g2 + a3 * g3
                H[e, k] += b0 * g0 + b1 * g1 + b2 * g2 + b3 * g3


@inner
def used_columns(D: Array, rows: Array) -> int:
    """List in `rows` the columns of D that are not zero, and count them."""
    count = np.int64(0)
    for j in range(D.shape[1]):
        for c in range(D.shape[0]):
            if D[c, j] != 0.0:
                rows[count] = j
                count += 1
                break
    return int(count)


@inner
def multiply(out: Array, D: Array, G: Array, rows: Array) -> None:
    """out ← D @ G, skipping D's zero columns. `rows` is scratch."""
    clear(out)
    accumulate(out, D, G, rows, used_columns(D, rows))


@inner
def inner_products(out: Array, X: Array, Y: Array) -> None:
    """out ← X @ Yᵀ, three rows of X and two of Y at a time."""
    last_x, last_y = len(X) - 1, len(Y) - 1
    for j in range(0, len(Y), 2):
        j0, j1 = uintp(j), uintp(j + (j < last_y))
        for i in range(0, len(X), 3):
            i0, i1 = uintp(i), uintp(i + (i < last_x))
            i2 = uintp(i + 2 if i + 2 <= last_x else i)
            s00 = s01 = s10 = s11 = s20 = s21 = 0.0
            for k in range(X.shape[1]):
                x0, x1, x2, y0, y1 = X[i0, k], X[i1, k], X[i2, k], Y[j0, k], Y[j1, k]
                s00, s10, s20 = s00 + x0 * y0, s10 + x1 * y0, s20 + x2 * y0
                s01, s11, s21 = s01 + x0 * y1, s11 + x1 * y1, s21 + x2 * y1
            out[i0, j0], out[i1, j0], out[i2, j0] = s00, s10, s20
            out[i0, j1], out[i1, j1], out[i2, j1] = s01, s11, s21


@inner
def row_products(out: Array, X: Array, y: Array) -> None:
    """out ← X @ y, four rows of X at a time."""
    last = uintp(len(X) - 1)
    for i0 in range(uintp(0), uintp(len(X)), uintp(4)):
        i1 = i0 + uintp(i0 < last)
        i2 = i1 + uintp(i1 < last)
        i3 = i2 + uintp(i2 < last)
        s0 = s1 = s2 = s3 = 0.0
        for k in range(len(y)):
            s0, s1 = s0 + X[i0, k] * y[k], s1 + X[i1, k] * y[k]
            s2, s3 = s2 + X[i2, k] * y[k], s3 + X[i3, k] * y[k]
        out[i0], out[i1], out[i2], out[i3] = s0, s1, s2, s3


@inner
def orthogonalize(W: Array, V: Array) -> None:
    """Rotate W's rows until they are orthogonal (one-sided Jacobi), and V's rows along with them.

    From the previous round's rotation this takes a sweep or two; LAPACK's SVD would start afresh.
    """
    floor = 0.0
    for i in range(len(W)):
        floor += 1e-29 * dot(W, i, W, i)
    for _ in range(40):
        settled = True
        for i in range(len(W)):
            for j in range(i):
                a, b, g = 0.0, 0.0, 0.0
                for k in range(W.shape[1]):
                    a += W[i, k] * W[i, k]
                    b += W[j, k] * W[j, k]
                    g += W[i, k] * W[j, k]
                if a <= floor or b <= floor or g * g <= 1e-30 * a * b:
                    continue
                settled = settled and g * g < 1e-14 * a * b
                zeta = (b - a) / (2.0 * g)
                t = math.copysign(1.0, zeta) / (abs(zeta) + math.sqrt(1.0 + zeta * zeta))
                cos = 1.0 / math.sqrt(1.0 + t * t)
                for X in (W, V):
                    for k in range(X.shape[1]):
                        x, y = X[i, k], X[j, k]
                        X[i, k], X[j, k] = cos * (x - t * y), cos * (t * x + y)
        if settled:
            break


@inner
def eliminate(K: Array, x: Array, size: int) -> bool:
    """Solve a small positive definite system in place, from K's upper triangle. False if not so."""
    for a in range(size):
        if not K[a, a] > 0.0:
            return False
        for b in range(a + 1, size):
            ratio = K[a, b] / K[a, a]
            x[b] -= ratio * x[a]
            for e in range(uintp(b), uintp(size)):
                K[b, e] -= ratio * K[a, e]
    for a in range(size - 1, -1, -1):
        for b in range(a + 1, size):
            x[a] -= K[a, b] * x[b]
        x[a] /= K[a, a]
    return True


@allocating
def cholesky(K: Array) -> bool:
    """Factor K in place, from its upper triangle. False if it is not positive definite."""
    words = np.empty(3, np.int64)  # Fortran takes its arguments by reference
    words[0], words[1], words[2] = _L, len(K), 0
    lower, size = words.ctypes.data, words.ctypes.data + uintp(8)
    _potrf(lower, size, K.ctypes.data, size, size + uintp(8))
    return words[2] == 0


@allocating
def cholesky_solve(K: Array, X: Array) -> bool:
    """Solve with that factor for the leading entries of each row of X, in place."""
    words = np.empty(5, np.int64)
    words[0], words[1], words[2], words[3], words[4] = _L, len(K), len(X), X.shape[1], 0
    lower, step = words.ctypes.data, uintp(8)
    size, count = lower + step, lower + step + step
    _potrs(
        lower, size, count, K.ctypes.data, size, X.ctypes.data, count + step, count + step + step
    )
    return words[4] == 0


@allocating
def add_gram(K: Array, X: Array, of_rows: bool) -> float:
    """Add X @ Xᵀ, or else Xᵀ @ X, to K's upper triangle."""
    words, one = np.empty(5, np.int64), np.empty(1)
    words[0], words[1], words[2] = _L, _T if of_rows else _N, len(K)
    words[3], words[4], one[0] = X.shape[1] if of_rows else len(X), X.shape[1], 1.0
    lower, step, unit = words.ctypes.data, uintp(8), one.ctypes.data
    form, size = lower + step, lower + step + step
    depth, stride = size + step, size + step + step
    _syrk(lower, form, size, depth, unit, X.ctypes.data, stride, unit, K.ctypes.data, size)
    return words[0] * one[0]  # numba frees an array after its last use, which must follow the call


_ANY = types.Array(types.float64, 2, "A", readonly=True)


@entry(_ANY, INDICES, VECTOR, VECTOR, MATRIX)
def gather(X: Array, rows: Array, shift: Array, root: Array, out: Array) -> None:
    """out[j, i] = (X[rows[i], j] − shift[j])·root[i], in tiles that suit either layout of X."""
    tile = 1 if X.strides[0] < X.strides[1] else 64
    size = len(rows) if tile == 1 else tile
    for first in range(0, len(rows), size):
        last = first + size if first + size < len(rows) else len(rows)
        for j in range(X.shape[1]):
            centre = shift[j]
            for i in range(uintp(first), uintp(last)):
                out[j, i] = (X[uintp(rows[i]), j] - centre) * root[i]


_READ = types.Array(types.float64, 2, "C", readonly=True)


@entry(_READ, _READ, MATRIX)
def products(X: Array, Y: Array, out: Array) -> None:
    """out ← X @ Yᵀ, for Python."""
    inner_products(out, X, Y)
