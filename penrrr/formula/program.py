"""An expression's code as a tree that can run, and the running of it."""

import ast
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd

from penrrr.errors import InputError
from penrrr.formula.binding import python_tree, run
from penrrr.formula.internals import transform_class
from penrrr.formula.lags import push_lags, source_of
from penrrr.formula.transforms import Transform, with_index
from penrrr.formula.vocabulary import (
    Declared,
    columns_in,
    meaning,
    names_in,
    row_operands,
    subexpressions,
)

#: What a program runs on: Series, or frames for several columns, under their names in the code.
Inputs = dict[str, Any]

WHOLE_FRAME_PREFIX = "_lag"  # of the names of `Program.whole_frame_parts`
NOT_ONE_PER_ROW = "it must give one value, or one row, per row of the data"


class Program:
    """Code in which each constant, stateful transform and lagged column has become a name.

    Attributes
    ----------
    tree : ast.expr
        The code that runs.
    names : dict
        The values of its names, other than the inputs: variables, constants and transforms.
    variables, constants : dict
        Those of the given ones that the code uses.
    sources : dict
        The column and the lag of each input, by the input's name.
    transforms : dict
        The transform of each node that calls one, from left to right.
    whole_frame_parts : dict
        Code that reads other rows, by the name of the input that takes its place in the tree.
        It is empty until `separate_whole_frame_parts` is called.
    """

    def __init__(
        self, code: str, columns: list[str], variables: dict[str, Any], constants: dict[str, Any]
    ) -> None:
        self.names = dict(variables)
        self.constants: dict[str, Any] = {}
        self.transforms: dict[ast.Call, Transform] = {}
        self.whole_frame_parts: dict[str, ast.expr] = {}
        tree = python_tree(code)
        if constants:
            tree = self._name_constants(tree, constants)
        self.tree = push_lags(tree, len(columns))
        used = names_in(self.tree)
        self.variables = {name: value for name, value in variables.items() if name in used}
        self.sources = {f"_{k}": source_of(k, columns) for k in columns_in(self.tree)}
        self._name_transforms()

    # Preparing the tree

    def _add_name(self, prefix: str, value: Any) -> ast.Name:
        name = f"{prefix}{len(self.names)}"
        self.names[name] = value
        return ast.Name(name, ast.Load())

    def _name_constants(self, tree: ast.expr, constants: dict[str, Any]) -> ast.expr:
        def name_if_constant(node: ast.expr) -> ast.Name | None:
            code = ast.unparse(node)
            if code not in constants:
                return None
            self.constants[code] = constants[code]
            return self._add_name("_constant", constants[code])

        return _Replacer(name_if_constant).visit(tree)

    def _name_transforms(self) -> None:
        calls = [node for node in ast.walk(self.tree) if isinstance(node, ast.Call)]
        for call in sorted(calls, key=lambda call: call.col_offset):
            kind = transform_class(meaning(call.func, self.names))
            if kind is not None:
                self.transforms[call] = Transform(kind)
                call.func = self._add_name("_transform", self.transforms[call])

    def separate_whole_frame_parts(self) -> None:
        """Make an input of each part that may read other rows, to run before any is dropped."""

        def name_if_whole_frame(node: ast.expr) -> ast.Name | None:
            is_rowwise = node in self.transforms or row_operands(node, self.names) is not None
            if is_rowwise or not columns_in(node):
                return None
            name = f"{WHOLE_FRAME_PREFIX}{len(self.whole_frame_parts)}"
            self.whole_frame_parts[name] = node
            return ast.Name(name, ast.Load())

        self.tree = _Replacer(name_if_whole_frame).visit(self.tree)

    # What the code shows

    @property
    def plain_variables(self) -> dict[str, Any]:
        """The variables that are neither functions nor modules."""
        return {
            name: value
            for name, value in self.variables.items()
            if not (callable(value) or isinstance(value, ModuleType))
        }

    @property
    def plain_values(self) -> dict[str, Any]:
        """The plain variables by their names, and the constants by their code."""
        return self.plain_variables | self.constants

    def is_rowwise(self) -> bool:
        """Whether the code alone shows that each row's value depends on that row only."""
        return self._is_rowwise(self.tree)

    def _is_rowwise(self, node: ast.expr) -> bool:
        value = meaning(node, self.names)
        if value is not None:
            return callable(value) or pd.api.types.is_scalar(value)
        operands = row_operands(node, self.names)
        if node in self.transforms or _calls_c(node):
            # Knots, levels and contrasts may be any constant, so only columns count.
            operands = [part for part in subexpressions(node) if columns_in(part)]
        return operands is not None and all(map(self._is_rowwise, operands))

    def transform_depths(self) -> dict[ast.Call, int]:
        """For each transform in the tree, how deeply transforms nest in it; 1 for the innermost."""
        depths: dict[ast.Call, int] = {}

        def depth_of(node: ast.AST) -> int:
            depth = max(map(depth_of, ast.iter_child_nodes(node)), default=0)
            if isinstance(node, ast.Call) and node in self.transforms:
                depth += 1
                depths[node] = depth
            return depth

        depth_of(self.tree)
        return depths

    # Running

    def run(self, node: ast.expr, inputs: Inputs) -> Any:
        """The value of the tree, or of a part of it."""
        copies = {name: _copy_for_user(values) for name, values in inputs.items()}
        try:
            return run(node, self.names | copies)
        except (IndexError, TypeError):
            # Columns come as floats, which cannot overflow, but an index must be an integer.
            integers = {name: _as_integers(values) for name, values in copies.items()}
            return run(node, self.names | integers)

    def per_row(self, values: Any, index: pd.Index) -> pd.Series | pd.DataFrame:
        """A result over the rows of ``index``. Labelled values are aligned, as pandas would."""
        if isinstance(values, pd.Series | pd.DataFrame) and self._should_align(values.index, index):
            return values.reindex(index)
        if np.ndim(values) not in (1, 2) or len(values) != len(index):
            raise InputError(NOT_ONE_PER_ROW)
        return with_index(values, index)

    def _should_align(self, labels: pd.Index, index: pd.Index) -> bool:
        # What comes out of a look-up table has the table's labels, and not the rows'.
        if any(isinstance(value, pd.Series) for value in self.plain_values.values()):
            return False
        return not labels.equals(index) and labels.is_unique and labels.isin(index).all()

    def run_on_frame(self, node: ast.expr, inputs: Inputs) -> pd.Series | pd.DataFrame:
        """A node's value in every row. Code that fails on a missing value gets the other rows."""
        needed = inputs_of(node, inputs)
        if not needed:  # any input tells which rows there are
            needed = inputs
        complete = complete_rows(needed)
        if complete.all():
            return self._run_per_row(node, needed)
        try:
            result = self._run_per_row(node, needed)
            if not complete.any() or _is_present(result).any():
                return result
        except Exception:  # perhaps for the gaps alone; another cause will show again below
            pass
        index = index_of(needed)
        if not complete.any():
            return pd.Series(np.nan, index)
        result = self._run_per_row(node, take_rows(needed, complete))
        by_position = result.set_axis(np.flatnonzero(complete))  # the labels may repeat
        return by_position.reindex(range(len(index))).set_axis(index)

    def _run_per_row(self, node: ast.expr, inputs: Inputs) -> pd.Series | pd.DataFrame:
        result = self.run(node, inputs)
        values = result.data if isinstance(result, Declared) else result
        return self.per_row(values, index_of(inputs))


