"""The linear predictor of `infer()` at new rows, with its error."""

from dataclasses import replace

import numpy as np

from penrrr.core.data import Data
from penrrr.core.estimate import Estimate
from penrrr.core.matrix import ALL, Matrix
from penrrr.core.moments import Moments
from penrrr.core.threads import workers
from penrrr.inference.adjustment import Adjustment
from penrrr.inference.evidence import Setting, Variance, least_share, unbiased
from penrrr.inference.jackknife import Jackknife
from penrrr.inference.linear import Linear
from penrrr.inference.regression import transpose


def corrected_means(source: Data | Moments, fit: Estimate, U: np.ndarray, X: Matrix) -> np.ndarray:
    """3 × rows × q: the linear predictor without offset, its standard error, and their freedom."""
    with workers(1):
        model = Linear(source, fit, isinstance(source, Data))
        eta = model.null_eta
        if not model.squares:
            eta = Adjustment(model, model.predictors.X, source.layout).eta
        if isinstance(source, Moments):
            shifts = np.split(source.shift, np.cumsum([U.shape[1], X.shape[1]]))
        else:
            about = source.targets if model.squares else eta
            shifts = [source.u_shift, source.x_shift, source.shift(about)]
        design = model.predictors.design(U - shifts[0], X.shifted(ALL, ALL, shifts[1]))
        setting = model.setting(model.about(eta), model.predictors.X)
        found = np.full((3, len(U), len(model.usable)), np.nan)
        found[:, :, model.usable] = transpose(_predict(setting, design))
    found[0] += shifts[2]
    return found


def _predict(setting: Setting, design: np.ndarray) -> np.ndarray:
    """3 × q × rows. It is NaN at rows whose mean the data do not determine."""
    fit = setting.fit
    rows = design @ fit.T  # b × rows × c, the weights on the effects Q·y
    effects = fit.Y.reshape(len(rows), -1, fit.Y.shape[1]) @ transpose(fit.Q)
    means = (effects @ transpose(rows)).reshape(len(fit.Y), len(design))
    mean_squares = ((fit.residuals**2).sum(axis=1) / np.maximum(fit.freedom, 1))[:, None]
    sizes = (rows**2).sum(axis=2)
    model = setting.dispersion(mean_squares[..., None])[:, 0] * sizes
    variance = Variance(model, np.where(fit.freedom > 0, fit.freedom, np.nan)[:, None])
    if setting.robust and fit.Q.size:
        variance = _by_jackknife(setting, rows, mean_squares * sizes, model)
    undetermined = (np.abs(design @ (fit.scale * fit.aliases)) > 1e-6).any(axis=2)
    found = np.broadcast_arrays(means, np.sqrt(variance.value), variance.freedom)
    return np.where(undetermined, np.nan, found)


def _by_jackknife(
    setting: Setting, rows: np.ndarray, classical: np.ndarray, model: np.ndarray
) -> Variance:
    """All rows share the corrections of the whole design, so that each costs little."""
    fit = setting.fit
    whole = Jackknife.of(fit, fit.whole(), setting.errors)
    each = replace(whole, width=np.ones(1), joint=False)
    freedom = np.minimum(np.median(each.freedom, axis=2), np.maximum(fit.freedom, 1)[:, None])
    squares = np.empty_like(model)
    for k, residuals in enumerate(fit.residuals):
        b = k % len(rows)
        changes = fit.clusters.sum(whole.u[b, 0] * residuals)
        squares[k] = (rows[b] @ (changes @ changes.T) * rows[b]).sum(axis=1)
    least = model * least_share(freedom, setting.known[:, None])
    return Variance(np.maximum(unbiased(squares, whole.overshoot[:, 0], classical), least), freedom)
