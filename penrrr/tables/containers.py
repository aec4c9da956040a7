"""The edge: whatever holds the user's data, to pandas, numpy or scipy.sparse, with its labels."""

import sys
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from penrrr.errors import InputError
from penrrr.tables.table import SparseTable, Table

Labelled = pd.Series | pd.DataFrame


def _is(data: Any, module: str, *classes: str) -> bool:
    """isinstance for a library that is no dependency: its objects exist only once it is loaded."""
    library = sys.modules.get(module)
    return library is not None and isinstance(data, tuple(getattr(library, c) for c in classes))


def is_lazy_frame(data: Any) -> bool:
    return _is(data, "dask.dataframe", "DataFrame", "Series")


def is_lazy(data: Any) -> bool:
    """Whether ``data`` is a Dask frame or array. Dask is not imported.

    Examples
    --------
    >>> is_lazy(np.ones(3))
    False
    """
    return is_lazy_frame(data) or _is(data, "dask.array", "Array")


def native(data: Any, option: str, annotated: bool = False) -> Any:
    """xarray and AnnData as pandas objects, or as a table if sparse; anything else as given.

    With ``annotated``, what describes the rows comes too: AnnData's obs, xarray's coordinates.
    """
    if _is(data, "anndata", "AnnData"):
        return _from_anndata(data, annotated)
    if _is(data, "xarray", "Dataset"):
        return _from_dataset(data, option, annotated)
    if _is(data, "xarray", "DataArray"):
        if data.ndim not in (1, 2):
            raise InputError(
                f"{option} has the dimensions {data.dims}. Stack them into rows and columns."
            )
        values = data.to_pandas()
        if annotated:
            return _with_coordinates(values, data, data.dims[:1])
        return values if data.dims[0] in data.indexes else _unlabelled(values, data)
    return data


def _from_anndata(data: Any, annotated: bool) -> Any:
    try:
        X = data.X[:] if data.isbacked else data.X  # to_memory() would close the file
    except KeyError:  # the file has none
        X = None
    if X is None:
        raise InputError("The AnnData has no X. Pass one of its layers: adata.to_df(layer).")
    rows, columns = data.obs_names, data.var_names
    if not sparse.issparse(X):
        frame = pd.DataFrame(np.asarray(X), rows, columns, copy=False)
    elif not annotated:
        return SparseTable(X, columns, rows)
    else:
        X = sparse.csc_matrix(X)
        frame = pd.DataFrame.sparse.from_spmatrix(X, rows, columns)
        frame = frame.astype(pd.SparseDtype(X.dtype, 0))
    return pd.concat([data.obs, frame], axis=1) if annotated and data.obs.shape[1] else frame


def _from_dataset(data: Any, option: str, annotated: bool) -> Any:
    """The rows run over the dimensions that all variables share."""
    variables = [each for each in data.data_vars.values() if each.ndim]
    first = variables[0].dims if variables else ()
    dims = [dim for dim in first if all(dim in each.dims for each in variables)]
    if not dims or any(each.ndim > len(dims) + 1 for each in variables):
        raise InputError(
            f"The variables of {option} must share their rows' dimensions, and have at most one "
            "more. Select those that do."
        )
    frames = []
    for each in variables:
        ordered = each.transpose(*dims, ...)
        if each.ndim == len(dims):
            frames.append(ordered.to_series().to_frame())
        else:
            extra = ordered.dims[-1]
            rows = ordered.isel({extra: 0}, drop=True).to_series().index
            labels = ordered.get_index(extra)
            frames.append(pd.DataFrame(ordered.to_numpy().reshape(len(rows), -1), rows, labels))
    frame = pd.concat(frames, axis=1)
    if annotated:
        return _with_coordinates(frame, data, dims)
    return frame if dims[0] in data.indexes else dict(frame.items())


def _unlabelled(values: Any, data: Any) -> Any:
    """A DataArray's rows without a coordinate are matched by position."""
    named = data.dims[1] in data.indexes if data.ndim == 2 else data.name is not None
    return dict(pd.DataFrame(values).items()) if named else values.to_numpy()


def _with_coordinates(values: Any, data: Any, dims: Any) -> pd.DataFrame:
    coordinates = {
        name: each.transpose(*dims).to_numpy().ravel()
        for name, each in data.coords.items()
        if set(each.dims) == set(dims) and name not in data.indexes
    }
    frame = pd.DataFrame(values)
    if not coordinates:
        return frame
    return pd.concat([frame, pd.DataFrame(coordinates, frame.index)], axis=1)


