"""A loss that is a sum over cells: its derivatives, and the two steps that they give.

Arrays of cells are q × n. The linear predictor is Pᵀ·E plus the offset. P is (c + r) × q: the
covariates' coefficients, then A. E is (c + r) × n: the covariates, then the scores.
"""

import math
from typing import NamedTuple

import numpy as np
from numba import types

from penrrr.core.kernels.elementary import exp, log1p
from penrrr.core.kernels.jit import (
    INDICES,
    MATRIX,
    VECTOR,
    Array,
    allocating,
    call,
    entry,
    inner,
)
from penrrr.core.kernels.linalg import (
    add_gram,
    blend,
    clear,
    dot,
    eliminate,
    identity,
    inner_products,
    multiply,
    orthogonalize,
    transpose,
)

#: What a family's callback is asked for.
DERIVATIVES, NUISANCE = range(2)

_LONGEST_STEP = 4.0  # in a linear predictor; beyond it a cell's curvature is no guide
_JITTER = 1e-12  # on a Hessian's diagonal, as a share of its trace
_LEAST_CURVATURE = 1e-9  # of a component, as a share of the responses' mean
_LEAST_COUPLED = 1e-5  # the same for classes, where one component has none at all
_CHUNK = 256  # rows that are weighted at a time, so that they stay in cache


class Cells(NamedTuple):
    """The responses, and their families."""

    y: Array
    weights: Array  # zero where a cell is missing
    offset: Array  # may have no rows
    formulas: Array  # the address of each response's callback
    bounds: Array  # q × 2: of log theta; equal where theta is not estimated
    kept: Array  # 1 for a response that may have slopes, or else 0
    coupled: bool  # whether a row's means are scaled to sum to one, as for classes


CELLS = types.NamedTuple((MATRIX, MATRIX, MATRIX, INDICES, MATRIX, VECTOR, types.boolean), Cells)


@inner
def _ask(cells: Cells, task: int, i: int, theta: float, eta: Array, D: Array, W: Array) -> float:
    given = cells.y[i].ctypes.data, cells.weights[i].ctypes.data, eta[i].ctypes.data
    outputs = D[i].ctypes.data, W[i].ctypes.data
    return call(cells.formulas[i], (task, eta.shape[1], theta, *given, *outputs))


@allocating
def linear_predictor(cells: Cells, P: Array, E: Array, eta: Array, rows: Array) -> None:
    (q, n), Pt = eta.shape, np.empty((P.shape[1], len(P)))
    transpose(Pt, P)
    multiply(eta, Pt, E, rows)
    if len(cells.offset):
        blend(eta, 1.0, cells.offset, 1.0)
    if cells.coupled:  # subtract the log of the sum of the means
        top, total = np.empty(n), np.empty(n)
        for i in range(q):
            for k in range(n):
                top[k], total[k] = eta[i, k] if i == 0 or eta[i, k] > top[k] else top[k], -1.0
        for i in range(q):
            for k in range(n):
                total[k] += exp(eta[i, k] - top[k])
        for k in range(n):
            top[k] += log1p(total[k])
        for i in range(q):
            for k in range(n):
                eta[i, k] -= top[k]


@inner
def evaluate(cells: Cells, log_theta: Array, eta: Array, D: Array, W: Array, losses: Array) -> None:
    """Each response's loss, and each cell's weighted first and second derivative in D and W."""
    for i in range(len(eta)):
        losses[i] = _ask(cells, np.int64(DERIVATIVES), i, math.exp(log_theta[i]), eta, D, W)


