"""Residuals and influence, from each response's regression on the covariates and the scores."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import linalg, special

from penrrr.core.families import Likelihood
from penrrr.record import FitRecord
from penrrr.results.coefficient_tables import scaled_to_importance
from penrrr.results.outliers import TINY, FittedCells, fitted_cells, residual_sds
from penrrr.results.prediction_rule import fitted_scores

_SINGULAR = 1e-13  # an eigenvalue below this share of the largest counts as zero
_FULL_LEVERAGE = 1 - 1e-9  # a row with more has a parameter to itself


class Diagnosis(NamedTuple):
    """What `Results.influence` and `Results.plot_diagnostics` show."""

    linear: np.ndarray  # n × q: the linear predictor
    resid: np.ndarray  # n × q: deviance residuals, on any estimated scale; NaN if missing
    outlying: np.ndarray  # n × q: whether a robust fit took the cell for an outlier
    table: pd.DataFrame  # each row's leverage, residual size and Cook's distance


class _CellStatistics(NamedTuple):
    """Three q × n arrays, weighted, and zero for a missing cell."""

    resid: np.ndarray  # the deviance residual
    pearson: np.ndarray  # the squared Pearson residual
    curvature: np.ndarray  # the cell's weight in the regression that approximates the fit


class _RidgeRegression(NamedTuple):
    """The regression on the covariates and the scores, which span m dimensions."""

    basis: np.ndarray  # n × m, orthonormal
    # Two m × m penalties in that basis
    unit_ridge: np.ndarray  # a ridge of 1
    shrinkage: np.ndarray

    def leverage(self, weights: np.ndarray, ridge: float) -> np.ndarray:
        """The diagonal of the hat matrix, when the rows have these weights."""
        weighted = self.basis * np.sqrt(weights)[:, None]
        hessian = weighted.T @ weighted + ridge * self.unit_ridge + self.shrinkage
        inverse = np.linalg.pinv(hessian, _SINGULAR, hermitian=True)
        return np.einsum("ij,ij->i", weighted @ inverse, weighted)

    def leverages(self, weights: np.ndarray, ridges: np.ndarray) -> np.ndarray:
        """ridges × n: the same for each ridge. All the weights must be positive."""
        if np.ptp(ridges) == 0 or not self.basis.size:
            return np.broadcast_to(self.leverage(weights, ridges[0]), (len(ridges), len(weights)))
        # On axes that make both matrices diagonal, a ridge only scales each axis.
        weighted = self.basis * np.sqrt(weights)[:, None]
        values, axes = linalg.eigh(self.unit_ridge, weighted.T @ weighted + self.shrinkage)
        kept = 1 / (1 + np.outer(ridges, values.clip(0)))
        return kept @ ((weighted @ axes) ** 2).T


def diagnose(record: FitRecord, what: str) -> Diagnosis:
    """See `Results.influence`. `what` names the caller, for the error if no rows are at hand."""
    data = record.require_data(what)
    sample = record.require_sample(what)
    cells = fitted_cells(record, what)
    row_weights = np.ones(data.n) if data.weights is None else data.weights / data.weights.mean()
    cell_weights = row_weights if data.trials is None else row_weights * data.trials.T
    cell_weights = np.broadcast_to(cell_weights, cells.y.shape)

    resid, pearson, curvature = _cell_statistics(record, cells, cell_weights)
    regression = _ridge_regression(
        record,
        U=data.U - data.u_shift,
        scores=fitted_scores(record, sample),
        curvatures=curvature.mean(axis=0),
        total_weight=cell_weights.sum() / len(cells.y),
    )
    ridges = record.response_ridges
    gaussian_leverages = regression.leverages(row_weights, ridges)  # for complete responses
    robust_sds = residual_sds(record, cells)

    leverage_sum = np.zeros(data.n)
    square_sum = np.zeros(data.n)
    cooks_sum = np.zeros(data.n)
    for k, family in enumerate(record.likelihood.families):
        if family.is_gaussian and cells.is_observed[k].all():
            leverage = gaussian_leverages[k]
        else:
            leverage = regression.leverage(curvature[k], ridges[k])
        if family.is_robust:
            dispersion = robust_sds[k] ** 2
        elif family.is_discrete:
            dispersion = 1.0
        else:
            dispersion = _pearson_dispersion(pearson[k], cells.is_observed[k].sum(), leverage.sum())
        resid[k] /= np.sqrt(dispersion)
        leverage_sum += leverage
        square_sum += resid[k] ** 2
        cooks_sum += _cooks_distances(pearson[k], leverage, dispersion)

    n_observed = np.maximum(cells.is_observed.sum(axis=0), 1)
    table = {
        "leverage": leverage_sum / n_observed,
        "residual": np.sqrt(square_sum / n_observed),
        "cooks_distance": cooks_sum / n_observed,
    }
    return Diagnosis(
        linear=cells.eta.T * record.fit.y_scale,
        resid=np.where(cells.is_observed, resid, np.nan).T,
        outlying=cells.is_outlying.T,
        table=pd.DataFrame(table, sample.index),
    )


def _cell_statistics(record: FitRecord, cells: FittedCells, weights: np.ndarray) -> _CellStatistics:
    likelihood = record.likelihood
    derivatives = likelihood.derivatives(cells.y, cells.eta, cells.theta)
    # A robust fit is the least-squares fit in which each cell has the weight that it was left.
    expected_curvature = likelihood.expected_curvature(cells.mu, cells.theta)
    curvature = np.where(likelihood.is_robust[:, None], derivatives.curvature, expected_curvature)

    # Only rounding is left of a constant response, so its residuals are set to zero.
    varies = record.fit.null_deviance > 0
    residual_weights = np.where(cells.is_observed & varies[:, None], weights, 0.0)
    half_deviances = _half_deviances(likelihood, cells, derivatives.loss)
    sizes = np.sqrt(2 * residual_weights * half_deviances.clip(0))
    return _CellStatistics(
        resid=np.copysign(sizes, cells.y - cells.mu),
        # For any link, the loss's squared slope over its curvature is Pearson's (y − μ)² / V(μ).
        pearson=residual_weights * derivatives.slope**2 / curvature.clip(TINY),
        curvature=weights * curvature * cells.is_observed,
    )


def _half_deviances(likelihood: Likelihood, cells: FittedCells, loss: np.ndarray) -> np.ndarray:
    """q × n: each cell's `loss` less that of a perfect fit. A robust cell counts as Gaussian."""
    y = cells.y
    mu = cells.mu
    if likelihood.is_multinomial:  # each class against the rest
        excess = special.rel_entr(y, mu.clip(TINY)) + special.rel_entr(1 - y, (1 - mu).clip(TINY))
    else:
        excess = loss - likelihood.saturated_loss(y, cells.theta)
    robust = likelihood.is_robust
    excess[robust] = 0.5 * (y[robust] - mu[robust]) ** 2
    return excess