def _from_polars(data: Any) -> pd.DataFrame:
    """Column by column, because polars' own to_pandas() needs pyarrow."""
    columns = [data] if _is(data, "polars", "Series") else data.get_columns()
    return pd.DataFrame({column.name: _polars_values(column) for column in columns})


def _polars_values(column: Any) -> Any:
    import polars as pl

    dtype = column.dtype
    if dtype == pl.Enum:
        return pd.Categorical(column.to_list(), dtype.categories.to_list(), ordered=True)
    if dtype == pl.Categorical:
        levels = column.drop_nulls().unique(maintain_order=True)
        return pd.Categorical(column.to_list(), levels.to_list())
    if dtype == pl.Datetime and dtype.time_zone:
        return pd.DatetimeIndex(column.to_numpy(), tz="UTC").tz_convert(dtype.time_zone)
    if dtype.is_nested():
        return pd.Series(column.to_list(), dtype=object)
    return column.to_numpy()


def as_frame(data: Any, option: str) -> pd.DataFrame | None:
    """Data with named columns as a pandas frame, and None for anything else."""
    if isinstance(data, pd.DataFrame):
        return data
    if _is(data, "polars", "DataFrame", "Series"):
        return _from_polars(data)
    if hasattr(type(data), "to_pandas"):  # Arrow, for one
        return pd.DataFrame(data.to_pandas())
    if isinstance(data, Mapping) or (isinstance(data, np.ndarray) and data.dtype.names):
        columns: Any = dict(data) if isinstance(data, Mapping) else data
        if isinstance(columns, dict) and all(map(pd.api.types.is_scalar, columns.values())):
            columns = [columns]
        try:
            return pd.DataFrame(columns)
        except ValueError as error:
            raise InputError(f"{option} must hold 1-D columns of one length: {error}.") from None
    return None


def as_2d(data: Any, option: str) -> Any:
    """Unlabelled values as a 2-D array, dense or sparse."""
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
    columns = pd.Index(names, dtype=object)
    if sparse.issparse(matrix):
        return SparseTable(matrix, columns, index)
    return Table(pd.DataFrame(matrix, index, columns, copy=False), matrix)


def row_labels(data: Any) -> pd.Index | None:
    return data.index if isinstance(data, Labelled | Table) else None


def as_table(data: Any, option: str, stem: str, index: pd.Index | None = None) -> Table:
    """A container as a table over ``index``. Unnamed columns are stem1, stem2..."""
    data = native(data, option)
    if isinstance(data, SparseTable):
        if index is None or index.equals(data.index):
            return data
        rows = by_label(pd.Series(np.arange(data.n), data.index), index, option).to_numpy()
        return SparseTable(data.matrix[rows], data.labels, index)
    if isinstance(data, pd.Categorical | pd.Index):
        data = pd.Series(data, index if index is not None and len(index) == len(data) else None)
    if isinstance(data, pd.Series):
        data = data.to_frame(f"{stem}1" if data.name is None else data.name)
    if isinstance(data, pd.DataFrame):
        return Table(data if index is None else by_label(data, index, option))
    frame = as_frame(data, option)
    values = as_2d(data, option) if frame is None else frame
    index = pd.RangeIndex(values.shape[0]) if index is None else index
    if values.shape[0] != len(index):
        raise InputError(f"{option} has {values.shape[0]} rows, but the data has {len(index)}.")
    if frame is not None:
        return Table(frame.set_axis(index))
    return matrix_table(values, [f"{stem}{j + 1}" for j in range(values.shape[1])], index)


def cell_table(values: Any, option: str, index: pd.Index) -> Table:
    """An offset or the trials: one number, one per row, or one per row and response."""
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
    at = values.index.get_indexer(index)
    if (at < 0).all() and "string" in (index.inferred_type, values.index.inferred_type):
        # AnnData holds every label as text
        at = values.index.map(str).get_indexer(index.map(str))
    if (at < 0).any():
        absent = index[at < 0].tolist()[0]
        raise InputError(f"{option} has no row labelled {absent!r}, as the data has. {remedy}")
    return values.iloc[at]