@allocating
def update_nuisance(
    cells: Cells, log_theta: Array, eta: Array, D: Array, W: Array, losses: Array, least: float
) -> bool:
    """One Newton step in each estimated log theta that gains more than `least`. True if any did."""
    moved, sums = False, np.empty((len(eta), 1))
    for i in range(len(eta)):
        low, high = cells.bounds[i, 0], cells.bounds[i, 1]
        if low == high:
            continue
        score = _ask(cells, np.int64(NUISANCE), i, math.exp(log_theta[i]), eta, sums, sums)
        step = score / sums[i, 0] if sums[i, 0] > abs(score) else math.copysign(1.0, score)
        new = min(max(log_theta[i] + step, low), high)
        if (new - log_theta[i]) * score > least:
            log_theta[i], moved = new, True
            losses[i] = _ask(cells, np.int64(DERIVATIVES), i, math.exp(new), eta, D, W)
    return moved


@allocating
def _coupling(W: Array) -> Array:
    """For classes, V such that the Hessian of a row's cells is diag(W) − V·Vᵀ."""
    (q, n), V, total = W.shape, np.empty(W.shape), np.empty((1, W.shape[1]))
    for i in range(q):
        blend(total, 1.0 * (i > 0), W[i : i + 1], 1.0)
    for k in range(n):
        total[0, k] = 1.0 / math.sqrt(total[0, k] + 1e-300)
    for i in range(q):
        for k in range(n):
            V[i, k] = W[i, k] * total[0, k]
    return V


@allocating
def _add_products(K: Array, X: Array, Y: Array) -> None:
    """Add to K's upper triangle the Gram matrix of every row of X times every row of Y."""
    n = X.shape[1]
    for first in range(0, n, _CHUNK):
        part = np.empty((len(K), min(_CHUNK, n - first)))
        for i in range(len(X)):
            for j in range(len(Y)):
                out, x, y = part[i * len(Y) + j], X[i, first:], Y[j, first:]
                for k in range(len(out)):
                    out[k] = x[k] * y[k]
        add_gram(K, part, n > 0)


@allocating
def newton_step(
    coupled: bool,
    P: Array,
    E: Array,
    lqa: Array,
    kept: Array,
    damping: float,
    D: Array,
    W: Array,
    change: Array,
) -> float:
    """The A-step: one Newton step for each response's column of P. D follows to first order.

    Under the LQA the penalty is ½ aᵀ·lqa·a for each column a of A, so the responses are solved
    apart, unless they are classes. For least squares this ends where (3.1) does. Returns about
    the norm of the gradient before the step. `change` is scratch.
    """
    (m, q), n = P.shape, E.shape[1]
    c, together, rows = m - len(lqa), q if coupled else 1, np.empty(m, np.int64)
    gradient, step, hessians = np.empty((q, m)), np.empty((q, m)), np.empty((m, q, m))
    inner_products(gradient, D, E)
    products = np.empty((m, n))
    for a in range(m):
        for b in range(a + 1):
            for k in range(n):
                products[b, k] = E[a, k] * E[b, k]
        inner_products(hessians[a], W, products[: a + 1])

    size, V = together * m, _coupling(W) if coupled else W
    K, x, decrement, every = np.empty((size, size)), np.empty(size), 0.0, True
    for i in range(q):
        every = every and kept[i] > 0.0
    for first in range(0, q, together):
        clear(K)
        if coupled and m:
            _add_products(K, V, E)
            blend(K, 0.0, K, -damping)
            for a in range(m if every else c):  # a shift of all classes changes nothing
                for i in range(q):
                    for other in range(i, q):
                        K[i * m + a, other * m + a] += hessians[a, 0, a] / q
        for i in range(first, first + together):
            at, trace = (i - first) * m, 1e-200
            for a in range(m):
                trace += hessians[a, i, a]
                for b in range(a + 1):
                    K[at + b, at + a] += damping * hessians[a, i, b]
            for a in range(c, m):
                for b in range(c, m):
                    K[at + a, at + b] += lqa[a - c, b - c]
                    gradient[i, a] += lqa[a - c, b - c] * P[b, i]
            for a in range(m):
                K[at + a, at + a] += _JITTER * trace
                x[at + a] = -gradient[i, a]
                if a >= c and kept[i] == 0.0:
                    for b in range(size):
                        K[at + a, b] = K[b, at + a] = b == at + a
                    x[at + a] = 0.0
        solved = eliminate(K, x, size)
        for i in range(first, first + together):
            for a in range(m):
                step[i, a] = x[(i - first) * m + a] if solved else 0.0
            decrement -= damping * dot(step, i, gradient, i) * (hessians[0, i, 0] if m else 0.0)

    multiply(change, step, E, rows)
    mean = np.empty((1, n))
    for first in range(0, q, together):
        longest = _LONGEST_STEP**2
        for i in range(first, first + together):
            far = 0.0
            for k in range(n):
                far += (change[i, k] * change[i, k]) ** 4  # near the largest, and vectorizable
            longest = max(longest, far**0.25)
        length = _LONGEST_STEP / math.sqrt(longest)
        clear(mean)
        for i in range(q if coupled else 0):
            for k in range(n):
                mean[0, k] += V[i, k] * change[i, k]
        for i in range(first, first + together):
            for a in range(m):
                P[a, i] += length * step[i, a]
            for k in range(n):
                D[i, k] += length * (W[i, k] * change[i, k] - V[i, k] * mean[0, k])
    return math.sqrt(abs(decrement))


