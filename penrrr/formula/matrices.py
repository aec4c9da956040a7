"""The matrices that a model takes whole, as G in "y ~ G + age", and how new rows get theirs."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from penrrr.errors import InputError, suggest
from penrrr.tables import ids
from penrrr.tables.compact import CompactTable, is_plink, predictor_table
from penrrr.tables.containers import as_frame, native, row_labels
from penrrr.tables.joined import JoinedTable
from penrrr.tables.table import Table
from penrrr.tables.variants import Variants


class MatrixColumns(NamedTuple):
    """What a design remembers of a matrix or frame from the scope, or of a PLINK file."""

    name: str  # in the formula, or "X"
    columns: list[str]
    variants: Variants | None

    @classmethod
    def of(cls, name: str, table: Table) -> "MatrixColumns":
        return cls(name, table.names, table.variants if isinstance(table, CompactTable) else None)

    def needed(self, names: set[str]) -> np.ndarray:
        """The positions of those of its columns that are among these names."""
        return np.flatnonzero(np.fromiter(map(names.__contains__, self.columns), bool))

    def new_table(self, values: Any, needed: np.ndarray, rows: pd.DataFrame | None) -> Table:
        """The new rows' matrix, which has at least the ``needed`` columns, under these names."""
        option = self.name
        values = native(values, option)
        table = predictor_table(values, option, self.name, rows)
        if self.variants is not None and isinstance(table, CompactTable) and table.variants:
            wanted = Variants(*(field[needed] for field in self.variants))
            return table.with_variants([self.columns[j] for j in needed], wanted, option)
        has_names = is_plink(values) or isinstance(values, Table) or hasattr(values, "columns")
        if has_names and not table.where.keys().isdisjoint(self.columns):
            return table
        if has_names and self.columns[:1] != [f"{self.name}1"]:  # the fit's had names too
            raise InputError(
                f"The new {option} has none of the fit's columns, such as {self.columns[0]!r}."
            )
        if len(table.names) != len(self.columns):
            raise InputError(
                f"{option} has {len(table.names):,} columns; the model needs {len(self.columns):,}."
            )
        return table.renamed(self.columns)


def has_ids(values: Any) -> bool:
    """Whether a matrix's rows have labels by which those of new data could be found in it."""
    if isinstance(values, pd.DataFrame):
        return not ids.may_be_row_numbers(values.index, len(values))
    return is_plink(values) and values.iid is not None


def by_name(matrices: Any, known: Sequence[MatrixColumns]) -> dict[str, Any]:
    """The option `matrices`, checked, as a dict. A model's only matrix needs no name."""
    names = [each.name for each in known]
    if matrices is None:
        return {}
    if not names:
        raise InputError("matrices= is only for a formula that took a matrix from the scope.")
    if not isinstance(matrices, Mapping):
        if len(names) > 1:
            raise InputError(f"Name the matrices, as in matrices={{{names[0]!r}: ...}}.")
        return {names[0]: matrices}
    for name in matrices:
        if name not in names:
            raise InputError(f"The formula has no matrix {name!r}.{suggest(name, names)}")
    return dict(matrices)


def join_new_matrices(
    new: Any,
    known: Sequence[MatrixColumns],
    needed: set[str],
    given: dict[str, Any],
    original: dict[str, Any],
) -> Any:
    """The new data as a table, with the ``needed`` columns of the fit's matrices.

    Each comes from the matrix that is ``given``; or else from the data's own columns; or else, by
    id, from the ``original`` one.
    """
    frame = _as_labelled_frame(new)
    if frame is None:
        if given:
            raise InputError(
                "matrices= goes with a frame. If there is none, pass the matrix alone."
            )
        return _matrix_alone(new, known, needed)
    parts = [Table(frame)]
    for matrix in known:
        columns = matrix.needed(needed)
        values = given.get(matrix.name)
        if values is None and not all(matrix.columns[j] in parts[0].where for j in columns):
            values = _original(matrix.name, original, frame)
        if values is not None:
            parts.append(matrix.new_table(values, columns, frame))
    return new if len(parts) == 1 else JoinedTable(parts)


def _as_labelled_frame(new: Any) -> pd.DataFrame | None:
    if isinstance(new, pd.Series):  # one row
        return new.to_frame().T.infer_objects()
    return as_frame(new, "The new data")


def _matrix_alone(new: Any, known: Sequence[MatrixColumns], needed: set[str]) -> Any:
    """New data that is no frame. It is the model's matrix, if there is just one."""
    if len(known) > 1 or isinstance(new, Table):
        return new
    (matrix,) = known
    if not is_plink(new) and np.shape(new)[1:] != (len(matrix.columns),):
        return new  # it may have all of the predictors
    return matrix.new_table(new, matrix.needed(needed), None)


def _original(name: str, original: dict[str, Any], frame: pd.DataFrame) -> Any:
    """The fit's own matrix. New rows are found in it by their ids, and never by position."""
    values = original.get(name)
    if values is not None:
        n = values.shape[0]
        if ids.stated_ids(frame) is not None or not ids.may_be_row_numbers(frame.index, n):
            return values
    raise InputError(
        f"The model has terms from {name}. Pass that of the new rows too, as in "
        f"predict(new, matrices={{{name!r}: new_{name}}})."
    )


def new_plink_table(
    bed: Any, known: Sequence[MatrixColumns], needed: set[str], beside: Sequence[Any]
) -> Table:
    """A new PLINK file for a model of Y and X, on the rows of a labelled value ``beside`` it."""
    labels = (row_labels(native(each, "covariates")) for each in beside)
    index = next((each for each in labels if each is not None), None)
    rows = None if index is None else pd.DataFrame(index=index)
    (matrix,) = known
    return matrix.new_table(bed, matrix.needed(needed), rows)
