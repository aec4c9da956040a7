"""What penrrr asks of X, and how any kind of matrix can answer from a few dense columns."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from penrrr.core.kernels.jit import Array
from penrrr.core.matrix.columns import Columns, DenseColumns, check_size, mirror_last
from penrrr.core.products import subtract_product
from penrrr.core.scaling import ROUNDING, ROW_ROUNDING, Scaling
from penrrr.core.stores.blocks import ALL, Index, column_extremes, slices

_BLOCK_ENTRIES = 200_000  # so many are worked on at a time, which fit in the processor's cache
_LEAST_BLOCK_COLUMNS = 64  # with fewer, the calls would cost more than the cache saves
_TYPICAL_ROWS = 7  # a typical value is the median of so many
PRODUCT_COLUMNS = 96  # that are made dense at a time, for their products with the others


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

    @classmethod
    def from_sums(cls, along: Array, mean_square: Array) -> "ColumnMoments":
        """The moments of columns that were never centred."""
        variance = mean_square - np.einsum("cp,cp->p", along, along)
        variance[variance <= ROUNDING * mean_square] = 0.0
        return cls(along, mean_square, variance)


class GapCounts(NamedTuple):
    """The number of gaps in each row, and in each column."""

    rows: Array
    columns: Array


class ColumnSummary(NamedTuple):
    """A number for each of some columns."""

    mean: Array
    sd: Array
    low: Array
    high: Array


class Matrix(ABC):
    """n rows of p numbers, which are never changed.

    A kind of matrix must have the abstract methods. The others then work block by block, and a
    kind replaces those that it can do faster.
    """

    #: If not, X is on disk or on a cluster, and `values` must never be read whole.
    in_memory = True
    #: What each column's gaps are read as. Without it they are NaN.
    fill: Array | None = None

    @property
    @abstractmethod
    def values(self) -> Any:
        """The container, for those who store it or hand it on. It has its gaps."""

    @abstractmethod
    def dense(self, rows: Index = ALL, columns: Index = ALL) -> Array:
        """Some rows of some columns, in a new float64 array that is stored column by column."""

    @abstractmethod
    def take_rows(self, rows: Array) -> "Matrix":
        """A matrix of these rows. Where X is in memory, later changes to it do not reach that."""

    @abstractmethod
    def take_columns(self, columns: Index) -> "Matrix":
        """A matrix of these columns, which are in increasing order."""

    @abstractmethod
    def compact(self, rows: Index, columns: Index, shift: Array) -> "Matrix":
        """`shifted`, in memory, in as little as will hold it. `shift` is `typical_row`, or 0."""

    @property
    def shape(self) -> tuple[int, int]:
        return self.values.shape

    @property
    def is_compact(self) -> bool:
        """Whether `compact` takes far less memory than `dense`."""
        return False

    @property
    def shares_passes(self) -> bool:
        """Whether a pass is so dear that the folds should run in step, and make theirs together."""
        return False

    def check_unchanged(self) -> None:  # noqa: B027
        """Raise InputError if X is on disk or on a cluster, and has changed since it was read."""

    # Gaps

    @property
    def has_genotype_gaps(self) -> bool:
        """Whether it has gaps that are coded as missing genotypes, and not as NaN."""
        return False

    def gap_counts(self) -> GapCounts:
        counts = GapCounts(*[np.zeros(count, int) for count in self.shape])
        for rows, columns in self._tiles():
            is_gap = np.isnan(self.dense(rows, columns))
            counts.rows[rows] += is_gap.sum(axis=1)
            counts.columns[columns] += is_gap.sum(axis=0)
        return counts

    def filled(self, weights: Array) -> "Matrix":
        """A view whose `fill` is each column's mean under these weights, or 0 if it has none."""
        raise TypeError(f"A {type(self).__name__} is filled by `imputation.refill`.")

    def with_fill(self, fill: Array | None) -> "Matrix":
        """A view with this `fill`."""
        if fill is not None:
            raise TypeError(f"A {type(self).__name__} is filled by `imputation.refill`.")
        return self

    def with_columns(self, columns: Array, new: Array) -> "Matrix":
        """A new matrix, in which these columns hold the n × any values `new`."""
        raise TypeError(f"A {type(self).__name__} has its gaps filled by `filled`.")

    def _tiles(self) -> Iterator[tuple[slice, slice]]:
        """The rows and the columns of some blocks that cover the matrix."""
        n, p = self.shape
        height = _BLOCK_ENTRIES // _LEAST_BLOCK_COLUMNS // 4 * 4  # whole bytes of genotypes
        for columns in slices(p, _block_width(n)):
            for rows in slices(n, height):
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

    def rows_times(self, R: Array, rows: Array) -> Array:
        """R·X[rows], for rows that are in increasing order."""
        on_all_rows = np.zeros((len(R), self.shape[0]))
        on_all_rows[:, rows] = R
        return self.left_times(on_all_rows)

    def column_products(self, w: Array, out: Array) -> None:
        """Fill `out` with as many of the last rows of Xᵀ·diag(w)·X."""
        p = self.shape[1]
        first = p - len(out)
        for some in slices(p - first, PRODUCT_COLUMNS):
            last = first + some.stop
            weighted = self.dense(ALL, slice(first + some.start, last)).T
            weighted *= w
            out[some, :last] = self.take_columns(slice(last)).left_times(weighted)
        mirror_last(out)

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
        for some in slices(len(columns), max(_BLOCK_ENTRIES // self.shape[0], 1)):
            block = self.dense(ALL, columns[some])
            found.mean[some] = block.mean(axis=0)
            found.sd[some] = block.std(axis=0)
            found.low[some], found.high[some] = column_extremes(block)
        return found

    def dense_sample(self, rows: Array, columns: Index, most_added: int) -> Array:
        """`dense`. A sparse matrix, which would grow by that, gives `most_added` other columns."""
        return self.dense(rows, columns)

    def row_keys(self) -> "Matrix":
        """A matrix whose rows are equal just where these are, and that can be read densely."""
        return self

    # The columns net of the covariates

    def shifted(self, rows: Index, columns: Index, shift: Array) -> Array:
        """`dense`, less the columns' entries of `shift`."""
        block = self.dense(rows, columns)
        block -= shift[columns]
        return block

    def _centred(self, centring: Centring, columns: Index) -> Array:
        """rows × columns: what the shift and the covariates leave."""
        block = self.shifted(centring.rows, columns, centring.shift)
        subtract_product(block.T, centring.along[:, columns].T, centring.Q)
        return block

    def column_moments(self, rows: Array, shift: Array, Q: Array, w: Array) -> ColumnMoments:
        """Over these rows, whose weights are w and whose orthonormal covariates are Q."""
        along = np.empty((len(Q), self.shape[1]))
        variance = np.empty(self.shape[1])
        weighted_Q = Q * w
        for columns in slices(self.shape[1], _block_width(len(rows))):
            block = self.shifted(rows, columns, shift)
            along[:, columns] = weighted_Q @ block
            subtract_product(block.T, along[:, columns].T, Q)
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

        def block(some: Array) -> Array:
            centred = self._centred(centring, scaling.layout.columns(some))
            return scaling.standardize(centred, some).T

        if len(groups) <= _block_width(n):
            return DenseColumns(np.ascontiguousarray(block(groups)))
        transposed = np.empty((width, n))
        first = 0
        for some in slices(len(groups), _block_width(n)):  # which spares copies of them all
            part = block(groups[some])
            transposed[first : first + len(part)] = part
            first += len(part)
        return DenseColumns(transposed)

    def gather(self, rows: Array, shift: Array, sqrt_w: Array, out: Array) -> None:
        """Fill `out`, p × rows, with these rows less `shift`, each times its entry of `sqrt_w`."""
        np.multiply(self.shifted(rows, ALL, shift).T, sqrt_w, out=out)


def _block_width(n_rows: int) -> int:
    return max(_BLOCK_ENTRIES // max(n_rows, 1), _LEAST_BLOCK_COLUMNS)
