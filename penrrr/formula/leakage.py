"""A response may be among the predictors only through its past: by lag(), or by pandas' shift()."""

import ast
from collections.abc import Iterator
from typing import Any

import numpy as np

from penrrr.errors import InputError
from penrrr.formula.binding import python_tree
from penrrr.formula.expression import Expression
from penrrr.formula.lags import push_lags, source_of
from penrrr.formula.past import expressions_in
from penrrr.formula.rows_read import RowsRead
from penrrr.formula.terms import Terms
from penrrr.formula.vocabulary import COLUMN, row_operands
from penrrr.tables.checks import written

#: pandas' methods that take `periods`, and read a later row only if that is negative.
_BY_PERIODS = frozenset({"shift", "diff", "pct_change"})
#: pandas' methods that read no later row, unless a window is centred.
_BACKWARD = frozenset(
    """groupby rolling expanding ewm mean median sum std var min max count ffill cumsum cumprod
    cummin cummax""".split()  # noqa: SIM905
)
#: Keywords with which any of those may read a later row. None stands for **options.
_MAY_LOOK_AHEAD = ("center", "freq", None)


def refuse_responses_as_predictors(y: Terms, x: Terms, u: Terms) -> None:
    """Raise unless the right side reads each response only in earlier rows than the left does."""
    on_both_sides = set(y.reads).intersection(x.reads + u.reads)
    if not on_both_sides:
        return
    left = _least_lags([y])
    right = _least_lags([x, u])
    for name in sorted(on_both_sides):
        if right[name] <= left[name]:
            column = written(name)
            lag = left[name] + 1
            raise InputError(
                f"{name!r} is a response, and also among the predictors or covariates. Remove it "
                f"from one side, or use only its past: lag({column}, {lag}) or "
                f"{column}.shift({lag})."
            )


def _least_lags(lists: list[Terms]) -> dict[str, int]:
    """For each column, the fewest rows back at which the terms may read it."""
    least: dict[str, int] = {}
    for expression in expressions_in(lists):
        for name, lag in _column_lags(expression):
            least[name] = min(lag, least.get(name, lag))
    for terms in lists:
        categorical = [label for label, factor in terms.factors.items() if not factor.expression]
        for name in terms.plain + categorical:
            least[name] = 0
    return least


def _column_lags(expression: Expression) -> list[tuple[str, int]]:
    """Each reading of a column by an expression, with the least lag that is certain."""
    if expression.rows_read is RowsRead.OWN:
        found = list(expression.sources)
    else:
        tree = push_lags(python_tree(expression.code), len(expression.columns))
        found = list(_lags_under(tree, 0, expression))
    # A column that is only summarized, as in a.mean(), is no input, and yet every row of it counts.
    summarized = set(expression.columns).difference(name for name, _ in found)
    return found + [(name, 0) for name in summarized]


def _lags_under(
    node: ast.AST, outer_shift: int | None, expression: Expression
) -> Iterator[tuple[str, int]]:
    """The columns under a node of the expression, each with the least lag that is certain.

    ``outer_shift`` is how far back the code around the node moves it, and None if that code may
    look ahead.
    """
    if isinstance(node, ast.Name) and COLUMN.fullmatch(node.id):
        name, lag = source_of(int(node.id[1:]), expression.columns)
        yield name, (0 if outer_shift is None else lag + outer_shift)
        return

    operands = row_operands(node, expression.variables)
    if operands is not None:  # the node works row by row
        for operand in operands:
            yield from _lags_under(operand, outer_shift, expression)
    elif isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
        own_shift = _certain_shift(node.func.attr, node, expression.variables)
        shift = None if outer_shift is None or own_shift is None else outer_shift + own_shift
        yield from _lags_under(node.func.value, shift, expression)
        for argument in [*node.args, *node.keywords]:
            yield from _lags_under(argument, None, expression)
    else:
        for child in ast.iter_child_nodes(node):
            yield from _lags_under(child, None, expression)


def _certain_shift(method: str, call: ast.Call, variables: dict[str, Any]) -> int | None:
    """How many rows a method surely moves its values back; None if it may look ahead."""
    if len(call.args) > 1 or any(keyword.arg in _MAY_LOOK_AHEAD for keyword in call.keywords):
        return None
    if method in _BACKWARD:
        return 0
    if method not in _BY_PERIODS:
        return None
    periods = _periods(call, variables)
    if not isinstance(periods, int | np.integer) or periods < 0:
        return None
    return int(periods) if method == "shift" else 0  # a difference reads its own row too


def _periods(call: ast.Call, variables: dict[str, Any]) -> Any:
    """The call's `periods`, if that is a constant or a variable; otherwise None."""
    given = call.args or [keyword.value for keyword in call.keywords if keyword.arg == "periods"]
    match given:
        case []:
            return 1  # pandas' default
        case [ast.Constant(value=value)]:
            return value
        case [ast.Name(id=name)]:
            return variables.get(name)
    return None
