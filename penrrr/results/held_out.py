"""What the chosen model predicts for rows that it was fitted without."""

import numpy as np
import pandas as pd

from penrrr.core.data import TEST, Data, Folds
from penrrr.errors import InputError
from penrrr.inference.prediction import default_folds, suits_intervals
from penrrr.record import FitRecord
from penrrr.results.fit_cache import FitCache
from penrrr.tuning import Source
from penrrr.tuning.out_of_fold import OutOfFold, gain_on_null

_FEWEST_CELLS = 5  # held out, behind an R² that a file without the rows keeps


def _without_folds(record: FitRecord, source: Source, folds: Folds) -> OutOfFold:
    return OutOfFold(source, folds, record.fit.candidate, record.outcome.plan.settings)


def _on_default_folds(record: FitRecord, cache: FitCache, data: Data) -> OutOfFold:
    if cache.default_folds is None:
        cache.default_folds = _without_folds(record, data, default_folds(data))
    return cache.default_folds


def on_own_folds(record: FitRecord, cache: FitCache) -> OutOfFold:
    """The chosen model without each of the fit's folds; or if it had none, of default ones."""
    source = record.require_source("cv_rsquared")
    folds = record.outcome.folds
    if folds is None or not folds.n_splits:
        if not isinstance(source, Data):
            raise InputError(
                "This fit to Dask data had nothing to choose, so it summed no folds. Give it a "
                "choice, such as a list of two values of lam, or call .compute() on the data."
            )
        return _on_default_folds(record, cache, source)
    if cache.own_folds is None:
        cache.own_folds = _without_folds(record, source, folds)
    return cache.own_folds


def held_out_linear_predictor(record: FitRecord, cache: FitCache) -> np.ndarray:
    """n × q: each training row's linear predictor, by the chosen model fitted without that row."""
    data = record.require_data("Predicting held-out rows")
    folds = record.outcome.folds
    if folds is None or suits_intervals(folds, data):
        return on_own_folds(record, cache).linear_predictor()
    return _on_default_folds(record, cache, data).linear_predictor()


def response_rsquared(record: FitRecord, cache: FitCache) -> pd.Series:
    """See `Results.cv_rsquared`."""
    saved = None if record.row_summary is None else record.row_summary.cv_rsquared
    if record.source is None and saved is not None:
        values = saved.copy()
    else:
        values = gain_on_null(*on_own_folds(record, cache).error_sums())
    return pd.Series(values, record.design.responses, name="cv_rsquared")


def rsquared_to_save(record: FitRecord, cache: FitCache, hidden: np.ndarray) -> np.ndarray | None:
    """What a file without the rows keeps of `response_rsquared`; None if there is none.

    It is NaN for the `hidden` responses, and where so few cells were held out that it shows them.
    """
    try:
        values = response_rsquared(record, cache).to_numpy()
    except InputError:  # no rows can be held out
        return None
    source = record.source
    if source is None:
        return values
    folds = on_own_folds(record, cache).folds
    is_held_out = (folds.place == TEST).any(axis=1)
    if isinstance(source, Data):
        n_cells = np.sum(~np.isnan(source.Y)[is_held_out[folds.block]], axis=0)
    else:
        n_cells = source.totals[is_held_out, 0].sum()
    return np.where(hidden | (n_cells < _FEWEST_CELLS), np.nan, values)
