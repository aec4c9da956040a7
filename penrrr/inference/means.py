"""The linear predictor of `infer()`'s estimates at new rows, with its standard error."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from penrrr.core.data import Data
from penrrr.core.estimate import Estimate
from penrrr.core.matrix import ALL, Matrix
from penrrr.core.moments import Moments
from penrrr.core.threads import workers
from penrrr.inference.adjustment import Adjustment
from penrrr.inference.algebra import transpose
from penrrr.inference.effects import Variance, VarianceModel
from penrrr.inference.jackknife import Jackknife, least_variance_share, unbiased_variance
from penrrr.inference.model_under_test import ModelUnderTest

_ALIASED = 1e-6  # a row that lies further outside the span of the training rows has no estimate


class MeanEstimates(NamedTuple):
    """The linear predictor at some rows. Each array is rows × q, and NaN where it is unknown."""

    eta: np.ndarray
    se: np.ndarray
    df: np.ndarray


def corrected_means(
    source: Data | Moments, fit: Estimate, U: np.ndarray, X: Matrix, offset: np.ndarray | None
) -> MeanEstimates:
    """The estimates, free of the penalty, at rows with these covariates, predictors and offset."""
    with workers(1):
        model = ModelUnderTest(source, fit, robust=isinstance(source, Data))
        eta = model.null_eta
        if not model.is_least_squares:
            eta = Adjustment(model, model.design.X, source.layout).eta
        if isinstance(source, Moments):
            ends = np.cumsum([U.shape[1], X.shape[1]])
            u_shift, x_shift, y_shift = np.split(source.shift, ends)
        else:
            u_shift = source.u_shift
            x_shift = source.x_shift
            y_shift = source.shift(source.targets if model.is_least_squares else eta)
        new_design = model.design.transform(U - u_shift, X.shifted(ALL, ALL, x_shift))
        of_testable = _predict(model.regress(model.linearized(eta), model.design.X), new_design)

    def for_all_responses(values: np.ndarray) -> np.ndarray:
        filled = np.full((len(U), len(model.testable)), np.nan)
        filled[:, model.testable] = values
        return filled

    new_eta, se, df = map(for_all_responses, of_testable)
    new_eta += y_shift
    if offset is not None:
        new_eta += offset
    return MeanEstimates(new_eta, se, df)


def _predict(model: VarianceModel, new_design: np.ndarray) -> MeanEstimates:
    """The regression's fitted values at the rows of `new_design`, which is rows × c."""
    regression = model.regression
    b = len(regression.Q)
    q, n = regression.Y.shape
    on_Q = new_design @ regression.T  # b × rows × c: the fitted values are on_Q·Q·y
    effects = regression.Y.reshape(b, -1, n) @ transpose(regression.Q)
    fitted = (effects @ transpose(on_Q)).reshape(q, len(new_design))

    residual_squares = (regression.residuals**2).sum(axis=1)
    mean_squares = (residual_squares / np.maximum(regression.df_resid, 1))[:, None]
    leverage = (on_Q**2).sum(axis=2)
    by_model = model.dispersion(mean_squares[..., None])[:, 0] * leverage
    if model.robust and regression.Q.size:
        variance = _jackknife_variance(model, on_Q, mean_squares * leverage, by_model)
    else:
        df = np.where(regression.df_resid > 0, regression.df_resid, np.nan)
        variance = Variance(by_model, df[:, None])

    in_null_space = new_design @ (regression.scale * regression.null_space)
    undetermined = (np.abs(in_null_space) > _ALIASED).any(axis=2)

    def by_row(values: np.ndarray) -> np.ndarray:
        return np.where(undetermined, np.nan, np.broadcast_to(values, fitted.shape)).T

    return MeanEstimates(by_row(fitted), by_row(np.sqrt(variance.value)), by_row(variance.df))


def _jackknife_variance(
    model: VarianceModel, on_Q: np.ndarray, classical: np.ndarray, by_model: np.ndarray
) -> Variance:
    """The jackknife's variance of each fitted value, q × rows, given its two other variances.

    The whole design is taken as one term. All the rows share its bias, and the median degrees of
    freedom of its effects, so that each row costs little.
    """
    regression = model.regression
    joint = Jackknife.in_design(
        regression, regression.Q[:, None], regression.rank[:, None, None], model.errors
    )
    of_each_effect = replace(joint, rank=np.ones(1), joint=False)
    df_resid = np.maximum(regression.df_resid, 1)[:, None]
    df = np.minimum(np.median(of_each_effect.df, axis=2), df_resid)

    shares_weights = len(on_Q) == 1
    squares = np.empty_like(by_model)
    for response, residuals in enumerate(regression.residuals):
        own = 0 if shares_weights else response
        changes = regression.clusters.sum(joint.u[own, 0] * residuals)  # c × clusters
        squares[response] = (on_Q[own] @ (changes @ changes.T) * on_Q[own]).sum(axis=1)
    unbiased = unbiased_variance(squares, joint.bias[:, 0], classical)
    least = by_model * least_variance_share(df, model.family_variance[:, None])
    return Variance(np.maximum(unbiased, least), df)
