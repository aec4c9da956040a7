"""The curvature in B of a loss over cells, in the form that the B-step needs.

In one row of data, the Hessian in the r scores is A·Hessian_eta·Aᵀ. The components are rotated so
that the sum of these over the rows is diagonal, and each row's off-diagonal entries are dropped.
So each component has a Gram matrix of its own, weighted by its own curvature in each row.
"""

import math
from typing import NamedTuple

import numpy as np
from numba import types

from penrrr.core.kernels.cells import add_gram_of_products, class_coupling
from penrrr.core.kernels.jit import INDICES, MATRIX, Array, entry, inlined
from penrrr.core.kernels.linalg import (
    add_scaled,
    clear,
    dot,
    inner_products,
    multiply,
    orthogonalize,
    set_identity,
    vector_sum,
)
from penrrr.core.kernels.quadratic import gram_entry

# The least curvature of a component, as a share of the responses' mean.
_LEAST_SHARE = 1e-9
_LEAST_COUPLED_SHARE = 1e-5  # for classes, where one component has none at all
_LEAST_GROUP_CURVATURE = 1e-100  # because the sweep divides by it


class LocalCurvature(NamedTuple):
    """A rotation of the components, and a `Quadratic`'s arrays for the rotated ones."""

    rotation: Array  # r × r
    grams: Array  # r × k × k, or their square roots, r × k × n
    curvatures: Array  # r × groups


@entry(MATRIX, INDICES, MATRIX, MATRIX, types.boolean, types.boolean)
def local_curvature(
    X: Array, starts: Array, A: Array, W: Array, coupled: bool, is_root: bool
) -> LocalCurvature:
    """The curvature for the predictors X (k × n), given the cells' second derivatives W (q × n).

    `starts` and `is_root` are as in a `Quadratic`, and `coupled` as in `Cells`.
    """
    r, q = A.shape
    k, n = X.shape
    coupling = class_coupling(W, coupled)
    rotation = _decorrelating_rotation(A, W, coupling)
    rotated_A = np.empty((r, q))
    multiply(rotated_A, rotation, A)
    sqrt_w = _sqrt_row_curvatures(rotated_A, W, coupling)

    grams = np.empty((r, k, n if is_root else k))
    curvatures = np.empty((r, len(starts) - 1))
    for c in range(r):
        G = grams[c]
        if is_root:
            for j in range(k):
                for row in range(n):
                    G[j, row] = sqrt_w[c, row] * X[j, row]
        else:
            clear(G)
            add_gram_of_products(G, sqrt_w[c : c + 1], X)
            for j in range(k):
                for other in range(j):
                    G[j, other] = G[other, j]
        for g in range(len(starts) - 1):
            curvatures[c, g] = _gershgorin_bound(G, is_root, starts[g], starts[g + 1])
    return LocalCurvature(rotation, grams, curvatures)


@inlined
def _decorrelating_rotation(A: Array, W: Array, coupling: Array) -> Array:
    """The eigenvectors, as rows, of the scores' Hessian summed over the rows of data."""
    r, q = A.shape
    weighted_A = np.empty((r, q))
    for i in range(q):
        total = vector_sum(W[i])
        for c in range(r):
            weighted_A[c, i] = A[c, i] * total
    hessian = np.empty((r, r))
    inner_products(hessian, weighted_A, A)
    if len(coupling) > 0:
        score_coupling = np.empty((r, W.shape[1]))
        multiply(score_coupling, A, coupling)
        coupled_part = np.empty((r, r))
        inner_products(coupled_part, score_coupling, score_coupling)
        add_scaled(hessian, -1.0, coupled_part)
    rotation = np.empty((r, r))
    set_identity(rotation)
    orthogonalize(hessian, rotation)
    return rotation


@inlined
def _sqrt_row_curvatures(A: Array, W: Array, coupling: Array) -> Array:
    """The square root of each component's curvature in each row of data, r × n."""
    r, q = A.shape
    n = W.shape[1]
    coupled = len(coupling) > 0
    least_share = _LEAST_COUPLED_SHARE if coupled else _LEAST_SHARE
    shares = np.empty((r, q))  # of each response's curvature in each component's
    for c in range(r):
        # A row of A may be zero. What it lacks of length 1 is spread over all responses.
        spread = max(1.0 - dot(A, c, A, c), least_share) / q
        for i in range(q):
            shares[c, i] = A[c, i] ** 2 + spread
    out = np.empty((r, n))
    multiply(out, shares, W)
    if coupled:
        score_coupling = np.empty((r, n))
        multiply(score_coupling, A, coupling)
        for c in range(r):
            for row in range(n):
                out[c, row] -= score_coupling[c, row] ** 2
    for c in range(r):
        for row in range(n):
            out[c, row] = math.sqrt(abs(out[c, row]))
    return out


@inlined
def _gershgorin_bound(G: Array, is_root: bool, first: int, last: int) -> float:
    """A bound on the eigenvalues of G[first:last, first:last]: its largest absolute row sum."""
    bound = _LEAST_GROUP_CURVATURE
    for i in range(first, last):
        total = 0.0
        for j in range(first, last):
            total += abs(gram_entry(G, is_root, i, j))
        bound = max(bound, total)
    return bound
