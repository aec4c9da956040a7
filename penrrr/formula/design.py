"""What a fit remembers of its formula, and the arrays for new rows."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from penrrr.errors import InputError, suggest
from penrrr.formula.labels import decode, decode_labels, encode, encode_labels
from penrrr.formula.scope import capture
from penrrr.formula.table import Table, as_frame, as_matrix, as_table, by_label, matrix_table
from penrrr.formula.terms import Terms


class NewRows(NamedTuple):
    """The arrays for new rows, with NaN where a value cannot be computed."""

    X: Any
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
    >>> design.new_rows({"site": "b"}, [0]).X
    array([[1.]])
    """

    formula: str | None
    intercept: bool
    responses: pd.Index
    response_name: str | None
    levels: dict[str, tuple[Any, Any]]
    x: Terms
    u: Terms
    offset: Terms | None
    given: list[str]  # of "covariates" and "offset": those that came as values
    unnamed: bool  # X was an array

    @property
    def terms(self) -> list[str]:
        return self.x.labels

    @cached_property
    def columns(self) -> pd.Index:
        return pd.Index(self.x.names())

    @cached_property
    def starts(self) -> np.ndarray:
        return np.concatenate([[0], np.cumsum(self.x.widths())]).astype(np.int64)

    @cached_property
    def covariate_columns(self) -> pd.Index:
        names, constant = self.u.names(), "Intercept"
        while constant in names or constant in self.terms:
            constant = f"({constant})"
        return pd.Index([constant] * self.intercept + names)

    @cached_property
    def _numbers(self) -> dict[str, int]:
        numbers = range(len(self.terms))
        return dict(zip(map(_loose, self.terms), numbers)) | dict(zip(self.terms, numbers))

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

    def new_rows(
        self,
        new: Any,
        terms: Sequence[int] | np.ndarray,
        offset: Any = None,
        covariates: Any = None,
        linear: bool = True,
    ) -> NewRows:
        """The arrays for every row of ``new``; X has the columns of ``terms`` alone."""
        table = _new_table(new, self.x.reads, self.unnamed, "The new data")
        rows = np.ones(table.n, bool)
        x = self.x.subset(np.asarray(terms, int).tolist())
        X = x.matrix(table, rows, {}, table.is_sparse(x.plain or table.names))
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
        U = self.with_intercept(self.u.matrix(other, rows, {}))
        shift = self._new_offset(new, table, offset) if linear else None
        for values in (X.data if sparse.issparse(X) else X, U, shift):
            if values is not None:
                values[np.isinf(values)] = np.nan
        return NewRows(X, U, shift, table.index)

    def _new_offset(self, new: Any, table: Table, offset: Any) -> np.ndarray | None:
        if self.offset is None:
            if offset is not None:
                raise InputError("offset= is only for a model that was fitted with an offset.")
            return None
        if offset is None:
            if "offset" in self.given:
                raise InputError("The model has an offset. Pass that of the new rows as offset=.")
            return self.arrange_offset(self.offset.matrix(table, np.ones(table.n, bool), {}))
        if isinstance(offset, str):
            return table.floats([offset], copy=True)
        source = offset_table(offset, _index_for(new, table, offset))
        return self.arrange_offset(source.floats(source.names, copy=True), source.names)

    def arrange_offset(self, values: np.ndarray, names: list[str] | None = None) -> np.ndarray:
        """Check an offset's width. Columns named for the responses go in their order."""
        q = len(self.responses)
        if values.shape[1] not in (1, q):
            raise InputError(
                f"offset has {values.shape[1]} columns. It needs one, or one per response ({q})."
            )
        responses = list(map(str, self.responses))
        if names and sorted(names) == sorted(responses):
            return values[:, pd.Index(names).get_indexer(responses)]
        return values

    def to_state(self) -> dict[str, Any]:
        """The design as nested JSON scalars and numeric arrays."""
        return {
            "formula": self.formula,
            "intercept": self.intercept,
            "responses": encode_labels(self.responses),
            "response_name": self.response_name,
            "levels": encode(self.levels),
            "predictors": self.x.to_state(),
            "covariates": self.u.to_state(),
            "offset": self.offset and self.offset.to_state(),
            "given": self.given,
            "unnamed": self.unnamed,
        }

    @classmethod
    def from_state(cls, state: dict[str, Any], env: Any = None) -> "Design":
        """The inverse of `to_state`. The user's functions are looked up in ``env``."""
        env = capture(env, 1)
        return cls(
            state["formula"],
            state["intercept"],
            decode_labels(state["responses"]),
            state["response_name"],
            decode(state["levels"]),
            Terms.from_state(state["predictors"], env),
            Terms.from_state(state["covariates"], env),
            state["offset"] and Terms.from_state(state["offset"], env),
            state["given"],
            state["unnamed"],
        )


def offset_table(offset: Any, index: pd.Index) -> Table:
    if isinstance(offset, int | float | np.number):
        offset = np.full(len(index), offset)
    return as_table(offset, "offset", "offset", index)


def _index_for(new: Any, table: Table, values: Any) -> pd.Index:
    """The labels by which to match ``values``: their own, if the new rows have none."""
    labelled = pd.DataFrame | pd.Series
    own = isinstance(values, labelled) and not isinstance(new, labelled) and len(values) == table.n
    return values.index if own else table.index


def _loose(label: str) -> str:
    """A term's label without its spacing, its quoting and the order of its factors."""
    label = re.sub(r"""\bQ\((['"]?)(.*?)\1\)""", r"\2", label).replace('"', "'")
    return ":".join(sorted(re.sub(r"[\s`]", "", label).split(":")))


def _new_table(new: Any, names: list[str], unnamed: bool, option: str) -> Table:
    """New rows under the training names. Arrays are read by position."""
    if isinstance(new, pd.Series):
        is_row = not set(names).isdisjoint(map(str, new.index)) or len(names) > 1
        new = new.to_frame().T.infer_objects() if is_row else new.to_frame(names[0])
    frame = as_frame(new, option)
    if frame is not None:
        table = Table(frame)
        if unnamed and len(table.names) == len(names) and table.where.keys().isdisjoint(names):
            return Table(frame.set_axis(names, axis=1))
        return table
    matrix = as_matrix(new, option)
    if np.ndim(new) == 1 and len(names) > 1:
        matrix = matrix.T
    if matrix.shape[1] != len(names):
        raise InputError(f"{option} has {matrix.shape[1]} columns; the model needs {len(names)}.")
    return matrix_table(matrix, names, pd.RangeIndex(matrix.shape[0]))
