"""A factor that is more than a numeric column: text, a category or an expression."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from penrrr.errors import InputError, suggest
from penrrr.formula.contrasts import Contrast, given_contrast, treatment_contrast
from penrrr.formula.expression import Expression
from penrrr.formula.lags import is_bare_lag
from penrrr.formula.program import Inputs, take_rows
from penrrr.formula.vocabulary import Declared
from penrrr.tables import checks, limits
from penrrr.tables.table import Table

FEW_LEVELS = 5  # as of a sex or a site: too few to be the names of people

_MISSING = -1  # pandas' code for a missing label
_UNKNOWN = -2  # the code for a label that is none of the model's levels


class Value(NamedTuple):
    """A factor on every row of a table, missing where it was not or cannot be computed."""

    data: Any  # an n × m array or a Categorical
    dtype: Any = None  # of the labels as they came
    declared: Declared | None = None  # without its data, if the user asked for categories


@dataclass
class Seen:
    """What a pass over the training rows has shown of a categorical factor."""

    first: Value  # on the first chunk of rows
    counts: Counter = field(default_factory=Counter)  # rows by level
    same_order: bool = True  # whether every chunk had the first one's categories, in its order
    non_number: checks.Cell | None = None  # the first, perhaps in a row that is dropped

    @property
    def is_category(self) -> bool:
        """Whether the labels came with pandas' categorical dtype."""
        return isinstance(self.first.dtype, pd.CategoricalDtype)


