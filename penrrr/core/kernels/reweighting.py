"""The alternation for every loss but plain least squares. See `cells` for the notation.

A round evaluates the cells once, takes a Newton step in A and the covariates' coefficients, and
solves the weighted least-squares problem in B with `alternate`. The design's first c rows are the
covariates. They join the B-step as unpenalized groups, so that it can move the intercepts too.
"""

from typing import NamedTuple

import numpy as np
from numba import types

from penrrr.core.kernels import alternation, steps
from penrrr.core.kernels.alternation import (
    LOSS,
    PENALTY,
    RANK,
    REPORT,
    RESIDUAL,
    ROUNDS,
    RUN,
    Run,
    start_point,
)
from penrrr.core.kernels.anderson import (
    begin_round,
    extrapolate,
    new_history,
    restore,
    stop_at_zero,
)
from penrrr.core.kernels.cells import (
    CELLS,
    Cells,
    evaluate,
    linear_predictor,
    local_curvature,
    newton_step,
    update_nuisance,
)
from penrrr.core.kernels.jit import INDICES, MATRIX, STACK, VECTOR, Array, allocating, entry
from penrrr.core.kernels.linalg import (
    blend,
    clear,
    identity,
    inner_products,
    multiply,
    scale_rows,
    transpose,
    used_columns,
)
from penrrr.core.kernels.quadratic import Quadratic, add_change, times_gram

_alternate, _local_curvature = alternation.alternate.kernel, local_curvature.kernel

_DEPTH = 8  # rounds that are extrapolated from
_PROGRESS, _INNER_ROUNDS = 0.2, 30  # a B-step ends at this share of its residual, or these rounds
_INNER_TOL = 0.3  # or at this share of the tolerance
_ASTRAY = (
    2.0  # where the objective is too coarse to tell, such a rise in the residual is a bad step
)
_DAMP, _RELAX = 3.0, 0.7  # the curvature's multiplier changes so after a bad step, and a good one
_STALE_ROUNDS = 4.0  # that Gram matrices serve for, however cheap they are
_CELL_COST = 150.0  # of a cell's formulas, in multiplications
_ROUNDING = 1e-14  # of the objective, as a share of its terms


class Design(NamedTuple):
    """The covariates and the working set, and a curvature to begin each problem with."""

    rows: Array  # (c + k) × n
    starts: Array
    ridges: Array
    root: bool
    rotation: Array  # this and the next two are from `local_curvature`, or else empty
    factors: Array
    curvatures: Array


DESIGN = types.NamedTuple((MATRIX, INDICES, VECTOR, types.boolean, MATRIX, STACK, MATRIX), Design)


@allocating
def _orthonormalize(A: Array, B: Array, U: Array, V: Array, rows: Array) -> int:
    """Make A's rows orthonormal with as little turning as can be, keeping C = AᵀB.

    Returns B's rank, and leaves A = VᵀU as in `procrustes_step`.
    """
    r = len(A)
    square, M, old = np.empty((r, r)), np.empty(A.shape), np.empty(B.shape)
    inner_products(square, B, B)
    multiply(M, square, A, rows)
    rank = steps.procrustes_step(M, V, U, rows)
    blend(M, 0.0, A, 1.0)
    transpose(square, V)
    multiply(A, square, U, rows)
    inner_products(square, A, M)
    blend(old, 0.0, B, 1.0)
    multiply(B, square, old, rows)
    return rank


@allocating
def _fill(
    A: Array,
    U: Array,
    V: Array,
    D: Array,
    Z: Array,
    kept: Array,
    bars: Array,
    starts: Array,
    rows: Array,
) -> None:
    """Give A = VᵀU the rows that it lacks, from the gradient in every direction."""
    gradient, Vt = np.empty((len(D), len(Z))), np.empty(V.shape)
    inner_products(gradient, D, Z)
    scale_rows(gradient, gradient, kept)
    steps.fill_free_directions(U, gradient, bars, starts, rows)
    transpose(Vt, V)
    multiply(A, Vt, U, rows)


