"""Which rows a fit can use: those with a weight, a past for their lags, and no missing value."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import pandas as pd

from penrrr.core.matrix import ALL, Matrix, as_matrix
from penrrr.errors import InputError
from penrrr.formula.compact_terms import CompactRun, TermSplit, infinite_columns, split_terms
from penrrr.formula.factor import Factor, Value, refuse_infinite
from penrrr.formula.inputs import InputTables, Part
from penrrr.formula.past import lacks_past
from penrrr.formula.row_counts import RowCounts
from penrrr.formula.specification import Specification
from penrrr.formula.terms import Terms
from penrrr.tables.checks import Cell, first_non_number, row_label
from penrrr.tables.limits import check_loaded
from penrrr.tables.screening import refuse_sizes
from penrrr.tables.table import Table, spans


@dataclass
class UsableRows:
    """The usable rows of some inputs, and what was computed on the way and is needed again.

    Every array here still has all of the inputs' rows.
    """

    inputs: InputTables
    keep: np.ndarray  # boolean: the usable rows
    dropped: np.ndarray  # the positions of the rows that are left out for a missing value
    counts: RowCounts
    #: X's terms, and the matrix of each run of compact columns. That may be the user's memory.
    split: TermSplit
    compact: list[Matrix]
    #: The rest of X, if it is the whole of the user's array. It is the user's own memory.
    matrix: Matrix | None
    #: The parts that are nothing but numeric columns, each copied into an array of floats.
    copies: dict[Part, np.ndarray]
    #: By part and label, the values of the factors that have no transform to learn first.
    factor_values: dict[Part, dict[str, Value]]
    #: By the label of a factor of text, the first of its cells that is not a number.
    non_numbers: dict[str, Cell | None]

    def refuse_missing(self) -> None:
        """Raise if a row would be dropped, as missing="raise" asks."""
        if len(self.dropped):
            raise InputError(
                f"Values are missing in {self.counts.most_missing()}, first in row "
                f"{row_label(self.inputs.index, self.dropped[0])}. Fill them in, or pass "
                "missing='drop'."
            )


def find_usable_rows(spec: Specification, inputs: InputTables) -> UsableRows:
    """Look through all that the model reads. Raises for an infinite value or a negative weight."""
    n = len(inputs.index)
    has_weight = np.ones(n, bool) if inputs.weights is None else inputs.weights != 0
    without_past = has_weight & lacks_past(spec.terms.values(), inputs.timeline)
    eligible = has_weight & ~without_past

    scanner = _Scanner(inputs.index, eligible)
    keep = eligible.copy()
    split = split_terms(spec.terms[Part.X], inputs.tables[Part.X])
    compact = [scanner.scan_compact(run, spec.missing) for run in split.runs]
    keep &= scanner.take_row_counts() <= _most_missing_allowed(spec, Part.X)
    for part, terms in spec.terms.items():
        table = inputs.tables[part]
        if part is Part.X:
            scanner.scan_predictors(split.rest, table, spec.imputes)
        else:
            scanner.scan_part(part, terms, table)
        keep &= scanner.take_row_counts() <= _most_missing_allowed(spec, part)
    if inputs.weights is not None:
        scanner.scan_matrix(as_matrix(inputs.weights[:, None]), ["weights"])
        _refuse_negative(inputs.weights, inputs.index)
    if inputs.groups is not None:
        scanner.count_column("groups", inputs.groups.isna().to_numpy())
    keep &= scanner.take_row_counts() == 0

    dropped = np.flatnonzero(eligible & ~keep)
    counts = RowCounts(
        missing_by_column=scanner.missing_by_column,
        total=n,
        kept=int(keep.sum()),
        dropped=len(dropped),
        without_past=int(without_past.sum()),
    )
    return UsableRows(
        inputs=inputs,
        keep=keep,
        dropped=dropped,
        counts=counts,
        split=split,
        compact=compact,
        matrix=scanner.matrix,
        copies=scanner.copies,
        factor_values=scanner.factor_values,
        non_numbers=scanner.non_numbers,
    )


def _most_missing_allowed(spec: Specification, part: Part) -> float:
    """How many of a part's columns and factors may be missing in a row that is kept."""
    if part is Part.X and spec.imputes:
        return np.inf
    if spec.allows_gaps(part):
        return len(spec.terms[part].terms) - 1
    return 0


def _refuse_negative(weights: np.ndarray, index: pd.Index) -> None:
    negative = np.flatnonzero(weights < 0)
    if len(negative):
        raise InputError(
            f"weights cannot be negative, but row {row_label(index, negative[0])} has "
            f"{weights[negative[0]]:g}."
        )


