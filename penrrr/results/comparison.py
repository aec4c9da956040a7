"""Fits side by side, and whether their CV errors may be."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from hashlib import sha256
from itertools import combinations
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import pandas as pd

from penrrr.core.data import Data
from penrrr.errors import InputError
from penrrr.formula import Sample
from penrrr.results.choice import penalty_name
from penrrr.tuning import tune

if TYPE_CHECKING:
    from penrrr.results.results import Results

_DIGITS = 3  # enough to catch a slip; a longer hash would confirm a guess at the responses


def _hash(columns: Any) -> str:
    """The same for the same columns in any order."""
    each = (sha256(np.nan_to_num(c + 0.0, nan=np.inf).tobytes()).digest() for c in columns)
    return sha256(b"".join(sorted(each))).hexdigest()[:_DIGITS]


def digest(res: "Results") -> str | None:
    """One word for what was scored, and one for the folds; or None, if they are not at hand."""
    data, folds = res.record.source, res.record.outcome.folds
    if not isinstance(data, Data) or folds is None:
        saved = (
            res.record.row_summary.digest if res.record.row_summary else None
        )  # longer in format version 2
        return saved and " ".join(word[:_DIGITS] for word in saved.split())
    scored = [*data.Y.T, *([] if data.trials is None else data.trials.T)]
    if data.weights is not None and np.ptp(data.weights):
        scored.append((data.weights / data.weights.mean()).astype(np.float32))
    if res.record.likelihood.estimates_theta.any():  # the null model's theta sets the error's scale
        scored += [*data.U.T, *([] if data.offset is None else data.offset.T)]
    return f"{_hash(scored)} {_hash(roles[folds.block] for roles in folds.place.T)}"


def _difference(a: "Results", b: "Results", digests: Sequence[str | None]) -> str:
    """Why two fits' errors do not compare, and the remedy; or nothing."""
    rows = "were scored on different rows, responses or weights. Fit both to the same"
    folds = "have different folds. Give both the same cv, repeats, groups, time and seed"
    if (a.nobs, len(a._fit.y_scale)) != (b.nobs, len(b._fit.y_scale)):
        return rows
    first, second = (sorted(map(repr, res.record.likelihood.families)) for res in (a, b))
    if first != second:
        return "are of different families, whose errors are on different scales"
    if None not in digests and str(digests[0]).split()[0] != str(digests[1]).split()[0]:
        return rows
    if not np.allclose(np.sort(a._fit.y_scale), np.sort(b._fit.y_scale), 1e-6, 0):
        return "have their errors on different scales. Give both the same data and standardize_y"
    if None not in digests:
        return folds * (digests[0] != digests[1])
    # Without the rows, as on Dask: one null model has one error on the same folds.
    one_null = a._design.covariate_columns.equals(b._design.covariate_columns)
    gap = (
        abs(a.record.outcome.null_error - b.record.outcome.null_error)
        > 1e-8 * a.record.outcome.null_error
    )
    return folds * bool(a.record.outcome.splits != b.record.outcome.splits or (one_null and gap))


def _error(res: "Results") -> list[float]:
    curve, entry = res.record.outcome.curve, res.record.outcome.entry
    if curve is None or entry is None or not res.record.outcome.splits:
        return [np.nan, np.nan]
    return [curve.error[entry], curve.se[entry]]


def _check(fits: Mapping[str, "Results"]) -> None:
    digests = {name: digest(res) for name, res in fits.items() if not np.isnan(_error(res)[0])}
    for a, b in combinations(digests, 2):
        if cause := _difference(fits[a], fits[b], [digests[a], digests[b]]):
            raise InputError(
                f"The CV errors of {a!r} and {b!r} cannot be compared: the fits {cause}. To "
                "compare the rest, pass cv_error=False."
            )


def _found_clusters(res: "Results") -> bool:
    """Whether its folds follow clusters that the rows showed, and so depend on its terms."""
    data = res.record.source
    if not isinstance(data, Data) or res.record.outcome.folds is None:
        return False
    return data.clusters is not None and cast(Sample, res.record.sample).groups is None


def _on_shared_folds(fits: Mapping[str, "Results"]) -> dict[str, "Results"]:
    """The same calls, tuned again on the folds of the first fit that found clusters."""
    shared, first = dict(fits), next(filter(_found_clusters, fits.values()), None)
    if first is None:
        return shared
    rows, folds = str(digest(first)).split()
    for name, res in fits.items():
        data, outcome = res.record.source, res.record.outcome
        if not isinstance(data, Data) or outcome.folds is None or outcome.rule is None:
            continue
        own_rows, own_folds = str(digest(res)).split()
        if own_rows == rows and own_folds != folds and res.nobs == first.nobs:
            again = tune(data, first.record.outcome.folds, outcome.recipe)
            shared[name] = type(res)(replace(res.record, outcome=again, saved_inference=None))
    return shared


def _facts(res: "Results", scored: "Results | None") -> dict[str, Any]:
    facts: dict[str, Any] = {"rank": res.rank, "lam": res.lam}
    if scored is not None:
        facts["cv_error"], facts["cv_se"] = _error(scored)
    facts["n_selected"] = len(res.selected)
    if scored is not None:
        rsquared = scored.record.outcome.cv_rsquared
        facts["cv_rsquared"] = np.nan if rsquared is None else rsquared.value
        facts["cv_rsquared_se"] = np.nan if rsquared is None else rsquared.se
    return facts


def table(
    unnamed: Sequence["Results"], named: Mapping[str, "Results"], errors: bool
) -> pd.DataFrame:
    names = [penalty_name(r._fit.candidate) + f"+{r.refit}" * bool(r.refit) for r in unnamed]
    taken = [*names, *named]
    names = [f"{name} ({i})" if taken.count(name) > 1 else name for i, name in enumerate(names, 1)]
    fits = dict(zip(names, unnamed)) | dict(named)
    scored = _on_shared_folds(fits) if errors else {}
    _check(scored)
    chosen = [set(res.selected) for res in fits.values()]
    terms = list(dict.fromkeys(term for res in fits.values() for term in res.selected))
    terms.sort(key=lambda term: -sum(term in each for each in chosen))

    facts = [_facts(res, scored.get(name)) for name, res in fits.items()]
    columns = {
        name: [*own.values(), *(term in selected for term in terms)]
        for name, own, selected in zip(fits, facts, chosen)
    }
    rows = [("fit", name) for name in facts[0]] + [("selected", term) for term in terms]
    return pd.DataFrame(columns, pd.MultiIndex.from_tuples(rows), dtype=object)
