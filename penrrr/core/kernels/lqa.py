"""The paper's (3.5): the ridge regression that the local quadratic approximation (LQA) gives.

The paper's B = (XᵀX + Σ / 2)⁻¹·XᵀYA is here, divided by n and transposed,

    B = T·(G + diag(weights))⁻¹,

on the active columns. The weights are the paper's Σ / 2n, because the loss here is RSS / 2n where
the paper's is RSS, and so the penalty here is the paper's over 2n.
See `quadratic` for G, H and T, and `group_penalty` for `lqa_weights`.
"""

import math
from typing import NamedTuple

import numpy as np

from penrrr.core.kernels.cholesky import cholesky_in_place, cholesky_solve
from penrrr.core.kernels.group_penalty import is_active
from penrrr.core.kernels.jit import Array, allocating, inlined, inner, uintp
from penrrr.core.kernels.lapack import add_gram
from penrrr.core.kernels.linalg import add_scaled, clear, dot, set_identity
from penrrr.core.kernels.quadratic import (
    Quadratic,
    components_of,
    compute_BG,
    compute_H,
    quadratic_form,
)

# G may be singular and a weight zero, so each weight is raised by a share of its group's curvature.
_JITTER = 1e-11
_WOODBURY_JITTER = 1e-5  # larger, because there the weights are inverted


class LqaSystem(NamedTuple):
    """G + diag(weights) on the active columns, factorized for each G.

    Where G = L·Lᵀ is given by L, the smaller I + Lᵀ·diag(weights)⁻¹·L is factorized instead, for
    Woodbury's identity.
    """

    choleskys: Array  # (1 or r) × size × size, or none at all if there is no system
    columns: Array  # the columns that were active when it was made
    inverse_weights: Array  # (1 or r) × k: for Woodbury's identity; 0 in the other columns


@allocating
def no_system() -> LqaSystem:
    """An empty system, which stands for none."""
    return LqaSystem(np.empty((0, 0, 0)), np.empty(0, np.int64), np.empty((0, 0)))


@inner
def is_factorized(system: LqaSystem) -> bool:
    return len(system.choleskys) > 0


@allocating
def factorize(quadratic: Quadratic, weights: Array) -> LqaSystem:
    """The system for these `lqa_weights`, or `no_system` if it is not positive definite."""
    grams, is_root, curvatures, _, starts = quadratic
    n_grams, k, width = grams.shape
    columns = np.empty(k, np.int64)
    groups = np.empty(k, np.int64)  # the group of each of those columns
    n_active = 0
    for g in range(len(starts) - 1):
        for j in range(starts[g], starts[g + 1]):
            if is_active(weights[j]):
                columns[n_active] = j
                groups[n_active] = g
                n_active += 1
    columns = columns[:n_active]

    size = width if is_root else n_active
    choleskys = np.empty((n_grams, size, size))
    inverse_weights = np.empty((n_grams, k))
    clear(inverse_weights)
    for gram in range(n_grams):
        G = grams[gram]
        K = choleskys[gram]
        if is_root:
            scaled_root = np.empty((n_active, width))  # diag(weights)^(−1/2)·L
            for a in range(n_active):
                j = columns[a]
                jitter = _WOODBURY_JITTER * curvatures[gram, groups[a]]
                inverse_weights[gram, j] = 1.0 / (weights[j] + jitter)
                multiplier = math.sqrt(inverse_weights[gram, j])
                for i in range(width):
                    scaled_root[a, i] = multiplier * G[j, i]
            set_identity(K)
            add_gram(K, scaled_root, of_rows=np.bool_(False))
        else:
            for a in range(n_active):
                j = columns[a]
                for b in range(uintp(a), uintp(n_active)):
                    K[a, b] = G[j, uintp(columns[b])]
                K[a, a] += weights[j] + _JITTER * curvatures[gram, groups[a]]
        if not cholesky_in_place(K):
            return no_system()
    return LqaSystem(choleskys, columns, inverse_weights)


