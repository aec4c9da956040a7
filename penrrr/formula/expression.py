"""A Python expression in a formula, with what it learnt from the training rows.

It is computed in one order. First come the parts that look beyond their row, on the whole frame:
a number such as ``a.mean()`` becomes a constant, and a shift becomes one more input. Then rows are
dropped. Then the stateful transforms learn from the rows that remain.
"""

import ast
import re
from collections.abc import Iterator, Mapping, Sized
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, fields
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from penrrr.errors import InputError
from penrrr.formula.binding import Binder, is_summary, label_of, python_tree
from penrrr.formula.lags import read_input, source_of
from penrrr.formula.program import (
    NOT_ONE_PER_ROW,
    Inputs,
    Program,
    complete_rows,
    index_of,
    inputs_of,
    take_rows,
)
from penrrr.formula.rows_read import RowsRead, find_rows_read
from penrrr.formula.transforms import Transform
from penrrr.formula.vocabulary import (
    HANDLES_MISSING,
    LAGS,
    NUMBERINGS,
    Declared,
    columns_in,
    import_module,
    subexpressions,
)
from penrrr.tables import checks
from penrrr.tables.table import Table

#: Code that turns values into text, as astype(str) and map('{}'.format) do.
_MAKES_TEXT = re.compile(r"""\((str|'str'|'string'|'.*'\.format)\)""")


class _Summaries(NamedTuple):
    """What a search of some code for summaries of columns, such as a.mean(), has found."""

    values: dict[str, Any]  # by their code
    has_rows: bool  # whether the code as a whole still has a value for each row


