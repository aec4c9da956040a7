"""A formula with its data, or Y and X, read into a specification. No pass is made over the rows."""

import ast
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from penrrr.errors import InputError
from penrrr.formula.binding import python_tree
from penrrr.formula.expansion import TermReader
from penrrr.formula.inputs import (
    InputTables,
    Part,
    RowOptions,
    frame_inputs,
    is_column_label,
    is_text,
)
from penrrr.formula.matrices import MatrixColumns
from penrrr.formula.order import Order
from penrrr.formula.parse import Sides, main_effects, term_key, unquote
from penrrr.formula.past import lagged
from penrrr.formula.response_coding import ResponseCoder
from penrrr.formula.specification import Specification, StatedFields, check_missing_rule
from penrrr.formula.supports import Supports
from penrrr.formula.terms import Terms
from penrrr.formula.vocabulary import columns_in
from penrrr.tables.compact import CompactTable
from penrrr.tables.ids import id_columns
from penrrr.tables.table import Table
from penrrr.text import listing

_ADDING_FUNCTIONS = ("sum", "nansum", "mean", "nanmean")


@dataclass(frozen=True, eq=False)
class DataOptions:
    """The options that `from_formula` and `from_arrays` share."""

    covariates: Any
    rows: RowOptions
    missing: str
    supports: Supports
    reserved: list[Any]
    in_memory: bool  # False on Dask, where the tables that are read here have no rows


class Reading(NamedTuple):
    """A model's specification, with the data that it was read against."""

    spec: Specification
    inputs: InputTables
    used: set[str]  # the columns that the model or its folds read
    implied: list[str]  # the columns that were not named, but came with `.` or with X


class _OptionTerms(NamedTuple):
    """What the options name among the columns."""

    terms: dict[Part, Terms]  # the covariates, and the offset and the trials if they are named
    columns: set[str]  # all that the options use, which `.` skips


def read_formula(
    formula: str,
    sides: Sides,
    table: Table,
    scope: Mapping[str, Any],
    options: DataOptions,
    left_out: set[str],
) -> Reading:
    """Read a formula against a table. `.` skips the columns ``left_out``, which have no value."""
    left = TermReader(table, scope, options.in_memory, reads_responses=True)
    right = TermReader(table, scope, options.in_memory)
    named = _read_options(right, options.covariates, options)

    responses, _ = left.read_side(sides.left, named.columns)
    y = left.with_factors(responses)
    skipped = named.columns | left_out
    if left.dot is None:
        skipped.update(y.reads)
    predictors, intercept = right.read_side(sides.right, skipped)
    ids = id_columns(table.names) if any(map(_is_plink, right.matrices.values())) else set()
    if ids and right.dot is not None:  # they match the rows, so `.` must skip them
        predictors, intercept = right.read_side(sides.right, skipped | ids)
    if left.dot is not None:  # only now is it known which columns are left for the responses
        if right.dot is not None:
            raise InputError("A formula can have `.` on one side only. Name the responses.")
        y = _responses_with_dot(left, sides.left, named, right.named | left_out | ids)
    x = right.with_factors(predictors)
    _check_sides(y, x, named.terms[Part.U])

    inputs = frame_inputs(right.table, options.rows)
    inputs.tables[Part.Y] = _response_table(left, y)
    inputs.tables[Part.Y].timeline = inputs.timeline

    as_values = _given_as_values(inputs, named.terms)
    stated = StatedFields(
        formula=formula,
        intercept=intercept,
        given=[part.value for part in as_values],
        unnamed=False,
        labels=None,
        precision_columns=_precision_columns(named.terms, options.rows.weights),
        order=_order([y, x, *named.terms.values()], inputs, options.rows),
        matrices=[MatrixColumns.of(*each) for each in right.matrices.items()],
    )
    terms = {Part.Y: y, Part.X: x} | named.terms | as_values
    spec = _specify(terms, inputs, stated, options, left_out)

    dot = left.dot or right.dot or []
    written_out = left.named | right.named
    implied = [name for name in dot if name not in written_out]
    return Reading(spec, inputs, named.columns.union(x.reads, y.reads), implied)


def _is_plink(matrix: Table) -> bool:
    return isinstance(matrix, CompactTable) and matrix.variants is not None


