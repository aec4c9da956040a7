"""Dask's partitions, summed into each fold's moments."""

from collections import Counter
from collections.abc import Callable
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from penrrr.core.data import Folds
from penrrr.core.kernels.linalg import gather
from penrrr.core.layout import Layout
from penrrr.core.moments import Moments
from penrrr.core.summing import sum_moments
from penrrr.cv_option import label_codes, labelled_folds
from penrrr.dependence import LEAST_ROWS, Runs, find_runs
from penrrr.errors import InputError
from penrrr.formula import LazySample, Sample
from penrrr.formula.row_counts import RowCounts
from penrrr.model.clusters import MANY_LABELS, UNDO
from penrrr.tuning import Source
from penrrr.tuning import folds as splitting
from penrrr.tuning.stretches import count_stretches

_Sums = tuple[dict[Any, Moments], RowCounts]  # the first by fold label
_Part = tuple[Sample, Any, RowCounts]
_SEARCHED = 10  # partitions, for one with enough rows to look at
_DEALT = 200  # groups per fold, beyond which a hash shares them out evenly enough


def _reduce(merge: Callable[..., Any], tasks: list[Any]) -> Any:
    from dask import delayed

    while len(tasks) > 1:
        tasks = [delayed(merge)(*tasks[i : i + 4]) for i in range(0, len(tasks), 4)]
    return tasks[0].compute()


def _group_keys(labels: np.ndarray) -> np.ndarray:
    """The same number for a group in every partition, whatever its dtype there."""
    return pd.util.hash_array(labels.astype(float) if labels.dtype.kind in "iufb" else labels)


def _deal_groups(parts: list[Any], cv: int, seed: int) -> dict[int, int]:
    """A fold for each group, if there are few: the largest first, to the emptiest fold."""
    from dask import delayed

    def merge(*counts: Counter | None) -> Counter | None:
        total = None if None in counts else sum(filter(None, counts), Counter())
        return total if total is not None and len(total) <= _DEALT * cv else None

    def count(part: _Part) -> Counter | None:
        return merge(Counter(pd.Series(_group_keys(part[1])).value_counts().to_dict()))

    sizes = _reduce(merge, [delayed(count)(part) for part in parts])
    if not sizes:
        return {}
    splitting.check_count(cv, len(sizes), "groups")
    keys, filled, folds = sorted(sizes), np.zeros(cv), {}
    shuffled = [keys[i] for i in np.random.default_rng(seed).permutation(len(keys))]
    for key in sorted(shuffled, key=sizes.__getitem__, reverse=True):
        folds[key] = int(filled.argmin())
        filled[folds[key]] += sizes[key]
    return folds


class _Stretches(NamedTuple):
    """A series in partitions of about one size, as stretches of about one length."""

    stretches: int
    partitions: int

    def of_rows(self, n: int, partition: int) -> np.ndarray:
        share = (partition + np.arange(n) / n) / self.partitions
        return (share * self.stretches).astype(int)


def _runs_of(part: _Part, layout: Layout, stated: bool) -> tuple[int, Runs | None]:
    """A partition's number of rows, and their runs if they are a series."""
    sample, _, tally = part
    if tally.value_summary:
        tally.value_summary.refuse_sizes(small=False)
    data = sample.as_data(layout)
    return data.n, find_runs(data, np.arange(data.n), stated) if data.n else None


def _look(parts: list[Any], layout: Any, stated: bool) -> Runs | None:
    """The runs of the first partition that has enough rows, if they are a series."""
    from dask import delayed

    for part in parts[:_SEARCHED]:
        rows, runs = delayed(_runs_of)(part, layout, stated).compute()
        if rows >= LEAST_ROWS:
            return runs
    return Runs("series", np.zeros(1, int)) if stated else None


