"""The check that a fit does not give back its training responses.

Whoever has such a fit and the predictors has the responses too, so saving it without its rows
would hide nothing. A close fit is harmless where it is a law: one that held-out rows obey as well.
"""

from dataclasses import replace
from typing import NoReturn

import numpy as np
import pandas as pd

from penrrr.core.data import Data
from penrrr.core.moments import Moments
from penrrr.core.scaling import orthonormalizer
from penrrr.errors import InputError
from penrrr.formula import LazySample, Sample
from penrrr.inference import cell_likelihood
from penrrr.record import FitRecord
from penrrr.results.fit_cache import FitCache
from penrrr.results.held_out import held_out_linear_predictor
from penrrr.results.prediction_rule import PredictionRule, fitted_linear_predictor
from penrrr.tables.checks import row_label
from penrrr.text import listing
from penrrr.tuning import Plan
from penrrr.tuning.neighbours import on_path
from penrrr.tuning.retuning import retune

# Shares of a response's spread
_CLOSE = 0.05  # residuals this small give the response back to nearly two digits
_LAW = 0.01  # held-out errors this small show a law
_ROUNDING = 1e-8  # held-out errors this small are rounding

#: A fit that leaves less than this share of a cell's own noise has memorized the cell.
_MEMORIZED = 0.02
#: A cell whose held-out error is below this share of the typical one is simply predictable.
_PREDICTABLE = 0.02
# Labels are memorized only if held-out predictions miss both this share and this number of them.
_MIN_SHARE_MISSED = 0.2
_MIN_COUNT_MISSED = 5

_REMEDY_FOR_RESPONSES = "Fit with a larger ridge or fewer terms"
_REMEDY_FOR_CELLS = (
    "If few rows hold a level or a term, merge or drop it; otherwise fit with a larger ridge"
)


def check_reproduction(record: FitRecord, cache: FitCache) -> None:
    """Raise if the fit gives back training responses, as far as what is at hand can show."""
    source = record.source
    if isinstance(source, Data):
        _check_rows(record, cache, source)
        return
    close = _has_small_deviance(record)
    if close.any() and _has_many_columns(record):
        _refuse(listing(record.design.responses[close]), _REMEDY_FOR_RESPONSES)
    if isinstance(source, Moments) and isinstance(record.sample, LazySample):
        _check_partitions(record, source, record.sample)


def _refuse(what: str, remedy: str) -> NoReturn:
    raise InputError(
        f"remove_data=True cannot hide {what}: the fit reproduces these training responses, so "
        f"predict() gives them back to anyone who knows the predictors. {remedy}. Or save with the "
        "data, and guard the file as you do the data."
    )


def _varies(record: FitRecord) -> np.ndarray:
    """Whether each response has any variation to give away."""
    return (record.fit.null_deviance > 0) & ~record.fit.degenerate


def _has_small_deviance(record: FitRecord) -> np.ndarray:
    """Whether each response varies, and is fitted closely on the whole."""
    fit = record.fit
    return _varies(record) & (fit.deviance < _CLOSE**2 * fit.null_deviance)


def _has_many_columns(record: FitRecord) -> bool:
    """Whether the fit has so many columns for its rows that a close fit shows no law."""
    return len(record.selected_columns) + len(record.fit.gamma) > record.fit.nobs / 2


# Rows in memory. Y, and the means `fitted` and `held_out`, are n × q.


def _check_rows(record: FitRecord, cache: FitCache, data: Data) -> None:
    """Refuse a fit that reproduces whole responses, and then one that reproduces single cells."""
    likelihood = record.likelihood
    names = record.design.responses
    sample = record.require_sample("save()")
    fitted = cell_likelihood.mean(likelihood, fitted_linear_predictor(record, sample))
    try:
        held_out = cell_likelihood.mean(likelihood, held_out_linear_predictor(record, cache))
    except InputError:  # too few rows or groups to hold any out
        held_out = np.broadcast_to(np.nanmean(data.Y, axis=0), data.Y.shape)

    reproduced = _reproduced_responses(record, data.Y, fitted, held_out)
    if reproduced.any():
        what = "the classes" if likelihood.is_multinomial else listing(names[reproduced])
        _refuse(what, _REMEDY_FOR_RESPONSES)

    memorized = _memorized_cells(record, data, fitted, np.where(_varies(record), held_out, np.nan))
    rows = np.flatnonzero(memorized.any(axis=1))
    if len(rows):
        where = listing(row_label(sample.index, row) for row in rows)
        what = "the class" if likelihood.is_multinomial else listing(names[memorized.any(axis=0)])
        _refuse(f"{what} in row {where}", _REMEDY_FOR_CELLS)