@allocating
def _b_step(
    quadratic: Quadratic, step: Run, damping: float, descent: Array, B: Array, rows: Array
) -> None:
    """Minimize the penalty plus the quadratic about B whose negative gradient is `descent`.

    Damping multiplies the curvature. That is the same as dividing all else by it.
    """
    factors, root, curvatures, ridges, starts = quadratic
    (r, k), (start, end, power) = descent.shape, step.shape
    H, T, report = np.empty((r, factors.shape[2])), np.empty((r, k)), np.empty((1, REPORT))
    clear(H)
    add_change(factors, H, B[0], rows, used_columns(B[0], rows))
    times_gram(factors, root, H, T)
    blend(T, 1.0, descent, 1.0 / damping)
    levels, weaker, tols = np.empty((1, len(ridges))), np.empty(len(ridges)), np.empty(1)
    for g in range(len(ridges)):
        levels[0, g], weaker[g] = step.levels[0, g] / damping, ridges[g] / damping
    tols[0], shape = _INNER_TOL * step.tols[0] / damping, (start * damping, end * damping, power)
    run = Run(levels, shape, tols, step.progress, step.max_iter, 0.0, step.stop)
    _alternate(
        Quadratic(factors, root, curvatures, weaker, starts), T, run, B, np.empty((1, r, r)), report
    )


