"""X as a scipy.sparse array. Centring would fill it in, so that is done within each product."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse

from penrrr.core.kernels.jit import Array
from penrrr.core.matrix.base import Centring, ColumnMoments, ColumnSummary, Matrix
from penrrr.core.matrix.columns import Columns, DenseColumns, check_size
from penrrr.core.matrix.dense import DenseMatrix
from penrrr.core.matrix.uncentred import UncentredColumns
from penrrr.core.scaling import Scaling
from penrrr.core.stores.blocks import ALL, Index


class SparseMatrix(Matrix):
    """float64 in compressed columns (CSC)."""

    def __init__(self, values: Any) -> None:
        self._values = values

    @property
    def values(self) -> Any:
        return self._values

    @staticmethod
    def accepts(values: Any) -> bool:
        return sparse.issparse(values)

    def dense(self, rows: Index = ALL, columns: Index = ALL) -> Array:
        part = self.values
        if columns is not ALL:  # even a slice of everything would copy
            part = part[:, columns]
        if rows is not ALL:
            part = part[rows]
        return part.toarray(order="F")

    def take_rows(self, rows: Array) -> "SparseMatrix":
        return SparseMatrix(self.values[rows])

    def take_columns(self, columns: Index) -> "SparseMatrix":
        return SparseMatrix(self.values[:, columns])

    @property
    def is_compact(self) -> bool:
        return True

    def compact(self, rows: Index, columns: Index, shift: Array) -> "SparseMatrix":
        return SparseMatrix(self._shifted(rows, columns, shift))

    def with_columns(self, columns: Array, new: Array) -> "SparseMatrix":
        others = np.setdiff1d(np.arange(self.shape[1]), columns)
        joined = sparse.hstack([self.values[:, others], sparse.csc_array(new)], "csc")
        return SparseMatrix(joined[:, np.argsort(np.concatenate([others, columns]))])

    def times(self, B: Array) -> Array:
        return self.values @ B

    def left_times(self, R: Array) -> Array:
        return R @ self.values

    def column_products(self, w: Array, out: Array) -> None:
        first = self.shape[1] - len(out)
        out[:] = _weighted_products(self.values[:, first:], w, self.values)

    def typical_row(self) -> Array:
        # Only a column with an entry in every row can be shifted and stay sparse.
        return np.where(self.entry_counts() == self.shape[0], super().typical_row(), 0.0)

    def extremes(self) -> tuple[Array, Array]:
        low = self.values.nanmin(axis=0).toarray().ravel()
        high = self.values.nanmax(axis=0).toarray().ravel()
        return low, high

    def describe(self, columns: Array) -> ColumnSummary:
        if not len(columns):  # SciPy refuses the extremes of nothing
            return super().describe(columns)
        part = SparseMatrix(self.values[:, columns])
        mean = np.asarray(part.values.mean(axis=0)).ravel()
        variance = part.sums_of_squares() / self.shape[0] - mean**2
        return ColumnSummary(mean, np.sqrt(np.maximum(variance, 0.0)), *part.extremes())

    def dense_sample(self, rows: Array, columns: Index, most_added: int) -> Array:
        fullest = np.argsort(-self.entry_counts(), kind="stable")[:most_added]
        return self.dense(rows, fullest)

    def row_keys(self) -> Matrix:
        # A random mix of the columns. A sparse product adds up every row in the same order, so it
        # rounds equal rows alike.
        largest = abs(self.values).max(axis=0).toarray().ravel()
        mix = np.random.default_rng(0).random(self.shape[1]) / np.maximum(largest, 1e-300)
        return DenseMatrix((self.values @ mix)[:, None])

    def _shifted(self, rows: Index, columns: Index, shift: Array) -> sparse.csc_array:
        """`shifted`, but sparse. The shift must be that of `typical_row`."""
        part = self.values[:, columns]
        entries = part.data - np.repeat(shift[columns], np.diff(part.indptr))
        return sparse.csc_array((entries, part.indices, part.indptr), shape=part.shape)[rows]

    def column_moments(self, rows: Array, shift: Array, Q: Array, w: Array) -> ColumnMoments:
        X = self._shifted(rows, ALL, shift)
        return ColumnMoments.from_sums((Q * w) @ X, w @ (X * X))

    def covariance(self, centring: Centring, w: Array, columns: Index) -> Array:
        X = self._shifted(centring.rows, columns, centring.shift)
        along = centring.along[:, columns]
        return _weighted_products(X, w, X) - along.T @ along

    def standardized(self, centring: Centring, scaling: Scaling, groups: Array) -> Columns:
        if scaling.reduced is None:
            return UncentredColumns.of(self, centring, scaling, groups)
        columns = scaling.layout.columns(groups)
        X = self._shifted(centring.rows, columns, centring.shift)
        along = centring.along[:, columns]
        # A reduced factor leaves Z so few columns that they are best written out.
        width = scaling.z_grouping.widths[groups].sum()
        check_size(width, len(centring.rows))
        T = sparse.csr_array(scaling.to_original(np.eye(width), groups))
        return DenseColumns((T @ X.T).toarray() - T @ along.T @ centring.Q)

    # What only a sparse matrix offers, for the short cuts that only it allows

    def entry_counts(self) -> Array:
        """How many entries each column stores."""
        return np.diff(self.values.indptr)

    def sums_of_squares(self) -> Array:
        """Each column's sum of squares."""
        return np.asarray(self.values.power(2).sum(axis=0)).ravel()

    def has_one_entry_a_row(self, columns: slice) -> bool:
        """Whether no row has two entries in these columns, as in the dummies of a factor."""
        rows = self.values[:, columns].indices
        return bool(np.bincount(rows).max(initial=0) <= 1)

    def cross_covariance(self, centring: Centring, w: Array, left: Index, right: Index) -> Array:
        """The covariances of two sets of centred columns, on the training rows."""
        left_part = self._shifted(centring.rows, left, centring.shift)
        right_part = self._shifted(centring.rows, right, centring.shift)
        explained = centring.along[:, left].T @ centring.along[:, right]
        return _weighted_products(left_part, w, right_part) - explained

    def products_by_block(
        self, shift: Array, sqrt_w: Array, blocks: list[Array], besides: list[Array]
    ) -> Iterator[tuple[Array, Array]]:
        """XᵀX and Xᵀ·beside over each block of rows, where `besides` has other columns for each.

        X is first shifted, and its rows multiplied by `sqrt_w`.
        """
        X = sparse.csr_array(self._shifted(ALL, ALL, shift).multiply(sqrt_w[:, None]))
        for rows, beside in zip(blocks, besides):
            part = X[rows]
            yield (part.T @ part).toarray(), part.T @ beside


def _weighted_products(left: sparse.csc_array, w: Array, right: sparse.csc_array) -> Array:
    """leftᵀ·diag(w)·right, dense."""
    return (left.T @ right.multiply(w[:, None])).toarray()
