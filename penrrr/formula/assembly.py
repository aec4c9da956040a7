"""From a design and the usable rows to the arrays of a sample."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from penrrr.core.imputation import Gaps
from penrrr.core.matrix import JoinedMatrix, Matrix, ScannedMatrix, as_matrix
from penrrr.errors import InputError
from penrrr.formula.compact_terms import CompactRun
from penrrr.formula.design import Design
from penrrr.formula.filling import KeptRows, find_gaps, learn_fills
from penrrr.formula.inputs import Part
from penrrr.formula.new_data import arrange
from penrrr.formula.sample import Sample
from penrrr.formula.specification import Specification
from penrrr.formula.terms import Terms
from penrrr.formula.usable_rows import UsableRows
from penrrr.tables.checks import row_label
from penrrr.tables.limits import check_size
from penrrr.tables.screening import NamedMatrix, ValueSummary, summarize_values
from penrrr.tables.swamping import refuse_swamped
from penrrr.tables.table import spans
from penrrr.text import listing


@dataclass(frozen=True, eq=False, repr=False)
class Assembler:
    """Makes the samples of a specification whose design has been learnt."""

    spec: Specification
    design: Design

    def sample(self, rows: UsableRows) -> Sample:
        """The sample of the usable rows. It takes over the memory of ``rows.copies``."""
        rows = replace(rows, split=rows.split.learnt(self.design.x))
        inputs = rows.inputs
        keep = rows.keep
        index = inputs.index if keep.all() else inputs.index[keep]
        weights = None if inputs.weights is None else inputs.weights[keep]
        notes = self.spec.notes + rows.counts.notes()

        gaps = None
        if self.spec.imputes:
            gaps, filling_notes = self._learn_fills(rows, weights)
            notes += filling_notes

        Y = self._array(Part.Y, rows, index)
        X, filling_notes = self._predictors(rows, index, weights)
        notes += filling_notes
        covariates = self._array(Part.U, rows, index)
        _refuse_repeated_names(self.design.x, self.design.u)
        offset = self._array_by_response(Part.OFFSET, rows, index)
        trials = self._array_by_response(Part.TRIALS, rows, index)

        if trials is None:
            self.spec.responses.check(Y, index)
        else:
            trials = self.spec.responses.divide_by_trials(Y, trials, index)

        return Sample(
            design=self.design,
            Y=Y,
            X=X,
            U=self.design.with_intercept(covariates),
            weights=weights,
            offset=offset,
            groups=None if inputs.groups is None else _group_codes(inputs.groups[keep]),
            index=index,
            n_dropped=rows.counts.dropped,
            notes=notes,
            keep=keep,
            full_index=inputs.index,
            response_reads=self.spec.terms[Part.Y].reads,
            trials=trials,
            gaps=gaps,
            time=inputs.timeline.times_of(keep),
            subjects=_subjects(rows),
        )

    def _learn_fills(
        self, rows: UsableRows, weights: np.ndarray | None
    ) -> tuple[Gaps | None, list[str]]:
        """Learn what fills the predictors' gaps. Returns the gaps, if any, and notes on them."""
        kept = KeptRows(rows.inputs.tables[Part.X], rows.keep, rows.factor_values[Part.X])
        if weights is None:
            weights = np.ones(rows.counts.kept)
        missing = learn_fills(rows.split.rest, kept, weights)
        self.design.x.fills = dict(rows.split.rest.fills)
        if not missing:
            return None, []
        count = sum(cells.any(axis=1).sum() for cells in missing.values())
        note = f"Missing values filled in: {count:,}, in {listing(missing)}."
        return find_gaps(self.design.x, kept, missing, rows.split.is_compact), [note]

    def _predictors(
        self, rows: UsableRows, index: pd.Index, weights: np.ndarray | None
    ) -> tuple[Matrix, list[str]]:
        """X on the usable rows, whose labels are ``index``; and notes on its compact columns."""
        if rows.matrix is not None:  # this is the only copy that is made of the user's array
            return rows.matrix.take_rows(np.flatnonzero(rows.keep)), []
        x = rows.split.rest
        is_sparse = rows.inputs.tables[Part.X].is_sparse(x.plain) or x.mostly_levels()
        rest = self._array(Part.X, rows, index, is_sparse)
        if not rows.compact:
            return as_matrix(rest), []

        compact = []
        n_filled: Counter = Counter()
        for run, matrix in zip(rows.split.runs, rows.compact):
            n_gaps = int(matrix.gap_counts().rows[rows.keep].sum()) if len(index) else 0
            n_filled["genotypes" if run.table.holds_genotypes else "values"] += n_gaps
            compact.append(self._compact_columns(run, _kept(matrix, rows.keep), weights, n_gaps))
        notes = [
            f"Missing {what} filled in with their column's training mean: {count:,}."
            for what, count in n_filled.items()
            if count
        ]
        return rows.split.join(compact, rest), notes

    def _compact_columns(
        self, run: CompactRun, matrix: Matrix, weights: np.ndarray | None, n_gaps: int
    ) -> Matrix:
        """A run's matrix with its gaps filled. New rows may have gaps where these have none."""
        if self.spec.partitioned or not (self.spec.imputes or run.table.holds_genotypes):
            return matrix
        filled = matrix.filled(np.ones(matrix.shape[0]) if weights is None else weights)
        assert filled.fill is not None
        self.design.x.fills.update(zip(run.names, filled.fill.tolist()))
        self.design.x.has_genotypes |= run.table.holds_genotypes
        return filled if n_gaps else matrix

    def _array(self, part: Part, rows: UsableRows, index: pd.Index, is_sparse: bool = False) -> Any:
        """A part's columns on the usable rows, in an array that is not the user's memory.

        Those of X are without its compact columns.
        """
        terms = rows.split.rest if part is Part.X else self.spec.terms[part]
        if part in rows.copies and not terms.origins:
            return _keep_rows_in_place(rows.copies[part], rows.keep)
        check_size(len(index), sum(terms.coded_widths()))
        table = rows.inputs.tables[part]
        array = terms.matrix(table, rows.keep, rows.factor_values[part], is_sparse)
        if not terms.simple and not self.spec.allows_gaps(part):
            _check_finite(array, terms, index)
        return array

    def _array_by_response(
        self, part: Part, rows: UsableRows, index: pd.Index
    ) -> np.ndarray | None:
        """The offset or the trials: one column, or one for each response. None if not given."""
        if part not in self.spec.terms:
            return None
        came_as_values = part.value in self.design.given
        names = self.spec.terms[part].labels if came_as_values else None
        return arrange(self._array(part, rows, index), self.design.responses, part.value, names)

    def summarize(self, sample: Sample) -> ValueSummary:
        """What screening needs to know of a sample, which must have a row."""
        x = self.design.x
        u = self.design.u
        y = self.spec.terms[Part.Y]
        covariates = sample.U[:, 1:] if self.design.intercept else sample.U
        predictors = NamedMatrix(sample.X, x.names(), x.measured())
        # The summaries of partitions must all have the same columns.
        x_parts = [predictors] if self.spec.partitioned else _screened_parts(predictors)
        responses = NamedMatrix(as_matrix(sample.Y), y.names(), self.spec.responses.measured())
        others = NamedMatrix(as_matrix(covariates), u.names(), u.measured())
        if self.spec.allows_gaps(Part.Y):
            for columns in [*x_parts, others]:
                refuse_swamped(columns, sample.Y, responses.names)
        matrices = [*x_parts, responses, others]
        if sample.offset is not None:
            matrices.append(_unmeasured("offset", sample.offset))
        if sample.weights is not None:
            matrices.append(_unmeasured("weights", sample.weights[:, None]))
        return summarize_values(matrices, sample.index)


