"""Numbers that would wreck a fit: too large or small to square, an outlier, or a row of totals."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from penrrr.core.matrix import ALL, Matrix, SparseMatrix
from penrrr.errors import InputError, warn
from penrrr.tables.checks import row_label
from penrrr.tables.table import spans

_LARGEST = 1e140  # its square, summed over any number of rows, is still a float64

# An outlier lies `_OUTLIER_RATIO` times as far from its column's median as any ordinary value.
# All values are ordinary but the `_MOST_OUTLIERS` farthest.
_OUTLIER_RATIO = 25
_MOST_OUTLIERS = 3
# A code such as -999 counts as one value, if it fills no more than this share of the rows.
_MOST_CODED_SHARE = 0.15
# With fewer rows than this, or fewer off the median, nothing can be called unusual.
_LEAST_ROWS = 12
# A few small subsamples of the rows tell which columns need a closer look.
_MOST_SUBSAMPLES = 8
_SUBSAMPLE_ROWS = 8

_TOTAL_TOLERANCE = 1e-2  # relative, because totals may have been rounded
# A row of totals has them in so many columns and such a share of them. A few may have none.
_LEAST_TOTALS = 3
_LEAST_SHARE_OF_TOTALS = 0.6


class NamedMatrix(NamedTuple):
    """A matrix to be screened."""

    matrix: Matrix
    names: list[str]  # of its columns
    measured: np.ndarray  # for each column: whether it is a measurement, and not, say, a dummy


class Outlier(NamedTuple):
    """A cell that lies very far from the rest of its column."""

    row: int
    message: str
    rows_outweighed: float  # it adds as much to the sum of squares as so many ordinary rows


@dataclass
class ValueSummary:
    """What screening needs to know of n rows. The summaries of consecutive partitions add up."""

    names: list[str]  # of all columns
    n: int
    low: np.ndarray  # each column's least value
    high: np.ndarray
    sums: np.ndarray  # of each measured column
    possible_totals: dict[str, np.ndarray]  # by row label: a few rows of the measured columns
    worst_outlier: Outlier | None

    def __add__(self, later: "ValueSummary") -> "ValueSummary":
        rows = list((self.possible_totals | later.possible_totals).items())
        first_and_last = dict([rows[0], rows[-1]])
        outliers = [each for each in (self.worst_outlier, later.worst_outlier) if each is not None]
        return ValueSummary(
            names=self.names,
            n=self.n + later.n,
            low=np.fmin(self.low, later.low),
            high=np.fmax(self.high, later.high),
            sums=self.sums + later.sums,
            possible_totals=first_and_last,
            worst_outlier=_worst(outliers),
        )

    def refuse_sizes(self, small: bool = True) -> None:
        """Raise for a column whose squares would overflow or, with ``small``, underflow.

        A column is too small only if it is so in all the rows, which one partition cannot tell.
        """
        refuse_sizes(self.names, self.low, self.high, small)

    def report(self) -> None:
        """Raise or warn about the values of a whole data set."""
        self.refuse_sizes()
        least_totals = max(_LEAST_TOTALS, _LEAST_SHARE_OF_TOTALS * np.count_nonzero(self.sums))
        for label, row in self.possible_totals.items():
            # A column that includes its own total sums to twice that total.
            is_total = (np.abs(self.sums - 2 * row) <= _TOTAL_TOLERANCE * np.abs(row)) & (row != 0)
            if self.n >= _LEAST_ROWS and is_total.sum() >= least_totals:
                warn(
                    f"Row {label} looks like a row of totals: in {is_total.sum()} columns it holds "
                    "the sum of the other rows. It would decide the fit. Drop it, unless it is an "
                    "observation."
                )
                return
        outlier = self.worst_outlier
        if outlier is not None and outlier.rows_outweighed > self.n:
            warn(outlier.message)


def refuse_sizes(names: list[str], low: np.ndarray, high: np.ndarray, small: bool = True) -> None:
    """`ValueSummary.refuse_sizes` of the columns that have these extremes."""
    size = np.fmax(-low, high)
    unusable = size > _LARGEST
    if small:
        unusable |= (size > 0) & (size < 1 / _LARGEST)
    if unusable.any():
        j = np.argmax(unusable)
        raise InputError(
            f"{names[j]!r} has values of about {size[j]:.0e}, whose squares are too "
            f"{'large' if size[j] > 1 else 'small'} for float64. Change its units."
        )


def summarize_values(matrices: list[NamedMatrix], index: pd.Index) -> ValueSummary:
    """Summarize matrices that have the same rows, of which there must be at least one."""
    n = len(index)
    lows = []
    highs = []
    sums = []
    outliers = []
    with np.errstate(all="ignore"):
        for matrix, names, measured in matrices:
            low, high = matrix.extremes()
            lows.append(low)
            highs.append(high)
            sums.append(matrix.left_times(np.ones((1, n)))[0, measured])
            if n > _LEAST_ROWS and measured.any():
                suspects = np.flatnonzero(measured & _may_hold_outlier(matrix, low, high))
                outliers += _find_outliers(matrix, suspects, names, index)

    # Totals stand first or last. Anywhere else, they show themselves as outliers.
    rows = [0, outliers[0].row, n - 1] if outliers else [0, n - 1]
    return ValueSummary(
        names=[name for each in matrices for name in each.names],
        n=n,
        low=np.hstack(lows),
        high=np.hstack(highs),
        sums=np.hstack(sums),
        possible_totals={row_label(index, row): _measured_row(matrices, row) for row in rows},
        worst_outlier=_worst(outliers),
    )


def _measured_row(matrices: list[NamedMatrix], row: int) -> np.ndarray:
    """One row's values in all the measured columns."""
    only = slice(row, row + 1)
    return np.hstack([each.matrix.dense(only)[0, each.measured] for each in matrices])


