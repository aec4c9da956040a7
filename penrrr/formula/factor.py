"""A factor that is more than a numeric column: text, a category or an expression."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from patsy import EvalEnvironment, PatsyError, Treatment
from patsy.builtins import C
from patsy.contrasts import code_contrast_matrix
from patsy.util import SortAnythingKey

from penrrr.errors import InputError, suggest
from penrrr.formula import checks
from penrrr.formula.expression import Expression
from penrrr.formula.labels import decode, encode
from penrrr.formula.table import Table

_Box = type(C([]))


class Value(NamedTuple):
    """A factor on every row of a table, missing where it was not or cannot be computed."""

    data: Any  # an n × m array or a Categorical
    declared: bool = False  # the user made it categorical
    contrast: Any = None
    levels: Any = None


@dataclass
class Seen:
    """What a pass over the training rows has shown of a categorical factor."""

    first: Value
    levels: set = field(default_factory=set)
    rows: int = 0
    same_order: bool = True


@dataclass
class Factor:
    label: str
    expression: Expression | None = None  # None for a bare column
    categorical: bool = False  # whatever the dtype
    from_dot: bool = False
    width: int = 1
    levels: list[Any] | None = None
    # Keyed by whether the coding has full rank: the matrix and its columns' suffixes.
    contrasts: dict[bool, tuple[np.ndarray, list[str]]] = field(default_factory=dict)

    @property
    def columns(self) -> list[str]:
        return self.expression.columns if self.expression else [self.label]

    @property
    def passes(self) -> int:
        return self.expression.passes if self.expression else 0

    def inputs(
        self, table: Table, rows: np.ndarray, training: bool = False
    ) -> tuple[np.ndarray, list[pd.Series]]:
        """Those of ``rows`` on which the factor can be computed, and its columns there."""
        columns = [table.column(name) for name in self.columns]
        if not (self.expression and self.expression.handles_missing):
            rows = rows & np.all([column.notna().to_numpy() for column in columns], axis=0)
        inputs = [_plain(table, name, rows) for name in self.columns]
        if self.expression and self.passes and rows.any():
            # One NaN, say from a logarithm, would spoil all that a transform learns.
            finite = np.ones(len(inputs[0]), bool)
            for argument in self.expression.arguments(inputs):
                values = np.asarray(argument)
                if values.dtype.kind == "f" and values.shape[:1] == finite.shape:
                    values = values.reshape(len(finite), -1)
                    finite &= np.isfinite(values).all(1)
                    if training:
                        refuse_infinite(values, [self.label] * values.shape[1], table.index[rows])
            rows = rows.copy()
            rows[rows] = finite
            inputs = [values[finite].reset_index(drop=True) for values in inputs]
        return rows, inputs

    def evaluate(self, table: Table, rows: np.ndarray) -> Value:
        rows, inputs = self.inputs(table, rows)
        if not rows.any():
            if self.levels is None:
                return Value(np.full((table.n, self.width), np.nan))
            return Value(pd.Categorical.from_codes(np.full(table.n, -1), []))
        with self.blaming_text(table):
            raw = self.expression(inputs) if self.expression else inputs[0]
        box = raw if isinstance(raw, _Box) else None
        raw = box.data if box else raw
        if np.ndim(raw) not in (1, 2) or len(raw) != len(inputs[0]):
            raise InputError(f"{self.label} must give one value, or one row, per row of the data.")
        declared = bool(box) or self.categorical or isinstance(_dtype(raw), pd.CategoricalDtype)
        kind = _dtype(raw).kind
        if not declared and self.levels is None and (kind in "fiu" or np.ndim(raw) == 2):
            numbers = Table(pd.DataFrame(np.asarray(raw)) if np.ndim(raw) == 2 else _frame(raw))
            data = np.full((table.n, len(numbers.names)), np.nan)
            data[rows] = numbers.floats(numbers.names)
            return Value(data)
        if not declared and kind in "mM":
            checks.refuse_date(self.label)
        try:
            found = pd.Categorical(raw)
        except (TypeError, ValueError, NotImplementedError):
            raise InputError(f"{self.label} must hold one number or label in each row.") from None
        codes = np.full(table.n, -1)
        codes[rows] = found.codes
        data = pd.Categorical.from_codes(codes, dtype=found.dtype)
        return Value(data, declared, box and box.contrast, box and box.levels)

    @contextmanager
    def blaming_text(self, table: Table) -> Iterator[None]:
        """Name the likeliest cause of a failed expression."""
        try:
            yield
        except InputError:
            for name in self.columns:
                if table.role(name) == "text":
                    checks.refuse_numbers_as_text(name, table.column(name).dropna().unique())
            raise

    def observe(self, value: Value, rows: np.ndarray, seen: Seen | None) -> Seen | None:
        """Take in one chunk of the training rows."""
        if isinstance(value.data, np.ndarray):
            self.width = max(self.width, value.data.shape[1])
            return seen
        seen = seen or Seen(value)
        categories, codes = value.data.categories, value.data.codes[rows]
        seen.same_order &= categories.equals(seen.first.data.categories)
        seen.levels.update(categories[np.unique(codes[codes >= 0])].tolist())
        seen.rows += int((codes >= 0).sum())
        if len(seen.levels) > checks.MAX_LEVELS:
            self._check_text(seen, list(seen.levels))
            raise InputError(
                f"{self.label} has more than {checks.MAX_LEVELS:,} levels, which is the limit. "
                "Merge the rare ones or leave it out."
            )
        return seen

    def _check_text(self, seen: Seen, levels: list[Any]) -> None:
        if not seen.first.declared:
            checks.refuse_numbers_as_text(self.label, levels)
            if self.from_dot:
                checks.refuse_identifier(self.label, levels, seen.rows)

    def settle(self, seen: Seen) -> None:
        """Fix the levels: those asked for, or else those that occur."""
        order = seen.first.data.categories.tolist()
        if seen.first.levels is not None:
            levels = list(seen.first.levels)
        elif all(isinstance(level, bool) for level in seen.levels):
            levels = [False, True]
        elif seen.same_order and seen.first.declared:
            levels = [level for level in order if level in seen.levels]
        else:
            levels = sorted(seen.levels, key=SortAnythingKey)
        self._check_text(seen, levels)
        checks.refuse_padded(self.label, levels)
        # Whole numbers look the same whether or not a NaN made their column float.
        whole = all(isinstance(level, float) and level.is_integer() for level in levels)
        self.levels = [int(level) for level in levels] if whole else levels

    def code(self, full: bool, contrast: Any) -> None:
        """Have patsy make the contrast matrix."""
        if full in self.contrasts or self.levels is None:
            return
        try:
            # A lone level keeps a column, so that the fit reports it as constant.
            lone = len(self.levels) == 1
            coded = code_contrast_matrix(full or lone, self.levels, contrast, default=Treatment)
        except (PatsyError, TypeError, ValueError) as error:
            raise InputError(f"The contrast of {self.label} cannot be made: {error}.") from None
        if len(coded.matrix) != len(self.levels):
            raise InputError(f"The contrast of {self.label} needs {len(self.levels)} rows.")
        self.contrasts[full] = np.asarray(coded.matrix, float), list(coded.column_suffixes)

    def names(self, full: bool) -> list[str]:
        if self.levels is not None:
            return [self.label + suffix for suffix in self.contrasts[full][1]]
        return [f"{self.label}[{j}]" for j in range(self.width)] if self.width > 1 else [self.label]

    def matrix(self, value: Value, rows: np.ndarray, full: bool) -> np.ndarray:
        """The factor's columns on ``rows``."""
        if self.levels is None:
            if not isinstance(value.data, np.ndarray):
                checks.refuse_text(self.label, value.data.categories)
            if value.data.shape[1] != self.width:
                raise InputError(f"{self.label} no longer gives {self.width} columns.")
            return value.data[rows]
        number = {level: k for k, level in enumerate(self.levels)}
        found = value.data.categories.tolist()
        codes = np.array([number.get(level, -2) for level in found] + [-1])[value.data.codes[rows]]
        if (codes == -2).any():
            level = found[value.data.codes[rows][np.argmin(codes)]]
            level = int(level) if isinstance(level, float) and level.is_integer() else level
            raise InputError(
                f"{self.label} has the level {level!r}, which is not among the model's levels of "
                f"column {self.columns[0]!r}. Drop or recode those rows."
                f"{suggest(level, self.levels) if isinstance(level, str) else ''}"
            )
        out = self.contrasts[full][0][codes]
        out[codes < 0] = np.nan
        return out

    def to_state(self) -> dict[str, Any]:
        return {
            "label": self.label,
            "expression": self.expression and self.expression.to_state(),
            "width": self.width,
            "levels": encode(self.levels),
            "contrasts": [[full, *coded] for full, coded in self.contrasts.items()],
        }

    @classmethod
    def from_state(cls, state: dict[str, Any], env: EvalEnvironment) -> "Factor":
        return cls(
            state["label"],
            state["expression"] and Expression.from_state(state["expression"], env),
            width=state["width"],
            levels=decode(state["levels"]),
            contrasts={full: (matrix, names) for full, matrix, names in state["contrasts"]},
        )


