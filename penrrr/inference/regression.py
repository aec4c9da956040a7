"""Least squares for all the responses at once, and the terms' columns adjusted for the others.

Arrays have the rows last. Those of the design lead with an axis b, which is 1 where the responses
share their weights and q where each has its own. So they broadcast against those of the responses.
"""

from collections.abc import Callable
from copy import copy
from functools import cached_property
from typing import NamedTuple

import numpy as np

from penrrr.core.scaling import ROUNDING
from penrrr.inference.clusters import Clusters

EXACT = 1e-8  # a leverage within this of 1 leaves no residual


def transpose(stack: np.ndarray) -> np.ndarray:
    return stack.swapaxes(-1, -2)


def power(grams: np.ndarray, exponent: float, size: np.ndarray | None = None) -> np.ndarray:
    """A power of each symmetric matrix, on the directions that are not rounding error of `size`."""
    single = grams.shape[-1] == 1
    values, vectors = (grams[..., 0], np.ones_like(grams)) if single else np.linalg.eigh(grams)
    keep = values > 100 * ROUNDING * (values[..., -1] if size is None else size)[..., None]
    powers = keep * np.where(keep, values, 1.0) ** exponent
    return (vectors * powers[..., None, :]) @ transpose(vectors)


def times(stack: np.ndarray, M: np.ndarray) -> np.ndarray:
    """stack @ M for b × i × j matrices M, as one product for each. The stack leads with b or q."""
    flat = stack.reshape(len(M), -1, stack.shape[-1])
    return (flat @ M).reshape(*stack.shape[:-1], M.shape[-1])


