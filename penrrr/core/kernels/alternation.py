"""The alternating LQA loop: least squares, and the B-step of every other loss."""

from typing import NamedTuple

import numpy as np
from numba import types

from penrrr.core.kernels import steps
from penrrr.core.kernels.anderson import (
    begin_round,
    extrapolate,
    new_history,
    restore,
    stop_at_zero,
)
from penrrr.core.kernels.jit import FLAG, MATRIX, STACK, VECTOR, Array, entry, inner
from penrrr.core.kernels.linalg import (
    blend,
    clear,
    identity,
    inner_products,
    multiply,
    transpose,
    used_columns,
)
from penrrr.core.kernels.quadratic import QUADRATIC, Quadratic, add_change, times_gram
from penrrr.core.kernels.thresholds import SHAPE, Shape

#: The columns of a report. LOSS is relative to B = 0, and RESIDUAL is a share of the tolerance.
LOSS, PENALTY, RESIDUAL, RANK, ROUNDS, LQA_STEPS = range(6)
REPORT = 6

_WAIT = 4  # the fewest rounds between factors; as many sweeps alone often suffice
_PATIENCE = 2  # sweeps go on alone if so many more waits would end them
_DEPTH = 6  # rounds that are extrapolated from
_REFRESH = (
    16  # once or twice so many rounds, H is computed afresh: extrapolation magnifies rounding
)
_GROUP_COST, _ENTRY_COST = 100.0, 30.0  # in multiplications: a group's visit, and a copied entry


class Run(NamedTuple):
    """A problem for each row of `levels`, and when to stop."""

    levels: Array  # problems × groups: w_j λ
    shape: Shape
    tols: Array
    progress: float  # a problem also ends once its residual has fallen by this factor
    max_iter: int
    stride: float  # if not 0, each from the third on starts this far along the two before it
    stop: Array  # set by another thread to end the call


RUN = types.NamedTuple(
    (MATRIX, SHAPE, VECTOR, types.float64, types.int64, types.float64, FLAG), Run
)


@inner
def start_point(point: Array, points: Array, at: int, stride: float) -> None:
    """Where problem `at` of a run starts."""
    blend(point, 0.0, points[at - 1 if stride else at], 1.0 + stride)
    if stride:
        blend(point, 1.0, points[at - 2], -stride)


@inner
def _costs(factors: Array, root: bool, r: int, q: int, active: int) -> tuple[float, float]:
    """About how many multiplications a round takes, and a factor for the LQA step."""
    count, k, width = factors.shape
    rent = r * (k * _GROUP_COST + width * active + (2.0 * k * q if r < q else 0.0))
    if root:
        return rent + 2.0 * r * k * width, count * width * width * (width / 6 + active / 2)
    return rent, count * active * active * (active / 6 + _ENTRY_COST)


