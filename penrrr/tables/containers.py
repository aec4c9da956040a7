"""Whatever holds the user's data, as a pandas frame, a 2-D array or a `Table`, with its labels.

Throughout, ``option`` is what error messages call the data, such as "X" or "weights".
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from penrrr.core.stores.base import is_instance
from penrrr.errors import InputError
from penrrr.tables import libraries
from penrrr.tables.table import SparseTable, Table


def is_lazy_frame(data: Any) -> bool:
    """Whether ``data`` is a Dask frame or Series."""
    return is_instance(data, "dask.dataframe", "DataFrame", "Series")


def is_lazy(data: Any) -> bool:
    """Whether ``data`` is a Dask frame or array. Dask is not imported.

    Examples
    --------
    >>> is_lazy(np.ones(3))
    False
    """
    return is_lazy_frame(data) or is_instance(data, "dask.array", "Array")


def native(data: Any, option: str, annotated: bool = False) -> Any:
    """xarray and AnnData as pandas objects, or as a table if sparse; anything else as given.

    With ``annotated``, what describes the rows comes too: AnnData's obs, xarray's coordinates.
    """
    if is_instance(data, "anndata", "AnnData"):
        return libraries.from_anndata(data, annotated)
    if is_instance(data, "xarray", "Dataset"):
        return libraries.from_dataset(data, option, annotated)
    if is_instance(data, "xarray", "DataArray"):
        return libraries.from_data_array(data, option, annotated)
    return data


def as_frame(data: Any, option: str) -> pd.DataFrame | None:
    """Data with named columns as a pandas frame, and None for anything else."""
    if isinstance(data, pd.DataFrame):
        return data
    if is_instance(data, "polars", "DataFrame", "Series"):
        return libraries.from_polars(data)
    if hasattr(type(data), "to_pandas"):  # Arrow, for one
        return pd.DataFrame(data.to_pandas())
    if isinstance(data, Mapping):
        columns = dict(data)
        is_one_row = all(map(pd.api.types.is_scalar, columns.values()))
        return _frame_of([columns] if is_one_row else columns, option)
    if isinstance(data, np.ndarray) and data.dtype.names:  # a structured array
        return _frame_of(data, option)
    return None


def _frame_of(data: Any, option: str) -> pd.DataFrame:
    try:
        return pd.DataFrame(data)
    except ValueError as error:
        raise InputError(f"{option} must hold 1-D columns of one length: {error}.") from None


def as_2d(data: Any, option: str) -> Any:
    """Unlabelled values as a 2-D array in memory, dense or sparse."""
    if is_instance(data, "bed_reader", "open_bed"):
        raise InputError(f"{option} is a PLINK file, which can only be given whole, as predictors.")
    if not sparse.issparse(data):
        if np.ma.isMaskedArray(data):
            data = np.where(np.ma.getmaskarray(data), np.nan, data.data)
        try:
            data = np.asarray(data)
        except ValueError:
            raise InputError(f"The rows of {option} differ in length.") from None
    if data.ndim not in (1, 2):
        raise InputError(f"{option} must have one or two dimensions, not {data.ndim}.")
    if data.dtype.kind == "c":
        raise InputError(f"{option} is complex. Use its real and imaginary parts.")
    return data.reshape(-1, 1) if data.ndim == 1 else data


def matrix_table(matrix: Any, names: list[str], index: pd.Index) -> Table:
    """A table over what `as_2d` gives. A dense container is not copied."""
    columns = pd.Index(names, dtype=object)
    if sparse.issparse(matrix):
        return SparseTable(matrix, columns, index)
    return Table(pd.DataFrame(matrix, index, columns, copy=False), container=matrix)


def numbered(stem: str, count: int) -> list[str]:
    """The names of columns that have none: stem1, stem2..."""
    return [f"{stem}{j}" for j in range(1, count + 1)]


def row_labels(data: Any) -> pd.Index | None:
    """The index of data that has one."""
    return data.index if isinstance(data, pd.Series | pd.DataFrame | Table) else None


def as_table(data: Any, option: str, stem: str, index: pd.Index | None = None) -> Table:
    """A container as a table. Columns without names are called stem1, stem2...

    If ``index`` is given, the table has its rows. They are matched by label where the data has
    labels, and otherwise by position.
    """
    data = native(data, option)
    if isinstance(data, SparseTable):
        return _sparse_by_label(data, index, option)
    if isinstance(data, pd.Categorical | pd.Index):
        has_every_row = index is not None and len(index) == len(data)
        data = pd.Series(data, index if has_every_row else None)
    if isinstance(data, pd.Series):
        data = data.to_frame(f"{stem}1" if data.name is None else data.name)
    if isinstance(data, pd.DataFrame):
        return Table(data if index is None else by_label(data, index, option))

    frame = as_frame(data, option)
    if frame is not None:
        return Table(frame.set_axis(index_by_position(len(frame), index, option)))
    matrix = as_2d(data, option)
    n_rows, n_columns = matrix.shape
    return matrix_table(matrix, numbered(stem, n_columns), index_by_position(n_rows, index, option))


def _sparse_by_label(table: SparseTable, index: pd.Index | None, option: str) -> SparseTable:
    if index is None or index.equals(table.index):
        return table
    positions = pd.Series(np.arange(table.n), table.index)
    rows = by_label(positions, index, option).to_numpy()
    return SparseTable(table.container[rows], table.labels, index)


def index_by_position(n_rows: int, index: pd.Index | None, option: str) -> pd.Index:
    """The labels for so many rows that have none: ``index`` if it is given, or else 0, 1, 2..."""
    if index is None:
        return pd.RangeIndex(n_rows)
    if n_rows != len(index):
        raise InputError(f"{option} has {n_rows} rows, but the data has {len(index)}.")
    return index


def cell_table(values: Any, option: str, index: pd.Index) -> Table:
    """An offset or the trials as a table: one number, one per row, or one per row and response."""
    if isinstance(values, int | float | np.number):
        values = np.full(len(index), values)
    return as_table(values, option, option, index)


def by_label(values: Any, index: pd.Index, option: str) -> Any:
    """The rows of a Series or frame in the order of ``index``."""
    if values.index.equals(index):
        return values
    remedy = "Give both the same index, or pass .to_numpy() to match the rows by position."
    if not (values.index.is_unique and index.is_unique):
        raise InputError(
            f"The index of {option} differs from the data's, and labels repeat. {remedy}"
        )
    positions = values.index.get_indexer(index)  # -1 for a label that is absent
    none_found = (positions < 0).all()
    if none_found and "string" in (index.inferred_type, values.index.inferred_type):
        # AnnData holds every label as text, so its "7" is a frame's 7.
        positions = values.index.map(str).get_indexer(index.map(str))
    if (positions < 0).any():
        absent = index[positions < 0].tolist()[0]
        raise InputError(f"{option} has no row labelled {absent!r}, as the data has. {remedy}")
    return values.iloc[positions]
