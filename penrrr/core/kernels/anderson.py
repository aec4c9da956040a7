"""Anderson extrapolation of a sequence of rounds."""

from typing import NamedTuple

import numpy as np

from penrrr.core.kernels.jit import Array, allocating, inner, uintp
from penrrr.core.kernels.linalg import dot, eliminate


class History(NamedTuple):
    """The last few rounds, in a ring."""

    points: Array  # where each round ended
    moves: Array  # how far it went, in the point's leading entries
    gram: Array  # the moves' inner products, and room to solve with them
    mix: Array


@allocating
def new_history(depth: int, size: int, leading: int) -> History:
    points, moves = np.empty((depth, size)), np.empty((depth, leading))
    return History(points, moves, np.empty((2, depth, depth)), np.empty(depth))


@inner
def begin_round(moves: Array, count: int, point: Array) -> None:
    """Note where the round starts that follows `count` others."""
    slot = count % len(moves)
    for i in range(moves.shape[1]):
        moves[slot, i] = point[i]


@inner
def restore(points: Array, count: int, point: Array) -> None:
    """Go back to where the last of `count` rounds ended."""
    slot = (count - 1) % len(points)
    for i in range(len(point)):
        point[i] = points[slot, i]


@inner
def extrapolate(history: History, count: int, point: Array) -> bool:
    """Record `point` as the end of a round, and move it to the best mix of the rounds' ends.

    That mix has weights that sum to one and make the combined move shortest. False if it is
    left where it was.
    """
    points, moves, gram, mix = history
    slot, used = count % len(points), count + 1 if count < len(points) else len(points)
    for i in range(len(point)):
        points[slot, i] = point[i]
    for i in range(moves.shape[1]):
        moves[slot, i] = point[i] - moves[slot, i]
    for a in range(used):
        gram[0, a, slot] = gram[0, slot, a] = dot(moves, a, moves, slot)
    for a in range(used):
        mix[a] = 1.0
        for b in range(used):
            gram[1, a, b] = gram[0, a, b] * (1.0 + 1e-9 * (a == b))
    if used < 2 or not eliminate(gram[1], mix, used):
        return False
    total, along = 0.0, 0.0
    for a in range(used):
        total += mix[a]
    if not total > 0.0:
        return False
    for a in range(used):
        mix[a] = mix[a] / total - (a == slot)
        along += mix[a] * dot(moves, slot, points, a)
    # Near a saddle the mix points back at it, against the last move. Turn it round.
    for a in range(used):
        weight = mix[a] * (-0.5 if along < 0.0 else 1.0)
        for i in range(len(point)):
            point[i] += weight * points[a, i]
    return True


@inner
def stop_at_zero(
    B: Array, ended: Array, starts: Array, levels: Array, D: Array, rows: Array, along: Array
) -> int:
    """Zero the groups that extrapolation has revived, or driven through the penalty's kink.

    `ended` is the point before it, which begins with B. The changes go into D and their columns
    into `rows`. Returns their number. `along` is scratch.
    """
    (r, k), count = B.shape, np.int64(0)
    for c in range(r):
        row = ended[c * k :]
        for j in range(k):
            along[j] = (along[j] if c else 0.0) + B[c, j] * row[j]
    for g in range(len(levels)):
        first, last, total = uintp(starts[g]), uintp(starts[g + 1]), 0.0
        for j in range(first, last):
            total += along[j]
        if total == 0.0 or (total < 0.0 and levels[g] > 0.0):
            for j in range(first, last):
                moved = False
                for c in range(r):
                    moved |= B[c, j] != 0.0
                    D[c, j], B[c, j] = -B[c, j], 0.0
                rows[count] = j
                count += moved
    return int(count)
