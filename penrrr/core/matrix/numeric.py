"""X as an array of any other numeric dtype, such as genotypes in int8. It stays in that dtype."""

from typing import Any

import numpy as np

from penrrr.core.kernels.jit import Array
from penrrr.core.matrix.base import ALL, Index, Matrix
from penrrr.core.matrix.dense import copy_part

_ROWS_AT_A_TIME = 512  # so that a change of order happens within the processor's cache


class NumericMatrix(Matrix):
    """Booleans, integers or floats. Only the block in use is ever converted to float64."""

    @staticmethod
    def accepts(values: Any) -> bool:
        return isinstance(values, np.ndarray) and values.dtype != np.float64

    def dense(self, rows: Index = ALL, columns: Index = ALL) -> Array:
        return copy_part(self.values, rows, columns).astype(np.float64)

    def take_rows(self, rows: Array) -> "NumericMatrix":
        # It is stored by columns, because it will be read a few columns at a time.
        taken = np.empty((len(rows), self.shape[1]), self.values.dtype, order="F")
        for first in range(0, len(rows), _ROWS_AT_A_TIME):
            some = slice(first, first + _ROWS_AT_A_TIME)
            taken[some] = self.values[rows[some]]
        return NumericMatrix(taken)
