"""The penalty on B's groups of columns, and the test of optimality under it.

Throughout, norms[g] is ‖B_g‖, the norm of group g's columns of B. A group is *active* if that is
not zero. An array of norms is k long, and only its first entries, one for each group, count.
"""

import math
from typing import NamedTuple

from penrrr.core.kernels.jit import Array, inlined, inner
from penrrr.core.kernels.linalg import fill_vector
from penrrr.core.kernels.thresholds import (
    Shape,
    derivative,
    entry_threshold,
    is_bridge,
    piecewise_derivative,
    piecewise_value,
    value,
)

# The LQA weight that marks a column of a zero group. Any other weight is at least zero.
_INACTIVE = -1.0


class GroupPenalty(NamedTuple):
    """The sum over groups g of P(‖B_g‖; lams[g]) + ridges[g]·‖B_g‖² / 2."""

    starts: Array  # groups + 1: group g holds the columns from starts[g] up to starts[g + 1]
    lams: Array  # groups
    ridges: Array  # groups
    shape: Shape  # which P it is


@inlined
def sum_by_group(values: Array, starts: Array) -> None:
    """Given a value for each column, put each group's sum in the first entries."""
    n_groups = len(starts) - 1
    if n_groups < starts[n_groups]:  # otherwise each column is a group
        for g in range(n_groups):
            total = 0.0
            for j in range(starts[g], starts[g + 1]):
                total += values[j]
            values[g] = total


@inner
def group_squares(out: Array, X: Array, starts: Array) -> None:
    """out[g] ← the sum of squares of group g's columns of X. `out` needs an entry per column."""
    fill_vector(out, 0.0)
    for i in range(len(X)):
        for j in range(X.shape[1]):
            out[j] += X[i, j] * X[i, j]
    sum_by_group(out, starts)


@inner
def group_norms(out: Array, X: Array, starts: Array) -> None:
    """out[g] ← the norm of group g's columns of X. `out` needs an entry per column."""
    group_squares(out, X, starts)
    for g in range(len(starts) - 1):
        out[g] = math.sqrt(out[g])


@inner
def total_penalty(penalty: GroupPenalty, norms: Array) -> float:
    """The penalty's value, with the ridge's."""
    _, lams, ridges, shape = penalty
    total = 0.0
    if is_bridge(shape):
        for g in range(len(lams)):
            if norms[g] > 0.0:
                total += value(norms[g], lams[g], shape)
    else:
        for g in range(len(lams)):
            total += piecewise_value(norms[g], lams[g], shape)
    for g in range(len(lams)):
        total += 0.5 * ridges[g] * norms[g] * norms[g]
    return total


@inner
def lqa_weights(weights: Array, penalty: GroupPenalty, norms: Array) -> int:
    """Fill `weights` (k) with the diagonal that (3.5) adds to G. Returns the active columns' count.

    That is P′(‖B_g‖) / ‖B_g‖ plus the ridge in the columns of an active group, and negative in
    the others. So the penalty's gradient in any column j is weights[j]·B[:, j].
    """
    starts, lams, ridges, shape = penalty
    n_groups = len(lams)
    if is_bridge(shape):
        for g in range(n_groups):
            weights[g] = derivative(norms[g], lams[g], shape) if norms[g] > 0.0 else 0.0
    else:
        for g in range(n_groups):
            weights[g] = piecewise_derivative(norms[g], lams[g], shape)
    for g in range(n_groups):
        weight = ridges[g] + weights[g] / norms[g]
        weights[g] = weight if norms[g] > 0.0 else _INACTIVE

    if n_groups < len(weights):  # from the end, so that no group's is overwritten before its turn
        for g in range(n_groups - 1, -1, -1):
            fill_vector(weights[starts[g] : starts[g + 1]], weights[g])
    n_active = 0
    for j in range(len(weights)):
        n_active += weights[j] != _INACTIVE
    return n_active


@inlined
def is_active(weight: float) -> bool:
    """Whether the column with this one of the `lqa_weights` belongs to an active group."""
    return weight >= 0.0


@inner
def gradient_limits(limits: Array, penalty: GroupPenalty, norms: Array, curvatures: Array) -> None:
    """Fill `limits` with the largest gradient norm that each group can have at an optimum.

    That is 0 for an active group, and its entry threshold for a zero one. `curvatures` is as in a
    `Quadratic`.
    """
    _, lams, ridges, shape = penalty
    if not is_bridge(shape):  # no other entry threshold depends on the curvature
        for g in range(len(lams)):
            lam = lams[g]
            limits[g] = 0.0 if norms[g] > 0.0 else lam
        return
    for g in range(len(lams)):
        curvature = curvatures[0, g]
        for gram in range(1, len(curvatures)):
            if curvatures[gram, g] > curvature:
                curvature = curvatures[gram, g]
        if norms[g] > 0.0:
            limits[g] = 0.0
        else:
            limits[g] = entry_threshold(lams[g], curvature + ridges[g], shape)


@inner
def add_penalty_gradient(gradient: Array, B: Array, weights: Array) -> None:
    """Add to `gradient` (r × k) the penalty's, given B's `lqa_weights`. Zero groups add nothing."""
    for c in range(len(B)):
        for j in range(B.shape[1]):
            gradient[c, j] += weights[j] * B[c, j]


@inner
def optimality_residual(violations: Array, gradient: Array, limits: Array, starts: Array) -> float:
    """Fill `violations` (k) with each group's gradient norm less its limit; return the largest.

    `gradient` (r × k) is the objective's in B, and `limits` are the `gradient_limits`. The result
    is at least zero. It tests the whole fit only if A has just been made optimal.
    """
    group_norms(violations, gradient, starts)
    largest = total = 0.0
    for g in range(len(limits)):
        total += violations[g]
        violations[g] -= limits[g]
    for g in range(len(limits)):
        largest = violations[g] if violations[g] > largest else largest
    return total if math.isnan(total) else largest  # a fit that has broken down must not converge