def read_arrays(
    inputs: InputTables, unnamed: bool, options: DataOptions, left_out: set[str]
) -> Reading:
    """Read Y and X, of which every column is a term, but for X's columns ``left_out``.

    X is ``unnamed`` if it was an array.
    """
    table = inputs.tables[Part.X]
    covariates_are_values = options.covariates is not None and not is_text(options.covariates)
    reader = TermReader(table, {}, options.in_memory)
    named = _read_options(reader, None if covariates_are_values else options.covariates, options)
    if covariates_are_values:
        named.terms[Part.U] = _all_columns(inputs.tables[Part.U], set())

    y = _all_columns(inputs.tables[Part.Y], set())
    x = _all_columns(table, named.columns | left_out)
    _check_sides(y, x, named.terms[Part.U])
    _refuse_responses_in_x(y, inputs, named.columns)

    as_values = _given_as_values(inputs, named.terms)
    given = [Part.U, *as_values] if covariates_are_values else list(as_values)
    is_plink_file = isinstance(table, CompactTable) and table.variants is not None
    has_text_labels = table.labels.inferred_type == "string"
    stated = StatedFields(
        formula=None,
        intercept=True,
        given=[part.value for part in given],
        unnamed=unnamed,
        labels=None if has_text_labels else table.labelled(x.labels),
        precision_columns=_precision_columns(named.terms, options.rows.weights),
        order=_order(list(named.terms.values()), inputs, options.rows),
        matrices=[MatrixColumns.of("X", table)] if is_plink_file else [],
    )
    terms = {Part.Y: y, Part.X: x} | named.terms | as_values
    spec = _specify(terms, inputs, stated, options, left_out)
    return Reading(spec, inputs, named.columns.union(x.reads), x.reads)


def _specify(
    terms: dict[Part, Terms],
    inputs: InputTables,
    stated: StatedFields,
    options: DataOptions,
    left_out: set[str],
) -> Specification:
    check_missing_rule(options.missing)
    responses = ResponseCoder(
        terms[Part.Y], inputs.tables[Part.Y], options.supports, has_trials=Part.TRIALS in terms
    )
    notes = []
    if left_out:
        notes.append(f"Left out, for having no value: {listing(sorted(left_out))}.")
    for table in inputs.tables[Part.X].parts:
        if isinstance(table, CompactTable):
            notes += table.notes
    coded_terms = terms | {Part.Y: responses.terms}
    partitioned = not options.in_memory
    return Specification(coded_terms, responses, options.missing, stated, notes, partitioned)


# The options


def _read_options(reader: TermReader, covariates: Any, options: DataOptions) -> _OptionTerms:
    """Read the options that name columns. ``covariates`` is text or None."""
    rows = options.rows
    columns = set(map(str, options.reserved))
    columns.update(str(each) for each in (rows.weights, rows.groups) if is_column_label(each))
    if isinstance(rows.time, str):
        columns.add(rows.time)

    terms = {}
    for part, option in rows.per_cell.items():
        if is_text(option):
            terms[part] = _read_per_cell(reader, _as_list(option), part)
            columns.update(terms[part].reads)
    terms[Part.U] = _read_covariates(reader, covariates, columns)
    columns.update(terms[Part.U].reads)
    return _OptionTerms(terms, columns)


def _as_list(texts: Any) -> list[str]:
    """One text, or a sequence of several, as a list."""
    return [texts] if isinstance(texts, str) else list(texts)


def _read_per_cell(reader: TermReader, texts: list[str], part: Part) -> Terms:
    """The offset or the trials, from a column's name or an expression for each of its columns."""
    labels = []
    for text in texts:
        is_column = text in reader.table.where
        labels.append(reader.read_factor(text if is_column else unquote(text)))
    terms = reader.with_factors(main_effects(labels))
    if len(terms.terms) > len(labels):
        raise InputError(f"{part.value} cannot have several lags in one lag(). Give it one.")
    return terms


def _read_covariates(reader: TermReader, covariates: Any, skipped_by_dot: set[str]) -> Terms:
    if covariates is None or len(covariates) == 0:
        return reader.with_factors([])
    texts = _as_list(covariates)
    summands = [f"Q({text!r})" if text in reader.table.where else unquote(text) for text in texts]
    terms, intercept = reader.read_side(" + ".join(summands), skipped_by_dot)
    if reader.dot is not None or not intercept:
        raise InputError("`.` and `- 1` belong in the formula, not in covariates.")
    return reader.with_factors(terms)


def _given_as_values(inputs: InputTables, named: dict[Part, Terms]) -> dict[Part, Terms]:
    """The terms of an offset and of trials that came as values: one for each of their columns."""
    return {
        part: Terms(main_effects(inputs.tables[part].names))
        for part in (Part.OFFSET, Part.TRIALS)
        if part in inputs.tables and part not in named
    }


