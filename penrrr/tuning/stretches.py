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


def count_stretches(n: int, gap: int, folds: int) -> int:
    """As many as the gaps allow. Few would hold out whole levels of a sorted frame."""
    turns = min(_MOST_STRETCHES // folds, int(_IN_GAPS * n / max(2 * gap, 1)))
    return folds * max(turns, 1)


def _distances(position: Array, held: Array) -> Array:
    """From each row to the nearest of those held out."""
    marks = np.r_[-np.inf, np.sort(position[held]), np.inf]
    after = np.searchsorted(marks, position)
    return np.minimum(marks[after] - position, position - marks[after - 1])


def stretch_splits(
    series: TimeOrder, runs: Array, folds: int, shifts: range
) -> Iterator[tuple[Array, Array]]:
    """Each fold's training and held-out rows. Each shift starts the stretches so many runs on."""
    n = len(np.unique(series.position))  # copies share theirs
    if not series.gap:  # no row tells of its neighbours, and a run may be a whole class
        runs = series.position * _PIECES // (series.position.max() + 1)
    labels, run = np.unique(runs, return_inverse=True)
    gap = min(series.gap, int(_WIDEST_GAP * n))
    stretches = min(count_stretches(n, gap, folds), len(labels))
    # A shift by a whole stretch would only give the same folds again.
    longest = math.ceil(len(labels) / stretches)
    for shift in shifts[:longest]:
        moved = (run - shift % longest) % len(labels)
        stretch = moved * stretches // len(labels)
        for fold in range(folds):
            held = stretch % folds == fold
            train = _distances(series.position, held) > gap
            if train.sum() < max(n / 10, 2):  # the gaps have left next to nothing
                train = ~held
            yield np.flatnonzero(train), np.flatnonzero(held)
