"""Nested cross-validation: the whole tuning again without each outer fold, beside two baselines."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from joblib import Parallel, delayed

from penrrr.core.data import TEST, TRAIN, Data, Folds
from penrrr.core.estimate import Estimate
from penrrr.core.kernels.jit import Array
from penrrr.core.threads import one_blas_thread, progress_bar, workers
from penrrr.errors import InputError
from penrrr.tuning.baselines import baselines
from penrrr.tuning.folds import independent_splits, random_folds
from penrrr.tuning.outcome import Outcome
from penrrr.tuning.retuning import retune
from penrrr.tuning.standard_errors import standard_errors

#: The three models that are evaluated, in the order of every array that has a value for each.
MODELS = ("model", "ridge", "null")
_MODEL = MODELS.index("model")
_NULL = MODELS.index("null")


@dataclass(frozen=True, eq=False)
class NestedOutcome:
    """What nested cross-validation found."""

    fits: list[Estimate]  # the model as it was tuned without each outer fold
    repeats: int  # how often the outer folds hold each row out
    predictions: Array  # n × q held-out means, averaged over the repeats; NaN if never held out
    response_rsquared: Array  # q: the model's gain on the null model

    # A value for each of MODELS. The ridge's is NaN where the data is too large for it.
    error: Array  # the mean held-out error of a cell
    error_se: Array
    rsquared: Array  # the gain on the null model
    excess: Array  # the error less the model's
    excess_se: Array  # paired by fold


class _OuterFold(NamedTuple):
    """The model that was tuned without one outer fold, and how it does on that fold."""

    test: Array  # the numbers of the held-out rows
    fit: Estimate
    means: Array  # held-out rows × q
    error_sums: Array  # MODELS × q: the weighted sums of the held-out cells' errors
    weight: float  # of all the held-out cells


def held_out_predictor(data: Data, fit: Estimate, train: Array, test: Array) -> Array:
    """The linear predictor of the rows `test`, offset included, by a fit to the rows `train`.

    It is len(test) × q. Gaps in X are filled from the training rows alone, so nothing leaks.
    """
    X = data.filled_from(train).X.take_rows(test)
    eta = fit.linear_model().linear_predictor(X, data.U[test])
    if data.offset is None:
        return eta
    return eta + data.offset[test]


def nested_cross_validation(
    data: Data, outcome: Outcome, folds: Folds, seed: int, threads: int, progress: bool | None
) -> NestedOutcome:
    """Repeat the tuning that led to `outcome` without each of the outer `folds`, and evaluate it.

    `seed` draws the inner folds on which the baseline ridge is tuned.
    """
    calls = (
        delayed(_evaluate_fold)(
            data, outcome, folds.rows(split, TRAIN), folds.rows(split, TEST), seed
        )
        for split in range(folds.n_splits)
    )
    with workers(1):
        finished = Parallel(threads, prefer="threads", return_as="generator")(calls)
        evaluated = list(
            progress_bar(progress, iterable=finished, total=folds.n_splits, desc="penrrr")
        )

    error_sums = np.array([fold.error_sums for fold in evaluated])  # folds × MODELS × q
    weights = np.array([fold.weight for fold in evaluated])
    fold_errors = error_sums.sum(axis=2) / weights[:, None]  # folds × MODELS
    response_errors = error_sums.sum(axis=0)  # MODELS × q
    error = weights @ fold_errors / weights.sum()
    independent = independent_splits(folds)
    return NestedOutcome(
        fits=[fold.fit for fold in evaluated],
        repeats=round(folds.n_splits / independent),
        predictions=_average_predictions(data, evaluated),
        response_rsquared=_rsquared(response_errors[_MODEL], response_errors[_NULL]),
        error=error,
        error_se=standard_errors(fold_errors, independent),
        rsquared=_rsquared(error, error[_NULL]),
        excess=error - error[_MODEL],
        excess_se=standard_errors(fold_errors - fold_errors[:, [_MODEL]], independent),
    )


@one_blas_thread()
def _evaluate_fold(
    data: Data, outcome: Outcome, train: Array, test: Array, seed: int
) -> _OuterFold:
    """Tune the three MODELS on the rows `train`, and evaluate them on the rows `test`."""
    fit = _tune_again(data, outcome, train)
    training = data.take(train)
    inner_folds = random_folds(training, None, seed, None)
    ridge, null = baselines(training, inner_folds, outcome.plan.settings.control)

    # The families take q × rows.
    likelihood = data.layout.likelihood
    model_eta = held_out_predictor(data, fit, train, test).T
    ridge_eta = None if ridge is None else held_out_predictor(data, ridge, train, test).T
    null_eta = held_out_predictor(data, null, train, test).T
    Y = data.Y[test].T
    filled_Y = np.where(np.isnan(Y), likelihood.mean(null_eta), Y)
    weights = _cell_weights(data, test)

    # As in the fit's own folds: the null model's theta for all, and the units of all the rows.
    scale = null.y_scale[:, None]
    theta = null.theta[:, None]
    to_common_units = (null.y_scale / outcome.fit.y_scale) ** 2
    error_sums = np.full((len(MODELS), len(Y)), np.nan)
    for model, eta in enumerate([model_eta, ridge_eta, null_eta]):
        if eta is not None:
            errors = likelihood.error(filled_Y / scale, eta / scale, theta)
            error_sums[model] = (errors * weights).sum(axis=1) * to_common_units

    weight = weights.sum()
    if likelihood.is_multinomial:  # a row's classes are one observation
        weight /= len(Y)
    return _OuterFold(test, fit, likelihood.mean(model_eta).T, error_sums, weight)


def _tune_again(data: Data, outcome: Outcome, train: Array) -> Estimate:
    """What the call behind `outcome` would have returned for the rows `train`."""
    plan = outcome.recipe
    if plan.settings.summed_rows:
        plan = plan.for_rows(len(train))
    try:
        return retune(data, outcome.folds, plan, train)
    except InputError as error:
        raise InputError(
            f"The tuning cannot be repeated on an outer fold's {len(train):,} training rows. "
            f"{error} Give cv outer folds whose training rows reach into more of the fit's own "
            "folds, or fit with more folds."
        ) from error


def _cell_weights(data: Data, rows: Array) -> Array:
    """q × rows: what each cell counts for in the error. A missing cell counts for nothing."""
    weights = np.where(np.isnan(data.Y[rows].T), 0.0, 1.0)
    if data.weights is not None:
        weights = weights * data.weights[rows]
    if data.trials is not None:
        weights = weights * data.trials[rows].T
    return weights


def _average_predictions(data: Data, evaluated: list[_OuterFold]) -> Array:
    """n × q: each row's mean prediction over the folds that held it out."""
    sums = np.zeros(data.Y.shape)
    times_held_out = np.zeros((data.n, 1))
    for fold in evaluated:
        sums[fold.test] += fold.means
        times_held_out[fold.test] += 1
    return sums / np.where(times_held_out > 0, times_held_out, np.nan)


def _rsquared(error: Array, null_error: Array) -> Array:
    """1 − error / null_error, and 0 where the null model makes no error."""
    return 1 - np.divide(error, null_error, out=np.ones(len(error)), where=null_error > 0)
