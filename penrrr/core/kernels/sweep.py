"""A sweep of coordinate descent over B's groups. See `quadratic` for G, H and T.

With the other groups fixed, and v its curvature, group g minimizes

    v·‖b‖² / 2 − ⟨target, b⟩ + P(‖b‖) + ridge·‖b‖² / 2,  where  target = (T − B·G + v·B)_g.

So b is a multiple of the target, and `threshold` gives its norm.
"""

import math
from typing import NamedTuple

import numpy as np

from penrrr.core.kernels.group_penalty import GroupPenalty
from penrrr.core.kernels.jit import Array, allocating, inlined, inner, uintp
from penrrr.core.kernels.linalg import ROWS_AT_ONCE, add_rows, clear, fill_vector, row_products
from penrrr.core.kernels.quadratic import Quadratic, components_of, gram_entry
from penrrr.core.kernels.thresholds import Shape, derivative, entry_threshold, threshold

# For a group whose components differ in curvature:
_NEAR_ZERO = 1e-6  # a zero group sets out from this share of its unpenalized norm
_MOST_ITERATIONS = 8
_SETTLED = 0.25  # the iterations end once the norm changes by at most this share


class SweepScratch(NamedTuple):
    """The arrays that a sweep works in.

    H takes four changed columns as fast as one. So up to three are left *pending*: they are in B
    and not yet in H.
    """

    targets: Array  # r × k: in the columns of the group at hand, its target
    target_squares: Array  # 1 or r: that target's sum of squares, in the components of each G
    multipliers: Array  # 1 or r: the group's new value over its target, in the same components
    BG_column: Array  # r: one column of H·Lᵀ, where G is given by its square root L
    change: Array  # r × k: how the sweep has changed B
    pending: Array  # k + 3 integers: begins with the pending columns


@allocating
def new_sweep_scratch(n_grams: int, r: int, k: int) -> SweepScratch:
    """The arrays for a B of r × k, and a `Quadratic` with so many Gram matrices."""
    return SweepScratch(
        targets=np.empty((r, k)),
        target_squares=np.empty(n_grams),
        multipliers=np.empty(n_grams),
        BG_column=np.empty(r),
        change=np.empty((r, k)),
        pending=np.zeros(k + ROWS_AT_ONCE - 1, np.int64),
    )


@inner
def threshold_sweep(
    quadratic: Quadratic,
    penalty: GroupPenalty,
    T: Array,
    B: Array,
    H: Array,
    norms: Array,
    violations: Array,
    scratch: SweepScratch,
) -> None:
    """Give each group in turn its minimizer, which makes exact zeros and lets a group return.

    B, H and `norms` are updated. `violations` are from `optimality_residual`: a zero group that
    was optimal then is passed over.
    """
    grams, curvatures = quadratic.grams, quadratic.curvatures
    starts, lams, ridges, shape = penalty
    targets, target_squares, multipliers, _, change, pending = scratch
    is_shared = len(grams) == 1
    clear(change)
    n_pending = np.int64(0)
    for g in range(len(lams)):
        if norms[g] == 0.0 and violations[g] <= 0.0:
            continue
        z = _group_target(quadratic, g, T, B, H, scratch, n_pending)
        v = curvatures[0, g] + ridges[g]
        if norms[g] == 0.0 and z <= entry_threshold(lams[g], v, shape):
            continue

        if is_shared:
            norms[g] = threshold(z, v, lams[g], shape)
            multipliers[0] = norms[g] / z if norms[g] > 0.0 else 0.0
        elif z > 0.0:
            least_norm = _NEAR_ZERO * z / v
            norms[g] = _uneven_threshold(
                multipliers,
                target_squares,
                curvatures[:, g],
                ridges[g],
                lams[g],
                shape,
                norms[g],
                least_norm,
            )
        else:
            norms[g] = 0.0
            fill_vector(multipliers, 0.0)

        for j in range(uintp(starts[g]), uintp(starts[g + 1])):
            for c in range(uintp(len(B))):
                multiplier = multipliers[0] if is_shared else multipliers[c]
                new = multiplier * targets[c, j]
                change[c, j] = new - B[c, j]
                B[c, j] = new
            pending[uintp(n_pending)] = j
            n_pending += 1
        if n_pending >= ROWS_AT_ONCE:
            _add_pending(H, change, grams, pending[:n_pending])
            n_pending = np.int64(0)
    _add_pending(H, change, grams, pending[:n_pending])


