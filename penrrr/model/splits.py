"""The `cv` option, for rows in memory and for Dask's partitions."""

import copy
import warnings
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from penrrr.core.data import Data, Folds, Layout
from penrrr.core.kernels.jit import load
from penrrr.core.moments import Moments, sum_moments
from penrrr.errors import InputError, check_integer
from penrrr.formula import LazySample, Sample
from penrrr.results.record import as_data
from penrrr.tuning import folds as splitting


def _is_splitter(cv: Any) -> bool:
    return hasattr(cv, "split") and hasattr(cv, "get_n_splits")


def check_cv(cv: Any, sample: Sample | LazySample) -> None:
    if isinstance(cv, str):
        if not sample.reserved_ok(cv):
            raise InputError(f"cv={cv!r} is also in the model. Leave it out with `- {cv}`.")
    elif cv is None or np.isscalar(cv):
        check_integer(cv, "cv", 2)


def _codes(labels: np.ndarray) -> tuple[np.ndarray, Any]:
    codes, values = pd.factorize(labels)
    if (codes < 0).any():
        raise InputError(f"cv has no fold label for {np.sum(codes < 0):,} of the rows used.")
    return codes, values


def _from_labels(codes: np.ndarray, count: int) -> Folds:
    if count < 2:
        raise InputError("cv needs at least two folds, but all rows have the same label.")
    splitting.check_count(count, count, "")
    return Folds.from_labels(codes, count)


def make_folds(cv: Any, seed: int, sample: Sample, data: Data) -> Folds:
    if isinstance(cv, Integral):
        return splitting.random_folds(data, int(cv), seed)
    if _is_splitter(cv):
        folds = _from_splitter(cv, seed, sample, data)
    else:
        codes, values = _codes(sample.align(cv, "cv"))
        folds = _from_labels(codes, len(values))
    if data.groups is not None:
        splitting.check_groups(folds, data.groups)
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
            return splitting.listed_folds(cv.split(data.X, y, data.groups), data.n)
    except InputError:
        raise
    except ValueError as error:
        raise InputError(f"cv={type(cv).__name__} cannot split these rows: {error}") from error


_Sums = tuple[dict[Any, Moments], int]  # by fold label; and the rows dropped


def _sum_part(part: tuple[Sample, Any], layout: Layout, cv: Any, seed: int, number: int) -> _Sums:
    sample, labels = part
    data = as_data(sample, layout)
    if not data.n:
        return {}, sample.n_dropped
    if cv is None:
        labels = np.zeros(data.n, int)
    elif labels is None:
        rng = np.random.default_rng([seed, number])
        labels = rng.permutation((np.arange(data.n) + rng.integers(cv)) % cv)
    elif not isinstance(cv, str):  # a group may span partitions, so its value decides its fold
        keys = labels.astype(float) if labels.dtype.kind in "iufb" else labels
        labels = pd.util.hash_array(pd.util.hash_array(keys) + np.uint64(seed)) % np.uint64(cv)
    codes, values = _codes(labels)
    splitting.check_count(len(values), len(values), "")
    splitting.check_gram(data, len(values))
    load()
    moments = sum_moments(data, codes, len(values))
    return {label: moments.block(i) for i, label in enumerate(values)}, sample.n_dropped


def _merge(*parts: _Sums) -> _Sums:
    total: dict[Any, Moments] = {}
    for sums, _ in parts:
        for label, moments in sums.items():
            total[label] = total[label] + moments if label in total else moments
    return total, sum(dropped for _, dropped in parts)


def lazy_moments(
    sample: LazySample, layout: Layout, cv: Any, seed: int
) -> tuple[Moments, Folds | None, int]:
    """One pass on the active scheduler: each fold's moments, the folds, and the rows dropped."""
    from dask import delayed

    if not isinstance(cv, Integral | str | None):
        raise InputError("With Dask data, cv must be a number of folds or the name of a column.")
    load()  # so that new workers find the kernels in the cache
    shared = delayed(layout, traverse=False)
    parts = sample.parts(cv if isinstance(cv, str) else None)
    tasks = [delayed(_sum_part)(part, shared, cv, seed, i) for i, part in enumerate(parts)]
    while len(tasks) > 1:
        tasks = [delayed(_merge)(*tasks[i : i + 4]) for i in range(0, len(tasks), 4)]
    sums, dropped = tasks[0].compute()
    if not sums:
        raise InputError("No rows are left: each has a missing value or a weight of 0.")
    if isinstance(cv, Integral) and len(sums) < int(cv):
        raise InputError(
            f"Only {len(sums)} of the {cv} folds got rows. Use fewer folds, or give cv a column of "
            "fold labels."
        )
    folds = None if cv is None else _from_labels(np.arange(len(sums)), len(sums))
    return Moments.stack(list(sums.values())), folds, dropped
