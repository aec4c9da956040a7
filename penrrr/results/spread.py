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

FAR = 32  # SDs from the mean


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


def measure(source: Source, columns: np.ndarray) -> Spread:
    """The spread of the covariates, and of those columns of X that the fit uses."""
    p = source.layout.starts[-1]
    if isinstance(source, Moments):
        c = source.c
        found = _from_sums(source)
        unused = np.setdiff1d(np.arange(p), columns)
        found[:, c + unused] = 0.0
    else:
        c = source.U.shape[1]
        found = np.zeros((3, c + p))
        found[:, :c] = _from_rows(as_matrix(source.U), np.arange(c))
        found[:, c + columns] = _from_rows(source.X, columns)
    mean, sd, farthest = found
    least = np.maximum(2 * _in_sds(farthest, sd), FAR)
    return Spread(mean, sd, 2 ** np.ceil(np.log2(least)))  # rounded, as one row decides it


def _from_rows(matrix: Matrix, columns: np.ndarray) -> np.ndarray:
    """These columns' means, their SDs, and how far from the mean their farthest values lie."""
    mean, sd, low, high = matrix.describe(columns)
    return np.array([mean, np.where(high > low, sd, 0.0), np.maximum(high - mean, mean - low)])


def _from_sums(moments: Moments) -> np.ndarray:
    """The same from sums, which tell the farthest value only in a column of 0s and 1s."""
    layout, weight = moments.layout, moments.totals[:, 1].sum()
    width = moments.c + layout.starts[-1]
    # Without an intercept the plain sums are not kept, and distances are taken from zero.
    moved = np.zeros(width)
    if layout.intercept:
        moved = moments.products[:, 0, :width].sum(axis=0) / weight
    variance = np.maximum(moments.squares[:, :width].sum(axis=0) / weight - moved**2, 0.0)
    mean = moments.shift[:width] + moved
    is_indicator = np.isclose(variance, mean * (1 - mean), atol=0)
    return np.array([mean, np.sqrt(variance), np.where(is_indicator, 1.0, 0.0)])


def _in_sds(values: np.ndarray, sd: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        return values / np.where(sd > 0, sd, np.inf)


class RangeCheck:
    """Warns of new rows that lie far outside the training rows."""

    def __init__(self, spread: Spread, covariates: pd.Index, names: pd.Index, columns: np.ndarray):
        """`names` are those of all X's columns, of which new rows have only `columns`."""
        c = len(covariates)
        used = np.concatenate([np.arange(c), c + columns])
        self.spread = Spread(*(each[used] for each in spread))
        self.names = covariates.tolist() + names[columns].tolist()

    def __call__(self, rows: NewRows) -> None:
        if not len(rows.index):
            return
        mean, sd, limit = self.spread
        low, high = np.hstack([as_matrix(rows.U).extremes(), rows.X.extremes()])
        distance = _in_sds(np.maximum(np.maximum(high - mean, mean - low), 0.0), sd)
        far = np.flatnonzero(distance > limit)
        if not len(far):
            return
        worst, *others = far[np.argsort(-distance[far], kind="stable")]
        c = rows.U.shape[1]
        values = (
            rows.U[:, worst] if worst < c else rows.X.dense(columns=np.array([worst - c])).ravel()
        )
        row = row_label(rows.index, np.nanargmax(np.abs(values - mean[worst])))
        also = ""
        if others:
            also = f" New rows lie far out in {listing(repr(self.names[j]) for j in others)} too."
        warn(
            f"In {self.names[worst]!r}, new row {row} lies {distance[worst]:.3g} training SDs from "
            f"the training mean, so its prediction may be far off.{also} Check the units, and look "
            "for a code that stands for a missing value."
        )
