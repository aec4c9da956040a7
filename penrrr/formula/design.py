"""What a fit remembers of its formula, and the arrays for new rows."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, NoReturn

import numpy as np
import pandas as pd
from scipy import sparse

from penrrr.core.matrix import Matrix, as_matrix
from penrrr.errors import InputError, suggest
from penrrr.formula.factor import FEW_LEVELS
from penrrr.formula.labels import (
    decode,
    decode_dtypes,
    decode_labels,
    decode_sparse,
    encode,
    encode_labels,
    encode_sparse,
)
from penrrr.formula.order import Order
from penrrr.formula.past import lagged, new_matrix
from penrrr.formula.reach import ALL, ROW
from penrrr.formula.terms import Terms
from penrrr.formula.vocabulary import LAG
from penrrr.tables import checks, limits
from penrrr.tables.containers import (
    as_2d,
    as_frame,
    by_label,
    cell_table,
    matrix_table,
    native,
    row_labels,
)
from penrrr.tables.table import Table


class NewRows(NamedTuple):
    """The arrays for new rows, with NaN where a value cannot be computed."""

    X: Matrix
    U: np.ndarray
    offset: np.ndarray | None
    index: pd.Index


@dataclass(frozen=True, eq=False, repr=False)
class Design:
    """The names of a model's arrays, and how to make them again. It holds no training row.

    Examples
    --------
    >>> from penrrr.formula import from_formula
    >>> design = from_formula("y ~ .", {"y": [1, 2, 4], "site": ["a", "b", "a"]}).design
    >>> design.terms, list(design.columns)
    (['site'], ['site[T.b]'])
    >>> design.new_rows({"site": "b"}, [0]).X.values
    array([[1.]])
    """

    formula: str | None
    intercept: bool
    responses: pd.Index
    response_name: Any  # of a multinomial response, whose classes are the `responses`
    levels: dict[str, tuple[Any, Any]]  # of binary responses, by their names as text
    dtypes: dict[str, pd.Index]  # likewise, an empty index of the labels' own dtype
    x: Terms
    u: Terms
    offset: Terms | None
    given: list[str]  # of "covariates", "offset" and "trials": those that came as values
    unnamed: bool  # X was an array
    labels: pd.Index | None  # of the terms, where they are X's columns and not named by text
    moved: Any  # see `to_original`
    precision_columns: dict[str, list[str]]  # those that "weights" and "trials" named, if any
    spread: np.ndarray | None = None  # in a file without the rows; see results/spread.py
    order: Order | None = None  # of a model with lags

    @cached_property
    def terms(self) -> list[Any]:
        return self._texts if self.labels is None else self.labels.tolist()

    @cached_property
    def _texts(self) -> list[str]:
        return [label for label, _ in self.x.lag_spans] or self.x.labels

    @cached_property
    def _bounds(self) -> np.ndarray:
        """Where each term starts among those of `x`, which has one for each lag."""
        if not self.x.lag_spans:
            return np.arange(len(self.x.terms) + 1)
        return np.cumsum([0] + [length for _, length in self.x.lag_spans])

    def parts(self, terms: Sequence[int] | np.ndarray) -> list[int]:
        """The numbers in `x` of these terms."""
        numbers = np.asarray(terms, int)
        spans = zip(self._bounds[numbers].tolist(), self._bounds[numbers + 1].tolist())
        return [part for start, stop in spans for part in range(start, stop)]

    @cached_property
    def columns(self) -> pd.Index:
        if self.labels is None:
            return pd.Index(self.x.names())
        if self.x.simple:
            return self.labels
        given = dict(zip(self.x.labels, self.terms))
        return pd.Index([given.get(name, name) for name in self.x.names()], tupleize_cols=False)

    @cached_property
    def starts(self) -> np.ndarray:
        return np.concatenate([[0], np.cumsum(self.x.widths())]).astype(np.int64)[self._bounds]

    @cached_property
    def covariate_columns(self) -> pd.Index:
        names, constant = self.u.names(), "Intercept"
        while constant in names or constant in self.terms:
            constant = f"({constant})"
        return pd.Index([constant] * self.intercept + names)

    @cached_property
    def _numbers(self) -> dict[str, int]:
        labels, numbers = self._texts, range(len(self.terms))
        return dict(zip(map(_loose, labels), numbers)) | dict(zip(labels, numbers))

    def find_term(self, name: Any) -> int:
        """The number of the term that the user means by ``name``."""
        for spelling in (str(name), _loose(str(name))):
            if spelling in self._numbers:
                return self._numbers[spelling]
        if str(name) in self.u.labels:
            raise InputError(f"{name!r} is a covariate, and covariates are never penalized.")
        raise InputError(f"The model has no term {name!r}.{suggest(name, self.terms)}")

    def with_intercept(self, covariates: np.ndarray) -> np.ndarray:
        return np.hstack([np.ones((len(covariates), int(self.intercept))), covariates])

    def to_original(self, params: np.ndarray) -> np.ndarray:
        """Coefficients of a sample's U and X, stacked, as those of the columns that they name.

        The two differ only where a variable far from zero was measured from a nearer origin.
        """
        return params if self.moved is None else params + self.moved @ params

    def _needed(self, terms: Sequence[int] | np.ndarray) -> list[Terms]:
        x = self.x.subset(self.parts(terms))
        return [x, self.u] + ([self.offset] if self.offset else [])

    def only(self, terms: np.ndarray, rows: int) -> "Design":
        """The design without all that predicting from these terms does not need."""
        for factor in (f for each in self._needed(terms) for f in each.factors.values()):
            held = factor.expression and factor.expression.row_value(rows)
            if held or checks.names_rows(len(factor.levels or ()), rows):
                raise InputError(
                    f"remove_data=True cannot remove {repr(held) if held else 'the levels'}: "
                    f"{factor.label} needs that to predict, and it has a value for each row. Make "
                    "the term a numeric column of the data and fit again, or save with the data."
                )
        dtypes = dict(self.dtypes)
        for name, empty in dtypes.items():  # a category remembers the labels of rows long gone
            used = self.levels.get(name, self.responses)
            known = getattr(empty, "categories", empty)
            if len(known) > len(used) + FEW_LEVELS:
                dtypes[name] = empty.set_categories(known[known.isin(used)])
        return replace(self, x=self.x.only(self.parts(terms)), dtypes=dtypes)

    def check_partitions(self, terms: Sequence[int] | np.ndarray) -> None:
        for each in self._needed(terms):
            refuse_reach(each, partitioned=True)

    def new_rows(
        self,
        new: Any,
        terms: Sequence[int] | np.ndarray,
        offset: Any = None,
        covariates: Any = None,
        linear: bool = True,
    ) -> NewRows:
        """The arrays for every row of ``new``; X has the columns of ``terms`` alone."""
        new = native(new, "The new data", annotated=self.formula is not None)
        offset, covariates = native(offset, "offset"), native(covariates, "covariates")
        table = _new_table(new, self.x.reads, self.unnamed, "The new data")
        x = self.x.subset(self.parts(terms))
        refuse_reach(x)
        refuse_reach(self.u)
        needed = [x, self.u]
        if self.offset and linear and offset is None:
            needed.append(self.offset)
        if self.order and lagged(needed):
            table.timeline = self.order.timeline(table)
        X = new_matrix(x, table, table.is_sparse(x.plain or table.names) or x.mostly_levels())
        other = table
        if covariates is not None:
            if "covariates" not in self.given:
                raise InputError("covariates= is only for a model that was given them as values.")
            other = _new_table(covariates, self.u.reads, self.u.reads[:1] == ["U1"], "covariates")
            if other.n != table.n:
                raise InputError(f"covariates has {other.n} rows, but the new data has {table.n}.")
            if table.n > 1 and isinstance(covariates, pd.DataFrame | pd.Series):
                index = _index_for(new, table, covariates)
                other = Table(by_label(other.frame, index, "covariates"))
        elif "covariates" in self.given and not table.where.keys() >= set(self.u.reads):
            raise InputError("The model has covariates. Pass those of the new rows as covariates=.")
        U = self.with_intercept(new_matrix(self.u, other))
        shift = self._new_offset(new, table, offset) if linear else None
        for values in (X.data if sparse.issparse(X) else X, U, shift):
            if values is not None:
                values[np.isinf(values)] = np.nan
        return NewRows(as_matrix(X), U, shift, table.index)

    def _new_offset(self, new: Any, table: Table, offset: Any) -> np.ndarray | None:
        if self.offset is None:
            if offset is not None:
                raise InputError("offset= is only for a model that was fitted with an offset.")
            return None
        if offset is None:
            if "offset" in self.given:
                raise InputError("The model has an offset. Pass that of the new rows as offset=.")
            refuse_reach(self.offset)
            return arrange(new_matrix(self.offset, table), self.responses, "offset")
        return self._new_values(new, table, offset, "offset")

    def _new_values(self, new: Any, table: Table, given: Any, option: str) -> np.ndarray:
        """A column's name or values, as one column or one for each response."""
        if isinstance(given, str):
            return table.floats([given], copy=True)
        source = cell_table(given, option, _index_for(new, table, given))
        values = source.floats(source.names, copy=True)
        return arrange(values, self.responses, option, source.names)

    def new_precisions(self, new: Any, option: str, given: Any) -> np.ndarray | None:
        """The new rows' "weights" or "trials": as given, or from the fit's columns, or None."""
        new = native(new, "The new data", annotated=self.formula is not None)
        table = _new_table(new, self.x.reads, self.unnamed, "The new data")
        names = self.precision_columns.get(option)
        if given is not None:
            values = self._new_values(new, table, native(given, option), option)
        elif names and table.where.keys() >= set(names):
            values = table.floats(names)
        else:
            return None
        _check_precisions(values, option, table.index)
        return values

    def to_state(self) -> dict[str, Any]:
        """The design as nested JSON scalars and numeric arrays."""
        return {
            "formula": self.formula,
            "intercept": self.intercept,
            "responses": encode_labels(self.responses),
            "response_name": encode(self.response_name),
            "dtypes": encode(self.dtypes),
            "labels": encode(self.labels),
            "moved": None if self.moved is None else encode_sparse(self.moved),
            "levels": encode(self.levels),
            "predictors": self.x.to_state(),
            "covariates": self.u.to_state(),
            "offset": self.offset and self.offset.to_state(),
            "given": self.given,
            "unnamed": self.unnamed,
            "precision_columns": self.precision_columns,
            "spread": self.spread,
            "order": self.order and asdict(self.order),
        }

    @classmethod
    def from_state(
        cls, state: dict[str, Any], env: Mapping[str, Any], trusted: bool = False
    ) -> "Design":
        """The inverse of `to_state`. The user's functions are looked up in ``env``."""
        x, u, offset = (
            None if state[name] is None else Terms.from_state(state[name], env, trusted)
            for name in ("predictors", "covariates", "offset")
        )
        if x is None or u is None:
            raise ValueError("it has no terms")
        formula = state["formula"]
        if not trusted:
            _check_shown(x, formula or "")
        columns = int(x.widths().sum() + u.widths().sum()) + bool(state["intercept"])
        limits.check_size(0, sum(x.coded_widths() + u.coded_widths()))
        moved = state["moved"]
        if moved is not None:
            moved = decode_sparse(moved, (columns, columns), sparse.csr_array)
        spread = state.get("spread")  # older files have none
        if spread is not None and spread.shape != (3, columns):
            raise ValueError("design.spread has the wrong shape")
        design = cls(
            formula,
            bool(state["intercept"]),
            decode_labels(state["responses"]),
            decode(state["response_name"]),
            {name: (no, yes) for name, (no, yes) in decode(state["levels"]).items()},
            decode_dtypes(state["dtypes"]),
            x,
            u,
            offset,
            state["given"],
            state["unnamed"],
            decode(state["labels"]),
            moved,
            {k: list(map(str, names)) for k, names in state.get("precision_columns", {}).items()},
            spread,
            Order(**state["order"]) if state.get("order") else None,
        )
        if design.order is None and lagged(filter(None, [x, u, offset])):
            raise ValueError("it has lags, but no order")
        counted = design.labels is None or len(design.labels) == len(x.terms)
        if not counted or list(map(str, design.terms)) != design._texts:
            raise ValueError("the terms and their labels differ")
        return design


