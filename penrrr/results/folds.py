"""The `cv` option, as a fit and its `cross_validate` read it."""

import copy
import warnings
from collections.abc import Iterator
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from penrrr.core.data import Data, Folds
from penrrr.errors import InputError, check_integer
from penrrr.formula import LazySample, Sample
from penrrr.tuning import folds as splitting


def _is_splitter(cv: Any) -> bool:
    return hasattr(cv, "split") and hasattr(cv, "get_n_splits")


def _is_pairs(cv: Any) -> bool:
    listed = isinstance(cv, list | tuple) and len(cv) > 0 and isinstance(cv[0], list | tuple)
    return listed or isinstance(cv, Iterator)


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
    codes, values = pd.factorize(labels)
    if (codes < 0).any():
        raise InputError(f"cv has no fold label for {np.sum(codes < 0):,} of the rows used.")
    return codes, values


def labelled_folds(codes: np.ndarray, count: int) -> Folds:
    if count < 2:
        raise InputError("cv needs at least two folds, but all rows have the same label.")
    splitting.check_count(count, count, "")
    return Folds.from_labels(codes, count)


def make_folds(cv: Any, repeats: int | None, seed: int, sample: Sample, data: Data) -> Folds:
    if isinstance(cv, Integral | None):
        return splitting.random_folds(data, None if cv is None else int(cv), seed, repeats)
    if _is_splitter(cv):
        folds = _from_splitter(cv, seed, sample, data)
    elif _is_pairs(cv):
        folds = splitting.listed_folds(_kept_pairs(cv, sample), data.n)
    else:
        codes, values = label_codes(sample.align(cv, "cv"))
        folds = labelled_folds(codes, len(values))
    if data.clusters is not None:
        splitting.check_clusters(folds, data.clusters)
    return folds


def _from_splitter(cv: Any, seed: int, sample: Sample, data: Data) -> Folds:
    cv = copy.copy(cv)
    if hasattr(cv, "test_fold"):  # PredefinedSplit counts the rows that were dropped, too
        cv.test_fold = sample.align(cv.test_fold, "cv")
    if getattr(cv, "random_state", 0) is None and getattr(cv, "shuffle", True):
        cv.random_state = seed
    classes = splitting.strata(data)
    y = np.zeros(data.n) if classes is None else np.unique(classes, return_inverse=True)[1]
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The groups parameter is ignored")
            return splitting.listed_folds(cv.split(data.X, y, data.clusters), data.n)
    except InputError:
        raise
    except ValueError as error:
        raise InputError(f"cv={type(cv).__name__} cannot split these rows: {error}") from error
