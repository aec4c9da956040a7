"""What turns rows into predictions. It holds no training data, so Dask can send it to workers."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from penrrr.core.estimate import LinearModel
from penrrr.core.families import Likelihood
from penrrr.formula import NewRows, Sample
from penrrr.record import FitRecord


@dataclass(frozen=True)
class PredictionRule:
    """A fit as a function of rows whose X has only the selected terms' columns."""

    terms: np.ndarray  # the numbers of the selected terms
    columns: np.ndarray  # the numbers of their columns in the whole X
    model: LinearModel  # on those columns
    likelihood: Likelihood

    @classmethod
    def of(cls, record: FitRecord) -> "PredictionRule":
        terms = record.selected_terms
        columns = record.layout.columns(terms)
        return cls(terms, columns, record.fit.linear_model(columns), record.likelihood)

    def rows_of(self, sample: Sample) -> NewRows:
        """Training rows in the form that the other methods take."""
        X = sample.X
        if len(self.columns) != X.shape[1]:
            X = X.take_columns(self.columns)
        return NewRows(X, sample.U, sample.offset, sample.index)

    def scores(self, rows: NewRows) -> np.ndarray:
        """rows × r: the components' scores."""
        return self.model.scores(rows.X, rows.U)

    def linear(self, rows: NewRows) -> np.ndarray:
        """rows × q: the linear predictor, with the offset."""
        eta = self.model.linear_predictor(rows.X, rows.U)
        return eta if rows.offset is None else eta + rows.offset

    def mean(self, rows: NewRows) -> np.ndarray:
        """rows × q: the responses' means."""
        return self.likelihood.mean(self.linear(rows).T).T

    def residuals(self, sample: Sample) -> np.ndarray:
        """rows × q: the training rows' responses less their means."""
        return sample.Y - self.mean(self.rows_of(sample))


def fitted_linear_predictor(record: FitRecord, sample: Sample) -> np.ndarray:
    """n × q: the linear predictor of the training rows, with the offset."""
    rule = PredictionRule.of(record)
    return rule.linear(rule.rows_of(sample))


def fitted_scores(record: FitRecord, sample: Sample) -> np.ndarray:
    """n × r: the components' scores of the training rows."""
    rule = PredictionRule.of(record)
    return rule.scores(rule.rows_of(sample))


@dataclass(frozen=True)
class Classifier:
    """The likeliest labels of one multinomial response, or of some binary ones."""

    rule: PredictionRule
    levels: np.ndarray  # the q classes; or q × 2, each binary response's two labels
    dtypes: list[Any]  # one for each column of labels

    @classmethod
    def of(cls, record: FitRecord, rule: PredictionRule) -> "Classifier":
        design = record.design
        responses = design.responses.to_numpy(object)
        if record.likelihood.is_multinomial:
            levels = responses
        else:
            levels = np.array([design.levels.get(str(name), (0, 1)) for name in responses], object)

        names = design.responses if design.response_name is None else [design.response_name]
        dtypes = []
        for name, labels in zip(names, np.atleast_2d(levels)):
            # The dtype that the response came in, or else the one that pandas gives its labels
            example = design.dtypes.get(str(name))
            if example is None:
                example = pd.Index(labels.tolist(), tupleize_cols=False)
            dtypes.append(example.dtype)
        return cls(rule, levels, dtypes)

    def labels(self, rows: NewRows) -> np.ndarray:
        """An array of objects with a column for each response; None where a mean is unknown."""
        mean = self.rule.mean(rows)
        if self.rule.likelihood.is_multinomial:
            labels = self.levels[mean.argmax(axis=1, keepdims=True)]
        else:
            labels = np.where(mean > 0.5, self.levels[:, 1], self.levels[:, 0])
        labels[np.isnan(mean).any(axis=1)] = None
        return labels

    def to_frame(self, labels: np.ndarray, index: pd.Index, columns: pd.Index) -> pd.DataFrame:
        """Labels as a frame in the responses' own dtypes, or nullable ones if a row has none."""
        typed_columns = []
        for values, dtype in zip(labels.T, self.dtypes):
            column = pd.Series(values, index, dtype=object)
            cannot_be_missing = isinstance(dtype, np.dtype) and dtype.kind in "iub"
            if cannot_be_missing and column.hasnans:
                dtype = pd.array(np.empty(0, dtype)).dtype  # pandas' nullable counterpart
            typed_columns.append(column.astype(dtype))
        return pd.concat(typed_columns, axis=1).set_axis(columns, axis=1)
