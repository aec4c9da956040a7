"""lag() in the code of a formula.

Several lags are first spelled out, so that each expression has whole numbers alone. Each lag is
then moved in to the columns: lag(log(x), 2) is computed as log of x's value two rows earlier. From
there on a lagged column is one more input, and the expression works row by row as any other does.
"""

import ast
import math
from collections import Counter
from collections.abc import Callable, Mapping
from itertools import product
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from penrrr.errors import InputError
from penrrr.formula.binding import label_of, python_tree, run
from penrrr.formula.parse import Term, term_key
from penrrr.formula.vocabulary import COLUMN, HANDLES_MISSING, LAG, names_in
from penrrr.tables.table import Table

MAX_LAGS = 1_000  # in one call

_USAGE = "Write lag(x, 2), lag(x, [1, 7]) or lag(x, range(6))."


def _calls(tree: ast.AST, name: str) -> list[ast.Call]:
    """Every call of the function of this name, anywhere in the tree."""
    return [node for node in ast.walk(tree) if isinstance(node, ast.Call) and _is_call(node, name)]


def _is_call(call: ast.Call, name: str) -> bool:
    return isinstance(call.func, ast.Name) and call.func.id == name


# From the user's text to expressions with one lag in each call


def spell_out(text: str, scope: Mapping[str, Any]) -> list[str]:
    """An expression's text for each of its lags. Without a lag() of ours, just the text.

    Examples
    --------
    >>> spell_out("log(lag(x, range(2))) - lag(z, k)", {"k": 7})
    ['log(lag(x, 0)) - lag(z, 7)', 'log(lag(x, 1)) - lag(z, 7)']
    """
    if "lag" not in text or callable(scope.get("lag")):
        return [text]
    label = label_of(text)
    lags: dict[ast.expr, list[int]] = {}  # by the argument that gives them
    for call in _calls(python_tree(text), "lag"):
        starred = any(isinstance(each, ast.Starred) for each in call.args)
        if call.keywords or starred or len(call.args) not in (1, 2):
            raise InputError(f"In {label}, lag() takes a value and its lags, unnamed. {_USAGE}")
        if len(call.args) == 2:
            argument = call.args[1]
            lags[argument] = _check_lags(_evaluate_lags(argument, scope, label), label)
    with_several = [argument for argument, values in lags.items() if len(values) > 1]
    if len(with_several) > 1:
        raise InputError(f"In {label}, only one lag() can have several lags. Write more terms.")

    # Python counts a node's place in bytes. Replacing from the right keeps the other places valid.
    texts = [text.replace("\n", " ").encode()]
    for argument in sorted(lags, key=lambda node: node.col_offset, reverse=True):
        texts = [
            each[: argument.col_offset] + str(lag).encode() + each[argument.end_col_offset :]
            for each in texts
            for lag in lags[argument]
        ]
    return [each.decode() for each in texts]


def _evaluate_lags(node: ast.expr, scope: Mapping[str, Any], label: str) -> Any:
    try:
        return run(node, {name: scope[name] for name in names_in(node) if name in scope})
    except Exception as error:  # the user's code may raise anything
        raise InputError(
            f"The lags of {label} cannot be computed: {error}. They may use your variables, but "
            f"no column. {_USAGE}"
        ) from error


def _check_lags(given: Any, label: str) -> list[int]:
    """The second argument of lag() as a list of distinct whole numbers from 0."""
    if isinstance(given, np.ndarray | pd.Index | pd.Series):
        given = given.tolist()
    if not isinstance(given, list | tuple | range):
        given = [given]
    lags = list(given[: MAX_LAGS + 1])  # a range may be too long even for len()
    if not lags:
        raise InputError(f"{label} has no lags. {_USAGE}")
    if len(lags) > MAX_LAGS:
        raise InputError(f"{label} has more than {MAX_LAGS:,} lags, which is the limit. Use fewer.")
    for lag in lags:
        if isinstance(lag, bool) or not isinstance(lag, Real) or lag % 1 != 0:
            raise InputError(
                f"A lag is a whole number of rows, but {label} has the lag {lag!r}. {_USAGE}"
            )
        if lag < 0:
            raise InputError(
                f"{label} has the negative lag {lag}, which would be a later row. Count earlier "
                "rows from 0. To predict a later value, lag the predictors."
            )
    [(commonest, count)] = Counter(lags).most_common(1)
    if count > 1:
        raise InputError(f"{label} repeats the lag {commonest}. Give each lag once.")
    return [int(lag) for lag in lags]


