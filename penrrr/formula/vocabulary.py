"""The names that a formula may use without defining them, and which of them work row by row."""

import ast
import builtins
import importlib
import math
import re
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import patsy.builtins

from penrrr.errors import InputError
from penrrr.formula.internals import Standardize, transform_class


class Declared(NamedTuple):
    """What C() returns: values that the user declared categorical, with C()'s options."""

    data: Any
    contrast: Any = None
    levels: Any = None


def _declare(data: Any, contrast: Any = None, levels: Any = None) -> Declared:
    """C() itself. Where calls are nested, the outer one's options override the inner one's."""
    if not isinstance(data, Declared):
        return Declared(data, contrast, levels)
    inner = data
    return Declared(
        inner.data,
        inner.contrast if contrast is None else contrast,
        inner.levels if levels is None else levels,
    )


def _given_names() -> dict[str, Any]:
    names = {name: getattr(patsy.builtins, name) for name in patsy.builtins.__all__}
    del names["Q"]  # it is replaced by its column before the code runs
    for name in "log", "log2", "log10", "log1p", "exp", "sqrt":
        names[name] = getattr(np, name)
    names["standardize"] = names["scale"] = patsy.stateful_transform(Standardize)
    names["np"] = np
    names["pd"] = pd
    # The code calls C and I by these names, which no column or variable can hide.
    names["_C"] = _declare
    names["_I"] = patsy.builtins.I
    return names


#: The names that every formula has.
GIVEN = _given_names()
#: The modules that penrrr imports itself, so that a formula's use of them runs no further code.
LOADED_MODULES = {module.__name__: module for module in (np, pd, math, patsy)}
#: The name of a column in an expression's code: _0, _1 and so on.
COLUMN = re.compile(r"_\d+")
#: What the code calls lag(), unless the user has a function of that name.
LAG = "__lag__"
#: A call which shows that the code is meant to see missing values.
HANDLES_MISSING = re.compile(r"\b(fillna|nan_to_num|isnan|isna|notna|isnull|notnull)\(")


def import_module(name: str, label: str) -> ModuleType:
    """The module of that name, which the expression `label` needs."""
    if name in LOADED_MODULES:
        return LOADED_MODULES[name]
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise InputError(f"{label} needs the module {error.name!r}. Install it.") from None


def members(module: ModuleType, names: str) -> list[Any]:
    """The module's members of these names, which are separated by spaces."""
    return [getattr(module, name) for name in names.split()]


#: Functions whose value in a row depends on that row alone.
ROWWISE = [
    # A ufunc with a signature, such as matmul, combines whole axes.
    *(each for each in vars(np).values() if isinstance(each, np.ufunc) and not each.signature),
    *members(np, "where clip round around nan_to_num sinc float64 float32 int64 int32"),
    *members(pd, "isna isnull notna notnull to_numeric Timestamp Timedelta"),
    *members(builtins, "abs round pow float int bool str"),
    *(each for each in GIVEN.values() if callable(each)),
]
#: Methods and attributes of a Series whose value in a row depends on that row alone.
ROWWISE_METHODS = frozenset(
    """abs round clip where mask between isin map replace astype fillna isna isnull notna notnull
    add sub mul div truediv floordiv mod pow eq ne lt le gt ge values to_numpy
    str lower upper title strip lstrip rstrip startswith endswith contains len slice
    dt year quarter month day hour minute second dayofweek day_of_week weekday dayofyear
    day_of_year days total_seconds month_name day_name""".split()  # noqa: SIM905
)
#: Methods that read a row's neighbours.
LAGS = frozenset(
    """shift diff pct_change rolling ewm expanding cumsum cumprod cummin cummax cumcount ffill
    bfill interpolate""".split()  # noqa: SIM905
)
#: Methods that number the rows or their values. On trial they would pass for a lag.
NUMBERINGS = frozenset({"factorize", "ngroup", "duplicated"})


def meaning(node: ast.AST, names: dict[str, Any]) -> Any:
    """What a name, or a module's member, stands for; None for any other node. Nothing is run."""
    if isinstance(node, ast.Name):
        for scope in names, GIVEN, vars(builtins):
            if node.id in scope:
                return scope[node.id]
    if isinstance(node, ast.Attribute):
        owner = meaning(node.value, names)
        if isinstance(owner, ModuleType):
            return vars(owner).get(node.attr)  # getattr could run the module's own code
    return None


def names_in(node: ast.AST) -> set[str]:
    """Every name in some code."""
    return {each.id for each in ast.walk(node) if isinstance(each, ast.Name)}


def columns_in(node: ast.AST) -> list[int]:
    """The numbers of the columns _0, _1... that some code reads."""
    return sorted(int(name[1:]) for name in names_in(node) if COLUMN.fullmatch(name))


def among(value: Any, functions: list[Any]) -> bool:
    """Whether a value is one of these. `in` would compare an array by its elements."""
    return any(value is each for each in functions)


def row_operands(node: ast.AST, names: dict[str, Any]) -> list[ast.expr] | None:
    """The operands that a node combines row by row, or None if it is not known to."""
    match node:
        case ast.Constant() | ast.Name():
            return []
        case ast.UnaryOp():
            return [node.operand]
        case ast.BinOp() if not isinstance(node.op, ast.MatMult):
            return [node.left, node.right]
        case ast.Compare() if not any(isinstance(op, ast.In | ast.NotIn) for op in node.ops):
            return [node.left, *node.comparators]
        case ast.Attribute() if meaning(node, names) is not None:
            return []
        case ast.Attribute() if node.attr in ROWWISE_METHODS:
            return [node.value]
        case ast.Call():
            arguments = [*node.args, *(keyword.value for keyword in node.keywords)]
            function = meaning(node.func, names)
            if among(function, ROWWISE) or transform_class(function):
                return arguments
            if function is None and _calls_rowwise_method(node):
                return [node.func, *arguments]
    return None


def _calls_rowwise_method(call: ast.Call) -> bool:
    if not isinstance(call.func, ast.Attribute) or call.func.attr not in ROWWISE_METHODS:
        return False
    if call.func.attr in ("isin", "map") and any(map(columns_in, call.args)):
        return False  # a.isin(b) searches the whole of the column b
    return all(keyword.arg != "method" for keyword in call.keywords)  # fillna(method=) is a lag


def subexpressions(node: ast.expr) -> list[ast.expr]:
    """The expressions directly within a node, with the values of its keyword arguments."""
    found = []
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.keyword):
            found.append(child.value)
        elif isinstance(child, ast.expr):
            found.append(child)
    return found
