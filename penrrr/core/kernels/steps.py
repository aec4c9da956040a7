"""The steps of a round, and the test of optimality. See `quadratic` for the notation.

S = YᵀX / n is q × k, A is r × q with orthonormal rows, and T = A·S. Group g has the penalty's λ
in levels[g], and the norm of its columns of B in norms[g].
"""

import math

import numpy as np

from penrrr.core.kernels.jit import Array, allocating, inner, uintp
from penrrr.core.kernels.linalg import (
    accumulate,
    add_gram,
    blend,
    cholesky,
    cholesky_solve,
    clear,
    dot,
    multiply,
    orthogonalize,
    row_products,
    used_columns,
)
from penrrr.core.kernels.quadratic import Quadratic, add_change, group_squares, times_gram
from penrrr.core.kernels.thresholds import Shape, derivative, entry_threshold, threshold, value

_NULL = 1e-26  # a component whose square is below this share of them all is rounding error
_NO_GRADIENT = 1e-20  # the same for a group's gradient
_POWER_ROUNDS = 100  # of the power method, for a wide group's leading direction
_NEAR_ZERO = 1e-6  # the share of its unpenalized norm from which a zero group sets out
_TURNS, _SETTLED = 8, 0.25  # a group's minimizer: the most turns, and the change that ends them
_JITTER = 1e-11  # on the diagonal of (3.5), as a share of it, because G is singular where p > n
_LEAST_WEIGHT = 1e-5  # the same where the weights are inverted


@inner
def procrustes_step(M: Array, V: Array, U: Array, rows: Array) -> int:
    """The paper's (3.1): the best A is VᵀU, where M = B·Sᵀ = Vᵀ·diag·U. Returns M's rank.

    A row of U that M leaves free is zero. V is any rotation on entry.
    """
    multiply(U, V, M, rows)
    orthogonalize(U, V)
    total, rank = 0.0, 0
    for c in range(len(U)):
        total += dot(U, c, U, c)
    for c in range(len(U)):
        size = dot(U, c, U, c)
        scale = 1.0 / math.sqrt(size) if size > _NULL * total else 0.0
        rank += scale > 0.0
        for i in range(U.shape[1]):
            U[c, i] *= scale
    return rank


@allocating
def fill_free_directions(U: Array, E: Array, bars: Array, starts: Array, rows: Array) -> None:
    """Point U's zero rows at the groups that most violate optimality; without this a path sticks.

    E is the negative gradient in C (q × k), and is used up. bars[g] is the gradient norm that
    group g can bear, which is zero unless the group is.
    """
    r, (q, k) = len(U), E.shape
    inside, within, across = np.empty((r, k)), np.empty(k), np.empty(k)
    direction, back = np.empty((1, q)), np.empty((q, r))
    group_squares(E, starts, across)
    floor, left = 0.0, 0
    for g in range(len(bars)):
        floor += _NO_GRADIENT * across[g]
    multiply(inside, U, E, rows)
    for c in range(r):
        rows[c] = c
        left += dot(U, c, U, c) == 0.0
        for i in range(q):
            back[i, c] = -U[c, i]
    accumulate(E, back, inside, rows, r)  # E keeps only its part across U's span
    group_squares(inside, starts, within)
    for c in range(r):
        if dot(U, c, U, c) > 0.0:
            continue
        group_squares(E, starts, across)
        worst = 0.0
        for g in range(len(bars)):
            held = within[g] if bars[g] > 0.0 else 0.0
            if across[g] > floor and math.sqrt(held + across[g]) - bars[g] > worst:
                # The last free row can take only one of a wide group's directions.
                reach = _leading_direction(E, starts[g], starts[g + 1], direction[0], inside[c])
                excess = math.sqrt(held + (across[g] if left > 1 else reach)) - bars[g]
                for i in range(q if excess > worst else 0):
                    U[c, i], back[i, 0] = direction[0, i], -direction[0, i]
                worst = excess if excess > worst else worst
        if worst == 0.0:
            break
        multiply(inside[:1], U[c : c + 1], E, rows)
        rows[0], left = 0, left - 1
        accumulate(E, back, inside, rows, len(direction))
        for g in range(len(bars)):
            within[g] += across[g]
        group_squares(E, starts, across)
        for g in range(len(bars)):
            within[g] -= across[g]


