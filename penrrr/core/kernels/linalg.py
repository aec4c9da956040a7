"""Linear algebra for the kernels. A function that fills a matrix takes that matrix first.

The products are written by hand, because at a low rank BLAS spends most of its time copying: at
rank 3 these are 3.6 times as fast.
"""

import math

import numpy as np
from numba import types

from penrrr.core.kernels.jit import INDICES, MATRIX, VECTOR, Array, entry, inlined, inner, uintp

#: `add_rows` takes this many rows in about the time of one.
ROWS_AT_ONCE = 4

# Jacobi's method. The thresholds are for squares: of a row's length, and of two rows' cosine.
_MOST_JACOBI_SWEEPS = 40
_NEGLIGIBLE_ROW = 1e-29  # as a share of all rows; a shorter one is rounding error
_ORTHOGONAL = 1e-30  # rows are not rotated below this, which is rounding error too
_NEARLY_ORTHOGONAL = 1e-14  # convergence is quadratic, so one rotation from here is the last

_TILE_ROWS = 64  # rows of a row-major X that `gather` keeps in cache


@inner
def dot(X: Array, i: int, Y: Array, j: int) -> float:
    """X[i] · Y[j], over the length of X's rows."""
    total = 0.0
    for k in range(X.shape[1]):
        total += X[i, k] * Y[j, k]
    return total


@inner
def vector_sum(x: Array) -> float:
    total = 0.0
    for i in range(len(x)):
        total += x[i]
    return total


@inner
def max_or_nan(a: float, b: float) -> float:
    """The larger of a and b, or NaN if either is. A fit that has broken down must not converge."""
    if b > a or math.isnan(b):
        return b
    return a


@inner
def fill_vector(out: Array, value: float) -> None:
    for i in range(len(out)):
        out[i] = value


@inner
def copy_vector(out: Array, x: Array) -> None:
    """out ← the first len(out) entries of x."""
    for i in range(len(out)):
        out[i] = x[i]


@inner
def clear(out: Array) -> None:
    """out ← 0."""
    for i in range(out.shape[0]):
        for k in range(out.shape[1]):
            out[i, k] = 0.0


@inner
def set_identity(out: Array) -> None:
    """out ← I."""
    clear(out)
    for i in range(len(out)):
        out[i, i] = 1.0


@inner
def copy(out: Array, X: Array) -> None:
    """out ← X."""
    for i in range(out.shape[0]):
        for k in range(out.shape[1]):
            out[i, k] = X[i, k]


@inner
def scale(X: Array, multiplier: float) -> None:
    """X ← multiplier·X."""
    for i in range(X.shape[0]):
        for k in range(X.shape[1]):
            X[i, k] *= multiplier


@inner
def add_scaled(out: Array, multiplier: float, X: Array) -> None:
    """out ← out + multiplier·X."""
    for i in range(out.shape[0]):
        for k in range(out.shape[1]):
            out[i, k] += multiplier * X[i, k]


@inner
def scale_rows(X: Array, multipliers: Array) -> None:
    """X ← diag(multipliers)·X."""
    for i in range(X.shape[0]):
        for k in range(X.shape[1]):
            X[i, k] *= multipliers[i]


@inner
def transpose(out: Array, X: Array) -> None:
    """out ← Xᵀ."""
    for i in range(X.shape[0]):
        for k in range(X.shape[1]):
            out[k, i] = X[i, k]


@inlined
def _add_four_rows(out: Array, X: Array, Y: Array, j0: int, j1: int, j2: int, j3: int) -> None:
    """out += X[:, j]·Y[j] for up to four rows j of Y: the solver's hot loop.

    A j of len(Y) or more stands for no row. Four rows of Y meet two rows of `out` at a time, so
    that arithmetic and not memory sets the pace.
    """
    # The first row stands in for a missing one, with weight zero.
    i0 = uintp(j0)
    i1, weight1 = (uintp(j1), 1.0) if j1 < len(Y) else (i0, 0.0)
    i2, weight2 = (uintp(j2), 1.0) if j2 < len(Y) else (i0, 0.0)
    i3, weight3 = (uintp(j3), 1.0) if j3 < len(Y) else (i0, 0.0)
    n_rows, width = out.shape
    for a in range(0, n_rows, 2):
        b = a + 1
        a0, a1, a2, a3 = X[a, i0], X[a, i1] * weight1, X[a, i2] * weight2, X[a, i3] * weight3
        if b == n_rows:
            for k in range(width):
                out[a, k] += a0 * Y[i0, k] + a1 * Y[i1, k] + a2 * Y[i2, k] + a3 * Y[i3, k]
        else:
            b0, b1, b2, b3 = X[b, i0], X[b, i1] * weight1, X[b, i2] * weight2, X[b, i3] * weight3
            for k in range(width):
                y0, y1, y2, y3 = Y[i0, k], Y[i1, k], Y[i2, k], Y[i3, k]
                out[a, k] += a0 * y0 + a1 * y1 + a2 * y2 + a3 * y3
                out[b, k] += b0 * y0 + b1 * y1 + b2 * y2 + b3 * y3


