"""A Python expression in a formula, with what it learnt from the training rows.

It is computed in one order. First come the parts that look beyond their row, on the whole frame:
a number such as ``a.mean()`` becomes a constant, and a shift becomes one more input. Then rows are
dropped. Then the stateful transforms learn from the rows that remain.
"""

import ast
import importlib
import re
from collections.abc import Callable, Iterator, Mapping, Sized
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, fields
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd

from penrrr.errors import InputError
from penrrr.formula import internals
from penrrr.formula.binding import Binder, is_summary, label_of, python_tree, run
from penrrr.formula.labels import decode, encode
from penrrr.formula.lags import push_lags, read_input, source_of
from penrrr.formula.reach import ALL, NEIGHBOURS, ROW, find_reach
from penrrr.formula.transforms import Transform
from penrrr.formula.trust import MODULES, forbidden, refuse, shows
from penrrr.formula.vocabulary import (
    HANDLES_MISSING,
    LAGS,
    NUMBERINGS,
    Declared,
    columns_in,
    meaning,
    names_in,
    row_operands,
)
from penrrr.tables import checks
from penrrr.tables.table import Table

_MAKES_TEXT = re.compile(r"""\((str|'str'|'string'|'.*'\.format)\)""")
Inputs = dict[str, Any]  # Series, or frames for several columns, under their names in the code


def _labelled(values: Any, index: pd.Index, align: bool = False) -> Any:
    """A value per row as a Series or frame over ``index``; with ``align``, as pandas assigns it."""
    if align and isinstance(values, pd.Series | pd.DataFrame):
        labels = values.index
        if not labels.equals(index) and labels.is_unique and labels.isin(index).all():
            return values.reindex(index)
    if np.ndim(values) not in (1, 2) or len(values) != len(index):
        raise InputError("it must give one value, or one row, per row of the data")
    return (pd.Series if np.ndim(values) == 1 else pd.DataFrame)(values).set_axis(index)


def present(values: Any) -> np.ndarray:
    found = values.notna().to_numpy()
    return found if found.ndim == 1 else found.all(1)


def _as_integers(values: Any) -> Any:
    whole = isinstance(values, pd.Series) and values.dtype.kind == "f" and (values % 1 == 0).all()
    return values.astype(np.int64) if whole else values


def _parts(node: ast.expr) -> list[ast.expr]:
    children = (c.value if isinstance(c, ast.keyword) else c for c in ast.iter_child_nodes(node))
    return [child for child in children if isinstance(child, ast.expr)]


def _rewrite(node: Any, replace: Callable[[ast.expr], ast.expr | None]) -> Any:
    """Put what ``replace`` gives in place of the outermost nodes for which it gives anything."""

    class Rewriter(ast.NodeTransformer):
        def visit(self, node: ast.AST) -> Any:
            return (isinstance(node, ast.expr) and replace(node)) or self.generic_visit(node)

    return Rewriter().visit(node)


