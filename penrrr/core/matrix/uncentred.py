"""Columns of Z that stay sparse or packed. Centring would undo that, so each product does it."""

import numpy as np

from penrrr.core.kernels.jit import Array
from penrrr.core.lazy import cached_property
from penrrr.core.matrix.base import Centring, Matrix
from penrrr.core.matrix.columns import DenseColumns, check_size, extended_gram, stacked_rows
from penrrr.core.scaling import Scaling
from penrrr.core.stores.blocks import slices

_SCALED_AT_A_TIME = 256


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
        if known is None:
            known = np.zeros((0, 0))
        return extended_gram(known, self._X.shape[1], lambda rows: self._last_of_gram(w, rows))

    def _last_of_gram(self, w: Array, rows: Array) -> None:
        """Write the Gram matrix's last rows, in blocks, since it may be the largest array held."""
        count, k = rows.shape
        self._X.column_products(w, rows)
        later_along = self._along[:, k - count :]
        for some in slices(count, _SCALED_AT_A_TIME):
            rows[some] = self._scaled(rows[some] - later_along[:, some].T @ self._along)
        starts = self._scaling.layout.locate(self._groups).starts
        later_groups = self._groups[starts[:-1] >= k - count]
        for some in slices(k, _SCALED_AT_A_TIME):
            rows[:, some] = self._scaling.standardize(rows[:, some].T, later_groups).T
