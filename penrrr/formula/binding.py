"""An expression's text to code: which of its names are columns, and what the others stand for."""

import ast
import builtins
import copy
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import patsy.builtins

from penrrr.errors import InputError, suggest
from penrrr.formula.internals import spaced
from penrrr.formula.vocabulary import COLUMN, GIVEN, LAG, names_in
from penrrr.tables.table import Table

# What to say of R's functions, which a formula here does not have.
_HINTS = {
    "offset": " Pass it as offset= instead.",
    "factor": " Write C() for a categorical term.",
    "poly": " Write x + I(x**2), or bs(x, df=4).",
}
_Q_CALL = re.compile(r"""\bQ\((\d+|'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")\)""")
# Syntax that makes names of its own, which could be mistaken for columns.
_MAKES_NAMES = (
    ast.Lambda,
    ast.ListComp,
    ast.SetComp,
    ast.DictComp,
    ast.GeneratorExp,
    ast.NamedExpr,
)
# The arguments of these methods, and these keywords, are look-up tables or knots. They hold no
# value for each row, even if they happen to be as long as the data.
_LOOKUP_METHODS = ("map", "replace", "isin")
_LOOKUP_KEYWORDS = ("knots", "levels", "bins")

_Array = np.ndarray | pd.Series | pd.DataFrame | pd.Index | pd.api.extensions.ExtensionArray


def python_tree(text: str) -> ast.expr:
    """The syntax tree of a Python expression."""
    try:
        return ast.parse(text.replace("\n", " "), mode="eval").body
    except (SyntaxError, ValueError):
        raise InputError(
            f"{text!r} is neither a column nor Python code. Put unusual column names in backticks."
        ) from None


def run(node: ast.expr, names: Mapping[str, Any]) -> Any:
    """The value of an expression, which sees ``names`` and what every formula is given."""
    code = compile(ast.fix_missing_locations(ast.Expression(node)), "<formula>", "eval")
    with np.errstate(all="ignore"):  # NaN and inf are reported with their rows
        return eval(code, {**GIVEN, **names})


def label_of(text: str) -> str:
    """An expression as output shows it: evenly spaced, with plain column names."""
    return _Q_CALL.sub(lambda match: str(ast.literal_eval(match[1])), spaced(text))


def quoted_name(node: ast.AST) -> str | None:
    """The name in Q("name"), and None for any other node."""
    match node:
        case ast.Call(func=ast.Name(id="Q"), args=[ast.Constant(value=name)]):
            return str(name)
    return None


def is_summary(value: Any, rows: int | None) -> bool:
    """Whether a value is plain data with no entry for each of so many rows."""
    if isinstance(value, list | tuple | set | dict | range):
        members = value.values() if isinstance(value, dict) else value
        return len(value) != rows and all(is_summary(member, rows) for member in members)
    if isinstance(value, _Array):
        return rows not in value.shape
    return pd.api.types.is_scalar(value)


def per_row(name: str, value: Any, rows: int | None) -> bool:
    """Whether a variable of the caller's is a vector with a value for each of so many rows.

    Raises if it holds several such vectors. Where ``rows`` is None, nothing counts as one.
    """
    if rows is None or not _has_rows(value, rows):
        return False
    if isinstance(value, dict) or np.ndim(value) > 1:
        raise InputError(
            f"The formula takes rows from the variable {name!r}. A matrix enters a formula only "
            "by its bare name. Give what you need a name of its own, or put its columns in data."
        )
    return True


def _has_rows(value: Any, rows: int) -> bool:
    if isinstance(value, dict):
        return any(_has_rows(member, rows) for member in value.values())
    if isinstance(value, list | tuple | range):
        return len(value) == rows
    if isinstance(value, pd.Series):  # one of another length may still have every label
        return True
    shape = getattr(value, "shape", None)
    return isinstance(shape, tuple) and shape[:1] == (rows,)


def from_scope(node: ast.expr, table: Table, scope: Mapping[str, Any]) -> Any:
    """The value of code that reads the caller's variables and no column; otherwise None."""
    names = names_in(node)
    variables = {name: scope[name] for name in names if name in scope}
    reads_a_column = "Q" in names or not names.isdisjoint(table.where)
    if not variables or reads_a_column:
        return None
    try:
        return run(node, variables)
    except Exception:  # it fails again, and is reported, as part of the whole expression
        return None


