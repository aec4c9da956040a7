"""Held-out accuracy against the number of terms and the rank: from the splits, or from a file."""

import numpy as np
import pandas as pd

from penrrr.errors import InputError
from penrrr.record import FitRecord
from penrrr.text import joined
from penrrr.tuning import accuracy
from penrrr.tuning.accuracy import Accuracy
from penrrr.tuning.lists import HEADLINE_SIZES
from penrrr.tuning.optimism import CVRSquared


def size_accuracy(record: FitRecord) -> Accuracy | None:
    if record.row_summary is not None:
        return record.row_summary.by_size
    return accuracy.by_size(record.outcome)


def rank_accuracy(record: FitRecord) -> Accuracy | None:
    if record.row_summary is not None:
        return record.row_summary.by_rank
    return accuracy.by_rank(record.outcome)


def ridge_accuracy(record: FitRecord) -> CVRSquared | None:
    if record.row_summary is not None:
        return record.row_summary.ridge_rsquared
    return accuracy.of_plain_ridge(record.outcome)


def required(found: Accuracy | None, record: FitRecord, what: str) -> Accuracy:
    """The table that the method `what` cannot do without; or an error that says why it lacks."""
    if found is not None:
        return found
    outcome = record.outcome
    if outcome.curve is None:
        cause = "nothing was chosen in this fit. Leave out lam or rank, or give n_selected"
    elif not outcome.splits:
        cause = f"this fit was chosen by {outcome.plan.select.upper()}. Fit with select='cv'"
    elif outcome.splits == 1:
        cause = "this fit has a single split. Fit with cv=5, or leave cv out"
    elif outcome.null_error == 0:
        cause = "the responses leave nothing to predict. Check that they vary"
    elif outcome.split_errors is None:
        cause = "this fit's file is too old to have them. Fit again"
    else:
        cause = "every candidate nearly reproduces the responses. Give a ridge, or a larger lam"
    raise InputError(f"{what} needs the errors of several folds, but {cause}.")


def by_size(record: FitRecord) -> pd.DataFrame:
    """See `Results.by_size`."""
    sizes = required(size_accuracy(record), record, "by_size")
    columns = {"cv_rsquared": sizes.values, "se": sizes.ses, "share": sizes.shares}
    table = pd.DataFrame(columns, pd.Index(sizes.counts, name="n_selected"))
    best_first = table.sort_values("cv_rsquared", ascending=False, kind="stable")
    return best_first[~best_first.index.duplicated()].sort_index()


def is_list(record: FitRecord, sizes: Accuracy) -> np.ndarray:
    """Whether each group is one of short lists."""
    curve = record.outcome.curve
    assert curve is not None
    return np.array([curve.candidates[entry].is_short_list for entry in sizes.entries])


def note_on_lists(record: FitRecord) -> str:
    """What lists of the headline sizes keep; "" if none was scored, or nothing predicts."""
    sizes = None if record.outcome.plan.auto is None else size_accuracy(record)
    if sizes is None or not sizes.best.beats_null:
        return ""
    is_short = is_list(record, sizes) & (sizes.counts > 0)
    is_short &= sizes.counts < len(record.design.terms)
    counts = sizes.counts[is_short]
    # The longest list within each headline size stands for it.
    nearest = np.unique(np.searchsorted(counts, HEADLINE_SIZES, side="right")) - 1
    nearest = nearest[nearest >= 0]
    if not len(nearest):
        return ""
    counts = counts[nearest]
    shares = joined([f"{max(share, 0.0):.0%}" for share in sizes.shares[is_short][nearest]])
    if len(counts) > 1:
        claim = f"{joined(counts)} terms keep {shares}"
    else:
        claim = f"1 term keeps {shares}" if counts[0] == 1 else f"{counts[0]} terms keep {shares}"
    others = counts[counts != len(record.selected_terms)]
    example = others[(len(others) - 1) // 2] if len(others) else counts[0]
    return (
        f"{claim} of the best CV R-squared. at(n_selected={example}) gives the best list of "
        f"up to {example}, and by_size has every size."
    )
