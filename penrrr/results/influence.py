"""Residuals and influence, from each response's regression on the covariates and the scores."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd
from scipy import linalg, special

from penrrr.results.rows import as_penalized

if TYPE_CHECKING:
    from penrrr.results.results import Results

_TINY = 1e-16  # a probability can round to 0 or 1


class Diagnosis(NamedTuple):
    linear: np.ndarray  # n × q
    resid: np.ndarray  # n × q: deviance residuals, on any estimated scale; NaN if missing
    table: pd.DataFrame


def _regressors(res: "Results", U: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """An orthonormal basis of the covariates and the scores, and the fit's ridge in that basis.

    Without the ridge, a dense fit of high rank would seem to pass through every row.
    """
    M = np.hstack([U, scores])
    norms = np.linalg.norm(M, axis=0)
    norms[norms == 0] = 1.0
    basis = linalg.orth(M / norms) if M.size else M
    on_scores = (np.linalg.pinv(M / norms) @ basis / norms[:, None])[U.shape[1] :]
    root = as_penalized(res, res._predictor.B) @ on_scores
    return basis, len(M) * res.ridge * root.T @ root


def _leverage(basis: np.ndarray, ridge: np.ndarray, weights: np.ndarray) -> np.ndarray:
    weighted = basis * np.sqrt(weights)[:, None]
    inverse = np.linalg.pinv(weighted.T @ weighted + ridge, 1e-13, hermitian=True)
    return np.einsum("ij,ij->i", weighted @ inverse, weighted)


def diagnose(res: "Results", what: str) -> Diagnosis:
    data, fit, likelihood = res._data(what), res._fit, res._record.likelihood
    scores, linear = res.transform(), res.predict(which="linear").to_numpy()
    seen, eta, theta = ~np.isnan(data.Y.T), linear.T, fit.theta[:, None]
    weights = np.ones(data.n) if data.weights is None else data.weights / data.weights.mean()
    mu = likelihood("mean", eta)
    y = np.where(seen, data.Y.T, mu)
    curvature = likelihood("curvature", mu, theta)
    loss, slope = likelihood("loss", y, eta, theta)
    if likelihood.multinomial:  # each class against the rest
        excess = special.rel_entr(y, mu.clip(_TINY)) + special.rel_entr(1 - y, (1 - mu).clip(_TINY))
    else:
        excess = loss - likelihood("least_loss", y, theta)
    # Only rounding is left of a constant response.
    counted = weights * seen * (fit.null_deviance > 0)[:, None]
    resid = np.copysign(np.sqrt(2 * counted * excess.clip(0)), y - mu)
    # For any link, the loss's squared slope over its curvature is Pearson's (y − μ)² / V(μ).
    pearson = counted * slope**2 / curvature.clip(_TINY)

    basis, ridge = _regressors(res, data.U - data.u_shift, scores.to_numpy())
    common = _leverage(basis, ridge, weights)
    sums = np.zeros((3, data.n))
    for k, family in enumerate(likelihood.families):
        plain = likelihood.gaussian[k] and seen[k].all()
        hat = common if plain else _leverage(basis, ridge, weights * curvature[k] * seen[k])
        used, scale = hat.sum(), 1.0
        if family.values not in ("binary", "classes", "count"):
            scale = pearson[k].sum() / max(seen[k].sum() - used, 1) or 1.0
        resid[k] /= np.sqrt(scale)
        # A row that has a parameter to itself is fitted exactly, and its distance is 0 / 0.
        left = np.where(hat < 1 - 1e-9, 1 - hat, np.nan)
        sums += hat, resid[k] ** 2, pearson[k] * hat / (scale * max(used, 1) * left**2)
    leverage, square, cooks = sums / np.maximum(seen.sum(axis=0), 1)
    columns = {"leverage": leverage, "residual": np.sqrt(square), "cooks_distance": cooks}
    return Diagnosis(linear, np.where(seen, resid, np.nan).T, pd.DataFrame(columns, scores.index))
