"""Ways to split the rows, and the problem that each split poses."""

import math
from collections.abc import Iterable
from itertools import islice

import numpy as np

from penrrr.core.data import TEST, TRAIN, Data, Folds
from penrrr.core.kernels.jit import Array
from penrrr.core.moments import Moments
from penrrr.core.problem import Problem
from penrrr.core.split import Rows, Split
from penrrr.core.summing import products_shape, sum_moments
from penrrr.core.threads import Workers
from penrrr.core.wide_factor import find_wide_factor
from penrrr.errors import InputError
from penrrr.tuning.stretches import renumbered, stretch_splits

MAX_SPLITS = 5000
_MOMENT_ENTRIES = 150_000_000  # in all the folds' moments together
_FEW_LEAKED = 0.05  # of the held-out rows
_FEW_ROWS = 130  # with fewer rows, or clusters, five folds choose too much by luck


def strata(data: Data) -> Array | None:
    """Each row's class, or its pattern of binary responses with the rarest leading."""
    Y = data.Y[:, data.layout.likelihood.is_categorical] > 0.5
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


def count_units(data: Data) -> int:
    """How many clusters there are, or else rows."""
    return data.n if data.clusters is None else int(np.count_nonzero(np.bincount(data.clusters)))


def _series_folds(data: Data, count: int | None, seed: int, repeats: int | None) -> Folds:
    assert data.series is not None and data.clusters is not None
    runs = count_units(data)
    count = max(min(count or 5, runs), 2)
    check_count(count, runs, "runs")
    check_count(count * (repeats or 1), MAX_SPLITS, "")
    splits = stretch_splits(data.series, data.clusters, count, range(seed, seed + (repeats or 1)))
    return listed_folds(splits, data.n)


def random_folds(data: Data, count: int | None, seed: int, repeats: int | None = 1) -> Folds:
    """Folds of nearly equal size that keep clusters whole and share out each class.

    None asks for five folds once, or on small data ten folds twice. A series gets stretches.
    """
    if data.series is not None:
        return _series_folds(data, count, seed, repeats)
    units = count_units(data)
    if count is None:
        count = max(min(10, units), 2) if units < _FEW_ROWS else 5
        repeats = repeats or (2 if count < units < _FEW_ROWS else 1)
    check_count(count, units, "rows" if data.clusters is None else "groups")
    check_count(count * (repeats or 1), MAX_SPLITS, "")
    rng = np.random.default_rng(seed)
    labels = [_deal(data, count, rng) for _ in range(repeats or 1)]
    if len(labels) == 1:
        return Folds.from_labels(labels[0], count)
    kinds, block = np.unique(labels, return_inverse=True, axis=1)
    held_out = np.hstack([each[:, None] == np.arange(count) for each in kinds])
    return Folds(block.ravel(), (TRAIN + held_out).astype(np.int8))


