"""The candidates that tuning tried, and the path of λ that the fit lies on, as labelled tables."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from penrrr.core.candidate import Refit
from penrrr.errors import InputError
from penrrr.record import FitRecord, ImportancePath
from penrrr.results.choice import penalty_label, responses_kept, selects_responses
from penrrr.results.fit_cache import FitCache
from penrrr.tuning import Outcome, neighbours


def cv_curve(record: FitRecord) -> pd.DataFrame | None:
    """See `Results.cv_curve`."""
    curve = record.outcome.curve
    plan = record.outcome.plan
    if curve is None:
        return None
    candidates = curve.candidates
    table: dict[str, Any] = {
        "rank": [candidate.rank for candidate in candidates],
        "penalty": _labels([candidate.penalty for candidate in candidates]),
        "lam": [candidate.lam for candidate in candidates],
        "ridge": [candidate.ridge for candidate in candidates],
        "whiten": [candidate.whiten for candidate in candidates],
        "shrink": [candidate.shrink for candidate in candidates],
        "per_response": [candidate.per_response for candidate in candidates],
    }
    if any(candidate.refit is not None for candidate in candidates):
        table["refit"] = _labels([candidate.refit for candidate in candidates])
        table["refit_lam"] = [candidate.refit_lam for candidate in candidates]
    if selects_responses(plan):
        q = len(record.design.responses)
        table["n_responses"] = [responses_kept(candidate, q) for candidate in candidates]
    table["n_selected"] = curve.n_selected
    if record.outcome.splits:
        table["cv_error"] = curve.error
        table["cv_se"] = curve.se
    else:
        table[plan.select] = curve.error
    table["converged"] = curve.converged
    return pd.DataFrame(table)


def _labels(penalties: Sequence[Refit]) -> list[str]:
    """Each penalty's label. Thousands of candidates share a few, so each is made once."""
    labels = {penalty: penalty_label(penalty) for penalty in set(penalties)}
    return [labels[penalty] for penalty in penalties]


def curve_has_path(outcome: Outcome) -> bool:
    """Whether tuning tried the fit's other options at more than one λ."""
    candidate = outcome.fit.candidate
    if outcome.curve is None or candidate.refit == "ridge":  # each list has a ridge of its own
        return False
    return len(outcome.curve.along(candidate)) > 1


def path_table(record: FitRecord, cache: FitCache) -> pd.DataFrame:
    """See `Results.path`."""
    lams, terms, values = importance_path(record, cache)
    return pd.DataFrame(values, pd.Index(lams, name="lam"), record.term_names(terms), copy=True)


def importance_path(record: FitRecord, cache: FitCache) -> ImportancePath:
    """The fit's path as arrays. It is found once, since that may mean solving along it."""
    if cache.path is None:
        cache.path = _find_path(record)
    return cache.path


def _find_path(record: FitRecord) -> ImportancePath:
    """The fit's path: from its file, or else from its curve, or else by solving for it."""
    candidate = record.fit.candidate
    if candidate.penalty is None:
        raise InputError("A fit with penalty=None has no path.")
    if record.row_summary is not None and record.row_summary.path is not None:
        return record.row_summary.path
    curve = record.outcome.curve
    if curve is None or not curve_has_path(record.outcome):
        source = record.require_source("The path of a given lam")
        curve = neighbours.trace(source, record.outcome)

    entries = curve.along(neighbours.on_path(record.outcome))
    # The curve keeps no importances for a ridge that was not chosen.
    n_stored = np.diff(curve.importance.indptr)
    entries = entries[n_stored[entries] == curve.n_selected[entries]]
    importance = curve.importance[entries]
    terms = np.unique(importance.indices)
    lams = np.array([curve.candidates[entry].lam for entry in entries])
    values = importance[:, terms].toarray()
    if candidate.per_response:
        values[lams == 0] = record.fit.importance[terms]
    return ImportancePath(lams, terms, values)
