"""A part of X in memory, in its own dtype; and what a pass finds in it."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from penrrr.core.kernels.jit import Array
from penrrr.core.threads import raise_if_stopped

#: Some rows or columns, by their numbers.
Index = Array | slice
ALL = slice(None)

_CONVERTED = (2048, 128)  # rows and columns at a time, which fit in the processor's cache
_COPIED_ROWS = 512  # at a time, so that a change of order happens within that cache


class Products(NamedTuple):
    """R·X, for R of m × n."""

    observed: Array  # m × p, where a gap counts as 0
    gaps: Array | None  # R·[X is a gap], or None if there is no gap


class Survey(NamedTuple):
    """What some rows of X hold."""

    low: Array  # each column's least value, gaps aside
    high: Array
    column_gaps: Array  # each column's number of gaps
    row_gaps: Array  # each row's, for all the rows


class MatrixBlock(ABC):
    """n rows of p numbers or gaps."""

    shape: tuple[int, int]
    #: The dtype that the numbers came in.
    dtype: np.dtype

    @abstractmethod
    def view(self, columns: slice) -> "MatrixBlock":
        """These columns, not copied."""

    @abstractmethod
    def take(self, rows: Index, columns: Index) -> "MatrixBlock":
        """A copy."""

    @abstractmethod
    def dense(self, rows: Index, columns: Index, fill: Array | None = None) -> Array:
        """A new float64 array, stored by columns. Gaps are NaN, or else each column's `fill`."""

    @abstractmethod
    def as_array(self) -> Array:
        """The numbers in the dtype that they came in."""

    @abstractmethod
    def products(self, R: Array, squared: Array, shift: Array) -> Products:
        """R·(X − shift). The rows of R that `squared` marks meet its squares instead."""

    @abstractmethod
    def survey(self, counts: Array) -> Survey:
        """Of the rows, each counted so many times."""


class PlainBlock(MatrixBlock):
    """An array of any numeric dtype. Only a few of its entries at a time are made float64."""

    def __init__(self, values: Array) -> None:
        self.values = values
        self.shape = values.shape
        self.dtype = values.dtype

    def view(self, columns: slice) -> "PlainBlock":
        return PlainBlock(self.values[:, columns])

    def take(self, rows: Index, columns: Index) -> "PlainBlock":
        # It is stored by columns, because it will be read a few columns at a time.
        values = self.values[:, columns]
        rows = numbers(rows, len(values))
        taken = np.empty((len(rows), values.shape[1]), values.dtype, order="F")
        for some in slices(len(rows), _COPIED_ROWS):
            taken[some] = values[rows[some]]
        return PlainBlock(taken)

    def dense(self, rows: Index, columns: Index, fill: Array | None = None) -> Array:
        part = copy_part(self.values, rows, columns).astype(np.float64, copy=False)
        if fill is not None:
            np.copyto(part, fill, where=np.isnan(part))
        return part

    def as_array(self) -> Array:
        return self.values

    def _pieces(self, is_used: Array) -> Iterator[tuple[Index, slice, Array]]:
        """Some of the used rows, some columns, and their float64 values."""
        height, width = _CONVERTED
        for stretch in slices(self.shape[0], height):
            rows: Index = stretch
            if not is_used[stretch].all():
                rows = stretch.start + np.flatnonzero(is_used[stretch])
            for columns in slices(self.shape[1], width):
                yield rows, columns, np.array(self.values[rows, columns], np.float64)

    def products(self, R: Array, squared: Array, shift: Array) -> Products:
        observed = np.zeros((len(R), self.shape[1]))
        gaps = None
        # A row that is left out of the fit may hold anything, even infinity.
        for rows, columns, X in self._pieces(np.count_nonzero(R, axis=0) > 0):
            weights = R[:, rows]
            X -= shift[columns]
            is_gap = np.isnan(X)
            if is_gap.any():
                X[is_gap] = 0.0
                if gaps is None:
                    gaps = np.zeros_like(observed)
                gaps[:, columns] += weights @ is_gap
            found = weights @ X
            if squared.any():
                found[squared] = weights[squared] @ X**2
            observed[:, columns] += found
        return Products(observed, gaps)

    def survey(self, counts: Array) -> Survey:
        total = empty_survey(*self.shape)
        for rows, columns, X in self._pieces(counts > 0):
            is_gap = np.isnan(X)
            found = Survey(*column_extremes(X), counts[rows] @ is_gap, is_gap.sum(axis=1))
            add_to_survey(total, found, rows, columns)
        return total


def empty_survey(n: int, p: int) -> Survey:
    return Survey(np.full(p, np.inf), np.full(p, -np.inf), np.zeros(p, int), np.zeros(n, int))


def add_to_survey(total: Survey, part: Survey, rows: Index, columns: slice) -> None:
    """Add the survey of these rows and columns, in place."""
    total.low[columns] = np.fmin(total.low[columns], part.low)
    total.high[columns] = np.fmax(total.high[columns], part.high)
    total.column_gaps[columns] += part.column_gaps
    total.row_gaps[rows] += part.row_gaps


def slices(count: int, step: int) -> Iterator[slice]:
    """Slices over `count` items. Ctrl-C can stop a pass between any two."""
    for first in range(0, count, step):
        raise_if_stopped()
        yield slice(first, min(first + step, count))


def numbers(index: Index, count: int) -> Array:
    """The numbers that an index picks from so many, in a new array."""
    if isinstance(index, slice):
        return np.arange(*index.indices(count))
    return np.array(index, np.int64)


def copy_part(values: Array, rows: Index, columns: Index) -> Array:
    """Some rows of some columns, in a new array of the same dtype that is stored by columns."""
    if isinstance(rows, slice) and isinstance(columns, slice):
        return values[rows, columns].copy("F")  # slices alone would give a view
    if values.flags.f_contiguous and not isinstance(rows, slice):
        if (
            not isinstance(columns, slice)
            and len(columns) * len(values) > len(rows) * values.shape[1]
        ):
            return values.T.take(rows, axis=1)[columns].T  # the smaller copy first
        return values.T[columns].take(rows, axis=1).T
    if isinstance(rows, slice) or isinstance(columns, slice):
        return np.asfortranarray(values[rows, columns])
    return values.T[np.ix_(columns, rows)].T


def column_extremes(values: Array) -> tuple[Array, Array]:
    """The least and the greatest value in each column of an array, NaN aside."""
    low = np.fmin.reduce(values, axis=0, initial=np.inf)
    high = np.fmax.reduce(values, axis=0, initial=-np.inf)
    return low, high
