"""A sweep of coordinate descent over B's groups. See `quadratic` for G, H and T.

With the other groups fixed, and v its curvature, group g minimizes

    v·‖b‖² / 2 − ⟨target, b⟩ + P(‖b‖) + ridge·‖b‖² / 2,  where  target = (T − B·G + v·B)_g.

So b is a multiple of the target, and `threshold` gives its norm.

H takes several changed columns nearly as fast as one. So the groups are taken in *blocks* of a few
columns. Within a block, a group's change is passed on only to the targets of the groups after it.
"""

import math
from typing import NamedTuple

import numpy as np

from penrrr.core.kernels.group_penalty import GroupPenalty
from penrrr.core.kernels.jit import Array, allocating, inlined, inner, uintp
from penrrr.core.kernels.lanes import aligned_zeros
from penrrr.core.kernels.linalg import add_rows, dot_rows, fill_vector, products_with_rows
from penrrr.core.kernels.quadratic import Quadratic, components_of
from penrrr.core.kernels.thresholds import (
    Shape,
    derivative,
    entry_threshold,
    is_bridge,
    piecewise_threshold,
    reciprocal,
    threshold,
)
from penrrr.core.kernels.tiles import expect_short_loops, subtract_eight

_BLOCK = 8  # columns, as many as `subtract_eight` takes; a wider group is a block by itself
# Where G is given by its square root, each pair of a block's columns costs a product. So with fewer
# components than this for each G, blocks are half as wide.
_MANY_COMPONENTS = 8
_LEAST_SQUARE = 1e-308  # the reciprocal of a smaller one would overflow

# For a group whose components differ in curvature:
_NEAR_ZERO = 1e-6  # a zero group sets out from this share of its unpenalized norm
_MOST_ITERATIONS = 8
_SETTLED = 0.25  # the iterations end once the norm changes by at most this share


class SweepScratch(NamedTuple):
    """The arrays that a sweep works in. Most are about the block at hand."""

    groups: Array  # _BLOCK integers: begins with its groups
    columns: Array  # k integers: begins with its columns
    column_groups: Array  # k integers: begins with the group of each of those
    targets: Array  # r × k or more: begins with their targets
    couplings: Array  # (1 or r) × _BLOCK × _BLOCK: each G's entries between them
    target_squares: Array  # 1 or r: one target's sum of squares, in the components of each G
    multipliers: Array  # 1 or r: its group's new value over it, in the same components
    change: Array  # r × k: in the block's columns, how B has changed


