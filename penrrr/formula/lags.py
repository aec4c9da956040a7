"""lag() in the code of a formula.

Several lags are first spelled out, so that each expression has whole numbers alone. Each lag is
then moved in to the columns: lag(log(x), 2) is computed as log of x's value two rows earlier. From
there on a lagged column is one more input, and the expression works row by row as any other does.
"""

import ast
from collections import Counter
from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from penrrr.errors import InputError
from penrrr.formula.binding import label_of, python_tree, run
from penrrr.formula.vocabulary import COLUMN, HANDLES_MISSING, LAG, names_in
from penrrr.tables.table import Table

MAX_LAGS = 1_000  # in one call

_USAGE = "Write lag(x, 2), lag(x, [1, 7]) or lag(x, range(6))."


def _calls(tree: ast.AST, name: str) -> list[ast.Call]:
    calls = (node for node in ast.walk(tree) if isinstance(node, ast.Call))
    return [call for call in calls if getattr(call.func, "id", None) == name]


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
    label, lags = label_of(text), {}
    for call in _calls(python_tree(text), "lag"):
        starred = any(isinstance(each, ast.Starred) for each in call.args)
        if call.keywords or starred or len(call.args) not in (1, 2):
            raise InputError(f"In {label}, lag() takes a value and its lags, unnamed. {_USAGE}")
        if len(call.args) == 2:
            lags[call.args[1]] = _checked(_evaluated(call.args[1], scope, label), label)
    if sum(len(each) > 1 for each in lags.values()) > 1:
        raise InputError(f"In {label}, only one lag() can have several lags. Write more terms.")
    texts = [text.replace("\n", " ").encode()]  # Python counts a node's place in bytes
    for node in sorted(lags, key=lambda node: node.col_offset, reverse=True):
        start, stop = node.col_offset, node.end_col_offset
        texts = [each[:start] + b"%d" % lag + each[stop:] for each in texts for lag in lags[node]]
    return [each.decode() for each in texts]


def _evaluated(node: ast.expr, scope: Mapping[str, Any], label: str) -> Any:
    try:
        return run(node, {name: scope[name] for name in names_in(node) if name in scope})
    except Exception as error:  # the user's code may raise anything
        raise InputError(
            f"The lags of {label} cannot be computed: {error}. They may use your variables, but "
            f"no column. {_USAGE}"
        ) from error


def _checked(given: Any, label: str) -> list[int]:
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
    lag, count = Counter(lags).most_common(1)[0]
    if count > 1:
        raise InputError(f"{label} repeats the lag {lag}. Give each lag once.")
    return [int(lag) for lag in lags]


# From an expression's code to lagged inputs


def _steps(call: ast.Call) -> int:
    match call.args:
        case [_]:
            return 1
        case [_, ast.Constant(value=int(steps))]:
            return steps
    raise ValueError("a lag is no whole number")  # only in a file that was edited


def push_lags(tree: ast.expr, width: int) -> ast.expr:
    """Code without lag(). Of ``width`` columns, column j at lag k is the input j + k · width."""

    class Pusher(ast.NodeTransformer):
        back = 0

        def visit_Call(self, node: ast.Call) -> Any:
            if getattr(node.func, "id", None) != LAG:
                return self.generic_visit(node)
            self.back += _steps(node)
            inner = self.visit(node.args[0])
            self.back -= _steps(node)
            return inner

        def visit_Name(self, node: ast.Name) -> ast.Name:
            if COLUMN.fullmatch(node.id):
                node.id = f"_{int(node.id[1:]) + self.back * width}"
            return node

    return Pusher().visit(tree)


def source_of(number: int, columns: list[str]) -> tuple[str, int]:
    """The column and the lag that an input of `push_lags` stands for."""
    lag, column = divmod(number, len(columns))
    return columns[column], lag


def read_input(table: Table, name: str, lag: int, integers: bool) -> pd.Series:
    values = table.plain(name, integers)
    return table.timeline.earlier(values, lag) if lag else values


def is_bare_lag(code: str) -> bool:
    """Whether the code is a column's lag and nothing else."""
    return code.startswith(LAG) and isinstance(push_lags(python_tree(code), 1), ast.Name)


def fills_in_past(code: str) -> bool:
    """Whether the code says what a missing lag is to be, as lag(x).fillna(0) does."""
    for node in ast.walk(python_tree(code)):
        if isinstance(node, ast.Call) and _calls(node, LAG):
            name = getattr(node.func, "attr", None) or getattr(node.func, "id", "")
            if HANDLES_MISSING.match(f"{name}("):
                return True
    return False
