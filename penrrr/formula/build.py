"""The two ways in: a formula with its data, or Y and X.

Either is read into a specification (reading.py). For rows in memory, the usable ones are then found
(usable_rows.py), the design is learnt from them (learning.py), and the arrays are made
(assembly.py). On Dask, lazy.py takes each partition through those three steps.
"""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from penrrr.errors import InputError, warn
from penrrr.formula.assembly import Assembler
from penrrr.formula.inputs import Part, RowOptions, array_inputs, is_text
from penrrr.formula.lazy import LazySample
from penrrr.formula.leakage import refuse_responses_as_predictors
from penrrr.formula.learning import as_chunk, learn_design, survey
from penrrr.formula.matrices import has_ids
from penrrr.formula.order import read_time
from penrrr.formula.parse import split_sides
from penrrr.formula.partitioning import (
    ArrayPartitions,
    FramePartitions,
    can_be_partitioned,
    computed_but_for_x,
    empty_columns,
    outline,
    without_rows,
)
from penrrr.formula.past import check_other_rows, refuse_long_lags
from penrrr.formula.reading import DataOptions, Reading, read_arrays, read_formula
from penrrr.formula.sample import Sample
from penrrr.formula.scope import capture
from penrrr.formula.specification import Specification
from penrrr.formula.supports import Supports
from penrrr.formula.usable_rows import UsableRows, find_usable_rows
from penrrr.tables.compact import is_plink
from penrrr.tables.containers import as_frame, is_lazy_frame, native
from penrrr.tables.table import MatrixTable, Table

_RISING_ROWS = 8  # so many whole numbers seldom rise in a row by chance

#: Reads the model without the columns that it is given, which have no value.
_Read = Callable[[set[str]], Reading]


def from_formula(
    formula: str,
    data: Any,
    *,
    env: Any = None,
    covariates: Any = None,
    weights: Any = None,
    offset: Any = None,
    trials: Any = None,
    groups: Any = None,
    time: Any = None,
    missing: str = "drop",
    supports: Supports = "real",
    reserved: Iterable[Any] = (),
) -> Sample | LazySample:
    """The checked arrays for a formula.

    Parameters
    ----------
    formula : str
    data : frame or mapping of columns
    env : optional
        Where other names are looked up; see `capture`.
    covariates : str or list of str, optional
    weights, groups : column name or values, optional
    time : bool, name of a column or of the index, or values, optional
    offset, trials : column names, expressions, a number, or n or n × q values, optional
    missing : {"drop", "raise", "observed", "impute"}
    supports : str or mapping from response to str
        The `Support` of each response's family, such as "real" or "count".
    reserved : iterable of str
        Further columns that ``.`` skips.

    Examples
    --------
    >>> data = {"Y1": [1, 2], "Y2": [3, 5], "Y3": [0, 1], "fat g": [0.5, 0.1]}
    >>> design = from_formula("Y1 + ... + Y3 ~ .", data).design
    >>> list(design.responses), design.terms
    (['Y1', 'Y2', 'Y3'], ['fat g'])
    """
    sides = split_sides(formula)
    scope = capture(env, 1).namespace
    data = native(data, "data", annotated=True)
    lazy = is_lazy_frame(data)
    frame = as_frame(outline(data) if lazy else data, "data")
    if frame is None:
        raise InputError(
            f"data must be a DataFrame or a dict of columns, not {type(data).__name__}. For "
            "arrays, use PenalizedRRR(Y, X)."
        )
    if lazy and any(map(_has_a_value_per_row, (weights, offset, trials, groups))):
        raise InputError("With a Dask frame, give weights, offset and groups as column names.")
    if covariates is not None and not is_text(covariates):
        raise InputError("With a formula, covariates must be terms, such as 'age + C(site)'.")

    rows = RowOptions(weights, offset, trials, groups, read_time(time, lazy))
    options = DataOptions(covariates, rows, missing, supports, list(reserved), in_memory=not lazy)
    table = Table(frame)
    read = partial(read_formula, formula, sides, table, scope, options)
    if not lazy:
        sample = _sample_in_memory(read, table)
        whole = {each.name: scope[each.name] for each in sample.design.matrices}
        return replace(sample, matrices={name: m for name, m in whole.items() if has_ids(m)})
    spec = _read_dask_frame(read, data)
    return LazySample(spec, FramePartitions(data, rows), grouped=groups is not None)


def _has_a_value_per_row(option: Any) -> bool:
    return not (option is None or np.isscalar(option) or is_text(option))


def _read_dask_frame(read: _Read, data: Any) -> Specification:
    reading = read(set())
    _refuse_leakage(reading.spec)
    # To look at every column would cost a pass. These are what a trailing separator leaves.
    nameless = [
        name for name in reading.implied if name.startswith("Unnamed: ") or not name.strip()
    ]
    empty = empty_columns(data, nameless)
    return read(empty).spec if empty else reading.spec


