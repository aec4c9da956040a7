"""The user's data and per-row options, as tables that all have the same rows."""

from dataclasses import dataclass
from enum import Enum
from typing import Any

import numpy as np
import pandas as pd

from penrrr.errors import InputError
from penrrr.formula.order import TimeOption, find_timeline
from penrrr.tables.compact import is_compact, is_frame_of, is_plink, predictor_table
from penrrr.tables.containers import as_table, cell_table, row_labels
from penrrr.tables.table import Table
from penrrr.tables.timeline import Timeline


class Part(Enum):
    """A part of a model, which has its own terms and becomes one array of the sample."""

    Y = "responses"
    X = "predictors"
    U = "covariates"
    OFFSET = "offset"
    TRIALS = "trials"


@dataclass(frozen=True, eq=False)
class RowOptions:
    """The options that say something of each row. Each is None, names of columns, or values."""

    weights: Any
    offset: Any
    trials: Any
    groups: Any
    time: TimeOption

    @property
    def per_cell(self) -> dict[Part, Any]:
        """Those of the offset and the trials that were given. They may differ by response."""
        both = {Part.OFFSET: self.offset, Part.TRIALS: self.trials}
        return {part: option for part, option in both.items() if option is not None}


@dataclass
class InputTables:
    """All the rows of a fit or of a Dask partition, as they came."""

    #: The table that each part reads its columns from. With a formula, most share one table.
    tables: dict[Part, Table]
    weights: np.ndarray | None = None
    groups: pd.Series | None = None

    @property
    def index(self) -> pd.Index:
        return self.tables[Part.X].index

    @property
    def timeline(self) -> Timeline:
        return self.tables[Part.X].timeline


def is_column_label(option: Any) -> bool:
    """Whether the weights or the groups are given by a column's label, and not as values."""
    return isinstance(option, str | int)


def is_text(option: Any) -> bool:
    """Whether an option is a column's name or a term, or a list of those, and not values."""
    if isinstance(option, list | tuple | pd.Index):
        return all(isinstance(each, str) for each in option)
    return isinstance(option, str)


def frame_inputs(table: Table, options: RowOptions) -> InputTables:
    """The inputs where one table holds all that is named. This sets the table's timeline."""
    inputs = InputTables({Part.Y: table, Part.X: table, Part.U: table})
    for part, option in options.per_cell.items():
        if is_text(option):
            inputs.tables[part] = table
        else:
            inputs.tables[part] = cell_table(option, part.value, table.index)
    if options.weights is not None:
        holder, name = _find_column(table, options.weights, "weights")
        inputs.weights = holder.vector(name)
    if options.groups is not None:
        holder, name = _find_column(table, options.groups, "groups")
        inputs.groups = holder.column(name)
    table.timeline = find_timeline(table, options.time, inputs.groups)
    return inputs


def _find_column(table: Table, given: Any, option: str) -> tuple[Table, str]:
    """The table that holds the weights or the groups, and their name in it."""
    if is_column_label(given):
        return table, str(given)
    own = as_table(given, option, option, table.index)
    if len(own.names) != 1:
        raise InputError(f"{option} needs one value per row, not {len(own.names)}.")
    return own, own.names[0]


def array_inputs(
    Y: Any,
    X: Any,
    covariates: Any,
    weights: Any,
    offset: Any,
    trials: Any,
    groups: Any,
    time: TimeOption,
    index: pd.Index | None = None,
) -> InputTables:
    """The inputs where Y and X come apart. Names of columns refer to those of X.

    The rows have the labels ``index``, or else those of the first argument that has any.
    """
    if index is None:
        index = _first_row_labels([X, Y, covariates, weights, offset, trials, groups, time])
    x_shape = () if is_plink(X) else getattr(X, "shape", ())
    y_shape = getattr(Y, "shape", ())
    if x_shape and y_shape and x_shape[0] != y_shape[0]:
        raise InputError(f"Y has {y_shape[0]:,} rows, but X has {x_shape[0]:,}.")

    if is_compact(X) or is_frame_of(X, np.int8):
        table = predictor_table(X, "X", "X", None if index is None else pd.DataFrame(index=index))
    else:
        table = as_table(X, "X", "X", index)
    inputs = frame_inputs(table, RowOptions(weights, offset, trials, groups, time))
    inputs.tables[Part.Y] = as_table(Y, "Y", "Y", table.index)
    if covariates is not None and not is_text(covariates):
        inputs.tables[Part.U] = as_table(covariates, "covariates", "U", table.index)
    return inputs


def _first_row_labels(containers: list[Any]) -> pd.Index | None:
    for container in containers:
        index = row_labels(container)
        if index is not None:
            return index
    return None