@dataclass
class Factor:
    """One factor of a formula's terms. It is categorical if it has `levels`, and else numeric.

    A categorical factor learns in three steps: `observe` for each chunk of the training rows,
    `settle` for its levels, and `code` for its contrasts.
    """

    label: str
    expression: Expression | None = None  # None for a bare column
    categorical: bool = False  # whether it is to have levels, whatever its dtype
    from_dot: bool = False  # whether it is in the model only through `.`
    part_of: str | None = None  # the factor with several lags, of which this is one
    width: int = 1  # the columns of a numeric factor
    levels: list[Any] | None = None
    coded: dict[bool, Contrast] = field(default_factory=dict)  # by whether it has full rank

    @property
    def columns(self) -> list[str]:
        """The columns of the data that it reads."""
        return self.expression.columns if self.expression else [self.label]

    @property
    def contrasts(self) -> dict[bool, tuple[np.ndarray, list[str]]]:
        """`coded`, with dense matrices."""
        return {full: (matrix.toarray(), names) for full, (matrix, names) in self.coded.items()}

    @property
    def passes(self) -> int:
        """How many passes over the training rows its stateful transforms need."""
        return self.expression.passes if self.expression else 0

    # Its value on a table

    def inputs(
        self, table: Table, rows: np.ndarray, training: bool = False
    ) -> tuple[np.ndarray, Inputs]:
        """Those of ``rows`` on which the factor can be computed, and its inputs there."""
        if self.expression is None:
            column = table.plain(self.label)
            rows = rows & column.notna().to_numpy()
            return rows, {self.label: column[rows]}
        rows, inputs = self.expression.inputs(table, rows)
        if not self.passes or not rows.any():
            return rows, inputs
        # One NaN, say from a logarithm, would spoil all that a transform learns.
        finite = np.ones(rows.sum(), bool)
        for argument in map(np.asarray, self.expression.arguments(inputs)):
            if argument.dtype.kind == "f" and argument.shape[:1] == finite.shape:
                cells = argument.reshape(len(finite), -1)
                finite &= np.isfinite(cells).all(axis=1)
                if training:
                    refuse_infinite(cells, [self.label] * cells.shape[1], table.index[rows])
        usable = rows.copy()
        usable[rows] = finite
        return usable, take_rows(inputs, finite)

    def evaluate(self, table: Table, rows: np.ndarray) -> Value:
        """The factor on every row of the table. It is computed on ``rows`` only."""
        with self.blaming_text(table):
            rows, inputs = self.inputs(table, rows)
            if not rows.any():
                return self._all_missing(table.n)
            result: Any = self.expression(inputs) if self.expression else inputs[self.label]
        if isinstance(result, Declared):
            return self._as_labels(result.data, rows, result._replace(data=None))
        if self.categorical:
            return self._as_labels(result, rows, Declared(None))
        if self.levels is not None:
            return self._as_labels(result, rows)
        computed = self._as_table(result)
        if self._is_numeric(result):
            numbers = np.full((table.n, len(computed.names)), np.nan)
            numbers[rows] = computed.floats(computed.names)
            return Value(numbers)
        if computed.role(self.label) == "date":
            checks.refuse_date(self.label)
        return self._as_labels(result, rows)

    def _all_missing(self, n: int) -> Value:
        if self.levels is None:
            return Value(np.full((n, self.width), np.nan))
        return Value(pd.Categorical.from_codes(np.full(n, _MISSING), []))

    def _as_table(self, result: pd.Series | pd.DataFrame) -> Table:
        names = self._numbered(result.shape[1]) if result.ndim == 2 else [self.label]
        return Table(pd.DataFrame(result).set_axis(names, axis=1))

    def _numbered(self, width: int) -> list[str]:
        return [f"{self.label}[{j}]" for j in range(width)]

    def _is_numeric(self, result: pd.Series | pd.DataFrame) -> bool:
        if result.ndim == 2 or result.dtype.kind in "fiu":
            return True
        # A computed boolean has two levels. A boolean column is a number, and so is its lag.
        is_lag = self.expression is not None and is_bare_lag(self.expression.code)
        return result.dtype.kind == "b" and is_lag

    def _as_labels(
        self, result: pd.Series | pd.DataFrame, rows: np.ndarray, declared: Declared | None = None
    ) -> Value:
        """The labels that were computed on ``rows``, as a Categorical over all the rows."""
        try:
            [(_, labels)] = pd.DataFrame(result).items()  # a ValueError if there are more columns
            computed = pd.Categorical(labels)
        except (TypeError, ValueError, NotImplementedError):
            raise InputError(f"{self.label} must hold one number or label in each row.") from None
        codes = np.full(len(rows), _MISSING)
        codes[rows] = computed.codes
        return Value(pd.Categorical.from_codes(codes, dtype=computed.dtype), labels.dtype, declared)

    @contextmanager
    def blaming_text(self, table: Table) -> Iterator[None]:
        """If the expression fails, name the likeliest cause: numbers that were read as text."""
        try:
            yield
        except InputError:
            for name in self.columns:
                if name in table.where and table.role(name) == "text":
                    column = table.column(name)
                    cell = checks.first_non_number(column)
                    checks.refuse_numbers_as_text(name, column.dropna().unique(), cell)
            raise

    # Learning its width, or its levels and contrasts

    def observe(
        self, value: Value, rows: np.ndarray, seen: Seen | None, non_number: checks.Cell | None
    ) -> Seen | None:
        """Add one chunk of the training rows to what was ``seen``, which is None for numbers."""
        if isinstance(value.data, np.ndarray):
            self.width = max(self.width, value.data.shape[1])
            return seen
        if seen is None:
            seen = Seen(value)
        if seen.non_number is None:
            seen.non_number = non_number
        seen.same_order &= value.data.categories.equals(seen.first.data.categories)
        counts = _count_labels(value.data, rows)
        if self.part_of:  # each lag shows the same rows again, so take the larger count
            seen.counts |= counts
        else:
            seen.counts.update(counts)
        if len(seen.counts) > limits.MAX_LEVELS:
            self._check_text(seen, list(seen.counts))
            raise InputError(
                f"{self.label} has more than {limits.MAX_LEVELS:,} levels, which is the limit. "
                "Merge the rare ones or leave it out."
            )
        return seen

    def _check_text(self, seen: Seen, levels: list[Any]) -> None:
        """Raise if labels that the user did not declare look like numbers or like identifiers."""
        if seen.first.declared:
            return
        if not seen.is_category or checks.is_labelled_scale(levels):
            checks.refuse_numbers_as_text(self.label, levels, seen.non_number)
        n = seen.counts.total()
        if self.from_dot and (not seen.is_category or checks.names_rows(len(levels), n)):
            checks.refuse_identifier(self.label, levels, n)

    def settle(self, seen: Seen) -> None:
        """Fix the levels: those asked for, or else those that occur."""
        levels = _ordered_levels(seen)
        self._check_text(seen, levels)
        checks.check_spellings(self.part_of or self.label, levels, seen.counts)
        # Whole numbers look the same whether or not a NaN made their column float.
        if all(map(_is_whole_float, levels)):
            levels = [int(level) for level in levels]
        self.levels = levels

    def code(self, full: bool, contrast: Any) -> None:
        """Make the contrast matrix, of ``full`` rank or not. ``contrast`` is that given to C()."""
        if full in self.coded or self.levels is None:
            return
        # A lone level keeps a column, so that the fit reports it as constant.
        full_rank = full or len(self.levels) == 1
        if contrast is None:
            self.coded[full] = treatment_contrast(self.levels, full_rank)
        else:
            self.coded[full] = given_contrast(contrast, self.levels, full_rank, self.label)

    # Its columns. `full` says which of a categorical factor's contrasts is meant.

    def size(self, full: bool) -> int:
        """How many columns it has."""
        if self.levels is None:
            return self.width
        _, suffixes = self.coded[full]
        return len(suffixes)

    def names(self, full: bool) -> list[str]:
        """The names of its columns."""
        if self.levels is None:
            return self._numbered(self.width) if self.width > 1 else [self.label]
        _, suffixes = self.coded[full]
        return [self.label + suffix for suffix in suffixes]

    def codes(self, value: Value, rows: np.ndarray) -> np.ndarray:
        """Each row's place among the levels, and -1 where it is missing."""
        place_of = {level: k for k, level in enumerate(self.levels or ())}
        labels = value.data.categories.tolist()
        label_numbers = value.data.codes[rows]
        # A missing label has the number -1, and so picks the last entry.
        places = np.array([place_of.get(label, _UNKNOWN) for label in labels] + [_MISSING])
        codes = places[label_numbers]
        is_unknown = codes == _UNKNOWN
        if is_unknown.any():
            first_row = np.argmax(is_unknown)
            level = labels[label_numbers[first_row]]
            if _is_whole_float(level):
                level = int(level)
            hint = suggest(level, place_of) if isinstance(level, str) else ""
            raise InputError(
                f"{self.label} has the level {level!r}, which is not among the model's levels of "
                f"column {self.columns[0]!r}. Drop or recode those rows.{hint}"
            )
        return codes

    def matrix(
        self, value: Value, rows: np.ndarray, full: bool, fill: Any = None, compressed: bool = False
    ) -> Any:
        """The factor's columns on ``rows``. ``fill`` is the means, or the level, for a gap.

        They are a sparse array if the factor is categorical and ``compressed`` is asked for.
        """
        if self.levels is None:
            return self._numeric_matrix(value, rows, fill)
        codes = self.codes(value, rows)
        if fill is not None:
            codes = np.where(codes == _MISSING, fill, codes)
        contrast, _ = self.coded[full]
        missing_row = sparse.csr_array(np.full((1, contrast.shape[1]), np.nan))
        matrix = sparse.vstack([contrast, missing_row], "csr")[codes]  # code -1 picks the last row
        return matrix if compressed else matrix.toarray(order="F")

    def _numeric_matrix(self, value: Value, rows: np.ndarray, fill: Any) -> np.ndarray:
        if not isinstance(value.data, np.ndarray):
            checks.refuse_text(self.label, value.data.categories)
        if value.data.shape[1] != self.width:
            raise InputError(f"{self.label} no longer gives {self.width} columns.")
        numbers = value.data[rows]
        return numbers if fill is None else np.where(np.isnan(numbers), fill, numbers)

    def emptied(self) -> "Factor":
        """A factor of the same size that `predict` does not need, without what it learnt."""
        levels = self.levels
        coded = self.coded
        if levels is not None and len(levels) > FEW_LEVELS:  # numbers replace the levels' names
            levels = list(range(len(levels)))
            coded = {
                full: (matrix, [f"[{j}]" for j in range(len(suffixes))])
                for full, (matrix, suffixes) in self.coded.items()
            }
        expression = None if self.expression is None else self.expression.emptied()
        return Factor(self.label, expression, width=self.width, levels=levels, coded=coded)


