"""The change of basis from X's columns to the solver's standardized groups."""

from collections.abc import Callable

import numpy as np

from penrrr.core.data import Layout
from penrrr.core.kernels.jit import Array

#: A variance below this share of the sums it came from is rounding error.
ROUNDING = 1e-12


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


def covariate_basis(gram: Array, intercept: bool) -> Array:
    """An orthonormalizer for the covariates that keeps the intercept as a direction of its own."""
    if not intercept:
        return orthonormalizer(gram)
    means = gram[0, 1:]
    rest = orthonormalizer(gram[1:, 1:] - np.outer(means, means), np.diag(gram)[1:])
    T = np.zeros((len(gram), 1 + rest.shape[1]))
    T[0, 0], T[0, 1:], T[1:, 1:] = 1.0, -means @ rest, rest
    return T


class Scaling:
    """A block-diagonal T: XT has unit columns, orthonormal within each group.

    Directions without variance keep a place, as zero columns.

    Parameters
    ----------
    variance, size : each column's variance, and its mean square before centring.
    block : gives the covariance of one group's columns.
    whole : the scaling of all rows, where these are a fold's.
    """

    def __init__(
        self,
        layout: Layout,
        variance: Array,
        size: Array,
        block: Callable[[slice], Array],
        whole: "Scaling | None",
    ) -> None:
        self.layout = layout
        self.live = variance > ROUNDING * size
        self.sd = np.sqrt(np.where(self.live, variance, 0.0))
        self.scale = self.live / np.where(self.live & layout.standardize, self.sd, 1.0)
        self.curvature = np.where(self.live, variance * self.scale**2, 1.0)[layout.starts[:-1]]
        self.blocks: dict[int, Array] = {}
        for g in np.flatnonzero(layout.widths > 1).tolist():
            columns = slice(layout.starts[g], layout.starts[g + 1])
            gram, m = block(columns), layout.widths[g]
            T = orthonormalizer(gram, size[columns] * self.live[columns])
            if whole is not None and T.shape[1] < m:
                # A level is missing from the fold. In the whole data's basis, what the fold
                # predicts for it does not depend on the reference level.
                basis = whole.blocks[g]
                T = basis @ orthonormalizer(basis.T @ gram @ basis, np.ones(m))
            self.blocks[g] = np.pad(T, [(0, 0), (0, m - T.shape[1])])
            self.live[columns] = np.arange(m) < T.shape[1]
            self.curvature[g] = 1.0
        #: Each group's number of independent columns.
        self.freedom = self.group_sums(self.live.astype(float))

    def group_sums(self, values: Array) -> Array:
        if not self.blocks:
            return values
        return np.add.reduceat(values, self.layout.starts[:-1], axis=-1)

    def whiten(self, M: Array, groups: Array | None = None, back: bool = False) -> Array:
        """M·T, where M's last axis runs over the columns of `groups`; with `back`, M·Tᵀ.

        The first takes data and gradients to the solver; the second brings coefficients back.
        """
        if not self.blocks:
            return M * (self.scale if groups is None else self.scale[groups])
        groups = np.arange(len(self.layout.widths)) if groups is None else groups
        columns, starts = self.layout.columns(groups)
        out = M * self.scale[columns]
        for i in np.flatnonzero(self.layout.widths[groups] > 1):
            T, part = self.blocks[groups[i]], slice(starts[i], starts[i + 1])
            out[..., part] = M[..., part] @ (T.T if back else T)
        return out
