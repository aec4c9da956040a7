"""The two ways in: a formula with its data, or Y and X."""

from collections.abc import Iterable
from functools import partial
from itertools import chain, filterfalse
from typing import Any

import numpy as np
import pandas as pd

from penrrr.errors import InputError, warn
from penrrr.formula.design import offset_table
from penrrr.formula.factor import Factor
from penrrr.formula.lazy import LazySample, array_sources, frame_sources, is_lazy
from penrrr.formula.parse import Reader, Term, key, split, unquote
from penrrr.formula.plan import Plan
from penrrr.formula.rows import Source, review
from penrrr.formula.sample import Sample
from penrrr.formula.scope import capture
from penrrr.formula.table import SparseTable, Table, as_frame, as_table
from penrrr.formula.terms import Terms


def from_formula(
    formula: str,
    data: Any,
    *,
    env: Any = None,
    covariates: Any = None,
    weights: Any = None,
    offset: Any = None,
    groups: Any = None,
    missing: str = "drop",
    kinds: Any = "real",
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
    weights, offset, groups : column name or values, optional
    missing : {"drop", "raise", "observed"}
    kinds : str or mapping from response to str
        "real", "count", "binary", "positive", "nonnegative" or "classes".
    reserved : iterable of str
        Further columns that ``.`` skips.

    Examples
    --------
    >>> data = {"Y1": [1, 2], "Y2": [3, 5], "Y3": [0, 1], "fat g": [0.5, 0.1]}
    >>> design = from_formula("Y1 + ... + Y3 ~ .", data).design
    >>> list(design.responses), design.terms
    (['Y1', 'Y2', 'Y3'], ['fat g'])
    """
    left, right = split(formula)
    lazy = is_lazy(data)
    frame = as_frame(data._meta if lazy else data, "data")
    if frame is None:
        raise InputError(
            f"data must be a DataFrame or a dict of columns, not {type(data).__name__}. For "
            "arrays, use PenalizedRRR(Y, X)."
        )
    if lazy and not all(_is_names(v) for v in (weights, offset, groups) if v is not None):
        raise InputError("With a Dask frame, give weights, offset and groups as column names.")
    if covariates is not None and not _is_names(covariates):
        raise InputError("With a formula, covariates must be terms, such as 'age + C(site)'.")
    reader = Reader(Table(frame), capture(env, 1), not lazy)
    lists, taken = _side_terms(reader, covariates, weights, offset, groups, reserved)
    responses, _ = reader.side(left, taken)
    if reader.dot is None:
        y = _terms(reader, responses)
        predictors, intercept = reader.side(right, taken.union(y.reads))
        x = _terms(reader, predictors)
    else:
        predictors, intercept = reader.side(right, taken)
        if reader.dot is not None:
            raise InputError("A formula can have `.` on one side only. Name the responses.")
        x = _terms(reader, predictors)
        y = _terms(reader, reader.side(left, taken | reader.named)[0])
    _check_sides(y, x, lists["u"])
    for name in sorted(set(y.reads).intersection(x.reads + lists["u"].reads)):
        raise InputError(
            f"{name!r} is a response, and also among the predictors or covariates. Remove it from "
            "one side."
        )
    lists, table = {"y": y, "x": x} | lists, reader.table
    make = partial(_frame_source, weights=weights, offset=offset, groups=groups)
    fields = {"formula": formula, "intercept": intercept, "unnamed": False, "given": []}
    source = make(table)
    plan = _plan(lists, source, missing, kinds, fields)
    if lazy:
        return LazySample(plan, frame_sources(data, make), frame.index, groups is not None)
    _warn_of_ids(table, filterfalse(reader.named.__contains__, reader.dot or []), lists)
    return _sample(plan, source, frame)


def from_arrays(
    Y: Any,
    X: Any,
    *,
    covariates: Any = None,
    weights: Any = None,
    offset: Any = None,
    groups: Any = None,
    missing: str = "drop",
    kinds: Any = "real",
    reserved: Iterable[Any] = (),
) -> Sample | LazySample:
    """The checked arrays for Y and X: frames, Series or arrays, dense, sparse or on Dask.

    The options are those of `from_formula`. ``covariates`` is values, or columns of a frame X.

    Examples
    --------
    >>> from_arrays([1.0, 2.0], [[1, 0], [0, 3]]).design.terms
    ['X1', 'X2']
    """
    values = {"Y": Y, "X": X, "covariates": covariates}
    values |= {"weights": weights, "offset": offset, "groups": groups}
    lazy = any(map(is_lazy, values.values()))
    if lazy:
        sources, values = array_sources(values, _array_source)
    source = _array_source(**values)
    table, own = source.tables["x"], covariates is not None and not _is_names(covariates)
    reader = Reader(table, capture({}, 0), not lazy)
    lists, taken = _side_terms(
        reader, None if own else covariates, weights, offset, groups, reserved
    )
    if own:
        lists["u"] = _all_columns(source.tables["u"], set())
    y, x = _all_columns(source.tables["y"], set()), _all_columns(table, taken)
    _check_sides(y, x, lists["u"])
    for name in y.reads if table.n else ():
        shared = name in table.where and name not in taken
        if shared and table.column(name).equals(source.tables["y"].column(name)):
            raise InputError(f"{name!r} is a response, and also a column of X. Remove it from X.")
    unnamed = not (hasattr(X, "columns") or isinstance(X, pd.Series | dict))
    fields = {"formula": None, "intercept": True, "unnamed": unnamed}
    lists = {"y": y, "x": x} | lists
    plan = _plan(lists, source, missing, kinds, fields | {"given": ["covariates"] * own})
    if lazy:
        return LazySample(plan, sources, None, groups is not None)
    if unnamed or isinstance(table, SparseTable):
        return _sample(plan, source, None)
    _warn_of_ids(table, x.plain, lists)
    return _sample(plan, source, table.frame)


def _plan(lists: dict[str, Terms], source: Source, missing: str, kinds: Any, fields: dict) -> Plan:
    if "offset" in source.tables and "offset" not in lists:
        lists["offset"] = Terms(list(zip(source.tables["offset"].names)))
        fields["given"].append("offset")
    return Plan(lists, source.tables["y"], missing, kinds, **fields)


def _sample(plan: Plan, source: Source, frame: pd.DataFrame | None) -> Sample:
    found = plan.select(source)
    review(found)
    plan.learn(lambda: [found])
    return plan.assemble(found, None if frame is None else frame.copy(deep=False))


def _is_names(option: Any) -> bool:
    listed = isinstance(option, list | tuple | pd.Index)
    return isinstance(option, str) or (listed and all(isinstance(each, str) for each in option))


def _side_terms(
    reader: Reader, covariates: Any, weights: Any, offset: Any, groups: Any, reserved: Iterable
) -> tuple[dict[str, Terms], set[str]]:
    """The covariates and a named offset, and the columns that `.` must skip."""
    taken = {str(name) for name in reserved}
    taken |= {str(name) for name in (weights, groups) if isinstance(name, str | int)}
    lists = {}
    if offset is not None and _is_names(offset):
        texts = [offset] if isinstance(offset, str) else offset
        labels = [reader.factor(t if t in reader.table.where else unquote(t)) for t in texts]
        lists["offset"] = _terms(reader, list(zip(labels)))
        taken.update(lists["offset"].reads)
    terms: list[Term] = []
    if covariates is not None and len(covariates):
        texts = [covariates] if isinstance(covariates, str) else covariates
        text = " + ".join(f"Q({t!r})" if t in reader.table.where else unquote(t) for t in texts)
        terms, intercept = reader.side(text, taken)
        if reader.dot is not None or not intercept:
            raise InputError("`.` and `- 1` belong in the formula, not in covariates.")
    lists["u"] = _terms(reader, terms)
    return lists, taken.union(lists["u"].reads)


def _terms(reader: Reader, terms: list[Term]) -> Terms:
    table, factors = reader.table, {}
    if reader.expressions or table.special:
        for label in dict.fromkeys(chain.from_iterable(terms)):
            if label in reader.expressions:
                factors[label] = Factor(label, reader.expressions[label].fresh())
            elif label in table.special and table.role(label) != "number":
                factors[label] = Factor(label, from_dot=label not in reader.named)
    return Terms(terms, factors)


def _all_columns(table: Table, taken: set[str]) -> Terms:
    names = [name for name in table.names if name not in taken]
    table.positions(list(table.repeated))
    return _terms(Reader(table, capture({}, 0), True), list(zip(names)))


def _check_sides(y: Terms, x: Terms, u: Terms) -> None:
    if not y.terms or not x.terms:
        raise InputError(f"The model has no {'predictors' if y.terms else 'responses'}.")
    if products := [":".join(term) for term in y.terms if len(term) > 1]:
        raise InputError(f"The response {products[0]} is an interaction. For a product, use I().")
    if u.terms and (both := set(map(key, u.terms)).intersection(map(key, x.terms))):
        raise InputError(
            f"{':'.join(min(both))!r} is both a covariate and a predictor. Remove it from one."
        )


def _frame_source(table: Table, weights: Any, offset: Any, groups: Any) -> Source:
    def column(values: Any, option: str) -> tuple[Table, str]:
        if isinstance(values, str | int):
            return table, str(values)
        own = as_table(values, option, option, table.index)
        if len(own.names) != 1:
            raise InputError(f"{option} needs one value per row, not {len(own.names)}.")
        return own, own.names[0]

    source = Source(dict.fromkeys("yxu", table))
    if offset is not None:
        source.tables["offset"] = table if _is_names(offset) else offset_table(offset, table.index)
    if weights is not None:
        holder, name = column(weights, "weights")
        source.weights = holder.vector(name)
    if groups is not None:
        holder, name = column(groups, "groups")
        source.groups = holder.column(name)
    return source


def _array_source(
    Y: Any, X: Any, covariates: Any, index: pd.Index | None = None, **per_row: Any
) -> Source:
    for values in (X, Y, covariates, *per_row.values()):
        if index is None and isinstance(values, pd.DataFrame | pd.Series):
            index = values.index
    x_shape, y_shape = getattr(X, "shape", ()), getattr(Y, "shape", ())
    if x_shape and y_shape and x_shape[0] != y_shape[0]:
        raise InputError(f"Y has {y_shape[0]:,} rows, but X has {x_shape[0]:,}.")
    table = as_table(X, "X", "X", index)
    source = _frame_source(table, **per_row)
    source.tables["y"] = as_table(Y, "Y", "Y", table.index)
    if covariates is not None and not _is_names(covariates):
        source.tables["u"] = as_table(covariates, "covariates", "U", table.index)
    return source


def _warn_of_ids(table: Table, picked: Iterable[str], lists: dict[str, Terms]) -> None:
    """Warn of whole numbers that rise with every row, among the columns that `.` picked up."""
    if not table.has_integers or table.n < 8:
        return
    names = [name for name in picked if table.dtype(name).kind in "iu" and name not in table.sparse]
    rising = (np.diff(Table(table.frame.iloc[:8]).floats(names), axis=0) > 0).all(0)
    for name in (names[j] for j in np.flatnonzero(rising)):
        used = name in lists["x"].plain or name in lists["y"].plain
        if used and (np.diff(table.vector(name)) > 0).all():
            warn(
                f"Column {name!r} looks like an id: its whole numbers rise with every row. Write "
                f"`- {name}` in the formula to leave it out, or name it there to keep it."
            )
            return
