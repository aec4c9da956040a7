"""The problem that each split poses: on its own rows, or for tall data on stand-ins for them."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from penrrr.core.data import TEST, TRAIN, Data, Folds
from penrrr.core.gap_moments import GapMoments, sum_gaps
from penrrr.core.kernels.jit import Array
from penrrr.core.moments import Moments, keeps_digits_without_triangles
from penrrr.core.problem import Problem
from penrrr.core.split import Rows, Split
from penrrr.core.summing import Mapper, products_shape, sum_moments
from penrrr.core.threads import Workers
from penrrr.core.wide_factor import find_wide_factor
from penrrr.errors import InputError

#: What a fit is made from: rows in memory, or the moments of Dask data.
Source = Data | Moments

_MOMENT_ENTRIES = 150_000_000  # in all the folds' moments together
_LEAST_COPIES = 6  # of one block's moments that are held at once, however few the folds are
_GAP_COPIES = 2  # of the gaps' moments for each split: its own block's, and the sum of the others
_GAP_ROWS_A_COLUMN = 1  # each response's matrix costs as much as so many rows for each column


def problems(source: Source, folds: Folds | None, team: Workers) -> list[Problem]:
    """The problem on all the rows, and then on each split's training rows."""
    if folds is None:
        folds = _no_folds(source)
    whole, in_split = _posed(source, folds, team)
    return [whole, *team.each(in_split, folds.place.T)]


def each_split(source: Source, folds: Folds, team: Workers) -> Iterator[Problem]:
    """The splits' problems, for a caller who needs only one at a time."""
    _, in_split = _posed(source, folds, team)
    for roles in folds.place.T:
        yield team.run(partial(in_split, roles))


def _posed(
    source: Source, folds: Folds, team: Workers
) -> tuple[Problem, Callable[[Array], Problem]]:
    """The problem on all the rows, and a function from the blocks' roles to a split's."""
    if isinstance(source, Data) and source.X.shares_passes:
        team.in_step = True
    split_with = _splitter(source, folds, team)
    all_training = np.full(len(folds.place), TRAIN)
    whole = team.run(lambda: Problem.of(split_with(all_training)))
    return whole, lambda roles: Problem.of(split_with(roles), whole)


def _no_folds(source: Source) -> Folds:
    """The source's blocks, without any split."""
    if isinstance(source, Moments):
        n_blocks = len(source.totals)
        return Folds(np.arange(n_blocks), np.zeros((n_blocks, 0), np.int8))
    return Folds(np.zeros(source.n, np.int16), np.zeros((1, 0), np.int8))


def _splitter(source: Source, folds: Folds, team: Workers) -> Callable[[Array], Split]:
    """A function from the role of each block to a `Split`."""
    if isinstance(source, Moments):
        return partial(_split_moments, source, None)
    if not _is_tall(source, folds.n_splits):
        return partial(_split_rows, source, folds.block)
    n_blocks = len(folds.place)
    if n_blocks > 2 * folds.n_splits + 20:  # as with repeats: too many blocks to keep apart
        return partial(_sum_and_split, source, folds.block)
    return _summed(source, folds.block, n_blocks, team.map)


def _summed(data: Data, block: Array, n_blocks: int, mapper: Mapper) -> Callable[[Array], Split]:
    """`_splitter` for tall data, from the sums over each block."""
    moments = sum_moments(data, block, n_blocks, mapper)
    if data.layout.is_least_squares:
        return partial(_split_moments, moments, None)
    if not keeps_digits_without_triangles(moments):  # which the gaps' own sums lack
        return partial(_split_rows, data, block)
    gaps = sum_gaps(data, block, n_blocks)
    return partial(_split_moments, replace(moments, triangles=None), gaps)


def _split_rows(data: Data, block: Array, roles: Array) -> Split:
    train = np.flatnonzero((roles == TRAIN)[block])
    data = data.filled_from(train)
    if TEST not in roles:
        return Split(Rows.of(data, train))
    test = np.flatnonzero((roles == TEST)[block])
    return Split(Rows.of(data, train), Rows.of(data, test))


def _split_moments(moments: Moments, gaps: GapMoments | None, roles: Array) -> Split:
    return moments.split(roles == TRAIN, roles == TEST if TEST in roles else None, gaps)


def _sum_and_split(data: Data, block: Array, roles: Array) -> Split:
    """A pass over the rows for this split alone, with a block for each role that it has."""
    own_roles, own_block = np.unique(roles, return_inverse=True)
    return _summed(data, own_block[block], len(own_roles), map)(own_roles)


def _is_tall(data: Data, n_splits: int) -> bool:
    """Whether stand-in rows can take the real ones' place, and are clearly fewer."""
    stand_ins = 2 * (data.U.shape[1] + data.X.shape[1])  # for the training and the held-out rows
    return (
        data.n > stand_ins + 100
        and bool(data.layout.likelihood.is_gaussian.all())
        and not data.has_filled_x
        and _moments_fit(data, n_splits)
        and (data.layout.is_least_squares or _gap_moments_pay(data, n_splits))
        and find_wide_factor(data) is None
    )


def _gap_moments_pay(data: Data, n_splits: int) -> bool:
    """Whether a matrix for each response's gaps has room, and costs less than the rows do."""
    q = data.Y.shape[1]
    m = data.U.shape[1] + data.X.shape[1]
    has_room = _GAP_COPIES * q * m * m <= _entries_a_block(n_splits)
    rows_and_gaps = data.n + np.count_nonzero(np.isnan(data.Y))
    return has_room and rows_and_gaps > _GAP_ROWS_A_COLUMN * q * m


def _entries_a_block(n_splits: int) -> float:
    """The most entries that one block's products may have."""
    return _MOMENT_ENTRIES / max(n_splits + 1, _LEAST_COPIES)


def _moments_fit(data: Data, n_splits: int) -> bool:
    return math.prod(products_shape(data)) <= _entries_a_block(n_splits)


def check_moments_fit(data: Data, n_splits: int) -> None:
    """Refuse data that must be fitted from moments, but is too wide for them."""
    if not _moments_fit(data, n_splits):
        raise InputError(
            "Dask data is fitted from each fold's cross-products, which limits it to "
            f"{int(_entries_a_block(n_splits) ** 0.5):,} columns. Fit wider data in memory."
        )