class _Replacer(ast.NodeTransformer):
    """Replaces each outermost expression for which a function gives a replacement."""

    def __init__(self, replacement_for: Callable[[ast.expr], ast.expr | None]) -> None:
        self.replacement_for = replacement_for

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, ast.expr):
            replacement = self.replacement_for(node)
            if replacement is not None:
                return replacement
        return self.generic_visit(node)


def _calls_c(node: ast.expr) -> bool:
    return isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and node.func.id == "_C"


def inputs_of(node: ast.expr, inputs: Inputs) -> Inputs:
    """Those of the inputs that a node reads."""
    return {name: inputs[name] for name in names_in(node) if name in inputs}


def index_of(inputs: Inputs) -> pd.Index:
    """The labels of the rows, which all the inputs share."""
    return next(iter(inputs.values())).index


def take_rows(inputs: Inputs, rows: np.ndarray) -> Inputs:
    """The inputs on the rows that a mask selects."""
    return {name: values[rows] for name, values in inputs.items()}


def complete_rows(inputs: Inputs) -> np.ndarray:
    """The mask of the rows in which no input is missing."""
    return np.all([_is_present(values) for values in inputs.values()], axis=0)


def _is_present(values: pd.Series | pd.DataFrame) -> np.ndarray:
    cells = values.notna().to_numpy()
    return cells if cells.ndim == 1 else cells.all(axis=1)


def _as_integers(values: pd.Series | pd.DataFrame) -> pd.Series | pd.DataFrame:
    """A Series of whole floats as integers, and anything else as it is."""
    if isinstance(values, pd.Series) and values.dtype.kind == "f" and (values % 1 == 0).all():
        return values.astype(np.int64)
    return values


def _copy_for_user(values: pd.Series | pd.DataFrame) -> pd.Series | pd.DataFrame:
    """A copy that the user's code may change. Booleans with a gap are floats: pd.NA would raise."""
    if isinstance(values, pd.Series) and values.dtype == "boolean":
        return values.astype(float if values.hasnans else bool)
    return values.copy()
