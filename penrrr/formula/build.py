"""The two ways in: a formula with its data, or Y and X."""

import ast
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from itertools import chain, filterfalse
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from penrrr.errors import InputError, warn
from penrrr.formula.binding import python_tree
from penrrr.formula.factor import Factor
from penrrr.formula.lazy import LazySample, array_sources, empty_columns
from penrrr.formula.order import Order, find_timeline, read_time
from penrrr.formula.parse import Reader, Term, key, split, unquote
from penrrr.formula.past import lagged, refuse_long_lags, refuse_present, review_reach
from penrrr.formula.plan import Plan
from penrrr.formula.rows import Source
from penrrr.formula.sample import Sample
from penrrr.formula.scope import capture
from penrrr.formula.terms import Terms
from penrrr.formula.vocabulary import columns_in
from penrrr.tables.containers import (
    Labelled,
    as_frame,
    as_table,
    cell_table,
    is_lazy,
    is_lazy_frame,
    native,
    row_labels,
)
from penrrr.tables.table import SparseTable, Table
from penrrr.text import listing

_PER_CELL = ("offset", "trials")


class _Reading(NamedTuple):
    plan: Plan
    source: Source
    used: set[str]  # the columns that the model or its folds read
    picked: list[str]  # those that are there only because `.` picked them up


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
    weights, groups : column name or values, optional
    time : bool, name of a column or of the index, or values, optional
    offset, trials : column names, expressions, a number, or n or n × q values, optional
    missing : {"drop", "raise", "observed", "impute"}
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
    sides, scope = split(formula), capture(env, 1).namespace
    per_row = {"weights": weights, "offset": offset, "trials": trials, "groups": groups}
    data = native(data, "data", annotated=True)
    lazy = is_lazy_frame(data)
    frame = as_frame(data._meta if lazy else data, "data")
    if frame is None:
        raise InputError(
            f"data must be a DataFrame or a dict of columns, not {type(data).__name__}. For "
            "arrays, use PenalizedRRR(Y, X)."
        )
    if lazy and not all(v is None or np.isscalar(v) or _is_names(v) for v in per_row.values()):
        raise InputError("With a Dask frame, give weights, offset and groups as column names.")
    if covariates is not None and not _is_names(covariates):
        raise InputError("With a formula, covariates must be terms, such as 'age + C(site)'.")
    per_row["time"] = read_time(time, lazy)
    reserved = list(reserved)
    make: Callable[[Table], Source] = partial(_frame_source, **per_row)
    table = Table(frame)

    def read(empty: set[str]) -> _Reading:
        left, right = Reader(table, scope, not lazy, True), Reader(table, scope, not lazy)
        lists, taken = _side_terms(right, covariates, per_row, reserved)
        lists, intercept = _read_sides(sides, left, right, lists, taken, empty)
        source = make(right.table)
        whole = [each for each in left.frames if set(each.names) >= set(lists["y"].labels)]
        source.tables["y"] = whole[0] if whole else left.table
        source.tables["y"].timeline = source.timeline
        fields = {"formula": formula, "intercept": intercept, "unnamed": False, "labels": None}
        fields["precision_columns"] = _precision_columns(lists, weights)
        fields["order"] = _order(lists, source, per_row)
        plan = _plan(lists, source, missing, kinds, empty, fields | {"given": []})
        picked = filterfalse((left.named | right.named).__contains__, left.dot or right.dot or [])
        used = taken.union(lists["x"].reads, lists["y"].reads)
        return _Reading(plan, source, used, list(picked))

    if not lazy:
        return _sample(read, table)
    first = read(set())
    refuse_present(*(first.plan.lists[part] for part in "yxu"))
    # To look at every column would cost a pass. These are what a trailing separator leaves.
    unnamed = [name for name in first.picked if name.startswith("Unnamed: ") or not name.strip()]
    plan = read(empty).plan if (empty := empty_columns(data, unnamed)) else first.plan
    return LazySample(plan, groups is not None, data, make)


def _read_sides(
    sides: tuple[str, str],
    left: Reader,
    right: Reader,
    lists: dict[str, Terms],
    taken: set[str],
    empty: set[str],
) -> tuple[dict[str, Terms], bool]:
    """All the lists of terms, and whether there is an intercept."""
    y = _terms(left, left.side(sides[0], taken)[0])
    predictors, intercept = right.side(
        sides[1], (taken | empty).union(y.reads * (left.dot is None))
    )
    if left.dot is not None:
        if right.dot is not None:
            raise InputError("A formula can have `.` on one side only. Name the responses.")
        cells = [lists[part] for part in _PER_CELL if part in lists]
        others = right.named | empty | set(lists["u"].reads)
        summed = {name for terms in cells for name in _summed(terms)}
        responses = left.side(sides[0], (taken - summed) | others)[0]
        if not responses:  # the offset is some other function of them all
            read = {name for terms in cells for name in terms.reads if name not in terms.plain}
            responses = left.side(sides[0], (taken - read) | others)[0]
        y = _terms(left, responses)
    x = _terms(right, predictors)
    _check_sides(y, x, lists["u"])
    return {"y": y, "x": x} | lists, intercept


