"""The `cv` option, as a fit and its `cross_validate` read it."""

import copy
import warnings
from collections.abc import Iterator
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from penrrr.core.data import Data, Folds
from penrrr.core.matrix import JoinedMatrix
from penrrr.errors import InputError, check_integer
from penrrr.formula import LazySample, Sample
from penrrr.tuning.folds import (
    check_count,
    leaked_share,
    listed_folds,
    mixes_clusters,
    random_folds,
    strata,
)


def _is_splitter(cv: Any) -> bool:
    return hasattr(cv, "split") and hasattr(cv, "get_n_splits")


def splits_in_time(cv: Any) -> bool:
    """Whether it is scikit-learn's TimeSeriesSplit, which penrrr need not import to tell."""
    return hasattr(cv, "max_train_size")


def _is_pairs(cv: Any) -> bool:
    """Whether it holds (training rows, held-out rows) pairs, and not a label for each row."""
    if isinstance(cv, Iterator):
        return True
    return isinstance(cv, list | tuple) and len(cv) > 0 and isinstance(cv[0], list | tuple)


def _kept_pairs(pairs: Any, sample: Sample) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Positions among all the rows, as positions among those that were kept."""
    place = np.where(sample.keep, np.cumsum(sample.keep) - 1, -1)
    for pair in pairs:
        try:
            train, test = (place[np.atleast_1d(rows)] for rows in pair)
        except (IndexError, TypeError, ValueError):
            raise InputError(
                "Each split in cv must be a pair (training rows, held-out rows) of positions "
                f"below {len(place):,}."
            ) from None
        yield train[train >= 0], test[test >= 0]


def check_cv(cv: Any, repeats: Any, sample: Sample | LazySample) -> None:
    """Refuse what can be seen to be wrong before the rows are read."""
    if repeats is not None and check_integer(repeats, "repeats", 1) > 1:
        if isinstance(sample, LazySample):
            raise InputError("Dask data is summed in one pass, which allows only repeats=1.")
        if not isinstance(cv, Integral | None):
            raise InputError("repeats draws the folds again, so cv must be a number of folds.")
    if isinstance(cv, str):
        if not sample.reserved_ok(cv):
            raise InputError(f"cv={cv!r} is also in the model. Leave it out with `- {cv}`.")
    elif np.isscalar(cv):
        check_integer(cv, "cv", 2)


def label_codes(labels: np.ndarray) -> tuple[np.ndarray, Any]:
    """Each row's fold, counted from 0; and each fold's label."""
    codes, values = pd.factorize(labels)
    if (codes < 0).any():
        raise InputError(f"cv has no fold label for {np.sum(codes < 0):,} of the rows used.")
    return codes, values


def labelled_folds(codes: np.ndarray, count: int) -> Folds:
    """The folds that hold out each of `count` labels in turn."""
    if count < 2:
        raise InputError("cv needs at least two folds, but all rows have the same label.")
    check_count(count)
    return Folds.from_labels(codes, count)


def fold_labels(cv: Any, sample: Sample) -> np.ndarray | None:
    """Each row's fold, counted from 0, if `cv` is a label for each."""
    if isinstance(cv, Integral | None) or _is_splitter(cv) or _is_pairs(cv):
        return None
    codes, _ = label_codes(sample.align(cv, "cv"))
    return codes


def make_folds(cv: Any, repeats: int | None, seed: int, sample: Sample, data: Data) -> Folds:
    """The folds that `cv` asks for, in any of its forms."""
    if isinstance(cv, Integral | None):
        count = None if cv is None else int(cv)
        if count is not None and sample.groups is None and count <= data.n:
            count = min(count, data.n_clusters)  # the user did not make these clusters
        return random_folds(data, count, seed, repeats)
    labels = fold_labels(cv, sample)
    if labels is not None:
        folds = labelled_folds(labels, labels.max() + 1)
    elif _is_splitter(cv):
        folds = _from_splitter(cv, seed, sample, data)
    else:
        folds = listed_folds(_kept_pairs(cv, sample), data.n)
    if sample.groups is not None and leaked_share(folds, sample.groups) > 0:
        raise InputError(
            "cv puts rows of one group on both sides of a split. Give cv a number of folds, "
            "or labels or a splitter that keep each group whole, such as GroupKFold."
        )
    return folds


def about_folds(cv: Any, folds: Folds | None, data: Data) -> list[str]:
    """A note if the user's own folds part rows that were found to be related."""
    if folds is None or isinstance(cv, Integral | None):
        return []
    if not mixes_clusters(folds, data):
        return []
    return [
        "The folds that cv gave put related rows on both sides, so the CV error is too low. Give "
        "cv a number of folds instead."
    ]


def _from_splitter(cv: Any, seed: int, sample: Sample, data: Data) -> Folds:
    """The folds of a scikit-learn splitter. One that shuffles without a seed gets the fit's."""
    cv = copy.copy(cv)
    if hasattr(cv, "test_fold"):  # PredefinedSplit counts the rows that were dropped, too
        cv.test_fold = sample.align(cv.test_fold, "cv")
    if getattr(cv, "random_state", 0) is None and getattr(cv, "shuffle", True):
        cv.random_state = seed
    classes = strata(data)
    y: np.ndarray = np.zeros(data.n)  # what a stratified splitter goes by
    if classes is not None:
        _, y = np.unique(classes, return_inverse=True)
    X = np.zeros((data.n, 1))  # which tells a splitter how many rows there are
    if data.X.in_memory and not isinstance(data.X, JoinedMatrix):
        X = data.X.values
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The groups parameter is ignored")
            splits = cv.split(X, y, data.clusters)
            if sample.time is not None and splits_in_time(cv):
                order = np.argsort(sample.time, kind="stable")
                splits = ((order[train], order[test]) for train, test in splits)
            return listed_folds(splits, data.n)
    except InputError:
        raise
    except ValueError as error:
        raise InputError(f"cv={type(cv).__name__} cannot split these rows: {error}") from error
