"""What the formula of a saved file may do without `trusted=True`.

It may import nothing, it may run only code from the lists below or from the user's `eval_env`, and
the code that runs must be the code that the summary shows.
"""

import ast
import builtins
import math
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from types import ModuleType
from typing import Any, NamedTuple, NoReturn

import numpy as np
import pandas as pd

from penrrr.errors import InputError
from penrrr.formula.binding import python_tree
from penrrr.formula.program import WHOLE_FRAME_PREFIX, Program
from penrrr.formula.terms import Terms
from penrrr.formula.vocabulary import (
    COLUMN,
    LAG,
    LAGS,
    LOADED_MODULES,
    ROWWISE,
    ROWWISE_METHODS,
    among,
    columns_in,
    import_module,
    meaning,
    members,
    names_in,
)

#: Functions, and numpy's two indexers, that compute a value and do nothing else.
_PURE = [
    *ROWWISE,
    *members(np, "array asarray column_stack digitize interp isin select take choose polyval"),
    *members(np, "searchsorted ones zeros ones_like zeros_like full_like append vander"),
    *members(np, "concatenate roll diff cumsum cumprod gradient datetime64 timedelta64"),
    *members(np, "mean median std var min max sum quantile percentile ptp average"),
    *members(np, "nanmean nanmedian nanstd nanmin nanmax nansum nanquantile nanpercentile"),
    *members(np, "c_ r_"),
    *members(pd, "concat cut qcut to_datetime to_timedelta Categorical Series"),
    *members(math, "log log2 log10 log1p exp sqrt sin cos tan floor ceil"),
    *members(builtins, "len min max sum"),
    *members(LOADED_MODULES["patsy"], "standardize scale"),
]
#: None of these takes the name of another method, as `agg`, `apply` and `transform` do.
_PURE_METHODS = (
    ROWWISE_METHODS
    | LAGS
    | {"groupby", "mean", "median", "std", "var", "min", "max", "sum", "count", "quantile", "rank"}
    | {"cat", "codes", "index", "iloc", "loc", "split", "get", "reset_index", "droplevel", "T"}
    | {"combine_first", "sort_values"}
)
#: These write to an array or choose code to run. None is the name that ast gives to `**options`.
_UNSAFE_KEYWORDS = {None, "out", "engine", "win_type"}
#: Syntax that is harmless if all its parts are.
_HARMLESS_SYNTAX = (
    ast.Call,
    ast.BinOp,
    ast.UnaryOp,
    ast.Compare,
    ast.IfExp,
    ast.Constant,
    ast.List,
    ast.Tuple,
    ast.Set,
    ast.Dict,
    ast.Subscript,
    ast.Slice,
    ast.Starred,
)
_LONGEST_NUMBER_IN_A_POWER = 3  # in characters; 999**999 is still computed at once


class Imports(NamedTuple):
    """The functions and modules that an expression names."""

    values: dict[str, Any]  # by their names in the code
    users_own: set[str]  # the names of those that the user gave, and so vouches for


@dataclass(frozen=True)
class Sandbox:
    """The checks on a file's formula. A trusted file passes them all."""

    env: Mapping[str, Any]  # the user's own functions and modules
    trusted: bool

    def look_up(self, label: str, functions: list[str], modules: dict[str, str]) -> Imports:
        """Find an expression's functions and modules. `modules` maps names to those to import."""
        users_own = {*functions, *modules} & self.env.keys()
        # numpy and its like are held to the lists even if the user passes them.
        users_own -= {name for name, module in modules.items() if module in LOADED_MODULES}
        for name in functions:
            if not callable(self.env.get(name)):
                raise InputError(
                    f"The saved formula uses the function {name!r}, which is not defined here. "
                    f"Pass it to load as eval_env={{{name!r}: {name}}}."
                )
        values = {name: self.env[name] for name in users_own}
        for name, module in modules.items():
            if name in users_own:
                continue
            if not self.trusted and module not in LOADED_MODULES:
                _refuse(label, f"the module {module!r}")
            values[name] = import_module(module, label)
        return Imports(values, users_own)

    def check_code(self, label: str, program: Program, users_own: set[str]) -> None:
        """Raise InputError if a program has any code that is not allowed."""
        if self.trusted:
            return
        inputs = dict.fromkeys([*program.sources, *program.whole_frame_parts])
        names = inputs | program.names
        for tree in program.tree, *program.whole_frame_parts.values():
            piece = _first_forbidden(tree, names, users_own)
            if piece is not None:
                _refuse(label, repr(piece))

    def check_label(self, label: str, code: str, columns: list[str]) -> None:
        """Raise ValueError unless an expression's label reads as its code over these columns."""
        if not self.trusted and not _label_shows_code(label, code, columns):
            raise ValueError(f"the code of {label} is not what its name shows")

    def check_formula(self, formula: str, x: Terms) -> None:
        """Raise ValueError unless the formula, and the terms' names, show each expression."""
        if self.trusted:
            return
        codes = {
            label: factor.expression.code
            for label, factor in x.factors.items()
            if factor.expression
        }
        bare_formula = _bare(formula)
        for label, code in codes.items():
            if not _text_shows_label(bare_formula, label, code):
                raise ValueError(f"its formula does not show the term {label}")
        name_of_each_lag = (name for name, length in x.lag_spans for _ in range(length))
        for name, term in zip(name_of_each_lag, x.terms):
            for label in term:
                if label in codes and not _text_shows_label(_bare(name), label, codes[label]):
                    raise ValueError(f"the term {name} is not what its name shows")


