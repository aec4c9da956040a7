"""The alternating LQA loop, over a run of penalty levels. See `steps` for the notation."""

import numpy as np
from numba import types

from penrrr.core.kernels import steps
from penrrr.core.kernels.formulas import SHAPE, Shape
from penrrr.core.kernels.jit import Array, entry, inner
from penrrr.core.kernels.linalg import blend, cholesky, clear, dot, multiply

#: The columns of `alternate`'s report.
LOSS, PENALTY, RESIDUAL, FIRST_RESIDUAL, RANK, ROUNDS, LQA_STEPS = range(7)
REPORT = 7

_WAIT = 6  # rounds of sweeps alone, before the first LQA step
_DEPTH = 6  # iterates that Anderson extrapolation combines
_F1, _F2, _F3 = types.float64[::1], types.float64[:, ::1], types.float64[:, :, ::1]


@inner
def _anderson(moves: Array, newest: int, count: int, gram: Array, mix: Array, words: Array) -> bool:
    """Put in mix[0] the weights, summing to one, that make the combined move shortest."""
    for a in range(count):
        total = 0.0
        for c in range(moves.shape[1]):
            total += dot(moves[a], c, moves[newest], c)
        gram[0, a, newest] = gram[0, newest, a] = total
    for a in range(count):
        for b in range(count):
            gram[1, a, b] = gram[0, a, b] * (1.0 + 1e-9 * (a == b))
        mix[0, a] = 1.0
    if count < 2 or not cholesky(gram[1], count, mix, count > 0, words):
        return False
    cholesky(gram[1], count, mix, count < 0, words)
    total = 0.0
    for a in range(count):
        total += mix[0, a]
    for a in range(count):
        mix[0, a] /= total
    return total > 0.0


@inner
def _face_downhill(past: Array, move: Array, newest: int, count: int, mix: Array) -> None:
    """Near a saddle the extrapolation points back at it, against the last move. Turn it round."""
    mix[0, newest] -= 1.0
    along = 0.0
    for a in range(count):
        for c in range(len(move)):
            along += mix[0, a] * dot(past[a], c, move, c)
    for a in range(count):
        mix[0, a] *= -0.5 if along < 0.0 else 1.0
    mix[0, newest] += 1.0


