"""A Python expression in a formula, run by patsy, with what it learnt from the training rows."""

import ast
import builtins
import copy
import importlib
import re
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd
import patsy.builtins
from patsy import EvalEnvironment, EvalFactor, PatsyError, stateful_transform
from patsy.state import Standardize
from patsy.tokens import normalize_token_spacing

from penrrr.errors import InputError, suggest
from penrrr.formula.labels import decode, encode
from penrrr.formula.table import Table


class _Standardize(Standardize):
    """patsy's transform, without its Python loop over the rows."""

    def memorize_chunk(self, x: Any, *args: Any, **kwargs: Any) -> None:
        x = np.asarray(x, float).reshape(len(x), -1)
        before, mean = self.current_n, x.mean(0)
        if not before:
            self.current_mean, self.current_M2 = mean, np.zeros_like(mean)
        self.current_n: int = before + len(x)
        shift, share = mean - self.current_mean, len(x) / self.current_n
        self.current_M2 = self.current_M2 + ((x - mean) ** 2).sum(0) + shift**2 * before * share
        self.current_mean = self.current_mean + shift * share


_GIVEN: dict[str, Any] = {
    **{name: getattr(patsy.builtins, name) for name in patsy.builtins.__all__},
    **{name: getattr(np, name) for name in ("log", "log2", "log10", "log1p", "exp", "sqrt")},
    **dict.fromkeys(("standardize", "scale"), stateful_transform(_Standardize)),
    **{"np": np, "pd": pd, "_C": patsy.builtins.C, "_I": patsy.builtins.I},
}
_HINTS = {
    "offset": " Pass it as offset= instead.",
    "factor": " Write C() for a categorical term.",
    "poly": " Write x + I(x**2), or bs(x, df=4).",
}
_HANDLES_MISSING = re.compile(r"\b(fillna|nan_to_num|isnan|isna|notna|isnull|notnull)\(")
_Q = re.compile(r"""\bQ\((\d+|'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")\)""")


def python_tree(text: str) -> ast.expr:
    try:
        return ast.parse(text.replace("\n", " "), mode="eval").body
    except SyntaxError:
        raise InputError(
            f"{text!r} is neither a column nor Python code. Put unusual column names in backticks."
        ) from None


def quoted_name(node: ast.AST) -> str | None:
    """The name in Q("name")."""
    match node:
        case ast.Call(func=ast.Name(id="Q"), args=[ast.Constant(value=name)]):
            return str(name)
    return None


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


class _Binder(ast.NodeTransformer):
    """Renames the columns _0, _1..., and collects the caller's variables."""

    def __init__(self, table: Table, env: EvalEnvironment, rows: int | None) -> None:
        self.table, self.scope, self.rows = table, env.namespace, rows
        self.columns: list[str] = []
        self.variables: dict[str, Any] = {}

    def _column(self, name: str) -> ast.Name:
        if name not in self.columns:
            self.columns.append(name)
        return ast.Name(f"_{self.columns.index(name)}", ast.Load())

    def visit_Call(self, node: ast.Call) -> ast.AST:
        if (name := quoted_name(node)) is not None:
            return self._column(name)
        if not isinstance(node.func, ast.Name):
            node.func = self.visit(node.func)
        elif (name := node.func.id) in ("C", "I"):
            node.func.id = f"_{name}"
        elif callable(found := self.scope.get(name)):
            if found is not getattr(patsy.builtins, name, None):
                self.variables[name] = found
        elif name not in _GIVEN and not hasattr(builtins, name):
            hint = _HINTS.get(name) or suggest(name, _GIVEN)
            raise InputError(f"The formula calls {name}(), which is not defined.{hint}")
        rows = self.rows
        self.rows = None if getattr(node.func, "attr", "") in ("map", "replace", "isin") else rows
        node.args = [self.visit(each) for each in node.args]
        for (
            keyword
        ) in node.keywords:  # knots and look-up tables are not rows, whatever their length
            self.rows = None if keyword.arg in ("knots", "levels", "bins") else rows
            self.visit(keyword)
        self.rows = rows
        return node

    def visit_Name(self, node: ast.Name) -> ast.AST:
        name = node.id
        if name in self.table.where or per_row(name, self.scope.get(name), self.rows):
            return self._column(name)
        if name in self.scope:
            value = self.scope[name]
            mutable = isinstance(value, list | dict | set | np.ndarray | pd.Series)
            self.variables[name] = copy.deepcopy(value) if mutable else value
        elif name not in _GIVEN and not hasattr(builtins, name):
            self.table.unknown(name)
        return node

    def visit_Lambda(self, node: ast.AST) -> ast.AST:
        raise InputError("A formula cannot hold a lambda or a comprehension. Define a function.")

    visit_ListComp = visit_SetComp = visit_DictComp = visit_GeneratorExp = visit_Lambda


