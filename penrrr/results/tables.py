"""The tables of `Results` that take more than a label."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from penrrr.errors import InputError
from penrrr.record import ImportancePath
from penrrr.tuning import neighbours

if TYPE_CHECKING:
    from penrrr.results.results import Results


def cv_curve(res: "Results") -> pd.DataFrame | None:
    curve, plan = res.record.outcome.curve, res.record.outcome.plan
    if curve is None:
        return None
    fields = ["rank", "penalty", "lam", "ridge", "whiten", "shrink"]
    fields += ["refit", "refit_lam"] * any(plan.refits)
    fields += ["n_responses"] * (plan.responses != (0,))
    table: dict[str, Any] = {f: [getattr(one, f) for one in curve.candidates] for f in fields}
    for name in {"penalty", "refit"} & set(fields):
        labels = {each: str(each).lower() for each in set(table[name])}
        table[name] = [labels[each] for each in table[name]]
    if "n_responses" in table:
        table["n_responses"] = [count or len(res._fit.A) for count in table["n_responses"]]
    table["n_selected"] = curve.n_selected
    if res.record.outcome.splits:
        table |= {"cv_error": curve.error, "cv_se": curve.se}
    else:
        table[plan.select] = curve.error
    return pd.DataFrame(table | {"converged": curve.converged})


def on_a_tuned_path(res: "Results") -> bool:
    curve = res.record.outcome.curve
    return curve is not None and len(curve.along(res._fit.candidate)) > 1


def trace(res: "Results") -> ImportancePath:
    """The fit's path: from its curve, or else from its file, or else solved now."""
    curve, one = res.record.outcome.curve, res._fit.candidate
    if one.penalty is None:
        raise InputError("A fit with penalty=None has no path.")
    if res.record.row_summary and res.record.row_summary.path:
        return res.record.row_summary.path
    if curve is None or not on_a_tuned_path(res):
        curve = neighbours.trace(
            res.record.require_source("The path of a given lam"), res.record.outcome
        )
    line = curve.along(one)
    line = line[np.diff(curve.importance.indptr)[line] == curve.n_selected[line]]
    importance = curve.importance[line]
    terms = np.unique(importance.indices)
    lams = np.array([curve.candidates[i].lam for i in line])
    return ImportancePath(lams, terms, importance[:, terms].toarray())


def loadings(res: "Results") -> pd.DataFrame:
    parts = np.split(res._fit.loadings, [len(res._design.columns)])
    names = res._design.columns.to_flat_index(), res._design.responses.to_flat_index()
    frames = [pd.DataFrame(*each, res._components, copy=True) for each in zip(parts, names)]
    return pd.concat(frames, keys=["X", "Y"])


def tidy(res: "Results") -> pd.DataFrame:
    terms = res._predictor.terms
    terms = terms[np.argsort(-res._fit.importance[terms], kind="stable")]
    columns, starts = res.record.layout.locate(terms)
    terms = terms.repeat(np.diff(starts))
    labels = {
        "term": res._terms(terms),
        "column": res._design.columns[columns].to_flat_index(),
        "importance": res._fit.importance[terms],
    }
    return pd.DataFrame(labels | dict(zip(res._components, res._weights[columns].T + 0.0)))


def variance(res: "Results") -> pd.DataFrame:
    fit, record, n = res._fit, res.record, res.nobs
    # A standardized response has variance 1, whichever divisor it was standardized with.
    as_given = record.likelihood.is_gaussian.all() and not record.layout.standardize_y
    rows = n - record.design.intercept
    divisors = fit.y_scale**2 * (max(rows, 1) if as_given else n)
    left = [fit.null_deviance, fit.covariate_deviance, fit.deviance] @ (1 / divisors)
    parts = np.array([left[0] - left[1], left[1] - left[2], left[2], left[0]]).clip(0)
    # Ezekiel's adjustment, with each model's effective degrees of freedom per response.
    q = len(divisors) - record.likelihood.is_multinomial
    fixed = fit.df_fixed - int(record.likelihood.estimates_theta.sum())
    free = n - np.array([fixed, fixed + fit.df_effective]) / q
    unexplained = left[1:] / (left[0] or np.nan) * rows / np.where(free > 0, free, np.nan)
    adjusted = [*-np.diff([1.0, *unexplained]) + 0.0, unexplained[1], 1.0]
    columns = {"variance": parts, "share": parts / (left[0] or np.nan), "adj_rsquared": adjusted}
    return pd.DataFrame(columns, ["covariates", "terms", "residual", "total"])
