"""Rows that repeat another in every column, more often than chance would have it."""

import numpy as np
from pandas.util import hash_array

from penrrr.core.data import Data
from penrrr.core.matrix import ALL, Matrix, as_matrix

_SCREENED = 3  # columns of Y, and of X, that are enough to tell most rows apart
_BEYOND_CHANCE = 10  # times the number of copies that rounding alone would make
_SURPRISE = 7  # minus the log of the chance that so many repeats of X all repeat Y too
DESIGN_CELLS = 20  # distinct rows of X; no more are the cells of a design


def row_hashes(matrix: Matrix) -> np.ndarray:
    """A number for each row, which equal rows share."""
    parts = []
    for keys in matrix.row_keys():
        hashes = hash_array((keys + 0.0).ravel()).reshape(keys.shape)  # adding 0 makes −0 into 0
        odd_multipliers = 2 * hash_array(np.arange(keys.shape[1])) + 1
        parts.append(hashes @ odd_multipliers)
    return np.concatenate(parts)


def _any_repeat(data: Data) -> bool:
    """A quick test that most data fails: whether two rows agree in the first few columns."""
    columns = [*data.Y.T[:_SCREENED], *data.X.dense(ALL, slice(_SCREENED)).T]
    mixed = np.zeros(data.n)
    for k, column in enumerate(columns):
        mixed += np.where(np.isnan(column), 0.0, column) / np.sqrt(k + 2)
        if np.diff(np.sort(mixed)).all():
            return False
    return True


def _chance_of_tie(y: np.ndarray) -> float:
    """About how often two measurements are equal, given how coarsely they were rounded."""
    y = y[~np.isnan(y)]
    steps = np.diff(np.unique(y))
    return min(steps.min() / y.std(), 1.0) if len(steps) else 1.0


def _pairs(hashes: np.ndarray) -> float:
    """How many pairs of rows are equal."""
    counts = np.unique(hashes, return_counts=True)[1]
    return float(counts @ (counts - 1)) / 2


def _x_decides(x: np.ndarray, y: np.ndarray, whole: np.ndarray) -> bool:
    """Whether rows with the same X have the same Y as well, far more often than other rows do."""
    n, distinct = len(x), len(np.unique(x))
    tie = _pairs(y) / (n * (n - 1) / 2)
    mismatches = 1 - _pairs(whole) / _pairs(x)
    surprise = -np.log(tie) * (n - distinct)
    return (
        distinct > DESIGN_CELLS
        and mismatches <= (1 - tie) / _BEYOND_CHANCE
        and surprise > _SURPRISE
    )


def _measured_alike(data: Data, x: np.ndarray, y: np.ndarray, first: np.ndarray) -> np.ndarray:
    """`first`, for the rows whose measurements are too fine to have repeated by chance."""
    rows = np.arange(data.n)
    measured = np.flatnonzero(~data.layout.likelihood.is_discrete)
    # Responses that other predictors gave too, as all zeros may be, are no sign of a copy.
    values, counts = np.unique(y[first == rows], return_counts=True)
    first = np.where(np.isin(y, values[counts > 1]), rows, first)
    tie = np.prod([_chance_of_tie(data.Y[:, k]) for k in measured[:100]])
    one_pair = 2 / (data.n * (data.n - 1))  # one coincidence is always possible
    originals = len(np.unique(first[first != rows]))
    return first if originals > _BEYOND_CHANCE * _pairs(x) * (tie + one_pair) else rows


def first_copies(data: Data) -> np.ndarray | None:
    """For each row, the first that equals it; or None if there are no copies to speak of.

    In a design, classes, counts and coarse scales repeat by chance. To hold such rows out together
    would make every fold's responses unlike the others'.
    """
    if not _any_repeat(data):
        return None
    x, y = row_hashes(data.X) + 3 * row_hashes(as_matrix(data.U)), row_hashes(as_matrix(data.Y))
    whole = x + 5 * y
    _, firsts, kind = np.unique(whole, return_index=True, return_inverse=True)
    if len(firsts) == data.n:
        return None
    first = firsts[kind]
    if not _x_decides(x, y, whole):
        first = _measured_alike(data, x, y, first)
    return first if (first != np.arange(data.n)).any() else None
