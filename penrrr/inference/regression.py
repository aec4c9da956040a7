"""One least-squares fit, and the sandwich covariance of any linear function of its responses.

Such a function is a vector of `weights` over the rows. Arrays of them have the rows last.
"""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from penrrr.core.scaling import ROUNDING

_EXACT = 1e-8  # a leverage within this of 1 leaves no residual
_PRIOR_CLUSTERS = 4.0  # a sandwich is at least the share that so many more would contribute


class Clusters:
    """Rows that may depend on one another, held as one array for each size of cluster."""

    def __init__(self, labels: np.ndarray) -> None:
        _, cluster, sizes = np.unique(labels, return_inverse=True, return_counts=True)
        order = np.lexsort([cluster, sizes[cluster]])
        self.count, self.single = len(sizes), sizes.max() == 1
        self.members = [order[sizes[cluster[order]] == m].reshape(-1, m) for m in np.unique(sizes)]

    def sums(self, weights: np.ndarray, values: np.ndarray) -> np.ndarray:
        """weights @ values within each cluster: … × clusters × the columns of `values`."""
        if self.single:
            return weights[..., None] * values
        flat = weights.reshape(-1, len(values)).T
        sums = np.concatenate([flat[rows].swapaxes(1, 2) @ values[rows] for rows in self.members])
        return sums.swapaxes(0, 1).reshape(*weights.shape[:-1], self.count, -1)

    def squares(self, weights: np.ndarray, values: np.ndarray) -> np.ndarray:
        """The sum over the clusters of the squares of `sums`."""
        if self.single:
            return times(weights**2, values**2)
        return (self.sums(weights, values) ** 2).sum(axis=-2)

    def dependence(self, values: np.ndarray) -> float:
        """How many rows are worth one independent normal row, for the covariance of `values`."""
        squares, d = (values**2).sum(axis=1), values.shape[1]
        if self.single:
            fourth = np.sum(squares**2)
        else:
            fourth = sum(
                ((values[at].swapaxes(1, 2) @ values[at]) ** 2).sum() for at in self.members
            )
        normal = squares.sum() ** 2 / len(values) * (1 + 2 / max(d, 1))
        return max(float(fourth / (normal + 1e-300)), 1.0)


def times(stack: np.ndarray, M: np.ndarray) -> np.ndarray:
    """stack @ M as one product, which numpy would take a matrix at a time."""
    return np.tensordot(stack, M, 1)


def power(grams: np.ndarray, exponent: float, size: np.ndarray | None = None) -> np.ndarray:
    """A power of each symmetric matrix, on the directions that are not rounding error of `size`."""
    single = grams.shape[-1] == 1
    values, vectors = (grams[..., 0], np.ones_like(grams)) if single else np.linalg.eigh(grams)
    keep = values > 100 * ROUNDING * (values[..., -1] if size is None else size)[..., None]
    powers = keep * np.where(keep, values, 1.0) ** exponent
    return (vectors * powers[..., None, :]) @ vectors.swapaxes(-1, -2)


