"""Linear algebra at sizes where a BLAS call would cost more than the work."""

import math
from typing import Any

import numpy as np
from llvmlite import binding
from numba import types
from numba.extending import get_cython_function_address

from penrrr.core.kernels.jit import Array, entry, inner


def _lapack(name: str, arguments: int) -> Any:
    """SciPy's LAPACK routine, linked by name: a function pointer would defeat numba's cache."""
    address = get_cython_function_address("scipy.linalg.cython_lapack", name)
    binding.add_symbol(f"penrrr_{name}", address)
    return types.ExternalFunction(f"penrrr_{name}", types.void(*[types.uintp] * arguments))


_potrf = _lapack("dpotrf", 5)
_potrs = _lapack("dpotrs", 8)


@inner
def cholesky(K: Array, size: int, X: Array, factor: bool, words: Array) -> bool:
    """Factor K[:size, :size] in place, or else solve with that factor for the rows of X.

    Only K's upper triangle is read. `words` is int32 room for LAPACK's by-reference arguments.
    """
    words[0], words[1], words[2] = size, K.shape[1], X.shape[0]
    words[3], words[4], words[5] = X.shape[1], 0, 0x4C4C4C4C  # "L" in either byte order
    at, four = words.ctypes.data, np.uintp(4)
    stride, count = at + four, at + four + four
    x_stride, info, lower = count + four, count + four + four, count + four + four + four
    if factor:
        _potrf(lower, at, K.ctypes.data, stride, info)
    else:
        _potrs(lower, at, count, K.ctypes.data, stride, X.ctypes.data, x_stride, info)
    return words[4] == 0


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
def accumulate(H: Array, D: Array, G: Array, rows: Array, count: int) -> None:
    """H += D[:, rows] @ G[rows] for the first `count` rows: the solver's hot loop.

    Four rows of G meet two rows of H at a time, so that arithmetic and not memory sets the pace.
    """
    r, width = H.shape
    for at in range(0, count, 4):
        left = count - at
        i0 = rows[at]
        i1 = rows[at + 1] if left > 1 else i0
        i2 = rows[at + 2] if left > 2 else i0
        i3 = rows[at + 3] if left > 3 else i0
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
def multiply(H: Array, D: Array, G: Array, rows: Array) -> None:
    """H += D @ G, skipping D's zero columns. `rows` is scratch."""
    count = np.int64(0)
    for j in range(G.shape[0]):
        for c in range(D.shape[0]):
            if D[c, j] != 0.0:
                rows[count] = j
                count += 1
                break
    accumulate(H, D, G, rows, count)


@inner
def orthogonalize(W: Array, V: Array) -> None:
    """Rotate W's rows until they are orthogonal (one-sided Jacobi), and V's rows along with them.

    From the previous round's rotation this takes a sweep or two; LAPACK's SVD would start afresh.
    """
    floor = 0.0
    for i in range(W.shape[0]):
        floor += 1e-29 * dot(W, i, W, i)
    for _ in range(40):
        settled = True
        for i in range(W.shape[0]):
            for j in range(i):
                a, b, g = 0.0, 0.0, 0.0
                for k in range(W.shape[1]):
                    a += W[i, k] * W[i, k]
                    b += W[j, k] * W[j, k]
                    g += W[i, k] * W[j, k]
                if a <= floor or b <= floor or (g / a) * (g / b) <= 1e-30:
                    continue
                settled = settled and (g / a) * (g / b) < 1e-16
                zeta = (b - a) / (2.0 * g)
                t = math.copysign(1.0, zeta) / (abs(zeta) + math.sqrt(1.0 + zeta * zeta))
                cos = 1.0 / math.sqrt(1.0 + t * t)
                _rotate(W, i, j, cos, cos * t)
                _rotate(V, i, j, cos, cos * t)
        if settled:
            break


@inner
def _rotate(X: Array, i: int, j: int, cos: float, sin: float) -> None:
    for k in range(X.shape[1]):
        x, y = X[i, k], X[j, k]
        X[i, k] = cos * x - sin * y
        X[j, k] = sin * x + cos * y


_ANY = types.Array(types.float64, 2, "A", readonly=True)


@entry(_ANY, types.int64[::1], types.float64[::1], types.float64[::1], types.float64[:, ::1])
def gather(X: Array, rows: Array, shift: Array, root: Array, out: Array) -> None:
    """out[j, i] = (X[rows[i], j] − shift[j])·root[i], in tiles that suit either layout of X."""
    tile = 1 if X.strides[0] < X.strides[1] else 64
    size = len(rows) if tile == 1 else tile
    for first in range(0, len(rows), size):
        last = first + size if first + size < len(rows) else len(rows)
        for j in range(X.shape[1]):
            centre = shift[j]
            for i in range(np.uintp(first), np.uintp(last)):
                out[j, i] = (X[np.uintp(rows[i]), j] - centre) * root[i]


@entry(types.float64[:, :, ::1], types.int64, types.float64[:, ::1])
def two_loop(pairs: Array, stored: int, v: Array) -> None:
    """Multiply v[0] by the L-BFGS inverse Hessian, in the metric of G; v[1] follows as G·v[0].

    `pairs` is a ring of (s, Gs, y, Gy), into which `stored` entries have been written.
    """
    count = stored if stored < len(pairs) else len(pairs)
    alpha = np.empty((2, count))
    for age in range(2 * count):
        back = age < count
        at = age if back else 2 * count - 1 - age
        pair = pairs[(stored - 1 - at) % len(pairs)]
        if back:
            alpha[1, at] = dot(pair, np.int64(0), pair, np.int64(3))
            alpha[0, at] = dot(pair, np.int64(1), v, np.int64(0)) / alpha[1, at]
            weight, row = -alpha[0, at], 2
        else:
            weight, row = alpha[0, at] - dot(pair, np.int64(3), v, np.int64(0)) / alpha[1, at], 0
        for half in range(2):
            for k in range(v.shape[1]):
                v[half, k] += weight * pair[row + half, k]
        if age == count - 1:
            newest = pairs[(stored - 1) % len(pairs)]
            blend(v, alpha[1, 0] / dot(newest, np.int64(2), newest, np.int64(3)), v, 0.0)
