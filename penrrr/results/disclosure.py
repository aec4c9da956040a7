"""What a file without the training rows would still give back of them."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any, NoReturn, cast

import numpy as np
import pandas as pd

from penrrr.core.data import Data
from penrrr.core.moments import Moments
from penrrr.core.scaling import orthonormalizer
from penrrr.errors import InputError
from penrrr.formula import LazySample, Sample
from penrrr.inference import cell_likelihood
from penrrr.record import FitRecord
from penrrr.results.influence import outlier_counts
from penrrr.results.rows import row_terms
from penrrr.tables.checks import row_label
from penrrr.text import listing
from penrrr.tuning import Outcome
from penrrr.tuning.retuning import retune

if TYPE_CHECKING:
    from penrrr.results.results import Results

# Shares of a response's spread.
_CLOSE = 0.05  # residuals this small give it back to nearly two digits
_LAW = 0.01  # held-out errors this small show a law
_ROUNDING = 1e-8

_LEFT = 0.02  # a fit that leaves less than this share of a cell's own noise has memorized it
_SURPRISE = 0.02  # of the typical held-out error; a cell within it is foretold, and not memorized
_MISSED, _LEAST_MISSED = 0.2, 5  # labels that only a fit with their rows gets right: share, number
_WILD = 0.5  # of the summed sizes of a response's residuals

_TOO_CLOSE = "Fit with a larger ridge or fewer terms"
_ALONE = "If few rows hold a level or a term, merge or drop it; otherwise fit with a larger ridge"


def _refuse(what: str, remedy: str) -> NoReturn:
    raise InputError(
        f"remove_data=True cannot hide {what}: the fit reproduces these training responses, so "
        f"predict() gives them back to anyone who knows the predictors. {remedy}. Or save with the "
        "data, and guard the file as you do the data."
    )


def check_reproduction(res: "Results") -> None:
    """Raise if the fit gives back training responses, as far as what is at hand can show."""
    fit = res._fit
    varies = (fit.null_deviance > 0) & ~fit.degenerate
    close = varies & (fit.deviance < _CLOSE**2 * fit.null_deviance)
    if isinstance(res.record.source, Data):
        _check_rows(res, res.record.source, varies, close)
        return
    if close.any() and _has_many_columns(res):
        _refuse(listing(res._design.responses[close]), _TOO_CLOSE)
    if isinstance(res.record.source, Moments) and isinstance(res.record.sample, LazySample):
        _check_partitions(res, res.record.source, res.record.sample)


def _has_many_columns(res: "Results") -> bool:
    """With few, a close fit can be a law, which these rows share with all others."""
    return len(res._predictor.columns) + len(res._fit.gamma) > res.nobs / 2


def _check_rows(res: "Results", data: Data, varies: np.ndarray, close: np.ndarray) -> None:
    likelihood, names = res.record.likelihood, res._design.responses
    fitted = res.predict().to_numpy()
    try:
        foretold = cell_likelihood.mean(likelihood, res._uncertainty.held_out)
    except InputError:  # too few rows or groups to hold any out
        foretold = np.broadcast_to(np.nanmean(data.Y, axis=0), data.Y.shape)
    labelled = likelihood.is_categorical
    labelled &= ~((data.Y > 0) & (data.Y < 1)).any(axis=0)
    close = close | (varies & _typically_close(data.Y, fitted))
    if not _has_many_columns(res):
        close &= _overfitted(data.Y, fitted, foretold)
    whole = np.where(labelled, _memorized_labels(res, data, fitted, foretold), close)
    if whole.any():
        _refuse("the classes" if likelihood.is_multinomial else listing(names[whole]), _TOO_CLOSE)
    memorized = _memorized_cells(res, data, fitted, np.where(varies, foretold, np.nan))
    if (rows := np.flatnonzero(memorized.any(axis=1))).size:
        index = cast(Sample, res.record.sample).index
        where = listing(row_label(index, row) for row in rows)
        what = "the class" if likelihood.is_multinomial else listing(names[memorized.any(axis=0)])
        _refuse(f"{what} in row {where}", _ALONE)


def _distances(Y: np.ndarray) -> np.ndarray:
    """Each cell's distance from its response's median; NaN where it has none."""
    distances = np.abs(Y - np.nanmedian(Y, axis=0))
    return np.where(distances > 0, distances, np.nan)


def _medians(values: np.ndarray) -> np.ndarray:
    """Each column's, NaN aside. For an empty one it is NaN, without np.nanmedian's warning."""
    return np.ma.median(np.ma.masked_invalid(values), axis=0).filled(np.nan)


def _typically_close(Y: np.ndarray, fitted: np.ndarray) -> np.ndarray:
    """The responses of which most cells are fitted closely, though a few may swell the deviance."""
    return _medians(np.abs(Y - fitted) / _distances(Y)) < _CLOSE


def _overfitted(Y: np.ndarray, fitted: np.ndarray, foretold: np.ndarray) -> np.ndarray:
    """The responses whose held-out errors show that the fit is no law."""
    inside, outside = _medians(np.abs(Y - fitted)), _medians(np.abs(Y - foretold))
    return outside > np.maximum(2 * inside, _LAW * _medians(_distances(Y)))


def _memorized_labels(
    res: "Results", data: Data, fitted: np.ndarray, foretold: np.ndarray
) -> np.ndarray:
    """The responses whose labels the fit gets right, though it misses many held-out ones."""
    likelihood = res.record.likelihood

    def misses(means: np.ndarray) -> np.ndarray:
        if likelihood.is_multinomial:
            wrong = means.argmax(axis=1) != data.Y.argmax(axis=1)
            return np.full(means.shape[1], np.sum(wrong & ~np.isnan(means[:, 0])))
        return np.sum(np.abs(means - data.Y) >= 0.5, axis=0)

    rows = np.sum(~np.isnan(data.Y + foretold), axis=0)
    many = np.maximum(_MISSED * rows, _LEAST_MISSED)
    return (misses(fitted) <= _LEFT * rows) & (misses(foretold) >= many)


def _memorized_cells(
    res: "Results", data: Data, fitted: np.ndarray, foretold: np.ndarray
) -> np.ndarray:
    """The cells that the fit follows wherever they lie, n × q.

    Some residuals are small by chance. So those cells are moved to their held-out predictions, and
    the model is fitted again: a chance cell is left behind, and a memorized one is followed.
    """
    likelihood, surprise = res.record.likelihood, np.nan_to_num(np.abs(data.Y - foretold))
    least = _SURPRISE * np.median(surprise, axis=0) + _ROUNDING * np.nanstd(data.Y, axis=0)
    errors, distances = np.abs(data.Y - fitted), _distances(data.Y)
    suspects = (errors < _LEFT * surprise) & (surprise > least)
    # Beside a wild held-out prediction, even a useless fitted value seems close.
    suspects &= errors < _CLOSE * np.fmax(distances, _medians(distances))
    plan = replace(res.record.outcome.plan, given=res._fit.candidate)
    while True:  # moving one cell also moves the others' fits, so those that are left go again
        if likelihood.is_multinomial:  # a row's classes must still sum to one
            suspects &= suspects.all(axis=1, keepdims=True)
        if not suspects.any():
            return suspects
        moved = replace(data, Y=np.where(suspects, foretold, data.Y))
        model = retune(moved, None, plan, np.arange(data.n)).linear_model()
        eta = model.linear_predictor(moved.X, moved.U)
        again = cell_likelihood.mean(likelihood, eta if data.offset is None else eta + data.offset)
        followed = np.abs((moved.Y - again) - (data.Y - fitted)) < _LEFT * surprise
        if followed[suspects].all():
            return suspects
        suspects &= followed


def _check_partitions(res: "Results", moments: Moments, sample: LazySample) -> None:
    """Dask data cannot be fitted again cheaply, so one pass finds each row's leverage instead."""
    predictor, fit, c = res._predictor, res._fit, moments.c
    columns = np.r_[:c, c + predictor.columns]
    products = moments.mean_products(np.ones(len(moments.totals), bool))
    gram = products[np.ix_(columns, columns)]
    variances = np.diag(gram) - gram[0] ** 2 if moments.layout.intercept else np.diag(gram)
    ridges = fit.candidate.ridge * np.where(moments.layout.standardize, variances, 1.0)
    ridges[:c] = 0.0
    if (factors := res.record.outcome.plan.settings.ridge_factors) is not None:
        ridges[c:] *= factors[row_terms(res)]
    root = orthonormalizer(moments.total_weight * (gram + np.diag(ridges)))
    shift, close = moments.shift[columns], _LEFT * np.sqrt(fit.null_deviance / fit.nobs)

    def memorized(rows: Any) -> pd.DataFrame:
        design = np.hstack([rows.U, rows.X.dense(columns=predictor.columns)]) - shift
        weights = 1.0 if rows.weights is None else rows.weights
        alone = weights * np.sum((design @ root) ** 2, axis=1) > 1 - _LEFT
        exact = np.abs(predictor.on_sample(predictor.resid, rows)) < close
        return pd.DataFrame(alone[:, None] & exact, rows.index)

    meta = pd.DataFrame(np.zeros((0, len(close)), bool))
    counts = np.asarray(sample.map(memorized, meta).sum(axis=0).compute())
    if counts.any():
        names = listing(res._design.responses[counts > 0])
        _refuse(f"{names} in {counts.max():,} of the rows", _ALONE)