@entry(QUADRATIC, MATRIX, RUN, STACK, STACK, MATRIX)
def alternate(
    quadratic: Quadratic, S: Array, run: Run, all_B: Array, all_A: Array, report: Array
) -> None:
    """Solve each problem of the run from its entry of `all_B`, in place.

    Nothing but a start is carried from one problem to the next, so that none depends on which
    others are in the run.
    """
    factors, root, curvatures, ridges, starts = quadratic
    (_, r, k), q, width, shape = all_B.shape, len(S), factors.shape[2], run.shape
    point, history = np.empty(r * (k + width)), new_history(_DEPTH, r * (k + width), r * k)
    B, H = point[: r * k].reshape((r, k)), point[r * k :].reshape((r, width))
    T, D = np.empty((r, k)), np.empty((r, k))
    M, U, V, Vt = np.empty((r, q)), np.empty((r, q)), np.empty((r, r)), np.empty((r, r))
    norms, excess, weights, bars = np.empty(k), np.empty(k), np.empty(k), np.empty(len(ridges))
    members, scales, rows = (
        np.empty((len(factors), k)),
        np.empty((2, r)),
        np.empty(k + q + 4, np.int64),
    )
    waiting = np.empty(k + 4, np.int64)
    for j in range(len(waiting)):
        waiting[j] = 0

    for at in range(2 if run.stride else 0, len(all_B)):
        A, levels, K = all_A[at], run.levels[at], np.empty((0, 0, 0))
        start_point(B, all_B, at, run.stride)
        identity(V)
        if r == q:  # no rank limit
            identity(A)
            blend(T, 0.0, S, 1.0)

        # `trial` marks an extrapolated point, which stays only if its objective is within `bar`.
        trial, bar, remembered, spent = False, 0.0, np.int64(0), 0.0
        refresh, earlier = 0, 0.0
        rounds, lqa_steps, rank, goal, residual, loss, penalty = 0, 0, r, 0.0, 0.0, 0.0, 0.0
        while run.stop[0] == 0:
            if remembered == 0 and rounds >= refresh:
                refresh = rounds + _REFRESH
                clear(H)
                add_change(factors, H, B, rows, used_columns(B, rows))
            steps.group_norms(B, starts, norms)
            steps.entry_bars(curvatures, ridges, levels, shape, norms, bars)

            # The A-step
            if r < q:
                inner_products(M, B, S)
                rank = steps.procrustes_step(M, V, U, rows)
                if rank < r:
                    E, back = np.empty((q, k)), np.empty((q, r))
                    times_gram(factors, root, H, D)
                    multiply(T, V, D, rows)
                    transpose(back, U)
                    multiply(E, back, T, rows)
                    blend(E, -1.0, S, 1.0)
                    steps.fill_free_directions(U, E, bars, starts, rows)
                transpose(Vt, V)
                multiply(A, Vt, U, rows)
                multiply(T, A, S, rows)

            loss, penalty = steps.loss(root, T, B, H), steps.penalty(ridges, levels, shape, norms)
            if trial and not loss + penalty <= bar + 1e-14 * abs(loss):
                restore(history.points, remembered, point)
                trial, remembered = False, np.int64(0)
                continue
            active = steps.lqa_weights(starts, ridges, levels, shape, norms, weights)
            times_gram(factors, root, H, D)
            residual = steps.violation(D, T, B, weights, starts, bars, excess)
            goal = run.progress * residual if rounds == 0 else goal
            if residual <= run.tols[at] or residual <= goal or rounds >= run.max_iter:
                break

            # The B-step
            rounds += 1
            begin_round(history.moves, remembered, point)
            steps.threshold_sweep(
                quadratic, levels, shape, T, B, H, norms, excess, D, scales, waiting
            )
            if len(K) or rounds % _WAIT == 0:
                active = steps.lqa_weights(starts, ridges, levels, shape, norms, weights)
            rent, price = _costs(factors, root, r, q, active)
            spent += rent
            if rounds % _WAIT == 0:
                # Factor once the rounds since the last factor have cost as much, unless at their
                # pace the tolerance is near.
                near = residual * (residual / earlier) ** _PATIENCE <= max(run.tols[at], goal)
                if spent >= price and active > 0 and not near:
                    K, spent = steps.lqa_factor(quadratic, weights, active, members), 0.0
            earlier = residual if rounds % _WAIT == 1 else earlier
            if len(K):
                steps.lqa_step(quadratic, K, members, weights, T, B, H, rows)
                steps.group_norms(B, starts, norms)
                lqa_steps += 1

            # Sweeps alone say little about the rounds to come.
            if lqa_steps == 1 or rounds >= refresh + _REFRESH:
                trial, remembered = False, np.int64(0)
                continue
            bar = steps.loss(root, T, B, H) + steps.penalty(ridges, levels, shape, norms)
            trial = extrapolate(history, remembered, point)
            remembered += 1
            if trial:
                ended = history.points[(remembered - 1) % _DEPTH]
                add_change(
                    factors, H, D, rows, stop_at_zero(B, ended, starts, levels, D, rows, weights)
                )

        blend(all_B[at], 0.0, B, 1.0)
        report[at, LOSS], report[at, PENALTY], report[at, RESIDUAL] = (
            loss,
            penalty,
            residual / run.tols[at],
        )
        report[at, RANK], report[at, ROUNDS], report[at, LQA_STEPS] = rank, rounds, lqa_steps
