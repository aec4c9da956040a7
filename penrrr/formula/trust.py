"""What a saved file may run without `trusted=True`."""

import ast
import builtins
import math
import re
from contextlib import suppress
from types import ModuleType
from typing import Any, NoReturn

import numpy as np
import pandas as pd
import patsy

from penrrr.errors import InputError
from penrrr.formula.binding import python_tree
from penrrr.formula.vocabulary import (
    COLUMN,
    LAG,
    LAGS,
    ROWWISE,
    ROWWISE_METHODS,
    among,
    columns_in,
    meaning,
    members,
    names_in,
)

MODULES = {module.__name__: module for module in (np, pd, math, patsy)}
_PURE = [
    *ROWWISE,
    *members(np, "array asarray column_stack digitize interp isin select take choose polyval"),
    *members(np, "searchsorted ones zeros ones_like zeros_like full_like append vander"),
    *members(np, "concatenate roll diff cumsum cumprod gradient datetime64 timedelta64"),
    *members(np, "mean median std var min max sum quantile percentile ptp average"),
    *members(np, "nanmean nanmedian nanstd nanmin nanmax nansum nanquantile nanpercentile"),
    *members(pd, "concat cut qcut to_datetime to_timedelta Categorical Series"),
    *members(math, "log log2 log10 log1p exp sqrt sin cos tan floor ceil"),
    *members(builtins, "len min max sum"),
    *members(patsy, "standardize scale"),
]
# None of these takes the name of another method, as `agg`, `apply` and `transform` do.
_PURE_METHODS = (
    ROWWISE_METHODS
    | LAGS
    | {"groupby", "mean", "median", "std", "var", "min", "max", "sum", "count", "quantile", "rank"}
    | {"cat", "codes", "index", "iloc", "loc", "split", "get", "reset_index", "droplevel", "T"}
    | {"combine_first", "sort_values"}
)
_UNSAFE_KEYWORDS = {None, "out", "engine", "win_type"}
_OPERATORS = (ast.BinOp, ast.UnaryOp, ast.Compare, ast.IfExp, ast.Constant, ast.keyword)
_CONTAINERS = (ast.List, ast.Tuple, ast.Set, ast.Dict, ast.Subscript, ast.Slice, ast.Starred)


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
            allowed, children = data or among(value, [*_PURE, np.c_, np.r_]), []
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


def shows(label: str, code: str, columns: list[str]) -> bool:
    """Whether ``label`` reads as ``code`` over these columns."""
    tree = python_tree(code)
    for node in ast.walk(tree):
        if isinstance(node, ast.Name) and COLUMN.fullmatch(node.id):
            node.id = columns[int(node.id[1:])]
        elif isinstance(node, ast.Name) and node.id in ("_C", "_I", LAG):
            node.id = node.id.strip("_")
    # Odd names are no Python, so the second reading gives them plain ones, alike on both sides.
    for odd in [], sorted(columns, key=len, reverse=True):
        texts = [label, ast.unparse(tree)]
        for k, name in enumerate(odd):
            texts = [re.sub(rf"(?<!\w){re.escape(name)}(?!\w)", f"column{k}_", t) for t in texts]
        with suppress(InputError):
            if len({ast.dump(python_tree(text)) for text in texts}) == 1:
                return True
    return False


def refuse(label: str, what: str) -> NoReturn:
    raise InputError(
        f"The saved term {label} uses {what}, which is not on the list of what a file may run. "
        "Give load your own functions and modules in eval_env=, or pass trusted=True if you trust "
        "the file."
    )