@inner
def add_rows(out: Array, X: Array, Y: Array, rows: Array) -> None:
    """out ← out + X[:, rows]·Y[rows]."""
    no_row = len(Y)
    for at in range(0, len(rows), ROWS_AT_ONCE):
        j1 = rows[at + 1] if at + 1 < len(rows) else no_row
        j2 = rows[at + 2] if at + 2 < len(rows) else no_row
        j3 = rows[at + 3] if at + 3 < len(rows) else no_row
        _add_four_rows(out, X, Y, rows[at], j1, j2, j3)


@inner
def _next_nonzero_column(X: Array, after: int) -> int:
    """The first column of X beyond `after` that is not zero, or X's width if there is none."""
    for j in range(uintp(after + 1), uintp(X.shape[1])):
        for i in range(len(X)):
            if X[i, j] != 0.0:
                return int(np.int64(j))
    return X.shape[1]


@inner
def add_product(out: Array, X: Array, Y: Array) -> None:
    """out ← out + X·Y. X's zero columns are skipped."""
    j0 = _next_nonzero_column(X, np.int64(-1))
    while j0 < len(Y):
        j1 = _next_nonzero_column(X, j0)
        j2 = _next_nonzero_column(X, j1)
        j3 = _next_nonzero_column(X, j2)
        _add_four_rows(out, X, Y, j0, j1, j2, j3)
        j0 = _next_nonzero_column(X, j3)


@inner
def multiply(out: Array, X: Array, Y: Array) -> None:
    """out ← X·Y."""
    clear(out)
    add_product(out, X, Y)


@inner
def inner_products(out: Array, X: Array, Y: Array) -> None:
    """out ← X·Yᵀ, three rows of X and two of Y at a time. Past the end, a row is repeated."""
    for j in range(0, len(Y), 2):
        j0 = uintp(j)
        j1 = uintp(j + 1) if j + 1 < len(Y) else j0
        for i in range(0, len(X), 3):
            i0 = uintp(i)
            i1 = uintp(i + 1) if i + 1 < len(X) else i0
            i2 = uintp(i + 2) if i + 2 < len(X) else i0
            sum00 = sum10 = sum20 = sum01 = sum11 = sum21 = 0.0
            for k in range(X.shape[1]):
                x0, x1, x2 = X[i0, k], X[i1, k], X[i2, k]
                y0, y1 = Y[j0, k], Y[j1, k]
                sum00 += x0 * y0
                sum10 += x1 * y0
                sum20 += x2 * y0
                sum01 += x0 * y1
                sum11 += x1 * y1
                sum21 += x2 * y1
            out[i0, j0], out[i1, j0], out[i2, j0] = sum00, sum10, sum20
            out[i0, j1], out[i1, j1], out[i2, j1] = sum01, sum11, sum21


@inner
def row_products(out: Array, X: Array, y: Array) -> None:
    """out ← X·y for a vector y, four rows of X at a time. Past the end, a row is repeated."""
    for i in range(0, len(X), 4):
        i0 = uintp(i)
        i1 = uintp(i + 1) if i + 1 < len(X) else i0
        i2 = uintp(i + 2) if i + 2 < len(X) else i0
        i3 = uintp(i + 3) if i + 3 < len(X) else i0
        sum0 = sum1 = sum2 = sum3 = 0.0
        for k in range(len(y)):
            sum0 += X[i0, k] * y[k]
            sum1 += X[i1, k] * y[k]
            sum2 += X[i2, k] * y[k]
            sum3 += X[i3, k] * y[k]
        out[i0], out[i1], out[i2], out[i3] = sum0, sum1, sum2, sum3


