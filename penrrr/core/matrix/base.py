"""What penrrr asks of X, and how any kind of matrix can answer from a few dense columns."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from penrrr.core.kernels.jit import Array
from penrrr.core.matrix.columns import Columns, DenseColumns, check_size
from penrrr.core.scaling import ROW_ROUNDING, Scaling
from penrrr.core.threads import raise_if_stopped

#: Some rows or columns, by their numbers.
Index = Array | slice
ALL = slice(None)

_BLOCK_ENTRIES = 200_000  # so many are worked on at a time, which fit in the processor's cache
_LEAST_BLOCK_COLUMNS = 64  # with fewer, the calls would cost more than the cache saves
_TYPICAL_ROWS = 7  # a typical value is the median of so many


class Centring(NamedTuple):
    """What X loses on some rows: first a constant for each column, then its fit on covariates."""

    rows: Array
    shift: Array  # p
    Q: Array  # c × rows: the covariates, which are orthonormal on the training rows
    along: Array  # c × p: the coefficients of the shifted columns on Q


class ColumnMoments(NamedTuple):
    """Weighted means over some rows, for each shifted column."""

    along: Array  # c × p: its coefficients on the covariates
    mean_square: Array
    variance: Array  # net of the covariates; exactly 0 where only rounding error is left


class ColumnSummary(NamedTuple):
    """A number for each of some columns."""

    mean: Array
    sd: Array
    low: Array
    high: Array


class Matrix(ABC):
    """n rows of p numbers, which are never changed.

    A kind of matrix must have the three abstract methods. The others then work block by block,
    and a kind replaces those that it can do faster.
    """

    def __init__(self, values: Any) -> None:
        #: The container itself, for those who store it or hand it on.
        self.values = values

    @staticmethod
    @abstractmethod
    def accepts(values: Any) -> bool:
        """Whether this kind holds such a container, which must have `shape`, `ndim` and `dtype`."""

    @abstractmethod
    def dense(self, rows: Index = ALL, columns: Index = ALL) -> Array:
        """Some rows of some columns, in a new float64 array that is stored column by column."""

    @abstractmethod
    def take_rows(self, rows: Array) -> "Matrix":
        """A matrix of these rows in memory, which later changes to this one do not reach."""

    @property
    def shape(self) -> tuple[int, int]:
        return self.values.shape

    def take_columns(self, columns: Index) -> "Matrix":
        """A matrix of these columns, which are in increasing order."""
        return type(self)(self.values[:, columns])

    def with_columns(self, columns: Array, new: Array) -> Any:
        """A new container, in which these columns hold the n × any values `new`."""
        values = self.dense()
        values[:, columns] = new
        return values

    def _tiles(self) -> Iterator[tuple[slice, slice]]:
        """The rows and the columns of some blocks that cover the matrix."""
        n, p = self.shape
        height = _BLOCK_ENTRIES // _LEAST_BLOCK_COLUMNS
        for columns in _blocks(p, _block_width(n)):
            for rows in _blocks(n, height):
                yield rows, columns

    # Products

    def times(self, B: Array) -> Array:
        """X·B, for B of p × any."""
        out = np.zeros((self.shape[0], B.shape[1]))
        for rows, columns in self._tiles():
            out[rows] += self.dense(rows, columns) @ B[columns]
        return out

    def left_times(self, R: Array) -> Array:
        """R·X, for R of any × n."""
        out = np.zeros((len(R), self.shape[1]))
        for rows, columns in self._tiles():
            out[:, columns] += DenseColumns(self.dense(rows, columns).T).left_times(R[:, rows])
        return out

    # What the columns look like

    def typical_row(self) -> Array:
        """A shift for each column. Sums about it keep the digits of, say, a timestamp."""
        rows = np.linspace(0, self.shape[0] - 1, _TYPICAL_ROWS).astype(int)
        return np.sort(self.dense(rows), axis=0)[_TYPICAL_ROWS // 2].copy()

    def extremes(self) -> tuple[Array, Array]:
        """Each column's least and greatest value, NaN aside."""
        low = np.full(self.shape[1], np.inf)
        high = np.full(self.shape[1], -np.inf)
        for rows, columns in self._tiles():
            tile_low, tile_high = column_extremes(self.dense(rows, columns))
            low[columns] = np.fmin(low[columns], tile_low)
            high[columns] = np.fmax(high[columns], tile_high)
        return low, high

    def describe(self, columns: Array) -> ColumnSummary:
        """Plain statistics of these columns, without weights."""
        found = ColumnSummary(*np.empty((4, len(columns))))
        for some in _blocks(len(columns), max(_BLOCK_ENTRIES // self.shape[0], 1)):
            block = self.dense(ALL, columns[some])
            found.mean[some] = block.mean(axis=0)
            found.sd[some] = block.std(axis=0)
            found.low[some], found.high[some] = column_extremes(block)
        return found

    def dense_sample(self, rows: Array, most_columns: int) -> Array:
        """These rows, dense. A kind that would grow by that gives only `most_columns` columns."""
        return self.dense(rows)

    def row_keys(self) -> Iterator[Array]:
        """A few rows at a time, numbers for each row that are equal just where the rows are."""
        n, p = self.shape
        for rows in _blocks(n, max(_BLOCK_ENTRIES // (p + 1), 1)):
            yield self.dense(rows)

    # The columns net of the covariates

    def shifted(self, rows: Index, columns: Index, shift: Array) -> Array:
        """`dense`, less the columns' entries of `shift`."""
        block = self.dense(rows, columns)
        block -= shift[columns]
        return block

    def _centred(self, centring: Centring, columns: Index) -> Array:
        """rows × columns: what the shift and the covariates leave."""
        block = self.shifted(centring.rows, columns, centring.shift)
        block -= (centring.along[:, columns].T @ centring.Q).T
        return block

    def column_moments(self, rows: Array, shift: Array, Q: Array, w: Array) -> ColumnMoments:
        """Over these rows, whose weights are w and whose orthonormal covariates are Q."""
        along = np.empty((len(Q), self.shape[1]))
        variance = np.empty(self.shape[1])
        weighted_Q = Q * w
        for columns in _blocks(self.shape[1], _block_width(len(rows))):
            block = self.shifted(rows, columns, shift)
            along[:, columns] = weighted_Q @ block
            block -= (along[:, columns].T @ Q).T
            block *= block
            variance[columns] = w @ block
        mean_square = variance + np.einsum("cp,cp->p", along, along)
        variance[variance <= ROW_ROUNDING * mean_square] = 0.0
        return ColumnMoments(along, mean_square, variance)

    def covariance(self, centring: Centring, w: Array, columns: Index) -> Array:
        """The covariance matrix of some centred columns, on the training rows."""
        return DenseColumns(self._centred(centring, columns).T).gram(w)

    def standardized(self, centring: Centring, scaling: Scaling, groups: Array) -> Columns:
        """These groups' columns, centred and then scaled."""
        n = len(centring.rows)
        width = scaling.layout.widths[groups].sum()
        check_size(width, n)
        transposed = np.empty((width, n))
        first = 0
        for some in _blocks(len(groups), _block_width(n)):  # which spares copies of them all
            block = self._centred(centring, scaling.layout.columns(groups[some]))
            last = first + block.shape[1]
            transposed[first:last] = scaling.standardize(block, groups[some]).T
            first = last
        return DenseColumns(transposed)

    def gather(self, rows: Array, shift: Array, sqrt_w: Array, out: Array) -> None:
        """Fill `out`, p × rows, with these rows less `shift`, each times its entry of `sqrt_w`."""
        np.multiply(self.shifted(rows, ALL, shift).T, sqrt_w, out=out)


def _block_width(n_rows: int) -> int:
    return max(_BLOCK_ENTRIES // max(n_rows, 1), _LEAST_BLOCK_COLUMNS)


def _blocks(count: int, step: int) -> Iterator[slice]:
    """Slices over `count` items. Ctrl-C can stop a pass between any two."""
    for first in range(0, count, step):
        raise_if_stopped()
        yield slice(first, first + step)


def column_extremes(values: Array) -> tuple[Array, Array]:
    """The least and the greatest value in each column of an array, NaN aside."""
    low = np.fmin.reduce(values, axis=0, initial=np.inf)
    high = np.fmax.reduce(values, axis=0, initial=-np.inf)
    return low, high
