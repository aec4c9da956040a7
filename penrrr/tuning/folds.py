"""Ways to split the rows, and the problem that each split poses."""

from collections.abc import Iterable
from itertools import islice

import numpy as np

from penrrr.core.control import Workers
from penrrr.core.data import TEST, TRAIN, Data, Folds
from penrrr.core.gram import GramProblem
from penrrr.core.kernels.jit import Array
from penrrr.core.likelihood import LikelihoodProblem
from penrrr.core.moments import Moments, sum_moments
from penrrr.core.problem import Problem
from penrrr.core.rows import RowsProblem
from penrrr.errors import InputError

MAX_SPLITS = 5000
_GRAM_ENTRIES = 150_000_000  # in all the folds' Gram matrices together


def strata(data: Data) -> Array | None:
    """Each row's class, or its pattern of binary responses with the rarest leading."""
    families = data.layout.likelihood.families if data.layout.likelihood else ()
    Y = data.Y[:, np.flatnonzero([f.values in ("binary", "classes") for f in families])] > 0.5
    if not Y.size:
        return None
    rarity = np.argsort(-np.abs(Y.mean(axis=0) - 0.5), kind="stable")[:50]
    return Y[:, rarity] @ 0.5 ** np.arange(len(rarity))


def check_count(count: int, most: int, what: str) -> None:
    if count > min(most, MAX_SPLITS):
        raise InputError(
            f"cv asks for {count:,} folds, but the maximum is {min(most, MAX_SPLITS):,}"
            + (f", the number of {what}." if most < MAX_SPLITS else ".")
        )


def random_folds(data: Data, count: int, seed: int) -> Folds:
    """Folds of nearly equal size that keep groups whole and share out each class."""
    rng, classes, groups = np.random.default_rng(seed), strata(data), data.groups
    if groups is None:
        check_count(count, data.n, "rows")
        block = (np.arange(data.n) % count).astype(np.int16)
        if classes is None:
            return Folds.from_labels(rng.permutation(block), count)
        block[np.lexsort([rng.random(data.n), classes])] = block.copy()
        return Folds.from_labels(block, count)

    _, first, group, sizes = np.unique(groups, True, True, True)
    check_count(count, len(sizes), "groups")
    keys = [rng.random(len(sizes)), -sizes] + ([] if classes is None else [classes[first]])
    turn = np.arange(len(sizes)) % (2 * count)  # dealt there and back, which evens out sizes
    block = np.empty(len(sizes), np.int16)
    block[np.lexsort(keys)] = np.minimum(turn, 2 * count - 1 - turn)
    return Folds.from_labels(block[group], count)


def listed_folds(splits: Iterable[tuple[Array, Array]], n: int) -> Folds:
    """Folds from (training rows, held-out rows) pairs, as a scikit-learn splitter yields them."""
    block, place = np.zeros(n, np.int64), np.zeros((1, 0), np.int8)
    for train, test in islice(splits, MAX_SPLITS + 1):
        role = np.zeros(n, np.int8)
        role[train], role[test] = TRAIN, TEST
        if np.count_nonzero(role) != len(train) + len(test) or not len(train) or not len(test):
            raise InputError(
                "Each split in cv needs training and held-out rows, with none repeated."
            )
        kinds, block = np.unique(3 * block + role, return_inverse=True)
        place = np.column_stack([place[kinds // 3], (kinds % 3).astype(np.int8)])
    check_count(place.shape[1], MAX_SPLITS, "")
    if not place.size:
        raise InputError("cv gave no splits.")
    return Folds(block, place)


def check_groups(folds: Folds, groups: Array) -> None:
    """A group on both sides of a split would leak."""
    for split in range(folds.place.shape[1]):
        if np.isin(groups[folds.rows(split, TEST)], groups[folds.rows(split, TRAIN)]).any():
            raise InputError(
                "cv puts rows of one group on both sides of a split. Give cv a number of folds, "
                "or labels or a splitter that keep each group whole, such as GroupKFold."
            )


def _gram_fits(data: Data, splits: int) -> bool:
    columns = data.U.shape[1] + data.X.shape[1] + data.Y.shape[1]
    return columns**2 * max(splits + 1, 6) <= _GRAM_ENTRIES


def check_gram(data: Data, splits: int) -> None:
    """Refuse data that must be fitted from moments, but is too wide for them."""
    if not _gram_fits(data, splits):
        most = int((_GRAM_ENTRIES / max(splits + 1, 6)) ** 0.5)
        raise InputError(
            "Dask data is fitted from each fold's cross-products, which limits it to "
            f"{most:,} columns. Fit wider data in memory."
        )


def problems(
    source: Data | Moments, folds: Folds | None, team: Workers
) -> tuple[Problem, list[Problem]]:
    """The problem on all rows, and on each split's training rows."""
    place = np.zeros((1, 0), np.int8) if folds is None else folds.place
    splits = range(place.shape[1])
    if isinstance(source, Data):
        data = source
        block = np.zeros(data.n, np.int16) if folds is None else folds.block
        wide = data.X.shape[1] > max(data.n, 256) or not _gram_fits(data, len(splits))
        if data.layout.likelihood or wide:
            kind = LikelihoodProblem if data.layout.likelihood else RowsProblem
            whole: Problem = team.run(lambda: kind(data, np.arange(data.n)))
            pairs = (
                np.flatnonzero((place[:, s] == role)[block])
                for s in splits
                for role in (TRAIN, TEST)
            )
            return whole, list(team.map(lambda rows: kind(data, *rows, whole), zip(pairs, pairs)))
        if len(place) > 2 * len(splits) + 20:  # as when repeated: nearly every row is a block
            whole, roles = problems(data, None, team)[0], np.arange(3)

            def own_pass(s: int) -> Problem:
                moments = sum_moments(data, place[block, s], 3)
                return GramProblem(moments, roles == TRAIN, roles == TEST, whole)

            return whole, list(team.map(own_pass, splits))
        source = sum_moments(data, block, len(place), team.map)

    moments = source
    whole = GramProblem(moments, np.ones(len(moments.totals), bool))

    def fold(s: int) -> Problem:
        return GramProblem(moments, place[:, s] == TRAIN, place[:, s] == TEST, whole)

    return whole, list(team.map(fold, splits))