def _check_shown(x: Terms, formula: str) -> None:
    """Raise ValueError unless a file's formula, and its terms' names, show each expression."""
    codes = {label: each.expression.code for label, each in x.factors.items() if each.expression}

    def shows(text: str, label: str) -> bool:
        # Where the label has one lag, the text may have a range or a variable.
        pieces = re.split(r"\d+", _bare(label)) if LAG in codes[label] else [_bare(label)]
        return all(piece in text for piece in pieces)

    formula = _bare(formula)
    for label in codes:
        if not shows(formula, label):
            raise ValueError(f"its formula does not show the term {label}")
    names = (name for name, length in x.lag_spans for _ in range(length))
    for name, term in zip(names, x.terms):
        if not all(shows(_bare(name), label) for label in term if label in codes):
            raise ValueError(f"the term {name} is not what its name shows")


def refuse_partitions(label: str) -> NoReturn:
    raise InputError(
        f"{label} depends on other rows than its own, and those may lie in another Dask "
        "partition. Compute it as a column first, or call .compute()."
    )


def refuse_reach(terms: Terms, partitioned: bool = False) -> None:
    """Raise for an expression that would mean something else on new rows, or on a partition."""
    if partitioned and (expressions := lagged([terms])):
        refuse_partitions(expressions[0].label)
    for label, factor in terms.factors.items():
        reach = factor.expression.reach if factor.expression else ROW
        if partitioned and reach != ROW:
            refuse_partitions(label)
        if reach == ALL:
            raise InputError(
                f"{label} depends on all the rows that it is given, as a rank does, so on new rows "
                "it would not mean what it did in the fit. Compute it as a column of the data and "
                "fit again. For the training rows, call this with no data."
            )


