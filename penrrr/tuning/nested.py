"""Nested cross-validation: the whole tuning again without each outer fold, beside two baselines."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from joblib import Parallel, delayed

from penrrr.core.data import TEST, TRAIN, Data, Folds
from penrrr.core.estimate import Estimate, NullFit
from penrrr.core.kernels.jit import Array
from penrrr.core.threads import one_blas_thread, progress_bar, workers
from penrrr.errors import InputError
from penrrr.tuning.baselines import baselines
from penrrr.tuning.folds import count_repeats, independent_splits, random_folds
from penrrr.tuning.out_of_fold import HeldOutRows, gain_on_null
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
        repeats=count_repeats(folds),
        predictions=_average_predictions(data, evaluated),
        response_rsquared=gain_on_null(response_errors[_MODEL], response_errors[_NULL]),
        error=error,
        error_se=standard_errors(fold_errors, independent),
        rsquared=gain_on_null(error, error[_NULL]),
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

    rows = HeldOutRows(data, train, test, NullFit(null.linear_model(), null.y_scale, null.theta))
    model_eta = rows.linear_predictor(fit.linear_model())
    ridge_eta = None if ridge is None else rows.linear_predictor(ridge.linear_model())
    q = data.Y.shape[1]
    error_sums = np.full((len(MODELS), q), np.nan)
    for model, eta in enumerate([model_eta, ridge_eta, rows.null_eta]):
        if eta is not None:
            error_sums[model] = rows.error_sums(eta, outcome.fit.y_scale)

    likelihood = data.layout.likelihood
    weight = rows.weights.sum()
    if likelihood.is_multinomial:  # a row's classes are one observation
        weight /= q
    return _OuterFold(test, fit, likelihood.mean(model_eta.T).T, error_sums, weight)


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


def _average_predictions(data: Data, evaluated: list[_OuterFold]) -> Array:
    """n × q: each row's mean prediction over the folds that held it out."""
    sums = np.zeros(data.Y.shape)
    times_held_out = np.zeros((data.n, 1))
    for fold in evaluated:
        sums[fold.test] += fold.means
        times_held_out[fold.test] += 1
    return sums / np.where(times_held_out > 0, times_held_out, np.nan)