class Regression:
    """Y on the columns of `design`, which may be collinear. `n` counts the observations."""

    def __init__(self, design: np.ndarray, Y: np.ndarray, clusters: Clusters, n: int) -> None:
        gram = design.T @ design
        self.scale = 1 / np.sqrt(np.where(np.diag(gram) > 0, np.diag(gram), 1.0))
        values, vectors = np.linalg.eigh(gram * self.scale * self.scale[:, None])
        keep = values > ROUNDING * len(values)
        self.T = self.scale[:, None] * vectors[:, keep] / np.sqrt(values[keep])
        self.aliases = vectors[:, ~keep]
        self.Q = design @ self.T
        self.Y, self.residuals = Y, Y - self.Q @ (self.Q.T @ Y)
        self.clusters, self.freedom = clusters, n - int(keep.sum())
        self.variance = (self.residuals**2).sum(axis=0) / max(self.freedom, 1)

    def inside(self, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The weights that give the coefficients of terms × m columns of the design.

        The second array projects on the combinations of each term's that can be estimated.
        """
        aliases = self.aliases[columns]
        lost = power(aliases @ aliases.swapaxes(1, 2), 0, np.ones(len(columns)))
        estimable, scale = np.eye(columns.shape[1]) - lost, self.scale[columns][..., None]
        estimable[np.abs(estimable) < _EXACT] = 0.0
        return times(scale * (estimable @ (self.T[columns] / scale)), self.Q.T), estimable

    def outside(self, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """As `inside`, for terms × m × n columns, each term being added to the design alone."""
        Z = X - times(times(X, self.Q), self.Q.T)
        grams = np.einsum("tan,tbn->tab", Z, Z)
        inverse = power(grams, -1, np.einsum("tan,tan->t", X, X))
        return np.einsum("tab,tbn->tan", inverse, Z), inverse @ grams

    @cached_property
    def _leverages(self) -> list[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Each cluster's block of the hat matrix: its rows, eigenvectors, and 1 − eigenvalues."""
        blocks = []
        for rows in self.clusters.members:
            left, sizes, _ = np.linalg.svd(self.Q[rows], full_matrices=False)
            blocks.append((rows, left, 1 - sizes**2))
        return blocks

    @cached_property
    def _left(self) -> np.ndarray:
        return 1 - np.einsum("ij,ij->i", self.Q, self.Q)

    def inflate(self, weights: np.ndarray) -> np.ndarray:
        """Apply each cluster's (I − H)^−½, which undoes the shrinkage of its residuals."""

        def factor(left: np.ndarray) -> np.ndarray:
            return (left > _EXACT) / np.sqrt(np.maximum(left, _EXACT))

        if self.clusters.single:
            return weights * factor(self._left)
        flat = weights.reshape(-1, len(self.Q)).T.copy()
        for rows, vectors, left in self._leverages:
            flat[rows] += (
                vectors * (factor(left) - 1)[:, None] @ (vectors.swapaxes(1, 2) @ flat[rows])
            )
        return flat.T.reshape(weights.shape)

    def sandwich(self, weights: np.ndarray) -> "Sandwich":
        """For terms × m × n weights.

        Each cluster's residuals are those of the fit without it, as in HC3, and the weights are
        scaled so that independent errors of one variance are estimated without bias. Rows that are
        fitted exactly show no variance, and so take that of the term's other rows. The degrees of
        freedom approximate Bell and McCaffrey's.
        """
        half = self.inflate(weights)
        shares = np.einsum("tan,tan->tn", half, half)
        total, size = shares.sum(axis=1) + 1e-300, np.einsum("tan,tan->t", weights, weights)
        spread = self.clusters.squares(shares / total[:, None], np.ones((len(self.Q), 1)))[:, 0]
        blur = np.maximum(total / (size + 1e-300) - 1, 0.0)
        freedom = 1 / np.maximum(spread + blur / self.clusters.count, 1e-300)
        scaled = self.inflate(half) * np.sqrt(size / total)[:, None, None]
        return Sandwich(scaled, np.clip(freedom, 1, max(self.freedom, 1)), blur)


class Sandwich(NamedTuple):
    """How to estimate each term's variance from the residuals."""

    weights: np.ndarray  # to apply to them
    freedom: np.ndarray
    blur: np.ndarray  # h / (1 − h), for the typical leverage h of the term's rows

    def adjust(self, variance: np.ndarray, classical: np.ndarray, known: Any) -> np.ndarray:
        """The variance to use, given the sandwich's and the classical one, each terms × any.

        A residual holds a share h of other rows' errors, which hides that share of any excess over
        the classical variance. And a few rows with like values give a sandwich near zero, so it
        has a floor. Where the model's variance is `known`, the floor is all of it.
        """
        floor = np.where(known, 1.0, _PRIOR_CLUSTERS / (_PRIOR_CLUSTERS + self.freedom[:, None]))
        hidden = np.minimum(self.blur[:, None], 1.0) * np.maximum(variance - classical, 0.0)
        return np.maximum(variance + hidden, floor * classical)