def _subjects(rows: UsableRows) -> np.ndarray | None:
    """A number for each kept row's genotypes, if several rows were matched to the same."""
    for run in rows.split.runs:
        if run.table.holds_genotypes and run.table.matched_rows is not None:
            distinct, subjects = np.unique(run.table.matched_rows[rows.keep], return_inverse=True)
            if len(distinct) < len(subjects):
                return subjects
    return None


def _kept(matrix: Matrix, keep: np.ndarray) -> Matrix:
    """The kept rows, in a matrix that is not the user's memory."""
    is_apart = matrix.is_compact or not matrix.in_memory  # genotypes in memory have been packed
    return matrix if is_apart and keep.all() else matrix.take_rows(np.flatnonzero(keep))


def _screened_parts(whole: NamedMatrix) -> list[NamedMatrix]:
    """X without its genotypes, which have no outliers, and without what would take passes."""
    X = whole.matrix
    parts = []
    start = 0
    for part in X.parts if isinstance(X, JoinedMatrix) else [X]:
        columns = slice(start, start + part.shape[1])
        start = columns.stop
        holds_genotypes = isinstance(part, ScannedMatrix) and part.is_compact
        if part.in_memory and not holds_genotypes:
            parts.append(NamedMatrix(part, whole.names[columns], whole.measured[columns]))
    return parts


def _unmeasured(name: str, values: np.ndarray) -> NamedMatrix:
    """Columns under one name, which are screened for their size but not for outliers."""
    width = values.shape[1]
    return NamedMatrix(as_matrix(values), [name] * width, np.zeros(width, bool))


def _group_codes(groups: pd.Series) -> np.ndarray:
    return pd.Categorical(groups.to_numpy()).codes.astype(np.int64)


def _refuse_repeated_names(x: Terms, u: Terms) -> None:
    if x.simple and not u.terms:  # the table has checked the names of its own columns
        return
    names = x.names() + u.names()
    if len(set(names)) < len(names):
        [(name, _)] = Counter(names).most_common(1)
        raise InputError(f"Two columns of the design are named {name!r}. Rename one.")


def _check_finite(array: Any, terms: Terms, index: pd.Index) -> None:
    """Raise for NaN or infinity that a learnt transform or a product made from finite data."""
    with np.errstate(all="ignore"):
        row_sums = array @ np.ones(array.shape[1])
    suspects = np.flatnonzero(~np.isfinite(row_sums))
    if len(suspects) == 0:
        return
    row = suspects[0]
    cells = array[[row]]
    if sparse.issparse(cells):
        cells = cells.toarray()
    name = terms.names()[np.argmin(np.isfinite(cells))]
    raise InputError(
        f"{name} is not finite in row {row_label(index, row)}, though the data there is. Check "
        "that term: a constant column, for one, cannot be standardized."
    )


def _keep_rows_in_place(array: np.ndarray, keep: np.ndarray) -> np.ndarray:
    """``array[keep]``, contiguous, written over the array itself to spare a second copy.

    Values only move towards the start of the memory, so none is overwritten before it is read.
    """
    if keep.all() and (array.flags.c_contiguous or array.flags.f_contiguous):
        return array
    rows = np.flatnonzero(keep)
    n, width = array.shape
    if array.flags.f_contiguous:
        memory = array.ravel("F")[: len(rows) * width]
        out = memory.reshape((len(rows), width), order="F")
        for columns in spans(width, n):
            out[:, columns] = array.T[columns].take(rows, axis=1).T
        return out
    for some in spans(len(rows), width):
        array[some] = array[rows[some]]
    return np.ascontiguousarray(array[: len(rows)])
