"""Residuals and influence, from each response's regression on the covariates and the scores."""

from typing import TYPE_CHECKING, NamedTuple, cast

import numpy as np
import pandas as pd
from scipy import linalg, special

from penrrr.results.rows import as_penalized, row_terms

if TYPE_CHECKING:
    from penrrr.formula import Sample
    from penrrr.results.results import Results

_TINY = 1e-16  # a probability can round to 0 or 1


class Diagnosis(NamedTuple):
    linear: np.ndarray  # n × q
    resid: np.ndarray  # n × q: deviance residuals, on any estimated scale; NaN if missing
    outlying: np.ndarray  # n × q
    table: pd.DataFrame


class _Cells(NamedTuple):
    """The training cells, q × n, on the scale on which they were fitted and theta holds."""

    y: np.ndarray  # the mean, where it is missing
    eta: np.ndarray
    mu: np.ndarray
    seen: np.ndarray
    outlying: np.ndarray


def _cells(res: "Results", what: str) -> _Cells:
    Y, likelihood, scale = (
        res.record.require_data(what).Y.T,
        res.record.likelihood,
        res._fit.y_scale[:, None],
    )
    eta, seen = res.predict(which="linear").to_numpy().T / scale, ~np.isnan(Y)
    mu = likelihood.mean(eta)
    y = np.where(seen, Y / scale, mu)
    return _Cells(y, eta, mu, seen, likelihood.outlying(y, eta, res._fit.theta[:, None]))


def _robust_sds(res: "Results", cells: _Cells) -> np.ndarray:
    """Of each response's residuals, as its family measures a spread."""
    weights = cells.seen * (1.0 if (w := res.record.require_data("").weights) is None else w)
    weights = weights / weights.sum(axis=1, keepdims=True).clip(_TINY)
    theta = res._fit.theta[:, None]
    sds = res.record.likelihood.residual_spread(cells.y - cells.mu, weights, theta)
    return np.where(sds > 0, sds, 1.0)


def outliers(res: "Results") -> pd.DataFrame:
    columns = ["row", "response", "observed", "fitted", "z", "weight"]
    if not res.record.likelihood.is_robust.any():
        return pd.DataFrame(columns=columns)
    cells, fit = _cells(res, "outliers"), res._fit
    k, i = at = np.nonzero(cells.outlying)
    weights = res.record.likelihood.derivatives(cells.y, cells.eta, fit.theta[:, None])[2]
    values = [
        cast("Sample", res.record.sample).index.to_flat_index()[i],
        res._design.responses.to_flat_index()[k],
        res.record.require_data("outliers").Y[i, k],
        cells.mu[at] * fit.y_scale[k],
        (cells.y - cells.mu)[at] / _robust_sds(res, cells)[k],
        weights[at],
    ]
    return pd.DataFrame(dict(zip(columns, values))).sort_values("weight", ignore_index=True)


def outlier_counts(res: "Results") -> np.ndarray | None:
    """For each response; None if the fit is not robust, or its file does not say."""
    if res.record.source is None:
        return res.record.row_summary.outliers if res.record.row_summary else None
    return (
        _cells(res, "outliers").outlying.sum(axis=1)
        if res.record.likelihood.is_robust.any()
        else None
    )


def _shrinkage(curvature: np.ndarray, shrink: float) -> np.ndarray:
    """The ridge on the scores that would shrink the components as `shrink` has.

    A component of strength d keeps the share f = 1 − τ / d. Along it the objective's curvature is
    then f²·d, which gives back f, and the ridge is f·τ.
    """
    sizes, V = np.linalg.eigh(curvature)
    tau, sizes = shrink * sizes.max() / (1 - shrink) ** 2, sizes.clip(0)
    return V * (np.sqrt(sizes**2 + 4 * tau * sizes) - sizes) / 2 @ V.T