@allocating
def lqa_step(
    quadratic: Quadratic, system: LqaSystem, weights: Array, T: Array, B: Array, H: Array
) -> None:
    """The paper's (3.5), taken as a step from B so that an old system can serve. H follows B.

    With K = G + diag(weights), the step is (T − B·K)·K⁻¹, which ends at T·K⁻¹. A system made for
    earlier weights still gives a direction of descent, and the best length along it is taken.
    """
    grams, is_root = quadratic.grams, quadratic.is_root
    r, k = B.shape

    BG = np.empty((r, k))
    compute_BG(BG, H, grams, is_root)
    descent = np.empty((r, k))  # T − B·K, the negative gradient
    for c in range(r):
        for j in range(k):
            BK = BG[c, j] + weights[j] * B[c, j]
            descent[c, j] = T[c, j] - BK if is_active(weights[j]) else 0.0

    step = np.empty((r, k))  # descent·K⁻¹
    if is_root:
        _solve_by_woodbury(step, descent, system, grams)
    else:
        _solve_directly(step, descent, system)
    for c in range(r):
        for j in range(k):
            step[c, j] = step[c, j] if is_active(weights[j]) else 0.0  # a zero group stays zero

    step_H = np.empty(H.shape)
    compute_H(step_H, step, grams)
    slope = 0.0
    curvature = quadratic_form(step, step_H, is_root)
    for c in range(r):
        slope += dot(step, c, descent, c)
        for j in range(k):
            curvature += weights[j] * step[c, j] * step[c, j]
    length = slope / curvature if curvature > 0.0 else 0.0  # 1 if the system is fresh
    add_scaled(B, length, step)
    add_scaled(H, length, step_H)


@allocating
def _solve_each(X: Array, choleskys: Array) -> None:
    """Solve for each component's row of X in place, with the Cholesky factor that serves it."""
    for gram in range(len(choleskys)):
        rows = components_of(gram, len(choleskys), len(X))
        cholesky_solve(choleskys[gram], X[rows])


@inlined
def _solve_directly(out: Array, X: Array, system: LqaSystem) -> None:
    """out ← X·K⁻¹ in the system's columns, and 0 in the others."""
    columns = system.columns
    packed = np.empty((len(X), len(columns)))
    for c in range(len(X)):
        for a in range(len(columns)):
            packed[c, a] = X[c, uintp(columns[a])]
    _solve_each(packed, system.choleskys)
    clear(out)
    for c in range(len(X)):
        for a in range(len(columns)):
            out[c, uintp(columns[a])] = packed[c, a]


@inlined
def _solve_by_woodbury(out: Array, X: Array, system: LqaSystem, roots: Array) -> None:
    """out ← X·K⁻¹ = (X − X·Ω·L·(I + Lᵀ·Ω·L)⁻¹·Lᵀ)·Ω, where Ω holds the inverse weights."""
    r, k = X.shape
    scaled = np.empty((r, k))
    _times_inverse_weights(scaled, X, system.inverse_weights)
    solved = np.empty((r, roots.shape[2]))
    compute_H(solved, scaled, roots)  # times L
    _solve_each(solved, system.choleskys)
    correction = np.empty((r, k))
    compute_BG(correction, solved, roots, np.bool_(True))  # times Lᵀ
    for c in range(r):
        for j in range(k):
            out[c, j] = X[c, j] - correction[c, j]
    _times_inverse_weights(out, out, system.inverse_weights)


@inner
def _times_inverse_weights(out: Array, X: Array, inverse_weights: Array) -> None:
    """out ← X·Ω, where each component takes the diagonal Ω of the G that serves it."""
    is_shared = len(inverse_weights) == 1
    for c in range(len(X)):
        diagonal = inverse_weights[0] if is_shared else inverse_weights[c]
        for j in range(X.shape[1]):
            out[c, j] = X[c, j] * diagonal[j]
