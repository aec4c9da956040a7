"""Terms that read other rows: which rows lack the past for them, and when they mislead."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from scipy import sparse

from penrrr.errors import InputError, warn
from penrrr.formula.expression import Expression
from penrrr.formula.lags import fills_in_past
from penrrr.formula.rows_read import RowsRead
from penrrr.formula.terms import Terms
from penrrr.tables.checks import written
from penrrr.tables.table import Table
from penrrr.tables.timeline import Timeline


def expressions_in(lists: Iterable[Terms]) -> list[Expression]:
    """The expressions of all the factors of these terms."""
    factors = (factor for terms in lists for factor in terms.factors.values())
    return [factor.expression for factor in factors if factor.expression]


def _longest_lag(expression: Expression) -> int:
    return max((lag for _, lag in expression.sources), default=0)


def lagged(lists: Iterable[Terms]) -> list[Expression]:
    """The expressions that read an earlier row through lag()."""
    return [each for each in expressions_in(lists) if _longest_lag(each) > 0]


# Rows without a past


def lacks_past(lists: Iterable[Terms], timeline: Timeline) -> np.ndarray:
    """Which rows are too early in their series for these terms' lags."""
    needed_lags = [_longest_lag(each) for each in lagged(lists) if not fills_in_past(each.code)]
    if not needed_lags:
        return np.zeros(len(timeline.index), bool)
    return (timeline.places >= 0) & (timeline.places < max(needed_lags))


def refuse_long_lags(lists: Iterable[Terms], timeline: Timeline) -> None:
    """Raise for a lag that no series is long enough for."""
    for expression in lagged(lists):
        longest_series = timeline.places.max(initial=-1) + 1
        lag = _longest_lag(expression)
        if 0 < longest_series <= lag:
            series = "the data" if timeline.groups is None else "the largest group"
            raise InputError(
                f"No rows are left: {expression.label} looks {lag:,} rows back, but {series} has "
                f"only {longest_series:,}. Use lags below {longest_series:,}."
            )


def new_matrix(terms: Terms, table: Table, compressed: bool = False) -> Any:
    """The terms' columns on every new row. Those without a past are NaN, and never imputed."""
    has_past = np.ones(table.n, bool)
    with_lags = lagged([terms])
    if with_lags:
        _refuse_absent_columns(with_lags, table)
        has_past = (table.timeline.places >= 0) & ~lacks_past([terms], table.timeline)
    matrix = terms.matrix(table, has_past, {}, compressed)
    if has_past.all():
        return matrix

    # One row of NaN is appended, and stands in for every row without a past.
    n_computed, width = matrix.shape
    nan_row = np.full((1, width), np.nan)
    taken_from = np.where(has_past, np.cumsum(has_past) - 1, n_computed)
    if compressed:
        extended = sparse.vstack([matrix, sparse.csr_array(nan_row)], "csr")
        return sparse.csc_array(extended[taken_from])
    return np.vstack([matrix, nan_row])[taken_from]


def _refuse_absent_columns(expressions: list[Expression], table: Table) -> None:
    for expression in expressions:
        for name, lag in expression.sources:
            if lag and name not in table.where:
                raise InputError(
                    f"The new data has no column {name!r}, whose earlier values {expression.label} "
                    "reads. Add it, with NaN where it is not yet known."
                )


# Other ways to read beyond a row


def check_other_rows(lists: Iterable[Terms], timeline: Timeline) -> None:
    """Raise or warn where the other rows that an expression reads are not what a user expects."""
    expressions = expressions_in(lists)
    for expression in expressions:
        if expression.rows_read is RowsRead.ALL and _longest_lag(expression) > 0:
            raise InputError(
                f"{expression.label} has a lag, and depends on all the rows, as a rank does. "
                "Compute that part as a column of the data, and lag the column."
            )
    for expression in expressions:
        if expression.rows_read is not RowsRead.NEIGHBOURS:
            continue
        fault = _why_neighbours_mislead(expression, timeline)
        if fault is not None:
            has_own_lag = callable(expression.variables.get("lag"))
            hint = " Your own lag() hides it: rename yours." if has_own_lag else ""
            warn(
                f"{expression.label} reads the rows next to it in the frame, {fault}. Write "
                f"lag({written(expression.columns[0])}, 1), which follows time within each group."
                f"{hint}"
            )
            return


def _why_neighbours_mislead(expression: Expression, timeline: Timeline) -> str | None:
    """Why a row's neighbours in the frame are not those in its series, or None if they are."""
    if timeline.reversal() is not None:
        return "which is not in the order of time"
    groups = timeline.groups
    if groups is None:
        return None
    minds_the_groups = ".groupby(" in expression.code or str(groups.name) in expression.columns
    if not minds_the_groups and groups.nunique() > 1:
        return "so some rows take another group's values"
    return None
