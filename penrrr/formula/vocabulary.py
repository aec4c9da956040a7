"""The names that a formula may use without defining them, and which of them work row by row."""

import ast
import builtins
import re
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import patsy.builtins

from penrrr.formula.internals import Standardize, transform_class


class Declared(NamedTuple):
    """What C() returns."""

    data: Any
    contrast: Any = None
    levels: Any = None


def _declare(data: Any, contrast: Any = None, levels: Any = None) -> Declared:
    if isinstance(data, Declared):
        contrast = data.contrast if contrast is None else contrast
        data, levels = data.data, data.levels if levels is None else levels
    return Declared(data, contrast, levels)


GIVEN: dict[str, Any] = {
    **{name: getattr(patsy.builtins, name) for name in patsy.builtins.__all__ if name != "Q"},
    **{name: getattr(np, name) for name in ("log", "log2", "log10", "log1p", "exp", "sqrt")},
    **dict.fromkeys(("standardize", "scale"), patsy.stateful_transform(Standardize)),
    # The code calls C and I by these names, which no column or variable can hide.
    **{"np": np, "pd": pd, "_C": _declare, "_I": patsy.builtins.I},
}
COLUMN = re.compile(r"_\d+")
LAG = "__lag__"  # what the code calls lag(), unless the user has a function of that name
HANDLES_MISSING = re.compile(r"\b(fillna|nan_to_num|isnan|isna|notna|isnull|notnull)\(")


def members(module: ModuleType, names: str) -> list[Any]:
    return [getattr(module, name) for name in names.split()]


#: Functions whose value in a row depends on that row alone.
ROWWISE = [
    *(each for each in vars(np).values() if isinstance(each, np.ufunc) and not each.signature),
    *members(np, "where clip round around nan_to_num sinc float64 float32 int64 int32"),
    *members(pd, "isna isnull notna notnull to_numeric Timestamp Timedelta"),
    *members(builtins, "abs round pow float int bool str"),
    *(each for each in GIVEN.values() if callable(each)),
]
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
#: Those that look like a lag on trial, but number the rows or their values.
NUMBERINGS = frozenset({"factorize", "ngroup", "duplicated"})


def meaning(node: ast.AST, names: dict[str, Any]) -> Any:
    """What a name, or a module's member, stands for; None for any other node. Nothing is run."""
    if isinstance(node, ast.Name):
        return names.get(node.id, GIVEN.get(node.id, vars(builtins).get(node.id)))
    if isinstance(node, ast.Attribute):
        owner = meaning(node.value, names)
        return vars(owner).get(node.attr) if isinstance(owner, ModuleType) else None
    return None


def names_in(node: ast.AST) -> set[str]:
    return {each.id for each in ast.walk(node) if isinstance(each, ast.Name)}


def columns_in(node: ast.AST) -> list[int]:
    """The numbers of the columns _0, _1... that some code reads."""
    return sorted(int(name[1:]) for name in names_in(node) if COLUMN.fullmatch(name))


def among(value: Any, functions: list[Any]) -> bool:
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
        case ast.Call(func=func, args=args, keywords=keywords):
            function, operands = meaning(func, names), [*args, *(k.value for k in keywords)]
            if among(function, ROWWISE) or transform_class(function):
                return operands
            method = isinstance(func, ast.Attribute) and func.attr in ROWWISE_METHODS
            # a.isin(b) searches the whole of b, and fillna(method=) is a lag.
            searches = getattr(func, "attr", "") in ("isin", "map") and any(map(columns_in, args))
            if (
                function is None
                and method
                and not searches
                and all(k.arg != "method" for k in keywords)
            ):
                return [func, *operands]
    return None
