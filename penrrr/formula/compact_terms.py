"""The terms of X that are columns of a compact matrix, and so are never made float64.

X is then that matrix, or several side by side with the columns that the other terms make.
"""

from itertools import pairwise, repeat
from typing import Any, NamedTuple

import numpy as np

from penrrr.core.matrix import ALL, JoinedMatrix, Matrix, as_matrix, side_by_side
from penrrr.formula.terms import Terms
from penrrr.tables.compact import CompactTable
from penrrr.tables.table import Table


class CompactRun(NamedTuple):
    """Consecutive terms that are columns of one compact table."""

    terms: range
    table: CompactTable
    columns: np.ndarray  # of that table

    @property
    def names(self) -> list[str]:
        if np.array_equal(self.columns, np.arange(len(self.table.names))):
            return self.table.names
        return [self.table.names[j] for j in self.columns.tolist()]


class TermSplit(NamedTuple):
    """A list of terms, as runs of compact columns and the rest."""

    runs: list[CompactRun]
    rest: Terms
    is_compact: np.ndarray  # for each term

    def learnt(self, terms: Terms) -> "TermSplit":
        """The same split of the terms, now that they have learnt their codings."""
        if not self.runs:
            return self
        return self._replace(rest=terms.subset(np.flatnonzero(~self.is_compact).tolist()))

    def join(self, compact: list[Matrix], rest: Any) -> Matrix:
        """X, from a matrix for each run and the array of the other terms' columns."""
        others = as_matrix(rest)
        rest_starts = np.concatenate([[0], np.cumsum(self.rest.widths())])
        n_before = np.cumsum(~self.is_compact)  # the other terms that come before each run
        cuts = [0, *(rest_starts[n_before[run.terms.start]] for run in self.runs), rest_starts[-1]]
        parts = []
        for (start, stop), matrix in zip(pairwise(cuts), [*compact, None]):
            if stop > start:
                is_all = stop - start == others.shape[1]
                parts.append(others if is_all else others.take_columns(np.arange(start, stop)))
            if matrix is not None:
                parts += matrix.parts if isinstance(matrix, JoinedMatrix) else [matrix]
        return parts[0] if len(parts) == 1 else side_by_side(parts)


def split_terms(terms: Terms, table: Table) -> TermSplit:
    count = len(terms.terms)
    tables = [part for part in table.parts if isinstance(part, CompactTable)]
    if not tables or not count:
        return TermSplit([], terms, np.zeros(count, bool))

    names = terms.plain if terms.simple else [t[0] if len(t) == 1 else "" for t in terms.terms]
    owners = np.full(count, -1)
    columns = np.zeros(count, int)
    for k, part in enumerate(tables):
        found = np.fromiter(map(part.where.get, names, repeat(-1)), int, count)
        owners[found >= 0] = k
        columns[found >= 0] = found[found >= 0]
    edges = [0, *(np.flatnonzero(np.diff(owners)) + 1).tolist(), count]
    runs = [
        CompactRun(range(start, stop), tables[owners[start]], columns[start:stop])
        for start, stop in pairwise(edges)
        if owners[start] >= 0
    ]
    return TermSplit(runs, terms, owners >= 0).learnt(terms)


def new_columns(run: CompactRun, fills: dict[str, Any]) -> Matrix:
    """A run's columns on new rows, with the training means in their gaps, and NaN for infinity."""
    matrix = run.table.take(run.columns)
    means = np.fromiter(map(fills.get, run.names, repeat(np.nan)), float, len(run.columns))
    if not np.isnan(means).all():
        matrix = matrix.with_fill(means)
    if matrix.is_compact or not len(infinite_columns(matrix)):
        return matrix
    values = matrix.dense(ALL, ALL)
    values[np.isinf(values)] = np.nan
    return as_matrix(values)


def infinite_columns(matrix: Matrix) -> np.ndarray:
    low, high = matrix.extremes()
    return np.flatnonzero((low == -np.inf) | (high == np.inf))
