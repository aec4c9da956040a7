"""The alternation for every loss but plain least squares. See `cells` for the notation.

A round evaluates the cells once, takes a Newton step in A and the covariates' coefficients, and
solves the weighted least-squares problem in B with `alternate`. The design's first c rows are the
covariates. They join the B-step as unpenalized groups, so that it can move the intercepts too.
"""

from typing import NamedTuple

import numpy as np
from numba import types

from penrrr.core.kernels import alternation, steps
from penrrr.core.kernels.alternation import RUN, Run, start_point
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
_PROGRESS, _INNER_ROUNDS = 0.05, 30  # a B-step ends at this share of its residual, or these rounds
_DAMP, _RELAX = 3.0, 0.7  # the curvature's multiplier changes so after a bad step, and a good one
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
    Z, starts, ridges, root, shape = (
        design.rows,
        design.starts,
        design.ridges,
        design.root,
        run.shape,
    )
    (_, r, k), (q, n), m = all_B.shape, cells.y.shape, all_P.shape[1]
    c, groups = m - r, len(ridges)
    frozen = groups == c
    turns = r < q and not frozen
    size = r * k + m * q
    point, history = np.empty(size), new_history(_DEPTH, size, size)
    B, P = point[: r * k].reshape((r, k)), point[r * k :].reshape((m, q))
    A, flat, accepted = P[c:], point.reshape((1, size)), np.empty((1, size))
    E, eta, D, W = np.empty((m, n)), np.empty((q, n)), np.empty((q, n)), np.empty((q, n))
    U, V, square, AD = np.empty((r, q)), np.empty((r, r)), np.empty((r, r)), np.empty((r, n))
    T, BG, turned = np.empty((r, k)), np.empty((r, k)), np.empty((1, r, k))
    H, unused = np.empty((r, n if root else k)), np.empty((1, r, r))
    norms, excess, weights, bars = np.empty(k), np.empty(k), np.empty(k), np.empty(groups)
    losses, rows = np.empty(q), np.empty(k + q + m + 4, np.int64)
    damped, tol = np.empty((2, groups)), np.empty(1)
    inner_report = np.empty((1, alternation.REPORT))
    blend(E[:c], 0.0, Z[:c], 1.0)
    round_cost = n * (4.0 * r * k + q * (m * (m + 8.0) + _CELL_COST))
    price = r * n * k * (4.0 if root else k / 2.0 + 10.0)

    for at in range(2 if run.stride else 0, len(all_B)):
        levels, kept, log_theta = run.levels[at], cells.kept, all_log_theta[at]
        start_point(B, all_B, at, run.stride)
        start_point(P, all_P, at, run.stride)
        for i in range(q):
            log_theta[i] = all_log_theta[at - 1 if run.stride else at, i]
        if r == q and not frozen:  # no rank limit
            identity(A)
            scale_rows(A, A, kept)
        identity(V)
        rotation, factors, curvatures = design.rotation, design.factors, design.curvatures

        # `trial` marks an extrapolated point. `spent` is the work since the curvature was fresh.
        trial, bar, remembered, damping = False, np.inf, np.int64(0), 1.0
        spent = 0.0 if len(factors) else price
        rounds, rank, residual, least, loss, penalty = 0, r, np.inf, np.inf, 0.0, 0.0
        while run.stop[0] == 0:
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
            moved = update_nuisance(cells, log_theta, eta, D, W, losses, run.tols[at] ** 2 / scale)
            loss = 0.0
            for i in range(q):
                loss += losses[i]
            bar = loss + penalty

            # The A-step
            steps.lqa_weights(starts, ridges, levels, shape, norms, weights)
            for e in range(r):
                for j in range(k):
                    T[e, j] = B[e, j] * weights[j]
            inner_products(square, T, B)
            free = m if turns else c
            lqa = square if turns else square[:0]
            residual = newton_step(cells.coupled, P[:free], E[:free], lqa, kept, damping, D, W, eta)

            if not frozen:
                rank = _orthonormalize(A, B, U, V, rows) if turns else r
                steps.group_norms(B, starts, norms)
                if rank < r:
                    gradient = np.empty((q, k))
                    inner_products(gradient, D, Z)
                    scale_rows(gradient, gradient, kept)
                    for g in range(groups):
                        damped[0, g] = scale
                    steps.entry_bars(damped[:1], ridges, levels, shape, norms, bars)
                    for g in range(c):
                        bars[g] = np.inf
                    steps.fill_free_directions(U, gradient, bars, starts, rows)
                    transpose(square, V)
                    multiply(A, square, U, rows)
                if spent >= price:
                    found = _local_curvature(Z, starts, A, W, cells.coupled, root)
                    (rotation, factors, curvatures), spent = found, 0.0
                spent += round_cost

                # The test of optimality
                multiply(AD, A, D, rows)
                inner_products(BG, AD, Z)
                multiply(T, rotation, BG, rows)
                multiply(turned[0], rotation, B, rows)
                steps.lqa_weights(starts, ridges, levels, shape, norms, weights)
                blend(BG, 0.0, T, 1.0)
                steps.entry_bars(curvatures, ridges, levels, shape, norms, bars)
                zero = np.empty((r, k))
                clear(zero)
                own = steps.violation(BG, zero, turned[0], weights, starts, bars, excess)
                residual = own if not own <= residual else residual
            if (residual <= run.tols[at] and not moved) or rounds > run.max_iter:
                break
            if undecided and residual > 2.0 * least:  # the objective is too coarse to show it
                damping, least = damping * 1.5, residual
            least = min(least, residual)

            # The B-step. Damping multiplies the curvature, and so divides all else.
            if not frozen:
                clear(H)
                add_change(factors, H, turned[0], rows, used_columns(turned[0], rows))
                times_gram(factors, root, H, BG)
                blend(T, -1.0 / damping, BG, 1.0)
                for g in range(groups):
                    damped[0, g], damped[1, g] = levels[g] / damping, ridges[g] / damping
                tol[0] = 0.3 * run.tols[at] / damping
                bends = shape[0] * damping, shape[1] * damping, shape[2]
                quadratic = Quadratic(factors, root, curvatures, damped[1], starts)
                step = Run(damped[:1], bends, tol, _PROGRESS, _INNER_ROUNDS, 0.0, run.stop)
                _alternate(quadratic, T, step, turned, unused, inner_report)
                transpose(square, rotation)
                multiply(B, square, turned[0], rows)
                for j in range(c):
                    for e in range(r):
                        blend(P[j : j + 1], 1.0, A[e : e + 1], B[e, j])
                        B[e, j] = 0.0

            trial = extrapolate(history, remembered, point)
            remembered += 1
            stop_at_zero(B, history.points[(remembered - 1) % _DEPTH], starts, levels, T, rows)

        blend(all_B[at], 0.0, B, 1.0)
        blend(all_P[at], 0.0, P, 1.0)
        report[at, alternation.LOSS], report[at, alternation.PENALTY] = loss, penalty
        report[at, alternation.RESIDUAL], report[at, alternation.RANK] = residual, rank
        report[at, alternation.ROUNDS], report[at, alternation.LQA_STEPS] = rounds, 0
