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
_LEAST_TRAINING = 0.1  # of the rows; if the gaps leave fewer, a fold does without gaps


def renumbered(codes: Array) -> tuple[Array, Array]:
    """The codes that occur, and each one's place among them: `np.unique` without its sort."""
    occurs = np.bincount(codes) > 0
    return np.flatnonzero(occurs), (np.cumsum(occurs) - 1)[codes]


def count_stretches(n: int, gap: int, folds: int) -> int:
    """As many stretches as the gaps allow. Few would hold out whole levels of a sorted frame."""
    allowed_by_gaps = int(_IN_GAPS * n / max(2 * gap, 1))  # a stretch has a gap on each side
    for_each_fold = max(min(_MOST_STRETCHES // folds, allowed_by_gaps), 1)
    return folds * for_each_fold


def _is_near(position: Array, held: Array, gap: int) -> Array:
    """Whether each row is within `gap` of one that is held out."""
    # A running count of the held-out positions, padded by a gap at each end, gives the number
    # within any window as a difference.
    marks = np.zeros(position.max() + 2 * gap + 2, np.int64)
    marks[position[held] + gap + 1] = 1
    so_far = np.cumsum(marks)
    return so_far[position + 2 * gap + 1] > so_far[position]


def stretch_splits(
    series: TimeOrder, runs: Array, folds: int, shifts: range
) -> Iterator[tuple[Array, Array]]:
    """Each fold's training and held-out rows. Each shift starts the stretches so many runs on."""
    n = int(np.count_nonzero(np.bincount(series.position)))  # copies share theirs
    if series.is_sorted_by_class:  # a run may be a whole class, so cut even pieces
        runs = series.position * _PIECES // (series.position.max() + 1)
    labels, run = renumbered(runs)
    n_runs = len(labels)
    gap = min(series.gap, int(_WIDEST_GAP * n))
    n_stretches = min(count_stretches(n, gap, folds), n_runs)
    # A shift by a whole stretch would only give the same folds again.
    runs_a_stretch = math.ceil(n_runs / n_stretches)
    for shift in shifts[:runs_a_stretch]:
        shifted_run = (run - shift % runs_a_stretch) % n_runs
        stretch = shifted_run * n_stretches // n_runs
        fold_of_row = stretch % folds
        for fold in range(folds):
            held = fold_of_row == fold
            train = ~_is_near(series.position, held, gap)
            if train.sum() < max(_LEAST_TRAINING * n, 2):
                train = ~held
            yield np.flatnonzero(train), np.flatnonzero(held)