def arrange(
    values: np.ndarray, responses: pd.Index, option: str, names: list[str] | None = None
) -> np.ndarray:
    """Check the width of an offset or the trials. Columns named for the responses go in order."""
    if values.shape[1] not in (1, len(responses)):
        raise InputError(
            f"{option} has {values.shape[1]} columns. It needs one, or one per response "
            f"({len(responses)})."
        )
    wanted = list(map(str, responses))
    if names and sorted(names) == sorted(wanted):
        return values[:, pd.Index(names).get_indexer(wanted)]
    return values


def _check_precisions(values: np.ndarray, option: str, index: pd.Index) -> None:
    """Raise unless these can be weights, or trials. NaN passes."""
    if option == "weights" and values.shape[1] > 1:
        raise InputError(f"weights needs one value per row, not {values.shape[1]}.")
    wrong, need = (values < 0) | np.isinf(values), "finite and not negative"
    if option == "trials":
        wrong, need = wrong | (np.floor(values) < values), "whole numbers from 0"
    if wrong.any():
        row, column = np.argwhere(wrong)[0]
        raise InputError(
            f"{option} must be {need}, but row {checks.row_label(index, row)} of the new data has "
            f"{values[row, column]:g}. Correct it."
        )


def _index_for(new: Any, table: Table, values: Any) -> pd.Index:
    """The labels by which to match ``values``: their own, if the new rows have none."""
    own = row_labels(values) is not None and row_labels(new) is None and len(values) == table.n
    return values.index if own else table.index