@inner
def _leading_direction(E: Array, first: int, last: int, left: Array, right: Array) -> float:
    """Put in `left` the leading singular vector of these columns. Returns its value's square."""
    size = 0.0
    for j in range(first, last):
        right[j] = 1.0 / (1 + j - first)
    for _ in range(_POWER_ROUNDS if last > first + 1 else 1):
        size = 0.0
        for i in range(len(E)):
            left[i] = 0.0
            for j in range(first, last):
                left[i] += E[i, j] * right[j]
            size += left[i] * left[i]
        length, size = math.sqrt(size) + 1e-300, 0.0
        for i in range(len(E)):
            left[i] /= length
        for j in range(first, last):
            right[j] = 0.0
            for i in range(len(E)):
                right[j] += E[i, j] * left[i]
            size += right[j] * right[j]
    return size


@inner
def _uneven_threshold(
    scales: Array, v: Array, g: int, ridge: float, t: float, least: float, lam: float, shape: Shape
) -> float:
    """One group's minimizer where each component c has its own curvature v[c, g].

    From its norm t, or `least` if that is more, it alternates between the direction that suits a
    norm and the best norm in that direction. scales[1] goes from each component's sum of squares
    to its multiplier. Returns the norm.
    """
    length = 1.0
    for _ in range(_TURNS):
        last = t if t > least else least
        weight, length, along, bend = ridge * last + derivative(last, lam, shape), 0.0, 0.0, 0.0
        for c in range(len(v)):
            scales[0, c] = d = (v[0, g] * last + weight) / (v[c, g] * last + weight)
            along += scales[1, c] * d
            length += scales[1, c] * d * d
            bend += scales[1, c] * d * d * v[c, g]
        length = 1.0 / math.sqrt(length)
        t = threshold(along * length, bend * length * length + ridge, lam, shape)
        if abs(t - last) <= _SETTLED * t or (t == 0.0 and last == least):
            break
    for c in range(len(v)):
        scales[1, c] = t * length * scales[0, c]
    return t


@inner
def threshold_sweep(
    quadratic: Quadratic,
    levels: Array,
    shape: Shape,
    T: Array,
    B: Array,
    H: Array,
    norms: Array,
    excess: Array,
    D: Array,
    scales: Array,
    waiting: Array,
) -> None:
    """Give each group in turn its minimizer, which makes exact zeros and lets a group return.

    A zero group without `excess` (see `violation`) is passed over. The last three are scratch.
    """
    factors, root, curvatures, ridges, starts = quadratic
    r, shared, count = uintp(len(B)), len(factors) == 1, np.int64(0)
    share = r if shared else uintp(1)
    for g in range(len(levels)):
        if norms[g] == 0.0 and excess[g] <= 0.0:
            continue
        first, last, z = uintp(starts[g]), uintp(starts[g + 1]), 0.0
        j0, j1, j2 = uintp(waiting[0]), uintp(waiting[1]), uintp(waiting[2])
        for f in range(uintp(len(factors))):
            G, v, own = factors[f], curvatures[f, g], 0.0
            for j in range(first, last):
                # G's entries for the changes that H does not have yet
                g0 = 0.0 if count < 1 else dot(G, j0, G, j) if root else G[j, j0]
                g1 = 0.0 if count < 2 else dot(G, j1, G, j) if root else G[j, j1]
                g2 = 0.0 if count < 3 else dot(G, j2, G, j) if root else G[j, j2]
                if root:
                    row_products(scales[0], H[f : f + share], G[j])
                for c in range(f, f + share):
                    target = T[c, j] + v * B[c, j] - (scales[0, c - f] if root else H[c, j])
                    D[c, j] = target = target - g0 * D[c, j0] - g1 * D[c, j1] - g2 * D[c, j2]
                    own += target * target
            scales[1, f], z = own, z + own
        z, v = math.sqrt(z), curvatures[0, g] + ridges[g]
        if norms[g] == 0.0 and z <= entry_threshold(levels[g], v, shape):
            continue
        if shared:
            norms[g] = threshold(z, v, levels[g], shape)
            scales[1, 0] = norms[g] / z if norms[g] > 0.0 else 0.0
        else:
            t, least = norms[g], _NEAR_ZERO * z / v
            if z > 0.0:
                t = _uneven_threshold(scales, curvatures, g, ridges[g], t, least, levels[g], shape)
            norms[g] = t if z > 0.0 else 0.0
        for j in range(first, last):
            for c in range(r):
                new = scales[1, uintp(0) if shared else c] * D[c, j]
                B[c, j], D[c, j] = new, new - B[c, j]
            waiting[uintp(count)] = j
            count += 1
        if count >= 4:  # H takes four columns as fast as one
            add_change(factors, H, D, waiting, count)
            count = np.int64(0)
    add_change(factors, H, D, waiting, count)


