"""What one candidate predicts for the rows that each split holds out, and its errors there."""

from functools import partial
from typing import NamedTuple

import numpy as np

from penrrr.core.candidate import Candidate, Settings
from penrrr.core.data import TEST, TRAIN, Data, Folds
from penrrr.core.estimate import LinearModel, NullFit, fold_model
from penrrr.core.kernels.jit import Array
from penrrr.core.moments import Moments
from penrrr.core.problem import Problem
from penrrr.core.threads import workers
from penrrr.tuning.problems import Source, each_split


class HeldOutRows:
    """The rows `test`, to be predicted by fits to the rows `train`, of which `null` has no terms.

    Gaps in X are filled from the training rows alone, so nothing leaks.
    """

    def __init__(self, data: Data, train: Array, test: Array, null: NullFit) -> None:
        self._data = data
        self._test = test
        self._X = data.filled_from(train).X.take_rows(test)
        self._null = null
        self.null_eta = self.linear_predictor(null.model)

        # The families take q × rows.
        Y = data.Y[test].T
        is_missing = np.isnan(Y)
        #: q × rows: what each cell counts for in the error. A missing cell counts for nothing.
        self.weights = np.where(is_missing, 0.0, 1.0)
        if data.weights is not None:
            self.weights *= data.weights[test]
        if data.trials is not None:
            self.weights *= data.trials[test].T
        if is_missing.any():
            Y = np.where(is_missing, data.layout.likelihood.mean(self.null_eta.T), Y)
        self._scaled_Y = Y / null.y_scale[:, None]

    def linear_predictor(self, model: LinearModel) -> Array:
        """rows × q, with the offset."""
        data = self._data
        eta = model.linear_predictor(self._X, data.U[self._test])
        return eta if data.offset is None else eta + data.offset[self._test]

    def error_sums(self, eta: Array, error_scale: Array) -> Array:
        """Each response's weighted sum of errors, for a linear predictor of rows × q.

        As in the search, the null model's theta serves all models, and the units are `error_scale`.
        """
        _, y_scale, theta = self._null
        likelihood = self._data.layout.likelihood
        errors = likelihood.error(self._scaled_Y, eta.T / y_scale[:, None], theta[:, None])
        return np.einsum("qn,qn->q", errors, self.weights) * (y_scale / error_scale) ** 2


def gain_on_null(error: Array, null_error: Array) -> Array:
    """1 − error / null_error, and 0 where the null model makes no error."""
    return 1 - np.divide(error, null_error, out=np.ones(len(error)), where=null_error > 0)


class ErrorSums(NamedTuple):
    """Each response's weighted sum of errors, over some held-out cells."""

    model: Array
    null: Array


class OutOfFold:
    """A candidate fitted without each of these folds. No split is fitted twice."""

    def __init__(
        self, source: Source, folds: Folds, candidate: Candidate, settings: Settings
    ) -> None:
        self._source = source
        self.folds = folds
        self._candidate = candidate
        self._settings = settings
        self._errors: dict[int, ErrorSums] = {}
        self._predicting = _covering_splits(folds)
        self._eta = np.full(source.Y.shape if isinstance(source, Data) else 0, np.nan)

    def linear_predictor(self) -> Array:
        """n × q, with the offset; NaN in rows that are never held out. It needs rows in memory."""
        self._fit(self._predicting)
        return self._eta

    def error_sums(self) -> ErrorSums:
        """The errors over all the splits."""
        every = list(range(self.folds.n_splits))
        self._fit(self._predicting)
        self._fit(every)
        return ErrorSums(*np.sum([self._errors[split] for split in every], axis=0))

    def _fit(self, splits: list[int]) -> None:
        splits = [split for split in splits if split not in self._errors]
        if not splits:
            return
        folds = Folds(self.folds.block, self.folds.place[:, splits])
        with workers(1) as team:
            for split, problem in zip(splits, each_split(self._source, folds, team)):
                self._errors[split] = team.run(partial(self._evaluate, split, problem))

    def _evaluate(self, split: int, problem: Problem) -> ErrorSums:
        source = self._source
        model = fold_model(problem, self._candidate, self._settings)
        null = NullFit.of(problem)
        scale = problem.loss.error_scale
        if isinstance(source, Moments):
            sums = [_squared_errors(source, problem, each) for each in (model, null.model)]
            return ErrorSums(*np.divide(sums, scale**2))

        test = self.folds.rows(split, TEST)
        rows = HeldOutRows(source, self.folds.rows(split, TRAIN), test, null)
        eta = rows.linear_predictor(model)
        if split in self._predicting:
            self._eta[test] = eta
        return ErrorSums(rows.error_sums(eta, scale), rows.error_sums(rows.null_eta, scale))


def _covering_splits(folds: Folds) -> list[int]:
    """The splits that hold some row out for the first time."""
    is_held_out = folds.place == TEST
    return np.unique(is_held_out.argmax(axis=1)[is_held_out.any(axis=1)]).tolist()


def _squared_errors(moments: Moments, problem: Problem, model: LinearModel) -> Array:
    """Each response's weighted sum of squared errors, from the held-out rows' stand-ins."""
    test = problem.split.test
    data = test.data
    u_shift, x_shift, y_shift = np.split(moments.shift, [moments.c, moments.n_regressors])
    # The stand-ins are of shifted columns, for which the intercept makes up.
    gamma = model.gamma.copy()
    gamma[:1] += x_shift @ model.B @ model.At + u_shift @ model.gamma - y_shift
    X = data.X.take_rows(test.index)
    fitted = model._replace(gamma=gamma).linear_predictor(X, data.U[test.index])
    residuals = data.Y[test.index] - fitted
    return np.maximum(test.w @ residuals**2 + test.y_rest_squares, 0.0) * test.weight
