"""Fits side by side, and the check that their CV errors can be compared."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from hashlib import sha256
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from penrrr.core.data import Data, Folds
from penrrr.errors import InputError
from penrrr.record import FitRecord
from penrrr.results.choice import list_name, method_name
from penrrr.tuning import Outcome, tune
from penrrr.tuning.folds import independent_splits
from penrrr.tuning.standard_errors import standard_errors

_HASH_DIGITS = 3  # enough to catch a slip; a longer hash would confirm a guess at the responses

# Why two fits' errors do not compare, with the remedy
_OTHER_ROWS = "were scored on different rows, responses or weights. Fit both to the same"
_OTHER_FAMILIES = "are of different families, whose errors are on different scales"
_OTHER_SCALES = "have their errors on different scales. Give both the same data and standardize_y"
_OTHER_FOLDS = "have different folds. Give both the same cv, repeats, groups, time and seed"


class _Digest(NamedTuple):
    """Short hashes of what a CV error depends on, apart from the model."""

    rows: str  # of the responses, and of whatever else enters their errors
    folds: str


def _hash(columns: Iterable[np.ndarray]) -> str:
    """A short hash of some columns, which does not depend on their order."""
    hashes = []
    for column in columns:
        # −0 and NaN have several bit patterns, so they become 0 and infinity.
        canonical = np.nan_to_num(column + 0.0, nan=np.inf)
        hashes.append(sha256(canonical.tobytes()).digest())
    return sha256(b"".join(sorted(hashes))).hexdigest()[:_HASH_DIGITS]


def _digest_of_rows(data: Data, folds: Folds) -> _Digest:
    scored = list(data.Y.T)
    if data.trials is not None:
        scored.extend(data.trials.T)
    if data.weights is not None and np.ptp(data.weights) > 0:
        scored.append((data.weights / data.weights.mean()).astype(np.float32))
    if data.layout.likelihood.estimates_theta.any():
        # The null model's theta sets the error's scale, and depends on these.
        scored.extend(data.U.T)
        if data.offset is not None:
            scored.extend(data.offset.T)
    row_roles = (block_roles[folds.block] for block_roles in folds.place.T)
    return _Digest(_hash(scored), _hash(row_roles))


def digest_text(record: FitRecord) -> str | None:
    """A fit's `_Digest` as two words, as a file keeps it; None if it cannot be known."""
    folds = record.outcome.folds
    if isinstance(record.source, Data) and folds is not None:
        return " ".join(_digest_of_rows(record.source, folds))
    if record.row_summary is None or record.row_summary.digest is None:
        return None
    # Files of format version 2 have longer hashes.
    return " ".join(word[:_HASH_DIGITS] for word in record.row_summary.digest.split())


def _digest(record: FitRecord) -> _Digest | None:
    text = digest_text(record)
    if text is None:
        return None
    rows, _, folds = text.partition(" ")
    return _Digest(rows, folds)


def _obstacle(
    a: FitRecord, b: FitRecord, digest_a: _Digest | None, digest_b: _Digest | None
) -> str | None:
    """Why two fits' CV errors cannot be compared; None if they can."""
    if a.fit.nobs != b.fit.nobs or len(a.design.responses) != len(b.design.responses):
        return _OTHER_ROWS
    if sorted(map(repr, a.likelihood.families)) != sorted(map(repr, b.likelihood.families)):
        return _OTHER_FAMILIES
    if digest_a is not None and digest_b is not None and digest_a.rows != digest_b.rows:
        return _OTHER_ROWS
    if not np.allclose(np.sort(a.fit.y_scale), np.sort(b.fit.y_scale), rtol=1e-6, atol=0):
        return _OTHER_SCALES
    if digest_a is not None and digest_b is not None:
        return None if digest_a.folds == digest_b.folds else _OTHER_FOLDS
    return _OTHER_FOLDS if _outcomes_show_other_folds(a, b) else None


def _outcomes_show_other_folds(a: FitRecord, b: FitRecord) -> bool:
    """A test that needs no rows, for Dask data: one null model has one error on the same folds."""
    if a.outcome.splits != b.outcome.splits:
        return True
    same_null_model = a.design.covariate_columns.equals(b.design.covariate_columns)
    difference = abs(a.outcome.null_error - b.outcome.null_error)
    return bool(same_null_model and difference > 1e-8 * a.outcome.null_error)


class _CVError(NamedTuple):
    """A CV error with its standard error."""

    error: float
    se: float


def _cv_error(outcome: Outcome) -> _CVError:
    """The fit's own CV error, or NaN if it has none."""
    curve = outcome.curve
    entry = outcome.entry
    if curve is None or entry is None or not outcome.splits:
        return _CVError(np.nan, np.nan)
    return _CVError(curve.error[entry], curve.se[entry])


def _split_errors(record: FitRecord) -> np.ndarray | None:
    """The fit's error in each split, in an order that depends on the splits alone."""
    outcome = record.outcome
    if outcome.split_errors is None or outcome.entry is None:
        return None
    errors = outcome.split_errors.candidates[:, outcome.entry]
    folds = outcome.folds
    if folds is None or not isinstance(record.source, Data):
        return errors
    # Two fits can have the same folds under other labels.
    keys = [sha256(roles[folds.block].astype(np.int8)).hexdigest() for roles in folds.place.T]
    return errors[np.argsort(keys)]