def _count_labels(labels: pd.Categorical, rows: np.ndarray) -> Counter:
    codes = labels.codes[rows]
    occurring, counts = np.unique(codes[codes != _MISSING], return_counts=True)
    return Counter(dict(zip(labels.categories[occurring].tolist(), counts.tolist())))


def _ordered_levels(seen: Seen) -> list[Any]:
    """The levels in the user's order if there is one, and else sorted."""
    declared = seen.first.declared
    if declared and declared.levels is not None:
        return list(declared.levels)
    if all(isinstance(level, bool) for level in seen.counts):
        return [False, True]
    if seen.same_order and (declared or seen.is_category):
        return [level for level in seen.first.data.categories.tolist() if level in seen.counts]
    return sorted(seen.counts, key=_sort_key)


def _sort_key(level: Any) -> tuple[str, Any]:
    """Numbers come first. Other types cannot be compared, so each is sorted by itself."""
    type_name = "" if isinstance(level, Real) else type(level).__name__
    return type_name, level


def _is_whole_float(level: Any) -> bool:
    return isinstance(level, float) and level.is_integer()


def refuse_infinite(values: np.ndarray, names: list[str], index: pd.Index) -> None:
    """Raise for the first infinite cell of a matrix whose columns and rows have these labels."""
    cells = np.argwhere(np.isinf(values))
    if len(cells):
        row, column = cells[0]
        raise InputError(
            f"{names[column]!r} is infinite ({values[row, column]}) in row "
            f"{checks.row_label(index, row)}. Correct the value, or make it NaN to drop the row."
        )
