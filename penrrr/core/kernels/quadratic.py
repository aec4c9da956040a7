"""The smooth part of the objective in B, on a working set of k columns: ½ tr(B G Bᵀ) − tr(T Bᵀ).

Matrices are the paper's transposed, so that the long axis is the contiguous one: B and T are r × k.
The solver keeps H = B·factors up to date, and reads its gradient from that.
"""

from typing import NamedTuple

from numba import types

from penrrr.core.kernels.jit import INDICES, MATRIX, STACK, VECTOR, Array, inner
from penrrr.core.kernels.linalg import accumulate, blend, inner_products


class Quadratic(NamedTuple):
    """G, by one factor for all components (least squares) or by one for each (likelihoods)."""

    factors: Array  # 1 or r × k × any: G itself, or with `root` an L such that G = L Lᵀ
    root: bool  # for more columns than rows, where L is the smaller
    curvatures: Array  # 1 or r × groups: v such that each group's block of G is at most v·I
    ridges: Array  # of each group; not included in G
    starts: Array  # group g holds columns starts[g] to starts[g + 1]


QUADRATIC = types.NamedTuple((STACK, types.boolean, MATRIX, VECTOR, INDICES), Quadratic)


@inner
def add_change(factors: Array, H: Array, D: Array, columns: Array, count: int) -> None:
    """Bring H up to date with a change D in the first `count` of these columns of B."""
    share = len(H) // len(factors)
    for f in range(len(factors)):
        first, last = f * share, (f + 1) * share
        accumulate(H[first:last], D[first:last], factors[f], columns, count)


@inner
def times_gram(factors: Array, root: bool, H: Array, out: Array) -> None:
    """out ← B·G, from B's H."""
    share = len(H) // len(factors)
    for f in range(len(factors) if root else 0):
        first, last = f * share, (f + 1) * share
        inner_products(out[first:last], H[first:last], factors[f])
    if not root:
        blend(out, 0.0, H, 1.0)


@inner
def group_squares(X: Array, starts: Array, out: Array) -> None:
    """Each group's sum of squares. `out` has room for a number per column."""
    for j in range(X.shape[1]):
        out[j] = 0.0
    for c in range(len(X)):
        for j in range(X.shape[1]):
            out[j] += X[c, j] * X[c, j]
    for g in range(len(starts) - 1 if len(starts) <= X.shape[1] else 0):
        total = 0.0
        for j in range(starts[g], starts[g + 1]):
            total += out[j]
        out[g] = total