def _refuse(label: str, what: str) -> NoReturn:
    raise InputError(
        f"The saved term {label} uses {what}, which is not on the list of what a file may run. "
        "Give load your own functions and modules in eval_env=, or pass trusted=True if you trust "
        "the file."
    )


# What may run


def _first_forbidden(node: ast.AST, names: dict[str, Any], users_own: set[str]) -> str | None:
    """The text of the first piece of code that is not allowed, or None if all of it is."""
    if not _is_allowed(node, names, users_own):
        return f".{node.attr}" if isinstance(node, ast.Attribute) else ast.unparse(node)
    for part in _parts_to_check(node, names):
        piece = _first_forbidden(part, names, users_own)
        if piece is not None:
            return piece
    return None


def _is_allowed(node: ast.AST, names: dict[str, Any], users_own: set[str]) -> bool:
    """Whether one node is allowed, provided that its `_parts_to_check` are."""
    value = meaning(node, names)
    match node:
        case ast.Name(id=name) if name in users_own:
            return True
        case ast.Attribute(value=ast.Name(id=name)) if name in users_own and value is not None:
            return not node.attr.startswith("_")  # a public member of the user's own module
        case ast.Name(id=name) if name in names and not isinstance(value, ModuleType):
            return True  # an input, a transform or a saved value
        case ast.Name() | ast.Attribute() if value is not None:
            return isinstance(value, float) or among(value, _PURE)  # np.pi is a float
        case ast.Name():
            return False
        case ast.Call(func=ast.Attribute(attr="apply" | "pipe"), args=[function]):
            return callable(meaning(function, names))  # text there would name any method
        case ast.Attribute():
            return node.attr in _PURE_METHODS
        case ast.keyword():
            return node.arg not in _UNSAFE_KEYWORDS
        case ast.BinOp(op=ast.Pow() | ast.LShift()):
            return _is_modest_power(node)
    return isinstance(node, _HARMLESS_SYNTAX)


def _parts_to_check(node: ast.AST, names: dict[str, Any]) -> list[ast.AST]:
    """The nodes within an allowed node that must be allowed in their turn."""
    match node:
        case ast.Attribute() if meaning(node, names) is not None:
            return []  # a module's member is judged as a whole
        case ast.Call(func=ast.Attribute(value=owner, attr="apply" | "pipe"), args=[function]):
            return [owner, function, *node.keywords]
    children = ast.iter_child_nodes(node)
    return [child for child in children if isinstance(child, ast.expr | ast.keyword)]


def _is_modest_power(node: ast.BinOp) -> bool:
    """Whether a power or a shift ends soon. Of Python's integers, 9**9**9 would not."""
    reads_a_part = any(name.startswith(WHOLE_FRAME_PREFIX) for name in names_in(node))
    if reads_a_part or columns_in(node):  # arrays hold numbers of a fixed size
        return True
    for inner in [*ast.walk(node.left), *ast.walk(node.right)]:
        if isinstance(inner, ast.Pow):
            return False
        if isinstance(inner, ast.Constant) and len(str(inner.value)) > _LONGEST_NUMBER_IN_A_POWER:
            return False
    return True


# Whether what runs is what is shown


def _label_shows_code(label: str, code: str, columns: list[str]) -> bool:
    tree = python_tree(code)
    for node in ast.walk(tree):
        if isinstance(node, ast.Name) and COLUMN.fullmatch(node.id):
            node.id = columns[int(node.id[1:])]
        elif isinstance(node, ast.Name) and node.id in ("_C", "_I", LAG):
            node.id = node.id.strip("_")
    text = ast.unparse(tree)
    if _is_same_code(label, text):
        return True
    # A column's name need not be Python, so try again with plain names on both sides.
    return _is_same_code(_with_plain_names(label, columns), _with_plain_names(text, columns))


def _is_same_code(one: str, other: str) -> bool:
    with suppress(InputError):  # either may be no Python
        return ast.dump(python_tree(one)) == ast.dump(python_tree(other))
    return False


def _with_plain_names(text: str, columns: list[str]) -> str:
    longest_first = sorted(columns, key=len, reverse=True)  # one name may hold another
    for k, name in enumerate(longest_first):
        text = re.sub(rf"(?<!\w){re.escape(name)}(?!\w)", f"column{k}_", text)
    return text


def _text_shows_label(bare_text: str, label: str, code: str) -> bool:
    """Whether an expression's label occurs in a formula or a term's name, given as `_bare`."""
    if LAG not in code:
        return _bare(label) in bare_text
    # Where the label has one lag, the text may have a range or a variable.
    return all(piece in bare_text for piece in re.split(r"\d+", _bare(label)))


def _bare(text: str) -> str:
    """Text without its spaces, brackets and quoting."""
    return re.sub(r"""\bQ(?=\s*\()|[\s`'"()\\]""", "", text)
