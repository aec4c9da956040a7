"""Rows that are alike because they come in blocks, with a break between one and the next."""

import numpy as np

from penrrr.dependence.explained import is_sorted
from penrrr.dependence.look import Serial, unit_columns

_MOST_CLASSES = 9  # more blocks are subjects, or samples
_APART = 0.75  # the share of the steps' variance that a split in two explains, where X has breaks
_CARRIED = 0.3  # of the neighbours' likeness in X, that may carry over a break
_WANDERING = 1.4  # the squared distance over two rows, against one; in a random walk it is 2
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


def subjects(serial: Serial) -> np.ndarray | None:
    """Each row's subject, if X jumps between many of them and nothing carries over a jump."""
    jumps = _jumps(serial.X)
    if jumps.sum() < _MOST_CLASSES:
        return None
    of_x, of_e = (np.einsum("ij,ij->i", Z[1:], Z[:-1]) for Z in serial)
    if of_x[jumps].mean() > _CARRIED * of_x[~jumps].mean():
        return None
    if of_e[jumps].sum() > 2 * np.linalg.norm(of_e[jumps]):
        return None
    return np.r_[0, np.cumsum(jumps)]


def _blocks(Z: np.ndarray) -> list[np.ndarray]:
    """The rows, split again and again where that explains most."""
    blocks = [Z]
    while len(blocks) < _MOST_CLASSES:
        gains = [np.append(_split_gains(block), 0.0) for block in blocks]
        k = int(np.argmax([each.max() for each in gains]))
        if not gains[k].any():
            break
        blocks[k : k + 1] = np.split(blocks[k], [gains[k].argmax() + 1])
    return blocks


def is_in_classes(serial: Serial) -> bool:
    """Whether a few blocks account for all the likeness, as when a frame is sorted by a class."""
    Z = serial.X[:, ~is_sorted(serial.X)]
    if not Z.size:
        Z = serial.residuals
    one, two = (np.median(np.sum((Z[k:] - Z[:-k]) ** 2, axis=1)) for k in (1, 2))
    if two > _WANDERING * one:  # a few blocks would fit any short, smooth series
        return False
    blocks = _blocks(Z)
    left = unit_columns(np.vstack([block - block.mean(axis=0) for block in blocks]))
    # The columns were picked for their likeness at lag 1, which flatters that lag.
    products = np.mean(left[2:] * left[:-2], axis=1) + len(blocks) / len(left) ** 2
    return bool(products.sum() < max(_SLIGHT, 2.5 * np.linalg.norm(products)))