def _summed(terms: Terms) -> set[str]:
    """The columns that an offset adds up, as the log of a row's total does."""
    return {
        factor.columns[k]
        for factor in terms.factors.values()
        if factor.expression
        for node in ast.walk(python_tree(factor.expression.code))
        if _adds_columns(node)
        for k in columns_in(node)
    }


def _adds_columns(node: ast.AST) -> bool:
    match node:
        case ast.BinOp(op=ast.Add()):  # but log(area) + log(time) is one exposure
            inner = any(isinstance(each, ast.Call) for each in ast.walk(node))
            return bool(columns_in(node.left) and columns_in(node.right)) and not inner
        case ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name)):
            return name in ("sum", "nansum", "mean", "nanmean") and len(columns_in(node)) > 1
    return False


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
    per_row = {"weights": weights, "offset": offset, "trials": trials, "groups": groups}
    values = {"Y": Y, "X": X, "covariates": covariates} | per_row
    values = {name: native(each, name) for name, each in values.items()}
    unnamed = not (hasattr(X, "columns") or isinstance(values["X"], Labelled | Table | dict))
    lazy = any(map(is_lazy, values.values()))
    per_row["time"] = values["time"] = read_time(time, lazy)
    if lazy:
        sources, values = array_sources(values, _array_source)
    source = _array_source(**values)
    table, own = source.tables["x"], covariates is not None and not _is_names(covariates)
    is_frame = not (unnamed or isinstance(table, SparseTable))

    def read(empty: set[str]) -> _Reading:
        reader = Reader(table, {}, not lazy)
        lists, taken = _side_terms(reader, None if own else covariates, per_row, reserved)
        if own:
            lists["u"] = _all_columns(source.tables["u"], set())
        y, x = _all_columns(source.tables["y"], set()), _all_columns(table, taken | empty)
        _check_sides(y, x, lists["u"])
        for name in y.reads if table.n else ():
            shared = name in table.where and name not in taken
            if shared and table.column(name).equals(source.tables["y"].column(name)):
                raise InputError(
                    f"{name!r} is a response, and also a column of X. Remove it from X."
                )
        labels = None if table.labels.inferred_type == "string" else table.labelled(x.labels)
        fields = {"formula": None, "intercept": True, "unnamed": unnamed, "labels": labels}
        fields["given"] = ["covariates"] * own
        fields["precision_columns"] = _precision_columns(lists, weights)
        fields["order"] = _order(lists, source, per_row)
        plan = _plan({"y": y, "x": x} | lists, source, missing, kinds, empty, fields)
        return _Reading(plan, source, taken.union(x.reads), x.reads if is_frame else [])

    if lazy:
        return LazySample(read(set()).plan, groups is not None, sources)
    return _sample(read, table if is_frame else None)


def _precision_columns(lists: dict[str, Terms], weights: Any) -> dict[str, list[str]]:
    """The columns that are the weights and the trials, which new rows may have too."""
    columns = {}
    if isinstance(weights, str | int):
        columns["weights"] = [str(weights)]
    if "trials" in lists:  # an expression may need the responses, and is not kept
        columns["trials"] = lists["trials"].plain if lists["trials"].simple else []
    return columns


def _order(lists: dict[str, Terms], source: Source, per_row: dict[str, Any]) -> Order | None:
    if not lagged(lists.values()):
        return None
    return Order.of(source.tables["x"], per_row["time"], per_row["groups"])


def _plan(
    lists: dict[str, Terms], source: Source, missing: str, kinds: Any, empty: set[str], fields: dict
) -> Plan:
    for part in _PER_CELL:
        if part in source.tables and part not in lists:
            lists[part] = Terms(list(zip(source.tables[part].names)))
            fields["given"].append(part)
    notes = [f"Left out, for having no value: {listing(sorted(empty))}."] if empty else []
    return Plan(lists, source.tables["y"], missing, kinds, notes, **fields)


def _sample(read: Callable[[set[str]], _Reading], table: Table | None) -> Sample:
    """``read`` plans without the columns that it is given. ``table`` is the frame, if any."""
    empty: set[str] = set()
    while True:
        plan, source, used, picked = read(empty)
        refuse_long_lags(plan.lists.values(), source.timeline)
        plan.survey(source.tables)
        if plan.fields["formula"] is not None:  # Y and X are apart, whatever their names
            refuse_present(*(plan.lists[part] for part in "yxu"))
        found = plan.select(source)
        if empty or not (empty := set(found.empty()).intersection(picked)):
            break
        del found  # it holds a copy of the data
    review_reach(plan.lists.values(), source.timeline)
    if table is not None:
        _warn_of_ids(table, picked, plan.lists)
    if plan.missing == "raise":
        found.refuse_missing()
    found.tally().review()
    plan.measure(found)
    plan.learn(lambda: [found])
    sample = plan.assemble(found)
    plan.screen(sample).report()
    if table is None:
        return sample
    return replace(sample, frame=table.frame.copy(deep=False), wanted=frozenset(used))


