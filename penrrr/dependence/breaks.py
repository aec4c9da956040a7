"""Rows that are alike because they come in blocks, with a break between one and the next."""

import numpy as np

from penrrr.core.data import Data
from penrrr.dependence.explained import is_sorted
from penrrr.dependence.look import Serial, autocorrelation, glance, serial_parts, unit_columns

_MOST_CLASSES = 9  # more blocks are subjects, or samples
_APART = 0.75  # the share of the steps' variance that a split in two explains, where X has breaks
_CARRIED = 0.3  # of the neighbours' likeness in X, that may carry over a break
_WANDERING = 1.4  # the squared distance over two rows, against one; in a random walk it is 2
_LASTING = 0.4  # of the neighbours' likeness, that a class keeps over a fifteenth of the rows
_SLIGHT = 0.03  # an autocorrelation within the classes


def _split_gains(Z: np.ndarray) -> np.ndarray:
    """For a split after each row but the last, the squares that two means explain beyond one."""
    n, before = len(Z), np.arange(1, len(Z))
    sums = np.cumsum(Z - Z.mean(axis=0), axis=0)[:-1]
    return np.sum(sums**2, axis=1) * n / (before * (n - before))


def _jumps(X: np.ndarray) -> np.ndarray:
    """The steps from row to row that are large, if those form a class of their own."""
    steps = np.linalg.norm(np.diff(X, axis=0), axis=1)
    ordered = np.sort(steps)
    gains = _split_gains(ordered[:, None])
    if gains.max() <= _APART * len(steps) * steps.var():
        return np.zeros(len(steps), bool)
    return steps > ordered[gains.argmax()]


def _likeness(Z: np.ndarray, lag: int = 1) -> np.ndarray:
    """Of each row to the one so many before. It sums to the columns' mean autocorrelation."""
    return np.mean(Z[lag:] * Z[:-lag], axis=1)


def _carries_over(residuals: np.ndarray, steps: np.ndarray) -> bool:
    """Whether the residuals on the two sides of these steps are clearly alike."""
    across = _likeness(residuals)[steps]
    return bool(across.sum() > 2 * np.linalg.norm(across))


def outlasts(data: Data, order: np.ndarray, labels: np.ndarray) -> bool:
    """Whether the rows are a series that goes on where their label changes."""
    rows = glance(data, order)
    serial = serial_parts(data, rows)
    return serial is not None and _carries_over(serial.residuals, np.diff(labels[rows]) != 0)


def subjects(serial: Serial) -> np.ndarray | None:
    """Each row's subject, if X jumps between many of them and nothing carries over a jump."""
    jumps, alike = _jumps(serial.X), _likeness(serial.X)
    if jumps.sum() < _MOST_CLASSES or alike[jumps].mean() > _CARRIED * alike[~jumps].mean():
        return None
    return None if _carries_over(serial.residuals, jumps) else np.r_[0, np.cumsum(jumps)]


def to_breaks(X: np.ndarray, starts: np.ndarray, reach: int) -> np.ndarray:
    """The runs' first rows, each moved to the largest change of X nearby, if those are breaks.

    A smooth series has none, and keeps its runs: uneven ones would only cost power.
    """
    width, play = max(reach // 3, 1), starts[0] // 3
    sums = np.cumsum(np.pad(X, [(width + 1, width), (0, 0)]), axis=0)
    after, before = sums[2 * width :] - sums[width:-width], sums[width:-width] - sums[: -2 * width]
    changes = np.sum((after - before) ** 2, axis=1)
    nearby = starts[:, None] + np.arange(-play, play + 1)
    moved = starts - play + changes[nearby].argmax(axis=1)
    alike = _likeness(X)
    if alike[moved - 1].mean() >= alike.mean() / 2:
        return starts
    clean = moved[alike[moved - 1] < alike.mean() / 2]  # the others lie within a subject
    return clean if len(clean) >= _MOST_CLASSES else moved


def _blocks(Z: np.ndarray) -> list[np.ndarray]:
    """The rows, split again and again where that explains most."""
    blocks, gains = [Z], [_split_gains(Z)]
    while len(blocks) < _MOST_CLASSES:
        k = int(np.argmax([each.max(initial=0.0) for each in gains]))
        if not gains[k].any():
            break
        halves = np.split(blocks[k], [gains[k].argmax() + 1])
        blocks[k : k + 1] = halves
        gains[k : k + 1] = [_split_gains(half) for half in halves]
    return blocks


def is_in_classes(serial: Serial) -> bool:
    """Whether a few blocks account for all the likeness, as when a frame is sorted by a class."""
    Z = serial.X[:, ~is_sorted(serial.X)]
    if not Z.size:
        Z = serial.residuals
    elif autocorrelation(Z, max(len(Z) // 15, 3)) < _LASTING * autocorrelation(Z):
        return False
    one, two = (np.median(np.sum((Z[k:] - Z[:-k]) ** 2, axis=1)) for k in (1, 2))
    if two > _WANDERING * one:  # a few blocks would fit any short, smooth series
        return False
    blocks = _blocks(Z)
    left = unit_columns(np.vstack([block - block.mean(axis=0) for block in blocks]))
    # The columns were picked for their likeness at lag 1, which flatters that lag.
    alike = _likeness(left, 2)
    centring = sum(max(1 - 2 / len(block), 0) for block in blocks) / (len(Z) - len(blocks))
    return bool(alike.sum() + centring < max(_SLIGHT, 2.5 * np.linalg.norm(alike)))