def _regressors(
    res: "Results", U: np.ndarray, scores: np.ndarray, weights: np.ndarray, total: float
) -> tuple[np.ndarray, np.ndarray]:
    """An orthonormal basis of the covariates and the scores, and the fit's ridge in that basis.

    Without the ridge, a dense fit of high rank would seem to pass through every row. `weights` are
    the rows' mean curvatures, and the loss is a mean over `total` rows.
    """
    M = np.hstack([U, scores])
    norms = np.linalg.norm(M, axis=0)
    norms[norms == 0] = 1.0
    basis = linalg.orth(M / norms) if M.size else M
    on_scores = (np.linalg.pinv(M / norms) @ basis / norms[:, None])[U.shape[1] :]
    B = as_penalized(res, res._predictor.model.B)
    if (factors := res.record.outcome.plan.settings.ridge_factors) is not None:
        B = B * np.sqrt(factors[row_terms(res), None])
    ridge = total * res.ridge * B.T @ B
    if res.shrink and len(ridge):
        ridge += _shrinkage(scores.T * weights @ scores + ridge, res.shrink)
    return basis, on_scores.T @ ridge @ on_scores


def _leverage(basis: np.ndarray, ridge: np.ndarray, weights: np.ndarray) -> np.ndarray:
    weighted = basis * np.sqrt(weights)[:, None]
    inverse = np.linalg.pinv(weighted.T @ weighted + ridge, 1e-13, hermitian=True)
    return np.einsum("ij,ij->i", weighted @ inverse, weighted)


def diagnose(res: "Results", what: str) -> Diagnosis:
    data, fit, likelihood = res.record.require_data(what), res._fit, res.record.likelihood
    y, eta, mu, seen, outlying = cells = _cells(res, what)
    scores, theta, robust = res.transform(), fit.theta[:, None], res.record.likelihood.is_robust
    weights = np.ones(data.n) if data.weights is None else data.weights / data.weights.mean()
    counts = np.broadcast_to(weights if data.trials is None else weights * data.trials.T, y.shape)
    loss, slope, observed = likelihood.derivatives(y, eta, theta)
    # A robust fit is the least-squares fit in which each cell has the weight that it was left.
    curvature = np.where(robust[:, None], observed, likelihood.expected_curvature(mu, theta))
    if likelihood.is_multinomial:  # each class against the rest
        excess = special.rel_entr(y, mu.clip(_TINY)) + special.rel_entr(1 - y, (1 - mu).clip(_TINY))
    else:
        excess = loss - likelihood.saturated_loss(y, theta)
    excess[robust] = 0.5 * (y - mu)[robust] ** 2
    # Only rounding is left of a constant response.
    counted = counts * seen * (fit.null_deviance > 0)[:, None]
    resid = np.copysign(np.sqrt(2 * counted * excess.clip(0)), y - mu)
    # For any link, the loss's squared slope over its curvature is Pearson's (y − μ)² / V(μ).
    pearson = counted * slope**2 / curvature.clip(_TINY)

    curvature, U = counts * curvature * seen, data.U - data.u_shift
    total, sds = counts.sum() / len(y), _robust_sds(res, cells)
    basis, ridge = _regressors(res, U, scores.to_numpy(), curvature.mean(axis=0), total)
    common = _leverage(basis, ridge, weights)
    sums = np.zeros((3, data.n))
    for k, family in enumerate(likelihood.families):
        plain = likelihood.is_gaussian[k] and seen[k].all()
        hat = common if plain else _leverage(basis, ridge, curvature[k])
        used, scale = hat.sum(), 1.0
        if robust[k]:
            scale = sds[k] ** 2
        elif not family.is_discrete:
            scale = pearson[k].sum() / max(seen[k].sum() - used, 1) or 1.0
        resid[k] /= np.sqrt(scale)
        # A row that has a parameter to itself is fitted exactly, and its distance is 0 / 0.
        left = np.where(hat < 1 - 1e-9, 1 - hat, np.nan)
        sums += hat, resid[k] ** 2, pearson[k] * hat / (scale * max(used, 1) * left**2)
    leverage, square, cooks = sums / np.maximum(seen.sum(axis=0), 1)
    columns = {"leverage": leverage, "residual": np.sqrt(square), "cooks_distance": cooks}
    linear, table = eta.T * fit.y_scale, pd.DataFrame(columns, scores.index)
    return Diagnosis(linear, np.where(seen, resid, np.nan).T, outlying.T, table)
