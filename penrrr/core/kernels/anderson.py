"""Anderson extrapolation: from the last few rounds, a guess at where the rounds are heading.

A solver keeps all its unknowns in one vector, the *point*, which begins with B (r × k). It calls
`begin_round` before a round moves the point, and `extrapolate` and `stop_at_zero` after. If the
guess turns out worse, it calls `undo_extrapolation`.
"""

from typing import NamedTuple

import numpy as np

from penrrr.core.kernels.group_penalty import GroupPenalty, group_squares, sum_by_group
from penrrr.core.kernels.jit import Array, allocating, inlined, inner, merged
from penrrr.core.kernels.linalg import (
    add_product,
    clear,
    copy_vector,
    dot,
    fill_vector,
    solve_small,
    vector_sum,
)

_JITTER = 1e-9  # a share of the moves' Gram matrix for its diagonal, as they are nearly parallel
_REVERSAL = -0.5  # the multiplier of an extrapolation that points backwards


class History(NamedTuple):
    """The point, and its last `depth` rounds. Round i is kept in row i % depth."""

    point: Array  # size
    n_rounds: Array  # one integer: the rounds recorded since `forget`
    ends: Array  # depth × size: the point at the end of each round
    moves: Array  # depth × compared: how far each round moved the point's first entries
    gram: Array  # depth × depth: the moves' inner products
    system: Array  # depth × depth: a copy of `gram`, for solving to overwrite
    mix: Array  # depth: the weight of each round's end in the extrapolation
    alignments: Array  # k: begins with each group of B after an extrapolation times that before it
    squares: Array  # k: begins with each group's sum of squares after an extrapolation
    zeroing: Array  # r × k: the change that `stop_at_zero` last made in B


@allocating
def new_history(depth: int, size: int, compared: int, r: int, k: int) -> History:
    """Room for a point of `size` entries, whose first `compared` decide the extrapolation."""
    return History(
        point=np.empty(size),
        n_rounds=np.zeros(1, np.int64),
        ends=np.empty((depth, size)),
        moves=np.empty((depth, compared)),
        gram=np.empty((depth, depth)),
        system=np.empty((depth, depth)),
        mix=np.empty(depth),
        alignments=np.empty(k),
        squares=np.empty(k),
        zeroing=np.empty((r, k)),
    )


@inner
def forget(history: History) -> None:
    """Drop the recorded rounds."""
    history.n_rounds[0] = 0


@inner
def is_empty(history: History) -> bool:
    return history.n_rounds[0] == 0


@inlined
def _last_row(history: History) -> int:
    """The row that holds the last recorded round."""
    return (history.n_rounds[0] - 1) % len(history.ends)


@merged
def begin_round(history: History) -> None:
    """Note where a round starts, in the row that will hold its move."""
    row = history.n_rounds[0] % len(history.ends)
    copy_vector(history.moves[row], history.point)


@merged
def undo_extrapolation(history: History) -> None:
    """Move the point back to where the last round ended, and forget the rounds that misled."""
    copy_vector(history.point, history.ends[_last_row(history)])
    forget(history)


@merged
def extrapolate(history: History) -> bool:
    """Record the end of a round, and move the point to the best mix of the rounds' ends.

    That mix has weights that sum to one and make the same mix of the moves shortest. Returns
    whether the point was moved.
    """
    point, ends, moves = history.point, history.ends, history.moves
    gram, system, mix = history.gram, history.system, history.mix
    history.n_rounds[0] += 1
    last = _last_row(history)
    n_kept = min(history.n_rounds[0], len(ends))
    copy_vector(ends[last], point)
    for i in range(moves.shape[1]):
        moves[last, i] = point[i] - moves[last, i]
    for a in range(n_kept):
        gram[a, last] = gram[last, a] = dot(moves, a, moves, last)
    if n_kept < 2:
        return False

    # The weights are proportional to gram⁻¹·1.
    for a in range(n_kept):
        mix[a] = 1.0
        for b in range(n_kept):
            system[a, b] = gram[a, b]
        system[a, a] *= 1.0 + _JITTER
    if not solve_small(system, mix[:n_kept]):
        return False
    total = vector_sum(mix[:n_kept])
    if not total > 0.0:
        return False
    for a in range(n_kept):
        mix[a] /= total
    mix[last] -= 1.0  # so that the mix is a step from the point, which is the last end

    # In numba 0.60, point[None] would not count as contiguous.
    add_product(point.reshape((1, len(point))), mix.reshape((1, len(mix))), ends[:n_kept])

    # Near a saddle the step points back at it, against the last move. Then it is turned round.
    along_last_move = 0.0
    for i in range(moves.shape[1]):
        along_last_move += moves[last, i] * (point[i] - ends[last, i])
    if along_last_move < 0.0:
        for i in range(len(point)):
            point[i] = ends[last, i] + _REVERSAL * (point[i] - ends[last, i])
    return True


@merged
def stop_at_zero(history: History, B: Array, penalty: GroupPenalty) -> bool:
    """Zero the groups that extrapolation has revived, or driven through the penalty's kink at zero.

    B is a view of the point's first entries. Returns whether it changed.
    """
    starts, lams = penalty.starts, penalty.lams
    alignments, squares, zeroing = history.alignments, history.squares, history.zeroing
    r, k = B.shape
    end = history.ends[_last_row(history)]
    fill_vector(alignments, 0.0)
    for c in range(r):
        row_before = end[c * k :]
        for j in range(k):
            alignments[j] += B[c, j] * row_before[j]
    sum_by_group(alignments, starts)
    group_squares(squares, B, starts)

    clear(zeroing)
    has_changed = False
    for g in range(len(lams)):
        is_revived = alignments[g] == 0.0 and squares[g] > 0.0
        has_crossed_kink = alignments[g] < 0.0 and lams[g] > 0.0
        if is_revived or has_crossed_kink:
            has_changed = True
            for j in range(starts[g], starts[g + 1]):
                for c in range(r):
                    zeroing[c, j] = -B[c, j]
                    B[c, j] = 0.0
    return has_changed
