"""Linear algebra for the kernels. A function that fills a matrix takes that matrix first.

The products are built from `tiles`, because at a low rank BLAS spends most of its time copying.
"""

import math

import numpy as np
from numba import types

from penrrr.core.kernels.jit import (
    INDICES,
    MATRIX,
    STACK,
    VECTOR,
    Array,
    entry,
    inlined,
    inner,
    uintp,
)
from penrrr.core.kernels.tiles import BUFFER_SIZE, TILE_HEIGHT, add_tile, dot_tile, index_buffer

# Jacobi's method. The thresholds are for squares: of a row's length, and of two rows' cosine.
_MOST_JACOBI_SWEEPS = 40
_NEGLIGIBLE_ROW = 1e-29  # as a share of all rows; a shorter one is rounding error
_ORTHOGONAL = 1e-30  # rows are not rotated below this, which is rounding error too
_UNDERFLOW = 1e-307  # nor if their squared product is below this, and so has lost digits
_NEARLY_ORTHOGONAL = 1e-14  # convergence is quadratic, so one rotation from here is the last

_CACHED_ROWS = 20  # rows of Y that stay in cache while `inner_products` goes through X
_BAND_ROWS = 8  # the same in `symmetric_products`; a wider band does more beyond the diagonal
_PANEL_ROWS = 30  # of X in `accumulate`: enough to make each pass over Y worth its while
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
def _tile_height(n_rows: int) -> int:
    """The height that covers so many rows in the fewest tiles, and most evenly."""
    if n_rows <= TILE_HEIGHT:
        return TILE_HEIGHT
    n_tiles = (n_rows + TILE_HEIGHT - 1) // TILE_HEIGHT
    return (n_rows + n_tiles - 1) // n_tiles


@inlined
def consecutive(buffer: Array, first: int, end: int) -> Array:
    """The indices from `first` up to `end`, or as many of them as the buffer holds."""
    count = min(end - first, len(buffer))
    for i in range(count):
        buffer[i] = first + i
    return buffer[:count]


@inner
def add_rows(out: Array, X: Array, Y: Array, rows: Array, start: int) -> None:
    """out ← out + X[:, rows]·Y[rows], from column `start` on."""
    height = _tile_height(len(out))
    for top in range(0, len(out), height):
        add_tile(out[top : top + height], X[top : top + height], Y, rows, start)


@inner
def add_product(out: Array, X: Array, Y: Array) -> None:
    """out ← out + X·Y. X's zero columns are skipped."""
    rows = index_buffer()
    count = 0
    for j in range(len(Y)):
        for i in range(len(X)):
            if X[i, j] != 0.0:
                rows[count] = j
                count += 1
                break
        if count == BUFFER_SIZE or j == len(Y) - 1:
            add_rows(out, X, Y, rows[:count], np.int64(0))
            count = 0


@inner
def multiply(out: Array, X: Array, Y: Array) -> None:
    """out ← X·Y."""
    clear(out)
    add_product(out, X, Y)


@inner
def dot_rows(
    out: Array, first: int, X: Array, x_rows: Array, Y: Array, y_rows: Array, start: int
) -> None:
    """Put X[x_rows]·Y[y_rows]ᵀ in `out` from column `first` on, summing from column `start` on."""
    height = _tile_height(len(x_rows))
    for top in range(0, len(x_rows), height):
        dot_tile(out[top:], first, X, x_rows[top : top + height], Y, y_rows, start)


@inner
def products_with_rows(out: Array, first: int, X: Array, Y: Array, rows: Array, start: int) -> None:
    """`dot_rows` for all the rows of X."""
    buffer = index_buffer()
    for top in range(0, len(X), BUFFER_SIZE):
        dot_rows(out[top:], first, X, consecutive(buffer, top, len(X)), Y, rows, start)


@inner
def inner_products(out: Array, X: Array, Y: Array) -> None:
    """out ← X·Yᵀ."""
    buffer = index_buffer()[:_CACHED_ROWS]
    for first in range(0, len(Y), _CACHED_ROWS):
        products_with_rows(out, first, X, Y, consecutive(buffer, first, len(Y)), np.int64(0))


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
                if product * product <= _ORTHOGONAL * square_i * square_j + _UNDERFLOW:
                    continue
                if not product * product < _NEARLY_ORTHOGONAL * square_i * square_j:
                    is_settled = False
                # The smaller of the two angles that make the rows orthogonal. Twice that angle is
                # one of a right triangle with these sides.
                adjacent = abs(square_j - square_i)
                opposite = 2.0 * product if square_j >= square_i else -2.0 * product
                hypotenuse = math.sqrt(adjacent * adjacent + opposite * opposite)
                tangent = opposite / (adjacent + hypotenuse)
                cosine = math.sqrt(0.5 + 0.5 * adjacent / hypotenuse)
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


@entry(_READONLY_ANY_LAYOUT, INDICES, INDICES, VECTOR, MATRIX)
def gather_columns(X: Array, rows: Array, columns: Array, shift: Array, out: Array) -> None:
    """out[a, i] ← X[rows[i], columns[a]] − shift[a], for an X that is stored by columns."""
    for a in range(len(columns)):
        j = uintp(columns[a])
        centre = shift[a]
        for i in range(len(rows)):
            out[a, i] = X[uintp(rows[i]), j] - centre


@entry(MATRIX, INDICES, MATRIX)
def take_square(K: Array, places: Array, out: Array) -> None:
    """out ← the rows and columns of K at these places."""
    for a in range(len(places)):
        row = K[uintp(places[a])]
        for b in range(len(places)):
            out[a, b] = row[uintp(places[b])]


@entry(STACK, VECTOR, MATRIX)
def scaled_squares(stack: Array, scale: Array, out: Array) -> None:
    """out[i, j] ← the sum of squares of column j of stack[i]·diag(scale)."""
    clear(out)
    for i in range(stack.shape[0]):
        for c in range(stack.shape[1]):
            for j in range(stack.shape[2]):
                scaled = stack[i, c, j] * scale[j]
                out[i, j] += scaled * scaled


@entry(_READONLY_MATRIX, MATRIX)
def symmetric_products(X: Array, out: Array) -> None:
    """out ← X·Xᵀ, of which only one half is computed."""
    buffer = index_buffer()[:_BAND_ROWS]
    for first in range(0, len(X), _BAND_ROWS):
        rows = consecutive(buffer, first, len(X))
        products_with_rows(out[first:], first, X[first:], X, rows, np.int64(0))
        for i in range(uintp(first + 1), uintp(len(X))):
            for j in range(uintp(first), min(uintp(first + len(rows)), i)):
                out[j, i] = out[i, j]


@entry(_READONLY_MATRIX, _READONLY_MATRIX, MATRIX)
def products(X: Array, Y: Array, out: Array) -> None:
    """out ← X·Yᵀ: `inner_products`, for callers in Python."""
    inner_products(out, X, Y)


@entry(MATRIX, _READONLY_MATRIX, _READONLY_MATRIX)
def accumulate(out: Array, X: Array, Y: Array) -> None:
    """out ← out + X·Y: `add_product`, for callers in Python.

    It goes by panels of X, since the first fits of a path have more zeros in common than all do.
    """
    for top in range(0, len(X), _PANEL_ROWS):
        add_product(out[top : top + _PANEL_ROWS], X[top : top + _PANEL_ROWS], Y)