@inlined
def _add_pending(H: Array, change: Array, grams: Array, columns: Array) -> None:
    """Bring H up to date with the change in these columns of B."""
    for gram in range(len(grams)):
        rows = components_of(gram, len(grams), len(H))
        add_rows(H[rows], change[rows], grams[gram], columns)


@inlined
def _group_target(
    quadratic: Quadratic,
    g: int,
    T: Array,
    B: Array,
    H: Array,
    scratch: SweepScratch,
    n_pending: int,
) -> float:
    """Fill the scratch's `targets` and `target_squares` for group g. Returns the target's norm."""
    grams, is_root, curvatures, _, starts = quadratic
    targets, target_squares, _, BG_column, change, pending = scratch
    j0, j1, j2 = uintp(pending[0]), uintp(pending[1]), uintp(pending[2])
    total = 0.0
    for gram in range(len(grams)):
        G = grams[gram]
        v = curvatures[gram, g]
        rows = components_of(gram, len(grams), len(B))
        squares = 0.0
        for j in range(uintp(starts[g]), uintp(starts[g + 1])):
            # G's entries between this column and the pending ones, whose change H lacks.
            g0 = gram_entry(G, is_root, j, j0) if n_pending > 0 else 0.0
            g1 = gram_entry(G, is_root, j, j1) if n_pending > 1 else 0.0
            g2 = gram_entry(G, is_root, j, j2) if n_pending > 2 else 0.0
            if is_root:
                row_products(BG_column[rows], H[rows], G[j])
            for c in range(uintp(rows.start), uintp(rows.stop)):
                BG = BG_column[c] if is_root else H[c, j]
                BG += g0 * change[c, j0] + g1 * change[c, j1] + g2 * change[c, j2]
                target = T[c, j] - BG + v * B[c, j]
                targets[c, j] = target
                squares += target * target
        target_squares[gram] = squares
        total += squares
    return math.sqrt(total)


@inner
def _uneven_threshold(
    multipliers: Array,
    target_squares: Array,
    curvatures: Array,
    ridge: float,
    lam: float,
    shape: Shape,
    norm: float,
    least_norm: float,
) -> float:
    """One group's minimizer where each component has its own curvature. Returns its norm.

    It is then not a multiple of the target: each component has its own, put in `multipliers`. From
    the group's present norm, this alternates between the direction that suits a norm and the best
    norm in that direction. The three arrays are r long.
    """
    inverse_length = 1.0
    for _ in range(_MOST_ITERATIONS):
        previous = norm if norm > least_norm else least_norm
        penalty_slope = ridge * previous + derivative(previous, lam, shape)

        # At that norm, component c is its target over curvatures[c] + penalty_slope / previous.
        # Only the direction matters, so the first component's multiplier is made 1.
        first_divisor = curvatures[0] * previous + penalty_slope
        squared_length = 0.0
        target_along = 0.0
        curvature_along = 0.0
        for c in range(len(curvatures)):
            multiplier = first_divisor / (curvatures[c] * previous + penalty_slope)
            multipliers[c] = multiplier
            target_along += target_squares[c] * multiplier
            squared_length += target_squares[c] * multiplier * multiplier
            curvature_along += target_squares[c] * multiplier * multiplier * curvatures[c]

        inverse_length = 1.0 / math.sqrt(squared_length)
        z = target_along * inverse_length
        v = curvature_along * inverse_length * inverse_length + ridge
        norm = threshold(z, v, lam, shape)
        stays_zero = norm == 0.0 and previous == least_norm
        if stays_zero or abs(norm - previous) <= _SETTLED * norm:
            break
    for c in range(len(curvatures)):
        multipliers[c] *= norm * inverse_length
    return norm