@entry(CELLS, DESIGN, RUN, types.float64, STACK, STACK, MATRIX, MATRIX)
def reweight(
    cells: Cells,
    design: Design,
    run: Run,
    scale: float,
    all_B: Array,
    all_P: Array,
    all_log_theta: Array,
    report: Array,
) -> None:
    """Solve each problem of the run from its entry of B, P and theta, in place.

    `scale` is a typical curvature. With no groups but the covariates, B and A stay as they are.
    """
    Z, starts, ridges, root = design.rows, design.starts, design.ridges, design.root
    (_, r, k), (q, n), m = all_B.shape, cells.y.shape, all_P.shape[1]
    c, groups, size, shape = m - r, len(ridges), r * k + m * q, run.shape
    frozen = groups == c
    turns = r < q and not frozen
    point, history = np.empty(size), new_history(_DEPTH, size, size)
    B, P = point[: r * k].reshape((r, k)), point[r * k :].reshape((m, q))
    A, flat, accepted = P[c:], point.reshape((1, size)), np.empty((1, size))
    E, eta, D, W = np.empty((m, n)), np.empty((q, n)), np.empty((q, n)), np.empty((q, n))
    U, V, square, AD = np.empty((r, q)), np.empty((r, r)), np.empty((r, r)), np.empty((r, n))
    scratch, descent, turned = np.empty((r, k)), np.empty((r, k)), np.empty((1, r, k))
    norms, excess, weights, bars = np.empty(k), np.empty(k), np.empty(k), np.empty(groups)
    losses, rows, typical = np.empty(q), np.empty(k + q + m + 4, np.int64), np.empty((1, groups))
    for g in range(groups):
        typical[0, g] = scale
    blend(E[:c], 0.0, Z[:c], 1.0)
    rent = n * (4.0 * r * k + q * (m * (m + 8.0) + _CELL_COST))  # of a round, in multiplications
    price = r * n * k * (4.0 if root else k / 2.0 + 10.0)  # and of a fresh curvature
    price = price if root else price + _STALE_ROUNDS * rent

    for at in range(2 if run.stride else 0, len(all_B)):
        levels, log_theta, tol = run.levels[at], all_log_theta[at], run.tols[at]
        step = Run(run.levels[at:], shape, run.tols[at:], _PROGRESS, _INNER_ROUNDS, 0.0, run.stop)
        start_point(B, all_B, at, run.stride)
        start_point(P, all_P, at, run.stride)
        for i in range(q if run.stride else 0):
            log_theta[i] = all_log_theta[at - 1, i]
        if r == q and not frozen:  # no rank limit
            identity(A)
            scale_rows(A, A, cells.kept)
        identity(V)
        rotation, factors, curvatures = design.rotation, design.factors, design.curvatures

        # `trial` marks an extrapolated point. `spent` is the work since the curvature was fresh.
        trial, bar, remembered, damping = False, np.inf, np.int64(0), 1.0
        spent = 0.0 if len(factors) else price
        rounds, rank, residual, least, loss, penalty = 0, r, np.inf, np.inf, 0.0, 0.0
        while run.stop[0] == 0:
            # One pass over the cells. A point stays only if its objective is within `bar`.
            if turns:
                _orthonormalize(A, B, U, V, rows)
            multiply(E[c:], B, Z, rows)
            linear_predictor(cells, P, E, eta, rows)
            evaluate(cells, log_theta, eta, D, W, losses)
            steps.group_norms(B, starts, norms)
            loss, penalty, noise = 0.0, steps.penalty(ridges, levels, shape, norms), 0.0
            for i in range(q):
                loss, noise = loss + losses[i], noise + _ROUNDING * (abs(losses[i]) + scale)
            rounds += 1
            if bar < np.inf and not loss + penalty <= bar + noise:
                if trial:
                    restore(history.points, remembered, point)
                else:
                    blend(flat, 0.0, accepted, 1.0)
                    bar, damping, spent = np.inf, damping * _DAMP, price
                trial, remembered = False, np.int64(0)
                continue
            undecided = loss + penalty > bar - noise
            if bar < np.inf and not undecided:
                damping = max(damping * _RELAX, 1.0)
            blend(accepted, 0.0, flat, 1.0)
            begin_round(history.moves, remembered, point)
            moved = update_nuisance(cells, log_theta, eta, D, W, losses, tol * tol / scale)
            loss = 0.0
            for i in range(q):
                loss += losses[i]
            bar = loss + penalty

            # The A-step, with the penalty as ½·tr(Aᵀ·square·A)
            steps.lqa_weights(starts, ridges, levels, shape, norms, weights)
            for e in range(r):
                for j in range(k):
                    scratch[e, j] = B[e, j] * weights[j]
            inner_products(square, scratch, B)
            free = m if turns else c
            lqa = square[: free - c]
            residual = newton_step(
                cells.coupled, P[:free], E[:free], lqa, cells.kept, damping, D, W, eta
            )

            if not frozen:
                rank = _orthonormalize(A, B, U, V, rows) if turns else r
                steps.group_norms(B, starts, norms)
                if rank < r:
                    steps.entry_bars(typical, ridges, levels, shape, norms, bars)
                    for g in range(c):
                        bars[g] = np.inf
                    _fill(A, U, V, D, Z, cells.kept, bars, starts, rows)
                if spent >= price:
                    found = _local_curvature(Z, starts, A, W, cells.coupled, root)
                    (rotation, factors, curvatures), spent = found, 0.0
                spent += rent

                # The test of optimality, in the rotated components
                multiply(AD, A, D, rows)
                inner_products(scratch, AD, Z)
                multiply(descent, rotation, scratch, rows)
                blend(descent, 0.0, descent, -1.0)
                multiply(turned[0], rotation, B, rows)
                steps.lqa_weights(starts, ridges, levels, shape, norms, weights)
                steps.entry_bars(curvatures, ridges, levels, shape, norms, bars)
                clear(scratch)
                own = steps.violation(scratch, descent, turned[0], weights, starts, bars, excess)
                residual = own if own > residual or own != own else residual
            if (residual <= tol and not moved) or rounds > run.max_iter:
                break
            if undecided and residual > _ASTRAY * least:
                damping, least = damping / _RELAX, residual
            least = min(least, residual)

            if not frozen:
                quadratic = Quadratic(factors, root, curvatures, ridges, starts)
                _b_step(quadratic, step, damping, descent, turned, rows)
                transpose(square, rotation)
                multiply(B, square, turned[0], rows)
                for j in range(c):  # the covariates' part of the step goes to their coefficients
                    for e in range(r):
                        blend(P[j : j + 1], 1.0, A[e : e + 1], B[e, j])
                        B[e, j] = 0.0

            trial = extrapolate(history, remembered, point)
            stop_at_zero(
                B, history.points[remembered % _DEPTH], starts, levels, scratch, rows, weights
            )
            remembered += 1

        blend(all_B[at], 0.0, B, 1.0)
        blend(all_P[at], 0.0, P, 1.0)
        report[at, LOSS], report[at, PENALTY], report[at, RESIDUAL] = loss, penalty, residual / tol
        report[at, RANK], report[at, ROUNDS] = rank, rounds
