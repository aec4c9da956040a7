"""The change of basis from X's columns to the solver's standardized groups."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from penrrr.core.data import Layout
from penrrr.core.kernels.jit import Array

#: A variance below this share of the sums it came from is rounding error.
ROUNDING = 1e-12
#: The same where the variance is summed from centred rows, which keeps more digits.
ROW_ROUNDING = 1e-19


def orthonormalizer(gram: Array, size: Array | None = None) -> Array:
    """T such that Tᵀ·gram·T = I, with a column for each direction that has variance.

    `size` is the scale against which each column's variance is judged.
    """
    if not len(gram):
        return gram
    size = np.diag(gram) if size is None else size
    scale = np.divide(1.0, np.sqrt(size), out=np.zeros(len(size)), where=size > 0)
    values, vectors = np.linalg.eigh(gram * scale * scale[:, None])
    keep = values > ROUNDING * len(values)
    return scale[:, None] * vectors[:, keep] / np.sqrt(values[keep])


def covariate_basis(U: Array, w: Array, intercept: bool) -> Array:
    """T such that Tᵀ·U has orthonormal rows under the weights w; the intercept stays as it is."""
    first, T = int(intercept), np.eye(len(U))
    if len(U) == first:
        return T
    size = np.sqrt(U**2 @ w)[first:]
    T[:first, first:] = -(U[:first] * w) @ U[first:].T
    rest = T[:, first:] / np.where(size > 0, size, np.inf)
    _, sizes, V = np.linalg.svd(np.linalg.qr((rest.T @ U * np.sqrt(w)).T, "r"), full_matrices=False)
    keep = sizes**2 > ROW_ROUNDING * len(U)
    return np.hstack([T[:, :first], rest @ V[keep].T / sizes[keep]])


class Scaling:
    """A block-diagonal T: XT has unit columns, orthonormal within each group.

    Directions without variance keep a place, as zero columns.

    Parameters
    ----------
    variance : of each column; zero if it has none.
    block : gives the covariance of one group's columns.
    whole : the scaling of all rows, where these are a fold's.
    cut : the thin blocks of groups that are cut down, each with the group's own rank.
    """

    def __init__(
        self,
        layout: Layout,
        variance: Array,
        block: Callable[[slice], Array],
        whole: "Scaling | None",
        cut: dict[int, tuple[Array, int]],
    ) -> None:
        self.layout, self.live, self.sd = layout, variance > 0, np.sqrt(np.abs(variance))
        self.scale = self.live / np.where(self.live & layout.standardize, self.sd, 1.0)
        #: Each group's block of G is this times the identity.
        self.curvature = np.where(self.live, (self.sd * self.scale) ** 2, 1.0)[layout.starts[:-1]]
        self.blocks: dict[int, Array] = {}
        self._kept = np.ones(len(variance), bool)  # the places of Z's columns among X's
        for g in layout.wide.tolist():
            columns, self.curvature[g] = slice(layout.starts[g], layout.starts[g + 1]), 1.0
            if g in cut:
                (self.blocks[g], rank), places = cut[g], np.arange(layout.widths[g])
                self.live[columns] = places < rank
                self._kept[columns] = places < self.blocks[g].shape[1]
                continue
            gram, m = block(columns), layout.widths[g]
            T = orthonormalizer(gram, variance[columns])
            if whole is not None and T.shape[1] < m:
                # A level is missing from the fold. In the whole data's basis, what the fold
                # predicts for it does not depend on the reference level.
                basis = whole.blocks[g]
                T = basis @ orthonormalizer(basis.T @ gram @ basis, np.ones(m))
            self.blocks[g] = np.pad(T, [(0, 0), (0, m - T.shape[1])])
            self.live[columns] = np.arange(m) < T.shape[1]
        #: Z's groups.
        self.narrow = replace(layout, starts=np.append(0, self._kept.cumsum())[layout.starts])
        #: Each group's number of independent columns.
        self.freedom = np.add.reduceat(self.live.astype(float), layout.starts[:-1])
        self.live = self.live[self._kept]

    def group_sums(self, values: Array) -> Array:
        if not self.blocks:
            return values
        return np.add.reduceat(values, self.narrow.starts[:-1], axis=-1)

    def group_squares(self, gradients: Array) -> Array:
        """Each group's sum of squares, from any × r × p gradients in X's own columns."""
        gradients = self.standardize(gradients)
        return self.group_sums(np.einsum("...rp,...rp->...p", gradients, gradients))

    def standardize(self, M: Array, groups: Array | None = None) -> Array:
        """M·T, for data or gradients whose last axis runs over the columns of `groups`."""
        return self._times(M, groups, False)

    def to_original(self, B: Array, groups: Array) -> Array:
        """B·Tᵀ: the coefficients of X's own columns."""
        return self._times(B, groups, True)

    def _times(self, M: Array, groups: Array | None, back: bool) -> Array:
        if not self.blocks:
            return M * (self.scale if groups is None else self.scale[groups])
        groups = np.arange(len(self.layout.widths)) if groups is None else groups
        columns, starts = self.layout.columns(groups)
        kept = self._kept[columns]
        if back and not kept.all():
            M, narrow = np.zeros((*M.shape[:-1], len(columns))), M
            M[..., kept] = narrow
        out = M * self.scale[columns]
        for i in np.flatnonzero(self.layout.widths[groups] > 1):
            T, at = self.blocks[groups[i]].T if back else self.blocks[groups[i]], starts[i]
            out[..., at : at + T.shape[1]] = M[..., at : at + len(T)] @ T
        return out if back or kept.all() else out[..., kept]
