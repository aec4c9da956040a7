"""Least squares with gaps: the alternation of complete data, with the gaps filled from the fit.

Filled gaps change only S, so one G serves all the responses. The loss with filled gaps is never
below that over the observed cells, and equals it at the fit that filled them. So no fill can raise
the objective, and a fit is optimal once the gaps that it fills give it back.
"""

import math
from typing import NamedTuple

import numpy as np
from numba import types

from penrrr.core.kernels import anderson, gaps
from penrrr.core.kernels.alternation import alternate
from penrrr.core.kernels.anderson import History
from penrrr.core.kernels.callbacks import call
from penrrr.core.kernels.gaps import GAP_MATRICES, GapMatrices
from penrrr.core.kernels.group_penalty import sum_by_group
from penrrr.core.kernels.jit import MATRIX, STACK, Array, allocating, entry, inlined, inner
from penrrr.core.kernels.linalg import (
    add_scaled,
    copy,
    fill_vector,
    max_or_nan,
    multiply,
    transpose,
)
from penrrr.core.kernels.quadratic import QUADRATIC, Quadratic
from penrrr.core.kernels.run import (
    LOSS,
    PENALTY,
    RESIDUAL,
    ROUNDS,
    RUN,
    Run,
    first_unsolved,
    is_interrupted,
    set_start,
)

_ROUNDS_SHARE = 0.3  # of the tolerance is for the rounds, and the rest for the change in the fill
_PROGRESS = 0.03  # the rounds on one fill end at this share of their first residual
_HISTORY_DEPTH = 5  # the fills that are extrapolated from
_ROUNDING = 1e-13  # of the objective, as a share of the loss
_SPARSE_COST = 3  # of a product with scattered rows, over that with all of them

_alternate = alternate.kernel
_times_gaps = gaps.times.kernel


class Filler(NamedTuple):
    """What gives S its gain from a fit's fill, K_s·C_s for each response s."""

    matrices: GapMatrices
    #: If not 0, a callback that takes the place of `matrices`, and uses the two arrays below.
    address: int
    C: Array  # 1 × q × k
    gain: Array  # 1 × q × k


FILLER = types.NamedTuple((GAP_MATRICES, types.int64, STACK, STACK), Filler)


@entry(FILLER, QUADRATIC, MATRIX, RUN, STACK, STACK, MATRIX)
def fill_and_alternate(
    filler: Filler,
    quadratic: Quadratic,
    S: Array,
    run: Run,
    all_B: Array,
    all_A: Array,
    report: Array,
) -> None:
    """`alternate` on the observed cells. Here `all_A` comes with the starts too."""
    q, k = S.shape
    history = anderson.new_history(np.int64(_HISTORY_DEPTH), q * k, q * k, np.int64(0), np.int64(0))
    used = history.point.reshape((q, k))  # S with the gaps filled, which the rounds see
    gains = np.empty((2, q, k))  # of the last two fits along a path
    for given in range(first_unsolved(run)):
        if not _fill(filler, all_A[given], all_B[given]):
            return
        copy(gains[given], filler.gain[0])

    for problem in range(first_unsolved(run), len(all_B)):
        if run.stride == 0.0:
            if not _fill(filler, all_A[problem], all_B[problem]):
                return
            _add(used, S, filler.gain[0])
        else:  # the gain is linear in the fit, so it is extrapolated as that is
            set_start(all_B[problem], all_B, problem, run.stride)
            set_start(used, gains, np.int64(2), run.stride)
            add_scaled(used, 1.0, S)
        one = slice(problem, problem + 1)
        own = Run(
            run.lams[one],
            run.shape,
            _ROUNDS_SHARE * run.tols[one],
            _PROGRESS,
            run.max_iter,
            0.0,
            run.stop,
        )
        B, A, tol = all_B[one], all_A[one], run.tols[problem]
        if not _solve(filler, quadratic, S, own, tol, history, B, A, report[one]):
            return
        if run.stride != 0.0:
            copy(gains[0], gains[1])
            copy(gains[1], filler.gain[0])


@inlined
def _solve(
    filler: Filler,
    quadratic: Quadratic,
    S: Array,
    run: Run,
    tol: float,
    history: History,
    B: Array,
    A: Array,
    report: Array,
) -> bool:
    """Solve and fill in turn, for a run of one problem. False if the call has to end."""
    q, k = S.shape
    used = history.point.reshape((q, k))  # a view, which extrapolation therefore moves
    squares = np.empty(k)
    last_B = np.empty(B.shape[1:])
    status = report[0]
    objective_to_beat = np.inf  # finite while the fill is an extrapolated one
    rounds = 0.0
    anderson.forget(history)
    while True:
        _alternate(quadratic, used, run, B, A, report)
        if is_interrupted(run) or not _fill(filler, A[0], B[0]):
            return False
        rounds += max(status[ROUNDS], 1.0)

        status[LOSS] += _compare(filler.C[0], S, filler.gain[0], used, squares)
        objective = status[LOSS] + status[PENALTY]
        if objective > objective_to_beat + _ROUNDING * abs(status[LOSS]):
            anderson.undo_extrapolation(history)
            copy(B[0], last_B)
            objective_to_beat = np.inf
            continue

        # No group's gradient is further from the one that the rounds saw than its change in S.
        largest_change = _largest_norm(squares, quadratic.starts)
        status[RESIDUAL] = _ROUNDS_SHARE * status[RESIDUAL] + largest_change / tol
        status[ROUNDS] = rounds
        if not status[RESIDUAL] > 1.0 or rounds >= run.max_iter:
            return True

        copy(last_B, B[0])
        anderson.begin_round(history)
        _add(used, S, filler.gain[0])
        objective_to_beat = objective if anderson.extrapolate(history) else np.inf


@allocating
def _fill(filler: Filler, A: Array, B: Array) -> bool:
    """Bring the filler's C and gain up to date with this fit. False if its callback has failed."""
    r, q = A.shape
    if r == q:  # without a rank limit A is I, or will be once `alternate` has seen the fit
        copy(filler.C[0], B)
    else:
        At = np.empty((q, r))
        transpose(At, A)
        multiply(filler.C[0], At, B)
    if filler.address:
        return call(filler.address, ()) == 0.0
    matrices = filler.matrices
    if r * len(matrices.Z) < _SPARSE_COST * len(matrices.rows):
        gaps.times_by_scores(matrices, A, B, filler.gain[0])
    else:
        _times_gaps(matrices, filler.C, filler.gain)
    return True


@inner
def _add(out: Array, X: Array, Y: Array) -> None:
    """out ← X + Y."""
    for s in range(len(out)):
        for j in range(out.shape[1]):
            out[s, j] = X[s, j] + Y[s, j]


@inner
def _compare(C: Array, S: Array, gain: Array, used: Array, squares: Array) -> float:
    """For a fit C that was made on the `used` S, and whose own fill gives S + `gain`.

    `squares` ← each column's squared change. Returns what turns the loss on the `used` S into that
    over the observed cells.
    """
    fill_vector(squares, 0.0)
    correction = 0.0
    for s in range(len(S)):
        for j in range(S.shape[1]):
            change = S[s, j] + gain[s, j] - used[s, j]
            squares[j] += change * change
            correction += C[s, j] * (0.5 * gain[s, j] - change)
    return correction


@inlined
def _largest_norm(squares: Array, starts: Array) -> float:
    """Of any group, from each column's squares."""
    sum_by_group(squares, starts)
    largest = 0.0
    for g in range(len(starts) - 1):
        largest = max_or_nan(largest, squares[g])
    return math.sqrt(largest)
