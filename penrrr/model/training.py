"""The rows that a fit is made from, with their clusters and folds, in memory or on Dask."""

from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from penrrr.core.data import Folds
from penrrr.core.layout import Layout
from penrrr.core.moments import Moments
from penrrr.cv_option import about_folds, labelled_folds, make_folds
from penrrr.errors import InputError
from penrrr.formula import LazySample, Sample
from penrrr.model import lazy_folds, partitions
from penrrr.model.clusters import MANY_LABELS, UNDO, with_clusters
from penrrr.results.notes import about_trials
from penrrr.tuning import Source

_LAZY_FOLDS = 5  # the rows of Dask data are not counted beforehand, and are never few


class FoldRequest(NamedTuple):
    """What the options say about the folds."""

    cv: Any
    repeats: int | None
    seed: int
    needed: bool  # false where there is nothing to choose, or a criterion chooses
    series: bool | None  # whether the user has said that the rows are a series


class TrainingRows(NamedTuple):
    """What tuning takes, and what the fit's record says of it."""

    source: Source
    folds: Folds | None
    notes: list[str]
    n_dropped: int
    weighted: bool
    related: bool = False  # whether the rows of Dask data are, which their moments do not show


def training_rows(
    sample: Sample | LazySample, layout: Layout, request: FoldRequest
) -> TrainingRows:
    if isinstance(sample, LazySample):
        return _on_dask(sample, layout, request)
    return _in_memory(sample, layout, request)


def _in_memory(sample: Sample, layout: Layout, request: FoldRequest) -> TrainingRows:
    data, notes = with_clusters(sample.as_data(layout), sample, request.series, request.cv)
    folds = None
    if request.needed:
        folds = make_folds(request.cv, request.repeats, request.seed, sample, data)
    notes += about_folds(request.cv, folds, data)
    notes += sample.notes
    notes += about_trials(data)
    return TrainingRows(data, folds, notes, sample.n_dropped, sample.weights is not None)


def _on_dask(sample: LazySample, layout: Layout, request: FoldRequest) -> TrainingRows:
    """One pass on the active scheduler sums each fold's moments."""
    cv = _lazy_cv(sample, request)
    parts = sample.parts(cv if isinstance(cv, str) else None)
    runs = None
    if not sample.grouped and request.series is not False:
        runs = partitions.runs_of_first(parts, layout, stated=request.series is True)

    rule: lazy_folds.FoldRule
    if cv is None:
        rule = lazy_folds.OneBlock()
    elif isinstance(cv, str):
        rule = lazy_folds.ByLabel()
    elif sample.grouped:
        rule = lazy_folds.ByGroup.of(partitions.group_sizes(parts, cv), cv, request.seed)
    elif runs is not None:
        rule = lazy_folds.ByStretch.of(runs, len(parts), cv)
    else:
        rule = lazy_folds.AtRandom(cv, request.seed)

    by_fold, row_counts = partitions.sum_parts(parts, layout, rule)
    notes = sample.report(row_counts)
    if isinstance(cv, int) and len(by_fold) < cv:
        raise InputError(
            f"Only {len(by_fold)} of the {cv} folds got rows. Use fewer folds, or give cv a column "
            "of fold labels."
        )
    folds = None if cv is None else labelled_folds(np.arange(len(by_fold)), len(by_fold))
    moments = Moments.stack(list(by_fold.values()))

    has_subjects = (
        isinstance(cv, str) and len(by_fold) > MANY_LABELS and request.series is not False
    )
    if runs is not None:
        notes = [_about_series(cv), *notes]
    elif has_subjects:
        note = f"The rows of each of cv's {len(by_fold):,} labels count as related. {UNDO}"
        notes = [note, *notes]
    related = sample.grouped or has_subjects or runs is not None
    return TrainingRows(moments, folds, notes, row_counts.dropped, moments.weighted, related)


def _lazy_cv(sample: LazySample, request: FoldRequest) -> int | str | None:
    """A number of folds, or the column of their labels; None if none are needed."""
    cv = request.cv
    if not request.needed:
        return None
    if cv is None:
        return _LAZY_FOLDS
    if isinstance(cv, Integral):
        return int(cv)
    if not isinstance(cv, str):
        raise InputError("With Dask data, cv must be a number of folds or the name of a column.")
    if sample.grouped:
        raise InputError(
            "With Dask data, a column of fold labels cannot be checked against groups. Give one "
            "of the two."
        )
    return cv


def _about_series(cv: int | str | None) -> str:
    if cv is None:
        consequence = ""
    elif isinstance(cv, str):
        consequence = ", so the CV error is too low unless cv's labels keep them together"
    else:
        consequence = ", so the folds hold out whole stretches"
    return f"Neighbouring rows are related{consequence}. {UNDO}"
