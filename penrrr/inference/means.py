"""The linear predictor of `infer()`'s estimates at new rows, with its standard error."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from penrrr.core.data import Data
from penrrr.core.estimate import Estimate
from penrrr.core.matrix import ALL, Matrix
from penrrr.core.moments import Moments
from penrrr.core.threads import workers
from penrrr.inference.adjustment import adjust
from penrrr.inference.algebra import blocks, transpose
from penrrr.inference.clusters import Clusters
from penrrr.inference.effects import Variance, VarianceModel
from penrrr.inference.jackknife import Jackknife, least_variance_share, unbiased_variance
from penrrr.inference.model_under_test import ModelUnderTest
from penrrr.inference.regression import Regression

_ALIASED = 1e-6  # a row that lies further outside the span of the training rows has no estimate


class MeanEstimates(NamedTuple):
    """The linear predictor at some rows. Each array is NaN where it is unknown."""

    eta: np.ndarray  # rows × q
    se: np.ndarray  # rows × q
    df: np.ndarray  # 1 × q


def corrected_means(
    source: Data | Moments, fit: Estimate, U: np.ndarray, X: Matrix, offset: np.ndarray | None
) -> MeanEstimates:
    """The estimates, free of the penalty, at rows with these covariates, predictors and offset."""
    with workers(1):
        model = ModelUnderTest(source, fit, robust=isinstance(source, Data))
        eta = model.null_eta
        if not model.is_least_squares:
            eta = adjust(model, model.design, source.layout).eta
        if isinstance(source, Moments):
            ends = np.cumsum([U.shape[1], X.shape[1]])
            u_shift, x_shift, y_shift = np.split(source.shift, ends)
        else:
            u_shift = source.u_shift
            x_shift = model.design.whole.x_shift
            y_shift = source.shift(source.targets if model.is_least_squares else eta)
        new_design = model.design.transform(U - u_shift, X.shifted(ALL, ALL, x_shift))
        of_testable = _predict(
            model.regress(model.linearized(eta), model.design.whole.X), new_design
        )

    def for_all_responses(values: np.ndarray) -> np.ndarray:
        if model.testable.all():
            return values
        filled = np.full((len(values), len(model.testable)), np.nan)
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

    mean_squares = (regression.residual_squares / np.maximum(regression.df_resid, 1))[:, None]
    dispersion = model.dispersion(mean_squares[..., None])[:, 0]
    if model.robust and regression.Q.size:
        variance = _jackknife_variance(model, on_Q, mean_squares, dispersion)
    else:
        df = np.where(regression.df_resid > 0, regression.df_resid, np.nan)
        variance = Variance(dispersion * (on_Q**2).sum(axis=2), df[:, None])

    in_null_space = new_design @ (regression.scale * regression.null_space)
    undetermined = (np.abs(in_null_space) > _ALIASED).any(axis=2)
    se = np.sqrt(variance.value, out=variance.value)
    if undetermined.any():
        fitted = np.where(undetermined, np.nan, fitted)
        se = np.where(undetermined, np.nan, se)
    return MeanEstimates(fitted.T, se.T, np.broadcast_to(variance.df, (q, 1)).T)


def _jackknife_variance(
    model: VarianceModel, on_Q: np.ndarray, mean_squares: np.ndarray, dispersion: np.ndarray
) -> Variance:
    """The jackknife's variance of each fitted value, q × rows, given two estimates of σ², q × 1.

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

    q = len(mean_squares)
    leverage = np.broadcast_to((on_Q**2).sum(axis=2), (q, on_Q.shape[1]))
    bias = np.broadcast_to(joint.bias[:, 0], (q, 1))
    least = dispersion * least_variance_share(df, model.family_variance[:, None])
    variance = _sums_of_squared_changes(regression, joint.u[:, 0], on_Q)
    for block in blocks(q, on_Q.shape[1]):
        classical = mean_squares[block] * leverage[block]
        unbiased = unbiased_variance(variance[block], bias[block], classical)
        variance[block] = np.maximum(unbiased, least[block] * leverage[block])
    return Variance(variance, df)


def _sums_of_squared_changes(regression: Regression, u: np.ndarray, on_Q: np.ndarray) -> np.ndarray:
    """q × rows: Σδ² of each fitted value, from the design's `Jackknife.u`, b × c × n."""
    residuals = regression.residuals
    clusters = regression.clusters
    b, rows, c = on_Q.shape
    q, n = residuals.shape
    # Go by the rows' weights in the fitted values, or by each response's covariance of c effects.
    cost_by_rows = rows * n * (c + q)
    cost_by_responses = q * c * c * (clusters.count + rows)
    squares = np.empty((q, rows))
    if b == 1 and cost_by_rows < cost_by_responses:
        for of_rows in blocks(rows, n):
            own_u = on_Q[0, of_rows] @ u[0]
            for block in blocks(q, max(n, len(own_u))):
                squares[block, of_rows] = _squares_by_rows(own_u, residuals[block], clusters)
        return squares

    for response, own_residuals in enumerate(residuals):
        own = 0 if b == 1 else response
        changes = clusters.sum(u[own] * own_residuals)  # c × clusters
        squares[response] = (on_Q[own] @ (changes @ changes.T) * on_Q[own]).sum(axis=1)
    return squares


def _squares_by_rows(u: np.ndarray, residuals: np.ndarray, clusters: Clusters) -> np.ndarray:
    """q × rows: Σδ², where the fitted values' own u is rows × n."""
    if clusters.are_single_rows:
        return residuals**2 @ (u**2).T
    squares = np.zeros((len(residuals), len(u)))
    for of_one_size in clusters.rows_by_size:
        for members in of_one_size:
            squares += (residuals[:, members] @ u[:, members].T) ** 2
    return squares
