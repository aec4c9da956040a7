"""What a saved file discloses: the record that `Results.save` writes, with its rows or without."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from penrrr.core.data import Data
from penrrr.core.estimate import Estimate
from penrrr.errors import InputError
from penrrr.inference.coefficients import TERM_COLUMNS
from penrrr.record import FitRecord, RowSummary, SavedInference, Twins
from penrrr.results.accuracy_tables import rank_accuracy, ridge_accuracy, size_accuracy
from penrrr.results.comparison import digest_text
from penrrr.results.fit_cache import FitCache
from penrrr.results.held_out import held_out_linear_predictor, rsquared_to_save
from penrrr.results.outliers import outlier_counts
from penrrr.results.prediction_intervals import interval_calibration
from penrrr.results.predictions import prediction_rule, training_spread
from penrrr.results.reproduction import check_reproduction
from penrrr.results.stand_ins import hidden_by_twin
from penrrr.results.term_tests import automatic_tests, tests_of_terms
from penrrr.results.tuning_tables import curve_has_path, importance_path
from penrrr.text import listing

#: One outlier dominates a response if it has this share of the summed sizes of the residuals.
_DOMINANT_SHARE = 0.5


def record_to_save(record: FitRecord, cache: FitCache, remove_data: bool) -> FitRecord:
    """The record with all that its file needs, and without what `remove_data` must hide."""
    if remove_data:
        return _without_rows(record, cache)
    if record.has_stored_x:
        record.require_source("save()")
        inference = _with_calibration(record, cache, automatic_tests(record, cache))
        return _in_place_of_rows(record, cache, record, inference)
    tests = automatic_tests(record, cache)
    row_summary = _row_summary(record, cache) if record.source is None else None
    return replace(record, saved_inference=tests, row_summary=row_summary)


def record_to_pickle(record: FitRecord, cache: FitCache) -> FitRecord:
    """A record whose X is stored, without its rows. Nothing is fitted again for this."""
    row_summary = RowSummary(
        digest_text(record),
        path=cache.path,
        by_size=size_accuracy(record),
        by_rank=rank_accuracy(record),
        ridge_rsquared=ridge_accuracy(record),
    )
    inference = replace(automatic_tests(record, cache), calibration=cache.calibration)
    with suppress(InputError):  # X's file may be gone
        row_summary = row_summary._replace(outliers=outlier_counts(record))
        row_summary = row_summary._replace(twins=_twins(record, cache))
    spread = training_spread(record, cache)
    return replace(
        record,
        design=replace(record.design, spread=None if spread is None else np.array(spread)),
        sample=None,
        source=None,
        saved_inference=inference,
        row_summary=row_summary,
    )


def _without_rows(record: FitRecord, cache: FitCache) -> FitRecord:
    """The record less its training rows, and less whatever would give one of them away."""
    check_reproduction(record, cache)
    censored = _without_outlier_sums(record, cache)
    return _in_place_of_rows(record, cache, censored, inference_without_rows(record, cache))


def _in_place_of_rows(
    record: FitRecord, cache: FitCache, censored: FitRecord, saved_inference: SavedInference
) -> FitRecord:
    """`censored` without its rows, and with what is worked out from those of `record` instead."""
    row_summary = _row_summary(record, cache)._replace(
        cv_rsquared=rsquared_to_save(record, cache, hidden=np.isnan(censored.fit.deviance))
    )
    design = record.design
    spread = training_spread(record, cache)
    if spread is not None:
        design = replace(design, spread=spread.rounded())
    return replace(
        censored,
        design=design,
        sample=None,
        source=None,
        saved_inference=saved_inference,
        row_summary=row_summary,
    )


def inference_without_rows(record: FitRecord, cache: FitCache) -> SavedInference:
    """The tests of the terms, and rounded quantiles for prediction intervals."""
    if record.source is not None:
        # The tests are made however long they take, since they cannot be made from the file.
        with suppress(InputError):
            tests_of_terms(record, cache)
    return _with_calibration(record, cache, automatic_tests(record, cache))


def _with_calibration(record: FitRecord, cache: FitCache, tests: SavedInference) -> SavedInference:
    if record.likelihood.is_multinomial:  # a class has no interval
        return tests
    try:
        calibration = interval_calibration(record, cache)
        counts = _residual_counts(record, cache)
    except InputError:  # too few rows or groups to hold any out
        return tests
    return replace(tests, calibration=calibration.coarsened(counts))


def _residual_counts(record: FitRecord, cache: FitCache) -> np.ndarray:
    """Each response's number of held-out residuals; or without the rows, the number of rows."""
    if not isinstance(record.source, Data):
        return np.full(len(record.design.responses), record.fit.nobs)
    has_residual = ~np.isnan(record.source.Y + held_out_linear_predictor(record, cache))
    return np.sum(has_residual, axis=0)


