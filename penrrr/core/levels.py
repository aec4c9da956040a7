"""A factor of many levels, cut down to the few directions that least squares can use.

At any optimum an orthonormal group's coefficients, and its gradient, lie in the span of its
products with Y and with the other columns. So a basis of that span can take the group's place.
"""

import numpy as np
from scipy import sparse

from penrrr.core.data import Data
from penrrr.core.kernels.jit import Array
from penrrr.core.scaling import ROUNDING, orthonormalizer

_MANY = 300  # columns; no pilot regression, which counts its columns, takes a wider group
_CROWDED = 0.75  # columns a row, beyond which their number must show that a fit interpolates


def wide_factor(data: Data) -> int | None:
    """The group to cut down, if any: it has most of the columns, and one entry a row at most."""
    layout, p = data.layout, data.X.shape[1]
    crowded = p > _CROWDED * (data.n - data.U.shape[1])
    if crowded or layout.likelihood is not None or not sparse.issparse(data.X):
        return None
    g = int(layout.widths.argmax())
    if layout.widths[g] <= max(_MANY, p - layout.widths[g] + data.Y.shape[1]):
        return None
    rows = data.X[:, layout.starts[g] : layout.starts[g + 1]].indices
    return g if np.bincount(rows).max(initial=0) <= 1 else None


class Levels:
    """The covariance G = diag(squares) − alongᵀ·along of such a group. Vectors are rows."""

    def __init__(self, squares: Array, along: Array) -> None:
        self.squares, self.along, self.absent = squares, along, squares == 0
        self._scale = ~self.absent / np.sqrt(squares + self.absent)
        _, sizes, self._V = np.linalg.svd(along * self._scale, full_matrices=False)
        varies = 1 - sizes**2 > ROUNDING * len(squares)
        self._stretch = varies / np.sqrt(np.where(varies, 1 - sizes**2, 1.0)) - 1
        self._null = self._V[~varies] * self._scale
        self.rank = int(np.count_nonzero(squares)) - len(self._null)

    def _times(self, B: Array) -> Array:
        return B * self.squares - B @ self.along.T @ self.along

    def _root(self, M: Array) -> Array:
        """Between two `_scale`s, twice this inverts G."""
        return M + (M @ self._V.T * self._stretch) @ self._V

    def directions(self, products: Array, metric: "Levels") -> Array:
        """Coefficients, orthonormal under G, that span the regressions with these products.

        What these rows leave open, such as an absent level, is made smallest under `metric`.
        """
        S = self._root(products * self._scale)
        size = np.linalg.norm(S, axis=1, keepdims=True)
        _, sizes, V = np.linalg.svd(S / np.where(size > 0, size, 1.0), full_matrices=False)
        T = np.vstack([self._root(V * (sizes > ROUNDING)[:, None]) * self._scale, self._null])
        gaps = Levels(metric.squares * self.absent, metric.along)
        T -= gaps._root(gaps._root(metric._times(T) * gaps._scale)) * gaps._scale
        T, null = T[: len(V)], T[len(V) :]
        null = orthonormalizer(metric._times(null) @ null.T, null**2 @ metric.squares).T @ null
        return T - metric._times(T) @ null.T @ null