@dataclass(eq=False)
class Expression:
    """Code over the columns _0, _1..., and all that it needs beside them."""

    label: str
    code: str
    columns: list[str]
    variables: dict[str, Any]  # from the caller's scope
    constants: dict[str, Any] = field(default_factory=dict)  # parts fixed at the fit, by their code
    reach: str | None = None  # None until `survey` has seen the rows
    distinct: int | None = None  # the most different values in one of its columns, if counted
    categories: dict[str, pd.Index] = field(default_factory=dict)  # of inputs, if it uses .cat

    def __post_init__(self) -> None:
        self.handles_missing = bool(HANDLES_MISSING.search(self.code))
        self._prepare()
        if self.reach is None and self._is_rowwise(self._tree):
            self.reach = ROW

    @classmethod
    def read(cls, text: str, table: Table, scope: Mapping, rows: int | None) -> "Expression":
        binder = Binder(table, scope, rows)
        code, label = ast.unparse(binder.visit(python_tree(text))), label_of(text)
        if not binder.columns:
            raise InputError(f"{label} uses no column of the data.")
        return cls(label, code, binder.columns, binder.variables, binder.constants)

    def fresh(self) -> "Expression":
        """A copy that has learnt nothing."""
        return Expression(self.label, self.code, self.columns, self.variables, dict(self.constants))

    def _prepare(self) -> None:
        """Make the tree that runs, in which constants, transforms and lags have names."""
        names = self._names = dict(self.variables)
        needed: dict[str, Any] = {}

        def name(stem: str, value: Any, held: dict[str, Any] = names) -> ast.Name:
            held[key := f"_{stem}{len(held)}"] = value
            return ast.Name(key, ast.Load())

        def constant(node: ast.expr) -> ast.expr | None:
            code = ast.unparse(node) if self.constants else ""
            if code not in self.constants:
                return None
            needed[code] = self.constants[code]
            return name("constant", needed[code])

        def lag(node: ast.expr) -> ast.expr | None:
            rowwise = node in self._transforms or row_operands(node, names) is not None
            whole = not rowwise and columns_in(node)
            return name("lag", node, self._lags) if whole else None

        tree = push_lags(_rewrite(python_tree(self.code), constant), len(self.columns))
        used, self.constants = names_in(tree), needed
        self.variables = {key: value for key, value in self.variables.items() if key in used}
        self._read = {k: source_of(k, self.columns) for k in columns_in(tree)}
        self.sources = list(self._read.values())  # each input's column and lag
        # What comes out of a look-up table has the table's labels, and not the rows'.
        self._aligns = not any(isinstance(each, pd.Series) for each in self._held().values())
        calls = [node for node in ast.walk(tree) if isinstance(node, ast.Call)]
        self._transforms: dict[ast.Call, Transform] = {}
        for call in sorted(calls, key=lambda call: call.col_offset):
            if kind := internals.transform_class(meaning(call.func, names)):
                self._transforms[call] = transform = Transform(kind)
                call.func = name("transform", transform)
        self._lags: dict[str, ast.expr] = {}
        self._tree = tree if self.reach in (None, ROW) else _rewrite(tree, lag)

    def _is_rowwise(self, node: ast.expr) -> bool:
        """Whether that is plain from the code."""
        value = meaning(node, self._names)
        if value is not None:
            return callable(value) or pd.api.types.is_scalar(value)
        operands = row_operands(node, self._names)
        if isinstance(node, ast.Call) and (
            node in self._transforms or getattr(node.func, "id", "") == "_C"
        ):  # knots, levels and contrasts may be any constant
            operands = list(filter(columns_in, _parts(node)))
        return operands is not None and all(map(self._is_rowwise, operands))

    # Running

    @contextmanager
    def _running(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # the user's code may raise anything
            reason = f"{type(error).__name__}: {error}"
            if isinstance(error, InputError):
                reason = str(error).rstrip(".")
            elif isinstance(error, NotImplementedError) and "outermost knots" in reason:
                reason = (
                    "a value lies outside the range of the spline's knots. Fit with a wider "
                    "lower_bound= and upper_bound=, or use cr(), which extrapolates"
                )
            elif "^" in self.code:
                reason += ". A power is written ** rather than ^"
            raise InputError(f"{self.label} cannot be computed: {reason}.") from error

    def _run(self, node: ast.expr, inputs: Inputs) -> Any:
        names, inputs = self._names, {key: _own(each) for key, each in inputs.items()}
        try:
            return run(node, names | inputs)
        except (IndexError, TypeError):
            # Columns come as floats, which cannot overflow, but an index must be an integer.
            return run(node, names | {key: _as_integers(each) for key, each in inputs.items()})

    def _on_frame(self, node: ast.expr, inputs: Inputs) -> Any:
        """A node's value in every row. Code that fails on a missing value gets the other rows."""
        inputs = {key: inputs[key] for key in names_in(node) if key in inputs} or inputs
        index = next(iter(inputs.values())).index
        rows = np.all([present(each) for each in inputs.values()], axis=0)

        def values(inputs: Inputs, index: pd.Index) -> Any:
            found = self._run(node, inputs)
            return _labelled(
                found.data if isinstance(found, Declared) else found, index, self._aligns
            )

        try:
            found = values(inputs, index)
            if rows.all() or not rows.any() or present(found).any():
                return found
        except Exception:
            if rows.all():
                raise
        if not rows.any():
            return pd.Series(np.nan, index)
        found = values({key: each[rows] for key, each in inputs.items()}, index[rows])
        return found.set_axis(np.flatnonzero(rows)).reindex(range(len(rows))).set_axis(index)

    def _columns(self, table: Table, read: dict[int, tuple[str, int]]) -> Inputs:
        as_text = bool(_MAKES_TEXT.search(self.code))  # where 1 must not become "1.0"
        inputs = {f"_{k}": read_input(table, *source, as_text) for k, source in read.items()}
        for key, empty in self.categories.items():  # new rows may come with others, or with none
            values = pd.Categorical(inputs[key].to_numpy(object), dtype=empty.dtype)
            inputs[key] = pd.Series(values, table.index)
        return inputs

    def inputs(self, table: Table, rows: np.ndarray) -> tuple[np.ndarray, Inputs]:
        """Those of ``rows`` in which no input is missing, and the inputs there."""
        inputs = self._columns(table, self._read)
        if self._lags and table.n:
            with self._running():
                inputs |= {key: self._on_frame(node, inputs) for key, node in self._lags.items()}
        inputs = {key: inputs[key] for key in names_in(self._tree) if key in inputs}
        if not self.handles_missing:
            rows = rows & np.all([present(each) for each in inputs.values()], axis=0)
        return rows, {key: each[rows] for key, each in inputs.items()}

    def __call__(self, inputs: Inputs) -> Declared | pd.Series | pd.DataFrame:
        index = next(iter(inputs.values())).index
        with self._running():
            value = self._run(self._tree, inputs)
            if isinstance(value, Declared):
                return value._replace(data=_labelled(value.data, index, self._aligns))
            return _labelled(value, index, self._aligns)

    # Learning

    def survey(self, table: Table) -> None:
        """On the whole frame: fix the numbers drawn from columns, and find the reach."""
        with self._running():
            self.constants |= self._summaries(python_tree(self.code), table)[0]
            self._prepare()
            inputs = self._columns(table, self._read)
            if not inputs:
                raise InputError("it must give one value, or one row, per row of the data")
            used = {node.attr for node in ast.walk(self._tree) if isinstance(node, ast.Attribute)}

            def compute(columns: list[pd.Series]) -> Any:
                return self._on_frame(self._tree, dict(zip(inputs, columns)))

            self.reach = find_reach(compute, list(inputs.values()), bool(used & LAGS))
        if used & NUMBERINGS:
            self.reach = ALL
        for key, column in inputs.items():
            if "cat" in used and isinstance(column.dtype, pd.CategoricalDtype):
                self.categories[key] = pd.Index([], dtype=column.dtype)
        if not all(map(pd.api.types.is_scalar, self._held().values())):
            self.distinct = max(column.nunique() for column in inputs.values())
        self._prepare()

    def _summaries(self, node: ast.expr, table: Table) -> tuple[dict[str, Any], bool]:
        """The summaries of columns within a node, by their code; and whether rows are left."""
        if not columns_in(node) or isinstance(node, ast.Name):
            return {}, bool(columns_in(node))
        if isinstance(node, ast.Starred):
            return self._summaries(node.value, table)
        with suppress(Exception):  # the whole expression fails later, with its cause
            code = ast.unparse(node)
            part = Expression(self.label, code, self.columns, self.variables, self.constants, ROW)
            inputs = self._columns(table, part._read)
            value = part._run(part._tree, inputs)
            if is_summary(value, table.n):
                if np.any(pd.isna(value)):  # numpy's summaries do not skip missing values
                    rows = np.all([present(each) for each in inputs.values()], axis=0)
                    value = part._run(part._tree, {k: each[rows] for k, each in inputs.items()})
                return {code: value}, False
        inner = [self._summaries(child, table) for child in _parts(node)]
        if not any(rows for _, rows in inner):  # rows made from summaries, as np.ones(len(a)) is
            return {}, True
        return {code: value for found, _ in inner for code, value in found.items()}, True

    @property
    def passes(self) -> int:
        """How deep the transforms that learn from the kept rows are nested."""
        return max(self._depths().values(), default=0)

    def _depths(self) -> dict[ast.Call, int]:
        depths: dict[ast.Call, int] = {}

        def depth(node: Any) -> int:
            inner = max(map(depth, ast.iter_child_nodes(node)), default=0)
            if node in self._transforms:
                depths[node] = inner = inner + 1
            return inner

        depth(self._tree)
        return depths

    def _due(self, step: int) -> list[ast.Call]:
        return [call for call, depth in self._depths().items() if depth == step + 1]

    def arguments(self, inputs: Inputs) -> list[Any]:
        """What the innermost stateful transforms would learn from."""
        with self._running():
            return [self._run(call.args[0], inputs) for call in self._due(0) if call.args]

    def memorize(self, step: int, inputs: Inputs) -> None:
        with self._running():
            for call in self._due(step):
                learn = ast.Attribute(call.func, "memorize", ast.Load())
                self._run(ast.Call(learn, call.args, call.keywords), inputs)

    def finish(self, step: int) -> None:
        with self._running():
            for call in self._due(step):
                self._transforms[call].finish()

    # Saving

    def _held(self) -> dict[str, Any]:
        """The plain values that the code needs, under the names that the user knows."""
        values = self.variables.items()
        held = {k: v for k, v in values if not (callable(v) or isinstance(v, ModuleType))}
        return held | self.constants

    def row_value(self, rows: int) -> str | None:
        """The name of something held that has a value for nearly each of the training rows."""
        levels = {key: index.dtype.categories for key, index in self.categories.items()}
        for name, value in (self._held() | levels).items():
            size = len(value) if isinstance(value, Sized) and not isinstance(value, str) else 1
            if checks.names_rows(min(size, self.distinct or size), rows):
                return re.sub(r"\b_(\d+)\b", lambda k: source_of(int(k[1]), self.columns)[0], name)
        return None

    def emptied(self) -> "Expression":
        """The same label and columns, with nothing that came from the data or the caller."""
        empty = Expression(self.label, self.code, self.columns, {}, reach=ALL)
        empty._transforms = {}
        return empty

    def _learnt(self) -> list[dict[str, Any]]:
        return [internals.learnt_by(t.state) if t.ready else {} for t in self._transforms.values()]

    def _restore(self, learnt: list[dict[str, Any]]) -> None:
        for transform, saved in zip(self._transforms.values(), learnt, strict=True):
            if saved:
                internals.restore(transform.state, saved)
                transform.ready = True

    def _modules(self) -> dict[str, str]:
        return {k: v.__name__ for k, v in self.variables.items() if isinstance(v, ModuleType)}

    def __getstate__(self) -> tuple:
        """Modules and patsy's transforms cannot be pickled."""
        modules, state = self._modules(), {f.name: getattr(self, f.name) for f in fields(self)}
        state["variables"] = {k: v for k, v in self.variables.items() if k not in modules}
        return state, modules, self._learnt()

    def __setstate__(self, saved: tuple) -> None:
        state, modules, learnt = saved
        state["variables"] |= {k: _module(state["label"], name) for k, name in modules.items()}
        vars(self).update(state)
        self.__post_init__()
        if learnt:
            self._restore(learnt)

    def can_give(self, width: int) -> bool:
        """Whether what was learnt suits a factor of this width, as far as that can be told."""
        outer = self._transforms.get(self._tree)  # type: ignore[arg-type]
        return outer is None or internals.can_give(outer.state, width)

    def to_state(self) -> dict[str, Any]:
        state: dict[str, Any] = {"label": self.label, "code": self.code, "columns": self.columns}
        state |= {"reach": self.reach, "distinct": self.distinct}
        if self.reach == ALL:  # it never runs again
            return state
        if not all(internals.is_builtin(each.state) for each in self._transforms.values()):
            raise InputError(
                f"{self.label} cannot be saved: it uses a stateful transform that is not "
                "patsy's own. Compute that column beforehand, or use pickle."
            )
        held = {}
        for name, value in self._held().items():
            try:
                held[name] = encode(value)
            except InputError as error:
                raise InputError(f"{self.label} uses the variable {name!r}. {error}") from None
        return state | {
            "modules": self._modules(),
            "functions": [name for name, value in self.variables.items() if callable(value)],
            "values": {name: each for name, each in held.items() if name in self.variables},
            "constants": [[code, held[code]] for code in self.constants],
            "categories": encode(self.categories),
            "learnt": encode(self._learnt()),
        }

    @classmethod
    def from_state(cls, state: dict[str, Any], env: Mapping, trusted: bool) -> "Expression":
        label, code, columns = state["label"], state["code"], state["columns"]
        if not (trusted or shows(label, code, columns)):
            raise ValueError(f"the code of {label} is not what its name shows")
        # Version 1 ran each expression on the rows that it was given.
        reach = state.get("reach", ROW if LAGS.isdisjoint(re.split(r"\W", code)) else NEIGHBOURS)
        if reach == ALL:
            return cls(label, code, columns, {}, reach=ALL).emptied()
        if reach not in (ROW, NEIGHBOURS):
            raise ValueError(f"{label} has the reach {reach!r}")
        values = {name: decode(value) for name, value in state["values"].items()}
        own = {*state["functions"], *state["modules"]} & env.keys()
        own -= {name for name, module in state["modules"].items() if module in MODULES}
        for name in state["functions"]:
            if not callable(env.get(name)):
                raise InputError(
                    f"The saved formula uses the function {name!r}, which is not defined here. "
                    f"Pass it to load as eval_env={{{name!r}: {name}}}."
                )
        for name, module in state["modules"].items():
            if name not in own and not trusted and module not in MODULES:
                refuse(label, f"the module {module!r}")
            values[name] = env[name] if name in own else _module(label, module)
        values |= {name: env[name] for name in own}
        constants = {code: decode(value) for code, value in state.get("constants", [])}
        found = cls(label, code, columns, values, constants, reach, state.get("distinct"))
        saved = decode(state.get("categories", {"dict": []}))
        found.categories = {f"_{k}": saved[f"_{k}"][:0] for k in found._read if f"_{k}" in saved}
        if not trusted:
            inputs = dict.fromkeys([*(f"_{k}" for k in found._read), *found._lags])
            for tree in found._tree, *found._lags.values():
                if piece := forbidden(tree, inputs | found._names, own):
                    refuse(label, repr(piece))
        found._restore(decode(state["learnt"]))
        if not all(each.ready for each in found._transforms.values()):
            raise ValueError(f"{label} lacks what it learnt")
        return found


def _module(label: str, name: str) -> ModuleType:
    try:
        return MODULES.get(name) or importlib.import_module(name)
    except ImportError as error:
        raise InputError(f"{label} needs the module {error.name!r}. Install it.") from None


def _own(values: Any) -> Any:
    """A copy for the user's code. Booleans are numbers while one is missing: pd.NA would raise."""
    if isinstance(values, pd.Series) and values.dtype == "boolean":
        return values.astype(float if values.hasnans else bool)
    return values.copy()
