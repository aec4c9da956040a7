"""From a design and the usable rows to the arrays of a sample."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from penrrr.core.imputation import Gaps
from penrrr.core.matrix import Matrix, as_matrix
from penrrr.errors import InputError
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
from penrrr.tables.table import spans
from penrrr.text import listing


@dataclass(frozen=True, eq=False, repr=False)
class Assembler:
    """Makes the samples of a specification whose design has been learnt."""

    spec: Specification
    design: Design

    def sample(self, rows: UsableRows) -> Sample:
        """The sample of the usable rows. It takes over the memory of ``rows.copies``."""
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
        X = self._predictors(rows, index)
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
        )

    def _learn_fills(
        self, rows: UsableRows, weights: np.ndarray | None
    ) -> tuple[Gaps | None, list[str]]:
        """Learn what fills the predictors' gaps. Returns the gaps, if any, and notes on them."""
        kept = KeptRows(rows.inputs.tables[Part.X], rows.keep, rows.factor_values[Part.X])
        if weights is None:
            weights = np.ones(rows.counts.kept)
        missing = learn_fills(self.design.x, kept, weights)
        if not missing:
            return None, []
        count = sum(cells.any(axis=1).sum() for cells in missing.values())
        note = f"Missing values filled in: {count:,}, in {listing(missing)}."
        return find_gaps(self.design.x, kept, missing), [note]

    def _predictors(self, rows: UsableRows, index: pd.Index) -> Matrix:
        """X on the usable rows, whose labels are ``index``."""
        if rows.matrix is not None:  # this is the only copy that is made of the user's array
            return rows.matrix.take_rows(np.flatnonzero(rows.keep))
        x = self.design.x
        is_sparse = rows.inputs.tables[Part.X].is_sparse(x.plain) or x.mostly_levels()
        return as_matrix(self._array(Part.X, rows, index, is_sparse))

    def _array(self, part: Part, rows: UsableRows, index: pd.Index, is_sparse: bool = False) -> Any:
        """A part's columns on the usable rows, in an array that is not the user's memory."""
        terms = self.spec.terms[part]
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
        matrices = [
            NamedMatrix(sample.X, x.names(), x.measured()),
            NamedMatrix(as_matrix(sample.Y), y.names(), self.spec.responses.measured()),
            NamedMatrix(as_matrix(covariates), u.names(), u.measured()),
        ]
        if sample.offset is not None:
            matrices.append(_unmeasured("offset", sample.offset))
        if sample.weights is not None:
            matrices.append(_unmeasured("weights", sample.weights[:, None]))
        return summarize_values(matrices, sample.index)


def _unmeasured(name: str, values: np.ndarray) -> NamedMatrix:
    """Columns under one name, which are screened for their size but not for outliers."""
    width = values.shape[1]
    return NamedMatrix(as_matrix(values), [name] * width, np.zeros(width, bool))


def _group_codes(groups: pd.Series) -> np.ndarray:
    return pd.Categorical(groups.to_numpy()).codes.astype(np.int64)


def _refuse_repeated_names(x: Terms, u: Terms) -> None:
    if x.simple and not u.terms:  # the table has checked the names of its own columns
        return
    [(name, count)] = Counter(x.names() + u.names()).most_common(1)
    if count > 1:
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
