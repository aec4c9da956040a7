"""Which rows are related, decided once. Folds, tests and resampling all follow the answer."""

from dataclasses import replace
from typing import Any

import numpy as np

from penrrr.core.data import Data, TimeOrder
from penrrr.cv_option import fold_labels, splits_in_time
from penrrr.dependence import Runs, continues_across_labels, find_runs, first_equal_rows, is_series
from penrrr.errors import warn
from penrrr.formula import Sample

MANY_LABELS = 20  # a `cv` column with more names subjects, not folds
_FEW_LABELS = 10  # with fewer, tests over them would have no power
#: The end of each note.
UNDO = "time=False treats the rows as independent."
_ADVICE = {
    "drift": (
        "The series drift, so they hold little independent evidence, and even held-out stretches "
        "can flatter a fit. Consider their differences, such as I(y - lag(y))."
    ),
    "classes": (
        "The rows seem to be sorted by something that the model lacks, such as a class or a "
        "curved effect, and a term may stand in for it. If you know what it is, add it."
    ),
}


def says_series(time: Any) -> bool | None:
    """Whether the option says that the rows are a series; None if it leaves that to them."""
    if time is None:
        return None
    if isinstance(time, bool | np.bool_):
        return bool(time)
    return True  # it gives their order


def _as_series(
    data: Data, runs: Runs, order: np.ndarray, first: np.ndarray, stated: bool
) -> tuple[Data, list[str]]:
    """The data with its runs as clusters, and the notes.

    `order` has the rows that are no copies, in time. A copy stands where its `first` row does.
    """
    position = np.empty(data.n, np.int64)
    position[order] = np.arange(len(order))
    position = position[first]
    count = runs.run[-1] + 1
    found = "The rows are a time series" if stated else "Neighbouring rows are related"
    note = (
        f"{found}, so they are kept together in {count:,} runs of about "
        f"{data.n / count:,.0f} rows. {UNDO}"
    )
    notes = [note]
    if runs.kind in _ADVICE:
        notes.append(_ADVICE[runs.kind])
    series = None if runs.kind == "subjects" else TimeOrder(position, runs.gap)
    return replace(data, clusters=runs.run[position], series=series), notes


def _as_labelled(data: Data, sample: Sample, labels: np.ndarray) -> tuple[Data, list[str]]:
    if sample.design.order is not None:
        warn("lag() runs on from one label of cv to the next. If they are subjects, use groups=.")
    note = f"Tests keep together the rows of each of cv's {labels.max() + 1:,} labels. {UNDO}"
    return replace(data, clusters=labels), [note]


def _as_copies(data: Data, first: np.ndarray) -> tuple[Data, list[str]]:
    count = np.sum(first != np.arange(data.n))
    note = (
        f"Rows that are exact copies of another: {count:,}. Tests and folds keep each with its "
        f"original. {UNDO}"
    )
    return replace(data, clusters=first), [note]


def _are_subjects(labels: np.ndarray, data: Data, order: np.ndarray, runs: Runs | None) -> bool:
    """Whether the labels of `cv` name related rows, and are not just folds."""
    count = labels.max() + 1
    if count == data.n or count < _FEW_LABELS:
        return False
    if count <= MANY_LABELS:  # then only if the rows of one label are alike
        by_label = order[np.argsort(labels[order], kind="stable")]
        return runs is None and is_series(data, by_label)
    # So many labels are subjects, unless they cut a series short. Visits that come in turn can
    # look like sorted classes.
    return runs is None or runs.kind == "classes" or not continues_across_labels(runs, labels)


def with_clusters(
    data: Data, sample: Sample, series: bool | None, cv: Any
) -> tuple[Data, list[str]]:
    """The data with its clusters, and what the summary says of them.

    `series` is what the user has said of the rows, as `says_series` gives it.
    """
    if data.clusters is not None or series is False:
        return data, []
    if sample.subjects is not None:
        count = sample.subjects.max() + 1
        note = f"Ids repeat, so tests and folds keep together the rows of each of {count:,}. {UNDO}"
        return replace(data, clusters=sample.subjects), [note]
    order = np.arange(data.n) if sample.time is None else np.argsort(sample.time, kind="stable")
    copies = first_equal_rows(data)
    first = np.arange(data.n)  # the first row that equals each
    if copies is not None:
        first = copies
        order = order[first[order] == order]  # without the copies

    stated = series is True or splits_in_time(cv)
    labels = fold_labels(cv, sample)
    runs = find_runs(data, order, stated)
    if labels is not None and _are_subjects(labels, data, order, runs):
        return _as_labelled(data, sample, labels)
    if runs is not None:
        return _as_series(data, runs, order, first, stated)
    if copies is not None:
        return _as_copies(data, copies)
    return data, []
