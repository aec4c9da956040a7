"""The problem that each split poses: on its own rows, or for tall data on stand-ins for them."""

import math
from collections.abc import Callable, Iterator
from functools import partial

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

#: What a fit is made from: rows in memory, or the moments of Dask data.
Source = Data | Moments

_MOMENT_ENTRIES = 150_000_000  # in all the folds' moments together
_LEAST_COPIES = 6  # of one block's moments that are held at once, however few the folds are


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
        return partial(_split_moments, source)
    if not _is_tall(source, folds.n_splits):
        return partial(_split_rows, source, folds.block)
    n_blocks = len(folds.place)
    if n_blocks > 2 * folds.n_splits + 20:  # as with repeats: too many blocks to keep apart
        return partial(_sum_and_split, source, folds.block)
    return partial(_split_moments, sum_moments(source, folds.block, n_blocks, team.map))


def _split_rows(data: Data, block: Array, roles: Array) -> Split:
    train = np.flatnonzero((roles == TRAIN)[block])
    data = data.filled_from(train)
    if TEST not in roles:
        return Split(Rows.of(data, train))
    test = np.flatnonzero((roles == TEST)[block])
    return Split(Rows.of(data, train), Rows.of(data, test))


def _split_moments(moments: Moments, roles: Array) -> Split:
    return moments.split(roles == TRAIN, roles == TEST if TEST in roles else None)


def _sum_and_split(data: Data, block: Array, roles: Array) -> Split:
    """A pass over the rows for this split alone, with a block for each of the three roles."""
    own_roles = np.arange(3)
    moments = sum_moments(data, roles[block], len(own_roles))
    return moments.split(own_roles == TRAIN, own_roles == TEST if TEST in roles else None)


def _is_tall(data: Data, n_splits: int) -> bool:
    """Whether stand-in rows can take the real ones' place, and are clearly fewer."""
    stand_ins = 2 * (data.U.shape[1] + data.X.shape[1])  # for the training and the held-out rows
    return (
        data.n > stand_ins + 100
        and data.layout.is_least_squares
        and not data.has_filled_x
        and _moments_fit(data, n_splits)
        and find_wide_factor(data) is None
    )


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
