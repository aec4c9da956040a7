"""The names that a formula may use without defining them, and those that a saved file may call."""

import ast
import builtins
import math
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
MODULES = {module.__name__: module for module in (np, pd, math, patsy)}


def _members(module: ModuleType, names: str) -> list[Any]:
    return [getattr(module, name) for name in names.split()]


#: Functions whose value in a row depends on that row alone.
_ROWWISE = [
    *(each for each in vars(np).values() if isinstance(each, np.ufunc) and not each.signature),
    *_members(np, "where clip round around nan_to_num sinc float64 float32 int64 int32"),
    *_members(pd, "isna isnull notna notnull to_numeric Timestamp Timedelta"),
    *_members(builtins, "abs round pow float int bool str"),
    *(each for each in GIVEN.values() if callable(each)),
]
_PURE = [
    *_ROWWISE,
    *_members(np, "array asarray column_stack digitize interp isin select take choose polyval"),
    *_members(np, "searchsorted ones zeros ones_like zeros_like full_like append vander"),
    *_members(np, "concatenate roll diff cumsum cumprod gradient datetime64 timedelta64"),
    *_members(np, "mean median std var min max sum quantile percentile ptp average"),
    *_members(np, "nanmean nanmedian nanstd nanmin nanmax nansum nanquantile nanpercentile"),
    *_members(pd, "concat cut qcut to_datetime to_timedelta Categorical Series"),
    *_members(math, "log log2 log10 log1p exp sqrt sin cos tan floor ceil"),
    *_members(builtins, "len min max sum"),
    *_members(patsy, "standardize scale"),
]
_ROWWISE_METHODS = frozenset(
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
# None of these takes the name of another method, as `agg`, `apply` and `transform` do.
_PURE_METHODS = (
    _ROWWISE_METHODS
    | LAGS
    | {"groupby", "mean", "median", "std", "var", "min", "max", "sum", "count", "quantile", "rank"}
    | {"cat", "codes", "index", "iloc", "loc", "split", "get", "reset_index", "droplevel", "T"}
    | {"combine_first", "sort_values"}
)
_UNSAFE_KEYWORDS = {None, "out", "engine", "win_type"}
_OPERATORS = (ast.BinOp, ast.UnaryOp, ast.Compare, ast.IfExp, ast.Constant, ast.keyword)
_CONTAINERS = (ast.List, ast.Tuple, ast.Set, ast.Dict, ast.Subscript, ast.Slice, ast.Starred)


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


def _among(value: Any, functions: list[Any]) -> bool:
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
        case ast.Attribute() if node.attr in _ROWWISE_METHODS:
            return [node.value]
        case ast.Call(func=func, args=args, keywords=keywords):
            function, operands = meaning(func, names), [*args, *(k.value for k in keywords)]
            if _among(function, _ROWWISE) or transform_class(function):
                return operands
            method = isinstance(func, ast.Attribute) and func.attr in _ROWWISE_METHODS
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


def forbidden(node: ast.AST, names: dict[str, Any], own: set[str]) -> str | None:
    """The first piece of code that an untrusted file may not run. ``own`` names are the user's."""
    children = [
        each for each in ast.iter_child_nodes(node) if isinstance(each, ast.expr | ast.keyword)
    ]
    value = meaning(node, names)
    match node:
        case ast.Name(id=name) if name in own:
            allowed = True
        case ast.Attribute(value=ast.Name(id=name)) if name in own and value is not None:
            allowed, children = not node.attr.startswith("_"), []
        case ast.Name() | ast.Attribute() if value is not None:
            plain = isinstance(node, ast.Name) and node.id in names
            data = (plain and not isinstance(value, ModuleType)) or isinstance(value, float)
            allowed, children = data or _among(value, [*_PURE, np.c_, np.r_]), []
        case ast.Name(id=name):
            allowed = name in names
        case ast.Call(func=ast.Attribute(value=owner, attr="apply" | "pipe"), args=[function]):
            allowed, children = callable(meaning(function, names)), [owner, *children[1:]]
        case ast.Attribute():
            allowed = node.attr in _PURE_METHODS
        case ast.keyword():
            allowed = node.arg not in _UNSAFE_KEYWORDS
        case ast.BinOp(op=ast.Pow() | ast.LShift()):  # 9**9**9 would never end
            inner = [each for child in children for each in ast.walk(child)]
            columns = any(name.startswith("_lag") for name in names_in(node)) or columns_in(node)
            large = any(isinstance(e, ast.Constant) and len(str(e.value)) > 3 for e in inner)
            nested = any(isinstance(e, ast.Pow) for e in inner)
            allowed = bool(columns) or not (large or nested)
        case _:
            allowed = isinstance(node, (ast.Call, *_OPERATORS, *_CONTAINERS))
    if not allowed:
        return f".{node.attr}" if isinstance(node, ast.Attribute) else ast.unparse(node)
    return next(filter(None, (forbidden(child, names, own) for child in children)), None)