@dataclass(eq=False)
class Expression:
    """Code over the columns _0, _1..., and all that it needs beside them."""

    label: str  # as output shows it
    code: str
    columns: list[str]  # the names of _0, _1...
    variables: dict[str, Any]  # from the caller's scope
    constants: dict[str, Any] = field(default_factory=dict)  # parts fixed at the fit, by their code
    #: None until `survey` has seen the rows, where the code alone does not tell.
    rows_read: RowsRead | None = None
    distinct: int | None = None  # the most different values in one of its columns, if counted
    # If it uses .cat: the dtype of each categorical input, as an empty index.
    categories: dict[str, pd.Index] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._compile()
        if self.rows_read is None and self.program.is_rowwise():
            self.rows_read = RowsRead.OWN

    def _compile(self) -> None:
        """Make the program anew, and forget the variables and constants that it does not use."""
        self.program = Program(self.code, self.columns, self.variables, self.constants)
        if self.rows_read in (RowsRead.NEIGHBOURS, RowsRead.ALL):
            self.program.separate_whole_frame_parts()
        self.variables = self.program.variables
        self.constants = self.program.constants

    @classmethod
    def read(cls, text: str, table: Table, scope: Mapping, rows: int | None) -> "Expression":
        """The expression that the user wrote. See `Binder` for how its names are looked up."""
        binder = Binder(table, scope, rows)
        code = ast.unparse(binder.visit(python_tree(text)))
        label = label_of(text)
        if not binder.columns:
            raise InputError(f"{label} uses no column of the data.")
        return cls(label, code, binder.columns, binder.variables, binder.constants)

    def fresh(self) -> "Expression":
        """A copy that has learnt nothing."""
        return Expression(self.label, self.code, self.columns, self.variables, dict(self.constants))

    def emptied(self) -> "Expression":
        """The same label and columns, with nothing that came from the data or the caller."""
        # An expression that reads all rows is refused on new ones, so this one never runs.
        empty = Expression(self.label, self.code, self.columns, {}, rows_read=RowsRead.ALL)
        empty.program.transforms.clear()
        return empty

    @property
    def sources(self) -> list[tuple[str, int]]:
        """The column and the lag of each input."""
        return list(self.program.sources.values())

    # Running

    def inputs(self, table: Table, rows: np.ndarray) -> tuple[np.ndarray, Inputs]:
        """Those of ``rows`` in which no input is missing, and the inputs there."""
        program = self.program
        columns = self._read_columns(table, program)
        parts = {}
        if table.n:
            with self._explaining_errors():
                for name, node in program.whole_frame_parts.items():
                    parts[name] = program.run_on_frame(node, columns)
        inputs = inputs_of(program.tree, columns | parts)
        if not HANDLES_MISSING.search(self.code):
            rows = rows & complete_rows(inputs)
        return rows, take_rows(inputs, rows)

    def __call__(self, inputs: Inputs) -> Declared | pd.Series | pd.DataFrame:
        index = index_of(inputs)
        with self._explaining_errors():
            result = self.program.run(self.program.tree, inputs)
            if isinstance(result, Declared):
                return result._replace(data=self.program.per_row(result.data, index))
            return self.program.per_row(result, index)

    def _read_columns(self, table: Table, program: Program) -> Inputs:
        """The columns that a program reads, at their lags, on every row of the table."""
        keep_integers = bool(_MAKES_TEXT.search(self.code))  # where 1 must not become "1.0"
        inputs = {
            name: read_input(table, column, lag, keep_integers)
            for name, (column, lag) in program.sources.items()
        }
        for name, empty in self.categories.items():  # new rows may come with others, or with none
            values = pd.Categorical(inputs[name].to_numpy(object), dtype=empty.dtype)
            inputs[name] = pd.Series(values, table.index)
        return inputs

    @contextmanager
    def _explaining_errors(self) -> Iterator[None]:
        """Turn any failure into an InputError that names the expression."""
        try:
            yield
        except Exception as error:  # the user's code may raise anything
            reason = _reason_for(error, self.code)
            raise InputError(f"{self.label} cannot be computed: {reason}.") from error

    # Learning from the whole frame, before any row is dropped

    def survey(self, table: Table) -> None:
        """Fix the numbers that the code draws from columns, and find which rows it reads.

        Take ``(a - a.mean()).shift(1)``. Each part is run, from the outside in. Only ``a.mean()``
        has no value for each row, so it becomes a constant, and the code is compiled again with
        that. `find_rows_read` then runs the result on trial, and finds that it reads neighbours.
        """
        with self._explaining_errors():
            self.constants |= self._find_summaries(python_tree(self.code), table).values
            self._compile()
            program = self.program
            inputs = self._read_columns(table, program)
            if not inputs:
                raise InputError(NOT_ONE_PER_ROW)
            nodes = ast.walk(program.tree)
            attributes = {node.attr for node in nodes if isinstance(node, ast.Attribute)}

            def compute(columns: list[pd.Series]) -> Any:
                return program.run_on_frame(program.tree, dict(zip(inputs, columns)))

            names_a_lag = not attributes.isdisjoint(LAGS)
            self.rows_read = find_rows_read(compute, list(inputs.values()), names_a_lag)
        if not attributes.isdisjoint(NUMBERINGS):
            self.rows_read = RowsRead.ALL
        if "cat" in attributes:
            for name, column in inputs.items():
                if isinstance(column.dtype, pd.CategoricalDtype):
                    self.categories[name] = pd.Index([], dtype=column.dtype)
        if not all(map(pd.api.types.is_scalar, program.plain_values.values())):
            self.distinct = max(column.nunique() for column in inputs.values())
        self._compile()  # with transforms that have not learnt from the trials

    def _find_summaries(self, node: ast.expr, table: Table) -> _Summaries:
        """The outermost parts of a node that read columns but have no value for each row."""
        if not columns_in(node):
            return _Summaries({}, has_rows=False)
        if isinstance(node, ast.Name):
            return _Summaries({}, has_rows=True)
        if isinstance(node, ast.Starred):
            return self._find_summaries(node.value, table)
        with suppress(Exception):  # the whole expression fails later, with its cause
            code = ast.unparse(node)
            part = Program(code, self.columns, self.variables, self.constants)
            inputs = self._read_columns(table, part)
            value = part.run(part.tree, inputs)
            if is_summary(value, table.n):
                if np.any(pd.isna(value)):  # numpy's summaries do not skip missing values
                    value = part.run(part.tree, take_rows(inputs, complete_rows(inputs)))
                return _Summaries({code: value}, has_rows=False)
        within = [self._find_summaries(child, table) for child in subexpressions(node)]
        values: dict[str, Any] = {}
        # Rows that are made from summaries alone, as np.ones(len(a)) is, must follow new data.
        if any(each.has_rows for each in within):
            for each in within:
                values |= each.values
        return _Summaries(values, has_rows=True)

    # Learning from the kept rows. Nested transforms need a pass each, counted by `step` from 0.

    @property
    def passes(self) -> int:
        """How many passes over the kept rows the transforms need."""
        return max(self.program.transform_depths().values(), default=0)

    def _calls_learning_in(self, step: int) -> list[ast.Call]:
        depths = self.program.transform_depths()
        return [call for call, depth in depths.items() if depth == step + 1]

    def arguments(self, inputs: Inputs) -> list[Any]:
        """What the innermost stateful transforms would learn from."""
        calls = self._calls_learning_in(0)
        with self._explaining_errors():
            return [self.program.run(call.args[0], inputs) for call in calls if call.args]

    def memorize(self, step: int, inputs: Inputs) -> None:
        """Show one chunk of rows to the transforms that learn in this pass."""
        with self._explaining_errors():
            for call in self._calls_learning_in(step):
                # For the call transform(x, ...), run transform.memorize(x, ...).
                method = ast.Attribute(call.func, "memorize", ast.Load())
                self.program.run(ast.Call(method, call.args, call.keywords), inputs)

    def finish(self, step: int) -> None:
        """End a pass."""
        with self._explaining_errors():
            for call in self._calls_learning_in(step):
                self.program.transforms[call].finish()

    # What it holds

    @property
    def transforms(self) -> list[Transform]:
        """The stateful transforms, in the order in which the code calls them."""
        return list(self.program.transforms.values())

    @property
    def function_names(self) -> list[str]:
        """The variables that are the user's functions."""
        return [name for name, value in self.variables.items() if callable(value)]

    @property
    def module_names(self) -> dict[str, str]:
        """For each variable that is a module, the name by which that is imported."""
        variables = self.variables.items()
        return {name: value.__name__ for name, value in variables if isinstance(value, ModuleType)}

    def learnt(self) -> list[dict[str, Any]]:
        """What each of the transforms has learnt."""
        return [transform.learnt() for transform in self.transforms]

    def restore(self, learnt: list[dict[str, Any]]) -> None:
        """The inverse of `learnt`."""
        for transform, attributes in zip(self.transforms, learnt, strict=True):
            transform.restore(attributes)

    def can_give(self, width: int) -> bool:
        """Whether what was learnt suits a factor of this width, as far as that can be told."""
        outermost = self.program.tree
        if isinstance(outermost, ast.Call) and outermost in self.program.transforms:
            return self.program.transforms[outermost].can_give(width)
        return True

    def row_value(self, rows: int) -> str | None:
        """The name of something held that has a value for nearly each of the training rows."""
        categories = {name: empty.dtype.categories for name, empty in self.categories.items()}
        for name, value in (self.program.plain_values | categories).items():
            size = len(value) if isinstance(value, Sized) and not isinstance(value, str) else 1
            if self.distinct:  # a long table tells of no more rows than there are keys to it
                size = min(size, self.distinct)
            if checks.names_rows(size, rows):
                return self._with_column_names(name)
        return None

    def _with_column_names(self, code: str) -> str:
        def column_name(match: re.Match[str]) -> str:
            column, _ = source_of(int(match[1]), self.columns)
            return column

        return re.sub(r"\b_(\d+)\b", column_name, code)

    # Pickling. Modules and patsy's transforms cannot be pickled, so they are made again.

    def __getstate__(self) -> tuple[dict[str, Any], dict[str, str], list[dict[str, Any]]]:
        modules = self.module_names
        attributes = {each.name: getattr(self, each.name) for each in fields(self)}
        attributes["variables"] = {
            name: value for name, value in self.variables.items() if name not in modules
        }
        return attributes, modules, self.learnt()

    def __setstate__(
        self, state: tuple[dict[str, Any], dict[str, str], list[dict[str, Any]]]
    ) -> None:
        attributes, modules, learnt = state
        for name, module in modules.items():
            attributes["variables"][name] = import_module(module, attributes["label"])
        Expression.__init__(self, **attributes)
        if learnt:  # an emptied expression has transforms in its code, but kept none
            self.restore(learnt)


def _reason_for(error: Exception, code: str) -> str:
    """Why some code failed, with advice where the cause is a common one."""
    if isinstance(error, InputError):
        return str(error).rstrip(".")
    reason = f"{type(error).__name__}: {error}"
    if isinstance(error, NotImplementedError) and "outermost knots" in reason:
        return (
            "a value lies outside the range of the spline's knots. Fit with a wider "
            "lower_bound= and upper_bound=, or use cr(), which extrapolates"
        )
    if "^" in code:
        return f"{reason}. A power is written ** rather than ^"
    return reason