class Binder(ast.NodeTransformer):
    """Renames the columns _0, _1..., and collects what the code takes from the caller's scope.

    ``rows`` is the length by which a variable counts as a column, or None if none may.
    """

    def __init__(self, table: Table, scope: Mapping[str, Any], rows: int | None) -> None:
        self._table = table
        self._scope = scope
        self._rows = rows
        #: The columns that the code reads. Column j is renamed _j.
        self.columns: list[str] = []
        #: The caller's functions and values that the code uses, by name.
        self.variables: dict[str, Any] = {}
        #: The values of the parts of the code that read only the caller's variables, by their code.
        self.constants: dict[str, Any] = {}

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, _MAKES_NAMES):
            raise InputError(
                "A formula cannot hold a lambda, a comprehension or :=. Define a function."
            )
        if isinstance(node, ast.Call | ast.Attribute | ast.Subscript):
            # Of raw.mean() the model keeps the number, and not the vector.
            value = from_scope(node, self._table, self._scope)
            if value is not None and self._is_constant(value):
                self.constants[ast.unparse(node)] = copy.deepcopy(value)
                return node
        return super().visit(node)

    def _is_constant(self, value: Any) -> bool:
        if self._rows is not None and isinstance(value, pd.Series | pd.DataFrame):
            return False  # whatever its length, it would be matched to the rows by label
        return is_summary(value, self._rows)

    def _column(self, name: str) -> ast.Name:
        """The node that stands for this column."""
        if name not in self.columns:
            self.columns.append(name)
        return ast.Name(f"_{self.columns.index(name)}", ast.Load())

    def _visit_operand(self, node: Any, is_lookup: bool) -> Any:
        """Visit a node. Within a look-up table, no variable counts as a column."""
        if not is_lookup:
            return self.visit(node)
        rows = self._rows
        self._rows = None
        visited = self.visit(node)
        self._rows = rows
        return visited

    def visit_Call(self, node: ast.Call) -> ast.AST:
        name = quoted_name(node)
        if name is not None:
            return self._column(name)
        if isinstance(node.func, ast.Name):
            node.func.id = self._bind_function(node.func.id)
        else:
            node.func = self.visit(node.func)
        looks_up = isinstance(node.func, ast.Attribute) and node.func.attr in _LOOKUP_METHODS
        node.args = [self._visit_operand(argument, looks_up) for argument in node.args]
        node.keywords = [
            self._visit_operand(keyword, keyword.arg in _LOOKUP_KEYWORDS)
            for keyword in node.keywords
        ]
        return node

    def _bind_function(self, name: str) -> str:
        """The name by which the code is to call this function."""
        if name in ("C", "I"):  # these are always ours, even if the caller has a variable C
            return f"_{name}"
        own = self._scope.get(name)
        if callable(own):
            is_standard = own is GIVEN.get(name) or own is getattr(patsy.builtins, name, None)
            if not is_standard:
                self.variables[name] = own
            return name
        if name == "lag":
            return LAG
        if not _is_predefined(name):
            hint = _HINTS.get(name) or suggest(name, [*GIVEN, "lag"])
            raise InputError(f"The formula calls {name}(), which is not defined.{hint}")
        return name

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        # In means[site], which is indexed by a column, `means` is a look-up table.
        indexed_by_column = not names_in(node.slice).isdisjoint([*self._table.where, "Q"])
        node.value = self._visit_operand(node.value, indexed_by_column)
        node.slice = self.visit(node.slice)
        return node

    def visit_Name(self, node: ast.Name) -> ast.AST:
        name = node.id
        if name in self._table.where or per_row(name, self._scope.get(name), self._rows):
            return self._column(name)
        if name in self._scope and not COLUMN.fullmatch(name):
            value = self._scope[name]
            is_mutable = isinstance(value, list | dict | set | np.ndarray | pd.Series)
            self.variables[name] = copy.deepcopy(value) if is_mutable else value
        elif not _is_predefined(name):
            self._table.refuse_unknown(name)
        return node


def _is_predefined(name: str) -> bool:
    return name in GIVEN or hasattr(builtins, name)
