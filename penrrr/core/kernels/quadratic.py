"""The smooth part of the objective in B, for a fixed A: ½·tr(B·G·Bᵀ) − tr(T·Bᵀ).

For least squares, G (k × k) is the paper's XᵀX / n, and T (r × k) is its XᵀYA / n, transposed.

The solver keeps H = B·G up to date as B changes, and reads the gradient B·G − T from that. Where G
is given by a square root L, with G = L·Lᵀ, it keeps H = B·L instead.
"""

from typing import NamedTuple

from numba import types

from penrrr.core.kernels.jit import INDICES, MATRIX, STACK, VECTOR, Array, inlined, inner
from penrrr.core.kernels.linalg import add_product, clear, copy, dot, inner_products


class Quadratic(NamedTuple):
    """G and its groups. Least squares has one G; a likelihood has one for each component of B."""

    grams: Array  # (1 or r) × k × width: each G itself, or its square root L
    is_root: bool  # whether `grams` holds L, which is the smaller if there are few rows of data
    curvatures: Array  # (1 or r) × groups: a v such that the group's block of G is at most v·I
    ridges: Array  # groups: the ridge on each, which G does not include
    starts: Array  # groups + 1: group g holds the columns from starts[g] up to starts[g + 1]


QUADRATIC = types.NamedTuple((STACK, types.boolean, MATRIX, VECTOR, INDICES), Quadratic)


@inlined
def components_of(gram: int, n_grams: int, r: int) -> slice:
    """The rows of B that grams[gram] serves: all of them, or only its own."""
    if n_grams == 1:
        return slice(0, r)
    return slice(gram, gram + 1)


@inlined
def gram_entry(G: Array, is_root: bool, i: int, j: int) -> float:
    """Entry (i, j) of G, which may be given by its square root."""
    return dot(G, i, G, j) if is_root else G[i, j]


@inner
def update_H(H: Array, change: Array, grams: Array) -> None:
    """Bring H up to date with a change (r × k) in B."""
    for gram in range(len(grams)):
        rows = components_of(gram, len(grams), len(H))
        add_product(H[rows], change[rows], grams[gram])


@inner
def compute_H(H: Array, B: Array, grams: Array) -> None:
    """H ← B·G, or B·L where `grams` holds square roots."""
    clear(H)
    update_H(H, B, grams)


@inner
def compute_BG(BG: Array, H: Array, grams: Array, is_root: bool) -> None:
    """BG ← B·G, from B's H."""
    if is_root:
        for gram in range(len(grams)):
            rows = components_of(gram, len(grams), len(H))
            inner_products(BG[rows], H[rows], grams[gram])
    else:
        copy(BG, H)


@inner
def quadratic_form(B: Array, H: Array, is_root: bool) -> float:
    """tr(B·G·Bᵀ), from B and its H."""
    left = H if is_root else B
    total = 0.0
    for c in range(len(B)):
        total += dot(left, c, H, c)
    return total


@inner
def quadratic_loss(B: Array, H: Array, T: Array, is_root: bool) -> float:
    """½·tr(B·G·Bᵀ) − tr(T·Bᵀ), which is the loss less its value at B = 0."""
    total = 0.5 * quadratic_form(B, H, is_root)
    for c in range(len(B)):
        total -= dot(T, c, B, c)
    return total
