"""What a fit remembers of its formula: the names of its arrays, and how to make them again."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NoReturn

import numpy as np
import pandas as pd
from scipy import sparse

from penrrr.core.matrix import Matrix, as_matrix
from penrrr.errors import InputError, suggest
from penrrr.formula.compact_terms import new_columns, split_terms
from penrrr.formula.factor import FEW_LEVELS, Factor
from penrrr.formula.matrices import MatrixColumns, by_name, join_new_matrices, new_plink_table
from penrrr.formula.new_data import NewData, NewRows, arrange, check_precisions
from penrrr.formula.order import Order
from penrrr.formula.past import lagged, new_matrix
from penrrr.formula.rows_read import RowsRead
from penrrr.formula.term_map import TermMap
from penrrr.formula.terms import Terms
from penrrr.tables import checks
from penrrr.tables.compact import is_plink
from penrrr.tables.containers import is_lazy, native
from penrrr.tables.table import CHUNK, Table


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

    formula: str | None  # None for a model of arrays
    intercept: bool
    responses: pd.Index
    response_name: Any  # of a multinomial response, whose classes are the `responses`
    levels: dict[str, tuple[Any, Any]]  # of each binary response, by its name as text
    dtypes: dict[str, pd.Index]  # of each response of labels, as an empty index, by the same name
    x: Terms  # the predictors
    u: Terms  # the covariates, without the intercept
    offset: Terms | None
    given: list[str]  # of "covariates", "offset" and "trials": those that came as values
    unnamed: bool  # whether X was an array, whose columns had no names
    labels: pd.Index | None  # of the terms, where they are X's columns and not named by text
    moved: sparse.csr_array | None  # (c + p) × (c + p); see `to_original`
    precision_columns: dict[str, list[str]]  # those that "weights" and "trials" named, if any
    #: 3 × (c + p), once the rows are removed. See results/spread.py.
    spread: np.ndarray | None = None
    order: Order | None = None  # of a model with lags
    matrices: list[MatrixColumns] = field(default_factory=list)  # those that it took whole

    # Terms and columns

    @cached_property
    def term_map(self) -> TermMap:
        return TermMap(self.x)

    @cached_property
    def terms(self) -> list[Any]:
        """The labels of the penalized terms."""
        return self.term_map.labels if self.labels is None else self.labels.tolist()

    @cached_property
    def columns(self) -> pd.Index:
        """The labels of X's columns."""
        if self.labels is None:
            return pd.Index(self.x.names())
        if self.x.simple:
            return self.labels
        label_by_text = dict(zip(self.x.labels, self.terms))
        labels = [label_by_text.get(name, name) for name in self.x.names()]
        return pd.Index(labels, tupleize_cols=False)

    @cached_property
    def starts(self) -> np.ndarray:
        """Each term's first column in X, and then the number of columns."""
        part_starts = np.concatenate([[0], np.cumsum(self.x.widths())]).astype(np.int64)
        return part_starts[self.term_map.bounds]

    @cached_property
    def covariate_columns(self) -> pd.Index:
        """The names of U's columns."""
        names = self.u.names()
        if not self.intercept:
            return pd.Index(names)
        intercept_name = "Intercept"
        while intercept_name in names or intercept_name in self.terms:
            intercept_name = f"({intercept_name})"
        return pd.Index([intercept_name, *names])

    def parts(self, terms: Sequence[int] | np.ndarray) -> list[int]:
        """The numbers in `x` of these terms, of which one with several lags has several."""
        return self.term_map.parts(terms)

    def find_term(self, name: Any) -> int:
        """The number of the term that the user means by ``name``."""
        number = self.term_map.find(str(name))
        if number is not None:
            return number
        if str(name) in self.u.labels:
            raise InputError(f"{name!r} is a covariate, and covariates are never penalized.")
        raise InputError(f"The model has no term {name!r}.{suggest(name, self.terms)}")

    def with_intercept(self, covariates: np.ndarray) -> np.ndarray:
        """U, as a new array: a column of ones if the model has an intercept, then these."""
        ones = np.ones((len(covariates), 1 if self.intercept else 0))
        return np.hstack([ones, covariates])

    def to_original(self, params: np.ndarray) -> np.ndarray:
        """Coefficients of a sample's U and X, stacked, as those of the columns that they name.

        The two differ only where a variable far from zero was measured from a nearer origin.
        """
        return params if self.moved is None else params + self.moved @ params

    # What predicting from some of the terms needs

    def _needed(self, terms: Sequence[int] | np.ndarray) -> list[Terms]:
        needed = [self.x.subset(self.parts(terms)), self.u]
        if self.offset is not None:
            needed.append(self.offset)
        return needed

    def reads(self, terms: Sequence[int] | np.ndarray) -> set[str]:
        """The columns from which these terms, the covariates and the offset are computed."""
        return {name for needed in self._needed(terms) for name in needed.reads}

    def only(self, terms: np.ndarray, rows: int) -> "Design":
        """The design without all that predicting from these terms does not need.

        It raises if what is needed has a value for each of so many training ``rows``.
        """
        for needed in self._needed(terms):
            for factor in needed.factors.values():
                _refuse_value_per_row(factor, rows)
        dtypes = {
            name: _without_unused_categories(empty, self.levels.get(name, self.responses))
            for name, empty in self.dtypes.items()
        }
        return replace(self, x=self.x.only(self.parts(terms)), dtypes=dtypes)

    def check_partitions(self, terms: Sequence[int] | np.ndarray) -> None:
        """Raise unless these terms can be computed on each partition of Dask data by itself."""
        for needed in self._needed(terms):
            refuse_other_rows(needed)

    # New rows

    def with_matrices(
        self,
        new: Any,
        terms: Sequence[int] | np.ndarray,
        matrices: Any,
        original: dict[str, Any],
        beside: Sequence[Any] = (),
    ) -> Any:
        """The new data for `new_rows`, with what these terms need of the model's matrices.

        Those are the user's new ``matrices``, or else the ``original`` ones. ``beside`` has the
        other values that were passed for the new rows.
        """
        given = by_name(matrices, self.matrices if self.formula else [])
        if not self.matrices or (is_lazy(new) and not given):
            return new
        needed = self.reads(terms)
        if self.formula is not None:
            return join_new_matrices(self._native(new), self.matrices, needed, given, original)
        return new_plink_table(new, self.matrices, needed, beside) if is_plink(new) else new

    def new_rows(
        self,
        new: Any,
        terms: Sequence[int] | np.ndarray,
        offset: Any = None,
        covariates: Any = None,
        linear: bool = True,
    ) -> NewRows:
        """The arrays for every row of ``new``; X has the columns of ``terms`` alone.

        ``linear`` says that they are for the linear predictor, which needs the offset.
        """
        new = self._native(new)
        offset = native(offset, "offset")
        covariates = native(covariates, "covariates")
        data = NewData(new, self.x.reads, self.unnamed)
        table = data.table
        x = self.x.subset(self.parts(terms))
        _refuse_all_rows(x)
        _refuse_all_rows(self.u)
        computed = [x, self.u]
        if self.offset is not None and linear and offset is None:
            computed.append(self.offset)
        if self.order is not None and lagged(computed):
            table.timeline = self.order.timeline(table)

        X = _new_predictors(x, table)
        U = _finite(self._new_covariates(data, covariates))
        new_offset = self._new_offset(data, offset) if linear else None
        return NewRows(X, U, None if new_offset is None else _finite(new_offset), table.index)

    def new_precisions(self, new: Any, option: str, given: Any) -> np.ndarray | None:
        """The new rows' "weights" or "trials": as given, or from the fit's columns, or None."""
        data = NewData(self._native(new), self.x.reads, self.unnamed)
        names = self.precision_columns.get(option)
        if given is not None:
            values = data.values_of(native(given, option), option, self.responses)
        elif names and data.has_columns(names):
            values = data.table.floats(names)
        else:
            return None
        check_precisions(values, option, data.table.index)
        return values

    def _native(self, new: Any) -> Any:
        return native(new, "The new data", annotated=self.formula is not None)

    def _new_covariates(self, data: NewData, covariates: Any) -> np.ndarray:
        came_as_values = "covariates" in self.given
        if covariates is None:
            if came_as_values and not data.has_columns(self.u.reads):
                raise InputError(
                    "The model has covariates. Pass those of the new rows as covariates=."
                )
            table = data.table
        else:
            if not came_as_values:
                raise InputError("covariates= is only for a model that was given them as values.")
            table = data.covariate_table(covariates, self.u.reads)
        return self.with_intercept(new_matrix(self.u, table))

    def _new_offset(self, data: NewData, offset: Any) -> np.ndarray | None:
        if self.offset is None:
            if offset is not None:
                raise InputError("offset= is only for a model that was fitted with an offset.")
            return None
        if offset is not None:
            return data.values_of(offset, "offset", self.responses)
        if "offset" in self.given:
            raise InputError("The model has an offset. Pass that of the new rows as offset=.")
        _refuse_all_rows(self.offset)
        return arrange(new_matrix(self.offset, data.table), self.responses, "offset")


