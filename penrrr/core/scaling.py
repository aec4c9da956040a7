"""The change of basis from X's columns to Z's, which are the standardized groups of the solver."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from penrrr.core.kernels.jit import Array
from penrrr.core.layout import Grouping, Layout
from penrrr.core.products import scaled_squares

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
    if size is None:
        size = np.diag(gram)
    scale = np.divide(1.0, np.sqrt(size), out=np.zeros(len(size)), where=size > 0)
    values, vectors = np.linalg.eigh(gram * scale * scale[:, None])
    keep = values > ROUNDING * len(values)
    return scale[:, None] * vectors[:, keep] / np.sqrt(values[keep])


def covariate_basis(U: Array, w: Array, intercept: bool) -> Array:
    """T such that Tᵀ·U has orthonormal rows under the weights w. U is c × n.

    The intercept stays as it is. Covariates that repeat the others get no column of T.
    """
    first = int(intercept)  # the first covariate that is not the intercept
    T = np.eye(len(U))
    if len(U) == first:
        return T
    # Centre the others, and divide each by its size.
    T[:first, first:] = -(U[:first] * w) @ U[first:].T
    size = np.sqrt(U**2 @ w)[first:]
    others = T[:, first:] / np.where(size > 0, size, np.inf)
    # An SVD of the rows themselves keeps twice the digits that their covariance would.
    R = np.linalg.qr((others.T @ U * np.sqrt(w)).T, "r")
    _, singular_values, V = np.linalg.svd(R, full_matrices=False)
    keep = singular_values**2 > ROW_ROUNDING * len(U)
    return np.hstack([T[:, :first], others @ V[keep].T / singular_values[keep]])


class ReducedGroup(NamedTuple):
    """A wide group of which Z keeps only a few directions. See `wide_factor`."""

    group: int
    directions: Array  # the group's columns × the few
    rank: int  # of the whole group


class Scaling:
    """A block-diagonal T such that Z = XT has unit columns, orthonormal within each group.

    Z has a column for each of X's, except in a `reduced` group. A direction without variance keeps
    its place, as a column of zeros.

    Parameters
    ----------
    variance : each column's, net of the covariates; exactly zero if it has none.
    covariance : gives the covariance matrix of one group's columns.
    whole : the scaling of all the rows, where these rows are a fold's.
    """

    def __init__(
        self,
        layout: Layout,
        variance: Array,
        covariance: Callable[[slice], Array],
        whole: "Scaling | None",
        reduced: ReducedGroup | None,
    ) -> None:
        self.layout = layout
        self.reduced = reduced
        self.sd = np.sqrt(variance)
        varies = variance > 0
        #: T's entry for each group of one column.
        self.scale = np.where(varies, 1.0, 0.0)
        if layout.standardize:
            self.scale[varies] /= self.sd[varies]
        #: Each group's block of G = ZᵀZ / n is this times the identity.
        self.curvature = np.where(varies, (self.sd * self.scale) ** 2, 1.0)[layout.starts[:-1]]
        self.curvature[layout.wide_groups] = 1.0

        #: T's block for each group of several columns.
        self.blocks: dict[int, Array] = {}
        self._in_z = np.ones(len(variance), bool)  # the places of Z's columns among X's
        for group in layout.wide_groups.tolist():
            columns = layout.span(group)
            places = np.arange(layout.widths[group])
            if reduced is not None and group == reduced.group:
                self.blocks[group] = reduced.directions
                self._in_z[columns] = places < reduced.directions.shape[1]
                rank = reduced.rank
            else:
                basis = None if whole is None else whole.blocks[group]
                T = _orthonormal_block(covariance(columns), variance[columns], basis)
                rank = T.shape[1]
                self.blocks[group] = np.pad(T, [(0, 0), (0, len(places) - rank)])
            varies[columns] = places < rank

        #: Each group's number of independent columns.
        self.group_ranks = np.add.reduceat(varies.astype(float), layout.starts[:-1])
        #: Which of Z's columns are not zero.
        self.varies = varies[self._in_z]
        #: How Z's columns form the groups.
        self.z_grouping = Grouping(np.append(0, self._in_z.cumsum())[layout.starts])

    def group_squares(self, gradients: Array) -> Array:
        """Each group's sum of squares in Z's basis, from any × r × p gradients in X's columns."""
        if not self.blocks:
            return scaled_squares(gradients, self.scale)
        gradients = self.standardize(gradients)
        squares = np.einsum("...rp,...rp->...p", gradients, gradients)
        return np.add.reduceat(squares, self.z_grouping.starts[:-1], axis=-1)

    def standardize(self, M: Array, groups: Array | None = None) -> Array:
        """M·T, for data or gradients whose last axis runs over X's columns of `groups`, or all."""
        if not self.blocks:
            return M * (self.scale if groups is None else self.scale[groups])
        if groups is None:
            groups = np.arange(self.layout.n_groups)
        out = self._times_blocks(M, groups, transpose=False)
        if self.reduced is None:
            return out
        return out[..., self._in_z[self.layout.columns(groups)]]

    def to_original(self, B: Array, groups: Array) -> Array:
        """B·Tᵀ: coefficients of X's own columns, from those of Z's columns of `groups`."""
        if not self.blocks:
            return B * self.scale[groups]
        if self.reduced is not None:
            in_z = self._in_z[self.layout.columns(groups)]
            padded = np.zeros((*B.shape[:-1], len(in_z)))
            padded[..., in_z] = B
            B = padded
        return self._times_blocks(B, groups, transpose=True)

    def _times_blocks(self, M: Array, groups: Array, transpose: bool) -> Array:
        """M·T or M·Tᵀ, where both M and the product have a place for each of X's columns."""
        columns, starts = self.layout.locate(groups)
        out = M * self.scale[columns]
        for i in np.flatnonzero(self.layout.widths[groups] > 1):
            T = self.blocks[groups[i]]
            if transpose:
                T = T.T
            first = starts[i]
            out[..., first : first + T.shape[1]] = M[..., first : first + len(T)] @ T
        return out


def _orthonormal_block(covariance: Array, variance: Array, whole_block: Array | None) -> Array:
    """One group's block of T, with a column for each direction that has variance."""
    T = orthonormalizer(covariance, variance)
    width = len(covariance)
    if whole_block is None or T.shape[1] == width:
        return T
    # A level is missing from the fold. In the basis of all the rows, what the fold predicts for
    # that level does not depend on which level is the reference.
    return whole_block @ orthonormalizer(whole_block.T @ covariance @ whole_block, np.ones(width))
