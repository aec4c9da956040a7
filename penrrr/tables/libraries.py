"""The containers of libraries that penrrr does not depend on: Dask, AnnData, xarray and polars."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from penrrr.core.stores.base import is_instance
from penrrr.errors import InputError
from penrrr.tables.table import SparseTable

# AnnData


def from_anndata(data: Any, annotated: bool) -> pd.DataFrame | SparseTable:
    """The matrix X of an AnnData, after the columns of its `obs` if ``annotated``."""
    try:
        X = data.X[:] if data.isbacked else data.X  # to_memory() would close the file
    except KeyError:  # a backed file without X
        X = None
    if X is None:
        raise InputError("The AnnData has no X. Pass one of its layers: adata.to_df(layer).")

    if not sparse.issparse(X):
        frame = pd.DataFrame(np.asarray(X), data.obs_names, data.var_names, copy=False)
    elif annotated:
        X = sparse.csc_matrix(X)
        frame = pd.DataFrame.sparse.from_spmatrix(X, data.obs_names, data.var_names)
        frame = frame.astype(pd.SparseDtype(X.dtype, 0))
    else:
        return SparseTable(X, data.var_names, data.obs_names)

    if annotated and len(data.obs.columns) > 0:
        return pd.concat([data.obs, frame], axis=1)
    return frame


# xarray. Rows without a coordinate have no labels, and must be matched by position. They are
# therefore returned as a dict of columns or as an array, and not as a frame.


def from_data_array(data: Any, option: str, annotated: bool) -> Any:
    """A DataArray whose first dimension is the rows, with its coordinates if ``annotated``."""
    if data.ndim not in (1, 2):
        raise InputError(
            f"{option} has the dimensions {data.dims}. Stack them into rows and columns."
        )
    values = data.to_pandas()
    if annotated:
        return _with_coordinates(values, data, data.dims[:1])
    if data.dims[0] in data.indexes:
        return values
    if _has_column_names(data):
        return dict(pd.DataFrame(values).items())
    return values.to_numpy()


def _has_column_names(data_array: Any) -> bool:
    if data_array.ndim == 2:
        return data_array.dims[1] in data_array.indexes
    return data_array.name is not None


def from_dataset(data: Any, option: str, annotated: bool) -> Any:
    """A Dataset's variables side by side. The rows run over the dimensions that all share."""
    variables = [variable for variable in data.data_vars.values() if variable.ndim > 0]
    row_dims = _shared_dims(variables)
    if not row_dims or any(variable.ndim > len(row_dims) + 1 for variable in variables):
        raise InputError(
            f"The variables of {option} must share their rows' dimensions, and have at most one "
            "more. Select those that do."
        )
    frame = pd.concat([_variable_frame(variable, row_dims) for variable in variables], axis=1)
    if annotated:
        return _with_coordinates(frame, data, row_dims)
    if row_dims[0] in data.indexes:
        return frame
    return dict(frame.items())


def _shared_dims(variables: list[Any]) -> list[Hashable]:
    if not variables:
        return []
    return [dim for dim in variables[0].dims if all(dim in each.dims for each in variables)]


def _variable_frame(variable: Any, row_dims: list[Hashable]) -> pd.DataFrame:
    """One column for the variable, or one for each entry of its further dimension."""
    rows_first = variable.transpose(*row_dims, ...)
    if variable.ndim == len(row_dims):
        return rows_first.to_series().to_frame()
    column_dim = rows_first.dims[-1]
    first_column = rows_first.isel({column_dim: 0}, drop=True)
    index = first_column.to_series().index
    values = rows_first.to_numpy().reshape(len(index), -1)
    return pd.DataFrame(values, index, rows_first.get_index(column_dim))


def _with_coordinates(values: Any, data: Any, row_dims: Sequence[Hashable]) -> pd.DataFrame:
    """The values as a frame, with a column for each coordinate that describes the rows."""
    coordinates = {
        name: coordinate.transpose(*row_dims).to_numpy().ravel()
        for name, coordinate in data.coords.items()
        if set(coordinate.dims) == set(row_dims) and name not in data.indexes
    }
    frame = pd.DataFrame(values)
    if not coordinates:
        return frame
    return pd.concat([frame, pd.DataFrame(coordinates, frame.index)], axis=1)


# polars


def from_polars(data: Any) -> pd.DataFrame:
    """A polars frame or Series, converted by column because its to_pandas() needs pyarrow."""
    columns = [data] if is_instance(data, "polars", "Series") else data.get_columns()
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