class Expression:
    """Code over the columns _0, _1..., and the values it took from the caller's scope."""

    def __init__(self, label: str, code: str, columns: list[str], variables: dict) -> None:
        self.label, self.code, self.columns, self.variables = label, code, columns, variables
        self.handles_missing = bool(_HANDLES_MISSING.search(code))
        self._factor, self._state = EvalFactor(code), dict[str, Any]()
        self._env = EvalEnvironment([variables, _GIVEN])
        self.passes: int = self._factor.memorize_passes_needed(self._state, self._env)

    @classmethod
    def read(cls, text: str, table: Table, env: EvalEnvironment, rows: int | None) -> "Expression":
        binder = _Binder(table, env, rows)
        code = ast.unparse(binder.visit(python_tree(text)))
        label = _Q.sub(lambda match: str(ast.literal_eval(match[1])), normalize_token_spacing(text))
        if not binder.columns:
            raise InputError(f"{label} uses no column of the data.")
        return cls(label, code, binder.columns, binder.variables)

    def fresh(self) -> "Expression":
        """A copy that has learnt nothing."""
        return Expression(self.label, self.code, self.columns, self.variables)

    @contextmanager
    def _running(self) -> Iterator[None]:
        try:
            with np.errstate(all="ignore"):  # NaN and inf are reported with their rows
                yield
        except Exception as error:  # the user's code may raise anything
            cause = error.__cause__ if isinstance(error, PatsyError) and error.__cause__ else error
            reason = f"{type(cause).__name__}: {cause}"
            if isinstance(cause, NotImplementedError) and "outermost knots" in reason:
                reason = (
                    "a value lies outside the range of the spline's knots. Fit with a wider "
                    "lower_bound= and upper_bound=, or use cr(), which extrapolates"
                )
            elif "^" in self.code:
                reason += ". A power is written ** rather than ^"
            raise InputError(f"{self.label} cannot be computed: {reason}.") from cause

    def _bind(self, inputs: list[pd.Series]) -> dict[str, pd.Series]:
        return {f"_{k}": values for k, values in enumerate(inputs)}

    def __call__(self, inputs: list[pd.Series]) -> Any:
        with self._running():
            return self._factor.eval(self._state, self._bind(inputs))

    def arguments(self, inputs: list[pd.Series]) -> Iterator[Any]:
        """What the innermost stateful transforms would learn from."""
        for name in sorted(self._state["pass_bins"][0]):
            call: Any = python_tree(self._state["memorize_code"][name])
            for argument in call.args[:1]:
                with self._running():
                    value = self._env.eval(ast.unparse(argument), "<formula>", self._bind(inputs))
                yield value

    def memorize(self, step: int, inputs: list[pd.Series]) -> None:
        with self._running():
            self._factor.memorize_chunk(self._state, step, self._bind(inputs))

    def finish(self, step: int) -> None:
        with self._running():
            self._factor.memorize_finish(self._state, step)
        for learnt in self._learnt():  # long doubles do not travel between machines
            for name, value in learnt.items():
                if isinstance(value, np.ndarray) and value.dtype == np.longdouble:
                    learnt[name] = value.astype(float)

    def _learnt(self) -> list[dict[str, Any]]:
        return [vars(transform) for transform in self._state["transforms"].values()]

    def _modules(self) -> dict[str, str]:
        return {k: v.__name__ for k, v in self.variables.items() if isinstance(v, ModuleType)}

    def __reduce__(self) -> tuple:
        modules = self._modules()
        values = {k: v for k, v in self.variables.items() if k not in modules}
        return _restore, (self.label, self.code, self.columns, values, modules, self._learnt())

    def to_state(self) -> dict[str, Any]:
        for transform in self._state["transforms"].values():
            if type(transform).__module__.split(".")[0] not in ("patsy", "penrrr"):
                raise InputError(
                    f"{self.label} cannot be saved: it uses a stateful transform that is not "
                    "patsy's own. Compute that column beforehand, or use pickle."
                )
        modules, functions, values = self._modules(), [], {}
        for name, value in self.variables.items():
            if callable(value):
                functions.append(name)
            elif name not in modules:
                try:
                    values[name] = encode(value)
                except InputError as error:
                    raise InputError(f"{self.label} uses the variable {name!r}. {error}") from None
        state = {"label": self.label, "code": self.code, "columns": self.columns}
        names = {"modules": modules, "functions": functions, "values": values}
        return state | names | {"learnt": encode(self._learnt())}

    @staticmethod
    def from_state(state: dict[str, Any], env: EvalEnvironment) -> "Expression":
        values = {name: decode(value) for name, value in state["values"].items()}
        for name in state["functions"]:
            values[name] = env.namespace.get(name)
            if not callable(values[name]):
                raise InputError(
                    f"The saved formula uses the function {name!r}, which is not defined here. "
                    "Define it before loading, or pass it in eval_env=."
                )
        learnt = decode(state["learnt"])
        label, code, columns = state["label"], state["code"], state["columns"]
        return _restore(label, code, columns, values, state["modules"], learnt)


def _restore(
    label: str, code: str, columns: list[str], values: dict, modules: dict, learnt: list[dict]
) -> Expression:
    try:
        imported = {name: importlib.import_module(module) for name, module in modules.items()}
    except ImportError as error:
        raise InputError(f"{label} needs the module {error.name!r}. Install it.") from None
    expression = Expression(label, code, columns, values | imported)
    for fresh, saved in zip(expression._learnt(), learnt):
        fresh.clear()
        fresh.update(saved)
    return expression
