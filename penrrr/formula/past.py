"""The rules for terms that read earlier rows, be it by lag() or by pandas' own methods."""

import ast
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from scipy import sparse

from penrrr.errors import InputError, warn
from penrrr.formula.binding import python_tree
from penrrr.formula.expression import Expression
from penrrr.formula.lags import fills_in_past, push_lags, source_of
from penrrr.formula.rows_read import RowsRead
from penrrr.formula.terms import Terms
from penrrr.formula.vocabulary import COLUMN, row_operands
from penrrr.tables.checks import written
from penrrr.tables.table import Table
from penrrr.tables.timeline import Timeline

_BY_PERIODS = frozenset({"shift", "diff", "pct_change"})
#: Methods that read no later row, unless a window is centred.
_BACKWARD = frozenset(
    """groupby rolling expanding ewm mean median sum std var min max count ffill cumsum cumprod
    cummin cummax""".split()  # noqa: SIM905
)


def _expressions(lists: Iterable[Terms]) -> list[Expression]:
    factors = (factor for terms in lists for factor in terms.factors.values())
    return [factor.expression for factor in factors if factor.expression]


def _longest_lag(expression: Expression) -> int:
    return max((lag for _, lag in expression.sources), default=0)


def lagged(lists: Iterable[Terms]) -> list[Expression]:
    """The expressions that read an earlier row through lag()."""
    return [each for each in _expressions(lists) if _longest_lag(each)]


# Rows without a past


def lacks_past(lists: Iterable[Terms], timeline: Timeline) -> np.ndarray:
    """Which rows are too early in their series for these terms' lags."""
    strict = [each for each in lagged(lists) if not fills_in_past(each.code)]
    if not strict:
        return np.zeros(len(timeline.index), bool)
    return (timeline.places >= 0) & (timeline.places < max(map(_longest_lag, strict)))


def refuse_long_lags(lists: Iterable[Terms], timeline: Timeline) -> None:
    for expression in lagged(lists):
        longest, lag = timeline.places.max(initial=-1) + 1, _longest_lag(expression)
        if 0 < longest <= lag:
            series = "the data" if timeline.groups is None else "the largest group"
            raise InputError(
                f"No rows are left: {expression.label} looks {lag:,} rows back, but {series} has "
                f"only {longest:,}. Use lags below {longest:,}."
            )


def new_matrix(terms: Terms, table: Table, compressed: bool = False) -> Any:
    """The terms' columns on every new row. Those without a past are NaN, and never imputed."""
    rows = np.ones(table.n, bool)
    if expressions := lagged([terms]):
        _refuse_absent(expressions, table)
        rows = (table.timeline.places >= 0) & ~lacks_past([terms], table.timeline)
    matrix = terms.matrix(table, rows, {}, compressed)
    if rows.all():
        return matrix
    gap = np.full((1, matrix.shape[1]), np.nan)
    at = np.where(rows, np.cumsum(rows) - 1, matrix.shape[0])
    if compressed:
        return sparse.csc_array(sparse.vstack([matrix, sparse.csr_array(gap)], "csr")[at])
    return np.vstack([matrix, gap])[at]


def _refuse_absent(expressions: list[Expression], table: Table) -> None:
    for expression in expressions:
        for name, lag in expression.sources:
            if lag and name not in table.where:
                raise InputError(
                    f"The new data has no column {name!r}, whose earlier values {expression.label} "
                    "reads. Add it, with NaN where it is not yet known."
                )


# A response among the predictors


def refuse_present(y: Terms, x: Terms, u: Terms) -> None:
    """Raise unless the right side reads each response only in earlier rows than the left does."""
    shared = set(y.reads).intersection(x.reads + u.reads)
    if not shared:
        return
    left, right = _nearest([y]), _nearest([x, u])
    for name in sorted(shared):
        if right[name] <= left[name]:
            column, lag = written(name), left[name] + 1
            raise InputError(
                f"{name!r} is a response, and also among the predictors or covariates. Remove it "
                f"from one side, or use only its past: lag({column}, {lag}) or "
                f"{column}.shift({lag})."
            )