def _is_names(option: Any) -> bool:
    listed = isinstance(option, list | tuple | pd.Index)
    return isinstance(option, str) or (listed and all(isinstance(each, str) for each in option))


def _side_terms(
    reader: Reader, covariates: Any, per_row: dict[str, Any], reserved: Iterable
) -> tuple[dict[str, Terms], set[str]]:
    """The covariates, a named offset and named trials; and the columns that `.` must skip."""
    named = [
        per_row[name] for name in ("weights", "groups") if isinstance(per_row[name], str | int)
    ]
    taken = set(map(str, [*reserved, *named]))
    if isinstance(per_row["time"], str):
        taken.add(per_row["time"])
    lists = {}
    for part in _PER_CELL:
        if per_row[part] is not None and _is_names(per_row[part]):
            texts = [per_row[part]] if isinstance(per_row[part], str) else per_row[part]
            labels = [reader.factor(t if t in reader.table.where else unquote(t)) for t in texts]
            lists[part] = _terms(reader, list(zip(labels)))
            if len(lists[part].terms) > len(labels):
                raise InputError(f"{part} cannot have several lags in one lag(). Give it one.")
            taken.update(lists[part].reads)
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
    part_of = {part: label for label, parts in reader.lags.items() for part in parts}
    terms, spans = _by_lag(reader, terms)
    if reader.expressions or table.special:
        for label in dict.fromkeys(chain.from_iterable(terms)):
            if label in reader.expressions:
                expression = reader.expressions[label].fresh()
                factors[label] = Factor(label, expression, part_of=part_of.get(label))
            elif label in table.special and table.role(label) != "number":
                factors[label] = Factor(label, from_dot=label not in reader.named)
    return Terms(terms, factors, lag_spans=spans)


def _by_lag(reader: Reader, terms: list[Term]) -> tuple[list[Term], list[tuple[str, int]]]:
    """A term for each lag, and the spans that those make; see `Terms.lag_spans`."""
    if not reader.lags:
        return terms, []
    parts, spans = [], []
    for term in terms:
        span = reader.by_lag(term)
        parts += span
        spans.append((":".join(term), len(span)))
        reader.check_width(len(parts))
    for part, count in Counter(map(key, parts)).items():
        if count > 1:
            raise InputError(f"{':'.join(part)} is in two terms. Remove that lag from one of them.")
    return parts, spans


def _all_columns(table: Table, taken: set[str]) -> Terms:
    names = [name for name in table.names if name not in taken]
    table.positions(list(table.repeated))
    return _terms(Reader(table, {}, True), list(zip(names)))


def _check_sides(y: Terms, x: Terms, u: Terms) -> None:
    if not y.terms or not x.terms:
        raise InputError(f"The model has no {'predictors' if y.terms else 'responses'}.")
    if products := [":".join(term) for term in y.terms if len(term) > 1]:
        raise InputError(f"The response {products[0]} is an interaction. For a product, use I().")
    if u.terms and (both := set(map(key, u.terms)).intersection(map(key, x.terms))):
        raise InputError(
            f"{':'.join(min(both))!r} is both a covariate and a predictor. Remove it from one."
        )


def _frame_source(table: Table, weights: Any, groups: Any, time: Any, **per_cell: Any) -> Source:
    def column(values: Any, option: str) -> tuple[Table, str]:
        if isinstance(values, str | int):
            return table, str(values)
        own = as_table(values, option, option, table.index)
        if len(own.names) != 1:
            raise InputError(f"{option} needs one value per row, not {len(own.names)}.")
        return own, own.names[0]

    source = Source(dict.fromkeys("yxu", table))
    for part, values in per_cell.items():
        if values is not None:
            source.tables[part] = (
                table if _is_names(values) else cell_table(values, part, table.index)
            )
    if weights is not None:
        holder, name = column(weights, "weights")
        source.weights = holder.vector(name)
    if groups is not None:
        holder, name = column(groups, "groups")
        source.groups = holder.column(name)
    table.timeline = find_timeline(table, time, source.groups)
    return source


def _array_source(
    Y: Any, X: Any, covariates: Any, index: pd.Index | None = None, **per_row: Any
) -> Source:
    for values in (X, Y, covariates, *per_row.values()):
        index = row_labels(values) if index is None else index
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