@inner
def sum_of_squares(X: Array) -> float:
    total = 0.0
    for i in range(len(X)):
        total += dot(X, i, X, i)
    return total


@inner
def _rotate_rows(X: Array, i: int, j: int, tangent: float, cosine: float) -> None:
    """Rotate rows i and j of X in their plane, by the angle with this tangent and cosine."""
    for k in range(X.shape[1]):
        x, y = X[i, k], X[j, k]
        X[i, k] = cosine * (x - tangent * y)
        X[j, k] = cosine * (tangent * x + y)


@inner
def orthogonalize(X: Array, rotation: Array) -> None:
    """Rotate X's rows until they are orthogonal (one-sided Jacobi), and `rotation`'s rows alike.

    From the previous round's rotation this takes a sweep or two; LAPACK's SVD would start afresh.
    """
    negligible = _NEGLIGIBLE_ROW * sum_of_squares(X)
    for _ in range(_MOST_JACOBI_SWEEPS):
        is_settled = True
        for i in range(len(X)):
            for j in range(i):
                square_i = square_j = product = 0.0
                for k in range(X.shape[1]):
                    square_i += X[i, k] * X[i, k]
                    square_j += X[j, k] * X[j, k]
                    product += X[i, k] * X[j, k]
                if square_i <= negligible or square_j <= negligible:
                    continue
                if product * product <= _ORTHOGONAL * square_i * square_j:
                    continue
                if not product * product < _NEARLY_ORTHOGONAL * square_i * square_j:
                    is_settled = False
                # The smaller of the two angles that make the rows orthogonal. Twice that angle
                # has the cotangent `cot`.
                cot = (square_j - square_i) / (2.0 * product)
                tangent = math.copysign(1.0, cot) / (abs(cot) + math.sqrt(1.0 + cot * cot))
                cosine = 1.0 / math.sqrt(1.0 + tangent * tangent)
                _rotate_rows(X, i, j, tangent, cosine)
                _rotate_rows(rotation, i, j, tangent, cosine)
        if is_settled:
            break


@inner
def solve_small(K: Array, x: Array) -> bool:
    """x ← K⁻¹·x by Gaussian elimination. False if K is not positive definite.

    Only the upper triangle of K's first len(x) rows and columns is read, and it is overwritten.
    """
    size = len(x)
    for pivot in range(size):
        if not K[pivot, pivot] > 0.0:
            return False
        for i in range(pivot + 1, size):
            ratio = K[pivot, i] / K[pivot, pivot]
            x[i] -= ratio * x[pivot]
            for j in range(uintp(i), uintp(size)):
                K[i, j] -= ratio * K[pivot, j]
    for i in range(size - 1, -1, -1):
        for j in range(i + 1, size):
            x[i] -= K[i, j] * x[j]
        x[i] /= K[i, i]
    return True


_READONLY_ANY_LAYOUT = types.Array(types.float64, 2, "A", readonly=True)
_READONLY_MATRIX = types.Array(types.float64, 2, "C", readonly=True)


@entry(_READONLY_ANY_LAYOUT, INDICES, VECTOR, VECTOR, MATRIX)
def gather(X: Array, rows: Array, shift: Array, sqrt_w: Array, out: Array) -> None:
    """out[j, i] ← (X[rows[i], j] − shift[j])·sqrt_w[i], in tiles that suit X's layout."""
    is_column_major = X.strides[0] < X.strides[1]
    tile_rows = len(rows) if is_column_major else _TILE_ROWS
    for first in range(0, len(rows), tile_rows):
        last = min(first + tile_rows, len(rows))
        for j in range(X.shape[1]):
            centre = shift[j]
            for i in range(uintp(first), uintp(last)):
                out[j, i] = (X[uintp(rows[i]), j] - centre) * sqrt_w[i]


@entry(_READONLY_MATRIX, _READONLY_MATRIX, MATRIX)
def products(X: Array, Y: Array, out: Array) -> None:
    """out ← X·Yᵀ: `inner_products`, for callers in Python."""
    inner_products(out, X, Y)