@allocating
def new_sweep_scratch(n_grams: int, r: int, k: int) -> SweepScratch:
    """The arrays for a B of r × k, and a `Quadratic` with so many Gram matrices."""
    return SweepScratch(
        groups=np.empty(_BLOCK, np.int64),
        columns=np.empty(k, np.int64),
        column_groups=np.empty(k, np.int64),
        targets=aligned_zeros(r, k),
        couplings=aligned_zeros(n_grams * _BLOCK, _BLOCK).reshape((n_grams, _BLOCK, _BLOCK)),
        target_squares=np.empty(n_grams),
        multipliers=np.empty(n_grams),
        change=np.empty((r, k)),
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
    expect_short_loops()
    grams, starts = quadratic.grams, quadratic.starts
    groups, columns, column_groups = scratch.groups, scratch.columns, scratch.column_groups
    has_few_components = len(B) < _MANY_COMPONENTS * len(grams)
    most_columns = _BLOCK // 2 if quadratic.is_root and has_few_components else _BLOCK
    is_plain = len(grams) == 1 and not is_bridge(penalty.shape)
    g = 0
    while g < len(penalty.lams):
        n_groups = n_columns = np.int64(0)
        while g < len(penalty.lams):
            if norms[uintp(g)] != 0.0 or not violations[uintp(g)] <= 0.0:
                first, end = starts[uintp(g)], starts[uintp(g + 1)]
                if n_groups > 0 and n_columns + end - first > most_columns:
                    break
                groups[uintp(n_groups)] = g
                n_groups += 1
                for j in range(first, end):
                    columns[uintp(n_columns)] = j
                    column_groups[uintp(n_columns)] = g
                    n_columns += 1
            g += 1

        block = columns[:n_columns]
        _block_targets(quadratic, groups[:n_groups], block, T, B, H, scratch)
        if is_plain and n_groups == n_columns:
            _minimize_columns(quadratic, penalty, n_groups, B, norms, scratch)
        else:
            place = np.int64(0)
            for a in range(n_groups):
                _minimize_group(
                    quadratic, penalty, groups[a], place, B, norms, scratch, a + 1 < n_groups
                )
                place += starts[groups[a] + 1] - starts[groups[a]]
        for gram in range(len(grams)):
            rows = components_of(gram, len(grams), len(H))
            add_rows(H[rows], scratch.change[rows], grams[gram], block, np.int64(0))


@inlined
def _block_targets(
    quadratic: Quadratic,
    groups: Array,
    columns: Array,
    T: Array,
    B: Array,
    H: Array,
    scratch: SweepScratch,
) -> None:
    """Fill the scratch's `couplings` for a block, and its `targets` with T − B·G + v·B."""
    grams, is_root, curvatures, _, _ = quadratic
    targets, couplings = scratch.targets, scratch.couplings
    zero = np.int64(0)
    for gram in range(len(grams)):
        G = grams[gram]
        if is_root:
            rows = components_of(gram, len(grams), len(B))
            products_with_rows(targets[rows], zero, H[rows], G, columns, zero)
            if len(groups) > 1:
                dot_rows(couplings[gram], zero, G, columns[:-1], G, columns, zero)
        elif len(groups) > 1:
            for a in range(len(columns)):
                for b in range(uintp(a + 1), uintp(len(columns))):
                    couplings[gram, a, b] = G[uintp(columns[a]), uintp(columns[b])]

    BG = targets if is_root else H
    for c in range(len(B)):
        own_curvatures = curvatures[c if len(grams) > 1 else 0]
        for a in range(len(columns)):
            j = uintp(columns[a])
            v = own_curvatures[uintp(scratch.column_groups[a])]
            targets[c, a] = T[c, j] - BG[c, uintp(a) if is_root else j] + v * B[c, j]


@inlined
def _minimize_columns(
    quadratic: Quadratic,
    penalty: GroupPenalty,
    count: int,
    B: Array,
    norms: Array,
    scratch: SweepScratch,
) -> None:
    """`_minimize_group` for a whole block, in the usual case: one G, no wide group and no bridge.

    Each column waits for the one before it, and that wait is most of the time. So the division is
    done beside the square root, and the next target's squares are summed as soon as it is known.
    """
    _, lams, ridges, shape = penalty
    targets, change = scratch.targets, scratch.change
    square = 0.0
    for c in range(len(B)):
        square += targets[c, 0] * targets[c, 0]
    for at in range(uintp(count)):
        g, j = uintp(scratch.groups[at]), uintp(scratch.columns[at])
        z = math.sqrt(square)
        multiplier = 0.0
        if norms[g] != 0.0 or not z <= lams[g]:
            norm = piecewise_threshold(z, quadratic.curvatures[0, g] + ridges[g], lams[g], shape)
            norms[g] = norm
            multiplier = norm * (z * reciprocal(square)) if square > _LEAST_SQUARE else 0.0

        couplings = scratch.couplings[0, at]
        after = min(at + uintp(1), uintp(count - 1))  # the last column's is not used
        square = 0.0
        for c in range(len(B)):
            new = multiplier * targets[c, at]
            step = new - B[c, j]
            next_target = targets[c, after] - step * couplings[after]
            square += next_target * next_target
            subtract_eight(targets[c], step, couplings)
            change[c, j] = step
            B[c, j] = new


@inlined
def _minimize_group(
    quadratic: Quadratic,
    penalty: GroupPenalty,
    group: int,
    place: int,
    B: Array,
    norms: Array,
    scratch: SweepScratch,
    has_followers: bool,
) -> None:
    """Give one group its minimizer. Its columns are at this place in the block."""
    curvatures = quadratic.curvatures
    starts, lams, ridges, shape = penalty
    _, _, _, targets, couplings, target_squares, multipliers, change = scratch
    is_shared = len(curvatures) == 1
    g = uintp(group)
    first = uintp(starts[g])
    width = uintp(starts[group + 1] - starts[g])
    at = uintp(place)

    total = 0.0
    for i in range(width):
        for c in range(len(B)):
            total += targets[c, at + i] * targets[c, at + i]
    z = math.sqrt(total)

    v = curvatures[0, g] + ridges[g]
    if z == 0.0 or (norms[g] == 0.0 and z <= entry_threshold(lams[g], v, shape)):
        norms[g] = 0.0
        fill_vector(multipliers, 0.0)
    elif is_shared:
        norms[g] = threshold(z, v, lams[g], shape)
        multipliers[0] = norms[g] / z
    else:
        for c in range(len(B)):
            target_squares[c] = 0.0
            for i in range(width):
                target_squares[c] += targets[c, at + i] ** 2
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

    for i in range(width):
        for c in range(len(B)):
            new = multipliers[0 if is_shared else c] * targets[c, at + i]
            change[c, first + i] = new - B[c, first + i]
            B[c, first + i] = new
    if has_followers:
        for i in range(width):
            _pass_on(targets, change, first + i, couplings, at + i)


@inlined
def _pass_on(targets: Array, change: Array, column: int, couplings: Array, place: int) -> None:
    """Take the change in one column of B, at this place in the block, from the later targets.

    The earlier targets are spoilt, but they have been used.
    """
    for c in range(len(targets)):
        gram = c if len(couplings) > 1 else 0
        subtract_eight(targets[c], change[c, column], couplings[uintp(gram), place])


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
