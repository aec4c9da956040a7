"""The passes over Dask's partitions, on the active scheduler.

Dask is optional, so each function imports it for itself.
"""

from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from penrrr.core.data import Data
from penrrr.core.kernels.linalg import gather
from penrrr.core.layout import Layout
from penrrr.core.matrix import as_matrix
from penrrr.core.moments import Moments
from penrrr.core.stores.genotypes import INT8_GAP
from penrrr.core.summing import sum_moments
from penrrr.cv_option import label_codes
from penrrr.dependence import LEAST_ROWS, Runs, find_runs
from penrrr.errors import InputError
from penrrr.formula import Design, Sample, is_lazy
from penrrr.formula.row_counts import RowCounts
from penrrr.model.lazy_folds import FoldRule, group_keys
from penrrr.tuning.folds import check_count
from penrrr.tuning.problems import check_moments_fit

#: One partition, computed: its rows, their groups or fold labels, and what is to be said of them.
_Part = tuple[Sample, Any, RowCounts]

_SEARCHED = 10  # partitions, for one with enough rows to show a series
_LISTED_GROUPS = 200  # a fold; beyond so many, a hash shares the groups out evenly enough
_MERGED = 4  # results that one task merges


class Sums(NamedTuple):
    """What some partitions add up to."""

    by_fold: dict[Any, Moments]  # under each fold's label
    row_counts: RowCounts


def _reduce(merge: Callable[..., Any], tasks: list[Any]) -> Any:
    """Compute the tasks, and merge their results in a tree, so that few are held at once."""
    from dask import delayed

    while len(tasks) > 1:
        tasks = [delayed(merge)(*tasks[i : i + _MERGED]) for i in range(0, len(tasks), _MERGED)]
    return tasks[0].compute()


def _refuse_huge_values(row_counts: RowCounts) -> None:
    """This must come before any square is taken."""
    if row_counts.value_summary:
        row_counts.value_summary.refuse_sizes(small=False)


def can_be_summed(X: Any, design: Design, layout: Layout, n_folds: int) -> bool:
    """Whether an array X is narrow enough for each fold's moments, and has no missing genotype."""
    Y, predictors, U = (
        np.empty((0, len(names)))
        for names in (design.responses, design.columns, design.covariate_columns)
    )
    try:
        check_moments_fit(Data(Y, as_matrix(predictors), U, layout), n_folds)
    except InputError:
        return False
    if getattr(X, "dtype", None) != np.int8:
        return True
    has_gaps = (X == INT8_GAP).any()
    return not (has_gaps.compute() if is_lazy(X) else has_gaps)


def runs_of_first(parts: list[Any], layout: Layout, stated: bool) -> Runs | None:
    """The runs of the first partition that has enough rows, if they are a series."""
    from dask import delayed

    shared_layout = delayed(layout, traverse=False)
    for part in parts[:_SEARCHED]:
        n, runs = delayed(_rows_and_runs)(part, shared_layout, stated).compute()
        if n >= LEAST_ROWS:
            return runs
    return Runs("series", np.zeros(1, int)) if stated else None


def _rows_and_runs(part: _Part, layout: Layout, stated: bool) -> tuple[int, Runs | None]:
    sample, _, row_counts = part
    _refuse_huge_values(row_counts)
    data = sample.as_data(layout)
    if not data.n:
        return 0, None
    return data.n, find_runs(data, np.arange(data.n), stated)


def group_sizes(parts: list[Any], n_folds: int) -> Counter | None:
    """Each group's number of rows, under its key; or None if there are too many groups."""
    from dask import delayed

    most = _LISTED_GROUPS * n_folds
    counts = [delayed(_count_groups)(most, part) for part in parts]
    return _reduce(partial(_merge_counts, most), counts)


def _count_groups(most: int, part: _Part) -> Counter | None:
    _, groups, _ = part
    sizes = Counter(pd.Series(group_keys(groups)).value_counts().to_dict())
    return sizes if len(sizes) <= most else None


def _merge_counts(most: int, *counts: Counter | None) -> Counter | None:
    total: Counter = Counter()
    for sizes in counts:
        if sizes is None:
            return None
        total += sizes
    return total if len(total) <= most else None


def sum_parts(parts: list[Any], layout: Layout, rule: FoldRule) -> Sums:
    """The moments of each fold, over all the partitions."""
    from dask import delayed

    _ = gather.compiled  # so that new workers find it in numba's cache
    shared_layout = delayed(layout, traverse=False)
    shared_rule = delayed(rule, traverse=False)
    sums = [delayed(_sum_part)(part, shared_layout, shared_rule, i) for i, part in enumerate(parts)]
    return _reduce(_merge_sums, sums)


def _sum_part(part: _Part, layout: Layout, rule: FoldRule, partition: int) -> Sums:
    sample, given, row_counts = part
    data = sample.as_data(layout)
    if not data.n:
        return Sums({}, row_counts)
    _refuse_huge_values(row_counts)
    codes, labels = label_codes(rule.labels(data.n, given, partition))
    check_count(len(labels))
    check_moments_fit(data, len(labels))
    moments = sum_moments(data, codes, len(labels))
    return Sums({label: moments.block(i) for i, label in enumerate(labels)}, row_counts)


def _merge_sums(*parts: Sums) -> Sums:
    by_fold: dict[Any, Moments] = {}
    row_counts = RowCounts()
    for part in parts:
        for label, moments in part.by_fold.items():
            by_fold[label] = by_fold[label] + moments if label in by_fold else moments
        row_counts += part.row_counts
    return Sums(by_fold, row_counts)
