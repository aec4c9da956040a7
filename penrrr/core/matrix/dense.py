"""X as an array of float64 in memory."""

from typing import Any

import numpy as np

from penrrr.core.kernels import linalg
from penrrr.core.kernels.jit import Array
from penrrr.core.matrix.base import ALL, Index, Matrix, column_extremes
from penrrr.core.matrix.columns import DenseColumns

_LONG_ROW = 4096  # values in a row, from which numpy compares rows at full speed


class DenseMatrix(Matrix):
    """It may be stored by rows or by columns. Products go straight to BLAS."""

    def __init__(self, values: Array) -> None:
        super().__init__(np.asarray(values, float))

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

    def times(self, B: Array) -> Array:
        return self.values @ B

    def left_times(self, R: Array) -> Array:
        return DenseColumns(self.values.T).left_times(R)

    def extremes(self) -> tuple[Array, Array]:
        values = self.values
        n, p = values.shape
        joined = _LONG_ROW // max(p, 1)
        if p and values.flags.c_contiguous and 1 < joined <= n:
            # Short rows are first laid end to end, so many at a time, and compared as long ones.
            used = n - n % joined
            low, high = column_extremes(values[:used].reshape(-1, joined * p))
            values = np.vstack([low.reshape(joined, p), high.reshape(joined, p), values[used:]])
        return column_extremes(values)

    def gather(self, rows: Array, shift: Array, sqrt_w: Array, out: Array) -> None:
        linalg.gather(self.values, rows, shift, sqrt_w, out)


def copy_part(values: Array, rows: Index, columns: Index) -> Array:
    """Some rows of some columns, in a new array of the same dtype that is stored by columns."""
    if isinstance(rows, slice) and isinstance(columns, slice):
        return values[rows, columns].copy("F")  # slices alone would give a view
    if values.flags.f_contiguous and not isinstance(rows, slice):
        return values.T[columns].take(rows, axis=1).T
    return np.asfortranarray(values[:, columns][rows])