def _reproduced_responses(
    record: FitRecord, Y: np.ndarray, fitted: np.ndarray, held_out: np.ndarray
) -> np.ndarray:
    """Whether the fit gives back each response as a whole."""
    close = _has_small_deviance(record) | (_varies(record) & _is_typically_close(Y, fitted))
    if not _has_many_columns(record):
        close &= _is_overfitted(Y, fitted, held_out)
    has_fractions = ((Y > 0) & (Y < 1)).any(axis=0)
    has_labels = record.likelihood.is_categorical & ~has_fractions
    memorized = _has_memorized_labels(Y, fitted, held_out, record.likelihood.is_multinomial)
    return np.where(has_labels, memorized, close)


def _distances_from_median(Y: np.ndarray) -> np.ndarray:
    """Each cell's distance from its response's median; NaN where that is 0."""
    distances = np.abs(Y - np.nanmedian(Y, axis=0))
    return np.where(distances > 0, distances, np.nan)


def _column_medians(values: np.ndarray) -> np.ndarray:
    """The medians of the finite values. An empty column has NaN, without np.nanmedian's warning."""
    return np.ma.median(np.ma.masked_invalid(values), axis=0).filled(np.nan)


def _is_typically_close(Y: np.ndarray, fitted: np.ndarray) -> np.ndarray:
    """Whether most of a response's cells are fitted closely, though a few swell its deviance."""
    return _column_medians(np.abs(Y - fitted) / _distances_from_median(Y)) < _CLOSE


def _is_overfitted(Y: np.ndarray, fitted: np.ndarray, held_out: np.ndarray) -> np.ndarray:
    """Whether each response's held-out errors show that the fit is no law."""
    training_error = _column_medians(np.abs(Y - fitted))
    held_out_error = _column_medians(np.abs(Y - held_out))
    spread = _column_medians(_distances_from_median(Y))
    return held_out_error > np.maximum(2 * training_error, _LAW * spread)


def _has_memorized_labels(
    Y: np.ndarray, fitted: np.ndarray, held_out: np.ndarray, is_multinomial: bool
) -> np.ndarray:
    """Whether the fit gets each response's labels right, though it misses many held-out ones."""

    def count_misses(means: np.ndarray) -> np.ndarray:
        if is_multinomial:
            is_wrong = means.argmax(axis=1) != Y.argmax(axis=1)
            is_predicted = ~np.isnan(means[:, 0])
            return np.full(means.shape[1], np.sum(is_wrong & is_predicted))
        return np.sum(np.abs(means - Y) >= 0.5, axis=0)

    n_scored = np.sum(~np.isnan(Y + held_out), axis=0)
    many = np.maximum(_MIN_SHARE_MISSED * n_scored, _MIN_COUNT_MISSED)
    return (count_misses(fitted) <= _MEMORIZED * n_scored) & (count_misses(held_out) >= many)


def _memorized_cells(
    record: FitRecord, data: Data, fitted: np.ndarray, held_out: np.ndarray
) -> np.ndarray:
    """n × q: the cells that the fit follows wherever they lie.

    Some residuals are small by chance. So those cells are moved to their held-out predictions, and
    the model is fitted again: a chance cell is left behind, and a memorized one is followed.
    """
    residuals = data.Y - fitted
    held_out_errors = np.nan_to_num(np.abs(data.Y - held_out))
    suspects = _suspect_cells(data.Y, np.abs(residuals), held_out_errors)
    if suspects.any() and record.fit.candidate.per_response:  # its refit is another model
        residuals = data.Y - _refitted_means(record, data)
    # Moving one cell also moves the others' fits, so the suspects that remain are tried again.
    while True:
        if record.likelihood.is_multinomial:  # a row's classes must still sum to one
            suspects &= suspects.all(axis=1, keepdims=True)
        if not suspects.any():
            return suspects
        moved = replace(data, Y=np.where(suspects, held_out, data.Y))
        moved_residuals = moved.Y - _refitted_means(record, moved)
        followed = np.abs(moved_residuals - residuals) < _MEMORIZED * held_out_errors
        if followed[suspects].all():
            return suspects
        suspects &= followed


