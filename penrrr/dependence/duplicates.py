"""Rows that repeat another in every column, more often than chance would have it."""

import numpy as np
from pandas.util import hash_array

from penrrr.core.data import Data
from penrrr.core.matrix import ALL, Matrix, as_matrix
from penrrr.core.stores.blocks import slices

MOST_DESIGN_CELLS = 20  # an X with no more distinct rows is a design, whose rows repeat on purpose
_SCREENED_COLUMNS = 3  # of Y, and of X: enough to tell most rows apart
_MOST_COMPARED_RESPONSES = 100  # by then the chance of a tie in all of them is nil
_HASHED_ENTRIES = 200_000  # at a time
_LEAST_HASHED_COLUMNS = 128
_TIMES_CHANCE = 10  # a count must differ so many times from what chance would give
_LEAST_MINUS_LOG_P = 7  # a p-value of about 0.001


def row_hashes(matrix: Matrix) -> np.ndarray:
    """A number for each row, which equal rows share.

    A row is read only until it differs from all the others, so few of a wide X's columns are.
    """
    keys = matrix.row_keys()
    n, p = keys.shape
    hashes = np.zeros(n, np.uint64)
    tied = np.arange(n)
    first = 0
    while first < p and len(tied):
        last = min(first + max(_HASHED_ENTRIES // len(tied), _LEAST_HASHED_COLUMNS), p)
        odd_multipliers = 2 * hash_array(np.arange(first, last)) + 1
        for some in slices(len(tied), _HASHED_ENTRIES // (last - first)):
            values = keys.dense(tied[some], slice(first, last)) + 0.0  # which makes −0 into 0
            hashes[tied[some]] += hash_array(values.ravel()).reshape(values.shape) @ odd_multipliers
        first = last
        if first < p:
            _, which, counts = np.unique(hashes[tied], return_inverse=True, return_counts=True)
            tied = tied[counts[which] > 1]
    return hashes


def first_equal_rows(data: Data) -> np.ndarray | None:
    """For each row, the first that equals it; or None if there are no duplicates to speak of.

    In a design, classes, counts and coarse scales repeat by chance. To hold such rows out together
    would make every fold's responses unlike the others'.
    """
    if not _may_have_duplicates(data):
        return None
    # The odd multipliers keep the parts of a row from standing in for one another.
    x_hashes = row_hashes(data.X) + 3 * row_hashes(as_matrix(data.U))
    y_hashes = row_hashes(as_matrix(data.Y))
    hashes = x_hashes + 5 * y_hashes
    _, first_of_each, which = np.unique(hashes, return_index=True, return_inverse=True)
    if len(first_of_each) == data.n:
        return None
    first = first_of_each[which]
    if not _equal_x_implies_equal_y(x_hashes, y_hashes, hashes):
        first = _without_chance_repeats(first, data, x_hashes, y_hashes)
    if (first == np.arange(data.n)).all():
        return None
    return first


def _may_have_duplicates(data: Data) -> bool:
    """A quick test that most data fails: whether two rows agree in the first few columns."""
    first_y = data.Y[:, :_SCREENED_COLUMNS]
    first_x = data.X.dense(ALL, slice(_SCREENED_COLUMNS))
    # Equal rows have equal sums. With irrational weights, few other rows do.
    sums = np.zeros(data.n)
    for k, column in enumerate([*first_y.T, *first_x.T]):
        sums += np.where(np.isnan(column), 0.0, column) / np.sqrt(k + 2)
        all_distinct = np.diff(np.sort(sums)).all()
        if all_distinct:
            return False
    return True


def _equal_x_implies_equal_y(
    x_hashes: np.ndarray, y_hashes: np.ndarray, hashes: np.ndarray
) -> bool:
    """Whether rows with the same X have the same Y as well, far more often than other rows do."""
    n = len(hashes)
    n_distinct_x = len(np.unique(x_hashes))
    if n_distinct_x <= MOST_DESIGN_CELLS:
        return False
    chance_of_equal_y = _equal_pairs(y_hashes) / (n * (n - 1) / 2)
    mismatch_by_chance = 1 - chance_of_equal_y
    mismatch_given_equal_x = 1 - _equal_pairs(hashes) / _equal_pairs(x_hashes)
    if mismatch_given_equal_x > mismatch_by_chance / _TIMES_CHANCE:
        return False
    # p is the chance that every repeat of X would repeat Y too.
    minus_log_p = -np.log(chance_of_equal_y) * (n - n_distinct_x)
    return minus_log_p > _LEAST_MINUS_LOG_P


def _without_chance_repeats(
    first: np.ndarray, data: Data, x_hashes: np.ndarray, y_hashes: np.ndarray
) -> np.ndarray:
    """`first`, where a row is its own original unless Y is too finely measured to tie by chance."""
    rows = np.arange(data.n)
    # Responses that other predictors gave too, as all zeros may be, are no sign of a duplicate.
    y_of_originals, counts = np.unique(y_hashes[first == rows], return_counts=True)
    has_common_y = np.isin(y_hashes, y_of_originals[counts > 1])
    first = np.where(has_common_y, rows, first)
    n_duplicated = len(np.unique(first[first != rows]))

    continuous = np.flatnonzero(~data.layout.likelihood.is_discrete)[:_MOST_COMPARED_RESPONSES]
    chance_of_tie = np.prod([_chance_of_tie(data.Y[:, k]) for k in continuous])
    chance_of_one_pair = 2 / (data.n * (data.n - 1))  # one coincidence is always possible
    needed = _TIMES_CHANCE * _equal_pairs(x_hashes) * (chance_of_tie + chance_of_one_pair)
    return first if n_duplicated > needed else rows


def _chance_of_tie(y: np.ndarray) -> float:
    """About how often two measurements are equal, given how coarsely they were rounded."""
    observed = y[~np.isnan(y)]
    steps = np.diff(np.unique(observed))
    if not len(steps):
        return 1.0
    return min(steps.min() / observed.std(), 1.0)


def _equal_pairs(hashes: np.ndarray) -> float:
    """How many pairs of rows have the same hash."""
    _, counts = np.unique(hashes, return_counts=True)
    return float(counts @ (counts - 1)) / 2