def _new_predictors(x: Terms, table: Table) -> Matrix:
    """X for new rows. Unless it is small, its compact columns stay so."""
    split = split_terms(x, table)
    if not split.runs or table.n * len(x.terms) <= CHUNK:
        return as_matrix(_new_array(x, table))
    compact = [new_columns(run, x.fills) for run in split.runs]
    return split.join(compact, _new_array(split.rest, table))


def _new_array(x: Terms, table: Table) -> Any:
    compressed = table.is_sparse(x.plain or table.names) or x.mostly_levels()
    return _finite(new_matrix(x, table, compressed))


def _finite(array: Any) -> Any:
    """The array, in which NaN now stands for infinity."""
    values = array.data if sparse.issparse(array) else array
    values[np.isinf(values)] = np.nan
    return array


def _refuse_value_per_row(factor: Factor, rows: int) -> None:
    name = factor.expression.row_value(rows) if factor.expression else None
    if name:
        what = repr(name)
    elif checks.names_rows(len(factor.levels or ()), rows):
        what = "the levels"
    else:
        return
    raise InputError(
        f"remove_data=True cannot remove {what}: {factor.label} needs that to predict, and it has "
        "a value for each row. Make the term a numeric column of the data and fit again, or save "
        "with the data."
    )


def _without_unused_categories(empty: pd.Index, used: Sequence[Any] | pd.Index) -> pd.Index:
    """A categorical dtype may still list the labels of rows that are gone. A few may stay."""
    if not isinstance(empty, pd.CategoricalIndex):
        return empty
    categories = empty.categories
    if len(categories) <= len(used) + FEW_LEVELS:
        return empty
    return empty.set_categories(categories[categories.isin(used)])


def _refuse_all_rows(terms: Terms) -> None:
    """Raise for an expression that reads all rows, and so would mean something else on new ones."""
    for label, factor in terms.factors.items():
        if factor.expression and factor.expression.rows_read is RowsRead.ALL:
            raise InputError(
                f"{label} depends on all the rows that it is given, as a rank does, so on new rows "
                "it would not mean what it did in the fit. Compute it as a column of the data and "
                "fit again. For the training rows, call this with no data."
            )


def refuse_other_rows(terms: Terms) -> None:
    """Raise for an expression that reads any row but its own, which it cannot do on Dask data."""
    lagged_expressions = lagged([terms])
    if lagged_expressions:
        refuse_partitions(lagged_expressions[0].label)
    for label, factor in terms.factors.items():
        if factor.expression and factor.expression.rows_read is not RowsRead.OWN:
            refuse_partitions(label)


def refuse_partitions(label: str) -> NoReturn:
    raise InputError(
        f"{label} depends on other rows than its own, and those may lie in another Dask "
        "partition. Compute it as a column first, or call .compute()."
    )
