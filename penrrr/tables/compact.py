"""Predictors that stay as they are held: in another dtype than float64, on disk or on Dask."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from penrrr.core.matrix import ALL, Matrix, ScannedMatrix, as_matrix, side_by_side
from penrrr.errors import InputError
from penrrr.tables import ids, limits
from penrrr.tables.containers import as_table, index_by_position, native, numbered
from penrrr.tables.libraries import is_instance
from penrrr.tables.table import MatrixTable, Table
from penrrr.tables.variants import Variants, find_variants, variant_names

_REARRANGED_CELLS = 2**23  # at a time, as float64


class CompactTable(MatrixTable):
    """The columns of a `Matrix`, which becomes X, or a part of X, without being converted."""

    def __init__(
        self,
        matrix: Matrix,
        dtype: np.dtype,
        labels: pd.Index,
        index: pd.Index,
        variants: Variants | None = None,
    ) -> None:
        super().__init__(dtype, labels, index)
        self.matrix = matrix
        self.variants = variants
        self._dtype = dtype
        #: What the summary says of how it was read.
        self.notes: list[str] = []
        #: Where rows were matched by id, the one of the user's matrix that each is.
        self.matched_rows: np.ndarray | None = None

    @property
    def holds_genotypes(self) -> bool:
        """Whether it is a PLINK file, or int8 that codes a missing genotype as bed-reader does."""
        return self._dtype == np.int8 and self.matrix.is_compact

    def floats(self, names: Sequence[str], copy: bool = False) -> np.ndarray:
        limits.check_loaded(self.n, len(names))
        return self.matrix.dense(ALL, np.array(self.positions(names), int))

    def take(self, columns: np.ndarray, swapped: np.ndarray | None = None) -> Matrix:
        """These columns, in any order. Genotypes that are ``swapped`` count the other allele."""
        if swapped is None:
            swapped = np.zeros(len(columns), bool)
        if not swapped.any() and (np.diff(columns) > 0).all():
            is_all = len(columns) == len(self.names)
            return self.matrix if is_all else self.matrix.take_columns(columns)
        dtype = np.float32 if self.matrix.is_compact else self._dtype  # as float32, gaps are NaN
        pieces = []
        step = max(_REARRANGED_CELLS // max(self.n, 1), 1)
        for first in range(0, len(columns), step):
            block = self.matrix.dense(ALL, columns[first : first + step])
            is_swapped = swapped[first : first + step]
            block[:, is_swapped] = 2 - block[:, is_swapped]
            pieces.append(ScannedMatrix(block.astype(dtype)))
        return side_by_side(pieces)

    def with_variants(self, names: list[str], wanted: Variants, option: str) -> "CompactTable":
        """A table of a fit's variants alone, under its names and counting its alleles."""
        assert self.variants is not None
        found = find_variants(names, wanted, self.where, self.variants, option)
        labels = pd.Index(names, dtype=object)
        return CompactTable(self.take(*found), self._dtype, labels, self.index, wanted)


def is_plink(data: Any) -> bool:
    return is_instance(data, "bed_reader", "open_bed")


def is_stored(data: Any) -> bool:
    """Whether it is a matrix on disk or on a cluster."""
    if isinstance(data, np.ndarray) and getattr(data, "filename", None) is None:
        return False
    return is_compact(data)


def is_compact(data: Any) -> bool:
    """Whether it is a matrix of numbers that is to stay as it is held."""
    if is_plink(data):
        return True
    if not ScannedMatrix.accepts(data) or np.ma.isMaskedArray(data):
        return False
    return len(data.shape) == 2 and data.dtype.kind in "biuf"


def is_two_dimensional(data: Any) -> bool:
    """Whether it is a frame or a matrix of any kind."""
    if is_plink(data) or isinstance(data, Table):
        return True
    shape = getattr(data, "shape", None)
    return isinstance(shape, tuple) and len(shape) == 2


def is_frame_of(data: Any, *dtypes: Any) -> bool:
    """Whether it is a frame whose columns all have the same one of these dtypes."""
    if not isinstance(data, pd.DataFrame) or not data.shape[1]:
        return False
    first = data.iloc[:, 0].dtype
    return isinstance(first, np.dtype) and first in dtypes and len(set(data.dtypes)) == 1


def predictor_table(data: Any, option: str, stem: str, rows: pd.DataFrame | None = None) -> Table:
    """`as_table` for predictors. It has the ``rows`` of this frame, if one is given.

    They are matched by id where both have ids, and otherwise by position.
    """
    data = native(data, option)
    index = None if rows is None else rows.index
    if is_plink(data):
        return _plink_table(data, option, rows)
    if isinstance(data, pd.DataFrame):
        return _frame_table(data, option, rows)
    if not is_compact(data):
        return as_table(data, option, stem, index)
    if np.isnan(data.shape).any():
        raise InputError("A Dask array's size is unknown. Call compute_chunk_sizes() on it.")
    if not is_stored(data):
        data = np.asarray(data)  # and no subclass, such as np.matrix
    n, p = data.shape
    limits.check_width(p, option)
    index = index_by_position(n, index, option)
    labels = pd.Index(numbered(stem, p), dtype=object)
    return CompactTable(as_matrix(data), data.dtype, labels, index)


def _frame_table(frame: pd.DataFrame, option: str, rows: pd.DataFrame | None) -> Table:
    index = frame.index if rows is None else rows.index
    positions = None if rows is None else ids.frame_rows(rows, frame.index, option)
    if not is_frame_of(frame, np.int8, np.uint8, np.float16, np.float32):
        return Table(frame if positions is None else frame.iloc[positions].set_axis(index))
    limits.check_width(frame.shape[1], option)
    values = frame.to_numpy()
    matrix = as_matrix(values)
    if positions is not None:
        matrix = matrix.take_rows(positions)
    table = CompactTable(matrix, values.dtype, frame.columns, index)
    table.matched_rows = positions
    return table


def _plink_table(bed: Any, option: str, rows: pd.DataFrame | None) -> CompactTable:
    matrix = as_matrix(bed)
    n, p = matrix.shape
    limits.check_width(p, option)
    try:
        file_ids = ids.plink_ids(bed)
        variants = Variants.of(bed)
        names, n_renamed = variant_names(bed.sid, variants)
    except (OSError, ValueError, IndexError) as error:
        raise InputError(f"The .fam or .bim file of {option} cannot be read: {error}") from error

    notes = []
    positions = None
    if rows is None:
        index = pd.RangeIndex(n) if file_ids is None else ids.shortest_ids(file_ids)
    else:
        positions = None if file_ids is None else ids.plink_rows(rows, file_ids, option)
        if positions is None:
            index_by_position(n, rows.index, option)
            notes.append(f"There were no ids to match, so the rows of {option} go by position.")
        elif not np.array_equal(positions, np.arange(n)):
            matrix = matrix.take_rows(positions)
        index = rows.index
    if n_renamed:
        notes.append(f"Variants named by site, for want of a name of their own: {n_renamed:,}.")
    table = CompactTable(matrix, np.dtype(np.int8), pd.Index(names, dtype=object), index, variants)
    table.notes = notes
    table.matched_rows = positions
    return table