def _suspect_cells(Y: np.ndarray, errors: np.ndarray, held_out_errors: np.ndarray) -> np.ndarray:
    """n × q: the cells that are fitted almost exactly, though they are not predictable."""
    negligible = _PREDICTABLE * np.median(held_out_errors, axis=0)
    negligible += _ROUNDING * np.nanstd(Y, axis=0)
    suspects = (errors < _MEMORIZED * held_out_errors) & (held_out_errors > negligible)
    # Beside a held-out prediction that is far off, even a useless fitted value seems close.
    distances = _distances_from_median(Y)
    return suspects & (errors < _CLOSE * np.fmax(distances, _column_medians(distances)))


def _refitted_means(record: FitRecord, data: Data) -> np.ndarray:
    """n × q: the fitted means of the chosen model, when it is fitted to `data` instead.

    A moved cell may be what made a term enter a list, or a response's ridge small. So a list keeps
    its terms, and under `per_response` every response takes the least ridge, which follows most.
    """
    plan = replace(record.outcome.plan, given=on_path(record.outcome))
    if record.fit.candidate.is_short_list and len(record.selected_terms):
        data, plan = _on_selected_terms(record, data)
    fit = retune(data, None, plan, np.arange(data.n))
    eta = fit.linear_model().linear_predictor(data.X, data.U)
    if data.offset is not None:
        eta = eta + data.offset
    return cell_likelihood.mean(record.likelihood, eta)


def _on_selected_terms(record: FitRecord, data: Data) -> tuple[Data, Plan]:
    """The data with a short list's terms alone, and the plan of its ridge on all of those."""
    terms = record.selected_terms
    columns, starts = record.layout.locate(terms)
    layout = replace(record.layout, starts=starts)
    own_data = replace(data, X=data.X.take_columns(columns), layout=layout, gaps=None)

    plan = record.outcome.plan
    settings = plan.settings
    if settings.ridge_factors is not None:
        factors = settings.ridge_factors[terms]
        settings = replace(settings, penalty_factors=factors, ridge_factors=factors)
    candidate = record.fit.candidate
    rank = min(candidate.rank, len(columns))
    ridge = replace(candidate, rank=rank, penalty=None, lam=0.0, refit=None)
    return own_data, replace(plan, settings=settings, given=ridge)


# Dask data


def _check_partitions(record: FitRecord, moments: Moments, sample: LazySample) -> None:
    """Refuse a fit that is exact in a row whose leverage is nearly 1.

    Dask data cannot be fitted again cheaply, but one pass finds every row's leverage.
    """
    rule = PredictionRule.of(record)
    used = np.concatenate([np.arange(moments.c), moments.c + rule.columns])
    sqrt_inverse = orthonormalizer(_penalized_gram(record, moments, used))
    shift = moments.shift[used]
    tolerance = _MEMORIZED * np.sqrt(record.fit.null_deviance / record.fit.nobs)

    def memorized_cells(partition: Sample) -> pd.DataFrame:
        regressors = np.hstack([partition.U, partition.X.dense(columns=rule.columns)]) - shift
        leverage = np.sum((regressors @ sqrt_inverse) ** 2, axis=1)
        if partition.weights is not None:
            leverage = partition.weights * leverage
        decides_own_fit = leverage > 1 - _MEMORIZED
        is_exact = np.abs(rule.residuals(partition)) < tolerance
        return pd.DataFrame(decides_own_fit[:, None] & is_exact, partition.index)

    empty_frame = pd.DataFrame(np.zeros((0, len(tolerance)), bool))
    counts = np.asarray(sample.map(memorized_cells, empty_frame).sum(axis=0).compute())
    if counts.any():
        names = listing(record.design.responses[counts > 0])
        _refuse(f"{names} in {counts.max():,} of the rows", _REMEDY_FOR_CELLS)


def _penalized_gram(record: FitRecord, moments: Moments, used: np.ndarray) -> np.ndarray:
    """The weighted cross-products of the columns `used` of [U X], plus the least ridge on X."""
    all_blocks = np.ones(len(moments.totals), bool)
    gram = moments.mean_products(all_blocks)[np.ix_(used, used)]
    variances = np.diag(gram)
    if moments.layout.intercept:  # the first row then holds the means
        variances = variances - gram[0] ** 2
    ridges = np.full(len(used), float(record.response_ridges.min()))
    if moments.layout.standardize:
        ridges *= variances
    ridges[: moments.c] = 0.0
    multipliers = record.outcome.plan.settings.ridge_factors
    if multipliers is not None:
        ridges[moments.c :] *= multipliers[record.selected_column_terms]
    return moments.total_weight * (gram + np.diag(ridges))