def _sum_part(
    part: _Part,
    layout: Layout,
    cv: Any,
    dealt: dict[int, int] | _Stretches,
    seed: int,
    number: int,
) -> _Sums:
    sample, labels, tally = part
    data = sample.as_data(layout)
    if not data.n:
        return {}, tally
    if tally.value_summary:
        tally.value_summary.refuse_sizes(small=False)  # before any square is taken
    if cv is None:
        labels = np.zeros(data.n, int)
    elif isinstance(dealt, _Stretches):
        labels = dealt.of_rows(data.n, number) % cv
    elif labels is None:
        rng = np.random.default_rng([seed, number])
        labels = rng.permutation((np.arange(data.n) + rng.integers(cv)) % cv)
    elif dealt:
        labels = pd.Series(_group_keys(labels)).map(dealt).to_numpy()
    elif not isinstance(cv, str):  # a group may span partitions, so its value decides its fold
        labels = pd.util.hash_array(_group_keys(labels) + np.uint64(seed)) % np.uint64(cv)
    codes, values = label_codes(labels)
    splitting.check_count(len(values), len(values), "")
    splitting.check_gram(data, len(values))
    moments = sum_moments(data, codes, len(values))
    return {label: moments.block(i) for i, label in enumerate(values)}, tally


def _merge(*parts: _Sums) -> _Sums:
    total: dict[Any, Moments] = {}
    for sums, _ in parts:
        for label, moments in sums.items():
            total[label] = total[label] + moments if label in total else moments
    return total, sum((part[1] for part in parts), RowCounts())


class TrainingRows(NamedTuple):
    source: Source
    folds: Folds | None
    notes: list[str]
    n_dropped: int
    weighted: bool
    related: bool = False


def lazy_moments(
    sample: LazySample, layout: Layout, series: bool | None, cv: Any, seed: int
) -> TrainingRows:
    """One pass on the active scheduler: each fold's moments, the folds, and the record."""
    from dask import delayed

    if not isinstance(cv, Integral | str | None):
        raise InputError("With Dask data, cv must be a number of folds or the name of a column.")
    if isinstance(cv, str) and sample.grouped:
        raise InputError(
            "With Dask data, a column of fold labels cannot be checked against groups. Give one "
            "of the two."
        )
    _ = gather.compiled  # so that new workers find it in the cache
    shared = delayed(layout, traverse=False)
    parts = sample.parts(cv if isinstance(cv, str) else None)
    runs = None
    if not sample.grouped and series is not False:
        runs = _look(parts, shared, bool(series))
    rule: dict[int, int] | _Stretches = {}
    if sample.grouped and cv is not None:
        rule = _deal_groups(parts, int(cv), seed)
    elif runs is not None and isinstance(cv, Integral):
        # The first partition cannot show how far a drift reaches.
        gap = len(runs.run) * len(parts) if runs.kind == "drift" else runs.gap
        rule = _Stretches(count_stretches(len(runs.run) * len(parts), gap, int(cv)), len(parts))
    dealt = delayed(rule, traverse=False)
    tasks = [delayed(_sum_part)(part, shared, cv, dealt, seed, i) for i, part in enumerate(parts)]
    sums, tally = _reduce(_merge, tasks)
    notes = sample.report(tally)
    if isinstance(cv, Integral) and len(sums) < int(cv):
        raise InputError(
            f"Only {len(sums)} of the {cv} folds got rows. Use fewer folds, or give cv a column of "
            "fold labels."
        )
    folds = None if cv is None else labelled_folds(np.arange(len(sums)), len(sums))
    moments = Moments.stack(list(sums.values()))
    labelled = isinstance(cv, str) and len(sums) > MANY_LABELS and series is not False
    if runs is not None:
        done = ", so the folds hold out whole stretches" if isinstance(rule, _Stretches) else ""
        if isinstance(cv, str):
            done = ", so the CV error is too low unless cv's labels keep them together"
        notes = [f"Neighbouring rows are related{done}. {UNDO}", *notes]
    elif labelled:
        notes = [f"The rows of each of cv's {len(sums):,} labels count as related. {UNDO}", *notes]
    related = sample.grouped or labelled or runs is not None
    return TrainingRows(moments, folds, notes, tally.dropped, moments.weighted, related)