def _row_summary(record: FitRecord, cache: FitCache) -> RowSummary:
    """What a file needs in place of the rows."""
    if record.source is None:
        from_file = RowSummary() if record.row_summary is None else record.row_summary
        return from_file._replace(digest=digest_text(record))
    outcome = record.outcome
    chosen_by_auto = outcome.plan.auto is not None and outcome.rule is not None
    path = None
    if chosen_by_auto and record.fit.candidate.penalty is not None and not curve_has_path(outcome):
        path = importance_path(record, cache)
    return RowSummary(
        digest_text(record),
        outlier_counts(record),
        path,
        size_accuracy(record),
        rank_accuracy(record),
        ridge_accuracy(record),
        _twins(record, cache),
    )


def _twins(record: FitRecord, cache: FitCache) -> Twins | None:
    tests = automatic_tests(record, cache).tests
    if tests is None:
        return None
    return hidden_by_twin(record, tests[:, TERM_COLUMNS.index("qvalue")])


def _without_outlier_sums(record: FitRecord, cache: FitCache) -> FitRecord:
    """The record less the sums that are mostly one outlier, and so would give away its value.

    A robust fit's coefficients do not show that value. Any other fit's do, whatever is left out.
    """
    if not isinstance(record.source, Data):
        return record
    n_outliers = outlier_counts(record)
    if n_outliers is None:
        return record
    residuals = prediction_rule(record, cache).residuals(record.require_sample("save()"))
    sizes = np.nan_to_num(np.abs(residuals))
    dominated = (n_outliers > 0) & (sizes.max(axis=0) > _DOMINANT_SHARE * sizes.sum(axis=0))
    if not dominated.any():
        return record

    curve = record.outcome.curve
    if curve is not None and not record.outcome.splits:  # of a criterion, only the order is kept
        places = np.searchsorted(np.sort(curve.error), curve.error) + 1.0
        curve = replace(curve, error=places)
    outcome = replace(record.outcome, fit=_without_deviances(record.fit, dominated), curve=curve)
    note = (
        f"The deviance of {listing(record.design.responses[dominated])} would show one outlier's "
        "value, so neither it nor what follows from it was saved. A criterion shows only its order."
    )
    return replace(record, outcome=outcome, notes=[*record.notes, note])


def _without_deviances(fit: Estimate, hidden: np.ndarray) -> Estimate:
    """The fit with NaN for the `hidden` responses' deviances, and for all that depends on them."""
    explained = fit.explained.copy()
    explained[:, 0] = np.nan  # the shares of Y
    loadings = fit.loadings.copy()
    loadings[len(fit.B) + np.flatnonzero(hidden)] = np.nan  # Y's rows follow X's
    return replace(
        fit,
        deviance=np.where(hidden, np.nan, fit.deviance),
        covariate_deviance=np.where(hidden, np.nan, fit.covariate_deviance),
        null_deviance=np.where(hidden, np.nan, fit.null_deviance),
        explained=explained,
        loadings=loadings,
        llf=np.nan,
        objective=np.nan,
    )
