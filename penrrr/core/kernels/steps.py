"""The three steps of the alternation, its objective and its optimality residual.

With k columns in the working set: G is k × k and includes the ridge, S is q × k, A is r × q, and
B, H = BG and T = AS are r × k. Group g holds columns starts[g] to starts[g + 1] and has the
penalty level levels[g]. Each group's block of G is a multiple of the identity.
"""

import math

import numpy as np

from penrrr.core.kernels.formulas import Shape, derivative, gate, threshold, value
from penrrr.core.kernels.jit import Array, inner
from penrrr.core.kernels.linalg import accumulate, cholesky, clear, dot, multiply, orthogonalize


@inner
def squares(X: Array, starts: Array, out: Array) -> None:
    """Each group's sum of squares."""
    for g in range(len(starts) - 1):
        total = 0.0
        for j in range(starts[g], starts[g + 1]):
            for c in range(X.shape[0]):
                total += X[c, j] * X[c, j]
        out[g] = total


@inner
def procrustes(B: Array, S: Array, V: Array, M: Array, U: Array, rows: Array) -> int:
    """The paper's (3.1): A = VᵀU is the polar factor of BSᵀ. Returns B's rank.

    A row of U that B leaves free is zero. V is any rotation on entry; M is scratch.
    """
    r, q = U.shape
    for c in range(r):
        for i in range(q):
            M[c, i] = dot(B, c, S, i)
    clear(U)
    multiply(U, V, M, rows)
    orthogonalize(U, V)
    total, rank = 0.0, 0
    for c in range(r):
        total += dot(U, c, U, c)
    for c in range(r):
        size = dot(U, c, U, c)
        scale = 1.0 / math.sqrt(size) if size > 1e-26 * total else 0.0
        rank += scale > 0.0
        for i in range(q):
            U[c, i] *= scale
    return rank


@inner
def turn(
    G: Array,
    S: Array,
    H: Array,
    V: Array,
    U: Array,
    free: int,
    starts: Array,
    levels: Array,
    shape: Shape,
    sizes: Array,
    rows: Array,
) -> None:
    """Point U's free rows at the groups that most want to move; without this a path sticks."""
    (r, q), k = U.shape, G.shape[0]
    inside = np.empty((r, k))  # the gradient within U's span
    outside = np.empty((q, k))  # and the rest of it
    back = np.empty((q, r))
    norms = np.empty((2, len(levels)))
    for left in range(free, 0, -1):
        clear(inside)
        multiply(inside, U, S, rows)
        for i in range(q):
            for c in range(r):
                back[i, c] = -U[c, i]
            for j in range(k):
                outside[i, j] = S[i, j]
        multiply(outside, back, inside, rows)
        for c in range(r):
            for j in range(k):
                inside[c, j] = -inside[c, j]
        multiply(inside, V, H, rows)
        squares(inside, starts, norms[0])
        squares(outside, starts, norms[1])

        row = 0
        while dot(U, row, U, row) > 0.0:
            row += 1
        worst = 0.0
        for g in range(len(levels)):
            first, m = starts[g], starts[g + 1] - starts[g]
            within = norms[0, g] if sizes[g] == 0.0 else 0.0
            bar = gate(levels[g], G[first, first], shape) if sizes[g] == 0.0 else 0.0
            if math.sqrt(within + norms[1, g]) - bar <= worst:
                continue
            # A wide group can use only as many directions as there are free rows.
            block, whole = np.empty((m, q)), 0.0
            for j in range(m):
                for i in range(q):
                    block[j, i] = outside[i, first + j]
                    whole += S[i, first + j] * S[i, first + j]
            orthogonalize(block, np.empty((m, 0)))
            lead, reach = 0, 0.0
            for j in range(m):
                size, larger = dot(block, j, block, j), 0
                for other in range(m):
                    larger += dot(block, other, block, other) > size
                reach += size if larger < left else 0.0
                lead = j if larger == 0 else lead
            if reach > 1e-20 * whole and math.sqrt(within + reach) - bar > worst:
                worst = math.sqrt(within + reach) - bar
                scale = 1.0 / math.sqrt(dot(block, lead, block, lead))
                for i in range(q):
                    U[row, i] = block[lead, i] * scale
        if worst == 0.0:
            break