def _worst(outliers: list[Outlier]) -> Outlier | None:
    return max(outliers, key=lambda outlier: outlier.rows_outweighed, default=None)


def _may_hold_outlier(matrix: Matrix, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """For each column, whether its range dwarfs that of a subsample. This spares sorting most."""
    n = matrix.shape[0]
    # To be reported, an outlier must outweigh all n rows, and so lie about √n spreads away.
    ratio = max(_OUTLIER_RATIO / 2, np.sqrt(n) / 8)
    is_compact = high - low <= ratio * _least_subsample_range(matrix)  # False for NaN
    suspect = ~is_compact & (high > low)
    if isinstance(matrix, SparseMatrix):
        # Subsamples of a sparse column are often all zero, and so rule out nothing. These two
        # tests spare most such columns from being made dense.
        largest_square = np.fmax(high, -low) ** 2
        suspect &= matrix.entry_counts() >= _LEAST_ROWS
        suspect &= largest_square > matrix.sums_of_squares() / (2 * _MOST_OUTLIERS)
    return suspect


def _least_subsample_range(matrix: Matrix) -> np.ndarray:
    """Each column's least positive range within a subsample, or NaN if none varies."""
    n, p = matrix.shape
    n_subsamples = min(_MOST_SUBSAMPLES, n // _SUBSAMPLE_ROWS)
    if n_subsamples <= _MOST_OUTLIERS:  # each of them may hold an outlier
        return np.zeros(p)
    rows = np.linspace(0, n - 1, n_subsamples * _SUBSAMPLE_ROWS).astype(int)
    least = np.empty(p)
    for columns in spans(p, 4 * len(rows)):  # with room for the temporary arrays below
        block = np.ascontiguousarray(matrix.dense(rows, columns))
        # The first axis runs over a subsample's rows, which are spread over all of the data.
        subsamples = block.reshape(_SUBSAMPLE_ROWS, n_subsamples, -1)
        ranges = np.fmax.reduce(subsamples) - np.fmin.reduce(subsamples)
        least[columns] = np.fmin.reduce(np.where(ranges > 0, ranges, np.nan))
    return least


def _find_outliers(
    matrix: Matrix, suspects: np.ndarray, names: list[str], index: pd.Index
) -> list[Outlier]:
    """The farthest outlier of each of the columns ``suspects`` that has one."""
    n = len(index)
    outliers = []
    for some in spans(len(suspects), 8 * n):  # with room for the temporary arrays below
        columns = suspects[some]
        block = matrix.dense(ALL, columns)
        distances = np.nan_to_num(np.abs(block - _medians(block)))
        ascending = np.sort(distances, axis=0)
        farthest = ascending[-1]

        copies = (ascending == farthest).sum(axis=0)
        is_code = copies <= _MOST_CODED_SHARE * n
        n_ordinary = n - (_MOST_OUTLIERS - 1) - np.where(is_code, copies, 1)
        farthest_ordinary = ascending[n_ordinary - 1, np.arange(len(columns))]
        varies = (ascending[-_LEAST_ROWS] > 0) & (farthest_ordinary > 0)

        for j in np.flatnonzero(varies & (farthest > _OUTLIER_RATIO * farthest_ordinary)):
            row = int(distances[:, j].argmax())
            ordinary = block[distances[:, j] <= farthest_ordinary[j], j]
            message = (
                f"Row {row_label(index, row)} has {block[row, j]:g} in {names[columns[j]]!r}, "
                f"where nearly all values lie between {np.nanmin(ordinary):.3g} and "
                f"{np.nanmax(ordinary):.3g}. That one row can decide the fit. If it is a code for "
                "a missing value or a slip, make it NaN; if it is true, consider a transform."
            )
            relative_distances = ascending[: n_ordinary[j], j] / farthest[j]
            outliers.append(Outlier(row, message, 1 / np.mean(relative_distances**2)))
    return outliers


def _medians(block: np.ndarray) -> np.ndarray:
    """Each column's upper median, NaN aside."""
    n, p = block.shape
    n_observed = (~np.isnan(block)).sum(axis=0)
    middle = np.minimum(n_observed // 2, n - 1)
    return np.sort(block, axis=0)[middle, np.arange(p)]  # NaN is sorted last
