"""The LQA step for a likelihood: a quadratic model on the nonzero groups, with A free to turn.

One curvature for all cells is a poor guide where means differ by orders of magnitude, or near
separation. This model has each cell's own. The unknowns are each response's coefficients on the
covariates and the scores (q × m), then B's nonzero columns (r × s).
"""

import numpy as np
from scipy.linalg import lapack

from penrrr.core.kernels.jit import Array


def _products(X: Array, Y: Array) -> Array:
    """Every row of X times every row of Y."""
    return (X[:, None] * Y).reshape(len(X) * len(Y), X.shape[1])


def cost(n: int, q: int, c: int, r: int, s: int) -> float:
    """About how many multiplications one step takes; moving a number counts as ten."""
    m = c + r * (r < q)
    d = q * m + r * s
    return n * (s * s * (r * r + 20) + m * (m + s) * (q + 20)) + d * d * (d / 3 + 60)


class Quadratic:
    """The model about (A, B).

    Parameters
    ----------
    Q, Z : the covariates (c × n) and the nonzero columns (s × n).
    slope, h : the loss's first and second derivatives in each cell, q × n.
    coupling : for classes, V such that each row's Hessian is diag(h) − VVᵀ.
    weights, radial : for each column, P′/t plus the ridge, and (P″ − P′/t) / t².
    group : each column's group.
    """

    def __init__(
        self,
        Q: Array,
        Z: Array,
        A: Array,
        B: Array,
        slope: Array,
        h: Array,
        coupling: Array | None,
        weights: Array,
        radial: Array,
        group: Array,
    ) -> None:
        (r, q), s, c = A.shape, len(Z), len(Q)
        turns = r < q
        E = np.concatenate([Q, B @ Z]) if turns else Q
        m = len(E)
        self.A, self.B, self.c, self.split = A, B, c, q * m
        pull = slope @ Z.T
        left = slope @ E.T

        own = (h @ _products(E, E).T).reshape(q, m, m)
        cross = (h @ _products(E, Z).T).reshape(q, m, 1, s) * A.T[:, None, :, None]
        inner = (
            ((_products(A, A) @ h) @ _products(Z, Z).T).reshape(r, r, s, s).transpose(0, 2, 1, 3)
        )
        inner = inner + B[:, :, None, None] * B * ((group[:, None] == group) * radial)[:, None]
        size = own.diagonal(0, 1, 2).mean(axis=0)
        head = np.zeros((q, m, q, m))
        if turns:  # A may move only across its own span, where it also lengthens C's rows
            components = np.arange(r)
            cross[:, c + components, components] += pull[:, None]
            own[:, c:, c:] += (B * weights) @ B.T
            span = A.T @ A
            left[:, c:] -= span @ left[:, c:]
            head[:, c + components, :, c + components] = 1e4 * size[c:, None, None] * span
        head[np.arange(q), :, np.arange(q)] += own

        self.H = H = np.empty((q * m + r * s,) * 2)
        H[: q * m, : q * m] = head.reshape(q * m, q * m)
        H[: q * m, q * m :] = cross.reshape(q * m, r * s)  # the lower triangle is never read
        H[q * m :, : q * m] = 0.0
        H[q * m :, q * m :] = inner.reshape(r * s, r * s)
        diagonal = H.reshape(-1)[:: len(H) + 1]
        self.scale = np.concatenate([np.tile(size, q), np.tile(Z**2 @ h.mean(axis=0), r)])
        diagonal[q * m :] += np.tile(weights, r)
        if coupling is not None:
            V = np.concatenate([_products(coupling, E), _products(A @ coupling, Z)])
            H -= V @ V.T
        self.gradient = np.concatenate([left.ravel(), (A @ pull + weights * B).ravel()])

    def step(self, damping: float) -> tuple[Array, Array, Array] | None:
        """The change in the covariates' coefficients, and the new A and B; None if not convex."""
        H = self.H.copy()
        H.reshape(-1)[:: len(H) + 1] += damping * self.scale + 1e-300
        _, move, failed = lapack.dposv(H.T, -self.gradient, lower=True, overwrite_a=True)
        if failed:
            return None
        left = move[: self.split].reshape(self.A.shape[1], -1)
        A = self.A + left[:, self.c :].T if left.shape[1] > self.c else self.A
        return left[:, : self.c], A, self.B + move[self.split :].reshape(self.B.shape)