def split_by_lag(
    terms: list[Term], lags: dict[str, list[str]], check_width: Callable[[int], None]
) -> tuple[list[Term], list[tuple[str, int]]]:
    """A term for each lag of each of these terms, and the `Terms.lag_spans` that those make.

    ``lags`` has, for the label of a factor with several lags, the label of each. In an interaction,
    the first factor's lags vary fastest. ``check_width`` raises for too many terms.
    """
    split: list[Term] = []
    lag_spans = []
    for term in terms:
        last_factor_first = [lags.get(label, [label]) for label in reversed(term)]
        count = math.prod(map(len, last_factor_first))
        check_width(count)
        split += [labels[::-1] for labels in product(*last_factor_first)]
        lag_spans.append((":".join(term), count))
        check_width(len(split))
    for term, uses in Counter(map(term_key, split)).items():
        if uses > 1:
            raise InputError(f"{':'.join(term)} is in two terms. Remove that lag from one of them.")
    return split, lag_spans


# From an expression's code to lagged inputs


def _lag_of(call: ast.Call) -> int:
    """The lag of a call of lag() that has been spelled out."""
    match call.args:
        case [_]:
            return 1
        case [_, ast.Constant(value=int(steps))]:
            return steps
    raise ValueError("a lag is no whole number")  # only in a file that was edited


class _LagPusher(ast.NodeTransformer):
    """Removes each call of lag(), and renames the columns within it as `push_lags` describes."""

    def __init__(self, width: int) -> None:
        self._width = width
        self._lag = 0  # the sum of the lags of the calls around the node that is being visited

    def visit_Call(self, node: ast.Call) -> Any:
        if not _is_call(node, LAG):
            return self.generic_visit(node)
        lag = _lag_of(node)
        self._lag += lag
        lagged_value = self.visit(node.args[0])
        self._lag -= lag
        return lagged_value

    def visit_Name(self, node: ast.Name) -> ast.Name:
        if COLUMN.fullmatch(node.id):
            column = int(node.id[1:])
            node.id = f"_{column + self._lag * self._width}"
        return node


def push_lags(tree: ast.expr, width: int) -> ast.expr:
    """Code without lag(). Of ``width`` columns, column j at lag k is the input j + k · width."""
    return _LagPusher(width).visit(tree)


def source_of(number: int, columns: list[str]) -> tuple[str, int]:
    """The column and the lag that an input of `push_lags` stands for."""
    lag, column = divmod(number, len(columns))
    return columns[column], lag


def read_input(table: Table, name: str, lag: int, integers: bool) -> pd.Series:
    """A column as `Table.plain` gives it, with each value taken from so many rows earlier."""
    values = table.plain(name, integers)
    return table.timeline.earlier(values, lag) if lag else values


def is_bare_lag(code: str) -> bool:
    """Whether the code is a column's lag and nothing else."""
    return code.startswith(LAG) and isinstance(push_lags(python_tree(code), 1), ast.Name)


def fills_in_past(code: str) -> bool:
    """Whether the code says what a missing lag is to be, as lag(x).fillna(0) does."""
    calls = (node for node in ast.walk(python_tree(code)) if isinstance(node, ast.Call))
    around_a_lag = (call for call in calls if _calls(call, LAG))
    return any(HANDLES_MISSING.match(f"{_function_name(call)}(") for call in around_a_lag)


def _function_name(call: ast.Call) -> str:
    """The name of the function or method that is called, and "" if it has none."""
    match call.func:
        case ast.Name(id=name) | ast.Attribute(attr=name):
            return name
    return ""
