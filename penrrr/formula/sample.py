"""The checked arrays of a fit."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from penrrr.core.data import Data
from penrrr.core.imputation import Gaps
from penrrr.core.layout import Layout
from penrrr.core.matrix import Matrix, as_matrix
from penrrr.errors import InputError, suggest
from penrrr.formula.design import Design
from penrrr.tables.containers import by_label, native
from penrrr.tables.table import Table


@dataclass(frozen=True, eq=False, repr=False)
class Sample:
    """The rows that a fit uses, as arrays that share no memory with the caller's.

    An X on disk or on a cluster stays there.

    Examples
    --------
    >>> from penrrr.formula import from_formula
    >>> data = {"y": [1, 2, 4], "x": [0.5, 0.1, 0.2], "w": [1, 0, 2], "fold": ["a", "b", "c"]}
    >>> sample = from_formula("y ~ x", data, weights="w")
    >>> sample.X.values.ravel(), sample.align("fold", "cv")
    (array([0.5, 0.2]), array(['a', 'c'], dtype=object))
    """

    design: Design
    Y: np.ndarray  # n × q
    X: Matrix  # n × p
    U: np.ndarray  # n × c: the intercept and the covariates
    weights: np.ndarray | None
    offset: np.ndarray | None  # n × 1 or n × q
    groups: np.ndarray | None  # the number of each row's group
    index: pd.Index  # the labels of these n rows
    n_dropped: int  # rows with missing values
    notes: list[str]  # from reading the data
    keep: np.ndarray  # which of the original rows these are
    full_index: pd.Index  # the labels of all the original rows
    response_reads: list[str] = field(default_factory=list)  # the columns that Y is made from
    frame: pd.DataFrame | None = None  # a view of the caller's data, for `align`
    wanted: frozenset[str] = frozenset()  # the frame's columns that the model or its folds use
    #: The caller's own matrices, by name, in which new rows can be found by their ids.
    matrices: dict[str, Any] = field(default_factory=dict)
    trials: np.ndarray | None = None  # n × q: behind each proportion in Y, and 1 for other families
    gaps: Gaps | None = None  # for `core.imputation.refill`
    time: np.ndarray | None = None  # each row's rank in time; None for the rows' own order
    subjects: np.ndarray | None = None  # rows with one number have one id in a file of genotypes

    def as_data(self, layout: Layout) -> Data:
        """The same rows without their names, as the core takes them."""
        return Data(
            self.Y,
            self.X,
            self.U,
            layout,
            weights=self.weights,
            offset=self.offset,
            clusters=self.groups,
            trials=self.trials,
            gaps=self.gaps,
        )

    def reserved_ok(self, name: Any) -> bool:
        """Whether a column is neither a predictor nor a response."""
        return str(name) not in self.response_reads and str(name) not in self.design.x.reads

    def align(self, values: Any, option: str) -> np.ndarray:
        """A column's name, a Series or an array, as values over the kept rows."""
        if isinstance(values, str):
            return self._column(values, option)
        labelled = native(values, option)
        if isinstance(labelled, pd.Series):
            if labelled.index.equals(self.full_index):
                return labelled.to_numpy()[self.keep]
            return by_label(labelled, self.index, option).to_numpy()
        array = np.asarray(values)
        if array.shape == self.keep.shape:
            return array[self.keep]
        if array.shape != self.index.shape:
            raise InputError(
                f"{option} needs one value for each of the {len(self.keep):,} rows, but its shape "
                f"is {array.shape}."
            )
        return array

    def _column(self, name: str, option: str) -> np.ndarray:
        """A column of the caller's frame or, failing that, of X, Y or U."""
        table = Table(pd.DataFrame() if self.frame is None else self.frame)
        if name in table.where:
            return table.column(name).to_numpy()[self.keep]
        design = self.design
        named_matrices = [
            (design.columns, self.X),
            (design.responses, as_matrix(self.Y)),
            (design.covariate_columns, as_matrix(self.U)),
        ]
        for labels, matrix in named_matrices:
            names = list(map(str, labels))
            if name in names:
                return matrix.dense(columns=np.array([names.index(name)]))[:, 0]
        hint = suggest(name, [*table.names, *design.columns]) or " Pass its values instead."
        raise InputError(f"{option}={name!r} is not a column that the model holds.{hint}")

    def __getstate__(self) -> dict[str, Any]:
        """Of the caller's frame, a pickle keeps only the wanted columns that X and Y lack."""
        state: dict[str, Any] = self.__dict__ | {"matrices": {}}
        if self.frame is not None:
            in_arrays = map(str, [*self.design.columns, *self.design.responses])
            needed = self.wanted.difference(in_arrays)
            columns = {}
            for j, label in enumerate(self.frame.columns):
                if str(label) in needed:
                    columns[str(label)] = self.frame.iloc[:, j].array
            state["frame"] = pd.DataFrame(columns)
        return state
