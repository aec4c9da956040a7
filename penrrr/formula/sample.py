"""The checked arrays of a fit."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from penrrr.core.data import Data
from penrrr.core.imputation import Gaps
from penrrr.core.layout import Layout
from penrrr.core.matrix import Matrix, as_matrix
from penrrr.errors import InputError, suggest
from penrrr.formula.design import Design
from penrrr.formula.labels import decode_labels, decode_sparse, encode_labels, encode_sparse
from penrrr.tables.containers import by_label, native
from penrrr.tables.table import Table

_ARRAYS = ("Y", "U", "weights", "offset", "groups", "keep", "trials", "time")
_GAP_ARRAYS = ("factors", "blocks", "codes", "products")


@dataclass(frozen=True, eq=False, repr=False)
class Sample:
    """The rows that a fit uses, as float64 arrays that share no memory with the caller's.

    Examples
    --------
    >>> from penrrr.formula import from_formula
    >>> data = {"y": [1, 2, 4], "x": [0.5, 0.1, 0.2], "w": [1, 0, 2], "fold": ["a", "b", "c"]}
    >>> sample = from_formula("y ~ x", data, weights="w")
    >>> sample.X.values.ravel(), sample.align("fold", "cv")
    (array([0.5, 0.2]), array(['a', 'c'], dtype=object))
    """

    design: Design
    Y: np.ndarray
    X: Matrix
    U: np.ndarray
    weights: np.ndarray | None
    offset: np.ndarray | None
    groups: np.ndarray | None
    index: pd.Index
    n_dropped: int
    notes: list[str]
    keep: np.ndarray  # which of the original rows these are
    full_index: pd.Index
    response_reads: list[str] = field(default_factory=list)
    frame: pd.DataFrame | None = None  # a view of the caller's data, for `align`
    wanted: frozenset[str] = frozenset()  # the frame's columns that the model or its folds use
    trials: np.ndarray | None = None  # n × q: behind each proportion in Y, and 1 for other families
    gaps: Gaps | None = None  # for `core.imputation.refill`
    time: np.ndarray | None = None  # each row's rank in time; None for the rows' own order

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
        if isinstance(labelled := native(values, option), pd.Series):
            values = labelled
            if values.index.equals(self.full_index):
                return values.to_numpy()[self.keep]
            return by_label(values, self.index, option).to_numpy()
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
        table = Table(pd.DataFrame() if self.frame is None else self.frame)
        if name in table.where:
            return table.column(name).to_numpy()[self.keep]
        design = self.design
        held = (design.columns, self.X), (design.responses, as_matrix(self.Y))
        for names, matrix in (*held, (design.covariate_columns, as_matrix(self.U))):
            if name in (texts := list(map(str, names))):
                return matrix.dense(columns=np.array([texts.index(name)]))[:, 0]
        hint = suggest(name, [*table.names, *design.columns]) or " Pass its values instead."
        raise InputError(f"{option}={name!r} is not a column that the model holds.{hint}")

    def __getstate__(self) -> dict[str, Any]:
        if self.frame is None:
            return vars(self)
        wanted = self.wanted.difference(map(str, [*self.design.columns, *self.design.responses]))
        at = [j for j, name in enumerate(self.frame.columns) if str(name) in wanted]
        columns = {str(self.frame.columns[j]): self.frame.iloc[:, j].array for j in at}
        return vars(self) | {"frame": pd.DataFrame(columns)}

    def to_state(self) -> dict[str, Any]:
        """The rows as nested JSON scalars and numeric arrays, without the design."""
        gaps: Any = self.gaps and {name: getattr(self.gaps, name) for name in _GAP_ARRAYS}
        if self.gaps:
            gaps |= {
                name: encode_sparse(getattr(self.gaps, name)) for name in ("filled", "missing")
            }
        return {name: getattr(self, name) for name in _ARRAYS} | {
            "X": encode_sparse(self.X.values) if sparse.issparse(self.X.values) else self.X.values,
            "gaps": gaps,
            "index": encode_labels(self.full_index),
            "n_dropped": self.n_dropped,
            "notes": self.notes,
            "response_reads": self.response_reads,
        }

    @classmethod
    def from_state(cls, state: dict[str, Any], design: Design) -> "Sample":
        """The inverse of `to_state`."""
        X, gaps, index = state["X"], state["gaps"], decode_labels(state["index"])
        n, p = len(state["Y"]), len(design.columns)
        if len(index) != len(state["keep"]) or state["keep"].sum() != n:
            raise ValueError("the rows and their labels differ in number")
        if isinstance(X, dict):
            X = decode_sparse(X, (n, p), sparse.csc_array)
        if gaps is not None:
            widths = {"filled": p, "missing": p + gaps["factors"].shape[1]}
            masks = {k: decode_sparse(gaps[k], (n, m), sparse.csc_array) for k, m in widths.items()}
            gaps = Gaps(**masks, **{name: gaps[name] for name in _GAP_ARRAYS})
        kept = index if state["keep"].all() else index[state["keep"]]
        rest = {name: state[name] for name in (*_ARRAYS, "n_dropped", "notes", "response_reads")}
        return cls(design=design, X=as_matrix(X), index=kept, full_index=index, gaps=gaps, **rest)