def _pearson_dispersion(pearson: np.ndarray, n_observed: int, model_df: float) -> float:
    """Pearson's statistic over the residual degrees of freedom; 1 for a perfect fit."""
    dispersion = pearson.sum() / max(n_observed - model_df, 1)
    return 1.0 if dispersion == 0 else dispersion


def _cooks_distances(pearson: np.ndarray, leverage: np.ndarray, dispersion: float) -> np.ndarray:
    """Each row's distance for one response. At full leverage it is 0 / 0, and so NaN."""
    model_df = max(leverage.sum(), 1)
    complement = np.where(leverage < _FULL_LEVERAGE, 1 - leverage, np.nan)
    return pearson * leverage / (dispersion * model_df * complement**2)


def _ridge_regression(
    record: FitRecord,
    U: np.ndarray,
    scores: np.ndarray,
    curvatures: np.ndarray,
    total_weight: float,
) -> _RidgeRegression:
    """The regression on the covariates U and the scores, with the fit's ridge and shrinkage.

    Without the ridge, a dense fit of high rank would seem to pass through every row. `curvatures`
    has each row's mean over the responses, and the loss is a mean over `total_weight` rows.
    """
    regressors = np.hstack([U, scores])
    norms = np.linalg.norm(regressors, axis=0)
    norms[norms == 0] = 1.0
    normalized = regressors / norms
    basis = linalg.orth(normalized) if normalized.size else normalized
    # Each basis vector is a combination of the regressors. Only the scores' part is penalized.
    combinations = np.linalg.pinv(normalized) @ basis / norms[:, None]
    on_scores = combinations[U.shape[1] :]

    candidate = record.fit.candidate
    B = scaled_to_importance(record, record.fit.B[record.selected_columns], record.selected_terms)
    multipliers = record.outcome.plan.settings.ridge_factors
    if multipliers is not None:
        B = B * np.sqrt(multipliers[record.selected_column_terms, None])
    unit_ridge = total_weight * B.T @ B
    shrinkage = np.zeros_like(unit_ridge)
    if candidate.shrink and record.rank_reached:
        ridge = candidate.ridge * unit_ridge
        if record.fit.response_ridges is not None:  # each component has its responses' ridges
            A = record.fit.A
            ridge = unit_ridge @ (A.T * record.fit.response_ridges @ A)
        hessian = scores.T * curvatures @ scores + (ridge + ridge.T) / 2
        shrinkage = _ridge_for_shrinkage(hessian, candidate.shrink)
    return _RidgeRegression(
        basis, on_scores.T @ unit_ridge @ on_scores, on_scores.T @ shrinkage @ on_scores
    )


def _ridge_for_shrinkage(hessian: np.ndarray, shrink: float) -> np.ndarray:
    """r × r: the ridge on the scores that would shrink the components as `shrink` has.

    A component of strength d keeps the share f = 1 − τ / d. Along it the objective's `hessian` then
    has the eigenvalue f²·d, which gives back f, and the ridge is f·τ.
    """
    eigenvalues, vectors = np.linalg.eigh(hessian)
    tau = shrink * eigenvalues.max() / (1 - shrink) ** 2
    eigenvalues = eigenvalues.clip(0)
    ridges = (np.sqrt(eigenvalues**2 + 4 * tau * eigenvalues) - eigenvalues) / 2
    return vectors * ridges @ vectors.T
