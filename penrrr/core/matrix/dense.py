"""X as an array of float64 in memory."""

from typing import Any

import numpy as np

from penrrr.core.kernels import linalg
from penrrr.core.kernels.jit import Array
from penrrr.core.matrix.base import Matrix
from penrrr.core.matrix.columns import DenseColumns
from penrrr.core.matrix.scanned import ScannedMatrix
from penrrr.core.products import leading_products
from penrrr.core.stores.blocks import ALL, Index, PlainBlock, column_extremes, copy_part, slices

_LONG_ROW = 4096  # values in a row, from which numpy compares rows at full speed
_CACHED_ENTRIES = 100_000


class DenseMatrix(Matrix):
    """It may be stored by rows or by columns. Products go straight to BLAS."""

    def __init__(self, values: Array) -> None:
        self._values = np.asarray(values, float)

    @property
    def values(self) -> Array:
        return self._values

    @staticmethod
    def accepts(values: Any) -> bool:
        return isinstance(values, np.ndarray)

    def dense(self, rows: Index = ALL, columns: Index = ALL) -> Array:
        return copy_part(self.values, rows, columns)

    def take_rows(self, rows: Array) -> "DenseMatrix":
        # Either order serves, and a change of order would be slow.
        if self.values.flags.f_contiguous:
            return DenseMatrix(self.dense(rows))
        return DenseMatrix(self.values[rows])

    def take_columns(self, columns: Index) -> "DenseMatrix":
        return DenseMatrix(self.values[:, columns])

    def compact(self, rows: Index, columns: Index, shift: Array) -> "DenseMatrix":
        return DenseMatrix(self.shifted(rows, columns, shift))

    def with_columns(self, columns: Array, new: Array) -> "DenseMatrix":
        values = self.dense()
        values[:, columns] = new
        return DenseMatrix(values)

    def filled(self, weights: Array) -> Matrix:
        return ScannedMatrix(PlainBlock(self.values)).filled(weights)

    def with_fill(self, fill: Array | None) -> Matrix:
        return self if fill is None else ScannedMatrix(PlainBlock(self.values), ALL, fill)

    def times(self, B: Array) -> Array:
        return self.values @ B

    def left_times(self, R: Array) -> Array:
        return DenseColumns(self.values.T).left_times(R)

    def rows_times(self, R: Array, rows: Array) -> Array:
        if len(rows) and rows[-1] == len(rows) - 1:  # the first rows, as stand-ins are
            return leading_products(R, self.values.T)
        return super().rows_times(R, rows)

    def extremes(self) -> tuple[Array, Array]:
        values = self.values
        n, p = values.shape
        joined = _LONG_ROW // max(p, 1)
        if p and values.flags.c_contiguous and 1 < joined <= n:
            # Short rows are first laid end to end, so many at a time, and compared as long ones.
            used = n - n % joined
            low, high = column_extremes(values[:used].reshape(-1, joined * p))
            only_gaps = low > high
            low[only_gaps] = high[only_gaps] = np.nan
            values = np.vstack([low.reshape(joined, p), high.reshape(joined, p), values[used:]])
        if p and values.flags.f_contiguous:  # a few columns stay in cache for the second pass
            blocks = slices(p, max(_CACHED_ENTRIES // max(n, 1), 1))
            low, high = np.hstack([column_extremes(values[:, some]) for some in blocks])
            return low, high
        return column_extremes(values)

    def shifted(self, rows: Index, columns: Index, shift: Array) -> Array:
        if isinstance(rows, slice) or not self.values.flags.f_contiguous:
            return super().shifted(rows, columns, shift)
        numbers = (
            np.arange(*columns.indices(self.shape[1])) if isinstance(columns, slice) else columns
        )
        out = np.empty((len(numbers), len(rows)))
        linalg.gather_columns(
            self.values, _as_indices(rows), _as_indices(numbers), shift[numbers], out
        )
        return out.T

    def gather(self, rows: Array, shift: Array, sqrt_w: Array, out: Array) -> None:
        linalg.gather(self.values, rows, shift, sqrt_w, out)


def _as_indices(numbers: Array) -> Array:
    return np.array(numbers, np.int64)