@inner
def lqa_weights(
    starts: Array, ridges: Array, levels: Array, shape: Shape, norms: Array, weights: Array
) -> int:
    """The diagonal P′(‖B_j‖) / ‖B_j‖ of (3.5) plus the ridge, or −1 in the columns of zero groups.

    Returns the number of other columns.
    """
    count = 0
    for g in range(len(levels)):
        t = norms[g]
        weight = ridges[g] + derivative(t, levels[g], shape) / t if t > 0.0 else -1.0
        for j in range(uintp(starts[g]), uintp(starts[g + 1])):
            weights[j] = weight
            count += t > 0.0
    return count


@allocating
def lqa_factor(quadratic: Quadratic, weights: Array, active: int, members: Array) -> Array:
    """The Cholesky factors of (3.5)'s matrix, G + diag(weights), on the nonzero columns.

    `members` becomes positive in those columns. With a root L, the smaller I + Lᵀ·diag(members)·L
    is factored instead, where `members` inverts the weights (Woodbury). Empty if that fails.
    """
    factors, root, curvatures, _, starts = quadratic
    size = factors.shape[2] if root else active
    K, columns = np.empty((len(factors), size, size)), np.empty(active, np.int64)
    scaled, at = np.empty((active if root else 0, size)), 0
    for j in range(len(weights)):
        if weights[j] >= 0.0:
            columns[at] = j
            at += 1
    for f in range(len(factors)):
        G, at = factors[f], 0
        for a in range(size if root else 0):
            for b in range(size):
                K[f, a, b] = a == b
        for g in range(len(starts) - 1):
            for j in range(starts[g], starts[g + 1]):
                members[f, j] = 0.0
                if weights[j] < 0.0:
                    continue
                members[f, j] = 1.0 / (weights[j] + _LEAST_WEIGHT * curvatures[f, g])
                if root:
                    scale = math.sqrt(members[f, j])
                    for b in range(size):
                        scaled[at, b] = scale * G[j, b]
                else:
                    for b in range(uintp(at), uintp(size)):
                        K[f, at, b] = G[j, uintp(columns[b])]
                    K[f, at, at] += weights[j] + _JITTER * curvatures[f, g]
                at += 1
        if root:
            add_gram(K[f], scaled, not root)
        if not cholesky(K[f]):
            return K[:0]
    return K


