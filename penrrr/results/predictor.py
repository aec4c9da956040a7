"""A fit's arithmetic on rows. It holds no training data, so it travels light to Dask's workers."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from penrrr.core.estimate import Estimate, LinearModel
from penrrr.core.families import Likelihood
from penrrr.formula import Sample
from penrrr.record import FitRecord


class _Known(NamedTuple):
    X: Any
    U: np.ndarray
    offset: np.ndarray | None
    Y: np.ndarray
    index: pd.Index  # type: ignore[assignment]


def _dtype(given: pd.Index | None, labels: np.ndarray) -> Any:
    """The dtype that a response came in, or else the one that pandas gives its labels."""
    return pd.Index(labels.tolist(), tupleize_cols=False).dtype if given is None else given.dtype


@dataclass(frozen=True)
class Predictor:
    """Each method takes rows whose X has only the selected terms' columns."""

    terms: np.ndarray
    columns: np.ndarray
    model: LinearModel
    likelihood: Likelihood
    levels: np.ndarray  # the classes; or q × 2, each binary response's labels
    dtypes: list[Any]  # of the columns of labels

    @classmethod
    def of(cls, record: FitRecord, fit: Estimate) -> "Predictor":
        terms, design = np.flatnonzero(fit.importance), record.design
        columns, levels = record.layout.columns(terms), design.responses.to_numpy(object)
        if not record.likelihood.is_multinomial:
            levels = np.array([design.levels.get(str(name), (0, 1)) for name in levels], object)
        names = design.responses if design.response_name is None else [design.response_name]
        dtypes = [
            _dtype(design.dtypes.get(str(name)), labels)
            for name, labels in zip(names, np.atleast_2d(levels))
        ]
        return cls(terms, columns, fit.linear_model(columns), record.likelihood, levels, dtypes)

    def on_sample(self, method: Callable[[Any], Any], sample: Sample) -> Any:
        X = (
            sample.X
            if len(self.columns) == sample.X.shape[1]
            else sample.X.take_columns(self.columns)
        )
        return method(_Known(X, sample.U, sample.offset, sample.Y, sample.index))

    def scores(self, rows: Any) -> np.ndarray:
        return self.model.scores(rows.X, rows.U)

    def linear(self, rows: Any) -> np.ndarray:
        eta = self.model.linear_predictor(rows.X, rows.U)
        return eta if rows.offset is None else eta + rows.offset

    def mean(self, rows: Any) -> np.ndarray:
        return self.likelihood.mean(self.linear(rows).T).T

    def resid(self, rows: Any) -> np.ndarray:
        return rows.Y - self.mean(rows)

    def labels(self, rows: Any) -> np.ndarray:
        mean = self.mean(rows)
        if self.likelihood.is_multinomial:
            labels = self.levels[mean.argmax(axis=1, keepdims=True)]
        else:
            labels = np.where(mean > 0.5, self.levels[:, 1], self.levels[:, 0])
        labels[np.isnan(mean).any(axis=1)] = None
        return labels

    def typed(self, labels: np.ndarray, index: pd.Index, columns: pd.Index) -> pd.DataFrame:
        """Labels as a frame in the responses' own dtypes, or nullable ones if a row has none."""
        parts = []
        for values, dtype in zip(labels.T, self.dtypes):
            column = pd.Series(values, index, dtype=object)
            if isinstance(dtype, np.dtype) and dtype.kind in "iub" and column.hasnans:
                dtype = pd.array(np.empty(0, dtype)).dtype
            parts.append(column.astype(dtype))
        return pd.concat(parts, axis=1).set_axis(columns, axis=1)