@entry(
    *(_F2, _F2, types.int64[::1], _F2, SHAPE, _F1, types.float64, _F1),
    *(types.int64, types.int64, types.uint8[::1], _F3, _F3, _F2),
)
def alternate(
    G: Array,
    S: Array,
    starts: Array,
    all_levels: Array,
    shape: Shape,
    tols: Array,
    shrink: float,
    strides: Array,
    given: int,
    max_iter: int,
    stop: Array,
    all_B: Array,
    all_A: Array,
    report: Array,
) -> None:
    """Solve one problem per row of `all_levels`, into `all_B`, `all_A` and `report`.

    The first `given` start from their entry of `all_B`. Each later one starts from the one before,
    carried on by strides[i] times the last change. A fit ends when its residual is within tols[i]
    or has fallen by the factor `shrink`. Setting stop[0] from another thread ends the call.
    """
    (_, r, k), q, groups = all_B.shape, S.shape[0], len(starts) - 1
    H, T, D, E = np.empty((r, k)), np.empty((r, k)), np.empty((r, k)), np.empty((r, k))
    old_H, moves = np.empty((r, k)), np.empty((_DEPTH, r, k))
    past_B, past_H = np.empty((_DEPTH, r, k)), np.empty((_DEPTH, r, k))
    gram, mix = np.empty((2, _DEPTH, _DEPTH)), np.empty((1, _DEPTH))
    V, M, U, K = np.empty((r, r)), np.empty((r, q)), np.empty((r, q)), np.empty((0, 0))
    sizes, weights = np.empty(groups), np.empty(k)
    rows, members = np.empty(k + q + 4, np.int64), np.empty(k, np.int64)
    words = np.empty(6, np.int32)
    factored, spent = np.int64(0), 0.0

    for fit in range(len(all_levels)):
        B, A, levels = all_B[fit], all_A[fit], all_levels[fit]
        # `trial` marks an extrapolated point. It stays only if its objective is within `bar`;
        # otherwise slot `slot` of the past comes back.
        trial, bar, slot, stored = False, 0.0, np.int64(0), np.int64(0)
        if fit < given:
            blend(old_H, 0.0, H, 1.0)
            clear(H)
            multiply(H, B, G, rows)
            factored, spent = np.int64(0), 0.0
            for c in range(r):
                for e in range(r):
                    V[c, e] = c == e
        else:
            blend(B, 0.0, all_B[fit - 1], 1.0)
            blend(past_B[0], 0.0, B, 1.0)
            blend(past_H[0], 0.0, H, 1.0)
            if fit >= 2 and strides[fit] > 0.0:
                loss, penalty = steps.objective(T, B, H, levels, shape, sizes)
                trial, bar = True, loss + penalty
                blend(B, 1.0 + strides[fit], all_B[fit - 2], -strides[fit])
                blend(H, 1.0 + strides[fit], old_H, -strides[fit])
            blend(old_H, 0.0, past_H[0], 1.0)
            spent = 0.0
        if r == q:  # no rank limit: A is the identity throughout
            blend(A, 0.0, V, 1.0)
            blend(T, 0.0, S, 1.0)

        rounds, lqa_steps, rank, first, miss, loss, penalty = 0, 0, r, 0.0, 0.0, 0.0, 0.0
        while stop[0] == 0:
            if trial:  # extrapolation must not revive a zero group
                clear(D)
                for g in range(groups):
                    if sizes[g] == 0.0:
                        for j in range(starts[g], starts[g + 1]):
                            for c in range(r):
                                D[c, j], B[c, j] = -B[c, j], 0.0
                multiply(H, D, G, rows)
            steps.squares(B, starts, sizes)
            if r < q:
                rank = steps.procrustes(B, S, V, M, U, rows)
                if rank < r:
                    steps.turn(G, S, H, V, U, r - rank, starts, levels, shape, sizes, rows)
                for c in range(r):
                    for e in range(r):
                        M[c, e] = V[e, c]
                clear(A)
                multiply(A, M, U, rows)
                clear(T)
                multiply(T, A, S, rows)
            loss, penalty = steps.objective(T, B, H, levels, shape, sizes)
            if trial and not loss + penalty <= bar + 1e-14 * abs(loss):
                blend(B, 0.0, past_B[slot], 1.0)
                blend(H, 0.0, past_H[slot], 1.0)
                trial, stored = False, np.int64(0)
                continue
            miss = steps.residual(G, T, B, H, starts, levels, shape, sizes)
            first = miss if rounds == 0 else first
            if miss <= tols[fit] or miss <= shrink * first or rounds >= max_iter:
                break

            rounds += 1
            blend(E, 0.0, B, 1.0)
            steps.sweep(G, T, B, H, starts, levels, shape, sizes, D, rows)

            # Rent or buy: factor once the rounds since the last factor have cost as much.
            active = steps.lqa_weights(starts, levels, shape, sizes, weights)
            spent += r * k * (active + 2.0 * q * (r < q) + 100.0)
            price = active * active * (active / 3.0 + 60.0)
            if spent >= price and rounds >= (_WAIT if factored == 0 else 2 * _WAIT):
                K = K if len(K) >= active else np.empty((active, active))
                factored = steps.lqa_factor(G, weights, K, members, words)
                spent, stored = 0.0, np.int64(0)
            slot = stored % _DEPTH
            blend(moves[slot], 0.0, E, -1.0)
            if factored > 0:
                steps.lqa_step(G, T, B, H, weights, K, members, factored, D, E, rows, words)
                steps.squares(B, starts, sizes)
                lqa_steps += 1
            if rounds % 64 == 0:  # rounding in H would otherwise build up
                clear(H)
                multiply(H, B, G, rows)
                stored, trial = np.int64(0), False
                continue

            blend(moves[slot], 1.0, B, 1.0)
            blend(past_B[slot], 0.0, B, 1.0)
            blend(past_H[slot], 0.0, H, 1.0)
            stored += 1
            count = stored if stored < _DEPTH else _DEPTH
            trial = _anderson(moves, slot, count, gram, mix, words)
            if trial:
                loss, penalty = steps.objective(T, B, H, levels, shape, sizes)
                bar = loss + penalty
                _face_downhill(past_B, moves[slot], slot, count, mix)
                for a in range(count):
                    blend(B, 1.0 * (a > 0), past_B[a], mix[0, a])
                    blend(H, 1.0 * (a > 0), past_H[a], mix[0, a])

        report[fit, LOSS], report[fit, PENALTY] = loss, penalty
        report[fit, RESIDUAL], report[fit, FIRST_RESIDUAL] = miss, first
        report[fit, RANK], report[fit, ROUNDS], report[fit, LQA_STEPS] = rank, rounds, lqa_steps