def refuse_infinite(values: np.ndarray, names: list[str], index: pd.Index) -> None:
    if len(cells := np.argwhere(np.isinf(values))):
        row, column = cells[0]
        raise InputError(
            f"{names[column]!r} is infinite ({values[row, column]}) in row "
            f"{checks.row_label(index, row)}. Correct the value, or make it NaN to drop the row."
        )


def _dtype(raw: Any) -> Any:
    return raw.dtype if hasattr(raw, "dtype") else np.asarray(raw).dtype


def _frame(raw: Any) -> pd.DataFrame:
    return pd.Series(raw).to_frame()


def _plain(table: Table, name: str, rows: np.ndarray) -> pd.Series:
    """A column in a plain dtype, so that int8 cannot overflow and pd.NA cannot raise."""
    role, column = table.role(name), table.column(name)[rows].reset_index(drop=True)
    if role == "number":
        values = table.vector(name)[rows]
        if table.is_boolean(name) and not column.hasnans:
            return pd.Series(values != 0)
        exact = column.dtype.kind not in "iu" or not (np.abs(values) >= 2**53).any()
        return pd.Series(values) if exact else column
    if role == "date" or isinstance(column.dtype, pd.CategoricalDtype):
        return column
    text = pd.Series(column.to_numpy(object, na_value=np.nan), dtype=object)
    return text.astype("category") if role == "category" else text