@inner
def sweep(
    G: Array,
    T: Array,
    B: Array,
    H: Array,
    starts: Array,
    levels: Array,
    shape: Shape,
    sizes: Array,
    D: Array,
    rows: Array,
) -> None:
    """Give each group in turn its exact minimizer. H is updated four columns at a time."""
    r = B.shape[0]
    waiting = np.int64(0)
    for g in range(len(levels)):
        first, last = np.uintp(starts[g]), np.uintp(starts[g + 1])
        v, z = G[first, first], 0.0
        for j in range(first, last):
            for c in range(r):
                pull = T[c, j] - H[c, j] + v * B[c, j]
                for i in range(waiting):
                    other = np.uintp(rows[i])
                    pull -= G[other, j] * D[c, other]
                D[c, j] = pull
                z += pull * pull
        z = math.sqrt(z)
        if sizes[g] == 0.0 and z <= gate(levels[g], v, shape):
            continue
        t = threshold(z, v, levels[g], shape)
        sizes[g] = t * t
        scale = t / z if t > 0.0 else 0.0
        for j in range(first, last):
            for c in range(r):
                new = scale * D[c, j]
                D[c, j] = new - B[c, j]
                B[c, j] = new
            rows[waiting] = j
            waiting += 1
        if waiting >= 4:
            accumulate(H, D, G, rows, waiting)
            waiting = np.int64(0)
    accumulate(H, D, G, rows, waiting)


@inner
def lqa_weights(starts: Array, levels: Array, shape: Shape, sizes: Array, out: Array) -> int:
    """The diagonal P′(‖B_j‖) / ‖B_j‖ of (3.5), or −1 in zero groups. Counts the other columns."""
    count = 0
    for g in range(len(levels)):
        t = math.sqrt(sizes[g])
        weight = derivative(t, levels[g], shape) / t if t > 0.0 else -1.0
        for j in range(starts[g], starts[g + 1]):
            out[j] = weight
            count += t > 0.0
    return count


@inner
def lqa_factor(G: Array, weights: Array, K: Array, members: Array, words: Array) -> int:
    """Factor the matrix of (3.5) into K. Returns its size, with its columns in `members`."""
    size = np.int64(0)
    for j in range(len(weights)):
        if weights[j] >= 0.0:
            members[size] = j
            size += 1
    for a in range(size):
        i = np.uintp(members[a])
        for b in range(np.uintp(a), np.uintp(size)):
            K[a, b] = G[i, np.uintp(members[b])]
        K[a, a] = G[i, i] * (1.0 + 1e-11) + weights[i]  # G is singular where p > n
    return int(size) if size > 0 and cholesky(K, size, K, size > 0, words) else 0


@inner
def lqa_step(
    G: Array,
    T: Array,
    B: Array,
    H: Array,
    weights: Array,
    K: Array,
    members: Array,
    size: int,
    D: Array,
    E: Array,
    rows: Array,
    words: Array,
) -> None:
    """The paper's (3.5), on the nonzero groups.

    With a fresh factor this is exactly that ridge solve. An older factor still gives a descent
    direction, and the step length that minimizes the quadratic keeps the objective falling.
    """
    r, k = B.shape
    for c in range(r):
        for a in range(size):
            j = members[a]
            E[c, a] = T[c, j] - H[c, j] - weights[j] * B[c, j] if weights[j] >= 0.0 else 0.0
    cholesky(K, size, E, size < 0, words)
    clear(D)
    for c in range(r):
        for a in range(size):
            if weights[members[a]] >= 0.0:
                D[c, members[a]] = E[c, a]
    clear(E)
    multiply(E, D, G, rows)
    slope, curve = 0.0, 0.0
    for c in range(r):
        for j in range(k):
            slope += D[c, j] * (T[c, j] - H[c, j] - weights[j] * B[c, j])
            curve += D[c, j] * (E[c, j] + weights[j] * D[c, j])
    length = slope / curve if curve > 0.0 else 0.0
    for c in range(r):
        for j in range(k):
            B[c, j] += length * D[c, j]
            H[c, j] += length * E[c, j]


@inner
def objective(
    T: Array, B: Array, H: Array, levels: Array, shape: Shape, sizes: Array
) -> tuple[float, float]:
    """The loss with its ridge, less the constant ‖Y‖² / 2n; and the penalty."""
    loss, penalty = 0.0, 0.0
    for c in range(B.shape[0]):
        for j in range(B.shape[1]):
            loss += B[c, j] * (0.5 * H[c, j] - T[c, j])
    for g in range(len(levels)):
        if sizes[g] > 0.0:
            penalty += value(math.sqrt(sizes[g]), levels[g], shape)
    return loss, penalty


@inner
def residual(
    G: Array, T: Array, B: Array, H: Array, starts: Array, levels: Array, shape: Shape, sizes: Array
) -> float:
    """The largest violation of the optimality conditions, A having just been made optimal."""
    worst = 0.0
    for g in range(len(levels)):
        first, last = np.uintp(starts[g]), np.uintp(starts[g + 1])
        t = math.sqrt(sizes[g])
        weight = derivative(t, levels[g], shape) / t if t > 0.0 else 0.0
        total = 0.0
        for j in range(first, last):
            for c in range(B.shape[0]):
                gap = T[c, j] - H[c, j] - weight * B[c, j]
                total += gap * gap
        miss = math.sqrt(total) - (0.0 if t > 0.0 else gate(levels[g], G[first, first], shape))
        worst = miss if miss > worst else worst
    return worst
