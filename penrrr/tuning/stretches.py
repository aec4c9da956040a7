"""Folds for a series: whole stretches of it, dealt in rotation, with a gap beside each."""

import math
from collections.abc import Iterator

import numpy as np

from penrrr.core.data import TimeOrder
from penrrr.core.kernels.jit import Array

_MOST_STRETCHES = 20
_PIECES = 100  # of a series without a gap, from which its stretches are made
_IN_GAPS = 0.15  # the share of the rows that a fold may lose to gaps by having more stretches
_WIDEST_GAP = 0.3  # of the rows; a fold in the middle then still trains on both ends


def renumbered(codes: Array) -> tuple[Array, Array]:
    """The codes that occur, and each one's place among them: `np.unique` without its sort."""
    occurs = np.bincount(codes) > 0
    return np.flatnonzero(occurs), (np.cumsum(occurs) - 1)[codes]


def count_stretches(n: int, gap: int, folds: int) -> int:
    """As many as the gaps allow. Few would hold out whole levels of a sorted frame."""
    turns = min(_MOST_STRETCHES // folds, int(_IN_GAPS * n / max(2 * gap, 1)))
    return folds * max(turns, 1)


def _is_near(position: Array, held: Array, gap: int) -> Array:
    """Whether each row is within `gap` of one that is held out."""
    marks = np.zeros(position.max() + 2 * gap + 2, np.int64)
    marks[position[held] + gap + 1] = 1
    so_far = np.cumsum(marks)
    return so_far[position + 2 * gap + 1] > so_far[position]


def stretch_splits(
    series: TimeOrder, runs: Array, folds: int, shifts: range
) -> Iterator[tuple[Array, Array]]:
    """Each fold's training and held-out rows. Each shift starts the stretches so many runs on."""
    n = int(np.count_nonzero(np.bincount(series.position)))  # copies share theirs
    if series.is_sorted_by_class:  # no row tells of its neighbours, and a run may be a whole class
        runs = series.position * _PIECES // (series.position.max() + 1)
    labels, run = renumbered(runs)
    gap = min(series.gap, int(_WIDEST_GAP * n))
    stretches = min(count_stretches(n, gap, folds), len(labels))
    # A shift by a whole stretch would only give the same folds again.
    longest = math.ceil(len(labels) / stretches)
    for shift in shifts[:longest]:
        moved = (run - shift % longest) % len(labels)
        fold_of_row = moved * stretches // len(labels) % folds
        for fold in range(folds):
            held = fold_of_row == fold
            train = ~_is_near(series.position, held, gap)
            if train.sum() < max(n / 10, 2):  # the gaps have left next to nothing
                train = ~held
            yield np.flatnonzero(train), np.flatnonzero(held)
