"""The training cells beside their fitted values, and those that a robust fit weighted down."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from penrrr.record import FitRecord
from penrrr.results.prediction_rule import fitted_linear_predictor

#: Stands in for a zero that would be divided by. A probability can round to 0 or 1.
TINY = 1e-16


class FittedCells(NamedTuple):
    """The training cells, on the scale on which they were fitted. The first five are q × n."""

    y: np.ndarray  # the fitted mean, where the cell is missing
    eta: np.ndarray
    mu: np.ndarray
    is_observed: np.ndarray
    is_outlying: np.ndarray
    theta: np.ndarray  # q × 1


def fitted_cells(record: FitRecord, what: str) -> FittedCells:
    """The fit's training cells. `what` names the caller, for the error if they are not at hand."""
    sample = record.require_sample(what)
    scale = record.fit.y_scale[:, None]
    theta = record.fit.theta[:, None]
    eta = fitted_linear_predictor(record, sample).T / scale
    mu = record.likelihood.mean(eta)
    is_observed = ~np.isnan(sample.Y.T)
    y = np.where(is_observed, sample.Y.T / scale, mu)
    return FittedCells(y, eta, mu, is_observed, record.likelihood.outlying(y, eta, theta), theta)


def residual_sds(record: FitRecord, cells: FittedCells) -> np.ndarray:
    """The SD of each response's residuals, as its family measures a spread; 1 if that is 0."""
    row_weights = record.require_data("outliers").weights
    weights = np.where(cells.is_observed, 1.0 if row_weights is None else row_weights, 0.0)
    weights = weights / weights.sum(axis=1, keepdims=True).clip(TINY)
    sds = record.likelihood.residual_spread(cells.y - cells.mu, weights, cells.theta)
    return np.where(sds > 0, sds, 1.0)


def outlier_table(record: FitRecord) -> pd.DataFrame:
    """See `Results.outliers`."""
    if not record.likelihood.is_robust.any():
        return pd.DataFrame(columns=["row", "response", "observed", "fitted", "z", "weight"])
    sample = record.require_sample("outliers")
    cells = fitted_cells(record, "outliers")
    responses, rows = np.nonzero(cells.is_outlying)
    residuals = cells.y[responses, rows] - cells.mu[responses, rows]
    # A robust family's curvature is the weight that it leaves a cell.
    weights = record.likelihood.derivatives(cells.y, cells.eta, cells.theta).curvature
    table = {
        "row": sample.index.to_flat_index()[rows],
        "response": record.design.responses.to_flat_index()[responses],
        "observed": sample.Y[rows, responses],
        "fitted": cells.mu[responses, rows] * record.fit.y_scale[responses],
        "z": residuals / residual_sds(record, cells)[responses],
        "weight": weights[responses, rows],
    }
    return pd.DataFrame(table).sort_values("weight", ignore_index=True)


def outlier_counts(record: FitRecord) -> np.ndarray | None:
    """Each response's number of outliers; None if the fit is not robust, or its file lacks them."""
    if record.source is None:
        return None if record.row_summary is None else record.row_summary.outliers
    if not record.likelihood.is_robust.any():
        return None
    return fitted_cells(record, "outliers").is_outlying.sum(axis=1)
