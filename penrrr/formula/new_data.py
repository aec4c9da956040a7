"""The user's new data as tables, under the names that the training data had."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from penrrr.core.matrix import Matrix
from penrrr.errors import InputError
from penrrr.tables import checks
from penrrr.tables.compact import is_compact, is_frame_of, is_plink, predictor_table
from penrrr.tables.containers import (
    as_2d,
    as_frame,
    by_label,
    cell_table,
    matrix_table,
    row_labels,
)
from penrrr.tables.table import Table


class NewRows(NamedTuple):
    """The arrays for new rows, with NaN where a value cannot be computed."""

    X: Matrix
    U: np.ndarray
    offset: np.ndarray | None
    index: pd.Index


class NewData:
    """New rows, and the values that are passed beside them.

    Parameters
    ----------
    data : frame, Series, mapping, array or Table
    names : list of str
        The columns that the model's predictors read.
    unnamed : bool
        Whether the training X was an array, so that those names were made up.
    """

    def __init__(self, data: Any, names: list[str], unnamed: bool) -> None:
        self.table = _as_table(data, names, unnamed, "The new data")
        self._data = self.table if is_plink(data) else data

    def has_columns(self, names: list[str]) -> bool:
        return all(name in self.table.where for name in names)

    def covariate_table(self, covariates: Any, names: list[str]) -> Table:
        """Covariates that came as values, row for row with the new data."""
        unnamed = names[:1] == ["U1"]  # the name made up for an array's first column
        table = _as_table(covariates, names, unnamed, "covariates")
        n = self.table.n
        if table.n != n:
            raise InputError(f"covariates has {table.n} rows, but the new data has {n}.")
        if n > 1 and isinstance(covariates, pd.DataFrame | pd.Series):
            return Table(by_label(table.frame, self._labels_for(covariates), "covariates"))
        return table

    def values_of(self, given: Any, option: str, responses: pd.Index) -> np.ndarray:
        """An option that is a column's name or values, as one column or one for each response."""
        if isinstance(given, str):
            return self.table.floats([given], copy=True)
        table = cell_table(given, option, self._labels_for(given))
        values = table.floats(table.names, copy=True)
        return arrange(values, responses, option, table.names)

    def _labels_for(self, values: Any) -> pd.Index:
        """The labels by which to match ``values``: their own, if the new rows have none."""
        only_values_have_labels = row_labels(values) is not None and row_labels(self._data) is None
        if only_values_have_labels and len(values) == self.table.n:
            return values.index
        return self.table.index


def _as_table(data: Any, names: list[str], unnamed: bool, option: str) -> Table:
    """New rows under the training names. Arrays are read by position."""
    if isinstance(data, Table):
        return data
    if isinstance(data, pd.Series):
        data = _series_as_frame(data, names)
    frame = as_frame(data, option)
    if frame is not None or is_plink(data):
        is_plain = frame is not None and not is_frame_of(frame, np.int8)
        table = Table(frame) if is_plain else predictor_table(data, option, "X")
        if unnamed and len(table.names) == len(names) and table.where.keys().isdisjoint(names):
            return table.renamed(names)
        return table
    if is_compact(data):
        _check_width(data.shape[1], names, option)
        return predictor_table(data, option, "X").renamed(names)
    matrix = as_2d(data, option)
    if np.ndim(data) == 1 and len(names) > 1:  # a vector is then one row
        matrix = matrix.T
    _check_width(matrix.shape[1], names, option)
    return matrix_table(matrix, names, pd.RangeIndex(matrix.shape[0]))


def _check_width(width: int, names: list[str], option: str) -> None:
    if width != len(names):
        raise InputError(f"{option} has {width} columns; the model needs {len(names)}.")


def _series_as_frame(series: pd.Series, names: list[str]) -> pd.DataFrame:
    """A Series is one row, unless it can be the model's only column."""
    is_labelled_by_columns = not set(names).isdisjoint(map(str, series.index))
    if is_labelled_by_columns or len(names) > 1:
        return series.to_frame().T.infer_objects()
    return series.to_frame(names[0])


def arrange(
    values: np.ndarray, responses: pd.Index, option: str, names: list[str] | None = None
) -> np.ndarray:
    """Check the width of an offset or the trials. Columns named for the responses go in order."""
    if values.shape[1] not in (1, len(responses)):
        raise InputError(
            f"{option} has {values.shape[1]} columns. It needs one, or one per response "
            f"({len(responses)})."
        )
    wanted = list(map(str, responses))
    if names and sorted(names) == sorted(wanted):
        return values[:, pd.Index(names).get_indexer(wanted)]
    return values


def check_precisions(values: np.ndarray, option: str, index: pd.Index) -> None:
    """Raise unless these can be the "weights" or the "trials" of new rows. NaN passes."""
    if option == "weights" and values.shape[1] > 1:
        raise InputError(f"weights needs one value per row, not {values.shape[1]}.")
    is_wrong = (values < 0) | np.isinf(values)
    requirement = "finite and not negative"
    if option == "trials":
        is_wrong |= np.floor(values) < values
        requirement = "whole numbers from 0"
    if is_wrong.any():
        row, column = np.argwhere(is_wrong)[0]
        raise InputError(
            f"{option} must be {requirement}, but row {checks.row_label(index, row)} of the new "
            f"data has {values[row, column]:g}. Correct it."
        )