class _Scanner:
    """Counts the missing cells of the ``eligible`` rows, and raises for an infinite one.

    The cells are counted by column and by row. What had to be read or computed for that is kept in
    the attributes, which `UsableRows` describes.
    """

    def __init__(self, index: pd.Index, eligible: np.ndarray) -> None:
        self._index = index
        self._eligible = eligible
        self._missing_by_row = np.zeros(len(index), int)
        self.missing_by_column: Counter = Counter()
        self.matrix: Matrix | None = None
        self.copies: dict[Part, np.ndarray] = {}
        self.factor_values: dict[Part, dict[str, Value]] = {}
        self.non_numbers: dict[str, Cell | None] = {}

    def take_row_counts(self) -> np.ndarray:
        """Each row's number of missing cells in all that was scanned since the last call."""
        counts = self._missing_by_row
        self._missing_by_row = np.zeros(len(self._index), int)
        return counts

    def scan_compact(self, run: CompactRun, missing: str) -> Matrix:
        """Scan a run of compact columns in one pass, and return their matrix."""
        table = run.table
        if not table.matrix.in_memory and len(run.columns) < len(table.names):
            check_loaded(table.n, len(run.columns))
        matrix = table.take(run.columns)
        if not table.n:
            return matrix
        eligible = np.flatnonzero(self._eligible)
        if not matrix.is_compact:
            for j in infinite_columns(matrix):
                cells = matrix.dense(eligible, np.array([j]))
                refuse_infinite(cells, [table.names[run.columns[j]]], self._index[eligible])
            if not matrix.in_memory:  # and so it is not screened later
                refuse_sizes(run.names, *np.nan_to_num(matrix.extremes(), posinf=0.0, neginf=0.0))

        counts = matrix.gap_counts()
        if not counts.rows[eligible].any() or (table.holds_genotypes and missing != "raise"):
            return matrix
        self._missing_by_row[eligible] += counts.rows[eligible]
        if len(eligible) < table.n:
            counts = matrix.take_rows(eligible).gap_counts()
        by_name = zip(run.names, counts.columns.tolist())
        self.missing_by_column.update({name: count for name, count in by_name if count})
        return matrix

    def scan_predictors(self, terms: Terms, table: Table, imputes: bool) -> None:
        """Scan X, which may be large and so is neither made dense nor copied without need."""
        names = terms.plain
        if table.is_sparse(names):
            self._scan_sparse(as_matrix(table.compressed(names)), names)
        elif imputes:  # X is read again once the values that fill its gaps are known
            self._scan_in_pieces(table, names)
        elif terms.simple and table.is_all_of(names):
            self.matrix = as_matrix(table.container)
            self.scan_matrix(self.matrix, names)
        else:
            self._scan_columns(Part.X, terms, table)
        self._scan_factors(Part.X, terms, table)

    def scan_part(self, part: Part, terms: Terms, table: Table) -> None:
        """Scan a part's numeric columns, and then its other factors."""
        self._scan_columns(part, terms, table)
        self._scan_factors(part, terms, table)

    def _scan_columns(self, part: Part, terms: Terms, table: Table) -> None:
        """Scan a part's numeric columns. If they are all that it has, their copy is kept."""
        names = terms.plain
        if terms.simple and names:
            self.copies[part] = table.floats(names, copy=True)
            self.scan_matrix(as_matrix(self.copies[part]), names)
        else:
            self._scan_in_pieces(table, names)

    def scan_matrix(self, matrix: Matrix, names: list[str]) -> None:
        """Scan a matrix whose columns have these names."""
        # One product clears most rows: a row with a finite sum has only finite values.
        with np.errstate(all="ignore"):
            row_sums = matrix.times(np.ones((len(names), 1)))[:, 0]
        suspects = np.flatnonzero(~np.isfinite(row_sums) & self._eligible)
        for some in spans(len(suspects), len(names)):
            rows = suspects[some]
            cells = matrix.dense(rows)
            refuse_infinite(cells, names, self._index[rows])
            is_missing = np.isnan(cells)
            self._missing_by_row[rows] += is_missing.sum(axis=1)
            by_column = is_missing.sum(axis=0)
            for j in np.flatnonzero(by_column):
                self.missing_by_column[names[j]] += int(by_column[j])

    def _scan_sparse(self, matrix: Matrix, names: list[str]) -> None:
        """Scan by columns, which a sparse matrix hands over much faster than rows."""
        with np.errstate(all="ignore"):
            column_sums = matrix.left_times(np.ones((1, matrix.shape[0])))[0]
        for j in np.flatnonzero(~np.isfinite(column_sums)):
            column = matrix.dense(ALL, np.array([j]))
            self.scan_matrix(as_matrix(column), [names[j]])

    def _scan_in_pieces(self, table: Table, names: list[str]) -> None:
        """Scan numeric columns a few at a time, and keep none."""
        for some in table.pieces(names):
            self.scan_matrix(as_matrix(table.floats(names[some])), names[some])

    def _scan_factors(self, part: Part, terms: Terms, table: Table) -> None:
        self.factor_values[part] = {}
        for label, factor in terms.factors.items():
            self.count_column(label, self._where_missing(part, factor, table))

    def _where_missing(self, part: Part, factor: Factor, table: Table) -> np.ndarray:
        """For each row, whether the factor has no value there."""
        if factor.passes:  # its transform is not learnt yet, so only its inputs can be looked at
            with factor.blaming_text(table):
                computable, _ = factor.inputs(table, self._eligible, training=True)
            return ~computable

        value = factor.evaluate(table, self._eligible)
        self.factor_values[part][factor.label] = value
        if isinstance(value.data, np.ndarray):
            names = [factor.label] * value.data.shape[1]
            refuse_infinite(value.data, names, self._index)
            return pd.isna(value.data).any(axis=1)
        if not value.declared:
            self.non_numbers[factor.label] = first_non_number(pd.Series(value.data, self._index))
        return pd.isna(value.data)

    def count_column(self, name: str, is_missing: np.ndarray) -> None:
        """Count one column, for which it is known in which rows it is missing."""
        counted = is_missing & self._eligible
        if counted.any():
            self.missing_by_column[name] += int(counted.sum())
            self._missing_by_row += counted
