"""Rows that are alike because they come in blocks, with a change point between one and the next.

Many blocks are subjects, and a few are classes. Step i leads from row i to row i + 1, and Z has
columns of mean 0 and norm 1.
"""

import numpy as np

from penrrr.dependence.autocorrelation import lagged_products, mean_autocorrelation, unit_columns
from penrrr.dependence.detection import Autocorrelated
from penrrr.dependence.mean_structure import is_sorted

_MOST_CLASSES = 9  # more blocks are subjects, or samples

# Subjects
_JUMPS_VARIANCE_SHARE = 0.75  # of the steps' lengths, that "small or large" must explain
_MOST_SHARE_ACROSS_JUMPS = 0.3  # of X's autocorrelation within subjects, that may hold between them
_Z_ACROSS_STEPS = 2  # standard errors, from which residuals are correlated across some steps

# Classes
_ROWS_PER_LONG_LAG = 15  # the long lag is n / 15, which lies within most classes
_LEAST_LONG_LAG = 3
_LEAST_SHARE_AT_LONG_LAG = 0.4  # of the autocorrelation at lag 1; in a series it fades sooner
_MOST_VARIOGRAM_RATIO = 1.4  # at lag 2 over lag 1, which is 1 in classes and 2 in a random walk
_SLIGHT_AUTOCORRELATION = 0.03  # so much may be left within the classes, even if it is significant
_Z_WITHIN_CLASSES = 2.5  # standard errors, from which what is left is significant


def is_correlated_across(residuals: np.ndarray, is_boundary: np.ndarray) -> bool:
    """Whether the residuals on the two sides of the steps marked as boundaries are correlated."""
    products = lagged_products(residuals)[is_boundary]
    standard_error = np.linalg.norm(products)
    return bool(products.sum() > _Z_ACROSS_STEPS * standard_error)


def find_subjects(columns: Autocorrelated) -> np.ndarray | None:
    """Each row's subject, if X jumps between many of them and nothing is correlated over a jump."""
    is_jump = _is_jump(columns.X)
    if is_jump.sum() < _MOST_CLASSES:
        return None
    products = lagged_products(columns.X)
    if products[is_jump].mean() > _MOST_SHARE_ACROSS_JUMPS * products[~is_jump].mean():
        return None
    if is_correlated_across(columns.residuals, is_jump):
        return None
    return np.concatenate([[0], np.cumsum(is_jump)])


def move_to_change_points(Z: np.ndarray, starts: np.ndarray, related_lags: int) -> np.ndarray:
    """The runs' first rows, each moved to the largest change nearby, if those are change points.

    `starts` are evenly spaced, and leave out row 0. A smooth series has no change points, and
    keeps its runs: uneven ones would only cost power.
    """
    changes = _changes_in_mean(Z, window=max(related_lags // 3, 1))
    run_length = starts[0]
    furthest_move = run_length // 3  # so that no run vanishes
    nearby = starts[:, None] + np.arange(-furthest_move, furthest_move + 1)
    moved = starts - furthest_move + changes[nearby].argmax(axis=1)

    # Across a change point, rows are less than half as alike as neighbours are on average.
    products = lagged_products(Z)
    limit = products.mean() / 2
    across = products[moved - 1]
    if across.mean() >= limit:
        return starts
    change_points = moved[across < limit]  # the others lie within a subject
    return change_points if len(change_points) >= _MOST_CLASSES else moved


def is_in_classes(columns: Autocorrelated) -> bool:
    """Whether a few blocks explain all the autocorrelation, as in a frame sorted by a class."""
    Z = columns.X[:, ~is_sorted(columns.X)]
    if not Z.size:
        Z = columns.residuals
    elif _fades_quickly(Z):
        return False
    # A few blocks would fit any short, smooth series, so such a series is ruled out first.
    if _variogram(Z, 2) > _MOST_VARIOGRAM_RATIO * _variogram(Z, 1):
        return False

    blocks = _binary_segmentation(Z)
    within = unit_columns(np.vstack([block - block.mean(axis=0) for block in blocks]))
    lag = 2  # the columns were picked for their autocorrelation at lag 1, which is thus too high
    products = lagged_products(within, lag)
    degrees_of_freedom = len(Z) - len(blocks)
    lost_by_centring = sum(max(1 - lag / len(block), 0) for block in blocks) / degrees_of_freedom
    autocorrelation = products.sum() + lost_by_centring
    standard_error = np.linalg.norm(products)
    return bool(autocorrelation < max(_SLIGHT_AUTOCORRELATION, _Z_WITHIN_CLASSES * standard_error))


def _fades_quickly(Z: np.ndarray) -> bool:
    """Whether the autocorrelation is mostly gone at a lag that a class would span."""
    long_lag = max(len(Z) // _ROWS_PER_LONG_LAG, _LEAST_LONG_LAG)
    return mean_autocorrelation(Z, long_lag) < _LEAST_SHARE_AT_LONG_LAG * mean_autocorrelation(Z)


def _variogram(Z: np.ndarray, lag: int) -> float:
    """The median squared distance between rows that are `lag` apart."""
    return float(np.median(np.sum((Z[lag:] - Z[:-lag]) ** 2, axis=1)))


def _changes_in_mean(Z: np.ndarray, window: int) -> np.ndarray:
    """For each cut before rows 0 to n, the squared distance between the sums on its two sides."""
    cumulative = np.cumsum(np.pad(Z, [(window + 1, window), (0, 0)]), axis=0)
    at_cut = cumulative[window:-window]
    sums_after = cumulative[2 * window :] - at_cut
    sums_before = at_cut - cumulative[: -2 * window]
    return np.sum((sums_after - sums_before) ** 2, axis=1)


def _is_jump(Z: np.ndarray) -> np.ndarray:
    """For each step, whether it is large. None is, unless the lengths fall into two clear sets."""
    lengths = np.linalg.norm(np.diff(Z, axis=0), axis=1)
    ordered = np.sort(lengths)
    gains = _split_gains(ordered[:, None])
    if gains.max() <= _JUMPS_VARIANCE_SHARE * len(lengths) * lengths.var():
        return np.zeros(len(lengths), bool)
    longest_small_step = ordered[gains.argmax()]
    return lengths > longest_small_step


def _binary_segmentation(Z: np.ndarray) -> list[np.ndarray]:
    """Z's rows in up to `_MOST_CLASSES` blocks, by splitting each time where that explains most."""
    blocks = [Z]
    gains = [_split_gains(Z)]
    while len(blocks) < _MOST_CLASSES:
        best = int(np.argmax([of_block.max(initial=0.0) for of_block in gains]))
        if not gains[best].any():
            break
        cut = gains[best].argmax() + 1
        halves = np.split(blocks[best], [cut])
        blocks[best : best + 1] = halves
        gains[best : best + 1] = [_split_gains(half) for half in halves]
    return blocks


def _split_gains(M: np.ndarray) -> np.ndarray:
    """For a split after each row but the last, the squares that two means explain beyond one."""
    n = len(M)
    rows_before = np.arange(1, n)
    sums_before = np.cumsum(M - M.mean(axis=0), axis=0)[:-1]
    return np.sum(sums_before**2, axis=1) * n / (rows_before * (n - rows_before))