def _precision_columns(named: dict[Part, Terms], weights: Any) -> dict[str, list[str]]:
    """The columns that are the weights and the trials, which new rows may have too."""
    columns = {}
    if is_column_label(weights):
        columns["weights"] = [str(weights)]
    if Part.TRIALS in named:  # an expression may need the responses, and is not kept
        trials = named[Part.TRIALS]
        columns["trials"] = trials.plain if trials.simple else []
    return columns


def _order(lists: list[Terms], inputs: InputTables, rows: RowOptions) -> Order | None:
    """How new rows are to be put in order, which only a model with lags needs to know."""
    if not lagged(lists):
        return None
    return Order.of(inputs.tables[Part.X], rows.time, rows.groups)


# The two sides


def _responses_with_dot(
    reader: TermReader, text: str, named: _OptionTerms, not_responses: set[str]
) -> Terms:
    """The responses of a left side with `.`, which skips the columns that have another use.

    A column that the offset or the trials merely add up is still a response, as each count is
    under the log of the row's total.
    """
    per_cell = [named.terms[part] for part in (Part.OFFSET, Part.TRIALS) if part in named.terms]
    always_skipped = not_responses.union(named.terms[Part.U].reads)
    summed = {name for terms in per_cell for name in _summed_columns(terms)}
    responses, _ = reader.read_side(text, (named.columns - summed) | always_skipped)
    if not responses:  # the offset is some other function of all the responses
        in_code = {name for terms in per_cell for name in terms.reads if name not in terms.plain}
        responses, _ = reader.read_side(text, (named.columns - in_code) | always_skipped)
    return reader.with_factors(responses)


def _summed_columns(terms: Terms) -> set[str]:
    """The columns that some expression among these terms adds to other columns."""
    summed: set[str] = set()
    for factor in terms.factors.values():
        if factor.expression is None:
            continue
        for node in ast.walk(python_tree(factor.expression.code)):
            if _adds_columns(node):
                summed.update(factor.columns[k] for k in columns_in(node))
    return summed


def _adds_columns(node: ast.AST) -> bool:
    match node:
        case ast.BinOp(op=ast.Add()):
            if any(isinstance(each, ast.Call) for each in ast.walk(node)):
                return False  # log(area) + log(time) is one exposure, and no total
            return bool(columns_in(node.left)) and bool(columns_in(node.right))
        case ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name)):
            return name in _ADDING_FUNCTIONS and len(columns_in(node)) > 1
    return False


def _response_table(reader: TermReader, y: Terms) -> Table:
    """The caller's own frame if it holds all the responses, which keeps their labels as given."""
    for frame in reader.frames:
        if all(label in frame.where for label in y.labels):
            return frame
    return reader.table


def _all_columns(table: Table, skipped: set[str]) -> Terms:
    """A term for each column of a table, but for those ``skipped``."""
    table.refuse_repeated(table.names)
    names = [name for name in table.names if name not in skipped]
    return TermReader(table, {}, in_memory=True).with_factors(main_effects(names))


def _check_sides(y: Terms, x: Terms, u: Terms) -> None:
    if not y.terms:
        raise InputError("The model has no responses.")
    if not x.terms:
        raise InputError("The model has no predictors.")
    for term in y.terms:
        if len(term) > 1:
            raise InputError(
                f"The response {':'.join(term)} is an interaction. For a product, use I()."
            )
    if not u.terms:
        return
    in_covariates = {label for term in u.terms for label in term}
    suspects = (term for term in x.terms if term[0] in in_covariates)  # x may be very long
    in_both = set(map(term_key, u.terms)).intersection(map(term_key, suspects))
    if in_both:
        raise InputError(
            f"{':'.join(min(in_both))!r} is both a covariate and a predictor. Remove it from one."
        )


def _refuse_responses_in_x(y: Terms, inputs: InputTables, not_predictors: set[str]) -> None:
    """Raise if a predictor has both the name and the values of a response."""
    x_table = inputs.tables[Part.X]
    y_table = inputs.tables[Part.Y]
    if x_table.n == 0:  # without rows, as on Dask, any two columns are equal
        return
    for name in y.reads:
        is_predictor = name in x_table.where and name not in not_predictors
        if is_predictor and x_table.column(name).equals(y_table.column(name)):
            raise InputError(f"{name!r} is a response, and also a column of X. Remove it from X.")