@entry(MATRIX, INDICES, MATRIX, MATRIX, types.boolean, types.boolean)
def local_curvature(
    design: Array, starts: Array, A: Array, W: Array, coupled: bool, root: bool
) -> tuple[Array, Array, Array]:
    """What the B-step needs: a rotation, and a `Quadratic`'s factors and curvatures.

    The rotation makes the components' curvatures uncorrelated on average, so that each can have
    a Gram matrix of its own, weighted by its own curvature in each row.
    """
    (r, q), (k, n), rows = A.shape, design.shape, np.empty(len(A) + len(W), np.int64)
    rotation, K, turned = np.empty((r, r)), np.empty((r, r)), np.empty((r, q))
    V, shared, u = _coupling(W) if coupled else W, np.empty((r, n)), np.empty((r, n))
    for i in range(q):
        total = 0.0
        for at in range(n):
            total += W[i, at]
        for c in range(r):
            turned[c, i] = A[c, i] * total
    inner_products(K, turned, A)
    if coupled:
        multiply(shared, A, V, rows)
        inner_products(rotation, shared, shared)
        blend(K, 1.0, rotation, -1.0)
    identity(rotation)
    orthogonalize(K, rotation)

    multiply(turned, rotation, A, rows)
    if coupled:
        multiply(shared, turned, V, rows)
    for c in range(r):
        least = _LEAST_COUPLED if coupled else _LEAST_CURVATURE
        spare = max(1.0 - dot(turned, c, turned, c), least) / q  # A may have a zero row
        for i in range(q):
            turned[c, i] = turned[c, i] ** 2 + spare
    multiply(u, turned, W, rows)
    for c in range(r):
        for at in range(n):
            u[c, at] = math.sqrt(abs(u[c, at] - (shared[c, at] ** 2 if coupled else 0.0)))

    factors, curvatures = np.empty((r, k, n if root else k)), np.empty((r, len(starts) - 1))
    for c in range(r):
        G = factors[c]
        if not root:
            clear(G)
            _add_products(G, u[c : c + 1], design)
        for j in range(k):
            for at in range(n if root else 0):
                G[j, at] = u[c, at] * design[j, at]
            for other in range(0 if root else j):
                G[j, other] = G[other, j]
        for g in range(len(starts) - 1):  # Gershgorin's bound on the group's block
            curvatures[c, g] = 1e-100
            for j in range(starts[g], starts[g + 1]):
                total = 0.0
                for other in range(starts[g], starts[g + 1]):
                    total += abs(dot(G, j, G, other) if root else G[j, other])
                curvatures[c, g] = max(curvatures[c, g], total)
    return rotation, factors, curvatures
