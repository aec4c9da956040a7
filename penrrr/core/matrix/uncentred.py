"""Columns of Z that stay sparse or packed. Centring would undo that, so each product does it."""

import numpy as np

from penrrr.core.kernels.jit import Array
from penrrr.core.lazy import cached_property
from penrrr.core.matrix.base import Centring, Matrix
from penrrr.core.matrix.columns import DenseColumns, check_size, extended_gram, stacked_rows
from penrrr.core.scaling import Scaling


class UncentredColumns:
    """`Columns` with Z = (X − Qᵀ·along)·T, where T is the scaling of these groups."""

    def __init__(self, X: Matrix, Q: Array, along: Array, scaling: Scaling, groups: Array) -> None:
        self._X = X
        self._Q = Q
        self._along = along
        self._scaling = scaling
        self._groups = groups

    @classmethod
    def of(
        cls, X: Matrix, centring: Centring, scaling: Scaling, groups: Array
    ) -> "UncentredColumns":
        """These groups of all of X."""
        columns = scaling.layout.columns(groups)
        own = X.compact(centring.rows, columns, centring.shift)
        return cls(own, centring.Q, centring.along[:, columns], scaling, groups)

    def _scaled(self, M: Array) -> Array:
        return self._scaling.standardize(M, self._groups)

    @cached_property
    def transposed(self) -> Array:
        check_size(*self._X.shape)
        centred = self._X.dense()
        centred -= (self._along.T @ self._Q).T
        return np.ascontiguousarray(self._scaled(centred).T)

    def written_out(self) -> DenseColumns:
        return DenseColumns(self.transposed)

    def scores(self, B: Array) -> Array:
        on_x = stacked_rows(self._scaling.to_original(B, self._groups))
        scores = self._X.times(on_x.T).T - (on_x @ self._along.T) @ self._Q
        return scores.reshape(*B.shape[:-1], self._X.shape[0])

    def left_times(self, R: Array) -> Array:
        return self._scaled(self._X.left_times(R) - (R @ self._Q.T) @ self._along)

    def gram(self, w: Array, known: Array | None = None) -> Array:
        first = 0 if known is None else len(known)
        rows = self._X.column_products(w, first)
        rows -= self._along[:, first:].T @ self._along
        starts = self._scaling.layout.locate(self._groups).starts
        later_groups = self._groups[starts[:-1] >= first]
        rows = self._scaling.standardize(self._scaled(rows).T, later_groups).T
        return np.ascontiguousarray(rows) if known is None else extended_gram(known, rows)
