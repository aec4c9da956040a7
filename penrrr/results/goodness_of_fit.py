"""How well a fit describes its training rows."""

import numpy as np
import pandas as pd

from penrrr.core.estimate import Estimate
from penrrr.record import FitRecord


def deviance_explained(fit: Estimate) -> float:
    """See `Results.deviance_explained`."""
    squared_scale = fit.y_scale**2
    null_deviance = np.sum(fit.null_deviance / squared_scale)
    if null_deviance == 0:
        return 0.0
    return float(1 - np.sum(fit.deviance / squared_scale) / null_deviance)


def rsquared(record: FitRecord) -> pd.Series:
    """See `Results.rsquared`."""
    null = record.fit.null_deviance
    unexplained = np.divide(record.fit.deviance, null, out=np.ones(len(null)), where=null != 0)
    return pd.Series(1 - unexplained, record.design.responses, name="rsquared")


def dispersion(record: FitRecord) -> pd.Series:
    """See `Results.dispersion`."""
    responses = np.flatnonzero(record.likelihood.reports_dispersion)
    alpha = 1 / record.fit.theta[responses]
    return pd.Series(alpha, record.design.responses[responses], name="alpha")


def variance(record: FitRecord) -> pd.DataFrame:
    """See `Results.variance`."""
    fit = record.fit
    total_df = fit.nobs - int(record.design.intercept)
    # A standardized response has variance 1, whichever divisor it was standardized with.
    in_own_units = record.likelihood.is_gaussian.all() and not record.layout.standardize_y
    divisor = max(total_df, 1) if in_own_units else fit.nobs
    deviances = np.array([fit.null_deviance, fit.covariate_deviance, fit.deviance])
    total, after_covariates, residual = deviances @ (1 / (fit.y_scale**2 * divisor))
    parts = np.array([total - after_covariates, after_covariates - residual, residual, total])
    parts = parts.clip(0)
    if total == 0:  # constant responses have no shares
        total = np.nan

    # Ezekiel's adjustment of what two models leave: the covariates alone, and the whole fit
    unexplained = np.array([after_covariates, residual]) / total
    left_by_covariates, left_by_fit = unexplained * total_df / _residual_dfs(record)
    adjusted = [1.0 - left_by_covariates, left_by_covariates - left_by_fit, left_by_fit, 1.0]

    columns = {"variance": parts, "share": parts / total, "adj_rsquared": adjusted}
    return pd.DataFrame(columns, ["covariates", "terms", "residual", "total"])


def _residual_dfs(record: FitRecord) -> np.ndarray:
    """The degrees of freedom per response that the covariates alone leave, and that the fit does.

    They are NaN where none are left.
    """
    fit = record.fit
    covariate_df = fit.df_fixed - int(record.likelihood.estimates_theta.sum())
    model_dfs = np.array([covariate_df, covariate_df + fit.df_effective])
    left = fit.nobs - model_dfs / record.likelihood.free_responses
    return np.where(left > 0, left, np.nan)
