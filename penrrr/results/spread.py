"""Where the training rows lie in each column, and the warning for new rows far from there."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from penrrr.core.matrix import Matrix, as_matrix
from penrrr.core.moments import Moments
from penrrr.errors import warn
from penrrr.formula import NewRows
from penrrr.tables.checks import row_label
from penrrr.text import listing
from penrrr.tuning import Source

#: A new value is far out if it lies over so many SDs from the training mean.
FAR = 32


class Spread(NamedTuple):
    """A number for each column of U and then of X. The SD is 0 where nothing is to be checked."""

    mean: np.ndarray
    sd: np.ndarray
    limit: np.ndarray  # in SDs; above FAR where the training rows come near that themselves

    def rounded(self) -> np.ndarray:
        """3 × columns, too coarse to give a row away: SDs to two digits, and means to whole SDs."""
        sd = np.array([float(f"{each:.1e}") for each in self.sd])
        mean = sd * np.round(_in_sds(self.mean, sd))
        return np.array([mean, sd, self.limit])


def measure_spread(source: Source, columns: np.ndarray) -> Spread:
    """The spread of the covariates, and of those `columns` of X that the fit uses."""
    p = source.layout.starts[-1]
    if isinstance(source, Moments):
        statistics = _statistics_of_moments(source)
        unused = np.setdiff1d(np.arange(p), columns)
        statistics[:, source.c + unused] = 0.0
    else:
        c = source.U.shape[1]
        statistics = np.zeros((3, c + p))
        statistics[:, :c] = _statistics_of_rows(as_matrix(source.U), np.arange(c))
        statistics[:, c + columns] = _statistics_of_rows(source.X, columns)
    mean, sd, farthest = statistics
    limit = np.maximum(2 * _in_sds(farthest, sd), FAR)
    # One row decides the limit, so it is rounded up to a power of two.
    return Spread(mean, sd, 2 ** np.ceil(np.log2(limit)))


def _statistics_of_rows(matrix: Matrix, columns: np.ndarray) -> np.ndarray:
    """3 × columns: the means, the SDs, and how far from the mean the farthest values lie."""
    mean, sd, low, high = matrix.describe(columns)
    farthest = np.maximum(high - mean, mean - low)
    return np.array([mean, np.where(high > low, sd, 0.0), farthest])


def _statistics_of_moments(moments: Moments) -> np.ndarray:
    """3 × the columns of [U X]: the means, the SDs, and a bound on the distance from the mean.

    Sums give that bound only for a column of 0s and 1s. For any other it is left at 0.
    """
    width = moments.n_regressors
    weight = moments.total_weight
    if moments.layout.intercept:
        mean_less_shift = moments.products[:, 0, :width].sum(axis=0) / weight
    else:  # the plain sums are not kept, and distances are taken from zero
        mean_less_shift = np.zeros(width)
    mean_square = moments.squares[:, :width].sum(axis=0) / weight
    variance = np.maximum(mean_square - mean_less_shift**2, 0.0)
    mean = moments.shift[:width] + mean_less_shift
    is_indicator = np.isclose(variance, mean * (1 - mean), atol=0)
    return np.array([mean, np.sqrt(variance), np.where(is_indicator, 1.0, 0.0)])


def _in_sds(values: np.ndarray, sd: np.ndarray) -> np.ndarray:
    """values / sd, and 0 where the SD is 0."""
    with np.errstate(over="ignore"):
        return values / np.where(sd > 0, sd, np.inf)


class RangeCheck:
    """Warns of new rows that lie far outside the training rows."""

    def __init__(
        self, spread: Spread, u_names: pd.Index, x_names: pd.Index, columns: np.ndarray
    ) -> None:
        """`x_names` are those of all X's columns, of which new rows have only `columns`."""
        c = len(u_names)
        used = np.concatenate([np.arange(c), c + columns])
        self.spread = Spread(spread.mean[used], spread.sd[used], spread.limit[used])
        self.names = u_names.tolist() + x_names[columns].tolist()

    def warn_if_far(self, rows: NewRows) -> None:
        """Give one warning, which names the farthest value and any other columns with far ones."""
        if not len(rows.index):
            return
        mean, sd, limit = self.spread
        low, high = np.hstack([as_matrix(rows.U).extremes(), rows.X.extremes()])
        farthest = np.maximum(high - mean, mean - low)
        distance = _in_sds(np.maximum(farthest, 0.0), sd)
        far = np.flatnonzero(distance > limit)
        if not len(far):
            return

        worst, *others = far[np.argsort(-distance[far], kind="stable")]
        deviations = np.abs(_column(rows, worst) - mean[worst])
        row = row_label(rows.index, np.nanargmax(deviations))
        also = ""
        if others:
            also = f" New rows lie far out in {listing(repr(self.names[j]) for j in others)} too."
        warn(
            f"In {self.names[worst]!r}, new row {row} lies {distance[worst]:.3g} training SDs from "
            f"the training mean, so its prediction may be far off.{also} Check the units, and look "
            "for a code that stands for a missing value."
        )


def _column(rows: NewRows, column: int) -> np.ndarray:
    """The values in one column of [U X]."""
    c = rows.U.shape[1]
    if column < c:
        return rows.U[:, column]
    return rows.X.dense(columns=np.array([column - c])).ravel()