def without_wild_sums(res: "Results") -> tuple[FitRecord, Outcome]:
    """The fit, less the sums that are mostly one outlier, and so would give away its value.

    A robust fit's coefficients do not show that value. Any other fit's do, whatever is left out.
    """
    record, outcome, fit = res.record, res.record.outcome, res._fit
    if not isinstance(res.record.source, Data) or (outliers := outlier_counts(res)) is None:
        return record, outcome
    sizes = np.nan_to_num(np.abs(res.resid.to_numpy()))
    wild = (outliers > 0) & (sizes.max(axis=0) > _WILD * sizes.sum(axis=0))
    if not wild.any():
        return record, outcome
    names = "deviance", "covariate_deviance", "null_deviance"
    sums: dict[str, Any] = {name: np.where(wild, np.nan, getattr(fit, name)) for name in names}
    explained, loadings = fit.explained.copy(), fit.loadings.copy()
    explained[:, 0] = np.nan
    loadings[len(fit.B) + np.flatnonzero(wild)] = np.nan
    fit = replace(fit, **sums, explained=explained, loadings=loadings, llf=np.nan, objective=np.nan)
    curve = outcome.curve
    if curve is not None and not outcome.splits:  # of a criterion, only the order is kept
        curve = replace(curve, error=np.searchsorted(np.sort(curve.error), curve.error) + 1.0)
    note = (
        f"The deviance of {listing(record.design.responses[wild])} would show one outlier's value, "
        "so neither it nor what follows from it was saved. A criterion shows only its order."
    )
    return replace(record, notes=[*record.notes, note]), replace(outcome, fit=fit, curve=curve)
