"""Which rows are related, decided once. Folds, tests and resampling all follow the answer."""

from dataclasses import replace
from typing import Any

import numpy as np

from penrrr.core.data import Data, Series
from penrrr.dependence import Runs, find_runs, first_copies, looks_serial
from penrrr.formula import Sample
from penrrr.results.folds import fold_labels

MANY_LABELS = 20  # a `cv` column with more names subjects, not folds
_FEW_LABELS = 10  # with fewer, tests over them would have no power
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


def is_flag(time: Any, value: bool) -> bool:
    return isinstance(time, bool | np.bool_) and bool(time) == value


def _as_series(
    data: Data, runs: Runs, order: np.ndarray, first: np.ndarray, stated: bool
) -> tuple[Data, list[str]]:
    """`order` has each row that is no copy. A copy stands where its `first` does."""
    position = np.empty(data.n, np.int64)
    position[order] = np.arange(len(order))
    position = position[first]
    count = runs.run[-1] + 1
    found = "The rows are a time series" if stated else "Neighbouring rows are related"
    note = (
        f"{found}, so tests and folds keep together {count:,} runs of about "
        f"{data.n / count:,.0f} rows. {UNDO}"
    )
    notes = [note, _ADVICE[runs.kind]] if runs.kind in _ADVICE else [note]
    series = None if runs.kind == "subjects" else Series(position, runs.gap)
    return replace(data, clusters=runs.run[position], series=series), notes


def _as_labelled(data: Data, labels: np.ndarray) -> tuple[Data, list[str]]:
    note = f"Tests keep together the rows of each of cv's {labels.max() + 1:,} labels. {UNDO}"
    return replace(data, clusters=labels), [note]


def _as_copies(data: Data, first: np.ndarray) -> tuple[Data, list[str]]:
    count = np.sum(first != np.arange(data.n))
    note = (
        f"Rows that are exact copies of another: {count:,}. Tests and folds keep each with its "
        f"original. {UNDO}"
    )
    return replace(data, clusters=first), [note]


def with_clusters(data: Data, sample: Sample, time: Any, cv: Any) -> tuple[Data, list[str]]:
    """The data with its clusters, and what the summary says of them.

    What the user has said comes before what the rows show.
    """
    if data.clusters is not None or is_flag(time, False):
        return data, []
    stated, labels = time is not None, fold_labels(cv, sample)
    count = 0 if labels is None else labels.max() + 1
    if labels is not None and not stated and MANY_LABELS < count < data.n:
        return _as_labelled(data, labels)

    rows, copies = np.arange(data.n), first_copies(data)
    first = rows if copies is None else copies
    order = rows if sample.time is None else np.argsort(sample.time, kind="stable")
    if copies is not None:
        order = order[first[order] == order]
    if runs := find_runs(data, order, stated):
        return _as_series(data, runs, order, first, stated)
    if labels is not None and _FEW_LABELS <= count <= MANY_LABELS:
        by_label = order[np.argsort(labels[order], kind="stable")]
        if looks_serial(data, by_label):
            return _as_labelled(data, labels)
    return (data, []) if copies is None else _as_copies(data, copies)