def from_arrays(
    Y: Any,
    X: Any,
    *,
    covariates: Any = None,
    weights: Any = None,
    offset: Any = None,
    trials: Any = None,
    groups: Any = None,
    time: Any = None,
    missing: str = "drop",
    supports: Supports = "real",
    reserved: Iterable[Any] = (),
    by_partitions: bool = True,
) -> Sample | LazySample:
    """The checked arrays for Y and X: frames, Series or arrays, dense, sparse or on Dask.

    The options are those of `from_formula`. ``covariates`` is values, or columns of a frame X.

    Dask arrays give a `LazySample` if ``by_partitions`` allows that, and all that goes with them
    can be cut into partitions too. Otherwise X stays where it is, and the rest is computed.

    Examples
    --------
    >>> from_arrays([1.0, 2.0], [[1, 0], [0, 3]]).design.terms
    ['X1', 'X2']
    """
    given = {
        "Y": Y,
        "X": X,
        "covariates": covariates,
        "weights": weights,
        "offset": offset,
        "trials": trials,
        "groups": groups,
    }
    arrays = {option: native(values, option) for option, values in given.items()}
    is_labelled = isinstance(arrays["X"], pd.Series | pd.DataFrame | Table | dict)
    has_names = is_labelled or hasattr(X, "columns") or is_plink(X)
    lazy = by_partitions and can_be_partitioned(arrays)
    if not lazy:
        arrays = computed_but_for_x(arrays)
    rows = RowOptions(weights, offset, trials, groups, read_time(time, lazy))
    options = DataOptions(covariates, rows, missing, supports, list(reserved), in_memory=not lazy)
    arrays["time"] = rows.time

    if lazy:
        partitions = ArrayPartitions(arrays)
        inputs = array_inputs(**without_rows(arrays))
        spec = read_arrays(inputs, not has_names, options, set()).spec
        return LazySample(spec, partitions, grouped=groups is not None)

    inputs = array_inputs(**arrays)
    table = inputs.tables[Part.X]
    is_frame = has_names and not isinstance(table, MatrixTable)
    read = partial(read_arrays, inputs, not has_names, options)
    return _sample_in_memory(read, table if is_frame else None)


def _sample_in_memory(read: _Read, table: Table | None) -> Sample:
    """The sample of a model whose rows are in memory. ``table`` is the user's frame, if any."""
    reading = read(set())
    rows = _scan(reading)
    if table is not None:
        # An empty column would drop every row. If the user did not name it, it is left out.
        empty = set(rows.counts.empty_columns()).intersection(reading.implied)
        if empty:
            del rows  # it holds a copy of the data
            reading = read(empty)
            rows = _scan(reading)
    spec = reading.spec

    check_other_rows(spec.terms.values(), reading.inputs.timeline)
    if table is not None:
        _warn_of_ids(table, reading.implied, spec)
    if spec.missing == "raise":
        rows.refuse_missing()
    rows.counts.report()

    chunk = as_chunk(spec, rows)
    assembler = Assembler(spec, learn_design(spec, lambda: [chunk]))
    sample = assembler.sample(rows)
    assembler.summarize(sample).report()
    if table is None:
        return sample
    wanted = frozenset(reading.used.intersection(table.names))
    return replace(sample, frame=table.frame.copy(deep=False), wanted=wanted)


def _scan(reading: Reading) -> UsableRows:
    """Check what the terms read of other rows, and then find the usable rows."""
    spec = reading.spec
    refuse_long_lags(spec.terms.values(), reading.inputs.timeline)
    survey(spec, reading.inputs.tables)
    if spec.stated.formula is not None:  # otherwise Y and X are apart, whatever their names
        _refuse_leakage(spec)
    return find_usable_rows(spec, reading.inputs)


def _refuse_leakage(spec: Specification) -> None:
    refuse_responses_as_predictors(spec.terms[Part.Y], spec.terms[Part.X], spec.terms[Part.U])


def _warn_of_ids(table: Table, implied: list[str], spec: Specification) -> None:
    """Warn of whole numbers that rise with every row, among the columns that were not named."""
    if not table.has_integers or table.n < _RISING_ROWS:
        return
    names = [
        name for name in implied if table.dtype(name).kind in "iu" and name not in table.sparse
    ]
    # The first few rows rule out nearly all columns.
    first_rows = Table(table.frame.iloc[:_RISING_ROWS]).floats(names)
    starts_rising = (np.diff(first_rows, axis=0) > 0).all(axis=0)
    for j in np.flatnonzero(starts_rising):
        name = names[j]
        is_used = name in spec.terms[Part.X].plain or name in spec.terms[Part.Y].plain
        if is_used and (np.diff(table.vector(name)) > 0).all():
            warn(
                f"Column {name!r} looks like an id: its whole numbers rise with every row. Write "
                f"`- {name}` in the formula to leave it out, or name it there to keep it."
            )
            return
