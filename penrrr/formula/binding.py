"""An expression's text to code: which of its names are columns, and what the others stand for."""

import ast
import builtins
import copy
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import patsy.builtins

from penrrr.errors import InputError, suggest
from penrrr.formula.internals import spaced
from penrrr.formula.vocabulary import COLUMN, GIVEN, LAG, names_in
from penrrr.tables.table import Table

_HINTS = {
    "offset": " Pass it as offset= instead.",
    "factor": " Write C() for a categorical term.",
    "poly": " Write x + I(x**2), or bs(x, df=4).",
}
_Q = re.compile(r"""\bQ\((\d+|'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")\)""")
_UNBOUND = (ast.Lambda, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp, ast.NamedExpr)


def python_tree(text: str) -> ast.expr:
    try:
        return ast.parse(text.replace("\n", " "), mode="eval").body
    except (SyntaxError, ValueError):
        raise InputError(
            f"{text!r} is neither a column nor Python code. Put unusual column names in backticks."
        ) from None


def run(node: ast.expr, names: Mapping[str, Any]) -> Any:
    code = compile(ast.fix_missing_locations(ast.Expression(node)), "<formula>", "eval")
    with np.errstate(all="ignore"):  # NaN and inf are reported with their rows
        return eval(code, {**GIVEN, **names})


def label_of(text: str) -> str:
    """An expression as output shows it: evenly spaced, with plain column names."""
    return _Q.sub(lambda match: str(ast.literal_eval(match[1])), spaced(text))


def quoted_name(node: ast.AST) -> str | None:
    """The name in Q("name")."""
    match node:
        case ast.Call(func=ast.Name(id="Q"), args=[ast.Constant(value=name)]):
            return str(name)
    return None


def is_summary(value: Any, rows: int | None) -> bool:
    """Whether a value is plain data with no entry for each of so many rows."""
    if isinstance(value, list | tuple | set | dict | range):
        parts = value.values() if isinstance(value, dict) else value
        return len(value) != rows and all(is_summary(each, rows) for each in parts)
    arrays = np.ndarray | pd.Series | pd.DataFrame | pd.Index | pd.api.extensions.ExtensionArray
    return rows not in value.shape if isinstance(value, arrays) else pd.api.types.is_scalar(value)


def per_row(name: str, value: Any, rows: int | None) -> bool:
    """Whether a variable of the caller's has a value for each row."""
    if rows is None:
        return False
    if isinstance(value, dict):
        found = any(per_row(name, each, rows) for each in value.values())
    elif isinstance(value, list | tuple | range):
        found = len(value) == rows
    else:  # a Series of another length may still have every label
        shape = getattr(value, "shape", None)
        found = isinstance(value, pd.Series) or (isinstance(shape, tuple) and shape[:1] == (rows,))
    if found and (isinstance(value, dict) or np.ndim(value) > 1):
        raise InputError(
            f"The formula takes rows from the variable {name!r}. Put its columns in data and name "
            "them, or pass arrays to PenalizedRRR(Y, X)."
        )
    return found


def from_scope(node: ast.expr, table: Table, scope: Mapping[str, Any]) -> Any:
    """The value of code that reads the caller's variables and no column; otherwise None."""
    names = names_in(node)
    own = {name: scope[name] for name in names if name in scope}
    if own and "Q" not in names and names.isdisjoint(table.where):
        with suppress(Exception):  # it fails again, with its cause, as part of the expression
            return run(node, own)
    return None


class Binder(ast.NodeTransformer):
    """Renames the columns _0, _1..., and collects what the code takes from the caller's scope."""

    def __init__(self, table: Table, scope: Mapping[str, Any], rows: int | None) -> None:
        self.table, self.scope, self.rows = table, scope, rows
        self.columns: list[str] = []
        self.variables: dict[str, Any] = {}
        self.constants: dict[str, Any] = {}  # by their code

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, _UNBOUND):
            raise InputError(
                "A formula cannot hold a lambda, a comprehension or :=. Define a function."
            )
        if isinstance(node, ast.Call | ast.Attribute | ast.Subscript):
            # Of raw.mean() the model keeps the number, and not the vector.
            value = from_scope(node, self.table, self.scope)
            aligned = self.rows is not None and isinstance(value, pd.Series | pd.DataFrame)
            if value is not None and not aligned and is_summary(value, self.rows):
                self.constants[ast.unparse(node)] = copy.deepcopy(value)
                return node
        return super().visit(node)

    def _column(self, name: str) -> ast.Name:
        if name not in self.columns:
            self.columns.append(name)
        return ast.Name(f"_{self.columns.index(name)}", ast.Load())

    def _visit_table(self, node: Any, is_table: bool) -> Any:
        """Knots and look-up tables are not rows, whatever their length."""
        rows, self.rows = self.rows, None if is_table else self.rows
        node, self.rows = self.visit(node), rows
        return node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        if (name := quoted_name(node)) is not None:
            return self._column(name)
        if not isinstance(node.func, ast.Name):
            node.func = self.visit(node.func)
        elif (name := node.func.id) in ("C", "I"):
            node.func.id = f"_{name}"
        elif callable(found := self.scope.get(name)):
            if found is not GIVEN.get(name) and found is not getattr(patsy.builtins, name, None):
                self.variables[name] = found
        elif name == "lag":
            node.func.id = LAG
        elif name not in GIVEN and not hasattr(builtins, name):
            hint = _HINTS.get(name) or suggest(name, [*GIVEN, "lag"])
            raise InputError(f"The formula calls {name}(), which is not defined.{hint}")
        looks_up = getattr(node.func, "attr", "") in ("map", "replace", "isin")
        node.args = [self._visit_table(each, looks_up) for each in node.args]
        for keyword in node.keywords:
            self._visit_table(keyword, keyword.arg in ("knots", "levels", "bins"))
        return node

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        by_column = not names_in(node.slice).isdisjoint([*self.table.where, "Q"])
        node.value, node.slice = self._visit_table(node.value, by_column), self.visit(node.slice)
        return node

    def visit_Name(self, node: ast.Name) -> ast.AST:
        name = node.id
        if name in self.table.where or per_row(name, self.scope.get(name), self.rows):
            return self._column(name)
        if name in self.scope and not COLUMN.fullmatch(name):
            value = self.scope[name]
            mutable = isinstance(value, list | dict | set | np.ndarray | pd.Series)
            self.variables[name] = copy.deepcopy(value) if mutable else value
        elif name not in GIVEN and not hasattr(builtins, name):
            self.table.unknown(name)
        return node