def _bare(text: str) -> str:
    """Text without its spacing and quoting."""
    return re.sub(r"""\bQ(?=\s*\()|[\s`'"()\\]""", "", text)


def _loose(label: str) -> str:
    """A term's label without its spacing, its quoting and the order of its factors."""
    label = re.sub(r"""\bQ\((['"]?)(.*?)\1\)""", r"\2", label).replace('"', "'")
    return ":".join(sorted(re.sub(r"[\s`]", "", label).split(":")))


def _new_table(new: Any, names: list[str], unnamed: bool, option: str) -> Table:
    """New rows under the training names. Arrays are read by position."""
    if isinstance(new, Table):
        return new
    if isinstance(new, pd.Series):
        is_row = not set(names).isdisjoint(map(str, new.index)) or len(names) > 1
        new = new.to_frame().T.infer_objects() if is_row else new.to_frame(names[0])
    frame = as_frame(new, option)
    if frame is not None:
        table = Table(frame)
        if unnamed and len(table.names) == len(names) and table.where.keys().isdisjoint(names):
            return Table(frame.set_axis(names, axis=1))
        return table
    matrix = as_2d(new, option)
    if np.ndim(new) == 1 and len(names) > 1:
        matrix = matrix.T
    if matrix.shape[1] != len(names):
        raise InputError(f"{option} has {matrix.shape[1]} columns; the model needs {len(names)}.")
    return matrix_table(matrix, names, pd.RangeIndex(matrix.shape[0]))