def _nearest(lists: list[Terms]) -> dict[str, int]:
    """For each column, the fewest rows back at which the terms may read it."""
    nearest: dict[str, int] = {}
    for expression in _expressions(lists):
        sources = expression.sources
        if expression.rows_read is not RowsRead.OWN:
            tree = push_lags(python_tree(expression.code), len(expression.columns))
            sources = list(_reads(tree, 0, expression))
        drawn = set(expression.columns).difference(name for name, _ in sources)  # as in a.mean()
        for name, lag in [*sources, *((name, 0) for name in drawn)]:
            nearest[name] = min(lag, nearest.get(name, lag))
    for terms in lists:
        bare = [label for label, factor in terms.factors.items() if not factor.expression]
        nearest |= dict.fromkeys(terms.plain + bare, 0)
    return nearest


def _reads(node: ast.AST, back: int | None, expression: Expression) -> Iterator[tuple[str, int]]:
    """The columns under a node, each with the least lag that is certain.

    ``back`` is how far the code around the node shifts it, and None if that code may look ahead.
    """
    if isinstance(node, ast.Name) and COLUMN.fullmatch(node.id):
        name, lag = source_of(int(node.id[1:]), expression.columns)
        yield name, 0 if back is None else lag + back
    elif (operands := row_operands(node, expression.variables)) is not None:
        for operand in operands:
            yield from _reads(operand, back, expression)
    elif isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
        shift = _shift(node.func.attr, node, expression.variables)
        further = None if back is None or shift is None else back + shift
        yield from _reads(node.func.value, further, expression)
        for argument in [*node.args, *node.keywords]:
            yield from _reads(argument, None, expression)
    else:
        for child in ast.iter_child_nodes(node):
            yield from _reads(child, None, expression)


def _shift(method: str, call: ast.Call, variables: dict[str, Any]) -> int | None:
    """How many rows a method surely moves its values back; None if it may look ahead."""
    keywords = {keyword.arg: keyword.value for keyword in call.keywords}
    if len(call.args) > 1 or not keywords.keys().isdisjoint(["center", "freq", None]):
        return None
    if method not in _BY_PERIODS:
        return 0 if method in _BACKWARD else None
    given = call.args[0] if call.args else keywords.get("periods", ast.Constant(1))
    periods = None
    if isinstance(given, ast.Constant):
        periods = given.value
    elif isinstance(given, ast.Name):
        periods = variables.get(given.id)
    if not isinstance(periods, int | np.integer) or periods < 0:
        return None
    return int(periods) if method == "shift" else 0


# Other ways to read beyond a row


def review_reach(lists: Iterable[Terms], timeline: Timeline) -> None:
    """Raise or warn where an expression's other rows are not those that the user will expect."""
    expressions = _expressions(lists)
    for expression in expressions:
        if expression.rows_read is RowsRead.ALL and _longest_lag(expression):
            raise InputError(
                f"{expression.label} has a lag, and depends on all the rows, as a rank does. "
                "Compute that part as a column of the data, and lag the column."
            )
    for expression in expressions:
        if expression.rows_read is RowsRead.NEIGHBOURS and (
            fault := _wrong_neighbours(expression, timeline)
        ):
            own = callable(expression.variables.get("lag"))
            hint = " Your own lag() hides it: rename yours." if own else ""
            warn(
                f"{expression.label} reads the rows next to it in the frame, {fault}. Write "
                f"lag({written(expression.columns[0])}, 1), which follows time within each group."
                f"{hint}"
            )
            return


def _wrong_neighbours(expression: Expression, timeline: Timeline) -> str | None:
    if timeline.reversal() is not None:
        return "which is not in the order of time"
    groups = timeline.groups
    if groups is None or ".groupby(" in expression.code or str(groups.name) in expression.columns:
        return None
    return "so some rows take another group's values" if groups.nunique() > 1 else None