def _deal(data: Data, count: int, rng: np.random.Generator) -> Array:
    """A fold for each row."""
    classes, clusters = strata(data), data.clusters
    if clusters is None:
        block = (np.arange(data.n) % count).astype(np.int16)
        if classes is None:
            return rng.permutation(block)
        block[np.lexsort([rng.random(data.n), classes])] = block.copy()
        return block

    _, first, cluster, sizes = np.unique(clusters, True, True, True)
    keys = [rng.random(len(sizes)), -sizes] + ([] if classes is None else [classes[first]])
    turn = np.arange(len(sizes)) % (2 * count)  # dealt there and back, which evens out sizes
    block = np.empty(len(sizes), np.int16)
    block[np.lexsort(keys)] = np.minimum(turn, 2 * count - 1 - turn)
    return block[cluster]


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
        kinds, block = renumbered(3 * block + role)
        place = np.column_stack([place[kinds // 3], (kinds % 3).astype(np.int8)])
    check_count(place.shape[1], MAX_SPLITS, "")
    if not place.size:
        raise InputError("cv gave no splits.")
    return Folds(block, place)


def leaked_share(folds: Folds, clusters: Array) -> float:
    """The share of held-out rows whose cluster has rows on the training side too."""
    leaked = held = 0
    for split in range(folds.n_splits):
        test, train = clusters[folds.rows(split, TEST)], clusters[folds.rows(split, TRAIN)]
        leaked, held = leaked + int(np.isin(test, train).sum()), held + len(test)
    return leaked / held


def mixes_clusters(folds: Folds, data: Data) -> bool:
    """Whether the user's folds part related rows enough to flatter a fit."""
    if data.clusters is None:
        return False
    if data.series is None:
        return leaked_share(folds, data.clusters) > _FEW_LEAKED
    # Any split cuts a series somewhere. What matters is how long the held-out stretches are.
    blocks = folds.block[data.series.rows()]
    held = stretches = 0
    for roles in folds.place.T:
        test = roles[blocks] == TEST
        held, stretches = held + test.sum(), stretches + test[0] + np.sum(test[1:] > test[:-1])
    return bool(held / stretches < min(2 * data.series.gap, data.n / 25))


def independent_splits(folds: Folds | None) -> float:
    """How many splits there are for each time that a row is held out. Repeats add no rows."""
    if folds is None:
        return 1.0
    times, sizes = (
        (folds.place == TEST).sum(axis=1),
        np.bincount(folds.block, None, len(folds.place)),
    )
    return float(folds.n_splits * sizes[times > 0].sum() / (sizes @ times))


def _moments_fit(data: Data, splits: int) -> bool:
    return math.prod(products_shape(data)) * max(splits + 1, 6) <= _MOMENT_ENTRIES


def check_gram(data: Data, splits: int) -> None:
    """Refuse data that must be fitted from moments, but is too wide for them."""
    if not _moments_fit(data, splits):
        most = int((_MOMENT_ENTRIES / max(splits + 1, 6)) ** 0.5)
        raise InputError(
            "Dask data is fitted from each fold's cross-products, which limits it to "
            f"{most:,} columns. Fit wider data in memory."
        )


def _is_tall(data: Data, splits: int) -> bool:
    """Whether stand-in rows can take the real ones' place, and are clearly fewer."""
    fewer = data.n > 2 * (data.U.shape[1] + data.X.shape[1]) + 100
    return (
        fewer
        and data.layout.is_least_squares
        and data.gaps is None
        and _moments_fit(data, splits)
        and find_wide_factor(data) is None
    )


def problems(source: Data | Moments, folds: Folds | None, team: Workers) -> list[Problem]:
    """The problem on all rows, and then on each split's training rows."""
    place = np.zeros((1, 0), np.int8) if folds is None else folds.place
    splits, data = range(place.shape[1]), source if isinstance(source, Data) else None
    block = folds.block if folds else np.zeros(source.n if data else 0, np.int16)
    moments = source if isinstance(source, Moments) else None
    tall = data is not None and _is_tall(data, len(splits))
    if data and tall and len(place) <= 2 * len(splits) + 20:
        moments = sum_moments(data, block, len(place), team.map)

    def split(roles: Array) -> Split:
        """`roles` has each block's."""
        parts = [role for role in (TRAIN, TEST) if role in roles]
        if moments is not None:
            return moments.split(*(roles == role for role in parts))
        assert data is not None
        if tall:  # as when repeated: nearly every row is a block, so each split gets its own pass
            return sum_moments(data, roles[block], 3).split(*(np.arange(3) == r for r in parts))
        rows = [np.flatnonzero((roles == role)[block]) for role in parts]
        own = data.filled_from(rows[0])
        return Split(*(Rows.of(own, each) for each in rows))  # type: ignore[arg-type]

    every = np.full(len(place if moments is None else moments.totals), TRAIN)
    whole = team.run(lambda: Problem.of(split(every)))
    return [whole, *team.each(lambda s: Problem.of(split(place[:, s]), whole), splits)]