def _difference(record: FitRecord, best: FitRecord) -> _CVError:
    """A fit's CV error less the best one's, with the SE of their differences in the splits."""
    outcome = record.outcome
    difference = _cv_error(outcome).error - _cv_error(best.outcome).error
    own_errors = _split_errors(record)
    best_errors = _split_errors(best)
    if own_errors is None or best_errors is None:
        return _CVError(difference, np.nan)
    independent = outcome.splits / outcome.repeats
    if outcome.folds is not None:
        independent = independent_splits(outcome.folds)
    return _CVError(difference, float(standard_errors(own_errors - best_errors, independent)))


def _check_comparable(fits: Mapping[str, FitRecord]) -> None:
    digests = {
        name: _digest(record)
        for name, record in fits.items()
        if not np.isnan(_cv_error(record.outcome).error)
    }
    for a, b in combinations(digests, 2):
        obstacle = _obstacle(fits[a], fits[b], digests[a], digests[b])
        if obstacle is not None:
            raise InputError(
                f"The CV errors of {a!r} and {b!r} cannot be compared: the fits {obstacle}. To "
                "compare the rest, pass cv_error=False."
            )


def _found_clusters(record: FitRecord) -> bool:
    """Whether its folds follow clusters that the rows showed, and so depend on its terms."""
    data = record.source
    if not isinstance(data, Data) or record.outcome.folds is None:
        return False
    return data.clusters is not None and record.require_sample("compare()").groups is None


def _on_shared_folds(fits: Mapping[str, FitRecord]) -> dict[str, FitRecord]:
    """The same calls, tuned again on the folds of the first fit that found clusters."""
    shared = dict(fits)
    reference = next((record for record in fits.values() if _found_clusters(record)), None)
    if reference is None or reference.outcome.folds is None:
        return shared
    wanted = _digest_of_rows(reference.require_data("compare()"), reference.outcome.folds)
    for name, record in fits.items():
        data = record.source
        outcome = record.outcome
        if not isinstance(data, Data) or outcome.folds is None or outcome.rule is None:
            continue
        own = _digest_of_rows(data, outcome.folds)
        same_rows = own.rows == wanted.rows and record.fit.nobs == reference.fit.nobs
        if same_rows and own.folds != wanted.folds:
            retuned = tune(data, reference.outcome.folds, outcome.recipe)
            shared[name] = replace(record, outcome=retuned, saved_inference=None)
    return shared


def _by_name(unnamed: Sequence[FitRecord], named: Mapping[str, FitRecord]) -> dict[str, FitRecord]:
    """All the fits. One without a keyword is named by its method, and numbered if that clashes."""
    methods = []
    for record in unnamed:
        candidate = record.fit.candidate
        method = method_name(candidate)
        if candidate.is_short_list:
            method = list_name(candidate, len(record.selected_terms))
        elif candidate.refit is not None:
            method += f"+{candidate.refit}"
        methods.append(method)
    uses = Counter([*methods, *named])
    fits = {}
    for position, (method, record) in enumerate(zip(methods, unnamed), 1):
        name = method if uses[method] == 1 else f"{method} ({position})"
        fits[name] = record
    return fits | dict(named)


def _facts(record: FitRecord, scored: FitRecord | None, best: FitRecord | None) -> dict[str, Any]:
    """A fit's column of ``.loc["fit"]``. Its errors are those of `scored`, or else left out."""
    candidate = record.fit.candidate
    n_selected = len(record.selected_terms)
    if scored is None or best is None:
        return {"rank": candidate.rank, "lam": candidate.lam, "n_selected": n_selected}
    error, se = _cv_error(scored.outcome)
    difference, difference_se = _difference(scored, best)
    rsquared = scored.outcome.cv_rsquared
    return {
        "rank": candidate.rank,
        "lam": candidate.lam,
        "cv_error": error,
        "cv_se": se,
        "n_selected": n_selected,
        "cv_rsquared": np.nan if rsquared is None else rsquared.value,
        "cv_rsquared_se": np.nan if rsquared is None else rsquared.se,
        "cv_diff": difference,
        "cv_diff_se": difference_se,
    }


def comparison_table(
    unnamed: Sequence[FitRecord], named: Mapping[str, FitRecord], with_errors: bool
) -> pd.DataFrame:
    """See `penrrr.compare`."""
    fits = _by_name(unnamed, named)
    scored = _on_shared_folds(fits) if with_errors else {}
    _check_comparable(scored)
    errors = {name: _cv_error(record.outcome).error for name, record in scored.items()}
    by_error = sorted(errors, key=lambda name: np.nan_to_num(errors[name], nan=np.inf))
    best = scored[by_error[0]] if by_error else None

    times_selected = Counter(
        term for record in fits.values() for term in record.selected_term_names
    )
    terms = [term for term, _ in times_selected.most_common()]  # ties stay in their order
    facts = {name: _facts(record, scored.get(name), best) for name, record in fits.items()}
    fact_names = next(iter(facts.values())).keys()  # every fit has the same ones
    rows = [("fit", fact) for fact in fact_names] + [("selected", term) for term in terms]
    columns = {}
    for name, record in fits.items():
        selected = set(record.selected_term_names)
        columns[name] = [*facts[name].values(), *(term in selected for term in terms)]
    return pd.DataFrame(columns, pd.MultiIndex.from_tuples(rows), dtype=object)