@allocating
def lqa_step(
    quadratic: Quadratic,
    K: Array,
    members: Array,
    weights: Array,
    T: Array,
    B: Array,
    H: Array,
    rows: Array,
) -> None:
    """The paper's (3.5): B ← T·(G + diag(weights))⁻¹ on the nonzero groups, as a step from B.

    With a fresh factor K this is exactly that ridge solve. An older one still gives a descent
    direction, and the step length that minimizes the quadratic keeps the objective falling.
    """
    factors, root, (r, k) = quadratic.factors, quadratic.root, B.shape
    share = r // len(factors)
    E, D, image = np.empty((r, k)), np.empty((r, k)), np.empty((r, H.shape[1]))
    times_gram(factors, root, H, E)
    for c in range(r):
        f, at = c // share, uintp(0)
        for j in range(k):
            E[c, j] = T[c, j] - E[c, j] - weights[j] * B[c, j] if weights[j] >= 0.0 else 0.0
            D[c, j] = E[c, j] * members[f, j]
        for j in range(k):
            if members[f, j] > 0.0 and not root:
                image[c, at] = E[c, j]
                at += uintp(1)
    if root:
        clear(image)
        add_change(factors, image, D, rows, used_columns(D, rows))
    for f in range(len(factors)):
        cholesky_solve(K[f], image[f * share : (f + 1) * share])
    times_gram(factors, root, image, D)
    for c in range(r):
        f, at = c // share, uintp(0)
        for j in range(k):
            solved = members[f, j] * (E[c, j] - D[c, j]) if root else image[c, at]
            D[c, j] = solved if members[f, j] > 0.0 and weights[j] >= 0.0 else 0.0
            at += uintp(members[f, j] > 0.0)

    clear(image)
    add_change(factors, image, D, rows, used_columns(D, rows))
    slope, curve = 0.0, 0.0
    for c in range(r):
        slope += dot(D, c, E, c)
        curve += dot(image if root else D, c, image, c)
        for j in range(k):
            curve += weights[j] * D[c, j] * D[c, j]
    length = slope / curve if curve > 0.0 else 0.0
    blend(B, 1.0, D, length)
    blend(H, 1.0, image, length)


@inner
def group_norms(B: Array, starts: Array, norms: Array) -> None:
    group_squares(B, starts, norms)
    for g in range(len(starts) - 1):
        norms[g] = math.sqrt(norms[g])


@inner
def penalty(ridges: Array, levels: Array, shape: Shape, norms: Array) -> float:
    """The penalty, with the ridge."""
    total = 0.0
    for g in range(len(levels)):
        if norms[g] > 0.0:
            total += value(norms[g], levels[g], shape) + 0.5 * ridges[g] * norms[g] * norms[g]
    return total


@inner
def loss(root: bool, T: Array, B: Array, H: Array) -> float:
    """The loss, less its value at B = 0."""
    total = 0.0
    for c in range(len(B)):
        total += 0.5 * dot(H if root else B, c, H, c) - dot(T, c, B, c)
    return total


@inner
def entry_bars(
    curvatures: Array, ridges: Array, levels: Array, shape: Shape, norms: Array, bars: Array
) -> None:
    """The gradient norm that each group can bear: its entry threshold if it is zero, or else 0."""
    for g in range(len(levels)):
        v = curvatures[0, g]
        for f in range(1, len(curvatures) if shape[2] != 1.0 else 0):
            v = curvatures[f, g] if curvatures[f, g] > v else v
        bars[g] = 0.0 if norms[g] > 0.0 else entry_threshold(levels[g], v + ridges[g], shape)


@inner
def violation(
    BG: Array, T: Array, B: Array, weights: Array, starts: Array, bars: Array, excess: Array
) -> float:
    """The optimality residual: the largest `excess` of a group's gradient norm over its bar.

    A must have just been made optimal. BG is B·G, and is used up.
    """
    for c in range(len(B)):
        for j in range(B.shape[1]):
            BG[c, j] += weights[j] * B[c, j] - T[c, j]
    group_norms(BG, starts, excess)
    worst = 0.0
    for g in range(len(bars)):
        excess[g] -= bars[g]
        worst = excess[g] if excess[g] > worst or excess[g] != excess[g] else worst  # NaN stays
    return worst