def dot(weights: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Sum over the rows: b × terms × m × n with q × (terms, or 1) × n, to q × terms × m."""
    b, terms, m, n = weights.shape
    if values.shape[1] > 1:
        return (weights @ values[..., None])[..., 0]
    products = values.reshape(b, -1, n) @ transpose(weights.reshape(b, terms * m, n))
    return products.reshape(-1, terms, m)


class Adjusted(NamedTuple):
    """Terms of m columns each, less their fit on the rest of a design."""

    z: np.ndarray  # b × terms × m × n, orthonormal within each term
    to_coefficients: np.ndarray  # b × terms × m × m, from the effects z·y
    identified: np.ndarray  # b × terms × m: the coefficients that the data determine
    added: bool  # the terms are not in the design, and each is added to it alone
    width: np.ndarray  # b × terms × 1: how many of the m are independent of the rest


class Regression:
    """Y (q × n) on a design (b × c × n), which may be collinear. `n` counts the observations."""

    def __init__(
        self, design: np.ndarray, Y: np.ndarray, clusters: Clusters, n: np.ndarray | int
    ) -> None:
        gram = design @ transpose(design)
        squares = np.einsum("bcc->bc", gram)
        self.scale = np.where(squares > 0, squares, 1.0)[..., None] ** -0.5
        values, vectors = np.linalg.eigh(gram * self.scale * transpose(self.scale))
        keep = (values > ROUNDING * values.shape[1])[:, None]
        self.T = self.scale * vectors * keep / np.sqrt(np.where(keep, values[:, None], 1.0))
        self.aliases = vectors * ~keep
        self.Q = transpose(self.T) @ design  # orthonormal rows, and zeros for the aliases
        self.clusters, self.freedom = clusters, n - keep.sum(axis=(1, 2))
        self.Y, self.residuals = Y, self.residualize(Y)

    def of(self, Y: np.ndarray) -> "Regression":
        """Other responses on the same design."""
        other = copy(self)
        other.Y, other.residuals = Y, self.residualize(Y)
        return other

    def residualize(self, M: np.ndarray) -> np.ndarray:
        """M less its fit on the design. Its first axis is b or q."""
        flat = M.reshape(len(self.Q), -1, M.shape[-1])
        return (flat - flat @ transpose(self.Q) @ self.Q).reshape(M.shape)

    def inside(self, columns: np.ndarray) -> Adjusted:
        """The terms that have these columns of the design, terms × m."""
        aliases, scale = self.aliases[:, columns], self.scale[:, columns]
        lost = power(aliases @ transpose(aliases), 0, np.ones(aliases.shape[:2]))
        estimable = np.eye(columns.shape[1]) - lost
        estimable[np.abs(estimable) < EXACT] = 0.0
        on_q = scale * (estimable @ (self.T[:, columns] / scale))
        grams = on_q @ transpose(on_q)
        root = power(grams, -0.5)
        z, width = times(root @ on_q, self.Q), _rank(root @ grams @ root)
        return Adjusted(z, power(grams, 0.5), _whole(estimable), False, width)

    def outside(self, X: np.ndarray) -> Adjusted:
        """The terms with these columns, b × terms × m × n, each added to the design alone."""
        Z = self.residualize(X)
        grams = Z @ transpose(Z)
        root = power(grams, -0.5, np.einsum("btmn,btmn->bt", X, X))
        estimable = root @ grams @ root
        return Adjusted(rotate(root, Z), root, _whole(estimable), True, _rank(estimable))

    def whole(self) -> Adjusted:
        """The design as one term, whose coefficients are its effects."""
        identity = np.eye(self.Q.shape[1])[None, None]
        width = self.T.any(axis=1).sum(axis=1)[:, None, None]
        return Adjusted(self.Q[:, None], identity, _whole(identity), False, width)

    @cached_property
    def _leverage(self) -> np.ndarray:
        return np.einsum("bcn,bcn->bn", self.Q, self.Q)

    @cached_property
    def _hat_blocks(self) -> list[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Each cluster's block of the hat matrix: its rows, eigenvectors and eigenvalues."""
        blocks = []
        for rows in self.clusters.members:
            parts = self.Q[..., rows].swapaxes(1, 2)
            _, sizes, vectors = np.linalg.svd(parts, full_matrices=False)
            blocks.append((rows, vectors, sizes**2))
        return blocks

    @cached_property
    def has_exact_rows(self) -> bool:
        """Whether the design fits some row, or some part of a cluster, whatever Y is."""
        if self.clusters.single:
            return bool(is_exact(self._leverage).any())
        return any(is_exact(values).any() for *_, values in self._hat_blocks)

    def by_leverage(self, M: np.ndarray, f: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """Multiply each cluster's part of M by f of its block of the hat matrix."""
        flat = M.reshape(len(self.Q), -1, M.shape[-1])
        if self.clusters.single:
            return (flat * f(self._leverage)[:, None]).reshape(M.shape)
        elsewhere = float(f(np.zeros(1))[0])
        out = flat * elsewhere
        for rows, vectors, values in self._hat_blocks:
            along = flat[..., rows].swapaxes(1, 2) @ transpose(vectors)
            change = along * (f(values) - elsewhere)[:, :, None] @ vectors
            out[..., rows] += change.swapaxes(1, 2)
        return out.reshape(M.shape)


def is_exact(leverage: np.ndarray) -> np.ndarray:
    return leverage > 1 - EXACT


def inflation(leverage: np.ndarray) -> np.ndarray:
    """1 / (1 − h), which turns a residual into that of the fit without it; 0 if there is none."""
    return ~is_exact(leverage) / np.maximum(1 - leverage, EXACT)


def root_inflation(leverage: np.ndarray) -> np.ndarray:
    """Its square root, which gives a residual the variance of its error."""
    return np.sqrt(inflation(leverage))


def rotate(matrices: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """matrices @ rows, which numpy is slow to do for many matrices of one number."""
    return matrices * rows if matrices.shape[-1] == 1 else matrices @ rows


def _rank(projections: np.ndarray) -> np.ndarray:
    return np.rint(np.einsum("...mm->...", projections))[..., None]


def _whole(projections: np.ndarray) -> np.ndarray:
    """The coordinates that these projections leave as they are."""
    return np.einsum("...mm->...m", projections) > 1 - 1e-6
