"""The arrays that a fit takes, and how their rows are split."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from penrrr.core.imputation import Gaps, refill
from penrrr.core.kernels.jit import Array
from penrrr.core.layout import Layout
from penrrr.core.lazy import cached_property
from penrrr.core.matrix import Matrix, as_matrix

#: A row's role in one split.
UNUSED, TRAIN, TEST = range(3)


class TimeOrder(NamedTuple):
    """The rows' order in time. Their clusters are then runs of rows, numbered in that order."""

    position: Array  # each row's place in time
    gap: int  # a fold does not train on rows this near to those that it holds out

    @property
    def is_sorted_by_class(self) -> bool:
        """Whether the order only follows some classes, so that no row tells of its neighbours."""
        return self.gap == 0

    def rows(self) -> Array:
        """The rows' numbers, from the earliest to the latest."""
        return np.argsort(self.position, kind="stable")


@dataclass(frozen=True)
class Data:
    """Checked rows: n × q responses Y, n × p predictors X and n × c covariates U."""

    Y: Array
    X: Matrix
    U: Array
    layout: Layout
    weights: Array | None = None
    offset: Array | None = None  # n × 1 or n × q
    clusters: Array | None = None  # rows with one label are related, and share a fold
    trials: Array | None = None  # n × q, behind each proportion in Y
    gaps: Gaps | None = None  # where X was filled in
    shifted_already: bool = False  # true of rows that stand in for moments
    series: TimeOrder | None = None

    @property
    def n(self) -> int:
        return len(self.Y)

    @property
    def has_filled_x(self) -> bool:
        return self.gaps is not None or self.X.fill is not None

    @property
    def n_clusters(self) -> int:
        """The number of clusters, or else of rows."""
        if self.clusters is None:
            return self.n
        return int(np.count_nonzero(np.bincount(self.clusters)))

    @cached_property
    def _less_offset(self) -> Array:
        return self.Y if self.offset is None else self.Y - self.offset

    @cached_property
    def targets(self) -> Array:
        """What least squares fits: Y less the offset. Once shifted, it is 0 in any gaps."""
        if self.layout.is_least_squares:
            return self._less_offset
        return np.where(np.isnan(self._less_offset), self.y_shift, self._less_offset)

    # Sums are taken about a typical value of each column, which keeps the digits of a column that
    # lies far from zero. The intercept makes up for it.

    def _shift(self, matrix: Matrix) -> Array:
        if self.shifted_already or not self.layout.intercept:
            return np.zeros(matrix.shape[1])
        return matrix.typical_row()

    def shift(self, values: Array) -> Array:
        """The shift of any other columns on these rows."""
        return self._shift(as_matrix(values))

    @cached_property
    def x_shift(self) -> Array:
        return self._shift(self.X)

    @cached_property
    def y_shift(self) -> Array:
        Y = self._less_offset
        shift = self.shift(Y)
        unseen = np.flatnonzero(np.isnan(shift))  # in most of the typical rows
        shift[unseen] = np.nan_to_num(Y[np.isnan(Y[:, unseen]).argmin(axis=0), unseen])
        return shift

    @cached_property
    def u_shift(self) -> Array:
        shift = self.shift(self.U)
        shift[:1] = 0.0  # the intercept stays all ones
        return shift

    def filled_from(self, train: Array) -> "Data":
        """The same rows, with X's gaps filled from the rows `train` alone, so nothing leaks."""
        if not self.has_filled_x:
            return self
        X = self.X
        if X.fill is not None:
            counts = np.bincount(train, minlength=self.n).astype(float)
            X = X.filled(counts if self.weights is None else counts * self.weights)
        if self.gaps is not None:
            X = refill(X, self.gaps, train, self.weights)
        return replace(self, X=X)

    def take(self, rows: Array, counts: Array | None = None) -> "Data":
        """These rows as data of their own, each counted `counts` times."""

        def part(values: Array | None) -> Array | None:
            return None if values is None else values[rows]

        weights = part(self.weights)
        if counts is not None:
            weights = counts * (1.0 if weights is None else weights)
        series = self.series
        if series is not None:
            series = series._replace(position=series.position[rows])
        taken = replace(
            self,
            Y=self.Y[rows],
            X=self.X.take_rows(rows),
            U=self.U[rows],
            weights=weights,
            offset=part(self.offset),
            clusters=part(self.clusters),
            trials=part(self.trials),
            gaps=None if self.gaps is None else self.gaps.take(rows),
            series=series,
        )
        return taken.filled_from(np.arange(taken.n))


@dataclass(frozen=True)
class Folds:
    """Splits of the rows. Rows that have the same role in every split form a block."""

    block: Array  # each row's block
    place: Array  # blocks × splits: the role, which is UNUSED, TRAIN or TEST

    @classmethod
    def from_labels(cls, block: Array, count: int) -> "Folds":
        """Each of `count` blocks is held out once."""
        place = np.full((count, count), TRAIN, np.int8)
        np.fill_diagonal(place, TEST)
        return cls(block, place)

    @property
    def n_splits(self) -> int:
        return self.place.shape[1]

    def rows(self, split: int, role: int) -> Array:
        """The numbers of the rows that have this role in this split."""
        return np.flatnonzero((self.place[:, split] == role)[self.block])
