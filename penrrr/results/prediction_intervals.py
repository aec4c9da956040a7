"""`Results.get_prediction`: gathers what `inference.Prediction` needs to give intervals."""

from collections.abc import Callable
from copy import deepcopy
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from penrrr.core.data import Data
from penrrr.core.estimate import Estimate
from penrrr.core.moments import Moments
from penrrr.errors import InputError, warn
from penrrr.formula import NewRows, is_lazy
from penrrr.inference import Prediction, cell_likelihood, model_under_test
from penrrr.inference.calibration import Calibration, from_residuals, from_sums
from penrrr.inference.means import MeanEstimates, corrected_means
from penrrr.record import FitRecord
from penrrr.results.fit_cache import FitCache
from penrrr.results.held_out import held_out_linear_predictor
from penrrr.results.prediction_rule import fitted_linear_predictor
from penrrr.results.predictions import NewValues, predict
from penrrr.results.term_tests import usable_saved_inference
from penrrr.tuning import Source


def interval_calibration(
    record: FitRecord, cache: FitCache, fitted_eta: np.ndarray | None = None
) -> Calibration:
    """How far new responses fall from their predictions: from the fit's file, or from its rows.

    `fitted_eta` is the training rows' linear predictor, if that is at hand.
    """
    saved = usable_saved_inference(record)
    if saved is not None and saved.calibration is not None:
        return saved.calibration
    source = record.require_source("get_prediction()")
    if isinstance(source, Moments):
        return from_sums(record.fit, source.total_weight / source.n)
    if cache.calibration is None:
        if fitted_eta is None:
            fitted_eta = fitted_linear_predictor(record, record.require_sample("get_prediction()"))
        held_out_eta = held_out_linear_predictor(record, cache)
        cache.calibration = from_residuals(
            source, held_out_eta, fitted_eta, record.likelihood, record.fit
        )
    return cache.calibration


def get_prediction(
    record: FitRecord, cache: FitCache, values: NewValues, weights: Any, trials: Any
) -> Prediction:
    """See `Results.get_prediction`."""
    likelihood = record.likelihood
    if likelihood.is_multinomial:
        raise InputError("A class has no interval. predict() gives each class's probability.")
    if is_lazy(values.data) or (values.data is None and isinstance(record.source, Moments)):
        raise InputError("get_prediction() needs new rows in memory. Call .compute() on them.")
    joined = values.joined(record, record.selected_terms)
    new = joined.data
    eta = predict(record, cache, joined, "linear")
    estimate_means = _estimator_of_means(record, values)
    spread = cell_likelihood.relative_sd(likelihood, record.fit, eta.to_numpy())
    calibration = interval_calibration(record, cache, eta.to_numpy() if new is None else None)
    if calibration.floor is None and (weights is not None or trials is not None):
        raise InputError(
            "An older penrrr saved this fit without its rows, and its intervals cannot allow "
            "for weights= or trials=. Fit again, or leave those out."
        )
    precisions = _cell_precisions(record, new, weights, trials, len(eta))
    return Prediction(
        eta, likelihood, spread, calibration, precisions.weights, precisions.trials, estimate_means
    )


def _estimator_of_means(record: FitRecord, new: NewValues) -> Callable[[], MeanEstimates | None]:
    """What gives `corrected_means` of the rows as they are now, once that is needed."""
    source = record.source
    if source is None or record.related or model_under_test.is_wide(source, record.fit):
        return _no_means
    rows: Data | NewRows
    try:
        if new.data is None:
            rows = record.require_data("get_prediction()")
        else:
            all_terms = np.arange(len(record.design.terms))
            data = new.joined(record, all_terms).data
            rows = record.design.new_rows(data, all_terms, new.offset, new.covariates)
            if rows.X.in_memory:
                rows = deepcopy(rows)  # it may share the user's arrays
    except InputError:  # the new rows lack a dropped term
        return _no_means
    return partial(_corrected_means, source, record.fit, rows)


def _no_means() -> None:
    return None


def _corrected_means(source: Source, fit: Estimate, rows: Data | NewRows) -> MeanEstimates | None:
    try:
        return corrected_means(source, fit, rows.U, rows.X, rows.offset)
    except InputError:  # infer() refuses
        return None


class _Precisions(NamedTuple):
    """The two options that make one row's response less noisy than another's."""

    weights: Any
    trials: Any


def _cell_precisions(record: FitRecord, new: Any, weights: Any, trials: Any, n: int) -> _Precisions:
    """The weights and the trials of the n rows to predict, as n × q arrays.

    A proportion has only trials, and any other response only weights. The rest is NaN, as is
    whatever is unknown.
    """
    is_proportion = record.likelihood.is_binary & _has_trials(record)
    if trials is not None and not is_proportion.any():
        raise InputError("trials= is only for a model that was fitted with trials.")
    if weights is not None and is_proportion.all():
        raise InputError("A proportion's interval follows from trials=. Leave weights= out.")
    of_rows = _row_precisions(record, new, weights, trials)
    if of_rows.trials is None and is_proportion.any():
        warn(
            "The new rows' trials are unknown, so the intervals hold only on average over the "
            "training rows' trials. Pass trials=."
        )
    return _Precisions(
        _for_responses(of_rows.weights, ~is_proportion, n),
        _for_responses(of_rows.trials, is_proportion, n),
    )


def _has_trials(record: FitRecord) -> bool:
    if isinstance(record.source, Data):
        return record.source.trials is not None
    return "trials" in record.design.given or "trials" in record.design.precision_columns


def _row_precisions(record: FitRecord, new: Any, weights: Any, trials: Any) -> _Precisions:
    """The weights and the trials of the new rows or the training rows; each None if unknown."""
    if new is not None:
        return _Precisions(
            record.design.new_precisions(new, "weights", weights),
            record.design.new_precisions(new, "trials", trials),
        )
    if weights is not None:
        raise InputError("weights= goes with new data; pass that too.")
    if trials is not None:
        raise InputError("trials= goes with new data; pass that too.")
    data = record.require_data("get_prediction()")
    return _Precisions(data.weights, data.trials)


def _for_responses(values: np.ndarray | None, applies: np.ndarray, n: int) -> np.ndarray:
    """The values as n × q. A zero says no more of a row than a missing value does."""
    shape = n, len(applies)
    if values is None:
        return np.broadcast_to(np.nan, shape)
    known = np.column_stack([np.where(values > 0, values, np.nan)])
    return np.broadcast_to(known, shape) if applies.all() else np.where(applies, known, np.nan)
