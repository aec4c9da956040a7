"""The arrays that a fit takes, and how their rows are split."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from penrrr.core.families import Likelihood
from penrrr.core.imputation import Gaps, refill
from penrrr.core.kernels.jit import Array

UNUSED, TRAIN, TEST = range(3)


@dataclass(frozen=True)
class Layout:
    """What is known of a model without its rows."""

    starts: Array  # group g holds X's columns starts[g] to starts[g + 1]
    intercept: bool  # whether U's first column is all ones
    standardize: bool = True
    standardize_y: bool = False
    likelihood: Likelihood | None = None  # None for least squares on complete responses

    @cached_property
    def widths(self) -> Array:
        return np.diff(self.starts)

    @cached_property
    def wide(self) -> Array:
        """The groups of more than one column."""
        return np.flatnonzero(self.widths > 1)

    def columns(self, groups: Array) -> tuple[Array, Array]:
        """The columns of these groups, and where each group starts among them."""
        if not len(self.wide):
            return groups, np.arange(len(groups) + 1)
        widths = self.widths[groups]
        starts = np.concatenate([[0], np.cumsum(widths)]).astype(np.int64)
        return np.arange(starts[-1]) + np.repeat(self.starts[groups] - starts[:-1], widths), starts


class TimeOrder(NamedTuple):
    """The rows' order in time. Their clusters are then runs of rows, numbered in that order."""

    position: Array  # each row's
    gap: int  # a fold does not train on rows this near to those that it holds out

    def rows(self) -> Array:
        """From the first to the last."""
        return np.argsort(self.position, kind="stable")


@dataclass(frozen=True)
class Data:
    """Checked rows: responses Y, predictors X (dense or CSC) and covariates U."""

    Y: Array
    X: Any
    U: Array
    layout: Layout
    weights: Array | None = None
    offset: Array | None = None
    clusters: Array | None = None  # rows with one label are related, and share a fold
    trials: Array | None = None  # n × q, behind each proportion in Y
    gaps: Gaps | None = None  # where X was filled in
    shifted_already: bool = False
    series: TimeOrder | None = None

    @property
    def n(self) -> int:
        return len(self.Y)

    @cached_property
    def targets(self) -> Array:
        """What least squares fits: Y less the offset."""
        return self.Y if self.offset is None else self.Y - self.offset

    def shift(self, M: Any) -> Array:
        """A typical value of each column. Summing about it keeps a timestamp's digits."""
        if self.shifted_already or not self.layout.intercept:
            return np.zeros(M.shape[1])
        rows = M[np.linspace(0, self.n - 1, 7).astype(int)]
        if sparse.issparse(M):  # only a column without gaps can be shifted and stay sparse
            return np.sort(rows.toarray(), axis=0)[3] * (np.diff(M.indptr) == self.n)
        return np.sort(rows, axis=0)[3]

    @cached_property
    def x_shift(self) -> Array:
        return self.shift(self.X)

    @cached_property
    def y_shift(self) -> Array:
        return self.shift(self.targets)

    @cached_property
    def u_shift(self) -> Array:
        shift = self.shift(self.U)
        shift[:1] = 0.0
        return shift

    def shifted(self, rows: Array | slice, columns: Array | slice) -> Any:
        """A copy of part of X, less its shift."""
        shift = self.x_shift[columns]
        if not sparse.issparse(self.X):
            part = self.X.T[columns]
            part = part[:, rows].copy() if isinstance(rows, slice) else part.take(rows, 1)
            part -= shift[:, None]
            return part.T
        part = self.X[:, columns]
        values = part.data - np.repeat(shift, np.diff(part.indptr))
        return sparse.csc_array((values, part.indices, part.indptr), shape=part.shape)[rows]

    def take(self, rows: Array, counts: Array | None = None) -> "Data":
        """These rows, each counted `counts` times."""
        names = "Y", "X", "U", "weights", "offset", "clusters", "trials"
        taken = {name: M[rows] for name in names if (M := getattr(self, name)) is not None}
        if counts is not None:
            taken["weights"] = counts * taken.get("weights", 1.0)
        if self.series is not None:
            taken["series"] = TimeOrder(self.series.position[rows], self.series.gap)
        if self.gaps is not None:  # what is filled in must come from these rows alone
            taken["gaps"] = gaps = self.gaps.take(rows)
            taken["X"] = refill(taken["X"], gaps, np.arange(len(taken["Y"])), taken.get("weights"))
        return replace(self, **taken)


@dataclass(frozen=True)
class Folds:
    """Splits of the rows. Rows that share their place in every split form a block."""

    block: Array  # each row's block
    place: Array  # blocks × splits: UNUSED, TRAIN or TEST

    @classmethod
    def from_labels(cls, block: Array, count: int) -> "Folds":
        """Each of `count` blocks is held out once."""
        return cls(block, TRAIN + np.eye(count, dtype=np.int8))

    def rows(self, split: int, role: int) -> Array:
        return np.flatnonzero((self.place[:, split] == role)[self.block])
