"""The rows as inference takes them: with X net of the covariates and scaled."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from penrrr.core.data import Data
from penrrr.core.matrix import ALL, Index, as_matrix
from penrrr.core.moments import Moments
from penrrr.core.scaling import ROUNDING, orthonormalizer
from penrrr.errors import InputError
from penrrr.inference.algebra import blocks, gram_square_root
from penrrr.inference.cell_likelihood import row_weights

#: The most numbers in any dense array that inference makes: 1.2 GB.
LARGEST_ARRAY = 150_000_000

_READ_ENTRIES = 4_000_000  # so many numbers of X are read at a time, where it is not held whole
_CACHED_ENTRIES = 100_000  # so many are centred at a time, which spares a second copy


def check_array_size(
    size: float, what: str, remedy: str = "Use a sample of the rows, or fewer terms."
) -> None:
    """Refuse to make an array of so many numbers if it is too large. `what` starts the message."""
    if size > LARGEST_ARRAY:
        raise InputError(
            f"{what} would need a dense array of {size:,.0f} numbers, and the limit is "
            f"{LARGEST_ARRAY:,}. {remedy}"
        )


def as_rows(source: Data | Moments) -> Data:
    """The data; or for moments, a few rows that have the same mean products."""
    if isinstance(source, Data):
        return source
    all_blocks = np.ones(len(source.totals), bool)
    products = source.mean_products(all_blocks)
    products = products[:, : len(products)]  # with very many responses, Y is then left out
    rows = gram_square_root(products) * np.sqrt(len(products))
    p = source.layout.starts[-1]
    U, X, Y = np.split(rows, [source.c, source.c + p], axis=1)
    return Data(Y, as_matrix(X), U, source.layout, shifted_already=True)


class StandardizedColumns(NamedTuple):
    """k columns of X, less their fit on the covariates, and how they were made."""

    X: np.ndarray  # n × k: columns of unit variance, or of zeros if the covariates explain them
    x_shift: np.ndarray  # what each column lost first
    x_on_u: np.ndarray  # c × k: the coefficients of the fit that it lost then
    x_scale: np.ndarray  # 1 / its SD, or 0


class StandardizedDesign:
    """The covariates, and X less its fit on them, which is read as it is asked for.

    Unlike the core's `Predictors`, it scales each column on its own, so that each coefficient can
    be tested. If it `is_held`, all of X is read once and kept.
    """

    def __init__(self, data: Data, is_held: bool) -> None:
        data.X.check_unchanged()
        self._is_held = is_held
        self._data = data
        self._weights = row_weights(data)[:, 0] / data.n
        shifted_U = data.U - data.u_shift
        self._u_transform = orthonormalizer(shifted_U.T * self._weights @ shifted_U)
        self.shape = data.X.shape
        #: n × c: orthogonal columns of unit mean square.
        self.U = shifted_U @ self._u_transform

    def columns(self, columns: Index) -> np.ndarray:
        """n × any: these standardized columns."""
        if self._is_held:
            return self.whole.X[:, columns]
        return self._standardize(columns).X

    @cached_property
    def whole(self) -> StandardizedColumns:
        """All the columns at once. The caller must have checked that they are not too many."""
        return self._standardize(ALL)

    def _standardize(self, columns: Index) -> StandardizedColumns:
        X = self._data.X.dense(ALL, columns)
        n, k = X.shape
        # Each kind of matrix has its own typical row. This one rounds alike for all of them.
        shift = self._data.shift(X)
        X -= shift
        x_on_u = self.U.T * self._weights @ X
        variance = np.empty(k)
        step = max(_CACHED_ENTRIES // n, 1)
        for first in range(0, k, step):
            some = slice(first, first + step)
            X.T[some] -= np.dot(x_on_u.T[some], self.U.T)
            variance[some] = X.T[some] ** 2 @ self._weights
        x_scale = _inverse_sd(variance, variance + (x_on_u**2).sum(axis=0))
        X *= x_scale
        return StandardizedColumns(X, shift, x_on_u, x_scale)

    def spans(self, count: int) -> list[slice]:
        """Slices of `count` columns, each of which is worth one read."""
        return blocks(count, self.shape[0], _READ_ENTRIES)

    @cached_property
    def x_scale(self) -> np.ndarray:
        """For each column, 1 / its SD, or 0. It takes one pass."""
        if self._is_held:
            return self.whole.x_scale
        data = self._data
        moments = data.X.column_moments(np.arange(data.n), data.x_shift, self.U.T, self._weights)
        return _inverse_sd(moments.variance, moments.mean_square)

    def left_times(self, R: np.ndarray) -> np.ndarray:
        """R·(the standardized X), for R of any × n, in one pass."""
        if self._is_held:
            return R @ self.whole.X
        # X's fit on the covariates can as well be taken from R.
        net = R - R @ self.U @ (self.U.T * self._weights)
        products = self._data.X.left_times(net)
        products *= self.x_scale
        return products

    def transform(self, U: np.ndarray, X: np.ndarray) -> np.ndarray:
        """The standardized [U X] of other rows, which have had the training rows' shifts taken."""
        new_U = U @ self._u_transform
        new_X = (X - new_U @ self.whole.x_on_u) * self.whole.x_scale
        return np.hstack([new_U, new_X])


def _inverse_sd(variance: np.ndarray, mean_square: np.ndarray) -> np.ndarray:
    varies = variance > ROUNDING * mean_square
    return np.divide(1.0, np.sqrt(variance), out=np.zeros(len(variance)), where=varies)
