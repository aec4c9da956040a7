"""A factor that is more than a numeric column: text, a category or an expression."""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from patsy import ContrastMatrix, PatsyError
from scipy import sparse

from penrrr.errors import InputError, suggest
from penrrr.formula.expression import Expression, Inputs
from penrrr.formula.labels import decode, decode_sparse, encode, encode_sparse
from penrrr.formula.lags import is_bare_lag
from penrrr.formula.vocabulary import Declared
from penrrr.tables import checks, limits
from penrrr.tables.table import Table

FEW_LEVELS = 5  # as of a sex or a site: too few to be the names of people


class Value(NamedTuple):
    """A factor on every row of a table, missing where it was not or cannot be computed."""

    data: Any  # an n × m array or a Categorical
    dtype: Any = None  # of the labels as they came
    declared: Declared | None = None  # without its data, if the user asked for categories


@dataclass
class Seen:
    """What a pass over the training rows has shown of a categorical factor."""

    first: Value
    counts: Counter = field(default_factory=Counter)  # rows by level
    same_order: bool = True
    non_number: checks.Cell | None = None  # the first, perhaps in a row that is dropped

    @property
    def is_category(self) -> bool:
        return isinstance(self.first.dtype, pd.CategoricalDtype)


@dataclass
class Factor:
    label: str
    expression: Expression | None = None  # None for a bare column
    categorical: bool = False  # whatever the dtype
    from_dot: bool = False
    part_of: str | None = None  # the factor with several lags, of which this is one
    width: int = 1
    levels: list[Any] | None = None
    # Keyed by whether the coding has full rank: the matrix and its columns' suffixes.
    coded: dict[bool, tuple[sparse.csr_array, list[str]]] = field(default_factory=dict)

    @property
    def columns(self) -> list[str]:
        return self.expression.columns if self.expression else [self.label]

    @property
    def contrasts(self) -> dict[bool, tuple[np.ndarray, list[str]]]:
        """`coded`, with dense matrices."""
        return {full: (matrix.toarray(), names) for full, (matrix, names) in self.coded.items()}

    @property
    def passes(self) -> int:
        return self.expression.passes if self.expression else 0

    def inputs(
        self, table: Table, rows: np.ndarray, training: bool = False
    ) -> tuple[np.ndarray, Inputs]:
        """Those of ``rows`` on which the factor can be computed, and its inputs there."""
        if self.expression is None:
            column = table.plain(self.label)
            rows = rows & column.notna().to_numpy()
            return rows, {self.label: column[rows]}
        rows, inputs = self.expression.inputs(table, rows)
        if self.passes and rows.any():
            # One NaN, say from a logarithm, would spoil all that a transform learns.
            finite = np.ones(rows.sum(), bool)
            for values in map(np.asarray, self.expression.arguments(inputs)):
                if values.dtype.kind == "f" and values.shape[:1] == finite.shape:
                    values = values.reshape(len(finite), -1)
                    finite &= np.isfinite(values).all(1)
                    if training:
                        refuse_infinite(values, [self.label] * values.shape[1], table.index[rows])
            rows = rows.copy()
            rows[rows] = finite
            inputs = {name: values[finite] for name, values in inputs.items()}
        return rows, inputs

    def evaluate(self, table: Table, rows: np.ndarray) -> Value:
        with self.blaming_text(table):
            rows, inputs = self.inputs(table, rows)
            if not rows.any():
                if self.levels is None:
                    return Value(np.full((table.n, self.width), np.nan))
                return Value(pd.Categorical.from_codes(np.full(table.n, -1), []))
            raw: Any = self.expression(inputs) if self.expression else inputs[self.label]
        declared = Declared(None) if self.categorical else None
        if isinstance(raw, Declared):
            raw, declared = raw.data, raw._replace(data=None)
        if not declared and self.levels is None:
            names = (
                [f"{self.label}[{j}]" for j in range(raw.shape[1])]
                if raw.ndim == 2
                else [self.label]
            )
            given = Table(pd.DataFrame(raw).set_axis(names, axis=1))
            # A boolean column is a number, and so is its lag.
            numbers = "fiub" if self.expression and is_bare_lag(self.expression.code) else "fiu"
            if raw.ndim == 2 or raw.dtype.kind in numbers:
                data = np.full((table.n, len(given.names)), np.nan)
                data[rows] = given.floats(given.names)
                return Value(data)
            if given.role(self.label) == "date":
                checks.refuse_date(self.label)
        try:
            (labels,) = (column for _, column in pd.DataFrame(raw).items())
            found = pd.Categorical(labels)
        except (TypeError, ValueError, NotImplementedError):
            raise InputError(f"{self.label} must hold one number or label in each row.") from None
        codes = np.full(table.n, -1)
        codes[rows] = found.codes
        return Value(pd.Categorical.from_codes(codes, dtype=found.dtype), labels.dtype, declared)

    @contextmanager
    def blaming_text(self, table: Table) -> Iterator[None]:
        """Name the likeliest cause of a failed expression."""
        try:
            yield
        except InputError:
            for name in self.columns:
                if name in table.where and table.role(name) == "text":
                    column = table.column(name)
                    cell = checks.first_non_number(column)
                    checks.refuse_numbers_as_text(name, column.dropna().unique(), cell)
            raise

    def observe(
        self, value: Value, rows: np.ndarray, seen: Seen | None, non_number: checks.Cell | None
    ) -> Seen | None:
        """Take in one chunk of the training rows."""
        if isinstance(value.data, np.ndarray):
            self.width = max(self.width, value.data.shape[1])
            return seen
        seen = seen or Seen(value)
        seen.non_number = seen.non_number or non_number
        categories, codes = value.data.categories, value.data.codes[rows]
        seen.same_order &= categories.equals(seen.first.data.categories)
        codes, counts = np.unique(codes[codes >= 0], return_counts=True)
        found = Counter(dict(zip(categories[codes].tolist(), counts.tolist())))
        if self.part_of:  # each lag shows the same rows again
            seen.counts |= found
        else:
            seen.counts.update(found)
        if len(seen.counts) > limits.MAX_LEVELS:
            self._check_text(seen, list(seen.counts))
            raise InputError(
                f"{self.label} has more than {limits.MAX_LEVELS:,} levels, which is the limit. "
                "Merge the rare ones or leave it out."
            )
        return seen

    def _check_text(self, seen: Seen, levels: list[Any]) -> None:
        if seen.first.declared:
            return
        if not seen.is_category or checks.is_labelled_scale(levels):
            checks.refuse_numbers_as_text(self.label, levels, seen.non_number)
        rows = seen.counts.total()
        if self.from_dot and (not seen.is_category or checks.names_rows(len(levels), rows)):
            checks.refuse_identifier(self.label, levels, rows)

    def settle(self, seen: Seen) -> None:
        """Fix the levels: those asked for, or else those that occur."""
        declared = seen.first.declared
        if declared and declared.levels is not None:
            levels = list(declared.levels)
        elif all(isinstance(level, bool) for level in seen.counts):
            levels = [False, True]
        elif seen.same_order and (declared or seen.is_category):
            levels = [each for each in seen.first.data.categories.tolist() if each in seen.counts]
        else:
            levels = sorted(seen.counts, key=_sort_key)
        self._check_text(seen, levels)
        checks.check_spellings(self.part_of or self.label, levels, seen.counts)
        # Whole numbers look the same whether or not a NaN made their column float.
        whole = all(isinstance(level, float) and level.is_integer() for level in levels)
        self.levels = [int(level) for level in levels] if whole else levels

    def code(self, full: bool, contrast: Any) -> None:
        """Make the contrast matrix."""
        if full in self.coded or self.levels is None:
            return
        # A lone level keeps a column, so that the fit reports it as constant.
        every = full or len(self.levels) == 1
        if contrast is None:  # patsy's own matrix would take 200 MB for 5,000 levels
            first, mark = (0, "") if every else (1, "T.")
            names = [level if isinstance(level, str) else repr(level) for level in self.levels]
            matrix = sparse.csr_array(sparse.eye(len(names), len(names) - first, -first))
            self.coded[full] = matrix, [f"[{mark}{name}]" for name in names[first:]]
            return
        try:
            coded = contrast() if callable(contrast) else contrast
            if hasattr(coded, "code_with_intercept"):
                method = coded.code_with_intercept if every else coded.code_without_intercept
                coded = method(self.levels)
            elif not isinstance(coded, ContrastMatrix):
                own = np.asarray(coded, float)
                coded = ContrastMatrix(own, [f"[custom{j}]" for j in range(own.shape[1])])
        except (PatsyError, TypeError, ValueError, IndexError) as error:
            raise InputError(f"The contrast of {self.label} cannot be made: {error}.") from None
        if len(coded.matrix) != len(self.levels):
            raise InputError(f"The contrast of {self.label} needs {len(self.levels)} rows.")
        matrix = sparse.csr_array(np.asarray(coded.matrix, float))
        self.coded[full] = matrix, list(coded.column_suffixes)

    def size(self, full: bool) -> int:
        return self.width if self.levels is None else len(self.coded[full][1])

    def names(self, full: bool) -> list[str]:
        if self.levels is not None:
            return [self.label + suffix for suffix in self.coded[full][1]]
        return [f"{self.label}[{j}]" for j in range(self.width)] if self.width > 1 else [self.label]

    def codes(self, value: Value, rows: np.ndarray) -> np.ndarray:
        """Each row's place among the levels, and -1 where it is missing."""
        number = {level: k for k, level in enumerate(self.levels or ())}
        found = value.data.categories.tolist()
        codes = np.array([number.get(level, -2) for level in found] + [-1])[value.data.codes[rows]]
        if (codes == -2).any():
            level = found[value.data.codes[rows][np.argmin(codes)]]
            level = int(level) if isinstance(level, float) and level.is_integer() else level
            raise InputError(
                f"{self.label} has the level {level!r}, which is not among the model's levels of "
                f"column {self.columns[0]!r}. Drop or recode those rows."
                f"{suggest(level, number) if isinstance(level, str) else ''}"
            )
        return codes

    def matrix(
        self, value: Value, rows: np.ndarray, full: bool, fill: Any = None, compressed: bool = False
    ) -> Any:
        """The factor's columns on ``rows``. ``fill`` is the means, or the level, for a gap."""
        if self.levels is None:
            if not isinstance(value.data, np.ndarray):
                checks.refuse_text(self.label, value.data.categories)
            if value.data.shape[1] != self.width:
                raise InputError(f"{self.label} no longer gives {self.width} columns.")
            out = value.data[rows]
            return out if fill is None else np.where(np.isnan(out), fill, out)
        codes = self.codes(value, rows)
        codes = codes if fill is None else np.where(codes < 0, fill, codes)
        coding = self.coded[full][0]
        gap = sparse.csr_array(np.full((1, coding.shape[1]), np.nan))  # the row of code -1
        out = sparse.vstack([coding, gap], "csr")[codes]
        return out if compressed else out.toarray(order="F")

    def emptied(self) -> "Factor":
        """A factor of the same size that `predict` does not need, without what it learnt."""
        levels, contrasts = self.levels, self.coded
        if levels is not None and len(levels) > FEW_LEVELS:
            levels = list(range(len(levels)))
            contrasts = {
                full: (matrix, [f"[{j}]" for j in range(len(names))])
                for full, (matrix, names) in contrasts.items()
            }
        expression = self.expression and self.expression.emptied()
        return Factor(self.label, expression, width=self.width, levels=levels, coded=contrasts)

    def to_state(self) -> dict[str, Any]:
        return {
            "label": self.label,
            "expression": self.expression and self.expression.to_state(),
            "width": self.width,
            "levels": encode(self.levels),
            "contrasts": [
                [full, encode_sparse(matrix), names] for full, (matrix, names) in self.coded.items()
            ],
        }

    @classmethod
    def from_state(cls, state: dict[str, Any], env: Mapping, trusted: bool) -> "Factor":
        label, width, levels = state["label"], state["width"], decode(state["levels"])
        expression = state["expression"] and Expression.from_state(
            state["expression"], env, trusted
        )
        if expression and (expression.label != label or not expression.can_give(width)):
            raise ValueError(f"the expression of {label} does not suit it")
        if type(width) is not int or width < 1:
            raise ValueError(f"{label} has the width {width!r}")
        if levels is not None and not (type(levels) is list and len(set(levels)) == len(levels)):
            raise ValueError(f"the levels of {label} are no list of labels")
        contrasts = {
            full: (decode_sparse(matrix, (len(levels or ()), len(names)), sparse.csr_array), names)
            for full, matrix, names in state["contrasts"]
        }
        return cls(label, expression or None, width=width, levels=levels, coded=contrasts)


def _sort_key(level: Any) -> tuple[str, Any]:
    return "" if isinstance(level, Real) else type(level).__name__, level


def refuse_infinite(values: np.ndarray, names: list[str], index: pd.Index) -> None:
    if len(cells := np.argwhere(np.isinf(values))):
        row, column = cells[0]
        raise InputError(
            f"{names[column]!r} is infinite ({values[row, column]}) in row "
            f"{checks.row_label(index, row)}. Correct the value, or make it NaN to drop the row."
        )
